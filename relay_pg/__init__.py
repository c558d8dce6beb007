"""Recurring work on PostgreSQL.

Names load on first use, so that a command which needs no database does not import psycopg.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from relay_pg.errors import (
    AlreadyExistsError,
    ConnectionFailedError,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    RelayError,
    SchemaError,
    StateError,
)

_MODULES = {
    "Handlers": "handlers",
    "Processor": "processor",
    "Run": "handlers",
    "migrate": "install",
    "schema_sql": "install",
}

__all__ = [
    "AlreadyExistsError",
    "ConnectionFailedError",
    "Handlers",
    "InvalidInputError",
    "NotFoundError",
    "PermissionDeniedError",
    "Processor",
    "RelayError",
    "Run",
    "SchemaError",
    "StateError",
    "migrate",
    "schema_sql",
]

if TYPE_CHECKING:
    from relay_pg.handlers import Handlers, Run
    from relay_pg.install import migrate, schema_sql
    from relay_pg.processor import Processor
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
