"""Labelled scans, prepared as for segmenting and kept on disk while a model trains."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from tumsam.cohorts import MASK, Case
from tumsam.errors import TumSamError, errors_about, setting
from tumsam.files.output import fresh_file
from tumsam.imaging import image_like, label_boxes, label_lesions, read_mask
from tumsam.imaging.hounsfield import CT_RANGE_HU
from tumsam.imaging.masks import read_contoured_image
from tumsam.models.entry import Entry
from tumsam.networks.arrays import Region, Volume, resize, shape_at
from tumsam.progress import Progress
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.chest import CT_DEVIATION_HU, CT_MEAN_HU, is_crop, prepare_crop
from tumsam.segmentation.choice import kind_of
from tumsam.segmentation.prepared import PreparedScan, ScanKind
from tumsam.training.data.labelled import REJECTED, LesionChoice, checksum_of, lesions_of, read_labelled
from tumsam.training.data.split import split_patients
from tumsam.training.job import TrainingJob

OUTSIDE, UNSURE = -1, -2
_SPECK_MM3 = 14  # a ball of 3 mm
_LEAST_ENHANCEMENT = 1.08  # of a lesion's brightest twentieth, over white matter
_PLACES = 2000  # of each kind, in a case
_THIN_SLICE_MM = 2.5
_ISOTROPIC_ROUGHNESS = np.array([1.2, 0.75, 1.0])  # of a brain that was scanned in 1 mm voxels, on the working grid


class Slices(NamedTuple):
    axis: int
    step_mm: float


@dataclass(frozen=True, eq=False)
class TrainingCase:
    """One scan at the spacing that a network works at. Its arrays are read from disk as they are needed."""

    image: np.ndarray  # an MRI with its white matter at about 1, or a CT in Hounsfield units
    labels: np.ndarray  # each lesion's number from 1, UNSURE, OUTSIDE the brain, or else 0
    spacing_mm: Sequence[float]
    mean: float  # of its z-scores
    deviation: float
    slices: Slices | None  # if an MRI was acquired in thick ones
    places: dict[str, np.ndarray]  # voxels to centre scenes on, by their kind
    left_out: int = 0  # structures of its mask, such as rejected findings and organs

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Reach another process as the name of its files, and not as a copy of its voxels."""
        if isinstance(self.image, np.memmap):
            return _load, (Path(str(self.image.filename)).with_suffix(""),)
        return super().__reduce_ex__(protocol)

    @cached_property
    def lesion_boxes(self) -> list[Region]:
        return ndimage.find_objects(self.labels)

    @cached_property
    def lesion_voxels(self) -> list[int]:
        return [int(np.sum(self.labels[box] == number)) for number, box in enumerate(self.lesion_boxes, 1)]


@dataclass(frozen=True)
class Split:
    training: list[TrainingCase]
    validation: list[TrainingCase]
    patients: dict[str, list[str]]  # as in split.json
    kind: ScanKind
    checksums: dict[Path, str] = field(default_factory=dict)  # of the files that were read


def kind_of_scans(job: TrainingJob) -> ScanKind:
    """Tell from a job's first scan whether the model is for brain MRI or lung CT."""
    with errors_about(f"Case {job.scans[0].name}"):
        return kind_of(read_labelled(job.scans[0], job.contours)[0])


