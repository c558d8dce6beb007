"""The exceptions that relay-pg raises. Each message names the cause and the fix."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psycopg


class RelayError(Exception):
    """The base of the family, and any database error that has no narrower class.

    Attributes:
        sqlstate: PostgreSQL's five-character code, if the database raised the error.
    """

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class InvalidInputError(RelayError, ValueError):
    """A spec, zone, timeout, DSN or other value is not valid."""


class NotFoundError(RelayError, LookupError):
    """There is no such job, channel, role or option."""


class AlreadyExistsError(RelayError):
    """The name is taken."""


class PermissionDeniedError(RelayError):
    """The database role may not do this."""


class StateError(RelayError):
    """The request does not fit the present state: a channel is disabled or in use, say."""


class SchemaError(RelayError):
    """Schema `pgrelay` is missing, or its version is not the one this package needs."""


class ConnectionFailedError(RelayError):
    """The database cannot be reached, or the connection broke."""


class RunError(RelayError):
    """For a handler to raise: the attempt fails with this message alone, and no traceback."""


class PermanentError(RunError):
    """For a handler to raise when no retry can help: the run fails for good."""


NO_SCHEMA = "This database has no pgrelay schema. Install it with `relay-pg migrate`."

# Keys are whole codes or two-character classes.
_BY_SQLSTATE: dict[str, type[RelayError]] = {
    "08": ConnectionFailedError,
    "22": InvalidInputError,
    "42501": PermissionDeniedError,
    "42704": NotFoundError,
    "42710": AlreadyExistsError,
    "55000": StateError,
    "57P01": ConnectionFailedError,
    "57P02": ConnectionFailedError,
    "57P05": ConnectionFailedError,
    "RP001": SchemaError,
}


def translate(error: "psycopg.Error") -> RelayError:
    """The member of the family that stands for an error of psycopg's."""
    import psycopg

    code = error.sqlstate
    message = one_line(error.diag.message_primary or str(error))
    if code is None:
        if isinstance(error, psycopg.OperationalError):
            return ConnectionFailedError(f"The connection to the database failed: {message}")
        if isinstance(error, psycopg.DataError):
            return InvalidInputError(message)
        return RelayError(message)
    if code in ("3F000", "42P01") and "pgrelay" in message:
        return SchemaError(NO_SCHEMA, code)
    if code == "42883" and "pgrelay." in message:
        return SchemaError(f"{message}. Update the schema with `relay-pg migrate`.", code)
    if code == "42501" and message == "permission denied for schema pgrelay":
        message += ". Run `relay-pg migrate` as the schema's owner, which restores the privileges."
    elif code == "42501" and message.startswith("permission denied for") and _ours(error):
        message += ". Ask the schema's owner for pgrelay.grant_user() or pgrelay.grant_reader()."
    elif hint := error.diag.message_hint:
        message = f"{message.removesuffix('.')}. {one_line(hint)}"
    return _BY_SQLSTATE.get(code, _BY_SQLSTATE.get(code[:2], RelayError))(message, code)


def _ours(error: "psycopg.Error") -> bool:
    """Whether the refused object is the one that was called, not something inside a function."""
    return error.diag.context is None


def spelled_out(text: str) -> str:
    """`text` with its control characters as escapes, so that a terminal only shows it."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`text` with its line breaks, and the indentation after them, turned into spaces."""
    return " ".join(filter(None, map(str.strip, text.splitlines())))
