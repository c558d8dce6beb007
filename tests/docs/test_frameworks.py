"""The files of the page on frameworks, put to use with the real libraries."""

import asyncio
import runpy
import textwrap

from psycopg.conninfo import conninfo_to_dict

from tests.docs.scenes import django_project
from tests.support import wait_until


def test_django(reader, save_files, db, start_processor):
    db.execute("DROP SCHEMA pgrelay CASCADE")
    save_files("frameworks")
    django_project(reader)
    story = """
        import django, pytest, relay_pg
        from django.core.management import call_command
        from django.db import transaction
        django.setup()
        call_command("makemigrations", "shop")
        call_command("migrate")

        from shop.models import Tenant
        from shop.signup import relay, sign_up
        with pytest.raises(relay_pg.NotFoundError):
            sign_up("before the channel")
        relay().register("send_digest")
        with transaction.atomic():
            sign_up("rolled back")
            transaction.set_rollback(True)
        kept = sign_up("acme")
        assert list(Tenant.objects.all()) == [kept]
        assert [job.name for job in relay().list_scheduled_jobs()] == [f"digest-{kept.pk}"]
        relay().run_job_now(f"digest-{kept.pk}")
        """
    reader.python("-c", textwrap.dedent(story))

    start_processor("--handlers", "shop.tasks:handlers")
    rows = wait_until(
        lambda: db.execute("SELECT result, error FROM pgrelay.log").fetchall(), "a run"
    )
    assert rows == [("acme", None)]


def test_sqlalchemy(save_files, database, relay):
    from sqlalchemy import create_engine
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    save_files("frameworks")
    recipe = runpy.run_path("scheduling.py")
    options = {"url": "postgresql+psycopg://", "connect_args": conninfo_to_dict(database.dsn())}

    engine = create_engine(**options)
    with Session(engine) as session, session.begin():
        recipe["relay_of"](session).schedule_job("sync", "@daily", "SELECT 1")
        assert relay.get_job("sync") is None
    engine.dispose()

    async def in_asyncio():
        engine = create_async_engine(**options)
        async with AsyncSession(engine) as session:
            for name, end in [("async", session.commit), ("gone", session.rollback)]:
                client = await recipe["async_relay_of"](session)
                await client.schedule_job(name, "@daily", "SELECT 1")
                await end()
        await engine.dispose()

    asyncio.run(in_asyncio())
    assert [job.name for job in relay.list_scheduled_jobs()] == ["async", "sync"]


def test_fastapi(save_files, database, relay, monkeypatch):
    from fastapi.testclient import TestClient

    save_files("frameworks")
    relay.register("send_digest")
    relay.grant_user(database.create_role("app"), ["send_digest"])
    monkeypatch.setenv("APP_DSN", database.dsn("app"))
    monkeypatch.setenv("PROCESSOR_DSN", database.dsn("pgrelay"))

    with TestClient(runpy.run_path("main.py")["app"]) as client:
        refused = client.put("/tenants/7/digest", params={"schedule": "0 25 * * *"})
        assert (refused.status_code, refused.json()["detail"][:5]) == (422, "hour:")
        job_id = client.put("/tenants/7/digest", params={"schedule": "1 second"}).json()
        entries = wait_until(lambda: relay.list_log(job_id, outcome="ok"), "a run")
    assert entries[0].result == "sent to tenant 7"
    assert relay.list_processors() == []
