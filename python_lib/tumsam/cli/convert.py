"""tumsam convert"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tumsam.cli.arguments import add_aligned, add_overwrite, add_series, label_values
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_repeatable, filled


def register(commands: Commands) -> None:
    parser = add_command(commands, "convert", "Write a mask in another format, on a scan's grid.", _run)
    parser.add_argument("mask", type=Path, metavar="MASK", help="label image, .seg.nrrd, PNG, RTSTRUCT or DICOM SEG")
    parser.add_argument(
        "output", type=Path, metavar="OUT", help=".nii.gz, .nii, .nrrd, .mha, .png, .seg.nrrd, or .dcm with --format"
    )
    parser.add_argument("--like", type=Path, metavar="SCAN", help="the scan whose grid to use (default: the mask's)")
    add_series(parser)
    parser.add_argument("--format", type=str.lower, choices=("rtstruct", "seg"), help="write DICOM; SCAN must be DICOM")
    choice = parser.add_mutually_exclusive_group()
    add_repeatable(choice, "--segment", "NAME", 'a name, or a pattern such as "GTV*"; repeatable')
    choice.add_argument("--labels", type=label_values, default=(), metavar="1,3", help="label values to merge and keep")
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument("--merge", action="store_true", help="write the union of the segments as one")
    grouping.add_argument("--split", action="store_true", help="write each connected lesion as a segment of its own")
    parser.add_argument(
        "--origin",
        type=str.lower,
        choices=("manual", "semiautomatic", "automatic"),
        help="how MASK was made, if it does not say",
    )
    add_aligned(parser)
    add_overwrite(parser)


@contextmanager
def _without_downloaders() -> Iterator[None]:
    """Hide the packages that pydicom imports only to fetch its own test files. They take a fifth of a conversion."""
    hidden: dict[str, Any] = dict.fromkeys({"requests", "tqdm"} - sys.modules.keys())
    sys.modules.update(hidden)
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@_without_downloaders()
def _run(options: argparse.Namespace, console: Console) -> None:
    from tumsam.imaging.conversion import Conversion, convert

    job = filled(Conversion, options, segments=options.segment)
    written, notes = convert(job)
    console.say(f"Wrote {job.output}" + (":" if written else ". The mask is empty."))
    for each in written:
        review = f", {each.segment.review()}" if each.segment.status else ""
        console.say(f"  {each.segment.label}: {each.segment.name}, {each.count} voxel(s){review}")
    for note in notes:
        console.say(f"Note: {note}")
