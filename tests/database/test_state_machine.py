"""Whatever users do to a job, each occurrence is accounted for once, and none is early.

The model counts occurrences with whole-number arithmetic. The real SQL and the real firing code
must then explain each of them with a run, a skip or a dropped range.
"""

from collections import Counter
from datetime import datetime, timedelta
from functools import partial

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.database.rig import at
from tests.database.stepper import CHANNELS

SECOND = timedelta(seconds=1)
PERIODS = {"*/20 * * * * *": 20, "* * * * *": 60, "(,,,,,,mon=0002)": None}
INTERVALS = {"25 seconds": 25, "00:00:25": 25, "70 seconds": 70}
POLICIES = [
    *((overlap, missed) for overlap in ("wait", "skip", "parallel") for missed in ("once", "skip")),
    ("wait", "all"),
    ("wait", "all"),
]
definitions = st.fixed_dictionaries(
    {
        "spec": st.sampled_from([*PERIODS, *INTERVALS]),
        "policy": st.sampled_from(POLICIES),
        "channel": st.sampled_from(CHANNELS),
        "first_in": st.sampled_from([None, None, None, -100, -1, 15, 50]),
        "expire_in": st.sampled_from([None, None, None, 60, 400]),
        "jitter_seconds": st.sampled_from([None, None, 30]),
        "max_retries": st.sampled_from([0, 1]),
    }
)


