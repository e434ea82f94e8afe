"""The standard and few-shot regimes: `tumsam train` on some training patients, then `tumsam segment` on the test."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from tumsam.batch import BatchOptions, Task, Work, run_batch
from tumsam.cohorts import MASK, SCAN, Case
from tumsam.imaging import read_image
from tumsam.lung.options import BenchmarkOptions
from tumsam.lung.predictions import Predictions, write_prediction
from tumsam.lung.prepared import TUMOUR, PreparedCase
from tumsam.models import catalogue
from tumsam.models.entry import ENTRY_FILE, Entry, read_entry, sha256
from tumsam.progress import Progress
from tumsam.segmentation.choice import SegmentOptions, choose_models
from tumsam.segmentation.pipeline import Segmenter
from tumsam.training.detector.train import train_detector
from tumsam.training.job import TrainingJob
from tumsam.training.refiner.train import train_refiner


@dataclass(frozen=True)
class TrainingSet:
    regime: str
    dataset: str
    cases: Sequence[PreparedCase]
    seed: int

    @property
    def patients(self) -> int:
        return len({case.original.patient for case in self.cases})


def run_trained(
    training: TrainingSet, options: BenchmarkOptions, test: Sequence[PreparedCase], output: Path, progress: Progress
) -> Predictions:
    """Train and predict. A model's folder is named after all that it depends on, so none is reused wrongly."""
    stem = f"{training.regime}-{training.patients}"
    job = TrainingJob(
        scans=tuple(Case(c.name, c.original.patient, {SCAN: c.scan, MASK: c.labels}) for c in training.cases),
        output=output / "models",
        preset=options.preset,
        labels=(TUMOUR,),
        epochs=options.epochs,
        steps_per_epoch=options.steps_per_epoch,
        seed=training.seed,
        device=options.device,
        data_description=f"Lung CT of {training.dataset}",
    )
    data = [(c.name, c.original.patient, c.scan_digest, c.tumour_digest) for c in training.cases]
    entries = [_trained(train_detector, job, f"{stem}-detector", data, progress)]
    if options.train_refiner:
        job = replace(job, preset="light", base=options.train_refiner)
        base = catalogue.find("refiner", job.base)
        weights = [checksum or sha256(base.folder / name) for name, checksum in base.files.items()]
        entries.append(_trained(train_refiner, job, f"{stem}-refiner", [data, weights], progress))
    detector, refiner, *_ = [*(str(entry.folder) for entry in entries), "none"]
    segmenting = _SegmentingJob(
        SegmentOptions(detector=detector, refiner=refiner, device=options.device, min_diameter_mm=5),
        [entry.files for entry in entries],
    )
    folder = output / "predictions" / "+".join(entry.folder.name for entry in entries)
    tasks = [Task(case.name, {"scan": case.scan}) for case in test]
    batch = run_batch(segmenting, tasks, folder, BatchOptions(overwrite=True), progress)
    name = "Standard" if training.regime == "standard" else f"Few-shot, {training.patients} patients"
    return Predictions.of_batch(name, False, _description(training, options, entries), batch)


def _trained(
    train: Callable[[TrainingJob, Progress], Entry], job: TrainingJob, stem: str, data: Any, progress: Progress
) -> Entry:
    settings = [data, job.preset, job.epochs, job.steps_per_epoch, job.seed, job.base]
    folder = job.output / f"{stem}-{hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8]}"
    return read_entry(folder) if (folder / ENTRY_FILE).is_file() else train(replace(job, output=folder), progress)


def _description(training: TrainingSet, options: BenchmarkOptions, entries: Sequence[Entry]) -> str:
    refiner = " and a fine-tuned SAM" if options.train_refiner else ""
    changed = {"epochs": options.epochs, "steps per epoch": options.steps_per_epoch}
    schedule = "".join(f"; {what}: {count}" for what, count in changed.items() if count)
    return (
        f"nnU-Net v2 (preset: {options.preset}{schedule}){refiner}, from {training.patients} patients, of whom a fifth "
        f"served for validation. In {' and '.join(f'models/{entry.folder.name}' for entry in entries)}."
    )


@dataclass(frozen=True)
class _SegmentingJob:
    options: SegmentOptions
    checksums: list[dict[str, str]]

    def start(self) -> Work:
        segmenter = Segmenter(self.options)
        segmenter.load(choose_models(self.options, True))

        def work(task: Task, folder: Path, progress: Progress) -> dict[str, str]:
            scan = read_image(task.inputs["scan"])
            result = segmenter.segment(scan, progress=progress)
            write_prediction(sitk.GetArrayViewFromImage(result.found.labels), scan, folder)
            return {}

        return work
