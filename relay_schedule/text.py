"""Read text by the grammar: spaces, patterns, single values and ranges."""

import re
from collections.abc import Iterator
from functools import cache

from relay_schedule.errors import ScheduleError, near_miss, refusal
from relay_schedule.grammar import (
    MAX_SPEC_LENGTH,
    PATTERNS,
    REWRITES,
    Field,
)


@cache
def pattern(name: str) -> re.Pattern[str]:
    """One of the grammar's patterns, compiled on first use."""
    return re.compile(PATTERNS[name])


def rewrite(name: str, text: str) -> str:
    """Apply one of the grammar's lists of substitutions."""
    for old, new in REWRITES[name]:
        text = re.sub(old, new, text)
    return text


def tidy(field: str, text: object) -> str:
    """Return printable ASCII with single spaces, so that all later steps are simple and bounded."""
    if not isinstance(text, str):
        raise ScheduleError(f"{field}: got {type(text).__name__}, not text. Pass a str.")
    if len(text) > MAX_SPEC_LENGTH:
        raise refusal(field, None, "too_long")
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text
    if plain := pattern("not_plain").sub("", text):
        raise refusal(field, plain, "not_plain")
    raise refusal(field, None, "starts_not_plain")


def value_of(field: Field, word: str, whole: str) -> int:
    """Look up one word of the field's text `whole`."""
    if word in field.values:
        return field.values[word]
    if not word:
        raise refusal(field.name, whole, "missing", field.help)
    raise refusal(field.name, word, "value", field.help, hint=near_miss(word, field.words))


def expand(field: Field, first: int, last: int, step: int = 1) -> list[int]:
    """List a range, which wraps round the end of the field if `last` comes before `first`."""
    if first <= last < field.low + field.period:
        return list(range(first, last + 1, step))
    stop = last + 1 + field.period * (last < first)
    return [(n - field.low) % field.period + field.low for n in range(first, stop, step)]


def runs(values: list[int], shortest: int = 3) -> Iterator[tuple[int, int]]:
    """The ends of each run of `shortest` or more in sorted numbers. Any other number is its own."""
    start = 0
    for stop, value in enumerate(values, 1):
        if stop == len(values) or values[stop] != value + 1:
            if stop - start >= shortest:
                yield values[start], value
            else:
                for alone in values[start:stop]:
                    yield alone, alone
            start = stop


def write_list(values: list[int], names: tuple[str, ...] = ()) -> str:
    """Write sorted numbers as a list of values and ranges, by their short names if given."""
    items = []
    for first, last in runs(values):
        start, end = (names[first - 1][:3], names[last - 1][:3]) if names else (first, last)
        items.append(f"{start}" if first == last else f"{start}-{end}")
    return ",".join(items)
