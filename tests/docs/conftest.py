import sys

import pytest
from psycopg import sql

from tests.docs.reader import ROOT, Reader, files
from tests.docs.scenes import USERS_OWN
from tests.support.databases import OWNER


@pytest.fixture
def reader(database, server, tmp_path, monkeypatch):
    server.execute(f"ALTER DATABASE {database.name} RENAME TO app")
    database.name = "app"
    database.connect().execute(USERS_OWN)
    existing = set(server.execute("SELECT datname FROM pg_database"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    reader = Reader(tmp_path, monkeypatch)
    reader.use(database, OWNER)
    yield reader
    reader.stop_servers()
    for (name,) in set(server.execute("SELECT datname FROM pg_database")) - existing:
        server.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))
    for file in tmp_path.glob("*.py"):  # Another page may have a file of the same name.
        sys.modules.pop(file.stem, None)


@pytest.fixture
def save_files(reader):
    """`save_files(name)` writes the files of a how-to page, and returns their text by name."""

    def save(name):
        found = files(ROOT / f"docs/how-to/{name}.md")
        for title in filter(None, found):
            reader.write(title, found[title])
        return found

    return save