def prepare_cases(
    job: TrainingJob,
    folder: Path,
    device: torch.device,
    progress: Progress,
    base: Entry | None = None,
    spacings_mm: Mapping[str, Sequence[float]] | None = None,
) -> Split:
    """Split and prepare a job's scans.

    `spacings_mm` gives a kind of scan, by its name, another spacing than that of its working grid.
    """
    kind = kind_of_scans(job)
    if kind is not BRAIN_MR and job.generated_lesions and job.preset != "guide":
        raise TumSamError(
            f"These scans are CT, where only a guide learns from generated lesions. Leave out "
            f"{setting('generated_lesions')}."
        )
    if base and base.scan_kind not in ("any", kind.name) and base.kind == "detector":
        raise TumSamError(f"{base.name} is for other scans than these. Choose another with {setting('base')}.")
    checksums = {path: checksum_of(path) for scan in job.all_scans for path in scan.files.values()}
    split = Split([], [], split_patients(job, checksums, kind.name, base), kind, checksums)
    spacing_mm = (spacings_mm or {}).get(kind.name, kind.spacing_mm)
    for number, scan in enumerate(job.all_scans):
        progress("Preparing scans", number, len(job.all_scans))
        stem = folder / f"case{number:04}"
        if not stem.with_suffix(".json").exists():
            with errors_about(f"Case {scan.name}"):
                _save(_prepared(scan, job, kind, spacing_mm, device), stem)
        (split.validation if scan.patient in split.patients["validation"] else split.training).append(_load(stem))
    for part, cases in (("training", split.training), ("validation", split.validation)):
        if not any(case.lesion_boxes for case in cases):
            raise TumSamError(
                f"No mask of the {part} patients holds an enhancing lesion of 3 mm or more. Check "
                f"{setting('labels')}, or try another value for {setting('seed')}."
            )
    return split


def _prepared(
    scan: Case, job: TrainingJob, kind: ScanKind, spacing_mm: Sequence[float], device: torch.device
) -> TrainingCase:
    negative = scan in job.negatives
    image = read_contoured_image(scan.scan, scan.parts.series, [scan.mask] if MASK in scan.files else [])
    choice = LesionChoice(aligned=job.aligned) if negative else job.contours
    chosen = lesions_of(scan, image, choice) if MASK in scan.files else None
    # A guide for CT zooms freely, so it takes the scans' own voxels, and also crops that show too little to be checked.
    own_voxels = job.preset == "guide" and kind is not BRAIN_MR
    if own_voxels and is_crop(image.GetSize(), image.GetSpacing()):
        prepared = prepare_crop(image)
    elif kind_of(image) is kind:
        prepared = kind.prepare(image, device, job.strip)  # without the mask, as when segmenting
    else:
        raise TumSamError(f"Of this scan and {job.scans[0].name}, only one is a CT. Train on scans of one kind.")
    spacing_mm = prepared.native.spacing_mm if own_voxels else spacing_mm
    shape = shape_at(prepared.native.shape, prepared.native.spacing_mm, spacing_mm)
    volume = kind.resample(prepared.native, shape, device)

    def on_grid(marks: sitk.Image | None, share: float) -> np.ndarray:
        return volume.inside & (False if marks is None else resize(prepared.from_scan_grid(marks) > 0, shape) > share)

    marked, is_mr = on_grid(image_like(chosen.union(), image) if chosen else None, 0.5), kind is BRAIN_MR
    rejected = on_grid(read_mask(scan.files[REJECTED], image) if REJECTED in scan.files else None, 0.25)
    values = (
        volume.values / np.percentile(volume.values[volume.inside], 65) if is_mr else volume.values.clip(*CT_RANGE_HU)
    )
    labels = _labels(Volume(values, volume.inside, tuple(spacing_mm)), marked, negative, is_mr)
    tissue = values[volume.inside]
    mean, deviation = (float(tissue.mean()), float(tissue.std())) if is_mr else (CT_MEAN_HU, CT_DEVIATION_HU)
    slices, places = acquired_slices(prepared) if is_mr else None, _places(values, labels, rejected, is_mr)
    left_out = len(chosen.left_out) if chosen and chosen.file.named else 0
    return TrainingCase(values.astype(np.float16), labels, spacing_mm, mean, deviation, slices, places, left_out)


