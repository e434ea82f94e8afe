"""A scan in the scene, with its contours, as a row of a table of visits. No Qt, so scripts can call it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from tumsam.batch.results import folder_name
from tumsam.cohorts.visits import Visit
from tumsam.errors import TumSamError
from tumsam.files.folders import free_place
from tumsam.followup.edits import added_visit
from tumsam.followup.record import TimePoint
from tumsam.followup.run import FollowJob
from tumsam.imaging.choosing import choose
from tumsam.imaging.masks import open_mask
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import GTV, REJECTED
from tumsam.imaging.unclear import UnclearStructures, describe
from TumSamSlicerLib.review.export import write_lesions
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.own_scan import require_own_scan
from TumSamSlicerLib.scene.scan_file import source_of
from TumSamSlicerLib.scene.scan_identity import identified_image
from TumSamSlicerLib.workspace import Workspace


@dataclass(frozen=True)
class NewVisit:
    """Without `contours`, the lesions are detected. `treated` says that all of them were treated on this date."""

    patient: str
    date: date
    scan: ScanNode
    contours: SegmentationNode | Path | None = None
    treated: bool = False
    segments: tuple[str, ...] = ()  # the lesions in a file of contours that does not tell


def with_types_settled(new: NewVisit, workspace: Workspace) -> NewVisit:
    """Ask what each of a visit's structures is whose type nothing tells."""
    if isinstance(new.contours, Path):
        return replace(new, segments=_lesions_in(new.contours, new.scan, workspace))
    if new.contours:
        workspace.settle_types(Review(new.contours), new.scan)
    return new


@contextmanager
def visit_added(output: Path, table: Path, new: NewVisit, instead_of: TimePoint | None) -> Iterator[FollowJob]:
    """Put a visit into a table, and what is only in the scene into a folder beside it. A failure undoes both."""
    folder = free_place(table.with_name(f"{table.stem}-files") / folder_name(new.patient), str(new.date))
    try:
        path, series = (Path(instead_of.scan), instead_of.series) if instead_of else source_of(new.scan, folder)
        visit = Visit(patient=new.patient, date=new.date, scan=path, series=series, treated=new.treated)
        if isinstance(new.contours, Path):
            visit = replace(visit, mask=new.contours, segments=new.segments)
        elif new.contours:
            visit = replace(visit, mask=_written(Review(new.contours), new, folder))
        with added_visit(output, visit, table) as job:
            yield job
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _lesions_in(path: Path, scan: ScanNode, workspace: Workspace) -> tuple[str, ...]:
    """Name all the lesions of a file, if any of its structures had to be asked about."""
    file, image = open_mask(path), identified_image(scan)
    try:
        choose(file, image, Selection(want=Want.LESIONS))
    except UnclearStructures:
        untyped = [place for place, each in enumerate(file.segments) if not each.type and each.status != REJECTED]
        if not (file.named and untyped):
            raise
        asked = [each.segment for each in describe(file, untyped, image) if workspace.ask_type(each) == GTV]
        if not (names := tuple(each.name for each in file.segments if each.type == GTV or each in asked)):
            raise TumSamError(f"{path} holds no lesion. Choose the file with this visit's GTVs.") from None
        return names
    return ()


def _written(review: Review, new: NewVisit, folder: Path) -> Path:
    require_own_scan(review.node, new.scan, to_export=True)
    if new.treated and not review.require_decided(new.scan).places:
        raise TumSamError("No lesion is accepted, so this is no treatment.", "Accept those that were treated.")
    folder.mkdir(parents=True, exist_ok=True)
    review.choose(Selection(want=Want.LESIONS), new.scan)  # so that a refusal speaks of the review, and of no file
    write_lesions(review, review.lesions(), new.scan, path := folder / "lesions.seg.nrrd")
    return path
