"""The results of a cohort run, to be reviewed one after another.

Reviews are kept in a folder beside the results, so that running the cohort again can never replace one.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import slicer

from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import fresh_folder, write_json
from tumsam.imaging import read_image
from tumsam.imaging.structure_types import DRAFT
from tumsam.scene import new_segmentation
from TumSamSlicerLib.logic import Scan, TumSamSlicerLogic
from TumSamSlicerLib.review.lesions import Key, Review
from TumSamSlicerLib.review.three_d import add_brain
from TumSamSlicerLib.scene.results import checksum_of, made_from, make_result, run_in, run_of
from TumSamSlicerLib.scene.scan_identity import add_scan

_FORMAT_VERSION = 1
_RECORD = "review.json"
_SEGMENTATIONS = {False: "lesions.seg.nrrd", True: "set_aside.seg.nrrd"}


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


def cases_in(cohort: Path) -> list[WorklistCase]:
    """List the results in a folder that `tumsam segment` wrote for a cohort."""
    cohort = cohort.resolve()
    reviews = cohort.parent / f"{cohort.name}-reviews"
    results = sorted(record.parent for record in cohort.glob("[!.]*/run.json"))
    if not results:
        raise TumSamError(f"{cohort} holds no results. Choose the folder of a cohort run, with a subfolder per case.")
    return [WorklistCase(result, reviews / result.name, _record_in(reviews / result.name)) for result in results]


def open_case(logic: TumSamSlicerLogic, case: WorklistCase) -> tuple[Scan, slicer.vtkMRMLSegmentationNode]:
    """Load a case's scan with its saved review or, if it has none, with its result."""
    run, case.record = run_in(case.result), _record_in(case.saved)
    source = Path(run["scan"])
    if not source.exists():
        raise TumSamError(f"The scan of {case.name} is no longer at {source}. Put it back there to review this case.")
    scan = add_scan(logic.scene, read_image(source, run.get("series")), case.name, source)
    try:
        return scan, _load_review(case, scan) if case.record else logic.load(case.result, scan)
    except Exception:
        logic.close_scan(scan)
        raise


def save_review(case: WorklistCase, review: Review, finished: bool) -> None:
    """Save a review whole. A case is done once it has no draft, and has a decision or has been `finished` with."""
    if _record_in(case.saved) != case.record:
        raise TumSamError(f"Somebody else has saved a review of {case.name} meanwhile, so yours was not saved.")
    lesions = review.lesions()
    drafts = sum(lesion.counts and lesion.status == DRAFT for lesion in lesions)
    record = {
        "format_version": _FORMAT_VERSION,
        "scan_checksum": made_from(review.node),
        "by": review.reviewer,
        "at": datetime.now().astimezone().isoformat(timespec="milliseconds"),
        "done": not drafts and (finished or any(lesion.reviewed_by for lesion in lesions)),
        "drafts": drafts,
        "accepted": len(review.accepted()),
        "run": run_of(review.node),
    }
    with fresh_folder(case.saved, overwrite=True, owned=(_RECORD, *_SEGMENTATIONS.values())) as new:
        for set_aside in {lesion.key.set_aside for lesion in lesions}:
            if not _storage(new / _SEGMENTATIONS[set_aside]).WriteData(review.holder(Key(set_aside, ""))):
                raise TumSamError(f"The review could not be saved in {case.saved}. Check the free disk space.")
        write_json(new / _RECORD, record)
    case.record = _record_in(case.saved)


def _load_review(case: WorklistCase, scan: Scan) -> slicer.vtkMRMLSegmentationNode:
    if case.record["scan_checksum"] != checksum_of(scan):
        raise TumSamError(f"The review in {case.saved} is of another scan. Move it away to review this one.")
    review = Review(new_segmentation(scan.GetScene(), f"{scan.GetName()} lesions", scan))
    make_result(review.node, case.record["run"], scan)
    for set_aside, file in _SEGMENTATIONS.items():
        if (case.saved / file).exists() and not _storage(case.saved / file).ReadData(review.holder(Key(set_aside, ""))):
            raise TumSamError(f"{case.saved / file} is damaged. Move its folder away to review this case again.")
    add_brain(review.node, case.result)
    return review.node


def _storage(file: Path) -> slicer.vtkMRMLSegmentationStorageNode:
    storage = slicer.vtkMRMLSegmentationStorageNode()
    storage.SetFileName(str(file))
    storage.SetCropToMinimumExtent(True)
    return storage


def _record_in(folder: Path) -> dict:
    try:
        record = json.loads((folder / _RECORD).read_bytes()) if folder.exists() else {}
    except (FileNotFoundError, ValueError) as error:
        raise TumSamError(f"{folder} is not a whole review. Move it away to review that case again.") from error
    check_format_version(record.get("format_version", 0), _FORMAT_VERSION, folder)
    return record
