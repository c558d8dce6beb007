"""The Processor's own firing code and statements, taken one step at a time on a frozen clock."""

import json
from contextlib import closing
from datetime import datetime
from uuid import uuid4

import pytest

from relay_pg.processor.firing import HORIZON, Firing
from relay_pg.processor.lanes.base import Claimed
from relay_pg.processor.session import Identity, Session
from tests.database.rig import at

CHANNELS = ["work", "other"]


class Stepper:
    """Serves ad-hoc jobs and the handler channels in CHANNELS. It runs nothing: a test says how
    each run ends."""

    def __init__(self, rig):
        self.rig = rig
        self.running = {}
        self.state = "running"
        self.set(0)
        for channel in CHANNELS:
            rig.db.execute("SELECT pgrelay.register(%s)", [channel])
        self._firing = Firing()
        self._session = session = Session(rig.database.dsn("pgrelay"), "control", Identity.new())
        session.call("join", (*session.identity, "here", 1, None, 1, CHANNELS, "0", False))

    def close(self):
        self._session.close()

    def set(self, seconds):
        """Move the clock, with no Processor looking."""
        self.now = at(seconds)
        self.rig.freeze_clock(self.now)

    def survey(self):
        return self._session.call("survey", (*self._session.identity, self.state, HORIZON))[0][0]

    def read(self):
        self._firing.read(self._session, self.survey()["now"])

    def send(self):
        """Send the steps that were read, and return how many jobs advanced."""
        return sum(count for _, count in self._firing.fire(self._session, self.now.timestamp()))

    def fire(self, seconds=None):
        if seconds is not None:
            self.set(seconds)
        for _ in range(100):
            self.read()
            if not self.send():
                return
        pytest.fail("Firing does not come to rest.")

    def claim(self):
        """Start all that may start, and return those runs."""
        seen, started = self.survey(), []
        for channel, track, *_ in seen["lines"] or ():
            while True:
                token, lane = uuid4(), seen["channels"][channel][0]
                params = (*self._session.identity, token, channel, lane, track, 1, None, None)
                if not (rows := self._session.call("claim", params)):
                    break
                run = Claimed._make(rows[0])
                started.append(run._replace(scheduled_at=datetime.fromisoformat(run.scheduled_at)))
                self.running[started[-1].id] = token
        return started

    def start(self, seconds=None):
        self.fire(seconds)
        return self.claim()

    def finish(self, run, outcome="ok", **detail):
        details = json.dumps([{"outcome": outcome, **detail}])
        ago = "{0}"
        self._session.call("settle", (self.running.pop(run.id), f"{{{run.id}}}", ago, ago, details))

    def work(self, seconds=None, outcome="ok"):
        """Run all that can run at this moment, and return those runs."""
        done = []
        while runs := self.start(seconds):
            for run in runs:
                self.finish(run, outcome)
            done += runs
        return done


def times(runs):
    """When runs or log rows were scheduled, in seconds on the stepper's clock."""
    return [(each.scheduled_at - at(0)).total_seconds() for each in runs]


@pytest.fixture
def stepper(rig):
    with closing(Stepper(rig)) as made:
        yield made
