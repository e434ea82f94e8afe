"""`tumsam models list`."""

import argparse

from tumsam.cli.arguments import Commands, add_command
from tumsam.cli.console import Console


def register(commands: Commands) -> None:
    actions = commands.add_parser("models", help="List the models.").add_subparsers(metavar="ACTION", required=True)
    add_command(
        actions, "list", "List detectors and refiners, with their terms and what they were validated on.", _list
    )


def _list(_: argparse.Namespace, console: Console) -> None:
    from tumsam.models import catalogue

    for kind in ("detector", "refiner"):
        console.say(f"{kind.capitalize()}s (add your own under {catalogue.user_folder(kind)})")
        for number, entry in enumerate(catalogue.entries(kind)):
            console.say(
                f"\n  {entry.name}{'' if number else ' (default)'}: {entry.title}\n    Trained on: {entry.trained_on}\n"
                f"    Validated on: {entry.validated_on}\n    Terms: {entry.terms}"
            )
        console.say("")
