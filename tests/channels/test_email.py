"""The email channel, against a real SMTP server on the loopback interface."""

import email
import email.policy
import socket
import ssl
from datetime import UTC, datetime

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from relay_pg.channels import builtin_handlers
from relay_pg.errors import InvalidInputError, PermanentError, RunError
from relay_pg.testing import make_run
from tests.support import wait_until

CHANNEL = "pg_relay.email"
HELLO = {"to": "ann@example.com", "subject": "Hello", "body": "Hi"}

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Mailbox:
    def __init__(self):
        self.envelopes = []
        self.replies = []

    @property
    def messages(self):
        policy = email.policy.default
        return [email.message_from_bytes(each.content, policy=policy) for each in self.envelopes]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith(("550@", "450@")):
            return f"{address[:3]} Not here"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return self.replies.pop(0) if self.replies else "250 OK"


def check_login(server, session, envelope, mechanism, data):
    return AuthResult(success=(data.login, data.password) == (b"relay", b"hunter2"), handled=False)


@pytest.fixture
def smtp(tmp_path, monkeypatch):
    """`smtp(tls=, name=)` starts a server, sets the environment for it and returns its mailbox."""
    started = []

    def start(tls="starttls", name="127.0.0.1"):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = {
            "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
            "tls": {"ssl_context": context, "auth_require_tls": False},
            "none": {},
        }[tls]
        mailbox = Mailbox()
        server = Controller(
            mailbox, "127.0.0.1", port, ready_timeout=60, authenticator=check_login, **options
        )
        server.start()
        started.append(server)
        settings = {"HOST": "127.0.0.1", "PORT": port, "FROM": "Relay <relay@example.com>"}
        if tls != "none":
            settings |= {"USER": "relay", "PASSWORD": "hunter2", "CA_FILE": tmp_path / "ca.pem"}
        if tls != "starttls":
            settings["TLS"] = tls.upper()
        for setting, value in settings.items():
            monkeypatch.setenv(f"RELAY_PG_SMTP_{setting}", str(value))
        return mailbox

    yield start
    for server in started:
        server.stop()


def send(payload, **fields):
    return builtin_handlers()[CHANNEL].function(make_run(payload, **fields))


@pytest.mark.parametrize("tls", ["starttls", "tls", "none"])
def test_a_message_arrives(smtp, tls):
    mailbox = smtp(tls)
    body = "Grüße 🙂\n.\n" + "long " * 400 + "\nend\n"
    to = ['"Doe, J." <j@example.com>; Zoë <zoe@bücher.example>', " J. Roe <roe@example.com>,\n"]
    result = send({"To": to, "subject": "Größe " * 30, "body": body})
    (envelope,), (message,) = mailbox.envelopes, mailbox.messages
    recipients = ["j@example.com", "zoe@xn--bcher-kva.example", "roe@example.com"]
    assert (envelope.mail_from, envelope.rcpt_tos) == ("relay@example.com", recipients)
    assert [each.display_name for each in message["To"].addresses] == ["Doe, J.", "Zoë", "J. Roe"]
    assert message["Subject"] == ("Größe " * 30).strip()
    assert message.get_content().replace("\r\n", "\n") == body
    assert envelope.content.isascii() and b"\n" not in envelope.content.replace(b"\r\n", b"")
    assert result == {"message_id": message["Message-ID"], "to": recipients}


@pytest.mark.parametrize(
    ("subject", "shown"),
    [
        ("Hi\r\nBcc: eve@example.com\r\n\r\nText", "Hi Bcc: eve@example.com Text"),
        ("Hi\u2028Bcc:\x85eve@example.com\0", "Hi Bcc: eve@example.com"),
        ("=?utf-8?q?a=0D=0ABcc:_eve@example.com?=", "=?utf-8?q?a=0D=0ABcc:_eve@example.com?="),
        ("x" * 1000, "x" * 1000),
        ("word " * 100, ("word " * 100).strip()),
    ],
    ids=range(5),
)
def test_a_subject_stays_text(smtp, subject, shown):
    mailbox = smtp("none")
    send(HELLO | {"subject": subject})
    (message,) = mailbox.messages
    assert (message["Subject"].strip(), message["Bcc"]) == (shown, None)
    assert message.get_content().strip() == "Hi"


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ({"to": None}, "to: no address"),
        ({"to": 5}, "to: give an address"),
        ({"to": "ann"}, "to: 'ann' is not an address"),
        ({"to": "ann@"}, "to:"),
        ({"to": "ann@example.com bob@example.com"}, "to:"),
        ({"to": "ann@example.com\r\nBcc: eve@example.com"}, "to:"),
        ({"to": "Bcc: eve@example.com"}, "to:"),
        ({"to": "zoë@example.com"}, "to:"),
        ({"to": [f"a{n}@example.com" for n in range(101)]}, "to: over 100"),
        ({"subject": "x" * 1001}, "subject: over 1000"),
        ({"body": {"a": 1}}, "body: this is not text"),
        ({"host": "elsewhere"}, "payload: 'host' is not a field"),
    ],
)
def test_a_bad_payload_fails_for_good(smtp, change, start):
    mailbox = smtp("none")
    with pytest.raises(PermanentError) as raised:
        send(HELLO | change)
    assert str(raised.value).startswith(start)
    assert mailbox.envelopes == []


