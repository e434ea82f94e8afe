"""The work on one job: a draft, or targets. Each is written once, and every later try sends those same files."""

import shutil
import warnings
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid

from tumsam.contouring.lesion_files import EXPORTS
from tumsam.contouring.scan import ContourJob, ContourSettings
from tumsam.contouring.worklist import SEGMENTATIONS, case_of
from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_folder, write_json
from tumsam.files.staging import move
from tumsam.imaging.dicom.series import find_series
from tumsam.imaging.dicom.source_series import new_dataset, reference_to, save
from tumsam.imaging.masks import RUN, read_run
from tumsam.node.folder import NodeFolder
from tumsam.node.settings import NodeSettings, Product
from tumsam.node.state import Job, key_of
from tumsam.segmentation.choice import SegmentOptions
from tumsam.treatment import TargetJob, TargetOptions

_SUMMARY, _TARGETS = "summary.dcm", "targets.rtstruct.dcm"
_FILES: dict[Product, tuple[str, ...]] = {
    "rtstruct": (EXPORTS["rtstruct"],),
    "seg": (EXPORTS["seg"],),
    "summary": (_SUMMARY,),
    "targets": ("registration.dcm", _TARGETS),
}


def options_of(settings: NodeSettings) -> SegmentOptions:
    return SegmentOptions(
        detector=settings.detector, refiner=settings.refiner, stripper=settings.stripper, device=settings.device
    )


def contour(scan: Path, output: Path, settings: NodeSettings, engine: Engine) -> None:
    formats, summary = ("rtstruct", *["seg"] * settings.wants("seg")), settings.wants("summary")
    files = ContourSettings(options=options_of(settings), export=formats, overview=summary, save_brain=True)
    with fresh_folder(output) as new:  # a result whose export has failed must not stay
        engine.run(ContourJob(scan, new, files))


def make_draft(job: Job, folder: NodeFolder, settings: NodeSettings, engine: Engine) -> None:
    if (folder.replaced / job.name).exists():  # what had replaced it was taken back
        move(folder.replaced / job.name, folder.results / job.name)
    if not (result := folder.results / job.name).exists():
        scan, early = _images(job.scan, folder), folder.ahead / job.name
        with fresh_folder(result) as new:
            if early.exists():
                shutil.copytree(early, new, dirs_exist_ok=True)
            else:
                contour(scan, new, settings, engine)
            run = read_run(new)
            # It may have been contoured ahead, but the monitor needs the moment from which it could be seen.
            run.update(scan=scan, files_read=[scan], created=datetime.now(UTC).isoformat())
            write_json(new / RUN, run)
            is_partial = any(note["code"] in ("partial_coverage", "not_placed") for note in run["coded_notes"])
            if is_partial and folder.state.received("name = ?", job.scan)[0].interrupted:
                cause = "Its transfer broke off or stood still, and what arrived does not show a whole brain."
                raise TumSamError(cause, "Send the series again.", "interrupted")
            if settings.wants("summary"):
                _write_summary(new / "overview.png", scan, new / _SUMMARY)
            _number(new, job, folder)
        shutil.rmtree(early, ignore_errors=True)
    _post(result, job, folder, settings)


def make_targets(job: Job, folder: NodeFolder, settings: NodeSettings, engine: Engine) -> None:
    if not (result := folder.targets / job.name).exists():
        options = TargetOptions(drafts=True, ct=_images(job.ct, folder), margin_mm=settings.margin_mm)
        with fresh_folder(result) as new:
            engine.run(TargetJob(lesions_of(job.scan, folder), _images(job.scan, folder), new, options))
            _number(new, job, folder)
    _post(result, job, folder, settings)


def lesions_of(name: str, folder: NodeFolder) -> Path:
    """Give the file of a case's lesions: the physician's review if there is one, so that no rejected lesion returns."""
    case = case_of(folder.results / name)
    result = case.result if case.result.exists() else folder.replaced / name
    files = [case.saved / each for each in SEGMENTATIONS.values() if case.record]
    return next(filter(Path.exists, files), result / SEGMENTATIONS[False])


def _images(name: str, folder: NodeFolder) -> Path:
    if not (images := folder.scans / name).exists():
        raise TumSamError("The images were deleted when their time was up.", "Send them again.", "deleted")
    return images


def _post(result: Path, job: Job, folder: NodeFolder, settings: NodeSettings) -> None:
    for to in settings.destinations:
        files = [
            path for product in dict.fromkeys(to.send) for name in _FILES[product] if (path := result / name).exists()
        ]
        sent = folder.state.job("send", name := key_of(job.name, to.title))
        if sent and sent.state == "done":
            if sent.at >= job.at:
                continue
            folder.state.forget("send", name)  # the job was replaced since, so a planner may have deleted its files
        if files and not (folder.outbox / name).exists():
            folder.send(to.title, files, name, of=job.name)


def _number(result: Path, job: Job, folder: NodeFolder) -> None:
    """Number work that replaces earlier work, and name its predecessor, so that a planner can tell which is right."""
    scans = {each.name: each.identity for each in folder.state.received("patient = ?", job.patient)}
    own = scans[job.ct or job.scan]
    replaced = folder.state.jobs("patient = ? AND kind = ? AND state = 'replaced'", job.patient, job.kind)
    earlier = [each for each in replaced if scans[each.ct or each.scan].study == own.study]
    earlier.sort(key=lambda each: scans[each.ct or each.scan].series == own.series)  # the predecessor comes last
    if count := len(earlier):
        for path in result.glob("*.dcm"):
            dataset = pydicom.dcmread(path)
            dataset.SeriesDescription += f", version {count + 1}"
            dataset.SeriesNumber += count
            if "StructureSetLabel" in dataset:
                dataset.StructureSetLabel += f" {count + 1}"
                dataset.StructureSetDescription = "It replaces TumSam's earlier drafts of this examination."
                if (old := (folder.targets if job.ct else folder.replaced) / earlier[-1].name / path.name).exists():
                    dataset.PredecessorStructureSetSequence = [reference_to(pydicom.dcmread(old))]
            dataset.save_as(path)


def _write_summary(picture: Path, scan: Path, path: Path) -> None:
    """Write the result's overview as a secondary capture, which every PACS can show."""
    with warnings.catch_warnings(action="ignore"), Image.open(picture) as image:
        dataset = new_dataset(find_series(scan), uid.SecondaryCaptureImageStorage, "OT")
        dataset.set_pixel_data(np.asarray(image.convert("RGB")), "RGB", 8, generate_instance_uid=False)
        del dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator
        dataset.ConversionType, dataset.ImageType, dataset.PatientOrientation = "WSD", ["DERIVED", "SECONDARY"], ""
        dataset.BurnedInAnnotation, dataset.BodyPartExamined = "YES", "HEAD"
        save(dataset, path)
