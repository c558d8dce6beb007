"""Put the application together and serve it."""

import ipaddress
import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Flask
from jinja2 import StrictUndefined
from waitress import wasyncore
from waitress.server import create_server

from relay_pg.errors import InvalidInputError
from relay_pg.tools.web import actions, display, editor, errors, pages
from relay_pg.tools.web.database import Database
from relay_pg.tools.web.guard import Guard

_THREADS = 8
_SHORTEST_SHARED_TOKEN = 16
# A payload and metadata of 1 MiB each, in which a line break is sent as six bytes.
_MOST_BYTES = 13 * 2**20


@contextmanager
def serve(
    dsn: str, host: str = "127.0.0.1", port: int = 0, public_url: str | None = None
) -> Iterator[str]:
    """Serve the page for the length of the block, and yield its address, token included.

    The token is `RELAY_PG_WEB_TOKEN`, or else a new one. Port 0 is any free port.
    """
    token = os.environ.get("RELAY_PG_WEB_TOKEN", "").strip() or secrets.token_urlsafe(24)
    with closing(Database(dsn, _THREADS)) as database, _listen(host.strip(), port) as listener:
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        if (public_url or not address.is_loopback) and len(token) < _SHORTEST_SHARED_TOKEN:
            raise InvalidInputError(
                "RELAY_PG_WEB_TOKEN is too short for a page that other machines can reach. "
                f"Use {_SHORTEST_SHARED_TOKEN} characters or more, or unset it to get a new one."
            )
        name = "localhost" if address.is_unspecified else host.strip()
        own = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        origin = _origin(public_url) if public_url else own
        with _running(_application(database, Guard(token, origin, own)), listener):
            yield f"{origin}/?{urlencode({'token': token})}"


def _application(database: Database, guard: Guard) -> Flask:
    app = Flask(__package__)
    app.config.update(MAX_CONTENT_LENGTH=_MOST_BYTES, MAX_FORM_MEMORY_SIZE=_MOST_BYTES)
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(display.FILTERS)
    guard.install(app)
    database.install(app)
    for module in (pages, editor, actions, errors):
        app.register_blueprint(module.routes)
    return app


def _listen(host: str, port: int) -> socket.socket:
    if not host:  # To bind(), that would mean every interface.
        raise InvalidInputError("--host is empty. Give an address, or leave the option out.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InvalidInputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from error


def _origin(url: str) -> str:
    """The URL as a browser would name it in an Origin header."""
    try:
        parts = urlsplit(url.strip().lower().rstrip("/"))
        default_port = {"http": 80, "https": 443}[parts.scheme]
        if parts.hostname and parts.port != 0 and not (any(parts[2:]) or parts.username):
            return f"{parts.scheme}://{parts.netloc.removesuffix(f':{default_port}')}"
    except (KeyError, ValueError):
        pass
    raise InvalidInputError(
        "--public-url takes a scheme and a host, with no path. Write it as https://jobs.example.com."
    )


@contextmanager
def _running(app: Flask, listener: socket.socket) -> Iterator[None]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every short wait.
    sockets: dict[int, Any] = {}
    server: Any = create_server(
        app,
        map=sockets,
        sockets=[listener],
        threads=_THREADS,
        asyncore_use_poll=True,
        connection_limit=500,
        max_request_body_size=2 * _MOST_BYTES,
        ident="relay-pg",
    )
    thread = threading.Thread(target=server.run, name="relay-pg web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
        thread.join()
