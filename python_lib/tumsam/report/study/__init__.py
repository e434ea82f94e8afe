"""The result folder of a reader study, or of a table of comparisons: report, summary, tables and figures."""

from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError, setting
from tumsam.files.output import fresh_folder, write_json
from tumsam.progress import Progress, silent
from tumsam.report.numbers import interval
from tumsam.report.page import write_page
from tumsam.report.study import examples, rating_figures, summary, tables
from tumsam.report.study.estimates_figure import colours_of, draw_origins, draw_preference, subject_first
from tumsam.stats import RankingOptions
from tumsam.stats.bootstrap import FEW_PATIENTS
from tumsam.study.analysis.blinding import Blinding, analyse_blinding
from tumsam.study.analysis.comparisons_table import read_comparisons
from tumsam.study.analysis.origin import analyse_origins
from tumsam.study.analysis.preference import (
    Preference,
    analyse_preference,
    as_choice,
    consensus_dice,
    valid_after_stopping,
)
from tumsam.study.analysis.rating import ALIKE_DICE, analyse_ratings
from tumsam.study.analysis.sittings import LEAST_TRIALS
from tumsam.study.coordinator.key import READERS_FOLDER
from tumsam.study.coordinator.overview import furthest_moved, identical_pairs
from tumsam.study.coordinator.unblind import UnblindedStudy, source_named, unblind
from tumsam.study.design.sequential_plan import LESIONS_PER_PATIENT
from tumsam.study.design.style import CUES
from tumsam.study.reader.bundle import TRIALS_FILE
from tumsam.wording import counted

REPORT_FILE = "report.html"
_SUMMARY_FILE, _FIGURES = "summary.json", "figures"
_RANKING_FILES = (REPORT_FILE, _SUMMARY_FILE, _FIGURES, "abilities.csv", "win_probabilities.csv")
_STUDY_FILES = (*_RANKING_FILES, *tables.STUDY_TABLES)
_DEFAULTS = RankingOptions()


def report_study(
    folder: Path,
    output: Path,
    options: RankingOptions = _DEFAULTS,
    overwrite: bool = False,
    progress: Progress = silent,
    under_test: str = "",
) -> str:
    """Unblind and analyse the study in `folder`, and give the main findings in a few lines."""
    places, readers = [output.resolve(), *output.resolve().parents], (folder / READERS_FOLDER).resolve()
    if readers in places or any((place / TRIALS_FILE).is_file() for place in places):
        raise TumSamError(f"{output} is among the readers' files, and the result names every source. Choose another.")
    study = unblind(folder, under_test)
    design = study.key.task.design
    if (design != "pairwise" or study.evidence) and options != _DEFAULTS:
        raise TumSamError(
            f"Only a pairwise study that cannot stop early takes {setting('model')}, {setting('ridge')} and "
            f"{setting('resamples')}."
        )
    with fresh_folder(output, overwrite=overwrite, owned=_STUDY_FILES, private=True) as new:  # as the key is
        (new / _FIGURES).mkdir()
        tables.write_answers(study, new)
        if design == "pairwise":
            findings = _report_pairwise(study, options, new, progress)
        else:
            findings = (_report_rating if design == "rating" else _report_origin)(study, new, progress)
    labels = ["Simulated readers: these results are evidence of nothing."] if study.key.simulated else []
    labels += [f"Unfinished: {one.reader} has answered {one.answered} of {one.total}." for one in study.unfinished]
    return "\n".join([*labels, *findings, f"Report: {output / REPORT_FILE}"])


def report_table(
    path: Path,
    output: Path,
    options: RankingOptions = _DEFAULTS,
    overwrite: bool = False,
    progress: Progress = silent,
    under_test: str = "",
) -> str:
    """Analyse a table of comparisons, and give the main findings in a few lines."""
    table = read_comparisons(path)
    with fresh_folder(output, overwrite=overwrite, owned=_RANKING_FILES) as new:
        result = analyse_preference(table.choices, options, progress)
        subject = _subject(result, under_test)
        write_json(new / _SUMMARY_FILE, summary.of_preference(result, under_test and subject))
        colours = colours_of(list(result.ranking.abilities))
        _write_preference(result, subject, {}, new, colours=colours, table=table, study=None, blinding=None)
    return "\n".join(
        [*_findings(result, subject), _basis(result), *map(str, table.notes), f"Report: {output / REPORT_FILE}"]
    )


def _report_pairwise(study: UnblindedStudy, options: RankingOptions, folder: Path, progress: Progress) -> list[str]:
    key, evidence = study.key, study.evidence
    result = analyse_preference(list(map(as_choice, study.verdicts)), options, progress)
    subject, basis = _subject(result, key.under_test), _basis(result)
    if evidence:
        result = valid_after_stopping(result, evidence)
        basis = f"{evidence.decision.text} The 95% intervals in brackets are valid after stopping early."
    blinding = analyse_blinding(study, result)
    dice = consensus_dice(study.items_read, list(result.ranking.abilities), key.consensus)
    progress("Writing the report")
    write_json(folder / _SUMMARY_FILE, summary.of_pairwise_study(study, blinding, result, dice))
    tables.write_comparisons(study, folder)
    identical = identical_pairs(key)
    _write_preference(
        result,
        subject,
        dice,
        folder,
        **_of_study(study, blinding, folder),
        identical=lambda *pair: identical[frozenset(pair)],
        identical_total=sum(identical.values()),
        lesions_per_patient=LESIONS_PER_PATIENT,
        examples=examples.of_preference(study, subject, folder / _FIGURES),
    )
    return [*_findings(result, subject, blinding), basis, _blind(blinding)]


