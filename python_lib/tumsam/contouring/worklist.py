"""The results of a cohort run, and where their reviews are kept.

Reviews are kept in a folder beside the results, so that running the cohort again can never replace one.
"""

from dataclasses import dataclass
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.records import read_record
from tumsam.imaging.masks import RUN

FORMAT_VERSION = 1
RECORD = "review.json"
SEGMENTATIONS = {False: "lesions.seg.nrrd", True: "set_aside.seg.nrrd"}  # by whether they are set aside


@dataclass
class WorklistCase:
    """One result. `record` is what its saved review states, and is empty if there is none."""

    result: Path
    saved: Path
    record: dict

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def done(self) -> bool:
        return bool(self.record.get("done"))


def results_in(cohort: Path) -> list[Path]:
    """List the results in a folder that `tumsam segment` wrote for a cohort."""
    if not (results := sorted(record.parent for record in cohort.resolve().glob(f"[!.]*/{RUN}"))):
        raise TumSamError(f"{cohort} holds no results. Choose the folder of a cohort run, with a subfolder per case.")
    return results


def reviews_of(cohort: Path) -> Path:
    return cohort.resolve().with_name(f"{cohort.resolve().name}-reviews")


def case_of(result: Path) -> WorklistCase:
    saved = reviews_of(result.parent) / result.name
    return WorklistCase(result, saved, record_in(saved))


def cases_in(cohort: Path) -> list[WorklistCase]:
    return list(map(case_of, results_in(cohort)))


def record_in(folder: Path) -> dict:
    remedy = f"Move {folder} away to review that case again."
    if folder.exists() and not (folder / RECORD).exists():
        raise TumSamError("A saved review is not whole.", remedy)
    return read_record(folder / RECORD, FORMAT_VERSION, remedy) if folder.exists() else {}
