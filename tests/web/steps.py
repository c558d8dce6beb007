"""What a user does on the page, in a browser or over plain HTTP."""

import http.client
import json
import re
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect


def url(path, name):
    return f"{path}?{urlencode({'name': name})}"


def row(page, name):
    return page.locator(".jobs tr").filter(has=page.get_by_role("link", name=name, exact=True))


def fill(page, fields):
    """Set fields by their labels. True ticks a box, and False clears it."""
    for label, value in fields.items():
        control = page.get_by_label(label, exact=True)
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(value)


def submit(page):
    page.locator(".save button").click()


def save(page):
    submit(page)
    expect(page.locator(".toast")).to_contain_text(re.compile("Created|Saved"))


class Visitor:
    """An HTTP client that sends only what it is told to."""

    def __init__(self, address, port=None):
        parts = urlsplit(address)
        self.port = port or parts.port
        self.sign_in_path = f"/?{parts.query}"
        self.cookie = self.csrf = ""

    def prefix(self):
        """The secret path to which signing in leads, or `/` if the address has no token."""
        return self.request(self.sign_in_path).headers.get("Location", "/")

    def sign_in(self):
        self.cookie = self.request(self.sign_in_path).headers["Set-Cookie"].split(";")[0]
        found = re.search(r'name="csrf" value="([^"]+)"', self.request("/").text)
        self.csrf = found and found[1]
        return self

    def request(self, path, form=None, **headers):
        headers = {"Cookie": self.cookie, **headers}
        if form is not None:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        conn = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            method, body = ("GET", None) if form is None else ("POST", urlencode(form))
            conn.request(method, path, body, headers)
            answer = conn.getresponse()
            text = answer.read().decode()
        finally:
            conn.close()
        return SimpleNamespace(status=answer.status, headers=answer.headers, text=text)

    def post(self, path, **form):
        """Send a form as the page's script does, and return the status and the message."""
        answer = self.request(path, {"csrf": self.csrf, **form}, Accept="application/json")
        return answer.status, json.loads(answer.text).get("message")
