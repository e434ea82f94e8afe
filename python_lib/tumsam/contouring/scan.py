"""`tumsam segment` as a job: a scan's file in, a folder of results out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tumsam.batch import BatchOptions, BatchResult, Task, Work, run_batch
from tumsam.cohorts import CaseTask, scan_tasks
from tumsam.contouring.folder import ResultFiles, check_exported, read_scan, result_folder, write_results
from tumsam.contouring.given import GivenMask
from tumsam.contouring.record import RunRecord
from tumsam.engine import Engine, EngineJob, Outcome
from tumsam.progress import Progress, silent, timed
from tumsam.segmentation.choice import SegmentOptions, choose_models
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import Segmentation


@dataclass(frozen=True, kw_only=True)
class ContourSettings(ResultFiles):
    """What is done to each scan."""

    options: SegmentOptions = field(default_factory=SegmentOptions)
    mask_segment: str | tuple[str, ...] | None = None  # which part of a given mask to refine
    mask_labels: tuple[int, ...] = ()
    aligned: bool = False  # the user's word that a mask from other images lies in the scan's space


@dataclass(frozen=True)
class ContourJob(EngineJob[Segmentation]):
    """Contour the lesions of one scan, a file or DICOM folder, and write the folder `output`."""

    kind = "contour"
    scan: Path
    output: Path
    settings: ContourSettings = field(default_factory=ContourSettings)
    mask: Path | None = None  # contours to refine, in which case nothing is detected
    overwrite: bool = False

    def perform(self, engine: Engine, progress: Progress) -> Segmentation:
        choose_models(self.settings.options, self.mask is None)
        with result_folder(self.output, self.overwrite, self.scan, self.mask) as folder:
            result = _contour_into(folder, self.scan, self.mask, self.settings, engine, progress)
        check_exported(self.output, result)
        return result

    def outcome(self, result: Segmentation) -> Outcome:
        return Outcome(result.summary(), result.notes)


def contour(scan: Path, output: Path, progress: Progress = silent, **settings: Any) -> Segmentation:
    """Run one `ContourJob` on an engine of its own. The keywords are the fields of `ContourSettings`."""
    return Engine().run(ContourJob(Path(scan), Path(output), ContourSettings(**settings)), progress)


@dataclass(frozen=True)
class CohortJob(EngineJob[BatchResult]):
    """Contour each case of a folder, a pattern with {case} or a manifest, into a subfolder of `output`."""

    kind = "cohort"
    scans: Path
    output: Path
    settings: ContourSettings = field(default_factory=ContourSettings)
    masks: Path | None = None
    batch: BatchOptions = field(default_factory=BatchOptions)

    def perform(self, engine: Engine, progress: Progress) -> BatchResult:
        options, tasks = self.settings.options, scan_tasks(self.scans, self.masks)
        entries = choose_models(options, not self.masks).entries()
        models = tuple((entry.settings(), entry.unverified_paths()) for entry in entries)
        # By name, so that every case gets the same models, though a worker or a later install has other defaults.
        names: dict[str, Any] = {entry.kind: getattr(options, entry.kind) or entry.name for entry in entries}
        each_case = _EachCase(replace(self.settings, options=replace(options, **names)), not self.masks, models, engine)
        return run_batch(each_case, tasks, self.output, self.batch, progress)

    def outcome(self, result: BatchResult) -> Outcome:
        return Outcome(notes=result.notes, problems=result.problem_lines())


@dataclass(frozen=True)
class _EachCase:
    job: ContourSettings
    detect: bool
    models: tuple[Any, ...]  # so that results from other weights under the same name are out of date
    engine: Engine = field(compare=False)

    def start(self) -> Work:
        Segmenter(self.job.options, self.engine).load(choose_models(self.job.options, self.detect))

        def work(task: Task, folder: Path, progress: Progress) -> str:
            assert isinstance(task, CaseTask)
            job = replace(self.job, series=task.parts.series or self.job.series)
            if task.parts.chooses:
                job = replace(job, mask_segment=task.parts.segments or None, mask_labels=task.parts.labels)
            result = _contour_into(folder, task.inputs["scan"], task.inputs.get("mask"), job, self.engine, progress)
            return "\n".join([result.summary(), *result.warnings])

        return work


def _contour_into(
    folder: Path, path: Path, mask: Path | None, job: ContourSettings, engine: Engine, progress: Progress
) -> Segmentation:
    given = GivenMask(mask.resolve(), job.mask_segment, job.mask_labels, job.aligned) if mask else None
    seconds = dict[str, float]()
    scan = read_scan(engine, path, job, seconds, progress)
    contours, notes = given.read(scan.image) if given else (None, [])
    with timed(seconds, "start", "Starting PyTorch", progress):
        segmenter = Segmenter(job.options, engine)
    result = segmenter.segment(scan, contours, progress)
    result.notes.extend(note for note in notes if note not in result.notes)
    write_results(folder, RunRecord(result, scan, job.series, given, seconds=seconds), job, progress)
    return result
