"""Arguments that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from tumsam.cli.declaring import Options, add_several
from tumsam.errors import TumSamError

_Value = TypeVar("_Value")


def add_output(parser: argparse.ArgumentParser, metavar: str = "DIR", what: str = "folder to create") -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=what)
    add_overwrite(parser)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def add_series(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", metavar="NUMBER|UID", help="which series, if a scan is a folder of several")


def add_answer(parser: argparse.ArgumentParser) -> None:
    add_several(parser, "--answer", "CODE=yes|no", "settle a query", type=_answer)


def _answer(text: str) -> tuple[str, str]:
    code, _, answer = (part.strip().casefold() for part in text.partition("="))
    if answer not in ("yes", "no"):
        raise argparse.ArgumentTypeError(f"write {code or 'CODE'}=yes or {code or 'CODE'}=no")
    return code, answer


def add_aligned(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--aligned", action="store_true", help="take masks of another scan or grid to be aligned with this one already"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", metavar="D", help="auto (the default), cuda, cuda:N, mps or cpu")


def add_strip(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--strip", choices=("auto", "always", "never"), default="auto", help="auto removes a skull if there is one"
    )


def split_name(text: str) -> tuple[str, str]:
    """The two halves of [NAME=]VALUE."""
    name, equals, rest = text.partition("=")
    return (name.strip(), rest) if equals else ("", text)


def by_name(pairs: Sequence[tuple[str, _Value]], values: str) -> dict[str, _Value]:
    """Collect what a repeated option has given, and refuse two different values for one name."""
    found = dict(pairs)
    for name, value in pairs:
        if value != found[name]:
            raise TumSamError(f"Two {values} are given{f' for {name}' if name else ''}. Keep one.")
    return found


def label_values(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(value) for value in text.replace(",", " ").split())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 1,3") from None


def chosen_labels(text: str) -> tuple[int, ...]:
    """Read label values, or "all", which gives none."""
    return () if text.strip().lower() == "all" else label_values(text)


def add_labels_or_all(parser: Options, what: str) -> None:
    """Add --labels to a command that has --segment too."""
    parser.add_argument(
        "--labels", type=chosen_labels, action=_LabelsOrAll, default=(), metavar="1,3", help=f"{what}, or 'all'"
    )


class _LabelsOrAll(argparse.Action):
    """Store label values. "all" is stored as the segment "*", which is every label of a label image."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        namespace.labels = values
        if not values:
            namespace.segment = namespace.segment or "*"


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_detector_settings(parser: Options, what: str) -> None:
    """Add what a user may have to say about another's nnU-Net before it can be loaded."""
    parser.add_argument(
        "--detector-labels", type=label_values, metavar="1,3", help=f"the {what}'s label values that are lesion"
    )
    parser.add_argument(
        "--plain-trainer", action="store_true", help=f"accept a {what} whose custom trainer left the network unchanged"
    )
