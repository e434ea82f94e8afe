"""Evaluate a cohort into a folder: the report, its figures and all its numbers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from tumsam import __version__
from tumsam.batch import BatchOptions, folder_name
from tumsam.errors import TumSamError
from tumsam.evaluation import Cohort, Evaluation, EvaluationOptions, Selection, evaluate, with_selections
from tumsam.evaluation.changes import ChangeTolerances, EarlierEvaluation
from tumsam.evaluation.checks import NothingToReport
from tumsam.evaluation.files import FILE_NAMES, summary_of, write_numbers, write_rows
from tumsam.evaluation.scores import FORMAT_VERSION
from tumsam.evaluation.structures import structure_figures
from tumsam.files.output import check_replaceable, discard, fresh_folder, spare_inputs, write_json
from tumsam.progress import Progress, silent
from tumsam.report.evaluation import FIGURES, REPORT, write_report
from tumsam.report.page import write_page

_STRUCTURES = "structures"
_OWNED = (REPORT, *FIGURES, *FILE_NAMES, _STRUCTURES, f"{_STRUCTURES}.csv")


def evaluate_to_folder(
    cohort: Cohort,
    output: Path,
    options: EvaluationOptions | None = None,
    batch_options: BatchOptions | None = None,
    progress: Progress = silent,
    *,
    earlier: Path | None = None,
    tolerances: ChangeTolerances | None = None,
) -> Evaluation:
    """Evaluate a cohort and write its report, as `tumsam evaluate` does. A second call resumes one that was stopped.

    With the folder of an `earlier` evaluation, the result also lists what has changed, and what is past `tolerances`.
    """
    options, batch_options = options or EvaluationOptions(), batch_options or BatchOptions()
    spare_inputs(output, [earlier])
    before = EarlierEvaluation(earlier, options, tolerances) if earlier else None
    with _work_folder(output, batch_options.overwrite) as work:
        evaluation = _evaluate(cohort, work, options, batch_options, before, progress)
        with fresh_folder(output, overwrite=batch_options.overwrite, owned=_OWNED) as folder:
            write_numbers(evaluation, folder)
            write_report(evaluation, folder, progress)
    return evaluation


def evaluate_structures_to_folder(
    cohort: Cohort,
    structures: Mapping[str, Selection],
    output: Path,
    options: EvaluationOptions | None = None,
    batch_options: BatchOptions | None = None,
    progress: Progress = silent,
    *,
    earlier: Path | None = None,
    tolerances: ChangeTolerances | None = None,
) -> dict[str, Evaluation]:
    """Evaluate each named structure on its own, in a subfolder, and write one report with a row for each."""
    options, batch_options = options or EvaluationOptions(), batch_options or BatchOptions()
    spare_inputs(output, [earlier])
    places = {name: Path(_STRUCTURES, folder_name(name)) for name in structures}
    before = {name: EarlierEvaluation(earlier / at, options, tolerances) for name, at in places.items() if earlier}
    with _work_folder(output, batch_options.overwrite) as work:
        evaluations = {}
        for name, selection in structures.items():
            one = with_selections(cohort, selection, {})
            try:
                evaluations[name] = _evaluate(
                    one, work / places[name], options, batch_options, before.get(name), progress
                )
            except NothingToReport as error:
                raise NothingToReport(f"{name}: {error}") from None
        figures = {name: structure_figures(evaluation) for name, evaluation in evaluations.items()}
        with fresh_folder(output, overwrite=batch_options.overwrite, owned=_OWNED) as folder:
            for name, evaluation in evaluations.items():
                (folder / places[name]).mkdir(parents=True)
                write_numbers(evaluation, folder / places[name])
                write_report(evaluation, folder / places[name], progress, structure=name)
            summaries = {name: summary_of(evaluation) for name, evaluation in evaluations.items()}
            versions = {"format_version": FORMAT_VERSION, "tumsam_version": __version__}
            write_json(folder / "summary.json", versions | {_STRUCTURES: summaries})
            rows = (
                {"structure": name, "candidate": source} | asdict(one) | {"hd95_definition": options.hd95}
                for name, sources in figures.items()
                for source, one in sources.items()
            )
            write_rows(folder / f"{_STRUCTURES}.csv", rows)
            links = {name: (place / REPORT).as_posix() for name, place in places.items()}
            values = {"evaluations": evaluations, "figures": figures, "links": links, "options": options}
            write_page(folder / REPORT, "structures.html", **values)
    return evaluations


@contextmanager
def _work_folder(output: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder beside the output, in which finished cases wait until the report is written."""
    work = output.resolve().parent / f".{output.resolve().name}.resume"
    check_replaceable(output.resolve(), overwrite, _OWNED)
    try:
        yield work
    except NothingToReport:
        discard(work)
        raise
    discard(work)


def _evaluate(
    cohort: Cohort,
    work: Path,
    options: EvaluationOptions,
    batch_options: BatchOptions,
    earlier: EarlierEvaluation | None,
    progress: Progress,
) -> Evaluation:
    evaluation = evaluate(cohort, work, options, replace(batch_options, overwrite=True), progress)
    if not earlier:
        return evaluation
    main = evaluation.main
    try:
        return replace(evaluation, changes=earlier.changes(main.lesions, main.scans, list(main.candidates)))
    except TumSamError as error:
        raise NothingToReport(str(error)) from None