class Life(RuleBasedStateMachine):
    def __init__(self, relay, stepper):
        super().__init__()
        self.relay, self.stepper, self.rig = relay, stepper, stepper.rig
        self.rig.db.execute(
            "DELETE FROM pgrelay.queue; DELETE FROM pgrelay.run; DELETE FROM pgrelay.log;"
            "UPDATE pgrelay.channel SET enabled = true"
        )
        stepper.set(0)
        self.id = None
        self.registrations = 0
        self.enabled = True
        self.running = []

    @property
    def now(self):
        return self.stepper.now

    @property
    def live(self):
        return self.relay.get_job("job") is not None

    @initialize(definition=definitions)
    def begin(self, definition):
        self.schedule(definition)

    @precondition(lambda self: self.enabled)
    @rule(definition=definitions)
    def schedule(self, definition):
        options = dict(definition)
        spec, first_in, expire_in = map(options.pop, ("spec", "first_in", "expire_in"))
        self.overlap, self.missed = options.pop("policy")
        self.registrations += 1
        # No two first runs, nor the grids through them, share an instant.
        offset = timedelta(milliseconds=self.registrations)
        first = first_in and self.now + first_in * SECOND + offset
        self.expire_at = expire_in and self.now + expire_in * SECOND
        options |= {"first_run_at": first, "expire_at": self.expire_at}
        options |= {"overlap": self.overlap, "missed": self.missed}
        self.register = partial(self.relay.schedule_job, "job", spec, **options)
        job = self.register()
        if job != self.id:
            self.id, self.spec, self.was_paused = job, None, False
            self.owed, self.pinned, self.manual, self.policies = [], set(), set(), set()
        if first or INTERVALS.get(spec) != INTERVALS.get(self.spec):
            self.origin = first or self.now
        self.spec, self.paused, self.deferred = spec, False, None
        self.policies.add(self.missed)
        if first and first <= self.now:
            self.owed.append(first)
            self.pinned.add(first)
        else:
            self.deferred = first

    @precondition(lambda self: self.enabled and not self.was_paused and self.live)
    @rule()
    def register_unchanged(self):
        assert self.register() == self.id

    def occurrences(self, after, until):
        if self.deferred:
            if self.deferred > until:
                return []
            first, self.deferred = self.deferred, None
            return [first, *self.occurrences(first, until)]
        if self.spec in INTERVALS:
            origin, period = self.origin, INTERVALS[self.spec]
        elif period := PERIODS[self.spec]:
            origin = at(0)
        else:
            origin, period = at(120), 7 * 86400
        low, high = ((end - origin) // (period * SECOND) for end in (after, until))
        return [origin + n * period * SECOND for n in range(low + 1, high + 1)]

    @rule(seconds=st.sampled_from([1, 10, 20, 45, 60, 130]), watched=st.booleans())
    def time_passes(self, seconds, watched):
        until = self.now + seconds * SECOND
        due = self.occurrences(self.now, until)
        if not self.paused and self.live:
            self.owed += due
        self.stepper.set((until - at(0)).total_seconds())
        if watched:
            self.stepper.fire()

    @rule()
    def read_ahead(self):
        self.stepper.read()

    @rule()
    def send_what_was_read(self):
        self.stepper.send()

    @rule(fire=st.booleans())
    def start(self, fire):
        started = self.stepper.start() if fire else self.stepper.claim()
        for run in started:
            assert run.job_id == self.id and self.live and self.enabled
            assert not self.expire_at or self.now < self.expire_at
            assert run.manual or not self.paused
            assert run.scheduled_at <= self.now and run.late_seconds >= 0
            if self.policies == {"skip"} and run.attempt == 1 and not run.manual:
                assert run.late_seconds <= 60 or run.scheduled_at in self.pinned
            if self.overlap != "parallel":
                assert not [other for other in self.running if other.job_id == self.id]
            self.running.append(run)

    @precondition(lambda self: self.running)
    @rule(outcome=st.sampled_from(["ok", "error"]))
    def finish(self, outcome):
        self.stepper.finish(self.running.pop(0), outcome)

    @precondition(lambda self: self.live)
    @rule()
    def pause_or_resume(self):
        (self.relay.resume_job if self.paused else self.relay.pause_job)("job")
        self.paused = not self.paused
        self.was_paused = True

    @precondition(lambda self: self.enabled and self.live)
    @rule()
    def run_now(self):
        before = self.relay.get_job("job")
        self.manual.add(self.relay.run_job_now("job"))
        after = self.relay.get_job("job")
        assert after.next_run_at == before.next_run_at
        assert after.last_scheduled_at == before.last_scheduled_at

    @rule()
    def disable_or_enable(self):
        for channel in CHANNELS:
            (self.relay.disable if self.enabled else self.relay.enable)(channel)
        self.enabled = not self.enabled

    @precondition(lambda self: len(self.owed) > 5)
    @rule()
    def unschedule(self):
        expected = "cancelled" if self.live else "skipped"
        assert self.relay.unschedule_job("job").outcome == expected

    def accounts(self):
        """How many times each occurrence is accounted for, and the ids of the manual runs."""
        log, waiting = self.rig.log(self.id), self.relay.list_runs()
        runs = {run.id: run for run in waiting if run.queue_id == self.id}
        runs |= {entry.run_id: entry for entry in log if entry.run_id}
        counts = Counter(run.scheduled_at for run in runs.values() if not run.manual)
        for entry in log:
            if entry.outcome == "overlap_skipped":
                counts[entry.scheduled_at] += 1
            elif entry.outcome == "missed" and not entry.run_id:
                first, last = (datetime.fromisoformat(entry.result[k]) for k in ("first", "last"))
                dropped = self.owed[self.owed.index(first) : self.owed.index(last) + 1]
                assert len(dropped) == entry.result["count"]
                counts.update(dropped)
        return counts, {run_id for run_id, run in runs.items() if run.manual}

    @invariant()
    def nothing_is_doubled_invented_or_passed_over(self):
        counts, manual = self.accounts()
        assert counts == Counter(self.owed[: len(counts)])
        assert manual == self.manual

    @invariant()
    def nothing_piles_up(self):
        waiting = [run for run in self.relay.list_runs() if run.state == "waiting"]
        assert sum(not run.manual and run.attempt == 1 for run in waiting) <= 1

    @invariant()
    def a_job_ends_once(self):
        ends = [
            entry
            for entry in self.rig.log(self.id)
            if entry.outcome in ("expired", "cancelled") and not entry.run_id
        ]
        assert len(ends) == (not self.live)

    def teardown(self):
        """Let the job catch up. Nothing that it owes may be left, unless it has ended."""
        if self.id is None:
            return
        if not self.enabled:
            self.disable_or_enable()
        if self.paused and self.live:
            self.pause_or_resume()
        owed = set(self.owed)
        self.time_passes(31, watched=False)  # Past any jitter and any back-off.
        for _ in range(2):
            self.start(fire=True)
            while self.running:
                self.finish("ok")
                self.start(fire=True)
        self.nothing_is_doubled_invented_or_passed_over()
        if self.expire_at and self.expire_at <= self.now:
            assert not self.live
        if self.live:
            assert owed <= set(self.accounts()[0])
            if self.policies == {"all"} and not self.was_paused:
                assert set(self.rig.outcomes(self.id)) <= {"ok", "error"}


def test_each_occurrence_is_accounted_for_once_and_none_is_early(relay, stepper):
    run_state_machine_as_test(
        lambda: Life(relay, stepper),
        settings=settings(
            max_examples=30,
            stateful_step_count=40,
            deadline=None,
            phases=[Phase.generate],  # Shrinking takes minutes.
            derandomize=True,
            suppress_health_check=list(HealthCheck),
        ),
    )
