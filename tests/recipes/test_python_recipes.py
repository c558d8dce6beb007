"""The pages for Python teams, run as they are written, against the real libraries."""

import asyncio
import runpy

from psycopg.conninfo import conninfo_to_dict

from tests.support import wait_until


def test_handlers_page(page, database, relay):
    page("python-handlers").follow(database)
    assert relay.get_job("digest-42").last_outcome == "ok"
    assert relay.get_job("digest-3").timezone == "Asia/Tokyo"


def test_testing_page(page, database):
    (testing := page("test-your-jobs")).follow(database)
    assert "3 passed" in testing.python("-m", "pytest", "-q", TEST_DSN=database.dsn())


def test_django(page, empty_database, start_processor):
    recipe = page("frameworks")
    for name, text in recipe.files.items():
        recipe.write(name, text)
    where = conninfo_to_dict(empty_database.dsn())
    default = {"ENGINE": "django.db.backends.postgresql", "NAME": where.pop("dbname")}
    recipe.write(
        "settings.py",
        "LOGGING = {'version': 1, 'root': {'handlers': []}}\n"  # It must not silence the Processor.
        f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {default | {'OPTIONS': where}}}}",
    )
    recipe.write("shop/__init__.py", "")
    recipe.write("shop/migrations/__init__.py", "")
    recipe.write(
        "shop/models.py",
        """
        from django.db import models
        class Tenant(models.Model):
            name = models.TextField()
        """,
    )
    recipe.write(
        "story.py",
        """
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
        """,
    )
    env = {"DJANGO_SETTINGS_MODULE": "settings"}
    recipe.python("story.py", **env)

    start_processor("--handlers", "shop.tasks:handlers", env=env, dsn=empty_database.dsn("pgrelay"))
    db = empty_database.connect()
    rows = wait_until(
        lambda: db.execute("SELECT result, error FROM pgrelay.log").fetchall(), "a run"
    )
    assert rows == [("acme", None)]


def test_sqlalchemy(page, database, relay):
    from sqlalchemy import create_engine
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    page("frameworks").follow(database)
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


def test_fastapi(page, database, relay, monkeypatch):
    from fastapi.testclient import TestClient

    recipe = page("frameworks")
    recipe.write("main.py", recipe.files["main.py"])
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
