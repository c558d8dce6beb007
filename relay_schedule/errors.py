"""The one error that a bad schedule raises, and the near misses it suggests."""

from collections.abc import Iterable

from relay_schedule.grammar import MAX_QUOTED_LENGTH, MESSAGES


class ScheduleError(ValueError):
    """A schedule, or an argument to one, is refused. The message names the field and the fix."""

    @property
    def field(self) -> str:
        """The part at fault, such as `minute`, `timezone` or `spec`."""
        return str(self).partition(":")[0]


def quoted(value: str) -> str:
    """Quote a value for a message, cut short if it is long."""
    return f"'{value[:MAX_QUOTED_LENGTH]}{'...' if len(value) > MAX_QUOTED_LENGTH else ''}'"


def refusal(
    field: str, value: str | None, message: str, *details: object, hint: str | None = None
) -> ScheduleError:
    """Build an error from one of the grammar's messages."""
    subject = "" if value is None else f"{quoted(value)} "
    suggestion = MESSAGES["near_miss"] % hint if hint else ""
    return ScheduleError(f"{field}: {subject}{MESSAGES[message] % details}{suggestion}")


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """Find the known name that `word` most likely stands for.

    Best is a name whose last part is the word (a zone's city), then one that the word begins
    (`thurs`), then one that is a single slip away. Ties go to the first in alphabetical order.
    """
    word = word.lower().replace(" ", "_")
    if not 3 <= len(word) <= MAX_QUOTED_LENGTH:
        return None
    slips = _slips(word)

    def is_close(other: str) -> bool:
        return abs(len(other) - len(word)) <= 1 and not slips.isdisjoint(_slips(other))

    ranked = []
    for name in known:
        whole = name.lower()
        last = whole.rpartition("/")[2]
        if last == word:
            ranked.append((0, name))
        elif last.startswith(word):
            ranked.append((1, name))
        elif len(last) >= 3 and (is_close(whole) or is_close(last)):
            ranked.append((2, name))
    return min(ranked)[1] if ranked else None


def _slips(word: str) -> set[str]:
    # Two words share one of these when a letter is missing, added, changed or swapped.
    return {word[:at] + word[at + 1 :] for at in range(len(word) + 1)}
