"""Turn a declared operation into a statement, and the statement's rows into its result.

Arguments go in as text and results come back as JSON, so a caller's connection may have any
DateStyle, row factory or adapters.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    TypeVar,
    cast,
    get_args,
    get_origin,
    overload,
)

import attrs
from psycopg import sql

from relay_pg import exact_json
from relay_pg.errors import InvalidInputError, SchemaError
from relay_pg.models import JobDefinition, Result

if TYPE_CHECKING:
    from relay_pg.client import AsyncRelay, Relay

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Statement = tuple[sql.Composed | str, Mapping[str, Any] | None]

# The SQL parameters of these functions, other than the first two, have no p_ prefix.
_CHANNEL_SETTERS = ("register", "update")
_LISTS = ("channels", "job_ids")


@attrs.frozen
class Call:
    """A statement whose last result is one column of JSON, and the type to make of it."""

    query: sql.Composed | str
    parameters: Mapping[str, Any] | None
    returns: Any

    def result(self, rows: Sequence[str | bytes]) -> Any:
        if self.returns is None:
            return None
        values = [exact_json.loads(row) for row in rows]
        kind = next(iter(get_args(self.returns)), self.returns)  # Of list[X] or X | None, X.
        if isinstance(kind, type) and issubclass(kind, Result):
            try:
                values = [kind.from_json(value) for value in values]
            except KeyError as error:
                raise SchemaError(
                    f"Schema pgrelay returned no column {error}. Update it with `relay-pg migrate`."
                ) from None
        return values if get_origin(self.returns) is list else next(iter(values), None)


class Operation(Protocol[P, T_co]):
    """A method that returns its result on `Relay`, and a coroutine on `AsyncRelay`."""

    @overload
    def __get__(self, client: "Relay", owner: Any, /) -> Callable[P, T_co]: ...
    @overload
    def __get__(
        self, client: "AsyncRelay", owner: Any, /
    ) -> Callable[P, Coroutine[Any, Any, T_co]]: ...


def operation(declaration: Callable[Concatenate[Any, P], T]) -> Operation[P, T]:
    """Make a method out of a signature. It calls the SQL function of the same name."""
    name = declaration.__name__
    signature = inspect.signature(declaration)
    build = _BULK_STATEMENTS.get(name) or functools.partial(_function_call, name)

    @functools.wraps(declaration)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(self, *args, **kwargs).arguments
        del arguments["self"]
        query, parameters = build(arguments)
        return self._run(Call(query, parameters, signature.return_annotation))

    return cast(Operation[P, T], method)


def _function_call(function: str, arguments: Mapping[str, Any]) -> Statement:
    """Arguments that the caller left out are left to the SQL function's defaults."""

    def parameter(name: str) -> str:
        bare = function in _CHANNEL_SETTERS and name not in ("channel", "action")
        return name if bare else f"p_{name}"

    listed = ", ".join(f"{parameter(name)} => %({name})s" for name in arguments)
    return f"SELECT to_json(r)::text FROM pgrelay.{function}({listed}) r", _encoded(arguments)


def _schedule_jobs(arguments: Mapping[str, Any]) -> Statement:
    jobs = [_encoded_job(job) for job in _items("jobs", arguments["jobs"])]
    return sql.SQL(_statement("schedule_jobs")).format(jobs=_json("jobs", jobs)), None


def _notify_many(arguments: Mapping[str, Any]) -> Statement:
    payloads = [_text("payload", item) for item in _items("payloads", arguments["payloads"])]
    shared = {name: arguments.get(name) for name in ("channel", "run_at", "expire_at")}
    return _statement("notify_many"), {**_encoded(shared), "payloads": payloads}


_BULK_STATEMENTS = {"schedule_jobs": _schedule_jobs, "notify_many": _notify_many}


@functools.cache
def _statement(name: str) -> str:
    return (Path(__file__).parent / "sql" / "calls" / f"{name}.sql").read_text(encoding="utf-8")


def _encoded_job(job: object) -> dict[str, Any]:
    if not isinstance(job, Mapping):
        raise InvalidInputError(f"jobs: an item is {type(job).__name__}. Pass a dict for each job.")
    try:
        for key in job.keys() - JobDefinition.__annotations__.keys():
            known = ", ".join(JobDefinition.__annotations__)
            raise InvalidInputError(f"{key!r} is not an option. Use one of: {known}.")
        return _encoded(job)
    except InvalidInputError as error:
        raise InvalidInputError(f"job {_json('name', str(job.get('name')))}: {error}") from None


def _encoded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: [_text(name, item) for item in _items(name, value)]
        if name in _LISTS and value is not None
        else _text(name, value)
        for name, value in arguments.items()
    }


def _items(name: str, value: object) -> Iterable[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidInputError(f"{name}: this is one {type(value).__name__}. Pass a list.")
    return value


def _text(name: str, value: object) -> str | None:
    """`value` as text, which PostgreSQL reads as the parameter's own type."""
    if value is None:
        return None
    if isinstance(value, bytes | bytearray | memoryview):
        raise InvalidInputError(f"{name}: bytes are not accepted. Decode them to text first.")
    if name == "metadata" or (name == "payload" and not isinstance(value, str)):
        text = _json(name, value)
    elif isinstance(value, str):
        text = str.__str__(value)  # For a member of a (str, Enum), its value.
    elif name.endswith("_at"):
        text = _instant(name, value)
    else:
        text = str(value)
    if "\0" in text:
        raise InvalidInputError(f"{name}: PostgreSQL cannot store a NUL character. Remove it.")
    return text


def _instant(name: str, value: object) -> str:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value.isoformat()
    raise InvalidInputError(
        f"{name}: {value} is not a datetime with a time zone. Pass one, such as datetime.now(UTC)."
    )


def _json(name: str, value: object) -> str:
    try:
        return exact_json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"{name}: {error}. Use only dicts, lists, text, finite numbers, booleans and None."
        ) from None
