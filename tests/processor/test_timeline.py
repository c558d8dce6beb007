"""A job's next step, against an oracle that lists every occurrence."""

from datetime import UTC, datetime, timedelta

from hypothesis import example, given, settings
from hypothesis import strategies as st

from relay_pg.processor.timeline import StoredJob, step
from relay_schedule import parse

SECOND = timedelta(seconds=1)
INTERVALS = {"7 seconds": 7, "90 minutes": 5400}
SPECS = ["*/5 * * * * *", "* * * * *", "*/30 * * * *", "30 2 * * *", "(sun,,,,,02:15,)", *INTERVALS]
# Shortly before Berlin's clocks go forward, and before they go back.
STARTS = [datetime(2027, 3, 28, 0, 20, tzinfo=UTC), datetime(2027, 10, 30, 23, 50, tzinfo=UTC)]


def listed(spec, zone, start, first):
    """Every occurrence of a job that was scheduled at `start`, one at a time."""
    moment = max(start, first or start)
    if first:
        yield first
    if spec in INTERVALS:
        point = first or start
        while True:
            point += INTERVALS[spec] * SECOND
            if point > moment:
                yield point
    schedule = parse(spec, timezone=zone)
    while True:
        moment = schedule.next_after(moment).astimezone(UTC)
        yield moment


def choose(due, missed, now):
    """The occurrences to drop, and the one to run."""
    if missed == "all":
        return due[:-1000], due[-1000:][0]
    if missed == "skip" and now - due[-1] > 60 * SECOND:
        return due, None
    return due[:-1], due[-1]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    spec=st.sampled_from(SPECS),
    zone=st.sampled_from(["UTC", "Europe/Berlin"]),
    start=st.builds(
        lambda base, ms: base + timedelta(milliseconds=ms),
        st.sampled_from(STARTS),
        st.sampled_from([0, 1, 999, 4500, 600_000]),
    ),
    first_in=st.none() | st.integers(-8000, 8000),
    missed=st.sampled_from(["once", "skip", "all"]),
    jitter_ms=st.sampled_from([0, 1, 90_500]),
    delays=st.lists(st.sampled_from([0, 0.5, 59, 60, 61, 700, 7200]), min_size=1, max_size=5),
)
@example("*/5 * * * * *", "UTC", STARTS[0], None, "all", 0, [4995, 5, 10])
@example("*/30 * * * *", "Europe/Berlin", STARTS[1], None, "once", 0, [3600, 3600])
def test_steps_agree_with_listing_every_occurrence(
    spec, zone, start, first_in, missed, jitter_ms, delays
):
    first = None if first_in is None else start + first_in * SECOND
    jitter = timedelta(milliseconds=jitter_ms)
    origin = (first or start) if spec in INTERVALS else None
    job = StoredJob(1, 1, None, missed, jitter_ms, None, spec, zone, origin, first, start)
    coming = listed(spec, zone, start, first)
    owed, now = [next(coming)], start

    taken = step(job, now)
    assert "occurrence" not in taken
    for delay in delays:
        assert taken["upcoming"] == taken["next_run_at"] == owed[0]
        job = job._replace(
            due_at=owed[0] + jitter, next_run_at=owed[0], count_from=taken.get("count_from")
        )
        now = max(now, job.due_at) + delay * SECOND
        while owed[-1] <= now - jitter:
            owed.append(next(coming))
        if owed[0] == first and first <= start:
            dropped, run = [], first
        else:
            dropped, run = choose(
                [each for each in owed if each <= now - jitter], missed, now - jitter
            )

        taken = step(job, now)
        assert taken.get("occurrence") == run
        assert taken.get("dropped") == (
            (len(dropped), dropped[0], dropped[-1]) if dropped else None
        )
        del owed[: len(dropped) + bool(run)]
    assert taken["next_run_at"] == owed[0]


def test_a_step_read_ahead_of_time_is_the_one_for_its_due_time():
    due = STARTS[0]
    job = StoredJob(1, 1, due, "once", 0, None, "* * * * * *", "UTC", None, due, None)
    assert step(job, due - SECOND) == step(job, due)
    assert step(job, due)["occurrence"] == due


def test_a_schedule_with_no_occurrence_left_has_no_next_run():
    last = datetime(9999, 1, 1, tzinfo=UTC)
    job = StoredJob(1, 1, last, "once", 0, None, "@yearly", "UTC", None, last, None)
    taken = step(job, last)
    assert (taken["occurrence"], taken["next_run_at"], taken["upcoming"]) == (last, None, None)
