"""Evaluate a cohort: score its cases as a batch, and sum them up."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tumsam.batch import BatchOptions, run_batch
from tumsam.cohorts import Case, CaseTask
from tumsam.errors import TumSamError, setting
from tumsam.evaluation.changes import Changes
from tumsam.evaluation.checks import check_usable
from tumsam.evaluation.cohort import Cohort, Problem
from tumsam.evaluation.description import Description, describe
from tumsam.evaluation.objections import objections_to, objections_to_raters
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.paired import PairedTest, paired_tests
from tumsam.evaluation.patients import groups_of
from tumsam.evaluation.performance import Performance, Summariser
from tumsam.evaluation.references import Reference, plan_references
from tumsam.evaluation.scores import CaseScores, LesionScore, RaterRates, ScanScore
from tumsam.evaluation.scoring import ScoringJob
from tumsam.evaluation.verdict import ExpertLevel, RaterPairs, no_verdict
from tumsam.grouping import grouped
from tumsam.networks.kernels.memory import reusing_memory
from tumsam.notes import Note
from tumsam.progress import Progress, silent
from tumsam.stats.bootstrap import Estimate, clustered_mean

_Row = TypeVar("_Row", LesionScore, ScanScore)


@dataclass(frozen=True, repr=False)
class AgainstReference:
    """Every source against one reference, on the cases that the reference has. Raters who are in it are in no test."""

    reference: Reference
    candidates: dict[str, Performance]
    raters: dict[str, Performance]
    paired_tests: list[PairedTest]
    lesions: list[LesionScore]
    scans: list[ScanScore]

    @property
    def sources(self) -> dict[str, Performance]:
        return self.candidates | self.raters

    @property
    def cases(self) -> int:
        return len({scan.case for scan in self.scans})

    def __repr__(self) -> str:
        lines = (f"  {name}: {one}" for name, one in (self.candidates or self.raters).items())
        return "\n".join([f"Against {self.reference.name}:", *lines])


@dataclass(frozen=True, repr=False)
class Evaluation:
    """All results for a cohort. `main` holds those against the main reference."""

    cohort: Cohort
    options: EvaluationOptions
    cases: list[Case]  # those that were scored or described
    problems: list[Problem]
    description: Description
    comparisons: list[AgainstReference]  # the main reference first
    expert_level: dict[str, ExpertLevel]  # by candidate, if there are several raters or a reason to give none
    groups: dict[str, dict[str, dict[str, Performance]]]  # by a column of the manifest, its value and the source
    brats: dict[str, dict[str, dict[str, float]]]  # by candidate, case and the challenge's name for the score
    rates: list[RaterRates]
    mean_rates: dict[str, dict[str, Estimate]]  # by rater: STAPLE's sensitivity and specificity
    selections: dict[str, str]  # by source: what was read of its files
    left_out: dict[str, dict[str, str]]  # by source and case: the structures that do not count, and why
    cases_in_pixels: int  # those with no pixel size, whose "mm" are pixels
    models: dict[str, list[str]]  # by candidate, as far as its files say
    changes: Changes | None = None  # since an earlier evaluation

    @property
    def main(self) -> AgainstReference:
        return self.comparisons[0]

    @property
    def against_first_rater(self) -> AgainstReference:
        """The comparison with one rater alone, which the TUM-SAM paper's Table 3 and Figure 3 show."""
        return next(each for each in self.comparisons if each.reference.raters == self.main.reference.raters[:1])

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.cohort.manifest.table.notes() if self.cohort.manifest else ()

    def __repr__(self) -> str:
        whole = self.description.whole
        lines = [f"{whole.lesions} lesions in {whole.cases} cases of {whole.patients} patients."]
        lines += map(repr, self.expert_level.values())
        if self.main.sources:
            lines.append(repr(self.main))
        if self.problems:
            lines.append(f"{len(self.problems)} problems, such as {self.problems[0]}")
        return "\n".join(lines)


