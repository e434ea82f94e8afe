"""`tumsam prompt`."""

import argparse
import re
from pathlib import Path

from tumsam.cli.arguments import label_values
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, filled
from tumsam.cli.segment import add_shared_arguments, describe


def register(commands: Commands) -> None:
    parser = add_command(commands, "prompt", "Contour one lesion on MRI or CT from a box or a click.", _run)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # or argparse takes -160,240 for an option
    parser.add_argument("scan", type=Path, metavar="SCAN", help="a file or DICOM folder")
    add_shared_arguments(parser)
    parser.add_argument(
        "--cropped", action="store_true", help="write only run.json and a lesions.seg.nrrd cropped to the lesion"
    )

    marks = parser.add_argument_group("prompts, as voxel indices from 0")
    marks.add_argument(
        "--box", type=label_values, action="append", metavar="i0,j0,k0,i1,j1,k1", help="a box that holds the lesion"
    )
    for option, where in (("--point", "inside"), ("--outside", "outside")):
        summary = f"a click {where} the lesion; may be repeated"
        marks.add_argument(option, dest=where, type=label_values, action="append", metavar="i,j,k", help=summary)

    models = parser.add_argument_group("model (see `tumsam models list`)")
    models.add_argument("--refiner", metavar="NAME|PATH|none", help="none uses the guide alone, and needs no download")
    models.add_argument("--window", type=_window, metavar="BLACK,WHITE", help="default: chosen round the prompt")
    models.add_argument("--quick", action="store_true", help="a rough first contour, by the guide alone")


def _run(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.contouring.folder import ResultFiles
    from tumsam.contouring.prompt import PromptJob
    from tumsam.errors import TumSamError
    from tumsam.prompting.request import LesionPrompt, PromptOptions

    box, *others = arguments.box or [None]
    if others:
        raise TumSamError("A run contours one lesion, so it takes one --box. Run it again for each other lesion.")
    prompt = LesionPrompt(box=box, inside=arguments.inside or (), outside=arguments.outside or ())
    options, files = filled(PromptOptions, arguments), filled(ResultFiles, arguments, export=tuple(arguments.export))
    job = PromptJob(arguments.scan, arguments.output, prompt, options, files, arguments.overwrite)
    describe(arguments.engine.run(job, console.progress), arguments.output, console)


def _window(text: str) -> tuple[float, float]:
    try:
        black, white = map(float, text.replace(",", " ").split())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers, such as -160,240") from None
    return black, white
