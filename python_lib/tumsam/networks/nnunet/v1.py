"""Convert an nnU-Net v1 export to a v2 results folder, reading its pickles as plain data."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from tumsam.errors import TumSamError, setting
from tumsam.files.output import write_json
from tumsam.models.archives import copy_member, only_member, open_archive
from tumsam.networks.nnunet.load import VERSION_KEY, build_network
from tumsam.networks.weights import NUMPY_BUILDERS, needs_code, read_weights, refusing, renamed

_CHECKPOINT = "model_final_checkpoint.model"
_CONFIGURATION = "3d_fullres"
_PLAIN_DATA = NUMPY_BUILDERS | {
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
}
_STAGE_ARGUMENT = 5  # among those that a trainer was made with


def convert_export(export: Path, folder: Path) -> None:
    """Convert the one network in a file from `nnUNet_export_model_to_zip`."""
    with open_archive(export) as archive, TemporaryDirectory(dir=folder) as scratch:
        member = only_member(archive, _CHECKPOINT)
        record = _read_record(copy_member(archive, f"{member}.pkl", Path(scratch) / f"{_CHECKPOINT}.pkl"))
        checkpoint = read_weights(copy_member(archive, member, Path(scratch) / _CHECKPOINT))
    with refusing(export.name, "is not a usable nnU-Net v1 model"):
        _check_supported(export.name, member, record)
        weights = {key.removeprefix("module."): value for key, value in checkpoint["state_dict"].items()}
        plans = _plans(record["plans"], record["init"][_STAGE_ARGUMENT])
        dataset = {"channel_names": {"0": "T1c"}, "labels": {"background": 0, "lesion": 1}, "file_ending": ".nii.gz"}
        manager = PlansManager(plans)
        network = build_network(manager, manager.get_configuration(_CONFIGURATION), dataset)
        _fill(network, weights, len(network.encoder.stages) - 1, record["plans"].get("conv_per_stage", 2))
    write_json(folder / "plans.json", plans)
    write_json(folder / "dataset.json", dataset)
    (folder / "fold_all").mkdir()
    converted = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": _CONFIGURATION},
        "inference_allowed_mirroring_axes": (0, 1, 2),
    }
    with (folder / "fold_all" / "checkpoint_final.pth").open("wb") as file:  # so that a full disk is an OSError
        torch.save(converted, file)


def _read_record(path: Path) -> Any:
    """The trainer's name, arguments and plans."""

    class DataOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in _PLAIN_DATA:
                raise needs_code(path.name, f"{module}.{name}")
            return _PLAIN_DATA[f"{module}.{name}"]

    try:
        with path.open("rb") as file:
            return DataOnly(file).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise TumSamError(f"{path.name} is damaged. Download the model again.") from error


def _check_supported(export: str, member: str, record: dict[str, Any]) -> None:
    plans = record["plans"]
    if plans["num_modalities"] != 1:
        sequences = ", ".join(plans["modalities"].values())
        raise TumSamError(f"{export} needs {plans['num_modalities']} images ({sequences}). Give the T1post-only model.")
    stated = {
        "trainer": (record["name"], "nnUNetTrainerV2"),
        "configuration": (PurePosixPath(member).parts[-5], _CONFIGURATION),
        "preprocessor": (plans.get("preprocessor_name") or "GenericPreprocessor", "GenericPreprocessor"),
        "normalisation": (plans["normalization_schemes"][0], "nonCT"),
        "number of labels": (plans["num_classes"], 1),
    }
    for what, (found, supported) in stated.items():
        if found != supported:
            raise TumSamError(
                f"The {what} of {export} is {found}, and TumSam converts only {supported}.",
                f"Run this model with nnU-Net v1, and refine its masks with {setting('from_mask')}.",
                "bad_model",
            )


def _plans(old: dict[str, Any], stage_number: int | None) -> dict[str, Any]:
    stage = old["plans_per_stage"][stage_number or 0]
    strides = [[1, 1, 1], *np.array(stage["pool_op_kernel_sizes"]).tolist()]
    convolutions = int(old.get("conv_per_stage", 2))
    resampling = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
    network = {
        "n_stages": len(strides),
        "features_per_stage": [min(int(old["base_num_features"]) * 2**depth, 320) for depth in range(len(strides))],
        "conv_op": "torch.nn.Conv3d",
        "kernel_sizes": np.array(stage["conv_kernel_sizes"]).tolist(),
        "strides": strides,
        "n_conv_per_stage": convolutions,
        "n_conv_per_stage_decoder": convolutions,
        "conv_bias": True,
        "norm_op": "torch.nn.InstanceNorm3d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": np.array(stage["patch_size"], int).tolist(),
        "spacing": np.array(stage["current_spacing"], float).tolist(),
        "normalization_schemes": ["ZScoreNormalization"],
        "use_mask_for_norm": [bool(old["use_mask_for_norm"][0])],
        **{f"resampling_fn_{part}": "resample_data_or_seg_to_shape" for part in ("data", "seg", "probabilities")},
        "resampling_fn_data_kwargs": resampling,
        "resampling_fn_seg_kwargs": resampling | {"is_seg": True, "order": 1},
        "resampling_fn_probabilities_kwargs": resampling | {"order": 1},
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": network,
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        },
    }
    return {
        VERSION_KEY: 1,
        "label_manager": "LabelManager",
        **{key: np.array(old[key]).tolist() for key in ("transpose_forward", "transpose_backward")},
        "configurations": {_CONFIGURATION: configuration},
    }


def _fill(network: torch.nn.Module, weights: dict[str, torch.Tensor], depth: int, convolutions: int) -> None:
    """Load v1's weights into v2's network. Every tensor of each must have its counterpart."""
    last = convolutions - 1
    # At the bottom and on the way up, v1 keeps a stage's last convolution apart from the others.
    renamings = (
        (rf"^conv_blocks_context\.{depth}\.1\.blocks\.0", f"encoder.stages.{depth}.0.convs.{last}"),
        (r"^conv_blocks_context\.(\d+)(\.0)?\.blocks", r"encoder.stages.\1.0.convs"),
        (r"^conv_blocks_localization\.(\d+)\.1\.blocks\.0", rf"decoder.stages.\1.convs.{last}"),
        (r"^conv_blocks_localization\.(\d+)\.0\.blocks", r"decoder.stages.\1.convs"),
        (r"^tu\.", "decoder.transpconvs."),
        (r"^seg_outputs\.", "decoder.seg_layers."),
        (r"\.instnorm\.", ".norm."),
    )
    parameters = dict(network.named_parameters())
    lacks_bias = re.compile(r"decoder\.(transpconvs|seg_layers)\.\d+\.bias").fullmatch
    biases = {name: torch.zeros_like(parameter) for name, parameter in parameters.items() if lacks_bias(name)}
    weights = biases | renamed(weights, renamings)
    if unmatched := weights.keys() ^ parameters.keys():
        raise KeyError(min(unmatched))
    network.load_state_dict(weights, strict=False)  # v2 lists each parameter under several names
