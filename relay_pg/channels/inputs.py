"""What the built-in channels read: JSON payloads, settings and their own SQL."""

import difflib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relay_pg.errors import InvalidInputError, PermanentError


def read_object(payload: str | None, example: str) -> dict[str, Any]:
    """The payload as a dict. The error does not repeat it, in case it holds a secret."""
    value, cause = None, ""
    try:
        value = json.loads(payload or "null")
    except (ValueError, RecursionError) as error:
        cause = f" ({error})"
    if not isinstance(value, dict):
        raise InvalidInputError(
            f"payload: this is not a JSON object{cause}. Write it like {example}."
        )
    return value


def known_fields(given: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """`given` under the field `names`, however its keys were capitalised, and without nulls."""
    fields = {}
    for key, value in given.items():
        name = key.strip().lower().replace("-", "_")
        if name not in names:
            guess = difflib.get_close_matches(name[:100], names, n=1)
            fix = f"Did you mean {guess[0]!r}?" if guess else f"Use: {', '.join(names)}."
            raise InvalidInputError(f"payload: {key[:100]!r} is not a field. {fix}")
        if name in fields:
            raise InvalidInputError(f"payload: {name!r} is given twice. Keep one.")
        if value is not None:
            fields[name] = value
    return fields


@contextmanager
def without_retry() -> Iterator[None]:
    """A payload that is refused once would be refused every time."""
    try:
        yield
    except InvalidInputError as error:
        raise PermanentError(str(error)) from None


def number_setting(env: Mapping[str, str], name: str, default: int, highest: int) -> int:
    """A whole number from the environment."""
    text = env.get(name, str(default)).strip()
    if text.isdecimal() and 1 <= int(text[:20]) <= highest:
        return int(text)
    raise InvalidInputError(f"{name}: {text!r} is not allowed. Use a number from 1 to {highest}.")


def require_posix() -> None:
    """Backups rest on process groups and file locks."""
    if os.name != "posix":
        raise InvalidInputError("Making and restoring backups does not work on Windows.")


def statement(name: str) -> bytes:
    """The SQL in `sql/<name>.sql`."""
    return (Path(__file__).with_name("sql") / f"{name}.sql").read_bytes()
