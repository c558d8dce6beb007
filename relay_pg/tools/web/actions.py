"""The one-click changes. Each answers with a message, and perhaps a page to go to."""

from flask import Blueprint, request, url_for

from relay_pg import Job, NotFoundError, Relay, StateError
from relay_pg.tools.web.database import BUSY, change

routes = Blueprint("actions", __name__)

_STOPPED = {
    "cancelled": "Withdrew run {}.",
    "stopping": "Asked the Processor to stop run {}.",
    "skipped": "Run {} has already ended.",
}


def require_job(relay: Relay, name: str) -> Job:
    if job := relay.get_job(name):
        return job
    raise NotFoundError(f"There is no job named “{name}”. It may have been deleted.")


@routes.post("/job/pause")
def pause() -> dict[str, str]:
    name = request.form["name"]
    change(lambda relay: relay.pause_job(name))
    return {"message": f"Paused {name}."}


@routes.post("/job/resume")
def resume() -> dict[str, str]:
    name = request.form["name"]
    change(lambda relay: relay.resume_job(name))
    return {"message": f"Resumed {name}."}


@routes.post("/job/run")
def run_now() -> dict[str, str]:
    name = request.form["name"]
    change(lambda relay: relay.run_job_now(name))
    return {"message": f"Queued a run of {name}."}


@routes.post("/job/delete")
def delete() -> dict[str, str]:
    name = request.form["name"]

    def unschedule(relay: Relay) -> None:
        require_job(relay, name)
        if relay.unschedule_job(name).outcome == "skipped":
            raise StateError(BUSY)

    change(unschedule)
    answer = {"message": f"Deleted {name}. Its history is kept."}
    return answer | {"go": url_for("pages.jobs")} if "leave" in request.args else answer


@routes.post("/run/stop")
def stop() -> dict[str, str]:
    run_id = request.form.get("id", 0, type=int)
    outcome = change(lambda relay: relay.stop_run(run_id))
    return {"message": _STOPPED[outcome].format(run_id)}
