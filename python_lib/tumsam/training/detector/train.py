"""Turn labelled scans into an nnU-Net v2 results folder, with a judge of its findings."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tumsam.errors import TumSamError, setting
from tumsam.files.output import fresh_file, write_json
from tumsam.models.entry import DetectorEntry, sha256, write_entry
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.weights import read_weights
from tumsam.progress import Progress, silent
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.candidates import TooManyFindingsError
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.judge import JUDGE_FILE, load_judge
from tumsam.training.card import publish
from tumsam.training.comparison import score_detector
from tumsam.training.data.cases import Split, TrainingCase, prepare_cases
from tumsam.training.detector.base import Base, load_base
from tumsam.training.detector.judge import LEAST_PEAK, Evidence, calibrated, train_judge
from tumsam.training.detector.planning import CONFIGURATION, DATASET, dataset_description, plan_and_preprocess
from tumsam.training.detector.trainers import CompactTrainer, ContinuedTrainer, FullTrainer
from tumsam.training.findings import searched_scans
from tumsam.training.generated.lesions import generator_for
from tumsam.training.job import TrainingJob
from tumsam.training.workspace import diverged, seed_epoch, workspace
from tumsam.wording import counted

_CHECKPOINT = "fold_0/checkpoint_final.pth"
_NETWORK_FILES = ("plans.json", "dataset.json", _CHECKPOINT)
_MOST_ROUNDS, _STEPS_FOR_A_ROUND = 3, 2000  # of varied scans for the judge; a short training gets fewer


def train_detector(job: TrainingJob, progress: Progress = silent) -> DetectorEntry:
    """Train a detector, or go on from a base and then compare the two. The model's card gives the result."""
    hardware = choose_hardware(job.device)
    base = load_base(job) if job.base_detector else None
    compact = base.compact if base else job.preset == "compact"
    if base and compact and job.preset != "compact":
        raise TumSamError(f"{base.entry.name} is a compact detector, and stays one. Leave out {setting('preset')}.")
    with workspace(job, "detector") as work:
        split = prepare_cases(job, work / "cases", hardware.device, progress, base.entry if base else None)
        entry = DetectorEntry(name=job.name or "new", folder=work / "model", input_grid="working", labels=(1,))
        entry = replace(entry, scan_kind=split.kind.name, orientation=base.orientation if base else "LPS")
        if compact:
            entry = replace(entry, largest_tile=(128, 192, 192), mirror_axes=(2,))
        with _nnunet_in(work):
            trainer = _trainer(job, split, base, compact, hardware, work, progress)
            _export(trainer, _run(trainer, job.seed), entry.folder)
        entry = replace(entry, files={name: sha256(entry.folder / name) for name in _NETWORK_FILES})
        epochs, steps = trainer.num_epochs, trainer.num_iterations_per_epoch
        recipe = f"nnU-Net v2: {counted(epochs, 'epoch')} of {counted(steps, 'step')}, on {hardware.name}."
        if split.kind is BRAIN_MR:
            rounds = int(np.clip(epochs * steps // _STEPS_FOR_A_ROUND, 1, _MOST_ROUNDS))
            with suppress(TooManyFindingsError):  # a detector that has hardly learnt is left without a judge
                entry = _with_judge(entry, job, split, base, rounds, hardware, progress)
        if JUDGE_FILE in entry.files:
            recipe += " Its judge learnt from the training patients, and was calibrated on the validation patients."
        score = float(trainer.logger.get_value("ema_fg_dice", step=-1))
        ending = "is undefined" if np.isnan(score) else f"ended at {score:.2f}"
        result = f"nnU-Net's running Dice on patches of the validation scans {ending}."
        if base:
            result = _comparison(entry, job, split, progress)
        shutil.copytree(entry.folder, job.output, ignore=shutil.ignore_patterns("model.json"), dirs_exist_ok=True)
        job = replace(job, preset="compact" if compact else "full")
        entry = replace(entry, folder=job.output)
        return publish(entry, list(entry.files), job, split, base.entry if base else None, recipe, result)


def _trainer(
    job: TrainingJob, split: Split, base: Base | None, compact: bool, hardware: Hardware, work: Path, progress: Progress
) -> FullTrainer:
    if base and job.generated_lesions and not np.array_equal(base.configuration["spacing"], split.kind.spacing_mm):
        raise TumSamError(
            f"Lesions are generated at 1 x 1 x 1.5 mm, and {base.entry.name} works at another spacing. "
            f"Leave out {setting('generated_lesions')}."
        )
    plans = plan_and_preprocess(split, work / "raw" / DATASET, work / "preprocessed" / DATASET, compact, base, progress)
    if hardware.device.type == "cpu":
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 - the cores are all needed for the network
    kind = CompactTrainer if compact else ContinuedTrainer if base else FullTrainer
    trainer = kind(plans | {"continue_training": False}, CONFIGURATION, 0, dataset_description(split), hardware.device)
    trainer.configure(hardware, job.seed, generator_for(job, split.training), progress)
    trainer.first_weights = base.weights if base else None
    trainer.num_epochs = job.epochs or trainer.num_epochs
    trainer.num_iterations_per_epoch = job.steps_per_epoch or trainer.num_iterations_per_epoch
    trainer.num_val_iterations_per_epoch = min(trainer.num_val_iterations_per_epoch, trainer.num_iterations_per_epoch)
    return trainer


def _run(trainer: FullTrainer, seed: int) -> Path:
    latest, final = (Path(trainer.output_folder) / f"checkpoint_{which}.pth" for which in ("latest", "final"))
    seed_epoch(seed, 0)
    if final.exists() or latest.exists():
        trainer.load_checkpoint(str(final if final.exists() else latest))
    if not final.exists():
        trainer.run_training()
    return final


def _export(trainer: FullTrainer, final: Path, folder: Path) -> None:
    """Keep what inference needs. The plans describe the whole network, so stock nnU-Net can run it."""
    checkpoint = read_weights(final)
    if not all(weight.isfinite().all() for weight in checkpoint["network_weights"].values()):
        raise diverged()
    kept = {
        "network_weights": checkpoint["network_weights"],
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
        "inference_allowed_mirroring_axes": checkpoint["inference_allowed_mirroring_axes"],
    }
    with fresh_file(folder / _CHECKPOINT, overwrite=True) as path:
        torch.save(kept, path)
    write_json(folder / "plans.json", trainer.plans_manager.plans)
    write_json(folder / "dataset.json", trainer.dataset_json)


def _with_judge(
    entry: DetectorEntry,
    job: TrainingJob,
    split: Split,
    base: Base | None,
    rounds: int,
    hardware: Hardware,
    progress: Progress,
) -> DetectorEntry:
    """Add a judge and let the detector report fainter findings, if there are enough findings to learn from."""
    sensitive = replace(entry, least_peak=LEAST_PEAK)

    def evidence(cases: list[TrainingCase]) -> Evidence:
        generator = generator_for(job, cases)
        return Evidence.of(
            searched_scans(cases, split.kind, sensitive, generator, rounds, hardware, job.seed, progress)
        )

    if not (judge := train_judge(evidence(split.training), load_judge(base.entry) if base else None, job.seed)):
        return entry
    calibrated(judge, evidence(split.validation)).save(entry.folder / JUDGE_FILE)
    return replace(sensitive, files=entry.files | {JUDGE_FILE: sha256(entry.folder / JUDGE_FILE)})


def _comparison(entry: DetectorEntry, job: TrainingJob, split: Split, progress: Progress) -> str:
    """Contour the validation patients with both models, and say how they did."""
    if not (scans := [scan for scan in job.scans if scan.patient in split.unseen]):
        return "It was not compared with its base, which was trained on all the validation patients."
    write_entry(entry)
    options = SegmentOptions(refiner="none", device=job.device, strip=job.strip)
    of_base = replace(options, detector_labels=job.detector_labels or (), plain_trainer=job.plain_trainer)
    try:
        new = score_detector(replace(options, detector=str(entry.folder)), scans, job.contours, progress)
        old = score_detector(replace(of_base, detector=job.base_detector), scans, job.contours, progress)
    except TumSamError as error:  # which must not cost the training
        return f"It could not be compared with its base. {error}"
    count = counted(len(scans), "scan")
    text = f"On {count} of validation patients, this model {new}. Its base {old}."
    if not split.patients["base"]:
        text += " The base does not record its patients, so it may have been trained on these."
    if JUDGE_FILE in entry.files:
        text += " This model's probabilities were calibrated on these patients, which favours it a little."
    return text


@contextmanager
def _nnunet_in(work: Path) -> Iterator[None]:
    """Give nnU-Net its folders, which it takes from the environment, and send all that it prints to a log."""
    earlier = os.environ.copy()
    os.environ.update({f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed", "results")})
    os.environ["nnUNet_wandb_enabled"] = "0"  # noqa: SIM112 - nothing about patients leaves the machine
    try:
        with (work / "nnunet.log").open("a", encoding="utf-8", buffering=1) as log, redirect_stdout(log):
            yield
    finally:
        os.environ.clear()
        os.environ.update(earlier)
