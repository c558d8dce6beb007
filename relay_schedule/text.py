"""Read text by the grammar: spaces, patterns, single values and ranges."""

import re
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
    if last < first:
        last += field.period
    return [(n - field.low) % field.period + field.low for n in range(first, last + 1, step)]


def runs(values: list[int], shortest: int = 3) -> list[list[int]]:
    """Group sorted numbers: `shortest` or more in a row form one group, any other is alone."""
    groups: list[list[int]] = []
    for value in values:
        if groups and groups[-1][-1] == value - 1:
            groups[-1].append(value)
        else:
            groups.append([value])
    return [
        run
        for group in groups
        for run in ([group] if len(group) >= shortest else [[n] for n in group])
    ]


def write_list(values: list[int], names: tuple[str, ...] = ()) -> str:
    """Write sorted numbers as a list of values and ranges, by their short names if given."""

    def word(n: int) -> str:
        return names[n - 1][:3] if names else str(n)

    return ",".join(
        f"{word(run[0])}-{word(run[-1])}" if run[1:] else word(run[0]) for run in runs(values)
    )
