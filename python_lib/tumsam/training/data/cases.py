"""Labelled scans, stored as the networks will see them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from tumsam.anatomy import Placement
from tumsam.cohorts import Case
from tumsam.errors import TumSamError, errors_about, setting
from tumsam.files.output import fresh_file, write_json
from tumsam.files.spelling import folded
from tumsam.imaging import read_mask
from tumsam.models.entry import Entry
from tumsam.networks.arrays import resize
from tumsam.progress import Progress
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.choice import kind_of
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.labelled import REJECTED, checksum_of, read_labelled
from tumsam.training.data.split import (
    SPLIT_FILE,
    patients_among,
    patients_learnt,
    patients_seen,
    scans_seen,
    validation_patients,
)
from tumsam.training.job import TrainingJob

OUTSIDE = -1  # nnU-Net's label for voxels outside the brain


@dataclass(frozen=True)
class TrainingCase:
    """One scan on the working grid. Its key, which nnU-Net writes into its logs, is a number and not a name."""

    key: str
    folder: Path

    @property
    def z_scores(self) -> np.ndarray:
        return np.load(self.file("image.npy"), mmap_mode="r")

    @property
    def labels(self) -> np.ndarray:
        """1 in a lesion, 0 in the rest of the brain or chest, and OUTSIDE."""
        return np.load(self.file("labels.npy"), mmap_mode="r")

    @property
    def rejected(self) -> np.ndarray:
        """The voxels, as rows of indices, of the findings that a reviewer rejected."""
        return np.load(self.file("rejected.npy"))

    @property
    def placement(self) -> Placement | None:
        """Where the voxels lie in the template, by their indices."""
        known = json.loads(self.file("json").read_bytes())["placement"]
        return known and Placement(np.array(known["matrix"]), known["coverage"], known["score"])

    def intensities(self, z_scores: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Turn z-scores of this scan back into the values that a detector is given."""
        known = json.loads(self.file("json").read_bytes())
        return np.maximum(z_scores * known["deviation"] + known["mean"], known["least"]) * inside

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.key}.{ending}"


@dataclass(frozen=True)
class Split:
    training: list[TrainingCase]
    validation: list[TrainingCase]
    patients: dict[str, list[str]]  # as in split.json
    kind: ScanKind
    checksums: dict[Path, str] = field(default_factory=dict)  # of the files that were read

    @property
    def unseen(self) -> set[str]:
        """The validation patients that no base model was trained on either."""
        learnt = set(map(folded, self.patients["base_training"]))
        return {patient for patient in self.patients["validation"] if folded(patient) not in learnt}


def prepare_cases(
    job: TrainingJob, folder: Path, device: torch.device, progress: Progress, base: Entry | None = None
) -> Split:
    """Split and prepare a job's scans. The first tells whether the model is for brain MRI or lung CT."""
    with errors_about(f"Case {job.scans[0].name}"):
        first = read_labelled(job.scans[0], job.contours)
        kind = kind_of(first[0])
    if kind is not BRAIN_MR and job.generated_lesions:
        raise TumSamError(
            f"Generated lesions imitate brain MRI, and these scans are CT. Leave out {setting('generated_lesions')}."
        )
    if base and base.scan_kind not in ("any", kind.name) and (base.kind == "detector" or job.preset == "guide"):
        raise TumSamError(f"{base.name} is for other scans than these. Choose another with {setting('base')}.")
    checksums = {path: checksum_of(path) for scan in job.scans for path in scan.files.values()}
    split = Split([], [], _patients(job, checksums, folder, kind, base), kind, checksums)
    for number, scan in enumerate(job.scans):
        progress("Preparing scans", number, len(job.scans))
        case = TrainingCase(f"case{number:04}", folder)
        if not case.file("json").exists():
            with errors_about(f"Case {scan.name}"):
                _prepare(scan, *(read_labelled(scan, job.contours) if number else first), case, job, device, kind)
        (split.validation if scan.patient in split.patients["validation"] else split.training).append(case)
    for part, cases in (("training", split.training), ("validation", split.validation)):
        if not any((case.labels > 0).any() for case in cases):
            raise TumSamError(
                f"No mask of the {part} patients holds a lesion. Check {setting('labels')}, or try another value "
                f"for {setting('seed')}."
            )
    return split


def _patients(
    job: TrainingJob, checksums: dict[Path, str], folder: Path, kind: ScanKind, base: Entry | None
) -> dict[str, list[str]]:
    """Split the patients once, so that a resumed training keeps its split."""
    if not (record := folder / SPLIT_FILE).exists():
        learnt, seen = (set(each(base, kind.name) if base else ()) for each in (patients_learnt, patients_seen))
        for names in learnt, seen:
            names |= patients_among(job.scans, checksums, names, scans_seen(base, kind.name) if base else {})
        # A training that 0.2.0 began has prepared scans and no record, and was split without regard to its base.
        regarded = () if any(folder.glob("*.npy")) else (learnt, seen)
        validation = validation_patients(job.scans, job.validation_share, job.seed, *regarded)
        training = {scan.patient for scan in job.scans} - validation
        patients = {"training": training, "validation": validation, "base": seen, "base_training": learnt}
        with fresh_file(record) as path:
            write_json(path, {part: sorted(names) for part, names in patients.items()})
    return json.loads(record.read_bytes())


def _prepare(
    scan: Case,
    image: sitk.Image,
    mask: sitk.Image,
    case: TrainingCase,
    job: TrainingJob,
    device: torch.device,
    kind: ScanKind,
) -> None:
    if kind_of(image) is not kind:
        raise TumSamError(f"Of this scan and {job.scans[0].name}, only one is a CT. Train on scans of one kind.")
    prepared = kind.prepare(image, device, job.strip)  # without the mask, as when segmenting
    z_scores, inside = prepared.z_scores.values, prepared.working.inside
    lesions = resize(prepared.from_scan_grid(mask), inside.shape) > 0.5
    rejected = np.zeros_like(inside)
    if REJECTED in scan.files:
        rejected = resize(prepared.from_scan_grid(read_mask(scan.files[REJECTED], image)), inside.shape) > 0.25
    arrays = {
        "image": z_scores,
        "labels": np.where(inside, lesions, OUTSIDE).astype(np.int8),
        "rejected": np.argwhere(rejected & inside & ~lesions),
    }
    for part, array in arrays.items():
        with fresh_file(case.file(f"{part}.npy"), overwrite=True) as path:
            np.save(path, array)
    unclipped = inside & (z_scores > z_scores.min()) & (z_scores < z_scores.max())
    deviation, mean = np.polyfit(z_scores[unclipped][::7].astype(float), prepared.working.values[unclipped][::7], 1)
    least, placed = float(prepared.working.values[inside].min()), prepared.working_placement
    placement = placed and {"matrix": placed.matrix.tolist(), "coverage": placed.coverage, "score": placed.score}
    with fresh_file(case.file("json"), overwrite=True) as path:  # last, since it marks a finished case
        write_json(path, {"mean": mean, "deviation": deviation, "least": least, "placement": placement})
