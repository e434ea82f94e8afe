"""A worklist's cases in the scene: opening one, and saving its review."""

import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import SimpleITK as sitk
import slicer

from tumsam.contouring.worklist import FORMAT_VERSION, RECORD, SEGMENTATIONS, WorklistCase, record_in
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_folder, write_json
from tumsam.imaging import read_image
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.masks import read_run
from tumsam.imaging.structure_types import DRAFT
from tumsam.node.folder import NodeFolder
from tumsam.runtime.ahead import ReadJob
from tumsam.runtime.jobs import Job
from tumsam.scene import new_segmentation
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.review.lesions import Key, Review
from TumSamSlicerLib.review.three_d import add_brain
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import checksum_of, made_from, make_result, name_for, run_of
from TumSamSlicerLib.scene.scan_identity import add_scan, identified_image


class ReadAhead:
    """A case's scan, which the worker reads while another case is reviewed."""

    def __init__(self, case: WorklistCase, run_ahead: Callable[[ReadJob], Job | None]) -> None:
        self.case, self._run = case, read_run(case.result)
        self._folder = tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True)
        self.job = run_ahead(ReadJob(_scan_of(case, self._run), self._run.get("series"), Path(self._folder.name)))

    def take(self, run: dict) -> sitk.Image | None:
        """Give the scan, if it is that of this run and is ready. Its copy is deleted in any case."""
        with self._folder as folder:
            if not self.job or run != self._run:
                return None
            self.job.poll()
            return read_image(next(Path(folder).iterdir())) if self.job.status == 0 else None


def open_case(
    logic: TumSamSlicerLogic, case: WorklistCase, name: str, ahead: ReadAhead | None
) -> tuple[ScanNode, SegmentationNode]:
    """Load a case's scan with its saved review or, if it has none, with its result."""
    run, case.record = read_run(case.result), record_in(case.saved)
    source, image = _scan_of(case, run), ahead.take(run) if ahead else None
    if not source.exists():
        raise TumSamError(f"The scan of {name} is no longer at {source}. Put it back there to review this case.")
    scan = add_scan(logic.scene, read_image(source, run.get("series")) if image is None else image, name, source)
    try:
        return scan, _load_review(case, scan) if case.record else logic.load(case.result, scan)
    except Exception:
        logic.close_scan(scan)
        raise


def save_review(case: WorklistCase, review: Review, finished: bool) -> None:
    """Save a review whole. A case is done once it has no draft, and has a decision or has been `finished` with."""
    if record_in(case.saved) != case.record:
        raise TumSamError(f"Somebody else has saved a review of {case.name} meanwhile, so yours was not saved.")
    lesions = review.lesions()
    drafts = sum(lesion.counts and lesion.status == DRAFT for lesion in lesions)
    record = {
        "format_version": FORMAT_VERSION,
        "scan_checksum": made_from(review.node),
        "by": review.reviewer,
        "at": datetime.now().astimezone().isoformat(timespec="milliseconds"),
        "done": not drafts and (finished or any(lesion.reviewed_by for lesion in lesions)),
        "drafts": drafts,
        "accepted": len(review.accepted()),
        "run": run_of(review.node),
    }
    with fresh_folder(case.saved, overwrite=True, owned=(RECORD, *SEGMENTATIONS.values())) as new:
        for set_aside in {lesion.key.set_aside for lesion in lesions}:
            if not _storage(new / SEGMENTATIONS[set_aside]).WriteData(review.holder(Key(set_aside, ""))):
                raise TumSamError(f"The review could not be saved in {case.saved}. Check the free disk space.")
        if not lesions:  # without a file, the draft would stand for the review in targets and follow-ups
            write_layers([], identified_image(review.scan), new / SEGMENTATIONS[False], review.notes(lesions))
        write_json(new / RECORD, record)
    case.record = record_in(case.saved)


def _scan_of(case: WorklistCase, run: dict) -> Path:
    """A node's folder may have another path on this machine than on the node's own."""
    return node.scans / case.name if (node := NodeFolder.at(case.result.parent)) else Path(run["scan"])


def _load_review(case: WorklistCase, scan: ScanNode) -> SegmentationNode:
    if case.record["scan_checksum"] != checksum_of(scan):
        raise TumSamError(f"The review in {case.saved} is of another scan. Move it away to review this one.")
    review = Review(new_segmentation(scan.GetScene(), name_for(scan, "lesions"), scan))
    make_result(review.node, case.record["run"], scan)
    for set_aside, file in SEGMENTATIONS.items():
        if (case.saved / file).exists() and not _storage(case.saved / file).ReadData(review.holder(Key(set_aside, ""))):
            raise TumSamError(f"{case.saved / file} is damaged. Move its folder away to review this case again.")
    add_brain(review.node, case.result)
    return review.node


def _storage(file: Path) -> slicer.vtkMRMLSegmentationStorageNode:
    storage = slicer.vtkMRMLSegmentationStorageNode()
    storage.SetFileName(str(file))
    storage.SetCropToMinimumExtent(True)
    return storage
