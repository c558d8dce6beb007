"""Adds actions' warnings to their log rows. The server's loop cannot see them, so this comes after
their commits."""

import json
import re
from collections import defaultdict

from psycopg.errors import Diagnostic

from relay_pg.processor.lanes.base import report_failure
from relay_pg.processor.lanes.notices import Call, Warnings
from relay_pg.processor.session import Identity

# What `pgrelay._run_actions` appends to an action: the ids of its job and run, and its attempt.
SIGNATURE = re.compile(r"\n; -- pgrelay attempt (\d*) (\d+) (\d+)")
_ADVICE = (
    "The rest of the action was committed, so it is not retried. "
    "Call a SECURITY DEFINER function of the table's owner."
)


class Amendments:
    """Of one batch. `failed` has the ids of the runs that turn out to have failed."""

    def __init__(self, identity: Identity, channel: str) -> None:
        self.failed: set[int] = set()
        self._identity, self._channel = identity, channel
        self._warnings: dict[tuple[str, str, str], Warnings] = defaultdict(Warnings)

    def __bool__(self) -> bool:
        return bool(self._warnings)

    def hear(self, warning: Diagnostic) -> None:
        if signatures := SIGNATURE.findall(f"{warning.internal_query} {warning.context}"):
            self._warnings[signatures[-1]].add(warning)  # The outermost statement is ours.

    def send(self, call: Call) -> None:
        """Safe to repeat. An attempt that has no log row yet is passed over."""
        amendments = []
        for (job_id, run_id, attempt), warnings in self._warnings.copy().items():
            if detail := warnings.failure(call, _ADVICE):
                self.failed.add(int(run_id))
            whose = {"queue_id": job_id or run_id, "run_id": run_id, "attempt": attempt}
            amendments.append(whose | detail | {"warnings": warnings.messages})
        text = json.dumps(amendments, ensure_ascii=False)
        for run_id, job, detail in call("amend_actions", (*self._identity, text)):
            report_failure(self._channel, run_id, job, detail)
