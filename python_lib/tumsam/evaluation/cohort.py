"""The raters, candidates and cases to evaluate, with a note of each case that lacks a file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumsam.cohorts import SCAN, Case, Manifest, find_cases, read_manifest
from tumsam.cohorts.columns import SCAN_COLUMNS
from tumsam.cohorts.finding import Role
from tumsam.errors import TumSamError, setting
from tumsam.evaluation.columns import check_unused, source_columns
from tumsam.evaluation.findings import result_files
from tumsam.evaluation.patients import Patient, patients_of
from tumsam.files.tables import column_key
from tumsam.imaging.selection import Selection

_ROLES: tuple[Role, Role] = ("reference", "candidate")
_SUBSET_SHARE = 0.2  # a rater who lacks more than this share of the cases drew a subset by design


@dataclass(frozen=True)
class Source:
    """A rater or a candidate. `path` is a mask, a folder, a pattern with {case}, or a manifest's column heading."""

    name: str
    path: Path = field(compare=False)  # a case's result depends on its own files alone
    selection: Selection = field(default_factory=Selection)


@dataclass(frozen=True)
class Problem:
    case: str
    source: str  # empty if it concerns the whole case
    message: str

    def __str__(self) -> str:
        return f"{self.case}{f' ({self.source})' if self.source else ''}: {self.message}"


@dataclass(frozen=True, repr=False)
class Cohort:
    """What to evaluate."""

    raters: tuple[Source, ...]
    candidates: tuple[Source, ...]
    cases: list[Case]
    problems: list[Problem]
    patients: dict[str, Patient] = field(default_factory=dict)  # by case, as far as a manifest describes them
    panels: Sequence[tuple[str, ...]] = ()  # the raters of every case, and then with them those of a subset
    described: frozenset[str] = frozenset()  # the cases of datasets without candidates, which are only described
    manifest: Manifest | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.raters + self.candidates

    def __repr__(self) -> str:
        raters, candidates = (", ".join(each.name for each in group) for group in (self.raters, self.candidates))
        return f"{len(self.cases)} cases, {len(self.problems)} problems; raters: {raters}; candidates: {candidates}"


def gather_cohort(
    raters: Sequence[Source] = (),
    candidates: Sequence[Source] = (),
    scans: Path | None = None,
    manifest_path: Path | None = None,
) -> Cohort:
    """Find the cases of the raters and candidates. A manifest's columns stand in for those that are not given."""
    manifest = read_manifest(manifest_path) if manifest_path else None
    if manifest:
        raters, candidates = _sources_in(manifest, raters, candidates)
        scans = scans or (manifest_path if manifest.table.column(SCAN_COLUMNS) else None)
    _check_sources(raters, candidates, manifest)
    places: dict[str, tuple[Path, Role]] = {rater.name: (rater.path, "reference") for rater in raters}
    places |= {candidate.name: (candidate.path, "candidate") for candidate in candidates}
    if scans:
        places[SCAN] = scans, "scan"
    found, strays = find_cases(places, manifest)
    listed, patients = (found, patients_of(manifest)) if manifest else (found + strays, {})
    problems = [Problem(case.name, "", f"Not in {manifest.table.path.name}.") for case in strays] if manifest else []

    tested = [case for case in listed if _has_any(case, raters) and (not candidates or _has_any(case, candidates))]
    panels, described = (
        _panels([rater.name for rater in raters], tested),
        _without_candidates(listed, candidates, patients),
    )
    cases, unneeded = [], {rater.name for rater in raters}.difference(panels[0])
    for case in listed:
        if case.name in described and _has_any(case, raters):
            cases.append(case)
            continue
        absent_raters = [rater for rater in panels[0] if rater in case.missing]
        for source in absent_raters or [source for source in case.missing if source not in unneeded]:
            problems.append(Problem(case.name, source, _not_found(case.missing[source], manifest)))
        if not absent_raters:
            cases.append(_with_result_files(case))
    if not any(_has_any(case, candidates or raters) for case in cases):
        examples = {source: case.name for case in reversed(found + strays) for source in case.files}
        names = "; ".join(f"{source} has {name!r}" for source, name in examples.items())
        raise TumSamError(
            f"No case has both a reference and a candidate ({names}). "
            'Name their files alike, give patterns such as "masks/{case}_gtv.nii.gz", or use a manifest.'
        )
    return Cohort(tuple(raters), tuple(candidates), cases, problems, patients, panels, described, manifest)


