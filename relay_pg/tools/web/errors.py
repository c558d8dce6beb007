"""What a refusal or a failure looks like: a page, or JSON for the script to show in place."""

import re

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from relay_pg import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    RelayError,
    StateError,
)
from relay_schedule import ScheduleError

routes = Blueprint("errors", __name__)

_STATUSES: dict[type, int] = {
    ScheduleError: 422,
    InvalidInputError: 422,
    NotFoundError: 404,
    PermissionDeniedError: 403,
    AlreadyExistsError: 409,
    StateError: 409,
}
_TITLES = {
    401: "Sign in",
    403: "Not allowed",
    404: "Not found",
    500: "Something went wrong",
    503: "The database did not answer",
}
_MESSAGES = {
    404: "There is no page at this address.",
    413: "That is too much to send. A payload may be up to 1 MiB.",
    500: "This is a fault in relay-pg. Its terminal has the details.",
}


@routes.app_errorhandler(RelayError)
@routes.app_errorhandler(ScheduleError)
def _refused(error: Exception) -> ResponseReturnValue:
    return _answer(_STATUSES.get(type(error), 503), str(error))


@routes.app_errorhandler(HTTPException)
def _failed(error: HTTPException) -> ResponseReturnValue:
    status = error.code or 500
    return _answer(status, _MESSAGES.get(status, str(error.description)))


def _answer(status: int, message: str) -> ResponseReturnValue:
    if request.accept_mimetypes.best == "application/json":
        field = re.match(r"([a-z_]+): ", message)  # The schema's and the library's convention.
        return {"message": message, "field": field and field[1]}, status
    title = _TITLES.get(status, "That did not work")
    return render_template("error.html", status=status, title=title, message=message), status
