"""Turn labelled scans into a detector, which is an nnU-Net v2 results folder."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from tumsam.errors import TumSamError, setting
from tumsam.models.entry import ENTRY_FILE, DetectorEntry, sha256, write_entry
from tumsam.networks.arrays import ORIENTATION
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.nnunet.load import build_network
from tumsam.progress import Progress, silent
from tumsam.segmentation.choice import SegmentOptions
from tumsam.training.card import publish
from tumsam.training.comparison import score_detector
from tumsam.training.data.cases import Split, prepare_cases
from tumsam.training.detector.base import Base, load_base
from tumsam.training.detector.lesson import Layout, detector_lesson
from tumsam.training.detector.plans import (
    CONFIGURATION,
    NETWORK_FILES,
    compact_batch,
    dataset_of,
    new_plans,
    write_network,
)
from tumsam.training.generated.generator import Generator
from tumsam.training.job import TrainingJob
from tumsam.training.loop import Schedule, Standing, seeded, train
from tumsam.training.workspace import workspace
from tumsam.wording import counted

_RATE = 2e-3
_COMPACT = Schedule(epochs=80, steps=100, cooling=0.4, longest_gradient=5)
_FULL = replace(_COMPACT, epochs=1000, steps=250)  # as long as nnU-Net's own
_CONTINUED = replace(_FULL, epochs=100)  # from a network that was trained elsewhere, and at a tenth of the rate
_LEAST_PEAK = 0.1
_LEFT_TO_RIGHT = 2  # the axis that scenes are mirrored along


def train_detector(job: TrainingJob, progress: Progress = silent) -> DetectorEntry:
    """Train a detector, or go on from a base, and score it on the validation patients. Its card gives the result."""
    if not job.base_detector and (job.detector_labels or job.plain_trainer):
        raise TumSamError(
            f"No base is given, and {setting('detector_labels')} and {setting('plain_trainer')} describe a base. "
            f"The masks' values are chosen with {setting('labels')}."
        )
    hardware = choose_hardware(job.device)
    base = load_base(job) if job.base_detector else None
    compact = base.compact if base else job.preset == "compact"
    if base and compact and job.preset != "compact":
        raise TumSamError(f"{base.entry.name} is a compact detector, and stays one. Leave out {setting('preset')}.")
    spacings_mm = {base.entry.scan_kind: base.spacing_mm} if base else {"brain-mr": (1.0, 1.0, 1.0)}
    with workspace(job, "detector", base.entry if base else None) as work:
        split = prepare_cases(job, work / "cases", hardware.device, progress, base.entry if base else None, spacings_mm)
        entry = DetectorEntry(
            name=job.name or "new",
            folder=work / "model",
            scan_kind=split.kind.name,
            orientation=base.orientation if base else ORIENTATION,
            labels=(1,),
            largest_tile=(192, 224, 192) if compact else (),
            input_grid=base.entry.input_grid if base else "native" if split.kind.has_skull else "working",
            least_peak=_LEAST_PEAK,
        )
        plans = base.plans if base else new_plans(split, compact, work)
        if compact:
            plans["configurations"][CONFIGURATION] |= compact_batch(split.kind, hardware.device)
        schedule = (_COMPACT if compact else _CONTINUED if base else _FULL).of(job)
        standing = _fit(entry, plans, base, schedule, job, split, hardware, work, progress)
        entry = replace(entry, files={name: sha256(entry.folder / name) for name in NETWORK_FILES})
        result = _scores(entry, job, split, progress)
        shutil.copytree(entry.folder, job.output, ignore=shutil.ignore_patterns(ENTRY_FILE), dirs_exist_ok=True)
        job, entry = replace(job, preset="compact" if compact else "full"), replace(entry, folder=job.output)
        recipe = f"An nnU-Net v2 network, trained by Muon for {schedule.as_followed(standing)}, on {hardware.name}."
        return publish(entry, NETWORK_FILES, job, split, base.entry if base else None, recipe, result)


def _fit(
    entry: DetectorEntry,
    plans: dict[str, Any],
    base: Base | None,
    schedule: Schedule,
    job: TrainingJob,
    split: Split,
    hardware: Hardware,
    work: Path,
    progress: Progress,
) -> Standing:
    """Train the network that the plans describe, and write it to the entry's folder."""
    seeded(job.seed, 0)
    manager, layout = PlansManager(plans), Layout.of(entry.orientation or ORIENTATION, plans)
    configuration = manager.get_configuration(CONFIGURATION)
    network = build_network(manager, configuration, dataset_of(split.kind))
    if base:
        network.load_state_dict(base.weights)
    else:
        network.apply(network.initialize)
        head = network.decoder.seg_layers[-1]
        head.load_state_dict({"weight": 0.4 * head.weight, "bias": torch.tensor([3.5, -3.5])})  # lesions are rare
    generator = Generator(split.training, split.kind, job.generated_lesions, hardware.cpu().device)
    rate = _RATE / 10 if base and not base.compact else _RATE
    lesson = detector_lesson(network, manager, configuration, layout, generator, rate, hardware)
    standing = train(lesson, schedule, job.seed, work, progress)
    axis = layout.axes.index(_LEFT_TO_RIGHT) - 3 + len(configuration.patch_size)
    write_network(network, plans, split.kind, (axis,) if axis >= 0 else (), entry.folder)
    return standing


def _scores(entry: DetectorEntry, job: TrainingJob, split: Split, progress: Progress) -> str:
    """Contour the validation patients with the new model and its base, and say how they did."""
    scans = [scan for scan in job.scans if scan.patient in split.patients["validation"]]
    write_entry(entry)
    options = SegmentOptions(refiner="none", device=job.device, strip=job.strip)
    of_base = replace(options, detector_labels=job.detector_labels or (), plain_trainer=job.plain_trainer)

    def outcome(options: SegmentOptions, detector: str) -> str:
        try:
            return str(score_detector(replace(options, detector=detector), scans, job.contours, progress))
        except TumSamError as error:  # which must not cost the training, nor bring a case's name into the card
            progress(str(error))
            return f"could not be scored ({error.code})"

    text = f"On {counted(len(scans), 'scan')} of validation patients, this model {outcome(options, str(entry.folder))}."
    if job.base_detector:
        text += f" Its base {outcome(of_base, job.base_detector)}."
        if not split.patients["base"]:
            text += " The base does not record its patients, so it may have been trained on these."
    return text
