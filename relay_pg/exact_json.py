"""JSON that keeps every digit. `jsonb` holds numbers that a float would round."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from relay_pg.errors import InvalidInputError


class _Number(float):
    """A float that remembers how it was written."""

    text: str


def loads(text: str | bytes) -> Any:
    """`json.loads`, with numbers that `dumps` writes back as they were."""
    return json.loads(text, parse_float=_number)


def dumps(
    value: object,
    *,
    indent: int | None = None,
    ensure_ascii: bool = False,
    plain: Callable[[object], object] = lambda item: item,
) -> str:
    """`json.dumps`, which has no hook for numbers: they pass through it as marked strings.

    `plain` may turn any item into one that has a JSON form.
    """
    mark = secrets.token_hex(16)

    def marked(item: object) -> object:
        if item is None or isinstance(item, (str, int)):
            return item
        if isinstance(item := plain(item), (list, tuple)):
            return [marked(each) for each in item]
        if isinstance(item, Mapping):
            return {key: marked(each) for key, each in item.items()}
        return mark + item.text if isinstance(item, _Number) else item

    text = json.dumps(marked(value), indent=indent, ensure_ascii=ensure_ascii, allow_nan=False)
    return re.sub(f'"{mark}([^"]+)"', r"\1", text) if mark in text else text


def read_metadata(text: str) -> Any:
    """A job's metadata as someone typed it."""
    try:
        return loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f'metadata: this is not JSON ({error}). Write it like {{"team": "billing"}}.'
        ) from None


def _number(text: str) -> float:
    if repr(plain := float(text)) == text:
        return plain
    number = _Number(text)
    number.text = text
    return number
