"""The `minippl` command."""

from minippl.cli.dispatch import main

__all__ = ["main"]
