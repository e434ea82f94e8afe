"""The `tumsam` command: arguments in, one library call, progress and errors out."""

from tumsam.cli.main import main

__all__ = ["main"]
