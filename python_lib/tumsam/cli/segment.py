"""`tumsam segment`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tumsam.cli.arguments import (
    add_aligned,
    add_detector_settings,
    add_device,
    add_labels_or_all,
    add_output,
    add_series,
    add_strip,
)
from tumsam.cli.batch_arguments import add_batch_arguments, batch_options, finish_batch
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, filled
from tumsam.errors import TumSamError

if TYPE_CHECKING:
    from tumsam.segmentation.result import Segmentation


def register(commands: Commands) -> None:
    parser = add_command(commands, "segment", "Contour brain metastases on contrast-enhanced T1 MRI.", _run)
    parser.add_argument(
        "scan", type=Path, metavar="SCAN", help="a file or DICOM folder; for many, a folder, {case} pattern or manifest"
    )
    add_shared_arguments(parser)
    add_strip(parser)
    parser.add_argument(
        "--insist",
        action="store_true",
        help="contour a series though its header shows another sequence, or missing slices",
    )
    parser.add_argument("--save-brain", action="store_true", help="also write a coarse mask of the brain")

    models = parser.add_argument_group("models (see `tumsam models list`)")
    models.add_argument("--detector", metavar="NAME|PATH", help="a name, or an nnU-Net v2 results folder")
    models.add_argument(
        "--refiner",
        metavar="NAME|PATH|none",
        help="a name, a trained folder or SAM weights; none keeps the first contours",
    )
    models.add_argument("--stripper", metavar="NAME|PATH", help="for the skull: a name, or an nnU-Net v2 folder")
    models.add_argument("--mode", choices=("crops", "whole-slice"), help="what the refiner sees (default: its own)")
    add_detector_settings(models, "detector")
    parser.set_defaults(detector_labels=())

    given = parser.add_argument_group("existing contours")
    given.add_argument("--from-mask", type=Path, metavar="MASK", help="refine these contours instead of detecting")
    given.add_argument("--segment", metavar="NAME", help="which segment of the mask; * is a wildcard")
    add_labels_or_all(given, "which values of the mask")
    add_aligned(parser)

    parser.add_argument(
        "--min-diameter",
        dest="min_diameter_mm",
        type=_millimetres,
        default=2.0,
        metavar="MM",
        help="smaller findings are set aside as small candidates (default: 2; the paper's is 5)",
    )
    add_batch_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `segment` and `prompt` have in common."""
    add_output(parser)
    add_series(parser)
    parser.add_argument(
        "--export", action="append", choices=("rtstruct", "seg"), default=[], help="also write DICOM; may be repeated"
    )
    parser.add_argument("--no-overview", dest="overview", action="store_false", help="leave out overview.png")
    parser.add_argument("--no-fill", dest="fill_cores", action="store_false", help="leave enclosed cores open")
    add_device(parser)
    parser.add_argument("--full-precision", action="store_true", help="compute in 32 bits on any hardware")


def _run(arguments: argparse.Namespace, console: Console) -> int:
    from tumsam.cohorts import is_batch
    from tumsam.contouring.scan import CohortJob, ContourJob, ContourSettings
    from tumsam.segmentation.choice import SegmentOptions, choose_models

    scan, output, mask = arguments.scan, arguments.output, arguments.from_mask
    if mask and (arguments.detector or arguments.detector_labels):
        raise TumSamError("--from-mask takes the detector's place. Leave it out, or --detector and --detector-labels.")
    if not mask and (arguments.segment or arguments.labels):
        raise TumSamError("--segment and --labels choose from a mask. Add --from-mask, or use --detector-labels.")
    if arguments.stripper and arguments.strip == "never":
        raise TumSamError("--strip never uses no stripper. Leave out --stripper, or --strip.")
    options = filled(SegmentOptions, arguments)
    of_mask = {"mask_segment": arguments.segment, "mask_labels": arguments.labels}
    settings = filled(ContourSettings, arguments, options=options, export=tuple(arguments.export), **of_mask)
    if is_batch(scan):
        for entry in choose_models(settings.options, not mask).entries():
            console.say(f"{entry.kind.capitalize()}: {entry.title}. {entry.validated_on}")
        cohort = CohortJob(scan, output, settings, mask, batch_options(arguments))
        return finish_batch(arguments.engine.run(cohort, console.progress), console)
    job = ContourJob(scan, output, settings, mask, arguments.overwrite)
    describe(arguments.engine.run(job, console.progress), output, console)
    return 0


def describe(result: "Segmentation", folder: Path, console: Console) -> None:
    lines = [result.summary(), *(f"  {lesion.caption()}" for lesion in result.found.lesions)]
    lines.append(result.provenance.note().text)
    if result.provenance.detector and result.provenance.detector.name == "starter":
        lines.append("`tumsam models list` shows detectors that were trained on metastases.")
    lines += result.warnings
    shown = picture if (picture := folder / "overview.png").exists() else folder
    console.say("\n".join([*lines, f"This is a draft for a physician's review. Look at {shown}"]))


def _millimetres(text: str) -> float:
    if not 0 <= float(text) < 1000:
        raise argparse.ArgumentTypeError(f"{text} is not a length from 0 to 1000 mm")
    return float(text)
