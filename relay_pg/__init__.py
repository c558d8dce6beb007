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
    PermanentError,
    PermissionDeniedError,
    RelayError,
    RunError,
    SchemaError,
    StateError,
)

__all__ = [
    "Access",
    "AlreadyExistsError",
    "AsyncRelay",
    "Cancellation",
    "Channel",
    "Check",
    "ConnectionFailedError",
    "Handlers",
    "InvalidInputError",
    "Job",
    "JobCounts",
    "JobDefinition",
    "LogEntry",
    "NotFoundError",
    "Option",
    "PermanentError",
    "PermissionDeniedError",
    "Processor",
    "ProcessorInfo",
    "Relay",
    "RelayError",
    "Run",
    "RunError",
    "RunInfo",
    "SchemaError",
    "StateError",
    "migrate",
    "schema_sql",
]

# The module of each name that is not in `models`.
_MODULES = {
    "AsyncRelay": "client",
    "Handlers": "handlers",
    "Processor": "processor",
    "Relay": "client",
    "Run": "handlers",
    "migrate": "install",
    "schema_sql": "install",
}

if TYPE_CHECKING:
    from relay_pg.client import AsyncRelay, Relay
    from relay_pg.handlers import Handlers, Run
    from relay_pg.install import migrate, schema_sql
    from relay_pg.models import (
        Access,
        Cancellation,
        Channel,
        Check,
        Job,
        JobCounts,
        JobDefinition,
        LogEntry,
        Option,
        ProcessorInfo,
        RunInfo,
    )
    from relay_pg.processor import Processor
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'models')}"), name)
