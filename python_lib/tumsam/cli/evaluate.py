"""tumsam evaluate"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tumsam.cli.arguments import add_aligned, add_output, add_series, by_name, chosen_labels, split_name
from tumsam.cli.batch_arguments import add_batch_arguments, batch_options, report_problems
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_repeatable, add_several, filled
from tumsam.errors import TumSamError

if TYPE_CHECKING:
    from tumsam.evaluation import Selection, Source

_MOST_WORKERS = 8
_CASES_WORTH_A_WORKER = 10
_CHANGED = 4  # the exit status when a candidate has become worse than the tolerances allow
_BRATS_CORE = (1, 3)
_MARGINS = {
    "sensitivity": "sensitivity",
    "false-positives": "false_positives_per_scan",
    "dice": "dice",
    "distance": "mean_surface_distance_mm",
}
_CHANGES = {"dice": "dice", "hd95": "hd95_mm", "misses": "misses", "false-positives": "false_positives"}


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "evaluate", "Score contours against one or several raters, and write a report.", _run
    )
    parser.epilog = (
        'PATH is a mask, a folder with a file or subfolder for each case, a pattern such as "masks/{case}_gtv.nii.gz", '
        "or a column of the manifest. The exit status is 3 if a case is missing, unreadable or unmatched, "
        "and 4 if --compare finds a change past --max-change."
    )
    for name, what in (("--reference", "a rater's contours"), ("--candidate", "contours to score")):
        add_several(parser, name, "[NAME=]PATH", f"{what}; repeatable")
    parser.add_argument(
        "--scans", "--scan", type=Path, metavar="PATH", help="the scans: for overlays, and as the masks' grid"
    )
    add_series(parser)
    add_aligned(parser)
    parser.add_argument(
        "--manifest",
        type=Path,
        metavar="CSV",
        help="a row for each case: case, patient, dataset, sex, age, scan, 'reference NAME', 'candidate NAME'",
    )
    add_output(parser)
    choice = parser.add_argument_group("what to read of each mask (NAME= applies it to one source; 'all' reads all)")
    add_repeatable(choice, "--labels", "[NAME=]1,3", "label values to merge", type=_labels)
    add_repeatable(
        choice, "--segment", "[NAME=]SEGMENT", 'a name, or a pattern such as "GTV*"; several are scored each on its own'
    )
    choice.add_argument("--synonyms", type=Path, metavar="CSV", help="a row for each structure, with its other names")
    add_repeatable(
        choice,
        "--threshold",
        "[NAME=]VALUE",
        "read candidates as probability maps, from this value up",
        type=_threshold,
    )
    rules = parser.add_argument_group("definitions")
    rules.add_argument(
        "--consensus", type=str.lower, choices=("staple", "union"), help="default: union of two raters, STAPLE of more"
    )
    rules.add_argument(
        "--hd95", choices=("directed", "pooled"), default="directed", help="as in MONAI (default), or as in MedPy"
    )
    rules.add_argument(
        "--tolerance",
        type=_lengths,
        default="1,2",
        metavar="MM,...",
        help="for surface Dice; the first also for added path length (default: 1,2)",
    )
    rules.add_argument(
        "--min-overlap", type=float, default=0.1, metavar="SHARE", help="that detection needs (default: 0.1)"
    )
    rules.add_argument(
        "--min-diameter", type=float, default=0.0, metavar="MM", help="score nothing smaller (default: 0)"
    )
    rules.add_argument(
        "--diameters",
        type=_lengths,
        default="5,10,15,20,30",
        metavar="MM,...",
        help="size groups (default: %(default)s)",
    )
    rules.add_argument("--missing-as-empty", action="store_true", help="score a candidate's missing mask as all misses")
    rules.add_argument("--seed", type=int, default=0, help="seed of the bootstrap (default: 0)")
    more = parser.add_argument_group("further questions")
    add_repeatable(
        more,
        "--margin",
        "MEASURE=VALUE",
        "of non-inferiority (default: sensitivity=0.1,false-positives=0.5,dice=0.05,distance=0.5)",
        type=_limits,
        action="extend",
    )
    add_repeatable(more, "--by", "COLUMN", "give results by this column of the manifest")
    more.add_argument("--brats", action="store_true", help="also give the BraTS-MET challenge's lesion-wise scores")
    more.add_argument("--compare", type=Path, metavar="DIR", help="list what changed since this earlier evaluation")
    add_repeatable(
        more,
        "--max-change",
        "MEASURE=VALUE",
        "for the worse, with --compare (default: dice=0.05,hd95=1,misses=0,false-positives=0)",
        type=_limits,
        action="extend",
    )
    add_batch_arguments(parser, f"one for each core, up to {_MOST_WORKERS}")


def _run(arguments: argparse.Namespace, console: Console) -> int:
    from tumsam.batch import usable_cores
    from tumsam.evaluation import EvaluationOptions, Margins, gather_cohort, with_selections
    from tumsam.evaluation.changes import ChangeTolerances
    from tumsam.evaluation.structures import structure_selections
    from tumsam.files.output import spare_inputs
    from tumsam.report.evaluation import REPORT
    from tumsam.report.evaluation.headlines import headlines
    from tumsam.validation.cohort import evaluate_structures_to_folder, evaluate_to_folder

    spare_inputs(arguments.output, [arguments.manifest, arguments.synonyms])
    if arguments.max_change and not arguments.compare:
        raise TumSamError("--max-change needs an earlier evaluation. Add --compare DIR.")
    options = filled(
        EvaluationOptions,
        arguments,
        tolerance_mm=arguments.tolerance[0],
        further_tolerances_mm=arguments.tolerance[1:],
        min_diameter_mm=arguments.min_diameter,
        diameter_edges_mm=arguments.diameters,
        margins=Margins(**_by_field(arguments.margin, _MARGINS, "--margin")),
        by=tuple(arguments.by),
    )
    tolerances = ChangeTolerances(**_by_field(arguments.max_change, _CHANGES, "--max-change"))
    shared, own = _selections(arguments)
    structures = structure_selections(shared.segments, arguments.synonyms)
    console.progress("Finding the cases")
    raters, candidates = _sources(arguments.reference, "Reference"), _sources(arguments.candidate, "Candidate")
    cohort = gather_cohort(raters, candidates, arguments.scans, arguments.manifest)
    workers = max(1, min(usable_cores(), _MOST_WORKERS, len(cohort.cases) // _CASES_WORTH_A_WORKER))
    rest = (arguments.output, options, batch_options(arguments, workers), console.progress)
    if len(structures) > 1:
        if own or shared.labels or shared.threshold:
            raise TumSamError(
                "Several structures are scored each on its own, so one choice cannot serve for them all. Give each "
                "structure's other names and label values with --synonyms."
            )
        found = evaluate_structures_to_folder(
            cohort, structures, *rest, earlier=arguments.compare, tolerances=tolerances
        )
    else:
        if arguments.synonyms:
            (named,) = structures.values()
            labels = shared.labels if "" in dict(arguments.labels) else named.labels
            shared = replace(named, labels=labels, threshold=shared.threshold)
        cohort = with_selections(cohort, shared, own)
        found = {"": evaluate_to_folder(cohort, *rest, earlier=arguments.compare, tolerances=tolerances)}
    parts = ["\n".join(filter(None, [name and f"{name}:", *headlines(each)])) for name, each in found.items()]
    console.say("\n\n".join(parts) + f"\nReport: {arguments.output / REPORT}")
    problems = [f"{name}, {one}" if name else str(one) for name, each in found.items() for one in each.problems]
    status = report_problems(problems, "They are listed in the report.", console)
    if past := sum(each.changes.past_tolerance for each in found.values() if each.changes):
        console.fail(f"{past} change(s) since {arguments.compare} are past the tolerances. See changes.csv.")
        return _CHANGED
    return status


def _selections(arguments: argparse.Namespace) -> tuple["Selection", dict[str, "Selection"]]:
    """Give what to read of all sources, and of those that are named."""
    from tumsam.evaluation import Selection

    labels: dict[str, tuple[int, ...]] = {}
    segments: dict[str, tuple[str, ...]] = {}
    for name, values in arguments.labels:
        labels[name] = labels.get(name, ()) + values
    for name, segment in map(split_name, arguments.segment):
        segments[name] = (*segments.get(name, ()), "*" if segment == "all" else segment)
    if arguments.brats:
        labels.setdefault("", _BRATS_CORE)
    thresholds = by_name(arguments.threshold, "thresholds")
    selections = {
        name: Selection(
            labels.get(name, ()), segments.get(name, ()), every_label=name in labels, threshold=thresholds.get(name)
        )
        for name in {**labels, **segments, **thresholds}
    }
    return selections.pop("", Selection()), selections


def _sources(texts: Sequence[str], role: str) -> list["Source"]:
    from tumsam.evaluation import Source
    from tumsam.files.names import stem

    # A folder such as lr=0.1 has an equals sign of its own.
    named = [("", text) if Path(text).exists() else split_name(text) for text in texts]
    if not all(path for _, path in named):
        raise TumSamError(f"A {role.lower()} has no path. Write NAME=PATH, with no space round the equals sign.")
    paths = [Path(path).expanduser() for _, path in named]
    # What tells them apart: the files' names, or else those of their folders.
    places = [path.absolute() for path in paths]
    choices = [list(map(stem, places)), [path.parent.name for path in places]]
    if role == "Reference":
        choices.insert(0, [role])
    usable = (names for names in choices if len(set(names)) == len(paths) and "{case}" not in "".join(names))
    defaults = next(usable, [f"{role} {number + 1}" for number in range(len(paths))])
    return [Source(name or default, path) for (name, _), default, path in zip(named, defaults, paths, strict=True)]


def _by_field(limits: Sequence[tuple[str, float]], fields: dict[str, str], flag: str) -> dict[str, float]:
    if unknown := [name for name, _ in limits if name not in fields]:
        raise TumSamError(f"{flag} knows no measure {unknown[0]!r}. Choose from: {', '.join(fields)}.")
    return {fields[name]: value for name, value in limits}


def _labels(text: str) -> tuple[str, tuple[int, ...]]:
    name, values = split_name(text)
    return name, chosen_labels(values)


def _threshold(text: str) -> tuple[str, float]:
    name, value = split_name(text)
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number, such as 0.5") from None


def _limits(text: str) -> list[tuple[str, float]]:
    try:
        pairs = [part.split("=") for part in text.split(",")]
        return [(name.strip().lower().replace("_", "-"), float(value)) for name, value in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a measure with its value, such as dice=0.03") from None


def _lengths(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split() or [""]))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of lengths, such as 5,10,20") from None
