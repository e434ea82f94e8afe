"""The files of each case that a study's settings point to."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tumsam.batch.cases import Role, find_cases, is_single_case
from tumsam.batch.names import is_image_file, stem
from tumsam.errors import TumSamError
from tumsam.spelling import folded, usual_spellings
from tumsam.study.settings import StudySettings
from tumsam.tables import read_table


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    scan: Path
    masks: dict[str, Path]  # by source


@dataclass(frozen=True)
class Cohort:
    cases: list[Case]
    skipped: dict[str, str]  # case to what it lacks


def find_cohort(settings: StudySettings) -> Cohort:
    """Opens no image, so a form can call it to show what was found."""
    masks = {one.name: _find(f"sources.{one.name}", one.masks, "candidate") for one in settings.sources}
    scans = _find_scans(settings, masks.values())
    for source in settings.sources:
        if is_single_case(settings.scans, "scan") and is_single_case(source.masks, "candidate"):
            masks[source.name] = dict(zip(scans, masks[source.name].values(), strict=True))
    by_key = {source: {name.casefold(): path for name, path in found.items()} for source, found in masks.items()}
    names = _chosen(scans, settings.cases)

    complete, skipped = {}, {}
    for name in names:
        if lacking := [one for one in settings.sources if name.casefold() not in by_key[one.name]]:
            expected = str(lacking[0].masks).replace("{case}", name)
            skipped[name] = f"no mask from {lacking[0].name!r} at {expected}"
        else:
            complete[name] = {source: found[name.casefold()] for source, found in by_key.items()}
    if skipped and not (complete and settings.skip_incomplete_cases):
        name, lack = next(iter(skipped.items()))
        raise TumSamError(
            f"Case {name} has {lack} ({len(skipped)} of {len(names)} cases lack a mask). Add the file, an empty mask "
            "if the source found nothing. To leave such cases out, set skip_incomplete_cases = true."
        )
    if not settings.cases:
        known = {name.casefold() for name in scans}
        everywhere = set.intersection(*map(set, by_key.values()))
        skipped |= {name: "no scan" for name in next(iter(masks.values())) if name.casefold() in everywhere - known}
    patients = _patients(settings.patients, complete) if settings.patients else {name: name for name in complete}
    return Cohort([Case(name, patients[name], scans[name], found) for name, found in complete.items()], skipped)


def _find_scans(settings: StudySettings, masks: Collection[dict[str, Path]]) -> dict[str, Path]:
    scans = _find("scans", settings.scans, "scan")
    by_case = not any(is_single_case(source.masks, "candidate") for source in settings.sources)
    if by_case and settings.scans.is_dir() and is_single_case(settings.scans, "scan"):
        # A folder of DICOM mammograms looks like one series, but the masks are named after its files.
        files = {stem(path): path for path in settings.scans.glob("[!.]*") if is_image_file(path)}
        drawn = {name.casefold() for found in masks for name in found}
        if drawn.isdisjoint(map(str.casefold, scans)) and drawn.intersection(map(str.casefold, files)):
            return files
    # With scans and masks in one folder, "{case}.nii.gz" also matches p01_ai.nii.gz. A DICOM folder may hold both.
    mask_files = {path for found in masks for path in found.values() if path.is_file()}
    scans = {name: path for name, path in scans.items() if path not in mask_files}
    if not scans:
        raise TumSamError(f"'scans' ({settings.scans}) names the same files as a source. Correct one of the paths.")
    return scans


def _find(key: str, source: Path, role: Role) -> dict[str, Path]:
    try:
        return {name: path for name, path in find_cases(source, role).items() if path}
    except TumSamError as error:
        raise TumSamError(f"{key!r}: {error}") from None


def _chosen(scans: Collection[str], wanted: Collection[str]) -> list[str]:
    spellings = {name.casefold(): name for name in scans}
    for name in wanted:
        if name.casefold() not in spellings:
            raise TumSamError(f"'cases' lists {name!r}, which has no scan. Cases are named like {next(iter(scans))!r}.")
    return sorted({spellings[name.casefold()] for name in wanted} or scans)


def _patients(path: Path, cases: Collection[str]) -> dict[str, str]:
    table = read_table(path, ["case", "patient"])
    patient_of: dict[str, str] = {}
    spellings = usual_spellings(row["patient"] for row in table.rows)
    for row in table.rows:
        if not (row["case"] and row["patient"]):
            raise table.error(row, "give both the case and its patient.")
        patient = spellings[folded(row["patient"])]
        if patient_of.setdefault(folded(row["case"]), patient) != patient:
            raise table.error(row, f"case {row['case']} already belongs to another patient.")
    for name in cases:
        if folded(name) not in patient_of:
            raise TumSamError(f"{path} has no row for case {name}. Add one.")
    return {name: patient_of[folded(name)] for name in cases}