@pytest.mark.parametrize(
    ("server", "changes", "message"),
    [
        ({}, {"CA_FILE": ""}, "cannot be trusted"),
        ({"tls": "tls"}, {"CA_FILE": ""}, "cannot be trusted"),
        ({"name": "other.example"}, {}, "cannot be trusted"),
        ({"tls": "none"}, {"TLS": ""}, "does not offer STARTTLS"),
        ({}, {"PASSWORD": "hunter22"}, r"refused the login \(535\)"),
    ],
)
def test_nothing_is_sent_without_verified_tls_and_a_login(
    smtp, monkeypatch, server, changes, message
):
    mailbox = smtp(**server)
    for name, value in changes.items():
        monkeypatch.setenv(f"RELAY_PG_SMTP_{name}", value)
    with pytest.raises(RunError, match=message) as raised:
        send(HELLO)
    assert mailbox.envelopes == [] and "hunter2" not in str(raised.value)


def test_refused_recipients_fail_the_run(smtp):
    mailbox = smtp("none")
    with pytest.raises(PermanentError, match=r"550 Not here\)\. The message went to ann@"):
        send(HELLO | {"to": "550@example.com, ann@example.com"})
    with pytest.raises(RunError, match="450 Not here") as raised:
        send(HELLO | {"to": "450@example.com"})
    assert not isinstance(raised.value, PermanentError)
    assert len(mailbox.envelopes) == 1


def test_a_deferred_recipient_brings_the_others_no_copies(smtp):
    mailbox = smtp("none")
    payload = HELLO | {"to": "ann@example.com, 450@example.com"}
    for attempt in (1, 2, 3):
        with pytest.raises(RunError, match="went to nobody") as raised:
            send(payload, attempt=attempt)
        assert not isinstance(raised.value, PermanentError)
    with pytest.raises(PermanentError, match=r"450 Not here\)\. The message went to ann@"):
        send(payload, attempt=4)
    assert [each.rcpt_tos for each in mailbox.envelopes] == [["ann@example.com"]]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("HOST", "", "HOST"),
        ("HOST", "smtp://relay:hunter2@localhost", "HOST"),
        ("PORT", "smtp", "PORT"),
        ("TLS", "maybe", "TLS"),
        ("TLS", "none", "in the clear"),
        ("USER", "", "go together"),
        ("USERNAME", "relay", "is not a setting"),
        ("FROM", "", "FROM: no address"),
        ("CA_FILE", "/absent.pem", "no file"),
    ],
)
def test_bad_settings_are_refused_at_the_start(monkeypatch, name, value, message):
    good = {"HOST": "localhost", "FROM": "a@example.com", "USER": "relay", "PASSWORD": "hunter2"}
    for setting, text in (good | {name: value}).items():
        monkeypatch.setenv(f"RELAY_PG_SMTP_{setting}", text)
    with pytest.raises(InvalidInputError, match=message) as raised:
        builtin_handlers()
    assert "hunter2" not in str(raised.value)


def test_message_ids_differ_between_runs_and_installations(smtp):
    smtp("none")
    now = datetime.now(UTC)
    runs = [{"id": 1}, {"id": 2}, {"id": 1, "system_id": 9}]
    assert len({send(HELLO, scheduled_at=now, **run)["message_id"] for run in runs}) == 3


def test_a_repeat_carries_the_same_message_id(smtp, relay, start_processor):
    mailbox = smtp()
    mailbox.replies = ["451 Try later"]
    start_processor()
    event = relay.notify(CHANNEL, HELLO)
    wait_until(lambda: len(relay.list_log(event)) == 2, "the retry")
    sent, deferred = relay.list_log(event)
    assert deferred.error.endswith("answered: 451 Try later")
    assert [each["Message-ID"] for each in mailbox.messages] == [sent.result["message_id"]] * 2


def test_on_failure_sends_a_readable_alert(smtp, relay, work, monkeypatch):
    mailbox = smtp()
    relay.schedule_job("Ann's report", "@yearly", "SELECT 1 / 0", on_failure=CHANNEL)
    relay.run_job_now("Ann's report")
    assert "Set RELAY_PG_ALERT_TO" in work()[-1].error

    monkeypatch.setenv("RELAY_PG_ALERT_TO", "ops@example.com, dba@example.com")
    relay.run_job_now("Ann's report")
    assert [entry.outcome for entry in work()] == ["error", "ok"]
    (message,) = mailbox.messages
    assert mailbox.envelopes[0].rcpt_tos == ["ops@example.com", "dba@example.com"]
    assert message["Subject"] == "[relay-pg] Job Ann's report failed"
    assert "division by zero" in message.get_content()
    assert "SQLSTATE:  22012" in message.get_content()
