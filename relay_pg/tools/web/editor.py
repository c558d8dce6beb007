"""Create and edit a job."""

from flask import Blueprint, abort, render_template, request, url_for

from relay_pg import AlreadyExistsError, Job, Relay, StateError
from relay_pg.channels.backup import CHANNEL, FIELDS
from relay_pg.models import ADHOC
from relay_pg.tools.web import presets
from relay_pg.tools.web.actions import require_job
from relay_pg.tools.web.database import access, change, may_manage, relay
from relay_pg.tools.web.form import BackupForm, JobForm, form_of, posted_form
from relay_schedule import parse
from relay_schedule.zones import zone_names

routes = Blueprint("editor", __name__)


@routes.get("/job/new")
def new() -> str:
    granted = access().channels
    return _page(JobForm.blank(granted[0] if granted else ADHOC), None)


@routes.get("/backups/new")
def new_backup() -> str:
    return _page(BackupForm.blank(CHANNEL), None)


@routes.get("/job/edit")
def edit() -> str:
    job = require_job(relay(), request.args["name"])
    return _page(form_of(job), job)


def _page(form: JobForm, job: Job | None) -> str:
    if not may_manage(form.fields["channel"]):
        abort(403, f"Role {access().role_name} may read these jobs, but not change them.")
    return render_template(
        "backup_form.html" if isinstance(form, BackupForm) else "form.html",
        job=job,
        form=form,
        channels=relay().list_channels(),
        zones=sorted(zone_names().values()),
        presets=presets,
        dump_fields=FIELDS,
    )


@routes.post("/job/preview")
def preview() -> dict[str, str]:
    job = require_job(relay(), request.form["name"]) if "id" in request.form else None
    spec, runs = posted_form(request.form).preview(job)
    skip = max(request.form.get("skip", 0, type=int), 0)
    schedule = parse(spec, runs.schedule.timezone)
    html = render_template("preview.html", spec=spec, schedule=schedule, runs=runs, skip=skip)
    return {"spec": spec, "html": html}


@routes.post("/job/new")
def create() -> dict[str, str]:
    definition = posted_form(request.form).definition(None)

    def save(relay: Relay) -> Job:
        if taken := relay.get_job(definition["name"]):
            raise AlreadyExistsError(
                f"name: there is already a job named “{taken.name}”. Choose another name."
            )
        relay.schedule_job(**definition)
        return require_job(relay, definition["name"])

    return _saved("Created {}.", change(save, guarded=True))


@routes.post("/job/edit")
def update() -> dict[str, str]:
    form = posted_form(request.form)

    def save(relay: Relay) -> Job:
        job = require_job(relay, form.fields["name"])
        if str(job.id) != request.form["id"]:
            raise StateError("This job was deleted, and another has its name. Open that one first.")
        if form.changes(job):
            relay.schedule_job(**form.definition(job))
        return job

    return _saved("Saved {}.", change(save, guarded=True))


def _saved(message: str, job: Job) -> dict[str, str]:
    return {"message": message.format(job.name), "go": url_for("pages.job", name=job.name)}
