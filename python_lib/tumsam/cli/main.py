"""Parse the command line, run one command, and turn any failure into one message."""

import _thread
import argparse
import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from tumsam import __version__
from tumsam.cli.console import Console, explain, logging_to
from tumsam.errors import TumSamError, places_of

if TYPE_CHECKING:
    from tumsam.engine import Engine

# Each module adds the command of its own name in `register`, and imports the library only when one of them runs.
_COMMAND_MODULES: tuple[str, ...] = (
    "demo",
    "segment",
    "prompt",
    "review",
    "targets",
    "follow",
    "node",
    "monitor",
    "convert",
    "consensus",
    "evaluate",
    "study",
    "rank",
    "train",
    "benchmark",
    "models",
    "doctor",
    "serve",
)
INTERRUPTED = 130
# Importing the libraries makes a million objects that all stay. Searching them for cycles takes a second, and half a
# second more on the way out.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
atexit.register(gc.freeze)


def build_parser(arguments: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Build the parser of the command that `arguments` name, or else of all."""
    parser = _Parser(
        prog="tumsam",
        description="Contour brain metastases, evaluate contours and run blinded reader studies.",
        epilog="Research software, not a medical device. Every automatic contour is a draft for a physician's review.",
    )
    parser.add_argument("--version", action="version", version=f"tumsam {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [name for name in arguments[:1] if name in _COMMAND_MODULES] or _COMMAND_MODULES:
        import_module(f"tumsam.cli.{name}").register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser(arguments).parse_args(arguments)
    from tumsam.engine import Engine  # which --help does without

    return execute(options, Engine(), os.environ.get("TUMSAM_LOG"))


def execute(options: argparse.Namespace, engine: "Engine", log: str | None = None) -> int:
    """Run a parsed command, which finds the engine among its options, and give its exit status."""
    options.engine = engine
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(getattr(options, "progress", "auto"), options.flags)
    # A job scheduler's polite kill, and a closed terminal unless nohup is at work.
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    earlier_handlers = {number: signal.signal(number, partial(_terminate, os.getpid())) for number in numbers}
    earlier_hook, sys.unraisablehook = sys.unraisablehook, _interrupt_again
    try:
        with logging_to(log):
            return options.run(options, console) or 0
    except KeyboardInterrupt:
        console.fail(TumSamError("Interrupted.", "Run the same command again to finish the job.", "cancelled"))
        return INTERRUPTED
    except BrokenPipeError:  # as in `tumsam models list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        console.fail(explain(error))
        if os.environ.get("TUMSAM_DEBUG"):
            print(f"Traceback of {type(error).__name__}:", *places_of(error), sep="\n  ", file=sys.stderr)
        return 1
    finally:
        sys.unraisablehook = earlier_hook
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


class _Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.set_defaults(flags=self._option_string_actions.keys())  # a live view, which the chosen command's replaces

    def error(self, message: str) -> NoReturn:
        """Report wrong arguments, or list the commands if none was named."""
        if self._subparsers and "are required" in message:
            self.exit(2, self.format_help())
        super().error(message)


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Repeat a Ctrl-C that Python dropped, as it does one that arrives while an object is being cleaned up."""
    if dropped.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(dropped)


def _terminate(own_process: int, number: int, frame: object) -> None:
    """Clean up as Ctrl-C does. Forked workers inherit this, and just end."""
    if os.getpid() != own_process:
        os._exit(128 + number)
    raise KeyboardInterrupt
