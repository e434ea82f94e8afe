"""How a command declares itself and its options, and gets their values."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeAlias, TypeVar

from tumsam.cli.console import Console

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Run: TypeAlias = Callable[[argparse.Namespace, Console], int | None]
Options: TypeAlias = "argparse._ActionsContainer"  # a parser, or a group of its options
_Settings = TypeVar("_Settings")


def add_command(commands: Commands, name: str, summary: str, run: Run) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    parser.add_argument(
        "--progress",
        choices=("auto", "log", "json", "none"),
        default="auto",
        help="auto: one line, on a terminal only; log: a line per stage; json: JSON lines on standard output",
    )
    return parser


def add_group(commands: Commands, name: str, summary: str, **listing: Any) -> Commands:
    """Add a command that has commands of its own."""
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(required=True, **listing)


def add_repeatable(parser: Options, flag: str, metavar: str, help: str, **more: Any) -> None:
    """Add an option that gives a list, with an item for each time that it is typed."""
    parser.add_argument(flag, default=[], metavar=metavar, help=help, **{"action": "append", **more})


def add_several(parser: Options, flag: str, metavar: str, help: str, **more: Any) -> None:
    """As `add_repeatable`, but several items may also follow one flag."""
    add_repeatable(parser, flag, metavar, help, action="extend", nargs="+", **more)


def filled(kind: type[_Settings], arguments: argparse.Namespace, **more: Any) -> _Settings:
    """Make a dataclass from the options that have its fields' names. `more` adds to those, or replaces them."""
    given = vars(arguments) | more
    return kind(**{each.name: given[each.name] for each in fields(kind) if each.name in given})  # type: ignore[arg-type]
