"""Channels and jobs kept in a TOML file: `read` it, then `apply` it."""

from relay_pg.tools.jobfile.applying import Change, apply
from relay_pg.tools.jobfile.reading import JobFile, read

__all__ = ["Change", "JobFile", "apply", "read"]
