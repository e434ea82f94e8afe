"""`tumsam demo`."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from tumsam.cli.arguments import add_device, add_overwrite
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command
from tumsam.cli.segment import describe


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", "Run the whole product on generated data.", _run)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("tumsam-demo"),
        metavar="DIR",
        help="folder to create (default: tumsam-demo)",
    )
    add_overwrite(parser)
    parser.add_argument("--refiner", metavar="NAME|PATH|none", help="as for segment; none skips SAM and its download")
    add_device(parser)


def _run(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.demo.run import run_demo
    from tumsam.runtime.requirements import install_advice
    from tumsam.segmentation.result import SegmentOptions

    options = SegmentOptions(detector="starter", stripper="deepbet", refiner=arguments.refiner, device=arguments.device)
    demo = run_demo(arguments.output, options, arguments.overwrite, console.progress)
    console.say(f"A generated head with 3 lesions is in {demo.scan}")
    describe(demo.segmentation, demo.contours, console)
    console.say("\n" + "\n".join(f"{what}: {path}" for what, path in demo.reports.items()))
    if not find_spec("pynetdicom"):
        console.say(
            f"The round trip through a DICOM node was left out, as it needs pynetdicom. {install_advice('node')}"
        )
    console.say("\nFor your own scan, a file or a DICOM folder: tumsam segment SCAN -o RESULT")
