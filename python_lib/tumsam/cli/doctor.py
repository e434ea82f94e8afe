"""tumsam doctor"""

import argparse
from dataclasses import asdict
from pathlib import Path

from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command
from tumsam.errors import TumSamError
from tumsam.runtime.graphics import TORCH_BUILDS
from tumsam.runtime.requirements import PURPOSES, install_advice


def register(commands: Commands) -> None:
    parser = add_command(commands, "doctor", "Check this Python's packages and the graphics card.", _run)
    parser.add_argument(
        "--for",
        dest="purpose",
        choices=PURPOSES,
        default="contouring",
        help="the work to check for (default: contouring)",
    )
    parser.add_argument("--quick", action="store_true", help="read the packages' versions, but import none")
    private = parser.add_argument_group("the private packages that Slicer's modules use")
    private.add_argument("--install-into", type=Path, metavar="DIR", help="install them there, or repair them")
    private.add_argument("--torch-build", choices=TORCH_BUILDS, help="default: the one that suits the graphics card")


def _run(options: argparse.Namespace, console: Console) -> None:
    from tumsam.notes import Note
    from tumsam.runtime.diagnosis import diagnose
    from tumsam.runtime.install import install

    if options.install_into:
        target = install(options.install_into, options.purpose, options.torch_build, console.progress)
        console.say(f"Installed and checked the packages in {target}.")
        return
    problems = []
    for finding in diagnose(options.purpose, options.quick, console.progress):
        console.say(str(finding))
        problems += [finding] if finding.level == "problem" else []
    if problems:
        notes = [asdict(Note("not_installed", f"{each.subject}: {each.text}")) for each in problems]
        console.event("result", message="", notes=notes)
        advice = install_advice("segment" if options.purpose == "contouring" else "")
        raise TumSamError(
            f"Not ready for {options.purpose}, because of: {', '.join(each.subject for each in problems)}.", advice
        )
    console.say(f"Ready for {options.purpose}.")
