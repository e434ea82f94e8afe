"""An evaluation's numbers as JSON and CSV."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tumsam import __version__
from tumsam.cohorts import write_files_read
from tumsam.evaluation.changes import Change, Changes
from tumsam.evaluation.performance import Performance
from tumsam.evaluation.results import AgainstReference, Evaluation
from tumsam.evaluation.scores import FORMAT_VERSION, LesionScore, ScanScore
from tumsam.files.output import write_csv, write_json
from tumsam.metrics.brats import RELEASE
from tumsam.stats.bootstrap import REPLICATES

FILE_NAMES = (
    *("summary.json", "summary.csv", "lesions.csv", "cases.csv", "cohort.csv", "files.csv", "problems.csv"),
    *("by_diameter.csv", "by_group.csv", "by_score.csv", "paired_tests.csv", "brats_met.csv", "changes.csv"),
    *("expert_level.csv", "staple.csv", "lesions_all_references.csv", "cases_all_references.csv"),
)
_KEY_COLUMNS = ("case", "patient", "reference", "candidate")
_LISTS = ("by_diameter", "curve")


def write_numbers(evaluation: Evaluation, folder: Path) -> None:
    """Write summary.json and the tables. A table that would have no rows is left out."""
    write_json(folder / "summary.json", summary_of(evaluation))
    write_files_read((replace(case, notes=evaluation.notes) for case in evaluation.cases), folder)
    main, comparisons = evaluation.main, evaluation.comparisons
    _write_scores(evaluation, [main], main.candidates or main.raters, folder, "")
    if len(comparisons) > 1:
        _write_scores(evaluation, comparisons, evaluation.selections, folder, "_all_references")
    if evaluation.changes:
        write_csv(folder / "changes.csv", Change._fields, (row._asdict() for row in evaluation.changes.rows))
    definition = {"hd95_definition": evaluation.options.hd95}
    tables: dict[str, list[dict[str, Any]]] = {
        "summary.csv": [
            {"reference": each.reference.name, "candidate": name, "part_of_reference": name in each.reference.raters}
            | _figures(performance)
            | definition
            for each in comparisons
            for name, performance in each.sources.items()
        ],
        "by_diameter.csv": [
            {"reference": each.reference.name, "candidate": name} | asdict(group) | definition
            for each in comparisons
            for name, performance in each.sources.items()
            for group in performance.by_diameter
        ],
        "by_group.csv": [
            {"column": column, "value": value, "candidate": name} | _figures(performance) | definition
            for column, values in evaluation.groups.items()
            for value, sources in values.items()
            for name, performance in sources.items()
        ],
        "by_score.csv": [
            {"candidate": name} | asdict(point) for name, one in main.candidates.items() for point in one.curve
        ],
        "paired_tests.csv": [
            {"reference": each.reference.name} | asdict(test) | definition
            for each in comparisons
            for test in each.paired_tests
        ],
        "expert_level.csv": [
            {"name": name, "measure": measure} | asdict(verdict)
            for name, level in evaluation.expert_level.items()
            for measure, verdict in level.measures.items()
        ],
        "brats_met.csv": [
            {"candidate": name, "case": case} | scores
            for name, cases in evaluation.brats.items()
            for case, scores in cases.items()
        ],
        "cohort.csv": list(map(asdict, evaluation.description.groups)),
        "staple.csv": [rate._asdict() for rate in evaluation.rates],
        "problems.csv": list(map(asdict, evaluation.problems)),
    }
    for name, rows in tables.items():
        write_rows(folder / name, rows)


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Write a table if it has rows. An estimate of Dice becomes the columns dice, dice_low and dice_high."""
    if flat := [dict(_flat(row)) for row in rows]:
        empty = dict.fromkeys(key for row in flat for key in row)
        write_csv(path, list(empty), (empty | row for row in flat))


