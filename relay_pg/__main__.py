"""`python -m relay_pg` is the `relay-pg` command."""

from relay_pg.cli import main

main(prog_name="relay-pg")
