"""Turn a payload, or a job's failure event, into a message."""

import email.policy
import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.header import Header
from email.headerregistry import Address, AddressHeader
from email.message import EmailMessage
from email.utils import format_datetime, formataddr
from typing import Any, cast

from relay_pg.channels.inputs import known_fields, read_object
from relay_pg.errors import InvalidInputError
from relay_pg.handlers import Run

_EXAMPLE = '{"to": "ops@example.com", "subject": "Hello", "body": "..."}'
_EVENT_FIELDS = {"job", "job_id", "channel", "run_id", "scheduled_at", "attempt", "outcome"}
_MOST_RECIPIENTS = 100
_LONGEST_ADDRESS = 320
_LONGEST_SUBJECT = 1000

# Headers are encoded here, once. Refolding would decode text that looks like an encoded word.
_POLICY = email.policy.SMTP.clone(cte_type="7bit", refold_source="none")


def compose(
    run: Run, sender: Address, alert_to: Sequence[Address]
) -> tuple[list[str], EmailMessage]:
    """The recipients and the message. Every attempt at a run has the same Message-ID."""
    given = read_object(run.payload, _EXAMPLE)
    if given.keys() >= _EVENT_FIELDS:
        if not alert_to:
            raise InvalidInputError(
                "A job's failure alert has no recipient. "
                "Set RELAY_PG_ALERT_TO in the Processor's environment."
            )
        to, (subject, body) = alert_to, _alert(given)
    else:
        fields = known_fields(given, ("to", "subject", "body"))
        to = addresses("to", fields.get("to", []))
        subject, body = _text("subject", fields), _text("body", fields)
        if len(subject) > _LONGEST_SUBJECT:
            raise InvalidInputError(f"subject: over {_LONGEST_SUBJECT} characters. Shorten it.")

    moment = f"{run.scheduled_at.astimezone(UTC):%Y%m%d%H%M%S%f}"
    headers = {
        "From": _mailbox(sender),
        "To": ",\n ".join(map(_mailbox, to)),
        "Subject": _encoded(subject),
        "Date": format_datetime(datetime.now(UTC)),
        "Message-ID": f"<relay-pg.{run.system_id:x}.{run.id}.{moment}@{sender.domain}>",
        "Auto-Submitted": "auto-generated",
    }
    message = EmailMessage(_POLICY)
    for name, value in headers.items():
        message.set_raw(name, value)
    message.set_content(body, cte="quoted-printable")
    return list(dict.fromkeys(address.addr_spec for address in to)), message


def addresses(field: str, value: object) -> list[Address]:
    """The mailboxes in a list, or in text that has commas or semicolons between them."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise InvalidInputError(f"{field}: give an address as text, or a list of them.")
    too_many = f"{field}: over {_MOST_RECIPIENTS} addresses. Send to a mailing list."
    if sum(map(len, items)) > _MOST_RECIPIENTS * _LONGEST_ADDRESS:
        raise InvalidInputError(too_many)
    parts = [part for item in items for part in re.findall(r'(?:"[^"]*"|[^,;])+', item)]
    found = [_address(field, part.strip()) for part in parts if part.strip()]
    if len(found) > _MOST_RECIPIENTS:
        raise InvalidInputError(too_many)
    if not found:
        raise InvalidInputError(f"{field}: no address given. Add one, such as ops@example.com.")
    return found


def _address(field: str, text: str) -> Address:
    if len(text) <= _LONGEST_ADDRESS and text.isprintable():
        try:
            header = cast(AddressHeader, _POLICY.header_factory("To", text))
            (found,) = header.addresses
            domain = found.domain.encode("idna").decode()
            flaws = {type(each).__name__ for each in cast(Any, header).defects}
            # A name such as J. Doe is obsolete syntax, and common.
            sound = flaws <= {"ObsoleteHeaderDefect"} and header.groups[0].display_name is None
            if sound and domain and found.username and found.username.isascii():
                return Address(found.display_name, found.username, domain)
        except Exception:  # The parser fails in many ways on what is not an address.
            pass
    raise InvalidInputError(
        f"{field}: {text[:100]!r} is not an address. Write ops@example.com or "
        '"Ops, EU" <ops@example.com>, with only ASCII before the @.'
    )


def _text(field: str, fields: Mapping[str, Any]) -> str:
    value = fields.get(field, "")
    if not isinstance(value, str):
        raise InvalidInputError(f"{field}: this is not text. Put it in double quotes.")
    return value.encode(errors="replace").decode()


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text and all(len(word) < 70 for word in text.split())


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _encoded(text: str) -> str:
    text = _one_line(text)
    return Header(text, "us-ascii" if _is_plain(text) else "utf-8", header_name="Subject").encode()


def _mailbox(address: Address) -> str:
    if _is_plain(name := _one_line(address.display_name)):
        return formataddr((name, address.addr_spec))
    return f"{_encoded(name)} <{address.addr_spec}>"


def _alert(event: Mapping[str, Any]) -> tuple[str, str]:
    job = _one_line(str(event["job"]))
    what = "was lost" if event["outcome"] == "lost" else "failed"
    facts = {
        "Job": f"{job} (id {event['job_id']})",
        "Channel": event["channel"],
        "Scheduled": event["scheduled_at"],
        "Run": event["run_id"],
        "Attempts": event["attempt"],
        "SQLSTATE": event.get("sqlstate"),
    }
    lines = [
        f"A run of job {job} {what}, and will not be tried again.",
        "",
        str(event.get("error") or "No error was recorded."),
        "",
        *(f"{name + ':':<11}{value}" for name, value in facts.items() if value is not None),
        "",
        f"Its history: relay-pg history {shlex.quote(job)}",
    ]
    return f"[relay-pg] Job {job} {what}", "\n".join(lines)
