"""What a backup's payload may say. It names a database, and never a DSN, a path or a flag."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import attrs

from relay_pg.channels.inputs import known_fields, read_object
from relay_pg.errors import InvalidInputError

Kind = Literal["text", "choice", "number", "flag", "list"]

FORMATS = ("custom", "plain", "directory", "tar")
_MOST_JOBS = 64
_MOST_PATTERNS = 500
_LONGEST_PATTERN = 200
_HIGHEST_LEVEL = {"gzip": 9, "lz4": 12, "zstd": 22}
_FLAG_WORDS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)


@attrs.frozen
class Field:
    """One option, as a form or a command shows it. A `list` is typed one item to a line."""

    name: str
    label: str
    kind: Kind
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    required: bool = False


def database_name(value: object) -> str:
    """The `<NAME>` of a `RELAY_PG_BACKUP_DSN_<NAME>`, in lower case."""
    if isinstance(value, str):
        name = value.strip().lower().replace("-", "_")
        if re.fullmatch(r"[a-z0-9_]{1,63}", name):
            return name
    # The value is not repeated: it may be a DSN with a password.
    raise InvalidInputError(
        "database: give a name of up to 63 letters, digits and underscores, such as shop for the "
        "Processor's RELAY_PG_BACKUP_DSN_SHOP."
    )


def _word(value: object) -> str:
    return str(value).strip().lower()[:100]


def _format(name: str, value: object) -> str:
    if (word := _word(value)) in FORMATS:
        return word
    raise InvalidInputError(f"{name}: {word!r} is not a format. Use {', '.join(FORMATS)}.")


def _compression(name: str, value: object) -> str:
    word = _word(value).replace(" ", "")
    if word in ("none", "0"):
        return "none"
    method, _, level = (f"gzip:{word}" if word.isdecimal() else word).partition(":")
    levels = map(str, range(1, _HIGHEST_LEVEL.get(method, 0) + 1))
    if method in _HIGHEST_LEVEL and (not level or level in levels):
        return f"{method}:{level}" if level else method
    raise InvalidInputError(
        f"{name}: {word!r} is not known. Use none, gzip, lz4 or zstd, with a level if you like: "
        "up to gzip:9, lz4:12 or zstd:22."
    )


def _jobs(name: str, value: object) -> int:
    if (word := _word(value).removesuffix(".0")).isdecimal() and 1 <= int(word) <= _MOST_JOBS:
        return int(word)
    raise InvalidInputError(f"{name}: {word!r} is not allowed. Use 1 to {_MOST_JOBS}.")


def _flag(name: str, value: object) -> bool:
    if (word := _word(value)) in _FLAG_WORDS:
        return _FLAG_WORDS[word]
    raise InvalidInputError(f"{name}: {word!r} is not a yes or a no. Use true or false.")


def _patterns(name: str, value: object) -> tuple[str, ...]:
    items = value.strip().splitlines() if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise InvalidInputError(f'{name}: this is not a list of names. Write it like ["a", "b"].')
    patterns = tuple(dict.fromkeys(filter(None, map(str.strip, items))))
    if items and not patterns:  # An empty list of tables means all of them.
        raise InvalidInputError(f"{name}: a name is blank. Fill it in, or leave the option out.")
    if len(patterns) > _MOST_PATTERNS:
        raise InvalidInputError(f"{name}: over {_MOST_PATTERNS} names. Use * to match several.")
    for pattern in patterns:
        if len(pattern) > _LONGEST_PATTERN or not pattern.isprintable():
            raise InvalidInputError(
                f"{name}: {pattern[:60]!r} is not a name. "
                f"Use up to {_LONGEST_PATTERN} printable characters."
            )
        if "," in re.sub(r'"[^"]*"|\{[^}]*\}', "", pattern):  # It would silently match nothing.
            raise InvalidInputError(
                f"{name}: {pattern!r} holds a comma. Give each name separately, "
                "or put a name that has a comma in double quotes."
            )
    return patterns


def _option(
    label: str, kind: Kind, read: Callable[[str, Any], Any], default: Any, help: str
) -> Any:
    def convert(value: object, field: "attrs.Attribute[Any]") -> Any:
        blank = value is None or (isinstance(value, str) and not value.strip())
        return default if blank else read(field.name, value)

    return attrs.field(
        default=default,
        converter=attrs.Converter(convert, takes_field=True),
        metadata={"label": label, "kind": kind, "help": help},
    )


def _switch(label: str, help: str) -> Any:
    return _option(label, "flag", _flag, False, help)


def _names(label: str, help: str) -> Any:
    return _option(label, "list", _patterns, (), help)


@attrs.frozen(kw_only=True)
class BackupOptions:
    """A valid request for a backup. `FIELDS` describes the options.

    Values may be text, as a form sends them, and blank text means the default.

    Raises:
        InvalidInputError: For a bad value or an impossible combination. The message starts with
            the option's name and a colon.
    """

    database: str = attrs.field(
        converter=database_name,
        metadata={
            "label": "Database",
            "kind": "text",
            "help": "The <NAME> of a RELAY_PG_BACKUP_DSN_<NAME> in the Processor's environment.",
        },
    )
    format: str = _option("Format", "choice", _format, "custom", "pg_dump's output format.")
    compression: str | None = _option(
        "Compression",
        "text",
        _compression,
        None,
        "none, gzip, lz4 or zstd, or with a level, as in gzip:9. "
        "Default: gzip for custom and directory, else none.",
    )
    jobs: int = _option(
        "Parallel jobs", "number", _jobs, 1, "Tables to dump at once. Needs format directory."
    )
    data_only: bool = _switch("Data only", "Dump the rows, and no definitions.")
    schema_only: bool = _switch("Schema only", "Dump the definitions, and no rows.")
    inserts: bool = _switch("Inserts", "Write rows as INSERT statements, not COPY.")
    clean: bool = _switch("Clean", "On restore, drop each object before creating it.")
    if_exists: bool = _switch("If exists", "Drop with IF EXISTS. Needs clean.")
    create: bool = _switch("Create", "On restore, create the database too.")
    no_owner: bool = _switch("No owner", "Do not restore who owns each object.")
    no_acl: bool = _switch("No ACL", "Leave out privileges.")
    schemas: tuple[str, ...] = _names("Schemas", "Dump only these schemas. * is a wildcard.")
    exclude_schemas: tuple[str, ...] = _names("Exclude schemas", "Leave these schemas out.")
    tables: tuple[str, ...] = _names("Tables", "Dump only these tables, such as sales.order*.")
    exclude_tables: tuple[str, ...] = _names("Exclude tables", "Leave these tables out.")

    def __attrs_post_init__(self) -> None:
        conflicts = {
            "data_only: with schema_only nothing is left to dump. Choose one of them.": (
                self.data_only and self.schema_only
            ),
            "clean: data_only could not create what it drops. Choose one of them.": (
                self.clean and self.data_only
            ),
            "create: data_only has no tables for a new database. Choose one of them.": (
                self.create and self.data_only
            ),
            "if_exists: it only changes how clean drops objects. Add clean, or leave it out.": (
                self.if_exists and not self.clean
            ),
            f"jobs: format {self.format} cannot be written in parallel. Use format directory.": (
                self.jobs > 1 and self.format != "directory"
            ),
            "compression: format tar cannot be compressed. Use format custom.": (
                self.format == "tar" and self.method != "none"
            ),
            "compression: format plain takes only gzip. Use that, or format custom.": (
                self.format == "plain" and self.method not in ("none", "gzip")
            ),
            "tables: pg_dump ignores schemas and exclude_schemas when tables are named. "
            "Use tables alone, with patterns such as sales.*.": (
                self.tables and (self.schemas or self.exclude_schemas)
            ),
            "exclude_schemas: it names one that is in schemas too. Take it out of one list.": (
                set(self.schemas) & set(self.exclude_schemas)
            ),
            "exclude_tables: it names one that is in tables too. Take it out of one list.": (
                set(self.tables) & set(self.exclude_tables)
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise InvalidInputError(message)

    @property
    def method(self) -> str:
        """The compression that applies: `none`, `gzip`, `lz4` or `zstd`."""
        default = "gzip" if self.format in ("custom", "directory") else "none"
        return (self.compression or default).partition(":")[0]

    @property
    def file_name(self) -> str:
        """What the dump is called in its backup's folder."""
        plain = ".sql" if self.method == "none" else ".sql.gz"
        suffixes = {"custom": ".dump", "plain": plain, "directory": ".dir", "tar": ".tar"}
        return self.database + suffixes[self.format]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Read a form's or a payload's fields. An unknown one is refused."""
        return cls(**{"database": "", **known_fields(values, attrs.fields_dict(cls))})

    @classmethod
    def from_payload(cls, payload: str | None) -> Self:
        """Read a job's payload."""
        return cls.from_dict(read_object(payload, '{"database": "shop"}'))

    def to_dict(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON values."""
        return {
            field.name: list(value) if field.kind == "list" else value
            for field in FIELDS
            if (value := getattr(self, field.name)) != field.default
        }

    def to_payload(self) -> str:
        """The payload for `schedule_job` or `notify`."""
        return json.dumps(self.to_dict(), ensure_ascii=False)


FIELDS = tuple(
    Field(
        field.name,
        default=None if field.default is attrs.NOTHING else field.default,
        required=field.default is attrs.NOTHING,
        choices=FORMATS if field.name == "format" else (),
        **field.metadata,
    )
    for field in attrs.fields(BackupOptions)
)