def _subject(result: Preference, under_test: str) -> str:
    """Name the source that the report is about: the one under test or, if there is none, the first-ranked."""
    return source_named(under_test, result.ranking.abilities) if under_test else result.ranking.groups[0][0]


def _write_preference(result: Preference, subject: str, dice: dict, folder: Path, **context: Any) -> None:
    tables.write_ranking(result, context["blinding"], folder)
    context |= {"result": result, "subject": subject, "dice": dice, "few_patients": FEW_PATIENTS}
    figures = draw_preference(result, subject, dice, context["colours"], folder / _FIGURES)
    write_page(folder / REPORT_FILE, "study/pairwise.html", figures=figures, **context)


def _report_rating(study: UnblindedStudy, folder: Path, progress: Progress) -> list[str]:
    result, blinding = analyse_ratings(study, progress), analyse_blinding(study)
    progress("Writing the report")
    write_json(folder / _SUMMARY_FILE, summary.of_rating_study(study, blinding, result))
    tables.write_ratings(study, result, folder)
    write_page(
        folder / REPORT_FILE,
        "study/rating.html",
        **_of_study(study, blinding, folder),
        result=result,
        least_trials=LEAST_TRIALS,
        alike_dice=ALIKE_DICE,
        figures=rating_figures.draw(result, study.key, folder / _FIGURES),
        examples=examples.of_ratings(study, result, folder / _FIGURES),
    )
    return [
        f"{source}: accepted in {interval(shares.agree, 1, as_percent=True)} of {counted(shares.ratings, 'rating')}"
        + (f"; median {shares.quartiles.categories[1]}" if shares.quartiles else "")
        for source, shares in result.together.sources.items()
    ] + [_blind(blinding)]


def _report_origin(study: UnblindedStudy, folder: Path, progress: Progress) -> list[str]:
    result, blinding = analyse_origins(study), analyse_blinding(study)
    progress("Writing the report")
    write_json(folder / _SUMMARY_FILE, summary.of_origin_study(study, blinding, result))
    tables.write_origins(study, folder)
    write_page(
        folder / REPORT_FILE,
        "study/origin.html",
        **_of_study(study, blinding, folder),
        result=result,
        figure=draw_origins(result, study.key, folder / _FIGURES),
        examples=examples.of_origins(study, folder / _FIGURES),
    )
    together = result.together
    return [
        f"Misclassification rate: {interval(together.misclassification_rate, 1, as_percent=True)} of "
        f"{counted(together.trials, 'trial')}",
        f"With both origins weighted alike: {interval(together.balanced_rate, 1, as_percent=True)}; guessing gives 50%",
        *(
            f"{source}: taken for a {'person' if source in study.key.computer else 'computer'} in "
            + interval(wrong.mean, 1, as_percent=True)
            for source, wrong in together.by_source.items()
        ),
    ]


def _of_study(study: UnblindedStudy, blinding: Blinding, folder: Path) -> dict[str, Any]:
    """Give what every study's page needs, such as its section on blinding."""
    shared = {"study": study, "blinding": blinding, "colours": colours_of(study.key.sources), "cues": CUES}
    habits = examples.of_habits(study, blinding, folder / _FIGURES)
    return shared | {"moved": furthest_moved(study.key), "habits": habits}


def _blind(blinding: Blinding) -> str:
    return " ".join([blinding.headline, *blinding.reasons])


def _findings(result: Preference, subject: str, blinding: Blinding | None = None) -> list[str]:
    ranking, lines = result.ranking, []
    if result.options.model == "published":
        lines.append("A reproduction of the published coding, which understates preferences.")
    if len(ranking.groups) > 1:
        lines.append(f"The sources form {len(ranking.groups)} groups that never met, so each is ranked apart.")
    for group in ranking.groups:
        source, *others = subject_first(group, subject)
        for other in others:
            raw = interval(ranking.win_probability[source][other], 1, as_percent=True)
            line, fair = f"{source} is preferred to {other} with probability {raw}", ""
            if adjusted := blinding and blinding.adjusted[source][other]:
                fair = interval(adjusted.win_probability, 1, as_percent=True)
                fair = f"; adjusted for style, {fair if adjusted.win_probability.has_interval else 'it is unknown'}"
                if adjusted.style_could_explain:
                    line = (
                        f"Style alone could explain the choices between {source} and {other}, so no preference is "
                        f"claimed. Unadjusted, {source} was chosen with probability {raw}"
                    )
            lines.append(line + fair)
    return lines


def _basis(result: Preference) -> str:
    patients = "taken as independent (no patient column)"
    if result.patients:
        patients = f"of {counted(result.patients, 'patient')}"
    return f"From {result.comparisons:,} comparisons {patients}; 95% intervals in brackets."
