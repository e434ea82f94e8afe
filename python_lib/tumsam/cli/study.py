"""`tumsam study`: plan, create, follow and analyse a blinded reader study."""

import argparse
from pathlib import Path

from tumsam.cli.arguments import add_output, positive_integer
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_group, filled
from tumsam.cli.rank import add_ranking_arguments

_STUDY_FOLDER = "the folder that 'study create' wrote"
_POWER_OPTIONS = {
    "power": (float, "P", "the chance of showing the preference (default: 0.8)"),
    "sources": (positive_integer, "N", "sources of contours (default: 4)"),
    "readers": (positive_integer, "N", "readers (default: 3)"),
    "lesions": (float, "N", "per patient, on average (default: 4)"),
    "seconds": (float, "S", "per trial (default: 15)"),
    "patient_sd": (float, "SD", "how a source's ability varies between patients, in log odds (default: 0.5)"),
    "lesion_sd": (float, "SD", "the same between one patient's lesions (default: 1)"),
    "margin": (float, "M", "with --stop-early: the margin of non-inferiority, such as 0.1 (default: none)"),
    "simulations": (positive_integer, "N", "studies for each number of patients (default: 400)"),
    "seed": (int, "N", "for other random numbers"),
}


def register(commands: Commands) -> None:
    steps = add_group(commands, "study", "Run a blinded reader study.", title="steps", metavar="STEP")

    power = add_command(steps, "power", "Simulate the patients and reading that a pairwise study needs.", _power)
    power.add_argument(
        "--preference", type=float, required=True, metavar="P", help="how often one source is preferred, such as 0.7"
    )
    for name, (kind, metavar, about) in _POWER_OPTIONS.items():
        power.add_argument(
            f"--{name.replace('_', '-')}", type=kind, default=argparse.SUPPRESS, metavar=metavar, help=about
        )
    power.add_argument("--independent-readers", action="store_true", help="no reader drew any of the contours")
    power.add_argument("--stop-early", action="store_true", help="plan a study that stops once its result is clear")
    power.add_argument("--patients", type=positive_integer, nargs="+", default=(), metavar="N", help="try just these")

    create = add_command(steps, "create", "Write the coordinator's key and a blinded bundle for each reader.", _create)
    create.add_argument(
        "study_file", type=Path, metavar="STUDY.toml", help="the study file; examples are in Resources/Examples"
    )
    create.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="folder to create")

    status = add_command(steps, "status", "Show how far each reader is, without unblinding.", _status)
    status.add_argument("study", type=Path, metavar="DIR", help=_STUDY_FOLDER)

    collect = add_command(steps, "collect", "Bring in answers that were given on other workstations.", _collect)
    collect.add_argument("study", type=Path, metavar="DIR", help=_STUDY_FOLDER)
    collect.add_argument("returned", type=Path, nargs="+", metavar="RETURNED", help="a bundle, or its answers.sqlite")

    decide = add_command(steps, "decide", "Say whether a study may stop early, without unblinding.", _decide)
    decide.add_argument("study", type=Path, metavar="DIR", help=_STUDY_FOLDER)

    analyse = add_command(steps, "analyse", "Unblind the answers, and write a report and tables.", _analyse)
    analyse.add_argument("study", type=Path, metavar="DIR", help=_STUDY_FOLDER)
    add_output(analyse, "OUT")
    add_ranking_arguments(analyse)


def _create(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.report.giveaways import draw_giveaways
    from tumsam.study.coordinator.create import PLAN_FILE, create_study
    from tumsam.study.coordinator.key import COORDINATOR_FOLDER, READERS_FOLDER
    from tumsam.study.study_file import read_study_file

    create_study(read_study_file(arguments.study_file), arguments.output, console.progress)
    console.say((arguments.output / COORDINATOR_FOLDER / PLAN_FILE).read_text(encoding="utf-8").rstrip())
    if picture := draw_giveaways(arguments.output):
        console.say(f"{picture} shows examples of how the sources differ.")
    console.say(
        f"Give each reader only their own folder in {arguments.output / READERS_FOLDER}. "
        f"Keep {arguments.output / COORDINATOR_FOLDER} from them, and back it up: it holds the key."
    )


def _status(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.study.coordinator.returns import study_status

    for one in study_status(arguments.study):
        line = f"{one.reader}: {one.answered} of {one.total} answered"
        if one.finished:
            line += ", finished"
        elif one.seconds_left is not None:
            line += f", about {max(1, round(one.seconds_left / 60))} min left"
        if one.last_answer:
            line += f" (last answer {one.last_answer.astimezone():%Y-%m-%d %H:%M})"
        console.say(line)


def _collect(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.study.coordinator.returns import collect_answers
    from tumsam.wording import counted

    for returned in arguments.returned:
        reader, new = collect_answers(arguments.study, returned)
        added = f"{counted(new, 'new answer')} from {returned}"
        console.say(
            f"{reader}: {added if new else f'nothing new; every answer in {returned} is already in the study'}."
        )
    _status(arguments, console)


def _decide(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.study.coordinator.decide import decide

    console.say(decide(arguments.study).text)


def _analyse(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.report.study import report_study
    from tumsam.stats import RankingOptions

    study, output, options = arguments.study, arguments.output, filled(RankingOptions, arguments)
    console.say(report_study(study, output, options, arguments.overwrite, console.progress, arguments.under_test))


def _power(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.study.design.power import PowerOptions, simulate_power
    from tumsam.wording import counted

    options = filled(PowerOptions, arguments, patients=tuple(arguments.patients))
    claim = f"is non-inferior, within {options.margin:.0%}, to" if options.margin else "beats"
    whom = "every one" if options.stop_early else "a given one"
    console.say(
        f"The chance of showing that a source preferred {options.preference:.0%} of the time {claim} {whom} of "
        f"{counted(options.sources - 1, 'other')}, in {options.simulations} simulated studies per row.\n"
        f"{counted(options.readers, 'reader')} who {'never see their own' if options.readers_drew else 'drew no'} "
        f"contours, {options.lesions:g} lesions per patient, {options.seconds:g} s per trial; "
        f"SD {options.patient_sd:g} between patients and {options.lesion_sd:g} between lesions."
    )
    headings = "patients  power (SE)  trials  reader-hours  per reader"
    if options.stop_early:
        console.say("Prepare so many patients. Trials, hours and patients read are medians at the time of stopping.")
        headings += "  patients read"
    console.say(headings)
    enough = []
    for row in simulate_power(options, console.progress):
        console.say(
            f"{row.patients:8}  {row.power:5.0%} ({row.standard_error:2.0%})  {row.trials:6.0f}  "
            f"{row.reader_hours:12.1f}  {row.reader_hours / options.readers:10.1f}"
            + (f"  {row.patients_read:13.0f}" if options.stop_early else "")
        )
        if row.power >= options.power:
            enough.append(row)
    if enough:
        least = enough[0]
        console.say(
            f"{least.patients} patients and {least.reader_hours:.1f} reader-hours reach {options.power:.0%} power."
        )
    else:
        console.say(f"None of these reaches {options.power:.0%} power.")
