"""The command, run in the test's own process, which saves starting Python each time."""

from click.testing import CliRunner

from relay_pg.cli import main


def invoke(*args, status=0, **kwargs):
    """Run `relay-pg` and check its exit status. An unexplained exception is raised."""
    done = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **kwargs)
    assert done.exit_code == status, done.output
    return done
