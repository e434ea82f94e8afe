"""The plans of a new detector, from nnU-Net's own planner, and the results folder that holds a trained one."""

import io
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO

from tumsam.files.output import write_json
from tumsam.imaging.hounsfield import CT_RANGE_HU
from tumsam.segmentation.chest import CT_DEVIATION_HU, CT_MEAN_HU
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.cases import Split
from tumsam.training.loop import save_checkpoint

CONFIGURATION = "3d_fullres"
NETWORK_FILES = ("plans.json", "dataset.json", "fold_0/checkpoint_final.pth")
COMPACT_PATCHES = {"brain-mr": [64, 64, 64], "lung-ct": [24, 64, 64]}
_DATASET = "Dataset001_Lesions"
_CT_SCALE = {
    "mean": CT_MEAN_HU,
    "std": CT_DEVIATION_HU,
    "percentile_00_5": CT_RANGE_HU[0],
    "percentile_99_5": CT_RANGE_HU[1],
}


class _Planner(ExperimentPlanner):
    def determine_normalization_scheme_and_whether_mask_is_used_for_norm(self) -> tuple[list[str], list[bool]]:
        # nnU-Net recognises stripped scans by their empty border, which ours have already lost.
        is_ct = self.dataset_json["channel_names"]["0"] == "CT"
        return ["CTNormalization" if is_ct else "ZScoreNormalization"], [not is_ct]

    def determine_reader_writer(self) -> type:
        return SimpleITKIO


def dataset_of(kind: ScanKind) -> dict[str, Any]:
    channel = "T1c" if kind.has_skull else "CT"
    return {"channel_names": {"0": channel}, "labels": {"background": 0, "lesion": 1}, "file_ending": ".nii.gz"}


def new_plans(split: Split, compact: bool, work: Path) -> dict[str, Any]:
    cases, folders = split.training, {f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed")}
    # The cases are cropped and at one spacing already, so nnU-Net need not read them to find this out.
    fingerprint = {
        "spacings": [case.spacing_mm for case in cases],
        "shapes_after_crop": [case.labels.shape for case in cases],
        "foreground_intensity_properties_per_channel": {"0": {} if split.kind.has_skull else _CT_SCALE},
    }
    dataset = dataset_of(split.kind) | {"numTraining": len(cases), "dataset": {}}  # which stops a search for files
    for file, content in (("raw/{}/dataset.json", dataset), ("preprocessed/{}/dataset_fingerprint.json", fingerprint)):
        (path := work / file.format(_DATASET)).parent.mkdir(parents=True, exist_ok=True)
        write_json(path, content)
    with patch.dict(os.environ, folders), redirect_stdout(io.StringIO()):
        plans = _Planner(_DATASET, suppress_transpose=True).plan_experiment()
    configuration = plans["configurations"][CONFIGURATION]
    if compact:
        _make_compact(configuration, COMPACT_PATCHES[split.kind.name])
    return plans | {"configurations": {CONFIGURATION: configuration}}


def compact_batch(kind: ScanKind, device: torch.device) -> dict[str, Any]:
    """Give the plans' sizes of a patch and of a batch. A CUDA card takes larger ones, for the same network."""
    shape, on_card = COMPACT_PATCHES[kind.name], device.type == "cuda"
    return {"patch_size": [side + side // 32 * 16 * on_card for side in shape], "batch_size": 8 if on_card else 4}


def _make_compact(configuration: dict[str, Any], shape: list[int]) -> None:
    """Change the plans to a narrow network of up to five million weights, on small patches.

    Batch normalisation, because instance normalisation would scale a small patch of plain tissue up to the
    contrast of one with a tumour.
    """
    _, strides, kernels, *_ = get_pool_and_conv_props(configuration["spacing"], shape, 4, 4)
    stages = len(strides)
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=stages,
        features_per_stage=[16, 32, 64, 128, 192][:stages],
        kernel_sizes=kernels,
        strides=strides,
        n_conv_per_stage=[2, 2, 3, 3, 2][:stages],
        n_conv_per_stage_decoder=[2] * (stages - 2) + [1],
        conv_bias=False,
        norm_op="torch.nn.modules.batchnorm.BatchNorm3d",
        norm_op_kwargs={"eps": 1e-5, "affine": True, "momentum": 0.03},
    )


def write_network(
    network: torch.nn.Module, plans: dict[str, Any], kind: ScanKind, mirror_axes: tuple[int, ...], folder: Path
) -> None:
    """Write a folder that stock nnU-Net can run. Each kernel is stored in 16 bits, and once for all its names."""
    stored: dict[int, torch.Tensor] = {}
    weights = {
        name: stored.setdefault(value.data_ptr(), (value.half() if value.ndim > 1 else value).contiguous().cpu())
        for name, value in network.state_dict().items()
    }
    checkpoint = {
        "network_weights": weights,
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
        "inference_allowed_mirroring_axes": mirror_axes,
    }
    save_checkpoint(checkpoint, folder / NETWORK_FILES[2])
    write_json(folder / "plans.json", plans)
    write_json(folder / "dataset.json", dataset_of(kind))
