"""nnU-Net's own planning and preprocessing, run on the prepared cases."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from scipy import ndimage

from tumsam.files.output import fresh_file, write_json
from tumsam.networks.arrays import CT_RANGE_HU, ORIENTATION, axes_between, reorient
from tumsam.progress import Progress
from tumsam.segmentation.brain import WORKING_SPACING_MM
from tumsam.segmentation.chest import CT_DEVIATION_HU, CT_MEAN_HU, CT_SPACING_MM
from tumsam.training.data.cases import OUTSIDE, Split, TrainingCase
from tumsam.training.detector.base import COMPACT_FEATURES, Base

DATASET = "Dataset001_Lesions"
CONFIGURATION = "3d_fullres"
_PLANS = "nnUNetPlans"
_REJECTED = 2  # a label that exists only while a case is resampled
_PLACES = 10_000  # of each kind, in a case


def _brain_places(image: np.ndarray, healthy: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """List places in the brain, and in its brightest parts: vessels, sinuses and choroid plexus."""
    brain = np.argwhere(healthy)
    lowest = brain[: len(brain) // 6 + 1]  # mostly cerebellum, which has more than its share of metastases
    bright = np.argwhere(healthy & (image >= np.percentile(image[healthy], 99.5)))
    return {
        "brain": np.concatenate([rng.choice(brain, _PLACES * 4 // 5), rng.choice(lowest, _PLACES // 5)]),
        "bright": rng.choice(bright, _PLACES),
    }


def _chest_places(image: np.ndarray, healthy: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """List places in the body, and in the tissue that borders on lung: vessels, the hila and the pleura."""
    step = np.array([1, 1, 2, 2])  # a chest has too many voxels to list
    hounsfield, healthy = image[..., ::2, ::2] * CT_DEVIATION_HU + CT_MEAN_HU, healthy[..., ::2, ::2]
    lung = ndimage.minimum_filter((hounsfield > -975) & (hounsfield < -500), (1, 1, 3, 3))
    kinds = {"chest": hounsfield > -975, "dense": (hounsfield > -300) & ndimage.maximum_filter(lung, (1, 1, 7, 7))}
    listed = {kind: np.argwhere(places & healthy) for kind, places in kinds.items()}
    return {kind: rng.choice(places, _PLACES) * step for kind, places in listed.items() if len(places)}


@dataclass(frozen=True)
class _Input:
    """One kind of scan as nnU-Net sees it."""

    channel: str
    spacing_mm: tuple[float, ...]
    normalisation: str
    intensities: dict[str, float]
    compact_patch: list[int]
    places: Callable[[np.ndarray, np.ndarray, np.random.Generator], dict[str, np.ndarray]]


_CT_SCALE = {"mean": CT_MEAN_HU, "std": CT_DEVIATION_HU}
_CT_WINDOW = {"percentile_00_5": CT_RANGE_HU[0], "percentile_99_5": CT_RANGE_HU[1]}
_INPUTS = {
    "brain-mr": _Input("T1c", WORKING_SPACING_MM, "ZScoreNormalization", {}, [40, 64, 64], _brain_places),
    "lung-ct": _Input("CT", CT_SPACING_MM, "CTNormalization", {**_CT_SCALE, **_CT_WINDOW}, [24, 64, 64], _chest_places),
}


class _Planner(ExperimentPlanner):
    normalisation: str

    def determine_normalization_scheme_and_whether_mask_is_used_for_norm(self) -> tuple[list[str], list[bool]]:
        # nnU-Net recognises stripped scans by their empty border, which ours have already lost.
        return [self.normalisation], [self.normalisation == "ZScoreNormalization"]

    def determine_reader_writer(self) -> type:
        return SimpleITKIO


class _Preprocessor(DefaultPreprocessor):
    """Takes a prepared case in place of its files.

    nnU-Net centres patches on each kind of listed location in turn. A short training cannot afford patches of
    background, so for the compact preset this lists healthy places beside the lesions. Rejected findings are always
    listed.
    """

    def __init__(self, kind: _Input, compact: bool, orientation: str) -> None:
        super().__init__(verbose=False)
        self._kind, self._compact, self._orientation = kind, compact, orientation

    def run_case(self, case: TrainingCase, _: None, *plans: Any) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        marks = (case.labels > 0).astype(np.int8)
        marks[*case.rejected.T] = _REJECTED
        values = case.intensities(case.z_scores, case.labels != OUTSIDE)
        values, marks = (reorient(each, ORIENTATION, self._orientation)[None] for each in (values, marks))
        spacing_mm = [self._kind.spacing_mm[axis] for axis in axes_between(ORIENTATION, self._orientation)[0]]
        image, labels, properties = self.run_case_npy(values, marks, {"spacing": spacing_mm}, *plans)
        if (rejected := labels == _REJECTED).any():
            properties["class_locations"]["rejected"] = np.argwhere(rejected)
            labels[rejected] = 0
        if self._compact:
            properties["class_locations"] |= self._kind.places(image, labels == 0, np.random.default_rng(0))
        return image, labels, properties


def dataset_description(split: Split) -> dict[str, Any]:
    return {
        "channel_names": {"0": _INPUTS[split.kind.name].channel},
        "labels": {"background": 0, "lesion": 1},
        "numTraining": len(split.training) + len(split.validation),
        "file_ending": ".nii.gz",
    }


def plan_and_preprocess(
    split: Split, raw: Path, preprocessed: Path, compact: bool, base: Base | None, progress: Progress
) -> dict[str, Any]:
    """Preprocess the cases, and give the plans: new ones, or the base's.

    `raw` and `preprocessed` are the data set's folders under nnU-Net's roots.
    """
    finished = preprocessed / "plans.json"
    if finished.exists():
        return json.loads(finished.read_bytes())
    progress("Planning with nnU-Net")
    cases, kind, dataset = split.training + split.validation, _INPUTS[split.kind.name], dataset_description(split)
    for folder in (raw, preprocessed):
        folder.mkdir(parents=True, exist_ok=True)
    write_json(raw / "dataset.json", dataset | {"dataset": {}})  # the empty list of files stops a search for them
    # The cases are cropped and on one grid already, so nnU-Net need not read them all to find this out.
    fingerprint = {
        "spacings": [kind.spacing_mm] * len(cases),
        "shapes_after_crop": [case.labels.shape for case in cases],
        "foreground_intensity_properties_per_channel": {"0": kind.intensities},
    }
    write_json(preprocessed / "dataset_fingerprint.json", fingerprint)
    if base and not compact:
        configuration = base.configuration | {"data_identifier": f"{_PLANS}_{CONFIGURATION}"}
        plans = base.plans | {"dataset_name": DATASET, "plans_name": _PLANS}
    else:
        planner = _Planner(DATASET, suppress_transpose=True)
        planner.normalisation = kind.normalisation
        plans = planner.plan_experiment()
        configuration = plans["configurations"][CONFIGURATION]
    if compact:
        _make_compact(configuration, kind.compact_patch)
    plans["configurations"] = {CONFIGURATION: configuration}

    manager = PlansManager(plans)
    configuration = manager.get_configuration(CONFIGURATION)
    (preprocessed / configuration.data_identifier).mkdir(exist_ok=True)
    preprocessor = _Preprocessor(kind, compact, base.orientation if base else ORIENTATION)
    for number, case in enumerate(cases):
        progress("Preprocessing with nnU-Net", number, len(cases))
        stem = preprocessed / configuration.data_identifier / case.key
        preprocessor.run_case_save(str(stem), case, None, manager, configuration, dataset)
    keys = {"train": [case.key for case in split.training], "val": [case.key for case in split.validation]}
    write_json(preprocessed / "splits_final.json", [keys])
    with fresh_file(finished) as path:
        write_json(path, plans)
    return json.loads(finished.read_bytes())


def _make_compact(configuration: dict[str, Any], patch: list[int]) -> None:
    """Change the plans to a narrow network of a million parameters, on small patches.

    Batch normalisation, because instance normalisation would scale a small patch of plain tissue up to the
    contrast of one with a tumour.
    """
    configuration.update(patch_size=patch, batch_size=3, batch_dice=False)
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=4,
        features_per_stage=COMPACT_FEATURES,
        kernel_sizes=[[1, 3, 3]] + [[3, 3, 3]] * 3,
        strides=[[1, 1, 1]] + [[2, 2, 2]] * 3,
        n_conv_per_stage=[2, 2, 2, 3],
        n_conv_per_stage_decoder=[1] * 3,
        norm_op="torch.nn.modules.batchnorm.BatchNorm3d",
    )
