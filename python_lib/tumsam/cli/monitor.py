"""`tumsam monitor`."""

import argparse
from datetime import date
from pathlib import Path

from tumsam.cli.arguments import add_output, split_name
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_several
from tumsam.errors import TumSamError


def register(commands: Commands) -> None:
    parser = add_command(commands, "monitor", "Report what physicians did with a model's drafts.", _run)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a node's folder, or a worklist's results")
    add_output(parser)

    for flag, end, day in (("--since", "first", date.min), ("--until", "last", date.max)):
        parser.add_argument(
            flag, type=_day, default=day, metavar="2024-01-31", help=f"the {end} day of drafts to count"
        )
    add_several(parser, "--limit", "MEASURE=VALUE", "your limits for commissioning, such as added=10%%", type=_limit)
    add_several(parser, "--lesions", "NAME", "names or patterns of returned structures without a type that are lesions")
    add_several(parser, "--not-lesions", "NAME", 'structures to ignore; "*" is all without a type')
    parser.add_argument("--study", type=Path, metavar="DIR", help="also create a blinded study of the edited lesions")
    add_several(parser, "--readers", "NAME", "the study's readers, named as in their approvals")
    parser.add_argument("--training-set", type=Path, metavar="DIR", help="also add the scans to a folder to train on")


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as year-month-day, such as 2024-01-31") from None


def _limit(text: str) -> tuple[str, float]:
    name, value = split_name(text.casefold().replace(",", ".").strip())
    try:
        return name.replace("-", "_"), float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as a measure and a number, such as added=10%") from None


def _run(given: argparse.Namespace, console: Console) -> None:
    from tumsam.files.output import check_replaceable, spare_inputs
    from tumsam.monitor.measures import checked_limits
    from tumsam.monitor.report import FILES, write_report
    from tumsam.monitor.reuse import make_study, make_training_set
    from tumsam.monitor.service import read_service

    if bool(given.study) != bool(given.readers):
        raise TumSamError("A study needs both its folder and its readers.", "Give --study and --readers.")
    if any(
        each and each.resolve().is_relative_to(given.output.resolve()) for each in (given.study, given.training_set)
    ):
        raise TumSamError(f"{given.output} is replaced by each report.", "Keep a study or training set outside it.")
    limits = checked_limits(given.limit)
    spare_inputs(given.output, [given.folder])
    check_replaceable(given.output, given.overwrite, FILES)
    service = read_service(given.folder, given.since, given.until, given.lesions, given.not_lesions, console.progress)
    lines = make_study(service, given.study, given.readers, console.progress) if given.study else []
    lines += make_training_set(service, given.training_set, console.progress) if given.training_set else []
    console.say("\n".join(write_report(service, given.output, limits, given.overwrite) + lines))
