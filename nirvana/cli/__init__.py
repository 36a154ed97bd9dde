"""The `nirvana` command."""

from nirvana.cli.commands import main

__all__ = ["main"]
