"""Channel `pg_relay.email`: send a payload, or a job's failure, through an SMTP server."""

import smtplib
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from email.headerregistry import Address
from pathlib import Path
from typing import Any, Self

import attrs

from relay_pg.channels.email_message import addresses, compose
from relay_pg.channels.inputs import number_setting, without_retry
from relay_pg.errors import InvalidInputError, PermanentError, RunError, one_line
from relay_pg.handlers import Handlers, Run

CHANNEL = "pg_relay.email"

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_SETTINGS = ("HOST", "PORT", "TLS", "CA_FILE", "USER", "PASSWORD", "FROM")
_PATIENCE_SECONDS = 60
# After this many attempts, a recipient whom the server defers no longer holds up the others.
_ATTEMPTS_FOR_ALL = 3


def email_handlers(env: Mapping[str, str]) -> Handlers:
    """The channel's handler, for the server in `env`."""
    handlers = Handlers()
    handlers.channel(CHANNEL, concurrency=4)(Mailer.from_environment(env).send)
    return handlers


@attrs.frozen(kw_only=True)
class Mailer:
    """An SMTP server, and how to use it."""

    host: str
    port: int
    tls: str
    ca_file: Path | None
    user: str
    password: str = attrs.field(repr=False)
    sender: Address
    alert_to: list[Address]

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> Self:
        """Read and check the `RELAY_PG_SMTP_*` settings."""
        prefix = "RELAY_PG_SMTP_"
        given = {name.removeprefix(prefix): env[name] for name in env if name.startswith(prefix)}
        for name in given.keys() - _SETTINGS:  # A misspelt one may have been meant to protect.
            raise InvalidInputError(
                f"{prefix}{name} is not a setting. After {prefix} use: {', '.join(_SETTINGS)}."
            )
        host, user = given.get("HOST", "").strip(), given.get("USER", "").strip()
        password = given.get("PASSWORD", "").rstrip("\r\n")
        port = number_setting(env, f"{prefix}PORT", 587, 65535)
        tls = given.get("TLS", "tls" if port == 465 else "starttls").strip().lower()
        ca_file = Path(given["CA_FILE"].strip()).expanduser() if "CA_FILE" in given else None
        senders = addresses(f"{prefix}FROM", given.get("FROM", ""))
        alert_to = env.get("RELAY_PG_ALERT_TO")
        problems = {
            "HOST: give the server's name alone, such as smtp.example.com.": (
                not host or "/" in host or "@" in host or host.count(":") == 1
            ),
            f"TLS: {tls!r} is not known. Use starttls, tls or none.": tls not in _PORTS,
            "TLS: none would send the password in the clear. Use starttls or tls.": (
                tls == "none" and password
            ),
            f"USER and {prefix}PASSWORD go together. Set both or neither.": (
                bool(user) != bool(password)
            ),
            f"USER and {prefix}PASSWORD must be ASCII. Use another login.": (
                not (user + password).isascii()
            ),
            f"CA_FILE: there is no file {ca_file}. Give the path of a PEM file.": (
                ca_file and not ca_file.is_file()
            ),
            "FROM: this is several addresses. Give one.": len(senders) > 1,
        }
        for problem, holds in problems.items():
            if holds:
                raise InvalidInputError(prefix + problem)
        return cls(
            host=host,
            port=port if "PORT" in given else _PORTS[tls],
            tls=tls,
            ca_file=ca_file,
            user=user,
            password=password,
            sender=senders[0],
            alert_to=addresses("RELAY_PG_ALERT_TO", alert_to) if alert_to else [],
        )

    def send(self, run: Run) -> dict[str, Any]:
        """Send the run's message. What the server refuses for good is not retried."""
        with without_retry():
            to, message = compose(run, self.sender, self.alert_to)
        try:
            with closing(self._connect(run)) as smtp:
                if self.tls == "starttls":
                    smtp.starttls(context=self._context())
                if self.user:
                    smtp.login(self.user, self.password)
                if run.cancelled.is_set():
                    raise RunError("The run was stopped before the message was sent.")
                refused = self._deliver(smtp, to, message.as_bytes(), run.attempt)
                with suppress(OSError):  # The message is sent, however the goodbye goes.
                    smtp.quit()
        except OSError as error:
            raise self._failure(error) from None
        if refused:
            raise _refusal(refused, [address for address in to if address not in refused])
        return {"message_id": dict(message.raw_items())["Message-ID"], "to": to}

    def _deliver(
        self, smtp: smtplib.SMTP, to: list[str], message: bytes, attempt: int
    ) -> dict[str, tuple[int, bytes]]:
        """Send the message, and return the recipients that were refused.

        `sendmail` would send to some while others are deferred, and each retry would repeat that.
        """
        smtp.ehlo_or_helo_if_needed()
        if (reply := smtp.mail(self.sender.addr_spec))[0] != 250:
            raise smtplib.SMTPResponseException(*reply)
        refused = {}
        for address in to:
            if (reply := smtp.rcpt(address))[0] == 421:  # The server is hanging up.
                raise smtplib.SMTPResponseException(*reply)
            if reply[0] not in (250, 251):
                refused[address] = reply
        if len(refused) == len(to) or (_defers(refused) and attempt <= _ATTEMPTS_FOR_ALL):
            raise _refusal(refused, [])
        if (reply := smtp.data(message))[0] != 250:
            raise smtplib.SMTPDataError(*reply)
        return refused

    def _connect(self, run: Run) -> smtplib.SMTP:
        timeout = min(run.timeout_seconds or _PATIENCE_SECONDS, _PATIENCE_SECONDS)
        if self.tls == "tls":
            return smtplib.SMTP_SSL(self.host, self.port, timeout=timeout, context=self._context())
        return smtplib.SMTP(self.host, self.port, timeout=timeout)

    def _context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def _failure(self, error: OSError) -> RunError:
        server = f"The SMTP server {self.host}:{self.port}"
        match error:
            case ssl.SSLCertVerificationError():
                return RunError(
                    f"{server} has a certificate that cannot be trusted: "
                    f"{error.verify_message.rstrip('.')}. Check RELAY_PG_SMTP_HOST, or name its "
                    "authority's certificate in RELAY_PG_SMTP_CA_FILE."
                )
            case smtplib.SMTPNotSupportedError() if "STARTTLS" in str(error):
                return RunError(
                    f"{server} does not offer STARTTLS, so nothing was sent. Check the port or, "
                    "for a relay on this host, set RELAY_PG_SMTP_TLS=none."
                )
            case smtplib.SMTPAuthenticationError():
                return RunError(
                    f"{server} refused the login ({error.smtp_code}). "
                    "Check RELAY_PG_SMTP_USER and RELAY_PG_SMTP_PASSWORD."
                )
            case smtplib.SMTPResponseException():
                final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
                reply = _reply(error.smtp_code, error.smtp_error)
                return (PermanentError if final else RunError)(f"{server} answered: {reply}")
        return RunError(
            f"{server} cannot be used: {str(error).rstrip('.')}. "
            "Check that it is running, and RELAY_PG_SMTP_HOST, _PORT and _TLS."
        )


def _reply(code: int, text: bytes | str) -> str:
    return one_line(f"{code} {text if isinstance(text, str) else text.decode(errors='replace')}")


def _defers(refused: Mapping[str, tuple[int, bytes]]) -> bool:
    return any(code < 500 for code, _ in refused.values())


def _refusal(refused: Mapping[str, tuple[int, bytes]], reached: list[str]) -> RunError:
    replies = ", ".join(f"{address} ({_reply(*reply)})" for address, reply in refused.items())
    final = reached or not _defers(refused)
    others = f" The message went to {', '.join(reached) or 'nobody'}."
    return (PermanentError if final else RunError)(f"The SMTP server refused {replies}.{others}")