def with_selections(cohort: Cohort, shared: Selection, own: dict[str, Selection]) -> Cohort:
    """Say which labels or segments to read: `own` by source name in any letter case, and `shared` for the rest."""
    names = [source.name for source in cohort.sources]
    if unknown := [name for name in own if name.casefold() not in map(str.casefold, names)]:
        raise TumSamError(f"No reference or candidate is named {unknown[0]!r}. Choose from: {', '.join(names)}.")
    if shared.synonyms and any(case.parts.chooses for case in cohort.cases):
        raise TumSamError(
            "The manifest chooses labels or segments, so named structures cannot be scored each on its own.",
            f"Remove those columns, and give each structure's names and labels with {setting('synonyms')}.",
        )
    chosen = {name.casefold(): replace(selection, every_label=True) for name, selection in own.items()}
    shared = replace(shared, shared=True)
    raters, candidates = (
        tuple(replace(source, selection=chosen.get(source.name.casefold(), usual)) for source in sources)
        for sources, usual in ((cohort.raters, replace(shared, threshold=None)), (cohort.candidates, shared))
    )
    return replace(cohort, raters=raters, candidates=candidates)


def _sources_in(
    manifest: Manifest, raters: Sequence[Source], candidates: Sequence[Source]
) -> tuple[Sequence[Source], Sequence[Source]]:
    """Fill in the raters and candidates that are not given."""
    references, others = ([Source(*column) for column in source_columns(manifest, role)] for role in _ROLES)
    if not (raters and candidates):
        check_unused(manifest, [source.path for source in (*raters, *candidates, *references, *others)])
    return raters or references, candidates or others


def _has_any(case: Case, sources: Sequence[Source]) -> bool:
    return any(source.name in case.files for source in sources)


def _panels(raters: list[str], cases: Sequence[Case]) -> list[tuple[str, ...]]:
    """Tell the raters who drew all cases, or all but a few that are missing, from those who drew a subset."""
    lacking = {rater: sum(rater not in case.files for case in cases) for rater in raters}
    partial = [rater for rater in raters if max(1, _SUBSET_SHARE * len(cases)) < lacking[rater] < len(cases)]
    full = tuple(rater for rater in raters if rater not in partial)
    if not full or not partial:
        return [tuple(raters)]
    if any(set(raters) <= set(case.files) for case in cases):
        return [full, tuple(raters)]
    return [full, *((*full, rater) for rater in partial)]


def _without_candidates(
    cases: Sequence[Case], candidates: Sequence[Source], patients: dict[str, Patient]
) -> frozenset[str]:
    """Name the cases of the datasets, such as a training set, in which no candidate has any mask."""
    datasets = {case: patient.dataset for case, patient in patients.items() if patient.dataset and candidates}
    tested = {datasets.get(case.name) for case in cases if _has_any(case, candidates)}
    return frozenset(case for case, dataset in datasets.items() if dataset not in tested)


def _not_found(place: str, manifest: Manifest | None) -> str:
    if manifest and (column_key(place) in manifest.table.headings or Path(place) == manifest.table.path):
        return "Its cell in the manifest is empty."
    return f"No file was found at {place}."


def _with_result_files(case: Case) -> Case:
    more = {f"{source} ({file.name})": file for source, mask in case.masks.items() for file in result_files(mask)}
    return replace(case, files=case.files | more)


def _check_sources(raters: Sequence[Source], candidates: Sequence[Source], manifest: Manifest | None) -> None:
    if not raters:
        columns = f", or head a column of {manifest.table.path} 'reference NAME'" if manifest else ""
        raise TumSamError(f"There is no reference. Give {setting('reference', 'NAME=PATH')}{columns}.")
    names = Counter(name.casefold() for name in (SCAN, *(source.name for source in (*raters, *candidates))))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise TumSamError(f"The name {repeated[0]!r} is taken. Give each reference and candidate its own: NAME=PATH.")
