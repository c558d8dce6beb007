"""Read the JSON payloads of the built-in channels."""

import difflib
import json
from collections.abc import Collection, Mapping
from typing import Any

from relay_pg.errors import InvalidInputError


def read_object(payload: str | None, example: str) -> dict[str, Any]:
    """The payload as a dict. The error does not repeat it, in case it holds a secret."""
    try:
        value = json.loads(payload or "")
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InvalidInputError(f"payload: this is not a JSON object. Write it like {example}.")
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
