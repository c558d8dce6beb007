"""`relay-pg apply`."""

from collections import Counter
from typing import BinaryIO

import click

from relay_pg.cli.options import Database, database_options, json_option
from relay_pg.cli.output import cell, print_json
from relay_pg.tools import jobfile
from relay_pg.tools.jobfile.reading import shown

_LINES = {
    "create": "+ {}",
    "change": "~ {}",
    "remove": "- {}",
    "unlisted": "! {} is no longer in the file; --prune removes it",
    "expired": "! {} is not created, since its expire_at has passed",
}


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--prune", is_flag=True, help="Remove jobs that this file made and no longer has.")
@click.option("--adopt", is_flag=True, help="Take over same-named jobs that it did not make.")
@json_option
@database_options
def apply(
    database: Database, file: BinaryIO, dry_run: bool, prune: bool, adopt: bool, as_json: bool
) -> None:
    """Bring channels and jobs into line with a TOML file.

    It makes all the changes or none. Unchanged jobs are not touched, and paused ones stay paused.

    \b
      source = "billing"  # A name that no other file has.
      [jobs.report]
      schedule = "0 3 * * *"
      payload = "CALL report()"
    """
    wanted = jobfile.read(file.read())
    changes = jobfile.apply(database.connect(), wanted, prune=prune, adopt=adopt, dry_run=dry_run)
    if as_json:
        print_json(changes)
        return
    for change in changes:
        if line := _LINES.get(change.action):
            click.echo(line.format(f"{change.kind} {cell(change.name)}"))
        for key, values in change.fields.items():
            click.echo(f"    {key}: {cell(' -> '.join(_contrasted(*values)))}")
    count = Counter(change.action for change in changes)
    click.echo(
        f"{'Dry run' if dry_run else 'Applied'}: {count['create']} created, "
        f"{count['change']} changed, {count['remove']} removed, {count['unchanged']} unchanged."
    )


def _contrasted(old: object, new: object) -> list[str]:
    """Both values, with a long beginning that they share left out."""
    if isinstance(old, str) and isinstance(new, str):
        pairs = enumerate(zip(old, new, strict=False))
        shared = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
        if shared > 100:
            old, new = f"...{old[shared - 40 :]}", f"...{new[shared - 40 :]}"
    return ["(not set)" if value is None else shown(value) for value in (old, new)]
