"""Who gets in. The page can run SQL, so every request passes these checks first."""

import hmac
import re
import secrets
from urllib.parse import urlencode, urlsplit

import attrs
from flask import Flask, abort, redirect, request, session, url_for
from werkzeug import Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@attrs.frozen
class Guard:
    """Checks Host, the token or its cookie, and that a change comes from the page itself.

    Attributes:
        origin: Where people open the page.
        own: Where it listens, which differs behind a proxy.
    """

    token: str = attrs.field(repr=False)
    origin: str
    own: str

    @property
    def _prefix(self) -> str:
        """The secret path under which the page lives, and to which its cookie is confined.

        Browsers share a host's cookies between its ports, so at `/` any other user's listener
        would be sent the cookie. With HTTPS that listener would need the host's certificate.
        """
        if self.origin.startswith("https:"):
            return ""
        return "/" + hmac.digest(self.token.encode(), b"path", "sha256").hex()[:24]

    def install(self, app: Flask) -> None:
        # The cookie is signed, and does not hold the token. A new token ends every session.
        app.secret_key = hmac.digest(self.token.encode(), self.origin.encode(), "sha256")
        app.config.update(
            SESSION_COOKIE_NAME=f"relay_pg_{urlsplit(self.own).port}",
            SESSION_COOKIE_PATH=self._prefix or "/",
            SESSION_COOKIE_SAMESITE="Lax",
            SESSION_COOKIE_SECURE=self.origin.startswith("https:"),
        )
        # It answers outside the prefix too, where people sign in, but does not name it there.
        mounted = DispatcherMiddleware(app.wsgi_app, {self._prefix: app.wsgi_app})
        app.wsgi_app = mounted  # type: ignore[method-assign]
        app.before_request(self._check)
        app.after_request(_add_headers)

    def _check(self) -> Response | None:
        known = {*_LOOPBACK, *(_host(urlsplit(url).netloc) for url in (self.origin, self.own))}
        if _host(request.headers.get("Host", "")) not in known:
            abort(400, "The page does not answer to this host name. Allow it with --public-url.")
        if request.endpoint == "static":
            return None
        reads = request.method in ("GET", "HEAD")
        if reads and "token" in request.args:
            return self._sign_in()
        if "csrf" not in session:
            abort(401, "Open the address that relay-pg printed, or paste its token here.")
        if not reads and not self._comes_from_the_page():
            abort(403, "This request did not come from the page. Reload it and try again.")
        return None

    def _sign_in(self) -> Response:
        if not _same(request.args["token"].strip(), self.token):
            abort(401, "That token is not the right one. It may be from an earlier start.")
        session.setdefault("csrf", secrets.token_urlsafe(24))
        path = url_for(request.endpoint or "pages.jobs").removeprefix(request.script_root)
        query = urlencode({key: value for key, value in request.args.items() if key != "token"})
        return redirect(self._prefix + (f"{path}?{query}" if query else path), 303)

    def _comes_from_the_page(self) -> bool:
        origins = (None, self.origin, f"http://{request.host}")
        return request.origin in origins and _same(request.form.get("csrf", ""), session["csrf"])


def _host(netloc: str) -> str:
    """Without the port, which a tunnel or a container may change."""
    return re.sub(r":\d+$", "", netloc.lower())


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