def evaluate(
    cohort: Cohort,
    work_folder: Path,
    options: EvaluationOptions | None = None,
    batch_options: BatchOptions | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score a cohort and sum it up. Each case's scores are kept in `work_folder`, from which a later call resumes."""
    options = options or EvaluationOptions()
    references = plan_references(cohort.panels or [tuple(each.name for each in cohort.raters)], options.consensus)
    if options.brats and (references[0].method != "rater" or not cohort.candidates):
        raise TumSamError(f"The scores of {setting('brats')} need one reference, and a candidate. Give just those.")
    groups = groups_of(cohort.manifest, options.by)
    job = ScoringJob(cohort.raters, cohort.candidates, references, options)
    tasks = [CaseTask(case.name, case.files, parts=case.parts) for case in cohort.cases]
    with reusing_memory():  # or asking the system for each mask's memory takes as long as all the rest
        batch = run_batch(job, tasks, work_folder, batch_options, progress)
    read = {case: CaseScores.from_json(batch.results.pop(case)) for case in list(batch.results)}
    problems = [*cohort.problems, *(Problem(case, "", message) for case, message in batch.problems.items())]
    problems += [Problem(case, *problem) for case, each in read.items() for problem in each.problems.items()]
    problems.sort(key=lambda problem: problem.case.casefold())
    check_usable(cohort, read, problems, options.brats)

    names = [candidate.name for candidate in cohort.candidates]
    tested = {case: each for case, each in read.items() if case not in cohort.described}
    # The cohort's table must not count a case as scored on which every candidate failed.
    scores = {case: each for case, each in tested.items() if not names or any(s.candidate in names for s in each.scans)}
    cases = [case for case in cohort.cases if case.name in scores or case.name in read.keys() & cohort.described]
    summariser = Summariser.of(cohort.cases, options)
    lesions = _by_pair(row for each in scores.values() for row in each.lesions)
    scans = _by_pair(row for each in scores.values() for row in each.scans)
    set_aside = _by_pair(row for each in scores.values() for row in each.set_aside if not math.isnan(row.score))
    comparisons = []
    for done, reference in enumerate(references):
        progress("Intervals and tests", done, len(references))
        detailed = not done or reference.raters == references[0].raters[:1]
        rows = lesions[reference.name], scans[reference.name], set_aside[reference.name]
        comparisons.append(_compare(reference, names, *rows, summariser, detailed))
    rates = [rate for each in scores.values() for rate in each.rates]
    return Evaluation(
        cohort,
        options,
        cases,
        problems,
        describe(cases, cohort.patients, {case.name: read[case.name].sizes for case in cases}),
        comparisons,
        _expert_levels(cohort, tested, summariser),
        {
            column: found
            for column, values in groups.items()
            if (found := _by_group(comparisons[0], values, summariser))
        },
        {name: {case: each.brats[name] for case, each in tested.items()} for name in names} if options.brats else {},
        rates,
        _mean_rates(rates, summariser),
        {source.name: _selections(source.name, read) for source in cohort.sources},
        {source.name: by_case for source in cohort.sources if (by_case := _left_out(source.name, read))},
        sum(read[case.name].in_pixels for case in cases),
        {name: models for name in names if (models := _models(name, read))},
    )


def _left_out(source: str, scores: dict[str, CaseScores]) -> dict[str, str]:
    return {case: each.left_out[source] for case, each in scores.items() if source in each.left_out}


def _models(source: str, scores: dict[str, CaseScores]) -> list[str]:
    return sorted({each.models[source] for each in scores.values() if source in each.models})


def _selections(source: str, scores: dict[str, CaseScores]) -> str:
    return "; ".join(sorted({each.applied[source] for each in scores.values() if source in each.applied}))


def _by_pair(rows: Iterable[_Row]) -> dict[str, dict[str, list[_Row]]]:
    """Sort rows by reference, and then by source."""
    pairs: dict[str, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        pairs[row.reference][row.candidate].append(row)
    return pairs


def _compare(
    reference: Reference,
    candidates: list[str],
    lesions: dict[str, list[LesionScore]],
    scans: dict[str, list[ScanScore]],
    set_aside: dict[str, list[LesionScore]],
    summariser: Summariser,
    detailed: bool,
) -> AgainstReference:
    sources = [*candidates, *reference.scored_raters]
    performances = {
        source: summariser.performance(scans[source], lesions[source], detailed, set_aside[source])
        for source in sources
    }
    independent = {source: lesions[source] for source in sources if source not in reference.raters}
    order = {case: place for place, case in enumerate(summariser.patient_of)}
    return AgainstReference(
        reference,
        {source: performances[source] for source in candidates},
        {source: performances[source] for source in reference.scored_raters},
        paired_tests(independent, candidates, summariser.patient_of),
        sorted((row for source in sources for row in lesions[source]), key=lambda row: order[row.case]),
        sorted((row for source in sources for row in scans[source]), key=lambda row: order[row.case]),
    )


def _expert_levels(cohort: Cohort, scores: dict[str, CaseScores], summariser: Summariser) -> dict[str, ExpertLevel]:
    raters, cases, levels = [rater.name for rater in cohort.raters], scores.values(), {}
    lesions, scans = (row for each in cases for row in each.lesions), (row for each in cases for row in each.scans)
    pairs = RaterPairs(raters, lesions, scans, summariser.patient_of)
    for name in (candidate.name for candidate in cohort.candidates):
        if objections := [*objections_to_raters(raters, scores), *objections_to(name, raters, scores)]:
            levels[name] = no_verdict(name, " ".join(objections))
        elif len(raters) > 1:
            levels[name] = pairs.expert_level(name, summariser.options.margins)
    return levels


def _by_group(
    main: AgainstReference, value_of: dict[str, str], summariser: Summariser
) -> dict[str, dict[str, Performance]]:
    """Sum up the cases of each value. One value alone gives nothing, unless the user asked for its column."""
    values = sorted({value_of[scan.case] for scan in main.scans})
    if len(values) < 2 and not summariser.options.by:
        return {}
    lesions = grouped(main.lesions, lambda row: (value_of[row.case], row.candidate))
    scans = grouped(main.scans, lambda scan: (value_of[scan.case], scan.candidate))
    return {
        value: {
            source: summariser.performance(scans[value, source], lesions[value, source], detailed=False)
            for source in main.candidates or main.raters
        }
        for value in values
    }


def _mean_rates(rates: list[RaterRates], summariser: Summariser) -> dict[str, dict[str, Estimate]]:
    means: dict[str, dict[str, Estimate]] = defaultdict(dict)
    for rater in dict.fromkeys(rate.rater for rate in rates):
        for measure in ("sensitivity", "specificity"):
            known = [rate for rate in rates if rate.rater == rater and not math.isnan(getattr(rate, measure))]
            patients = [summariser.patient_of[rate.case] for rate in known]
            mean = clustered_mean([getattr(rate, measure) for rate in known], patients, summariser.options.seed)
            means[rater][measure] = mean.clipped(0, 1)
    return dict(means)
