"""An evaluation's report and its figures."""

from importlib import import_module
from pathlib import Path
from typing import Any

from tumsam.evaluation import Evaluation
from tumsam.evaluation.files import brats_means
from tumsam.evaluation.scores import LesionScore
from tumsam.evaluation.worst import lesion_views, worst_lesions
from tumsam.grouping import grouped
from tumsam.metrics.brats import RELEASE
from tumsam.progress import Progress, silent
from tumsam.report.evaluation.figures import cohort_figure, diameter_figure, score_figure, volume_figure
from tumsam.report.overlay import Contour, overlay_source
from tumsam.report.page import write_page
from tumsam.stats.bootstrap import FEW_PATIENTS, REPLICATES

REPORT = "report.html"
FIGURES = ("cohort.svg", "by_diameter.svg", "by_diameter_first_rater.svg", "volumes.svg", "by_score.svg")
_REFERENCE_COLOUR, _CANDIDATE_COLOUR = "#00C8FF", "#FFB000"


def __getattr__(name: str) -> Any:
    """Keep the import that the manual of 0.3.0 showed."""
    if name == "evaluate_to_folder":
        return import_module("tumsam.validation.cohort").evaluate_to_folder
    raise AttributeError(name)


def write_report(
    evaluation: Evaluation, folder: Path, progress: Progress = silent, template: str = "evaluation.html", **context: Any
) -> None:
    """Write report.html and its figures. `template` may extend the usual one, and `context` adds to its values."""
    progress("Drawing the figures")
    main, description = evaluation.main, evaluation.description
    cohort_path, *diameter_paths, volume_path, score_path = (folder / name for name in FIGURES)
    tested = main.candidates or main.raters
    by_diameter = {main.reference.name: tested}
    if (first := evaluation.against_first_rater) is not main:
        by_diameter[first.reference.name] = first.sources
    measured = {name: one for name, one in tested.items() if one.detected}
    values = {
        "evaluation": evaluation,
        "structure": "",
        "main": main,
        "shown": [main] if first is main else [main, first],
        "options": evaluation.options,
        "description": description,
        "specks": description.specks,
        "cohort_figure": cohort_figure(description, cohort_path) if description.whole.lesions else None,
        "diameter_figures": [
            (reference, sources, diameter_figure(sources, path))
            for (reference, sources), path in zip(by_diameter.items(), diameter_paths, strict=False)
            if any(one.lesions for one in sources.values())
        ],
        "volume_figure": volume_figure(measured, main.lesions, volume_path) if measured else None,
        "score_figure": score_figure(tested, score_path) if any(one.curve for one in tested.values()) else None,
        "brats": brats_means(evaluation),
        "brats_release": RELEASE,
        "gallery": _gallery(evaluation, progress),
        "colours": {"reference": _REFERENCE_COLOUR, "candidate": _CANDIDATE_COLOUR},
        "few_patients": FEW_PATIENTS,
        "replicates": REPLICATES,
    }
    write_page(folder / REPORT, template, **values | context)


def _gallery(evaluation: Evaluation, progress: Progress) -> dict[str, list[tuple[LesionScore, str]]]:
    worst = worst_lesions(evaluation)
    pictures = {}
    for done, view in enumerate(lesion_views(evaluation, worst)):
        progress("Drawing the worst lesions", done, len(worst))
        contours = [Contour(view.reference, _REFERENCE_COLOUR, 2.0), Contour(view.candidate, _CANDIDATE_COLOUR, 1.0)]
        pictures[id(view.score)] = overlay_source(view.scan, contours, view.focus)
    return dict(grouped(((score, pictures[id(score)]) for score in worst), lambda pair: pair[0].candidate))
