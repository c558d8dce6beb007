"""The grammar of `relay_schedule`, as SQL for the checker in `sql/routines/spec*.sql`.

Each part becomes an immutable function that returns a constant. The planner folds it into the
checker's cached plans, so a look-up costs no query, and replacing it takes no lock.
"""

import json
from itertools import combinations
from pathlib import Path

from relay_schedule import days, grammar
from relay_schedule.calendar import broken_rule
from relay_schedule.cron import day_mask
from relay_schedule.zones import zone_names

_TEMPLATE = Path(__file__).with_name("sql") / "install" / "grammar.sql"
_HEX_DIGITS = len(days.SHAPES) * days.BITS_PER_SHAPE // 4


def grammar_sql() -> str:
    """SQL that stores or refreshes the grammar: the same text every time."""
    parts = {
        "_grammar": _rules(),
        "_grammar_combinations": _combinations(),
        "_grammar_days": _day_masks(),
        "_grammar_zones": zone_names(),
    }
    template = _TEMPLATE.read_text(encoding="utf-8")
    return "".join(
        template.format(name=name, data=json.dumps(data, sort_keys=True))
        for name, data in parts.items()
    )


def _rules() -> dict[str, object]:
    calendar = (grammar.DOW, grammar.NTH, grammar.WEEK_INTERVAL, grammar.DOM)
    return {
        "max_spec_length": grammar.MAX_SPEC_LENGTH,
        "max_quoted_length": grammar.MAX_QUOTED_LENGTH,
        "max_interval_days": grammar.MAX_INTERVAL_DAYS,
        "fields": {field.name: field._asdict() for field in (*grammar.CRON_FIELDS, *calendar)},
        "cron_fields": [field.name for field in grammar.CRON_FIELDS],
        "specials": grammar.SPECIALS,
        "macros": grammar.MACROS,
        "dow_aliases": grammar.DOW_ALIASES,
        "calendar_fields": grammar.CALENDAR_FIELDS,
        "units": grammar.UNITS,
        "patterns": grammar.PATTERNS,
        "rewrites": grammar.REWRITES,
        "messages": grammar.MESSAGES,
    }


def _combinations() -> dict[str, str | None]:
    """For each set of calendar fields, the message that refuses it."""
    fields = grammar.CALENDAR_FIELDS
    sets = (names for size in range(len(fields) + 1) for names in combinations(fields, size))
    return {",".join(names): broken_rule(names) for names in sets}


def _day_masks() -> dict[str, str]:
    """For each value and special token of the day and month fields, the days it picks."""
    masks = {f"{grammar.MONTH.name} {month}": days.in_month(month) for month in range(1, 13)}
    for field in (grammar.DAY_OF_MONTH, grammar.DAY_OF_WEEK):
        tokens: list[int | str] = [*field.values.values(), *grammar.SPECIALS[field.name].values()]
        masks |= {f"{field.name} {token}": day_mask(field, token) for token in tokens}
    return {token: f"x{mask:0{_HEX_DIGITS}x}" for token, mask in masks.items()}