def _labels(volume: Volume, marked: np.ndarray, negative: bool, must_enhance: bool) -> np.ndarray:
    """Number the lesions. Specks, tumour that does not enhance, and all that a negative's mask marks are unsure."""
    parts, lesions = label_lesions(marked)[0], np.zeros_like(marked)
    for label, box in {} if negative else label_boxes(parts).items():
        own = parts[box] == label
        seen = not must_enhance or np.percentile(volume.values[box][own], 95) > _LEAST_ENHANCEMENT
        lesions[box] |= own & seen & (own.sum() * np.prod(volume.spacing_mm) >= _SPECK_MM3)
    labels = label_lesions(lesions)[0].astype(np.int16)
    labels[ndimage.maximum_filter(marked & ~lesions, 5) & ~lesions] = UNSURE
    labels[~volume.inside] = OUTSIDE
    return labels


def _places(values: np.ndarray, labels: np.ndarray, rejected: np.ndarray, is_mr: bool) -> dict[str, np.ndarray]:
    """List voxels of each kind. In a brain the bright ones are vessels, and in a chest the tissue that borders lung."""
    if is_mr:
        healthy = labels == 0
        bright = healthy & (values >= np.percentile(values[labels != OUTSIDE], 99))
    else:
        healthy = (labels == 0) & (values > -975)
        lung = ndimage.minimum_filter(healthy & (values < -500), (1, 5, 5))
        bright = healthy & (values > -300) & ndimage.maximum_filter(lung, (1, 13, 13))
    kinds = {"anywhere": healthy, "bright": bright, "lesion": labels > 0, "rejected": rejected & (labels == 0)}
    rng, places = np.random.default_rng(0), {}
    for kind, mask in kinds.items():
        if len(voxels := np.flatnonzero(mask)):
            # Lesions are drawn by their diameter, so that neither small ones nor one large tumour take all the turns.
            chances = np.bincount(own := labels.flat[voxels])[own] ** (-2 / 3)
            chosen = rng.choice(voxels, _PLACES, p=chances / chances.sum())
            places[kind] = np.transpose(np.unravel_index(chosen, mask.shape))
    return places


def acquired_slices(prepared: PreparedScan) -> Slices | None:
    """Give a brain's thick slices by its header or, since it may have been resampled, by its smoothness."""
    if max(spacing_mm := prepared.native.spacing_mm) >= _THIN_SLICE_MM:
        return Slices(int(np.argmax(spacing_mm)), min(max(spacing_mm), 6.5))
    image, inside = prepared.z_scores.values, prepared.z_scores.inside
    at = np.argwhere(inside[1:-1:3, 1:-1:3, 1:-1:3]) * 3 + 1
    bends = [image[*(at - step).T] - 2 * image[*at.T] + image[*(at + step).T] for step in np.eye(3, dtype=int)]
    roughness = np.median(np.abs(bends), axis=1) / _ISOTROPIC_ROUGHNESS
    relative = float(roughness.min() / max(np.median(roughness), 1e-6))
    return Slices(int(roughness.argmin()), 1.8 / max(relative, 0.3)) if relative < 0.55 else None


def _save(case: TrainingCase, stem: Path) -> None:
    facts = dict(vars(case), places={kind: voxels.tolist() for kind, voxels in case.places.items()})
    for name in ("image", "labels"):
        with fresh_file(stem.with_suffix(f".{name}.npy"), overwrite=True) as path:
            np.save(path, np.asarray(facts.pop(name)))
    with fresh_file(stem.with_suffix(".json")) as path:  # last, since it marks a finished case
        path.write_text(json.dumps(facts))


def _load(stem: Path) -> TrainingCase:
    facts = json.loads(stem.with_suffix(".json").read_bytes())
    facts |= {name: np.load(stem.with_suffix(f".{name}.npy"), mmap_mode="r") for name in ("image", "labels")}
    facts["places"] = {kind: np.array(voxels) for kind, voxels in facts["places"].items()}
    return TrainingCase(**facts | {"slices": facts["slices"] and Slices(*facts["slices"])})
