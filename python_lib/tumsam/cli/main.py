"""Parse the command line, run one command, and turn any failure into one message."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from tumsam import __version__
from tumsam.cli.console import Console, explain

# Each module adds its commands in `register`, and imports the library only when one of them runs.
_COMMAND_MODULES: tuple[str, ...] = (
    "demo",
    "segment",
    "convert",
    "consensus",
    "evaluate",
    "study",
    "rank",
    "train",
    "models",
    "doctor",
    "serve",
)
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tumsam",
        description="Contour brain metastases, evaluate contours and run blinded reader studies.",
        epilog="Research software, not a medical device. Every automatic contour is a draft for a physician's review.",
    )
    parser.add_argument("--version", action="version", version=f"tumsam {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES:
        import_module(f"tumsam.cli.{name}").register(commands)
    options = parser.parse_args(arguments)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(getattr(options, "progress", "auto"))
    earlier_handler = signal.signal(signal.SIGTERM, partial(_terminate, os.getpid()))
    try:
        return options.run(options, console) or 0
    except KeyboardInterrupt:
        console.fail("Interrupted. Run the same command again to finish the job.")
        return INTERRUPTED
    except BrokenPipeError:  # as in `tumsam models list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("TUMSAM_DEBUG"):
            raise
        console.fail(explain(error))
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def _terminate(own_process: int, number: int, frame: object) -> None:
    """A job scheduler's polite kill cleans up as Ctrl-C does. Forked workers inherit this, and just end."""
    if os.getpid() != own_process:
        os._exit(128 + number)
    raise KeyboardInterrupt