def brats_means(evaluation: Evaluation) -> dict[str, dict[str, float]]:
    """Average each candidate's BraTS-MET scores over the cases that define them."""
    means = {}
    for name, cases in evaluation.brats.items():
        scores = dict.fromkeys(score for case in cases.values() for score in case)
        known = {
            key: [case[key] for case in cases.values() if not math.isnan(case.get(key, math.nan))] for key in scores
        }
        means[name] = {key: fmean(values) if values else math.nan for key, values in known.items()}
    return means


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    """Give the content of summary.json."""
    options, description, changes = evaluation.options, evaluation.description, evaluation.changes
    manifest = evaluation.cohort.manifest
    comparisons = {each.reference: _comparison(each) for each in evaluation.comparisons}
    main = comparisons[evaluation.main.reference]
    leaving_out = {each.left_out: each for each in reversed(comparisons) if each.left_out}
    for name, level in evaluation.expert_level.items():
        main["candidates"][name]["expert_level"] = asdict(level)
    for name, models in evaluation.models.items():
        main["candidates"][name]["models"] = models
    for name, means in brats_means(evaluation).items():
        main["candidates"][name]["brats_met"] = means
    return {
        "format_version": FORMAT_VERSION,
        "tumsam_version": __version__,
        "settings": {
            "hd95_definition": options.hd95,
            "tolerance_mm": options.tolerance_mm,
            "min_diameter_mm": options.min_diameter_mm,
            "min_overlap": options.min_overlap,
            "margins": asdict(options.margins),
            "missing_as_empty": options.missing_as_empty,
            "brats_release": RELEASE if options.brats else None,
            "bootstrap_replicates": REPLICATES,
            "seed": options.seed,
            "selections": evaluation.selections,
            "structures_left_out": evaluation.left_out,
            "unused_columns": list(manifest.table.unused().values()) if manifest else [],
        },
        **main,
        "staple": {
            rater: {measure: asdict(value) for measure, value in rates.items()}
            for rater, rates in evaluation.mean_rates.items()
        },
        "leave_one_out": {rater: comparisons[each] for rater, each in sorted(leaving_out.items())},
        "other_references": {
            each.name: content
            for each, content in list(comparisons.items())[1:]
            if each.method == "rater" or each not in leaving_out.values()
        },
        "groups": {
            column: {value: {name: _figures(one) for name, one in sources.items()} for value, sources in values.items()}
            for column, values in evaluation.groups.items()
        },
        "cohort": asdict(description.whole)
        | {
            "cases_in_pixels": evaluation.cases_in_pixels,
            "datasets": list(map(asdict, description.datasets)),
            "kruskal_wallis": {measure: asdict(test) for measure, test in description.tests.items()},
        },
        "changes": changes and _changes(changes),
        "problems": list(map(asdict, evaluation.problems)),
    }


def _comparison(comparison: AgainstReference) -> dict[str, Any]:
    reference = comparison.reference
    return {
        "reference": {"name": reference.name, "method": reference.method, "raters": reference.raters},
        "candidates": {name: asdict(performance) for name, performance in comparison.candidates.items()},
        "raters": {name: asdict(performance) for name, performance in comparison.raters.items()},
        "paired_tests": list(map(asdict, comparison.paired_tests)),
    }


def _changes(changes: Changes) -> dict[str, Any]:
    counts = {"lesions": changes.lesions, "changes": len(changes.rows), "past_tolerance": changes.past_tolerance}
    return {"earlier": changes.earlier, "tolerances": asdict(changes.tolerances), **counts}


def _figures(performance: Performance) -> dict[str, Any]:
    return {key: value for key, value in asdict(performance).items() if key not in _LISTS}


def _write_scores(
    evaluation: Evaluation, comparisons: Sequence[AgainstReference], sources: Collection[str], folder: Path, ending: str
) -> None:
    patient_of, options = {case.name: case.patient for case in evaluation.cases}, evaluation.options
    shared = {"hd95_definition": options.hd95, "tolerance_mm": options.tolerance_mm}
    further = [f"surface_dice_at_mm_{tolerance_mm:g}" for tolerance_mm in options.tolerances_mm[1:]]

    def rows(scores: Iterable[LesionScore | ScanScore]) -> Iterator[dict[str, Any]]:
        for score in (score for score in scores if score.candidate in sources):
            row = score._asdict() | shared | {"patient": patient_of[score.case]}
            row.update(zip(further, score.further_surface_dice or [math.nan] * len(further), strict=True))
            yield row | {"lesion": row["number"] if row.get("in_reference") else None}

    def columns(fields: Sequence[str]) -> list[str]:
        hidden = (*_KEY_COLUMNS, "in_reference", "number", "further_surface_dice")
        return [*(name for name in fields if name not in hidden), *further, *shared]

    lesions = rows(score for each in comparisons for score in each.lesions)
    write_csv(folder / f"lesions{ending}.csv", [*_KEY_COLUMNS, "lesion", *columns(LesionScore._fields)], lesions)
    scans = rows(score for each in comparisons for score in each.scans)
    write_csv(folder / f"cases{ending}.csv", [*_KEY_COLUMNS, *columns(ScanScore._fields)], scans)


def _flat(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        name = prefix if key == "estimate" else f"{prefix}_{key}".removeprefix("_")
        yield from _flat(value, name) if isinstance(value, dict) else [(name, value)]
