"""Refuse an evaluation whose cases were read, but whose figures would be believable and wrong."""

from collections.abc import Collection, Sequence
from itertools import combinations

from tumsam.cohorts import SCAN, Case
from tumsam.cohorts.case import by_labels
from tumsam.errors import TumSamError, setting
from tumsam.evaluation.cohort import Cohort, Problem, Source
from tumsam.evaluation.scores import CaseScores
from tumsam.imaging.selection import EVERYTHING, Selection
from tumsam.imaging.unclear import UnclearStructures, check_numbering

# So many cases with the same labels show that they are tissues: the number of lesions would vary.
_CASES_WITH_SAME_LABELS = 5
_MERGE_ALL = f"To merge them all, give {setting('labels', 'all')}."


class NothingToReport(TumSamError):
    """The cases were read, but their scores would mean nothing."""


def check_usable(cohort: Cohort, scores: dict[str, CaseScores], problems: Sequence[Problem], brats: bool) -> None:
    if question := next((each.question for each in scores.values() if each.question), None):
        raise NothingToReport(f"{question} {_MERGE_ALL}")
    sources = cohort.candidates or cohort.raters
    if not any(source.name in each.applied for each in scores.values() for source in sources):
        unread = [problem for problem in problems if problem not in cohort.problems]
        raise NothingToReport(f"No case could be scored. {unread[0]}")
    for case in cohort.cases:
        if case.name in scores:
            _check_distinct(cohort, case, scores[case.name])
    own_choice = {case.name for case in cohort.cases if case.parts.chooses}
    _check_labels(cohort.sources, [each for case, each in scores.items() if case not in own_choice], brats)
    if not brats:
        _check_numbering(cohort, scores)
    for source in cohort.candidates:
        _check_threshold(source, scores.values())
    segments = {
        name for source in cohort.sources if not source.selection.synonyms for name in source.selection.segments
    }
    segments.update(name for case in cohort.cases for name in case.parts.segments)
    if segments and not any(each.read_by_name for each in scores.values()):
        raise NothingToReport(
            f"These masks are plain label images, with no segment names. Choose by value with {setting('labels')}."
        )


def _check_distinct(cohort: Cohort, case: Case, scores: CaseScores) -> None:
    """Refuse a rater's contour under a second name."""
    drew = [source for source in cohort.sources if source.name in scores.drew]
    for one, other in combinations(drew, 2):
        file, same_part = case.files[one.name], scores.applied[one.name] == scores.applied[other.name]
        if one in cohort.raters and same_part and file.samefile(case.files[other.name]):
            raise NothingToReport(
                f"{one.name} and {other.name} would both be read from {file}, in case {case.name}. Give each its own "
                'files, as with a pattern such as "cases/{case}/name.nii.gz".'
            )


def _check_threshold(source: Source, scores: Collection[CaseScores]) -> None:
    """Refuse a threshold that is on another scale than a candidate's files, as 128 is for a mask of 0 and 1."""
    threshold, read = source.selection.threshold, [each for each in scores if source.name in each.applied]
    empty = read and not any(source.name in each.drew for each in read)
    if empty and threshold and threshold > 1 and source.selection.shared:
        raise NothingToReport(
            f"{source.name} has no value of {threshold:g} or more in any case. Give each probability map its own "
            f"threshold, in its own values, as with {setting('threshold', 'NAME=0.5')}."
        )


def _check_labels(sources: Sequence[Source], scores: Collection[CaseScores], brats: bool) -> None:
    by_case = {
        source: [each.values[source.name] for each in scores if each.values.get(source.name)] for source in sources
    }
    held = {source: set[int]().union(*values) for source, values in by_case.items() if values}
    for source, values in held.items():
        selection, cases = source.selection, by_case[source]
        unchosen = all(each.applied.get(source.name, EVERYTHING) == EVERYTHING for each in scores)
        alike = len(cases) >= _CASES_WITH_SAME_LABELS and len(values) > 1 and all(set(each) == values for each in cases)
        if unchosen and alike and not selection.every_label:
            raise NothingToReport(
                f"Every mask of {source.name} holds the {Selection(tuple(sorted(values)))}, which may be different "
                f"tissues, such as tumour and oedema. List those that count with {setting('labels')}. {_MERGE_ALL}"
            )
        if brats and 4 in values and 3 not in values:
            raise NothingToReport(
                f"{source.name} has label 4 and no label 3, as BraTS had until 2021. In BraTS-MET, 3 is the enhancing "
                f"tumour and 4 a resection cavity. Renumber the masks, or leave out {setting('brats')}."
            )
        if selection.labels and selection.shared and values.isdisjoint(selection.labels) and not brats:
            raise NothingToReport(
                f"{source.name} has {Selection(selection.labels)} in no case, only {Selection(tuple(sorted(values)))}. "
                f"Say which are meant, as with {setting('labels', f'{source.name}=all')}, or repeat these with its "
                "name to score it as empty."
            )


def _check_numbering(cohort: Cohort, scores: dict[str, CaseScores]) -> None:
    """Refuse any one mask that numbers its tissues otherwise than the other masks that are read with its labels."""
    cases = (case for case in cohort.cases if case.name in scores)
    for labels, masks in by_labels(cases, {source.name: source.selection for source in cohort.sources}).items():
        held = {case.files[name]: values for case, name in masks if (values := scores[case.name].values.get(name))}
        if any(source.selection.synonyms for source in cohort.sources):  # which give label 1 a structure of its own
            held = {path: values for path, values in held.items() if values != [1]}
        scans = {case.files[name]: case.scan for case, name in masks if SCAN in case.files}
        try:
            check_numbering(held, labels, scans)
        except UnclearStructures as error:
            raise NothingToReport(f"{error} For one source, write NAME=1,4.", code=error.code) from error
