"""`tumsam models list|install|check|remove`."""

import argparse
import sys
from pathlib import Path

from tumsam.cli.arguments import add_aligned, add_detector_settings, add_device, add_labels_or_all
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_group, filled
from tumsam.errors import TumSamError

_CHECKED = {True: " (passed its check)", False: " (failed its check)", None: " (not checked)"}


def register(commands: Commands) -> None:
    summary = "List models, install published ones, and check detectors."
    actions = add_group(commands, "models", summary, metavar="ACTION")
    add_command(actions, "list", "List the models, with their terms and what they were validated on.", _list)
    install = add_command(actions, "install", "Show a published model's terms, then fetch and install it.", _install)
    install.add_argument("name", metavar="NAME", help="as in `tumsam models list`")
    install.add_argument(
        "--from", dest="source", type=Path, metavar="FILE", help="the published file, copied by hand; needs no network"
    )
    install.add_argument("--accept-terms", action="store_true", help="do not ask")
    install.add_argument("--overwrite", action="store_true", help="install it again")
    install.add_argument(
        "--check", action="store_true", help="then check a detector on the sample scan, without asking"
    )
    check = add_command(actions, "check", "Try a detector. Only one that has passed can become the default.", _check)
    check.add_argument("name", metavar="NAME|PATH", help="an installed detector")
    check.add_argument(
        "cases",
        type=Path,
        nargs="?",
        metavar="CASES",
        help="labelled scans, as for `tumsam train` (default: download the public sample scan)",
    )
    check.add_argument("--masks", type=Path, help="a folder or {case} pattern, if the masks lie elsewhere")
    check.add_argument("--segment", metavar="NAME", help="which segment of the masks; * is a wildcard")
    add_labels_or_all(check, "which values of the masks")
    add_detector_settings(check, "detector")
    add_aligned(check)
    add_device(check)
    add_command(actions, "remove", "Delete a published model from this machine.", _remove).add_argument(
        "name", metavar="NAME", help="as in `tumsam models list`"
    )


def _list(_: argparse.Namespace, console: Console) -> None:
    from tumsam.models import catalogue
    from tumsam.models.entry import KINDS

    for kind in KINDS:
        console.say(f"{kind.capitalize()}s (add your own under {catalogue.user_folder(kind)})")
        default = catalogue.default_name(kind)
        for entry in catalogue.entries(kind):
            state = " (default)" if entry.name == default else "" if entry.installed else " (not installed)"
            if kind == "detector" and entry.installed and entry.folder != catalogue.BUNDLED / "detectors" / entry.name:
                state += _CHECKED[catalogue.has_passed(entry)]
            console.say(
                f"\n  {entry.name}{state}: {entry.title}\n    Trained on: {entry.trained_on}\n"
                f"    Validated on: {entry.validated_on}\n    Terms: {entry.terms}"
            )
        console.say("")
    console.say("To install one: tumsam models install NAME")


def _install(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.engine.install import InstallJob
    from tumsam.models import catalogue
    from tumsam.networks.install import check_installable

    entry = catalogue.find_published(arguments.name)
    check_installable(entry, arguments.source, arguments.overwrite)
    console.say(catalogue.install_notice(entry))
    someone_can_answer = arguments.progress != "json" and sys.stdin.isatty()
    if not arguments.accept_terms and not someone_can_answer:
        raise TumSamError("Nothing was installed. If you accept these terms, add --accept-terms.")
    if not arguments.accept_terms and not _agrees("Accept these terms and install?"):
        raise TumSamError("Nothing was installed: the terms were not accepted.")
    entry = arguments.engine.run(InstallJob(entry.name, arguments.source, arguments.overwrite), console.progress)
    recorded = "" if entry.checksum else f" Its file's SHA-256 was recorded: {entry.published_sha256}."
    is_default = catalogue.default_name(entry.kind) == entry.name
    use = f"It is now the default {entry.kind}." if is_default else f"Use it with --{entry.kind} {entry.name}."
    console.say(f"Installed {entry.title} in {entry.folder}.{recorded} {use}")
    if entry.kind != "detector" or (is_default and not arguments.check):
        return
    if arguments.check or (someone_can_answer and _agrees("Check it now on the public sample scan (a 2 MB download)?")):
        from tumsam.contouring.detector_check import CheckJob
        from tumsam.segmentation.choice import SegmentOptions

        console.say(arguments.engine.run(CheckJob(SegmentOptions(detector=entry.name)), console.progress))
    else:
        console.say(f"It is not used by default until it has passed a check: run `tumsam models check {entry.name}`.")


def _agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().casefold() in ("y", "yes")


def _check(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.contouring.detector_check import CheckJob, check_on_cases
    from tumsam.segmentation.choice import SegmentOptions
    from tumsam.training.data.labelled import LesionChoice, find_labelled_scans

    options = filled(
        SegmentOptions, arguments, detector=arguments.name, detector_labels=arguments.detector_labels or ()
    )
    if arguments.cases:
        cases = find_labelled_scans(arguments.cases, arguments.masks, labels=arguments.labels)
        for note in (note for note in cases[0].notes if note.code != "patients_not_stated"):  # a check splits nobody
            console.say(note.labelled())
        contours = LesionChoice(arguments.segment, arguments.labels, arguments.aligned)
        console.say(check_on_cases(options, cases, contours, console.progress).verdict(arguments.name))
    elif arguments.masks or arguments.segment or arguments.labels:
        raise TumSamError("--masks, --segment and --labels describe your own cases. Give their folder after the name.")
    else:
        console.say(arguments.engine.run(CheckJob(options), console.progress))


def _remove(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.models import catalogue
    from tumsam.networks.install import remove

    entry = catalogue.find_published(arguments.name)
    remove(entry.name)
    console.say(f"Removed {entry.title}. The default {entry.kind} is {catalogue.default_name(entry.kind)}.")
