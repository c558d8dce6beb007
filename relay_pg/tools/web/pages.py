"""The pages that only read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast, get_args

from flask import Blueprint, render_template, request, url_for
from flask.blueprints import BlueprintSetupState

from relay_pg import Check, Job, LogEntry, NotFoundError
from relay_pg.channels import backup
from relay_pg.models import ADHOC, JobState, Outcome
from relay_pg.tools.web.actions import require_job
from relay_pg.tools.web.database import relay
from relay_pg.tools.web.plot import plot
from relay_pg.tools.web.presets import parsed
from relay_pg.tools.web.preview import Preview

routes = Blueprint("pages", __name__)

PAGE = 50
_HISTORY_PAGE = 25
_STRIP = 16
_PLOTTED = 60


@routes.record_once
def _add_helpers(state: BlueprintSetupState) -> None:
    state.app.jinja_env.globals.update(
        ADHOC=ADHOC, BACKUP=backup.CHANNEL, STRIP=_STRIP, here=_here, alerts=_alerts
    )


def _here(**changes: object) -> str:
    """This page's address with some arguments changed, and back at its first page."""
    arguments: dict[str, Any] = {
        **request.args,
        "after": None,
        "before": None,
        "older": None,
        **changes,
    }
    known = ("name", "q", "show", "channel", "outcome", "after", "before", "older")
    return url_for(str(request.endpoint), **{key: arguments.get(key) or None for key in known})


def _alerts() -> list[Check]:
    """The checks that earn a banner. Failing jobs have a counter of their own."""
    failed = {check.name: check for check in relay().status() if not check.ok}
    quiet = {"failing", "unserved"} if "processors" in failed else {"failing"}
    return [check for name, check in failed.items() if name not in quiet]


def _argument(name: str) -> str | None:
    return request.args.get(name, "").strip() or None


def _strips(jobs: Sequence[Job]) -> dict[int, list[LogEntry]]:
    """Each job's recent runs, newest first."""
    found = defaultdict(list)
    for entry in relay().recent_runs([job.id for job in jobs], _STRIP):
        found[entry.queue_id].append(entry)
    return found


def _job_page(**filters: Any) -> dict[str, Any]:
    """The page of jobs that the address asks for, and the names that lead to its neighbours."""
    after, before = _argument("after"), _argument("before")
    found = relay().list_scheduled_jobs(**filters, after=after, before=before, limit=PAGE + 1)
    more = len(found) > PAGE
    if before and not more:  # Back at the start: show a whole page.
        found = relay().list_scheduled_jobs(**filters, limit=PAGE + 1)
        before, more = None, len(found) > PAGE
    jobs = found[-PAGE:] if before else found[:PAGE]
    return {
        "jobs": jobs,
        "strips": _strips(jobs),
        "previous": (jobs[0].name if jobs else after) if before or after else None,
        "next": jobs[-1].name if more else None,
    }


@routes.get("/")
def jobs() -> str:
    show = _argument("show")
    page = _job_page(
        search=_argument("q"),
        channel=_argument("channel"),
        state=None if show == "failing" else show,
        failing=show == "failing" or None,
    )
    return render_template(
        "jobs.html",
        **page,
        counts=relay().count_jobs(),
        channels=relay().list_channels(),
        states=("failing", *get_args(JobState)),
    )


@routes.get("/job")
def job() -> str:
    name = request.args["name"]
    try:
        recent = relay().job_history(name, _PLOTTED)  # History outlives its job.
    except NotFoundError:
        recent = []
    found = relay().get_job(name) if recent else require_job(relay(), name)
    history = relay().list_log(
        found.id if found else recent[0].queue_id,
        outcome=cast(Outcome | None, _argument("outcome")),
        before=request.args.get("before", type=int),
        limit=_HISTORY_PAGE + 1,
    )
    return render_template(
        "job.html",
        job=found,
        name=found.name if found else recent[0].job,
        zone=found.timezone if found else "UTC",
        runs=relay().list_runs(job=name, limit=PAGE),
        coming=found and _coming(found),
        plots={measure: plot(recent, measure) for measure in ("duration", "lateness")},
        history=history[:_HISTORY_PAGE],
        older=len(history) > _HISTORY_PAGE,
        outcomes=get_args(Outcome),
    )


def _coming(job: Job) -> Preview | None:
    if job.paused or not (schedule := parsed(job.schedule, job.timezone)):
        return None
    return Preview.of(schedule, job.pending_first_run_at, job.expire_at, job.next_scheduled_at)


@routes.get("/backups")
def backups() -> str:
    older = request.args.get("older", type=int)
    made = backup.list_backups(relay(), before=older, limit=_HISTORY_PAGE + 1)
    return render_template(
        "backups.html",
        **_job_page(channel=backup.CHANNEL),
        runs=relay().list_runs(channel=backup.CHANNEL, limit=PAGE),
        backups=made[:_HISTORY_PAGE],
        older=len(made) > _HISTORY_PAGE,
        ever=backup.backup_count(relay()),
    )


@routes.get("/fleet")
def fleet() -> str:
    return render_template(
        "fleet.html",
        checks=relay().status(),
        processors=relay().list_processors(),
        channels=relay().list_channels(),
        runs=relay().list_runs(limit=PAGE),
        most_runs=PAGE,
    )
