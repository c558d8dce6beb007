"""Every example of the README and the manual, run as it is written."""

import re
from contextlib import nullcontext

import pytest

from docs import hooks
from relay_pg import Processor, Relay
from tests.docs.reader import NOT_RUN, PAGES, ROOT, parse
from tests.docs.scenes import SCENES
from tests.support import wait_until
from tests.support.databases import SUPERUSER

# test_deploying.py follows that page, on servers like a provider's.
FOLLOWED = [page for page in PAGES if list(parse(page)) and page.stem != "managed-postgresql"]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", FOLLOWED, ids=lambda p: p.stem)
def test_page(page, reader, request):
    with SCENES.get(page.stem, lambda *_: nullcontext())(reader, request):
        reader.follow(page)
    assert set(reader.stop_servers()) <= {0}
    run_the_sql_jobs(reader)


def run_the_sql_jobs(reader):
    """A job for 03:00 is accepted whatever its SQL says, so run each that the page has left."""
    relay = Relay(reader.database.connect(SUPERUSER))
    channels = {c.name for c in relay.list_channels() if c.enabled and c.lane != "handler"}
    jobs = [job.name for job in relay.list_scheduled_jobs() if job.channel in channels]
    if runs := {relay.run_job_now(name) for name in jobs}:
        with Processor(reader.database.dsn("pgrelay")):
            wait_until(lambda: runs <= {e.run_id for e in relay.list_log(limit=1000)}, "the jobs")
    errors = {entry.subject: entry.error for entry in relay.list_log(outcome="error")}
    assert set(errors) == reader.expected_failures, errors


def test_the_examples_in_the_command_reference(reader, relay, cli, start_processor):
    relay.register("cache")
    shop = reader.database.cluster.create_database(migrated=False)
    start_processor(env={"RELAY_PG_BACKUP_DSN_SHOP": shop.dsn(), "RELAY_PG_BACKUP_DIR": "backups"})
    assert cli("backup", "now", "shop").returncode == 0
    reader.stand_ins["restore 42"] = "restore 1"
    reader.use(reader.database, SUPERUSER)

    reader.write("help.md", "\n\n".join(map(hooks.markdown, hooks.commands())))
    reader.follow(reader.directory / "help.md")
    assert {job.name for job in relay.list_scheduled_jobs()} == {"report", "warm", "backup-shop"}
    assert cli("apply", "jobs.toml", "--adopt").returncode == 0


@pytest.mark.parametrize(
    "block",
    [
        "```python\nassert 1 == 2\n```",
        '```python title="broken.py"\nimport no_such_module\n```',
        '```python\nprint(1)\n```\n```text title="Output"\n2\n```',
        "- In a list:\n\n    ```sql\n    SELECT no_such_column;\n    ```",
        "```sh\ntrue\nfalse\n```",
        "```console\n$ echo 1\n2\n```",
        "```text\n$ relay-pg jobs\n```",
        "```text\nSELECT 1;\n```",
        "```bash\ntrue\n```",
        "```\ntrue\n```",
    ],
)
def test_a_wrong_or_disguised_example_fails(block, reader):
    reader.write("page.md", f"{block}\n")
    with pytest.raises(AssertionError):
        reader.follow(reader.directory / "page.md")


def test_each_exemption_and_scene_is_in_use():
    source = "".join(example.parsed for page in PAGES for example in parse(page))
    assert [start for start in NOT_RUN if start not in source] == []
    assert set(SCENES) <= {page.stem for page in PAGES}


def test_the_readme_lists_every_page_and_has_no_broken_link():
    links = set(re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "README.md").read_text("utf-8")))
    assert [link for link in links if not (ROOT / link).exists()] == []
    pages = {str(page.relative_to(ROOT)) for page in PAGES}
    assert pages - links == {"README.md", "docs/index.md"}


@pytest.mark.parametrize("page", ["reference/sql.md", "how-to/handle-an-incident.md"])
def test_every_check_of_status_is_explained(page, relay):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [check.name for check in relay.status() if f"\n| `{check.name}` |" not in text] == []
