"""tumsam targets"""

import argparse
from pathlib import Path

from tumsam.cli.arguments import add_aligned, add_answer, add_output, add_series, by_name, label_values
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_repeatable, filled


def register(commands: Commands) -> None:
    parser = add_command(commands, "targets", "Turn lesions into GTVs and PTVs on the planning CT.", _run)
    parser.add_argument("mask", type=Path, metavar="MASK", help="the lesions: .seg.nrrd, label image, RTSTRUCT or SEG")
    parser.add_argument("--scan", type=Path, required=True, help="the scan that they were drawn on")
    add_series(parser)
    add_output(parser)
    parser.add_argument("--ct", type=Path, help="the planning CT (default: the targets stay on SCAN)")
    parser.add_argument("--ct-series", metavar="NUMBER|UID", help="which series, if CT is a folder of several")
    add_repeatable(
        parser,
        "--margin",
        "[LESION=]MM",
        "GTV to PTV, for all lesions or for one; repeatable (default: no PTV)",
        type=_margin,
    )
    parser.add_argument("--add-to", type=Path, metavar="RTSTRUCT", help="write a copy of this, with the targets added")
    parser.add_argument(
        "--registration", type=Path, metavar="FILE", help="your own: a transform from Slicer, or a DICOM registration"
    )
    parser.add_argument("--fusion-checked-by", default="", metavar="NAME", help="who checked that registration by eye")
    parser.add_argument("--refit", action="store_true", help="use TumSam's fit, though the scans share a frame")
    parser.add_argument(
        "--nudge",
        nargs=3,
        type=float,
        dest="nudge_mm",
        default=(0.0, 0.0, 0.0),
        metavar=("RIGHT", "ANTERIOR", "SUPERIOR"),
        help="move the scan on the CT by these millimetres",
    )
    parser.add_argument("--preview", action="store_true", help="write all but DICOM, even while a query is open")
    parser.add_argument("--reviewer", default="", metavar="NAME", help="who answers or nudges; it is recorded")
    add_answer(parser)
    status = parser.add_mutually_exclusive_group()
    status.add_argument("--drafts", action="store_true", help="also take drafts, which nobody has accepted")
    status.add_argument("--accepted-only", action="store_true", help="also leave out lesions of unknown status")
    add_repeatable(parser, "--retreat", "NAME", "keep this lesion though it was treated before")
    choice = parser.add_mutually_exclusive_group()
    add_repeatable(choice, "--segment", "NAME", 'a name, or "GTV*"; repeatable', dest="segments")
    choice.add_argument("--labels", type=label_values, default=(), metavar="1,3", help="label values of the GTV")
    add_aligned(parser)


def _margin(text: str) -> tuple[str, float]:
    lesion, _, margin_mm = text.rpartition("=")
    try:
        return lesion.strip(), float(margin_mm)
    except ValueError:
        raise argparse.ArgumentTypeError('write millimetres, as in 1.5 or "Lesion 2=1.5"') from None


def _run(options: argparse.Namespace, console: Console) -> None:
    from tumsam.treatment import TargetJob, TargetOptions

    margins_mm = by_name(options.margin, "margins")
    margins = {"margin_mm": margins_mm.pop("", None), "margins_mm": margins_mm}
    settings = filled(TargetOptions, options, answers=by_name(options.answer, "answers"), **margins)
    result = options.engine.run(TargetJob(options.mask, options.scan, options.output, settings), console.progress)
    for target in result.targets:
        source = f", from {target.lesion.name}, location {target.location}" if target.lesion else ""
        offset = "" if target.local_offset_mm is None else f", offset {target.local_offset_mm:.1f} mm"
        console.say(f"{target.name}: {target.volume_ml:.3f} mL{source}{offset}")
    if left_out := result.all_left_out():
        console.say(left_out)
    for note in result.warnings:
        console.say(note.labelled())
    console.say(f"Nothing is approved. Check the targets and the record, {options.output / 'report.html'}.")
