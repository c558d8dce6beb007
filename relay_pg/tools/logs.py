"""The log of `relay-pg run`, as readable lines or as JSON, on stderr."""

import json
import logging
import math
from collections.abc import Sequence
from datetime import UTC, datetime

from relay_pg.errors import spelled_out
from relay_pg.processor import Finished

log = logging.getLogger("relay_pg.processor")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class TextFormatter(logging.Formatter):
    """One line for each record, in local time, and then its traceback if it has one."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).astimezone()
        source = "" if record.name.startswith("relay_pg") else f"{record.name}: "
        message = spelled_out(record.message)
        return f"{at.isoformat(' ', 'milliseconds')} {record.levelname:<7} {source}{message}"


class JsonFormatter(logging.Formatter):
    """One object on one line for each record, with the plain values of its `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS and _is_plain(value):
                fields.setdefault(name, value)
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields)


FORMATS: dict[str, type[logging.Formatter]] = {"text": TextFormatter, "json": JsonFormatter}


def configure(log_format: str, level: str) -> None:
    """Send every logger's records, and Python's warnings, to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[log_format]())
    ours = logging.getLevelNamesMapping()[level.upper()]
    # Other libraries' debug records quote requests, with their credentials.
    logging.basicConfig(level=max(ours, logging.INFO), handlers=[handler], force=True)
    logging.captureWarnings(True)
    own = logging.getLogger("relay_pg")  # Apart from the root, which handlers' code may take over.
    own.handlers, own.propagate = [handler], False
    own.setLevel(ours)


def enable_own_loggers() -> None:
    """`dictConfig`, which Django calls, switches off the loggers that it does not name."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("relay_pg"):
            logging.getLogger(name).disabled = False


def log_runs(batch: Sequence[Finished]) -> None:
    """An `on_finish` that logs each success. The Processor logs the failures itself."""
    for run in batch:
        if run.outcome == "ok":
            log.info(
                "Run %s%s on channel %r ended as ok in %.3f s, having started %.3f s late",
                run.run_id,
                f" of job {run.job!r}" if run.job else "",
                run.channel,
                run.duration,
                run.lateness,
                extra=run._asdict(),
            )


def _is_plain(value: object) -> bool:
    """An object, such as a framework's request, may hold anything, so it is left out."""
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int)
