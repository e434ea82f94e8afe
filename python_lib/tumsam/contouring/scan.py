"""`tumsam segment` as a library call: a scan's file in, a folder of results out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tumsam.batch import BatchOptions, BatchResult, Task, Work, run_batch
from tumsam.cohorts import scan_tasks
from tumsam.contouring.folder import ResultFiles, check_exported, read_scan, result_folder, write_results
from tumsam.contouring.given import GivenMask
from tumsam.contouring.record import RunRecord
from tumsam.progress import Progress, silent, timed
from tumsam.segmentation.choice import SegmentOptions, choose_models
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import Segmentation


@dataclass(frozen=True, kw_only=True)
class ContourJob(ResultFiles):
    options: SegmentOptions = field(default_factory=SegmentOptions)
    mask_segment: str | None = None  # which part of a given mask to refine
    mask_labels: tuple[int, ...] = ()
    aligned: bool = False  # the user's word that a mask from other images lies in the scan's space


def contour(
    scan: Path,
    output: Path,
    job: ContourJob | None = None,
    mask: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Segmentation:
    """Contour the lesions of one scan, a file or DICOM folder, and write the folder `output`.

    Given `mask`, its contours are refined and nothing is detected. `job` holds the other settings.
    """
    job = job or ContourJob()
    choose_models(job.options, mask is None)
    with result_folder(output, overwrite, scan, mask) as folder:
        result = _contour_into(folder, scan, mask, job, progress)
    check_exported(output, result)
    return result


def contour_cohort(
    scans: Path,
    output: Path,
    job: ContourJob | None = None,
    masks: Path | None = None,
    options: BatchOptions | None = None,
    progress: Progress = silent,
) -> BatchResult:
    """Contour each case of a folder, a pattern with {case} or a manifest, into a subfolder of `output`."""
    job, tasks = job or ContourJob(), scan_tasks(scans, masks)
    entries = choose_models(job.options, not masks).entries()
    models = tuple((entry.settings(), entry.unverified_paths()) for entry in entries)
    # By name, so that every case gets the same models, though a worker's machine or a later install has other defaults.
    names: dict[str, Any] = {entry.kind: getattr(job.options, entry.kind) or entry.name for entry in entries}
    cohort = _CohortJob(replace(job, options=replace(job.options, **names)), not masks, models)
    return run_batch(cohort, tasks, output, options, progress)


@dataclass(frozen=True)
class _CohortJob:
    job: ContourJob
    detect: bool
    models: tuple[Any, ...]  # so that results from other weights under the same name are out of date

    def start(self) -> Work:
        Segmenter(self.job.options).load(choose_models(self.job.options, self.detect))

        def work(task: Task, folder: Path, progress: Progress) -> str:
            result = _contour_into(folder, task.inputs["scan"], task.inputs.get("mask"), self.job, progress)
            return "\n".join([result.summary(), *result.warnings])

        return work


def _contour_into(folder: Path, scan: Path, mask: Path | None, job: ContourJob, progress: Progress) -> Segmentation:
    given = GivenMask(mask.resolve(), job.mask_segment, job.mask_labels, job.aligned) if mask else None
    seconds = dict[str, float]()
    image = read_scan(scan, job, seconds, progress)
    contours, notes = given.read(image) if given else (None, [])
    with timed(seconds, "start", "Starting PyTorch", progress):
        segmenter = Segmenter(job.options)
    result = segmenter.segment(image, contours, progress)
    result.notes.extend(note for note in notes if note not in result.notes)
    write_results(folder, RunRecord(result, scan, job.series, given, seconds=seconds), job, progress)
    return result
