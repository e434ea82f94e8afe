"""Load an nnU-Net v2 results folder. Its plans name classes to import, so only known names are accepted."""

import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nnunetv2
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.label_handling.label_handling import LabelManager, determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from tumsam.errors import TumSamError, setting
from tumsam.models.archives import copy_member, only_member, open_archive
from tumsam.models.entry import MaskingEntry, verify
from tumsam.networks.weights import read_weights, refusing, renamed, without_weights

VERSION_KEY = "nnunet_version"  # 1 in the plans of a converted model, whose network and preprocessing differ a little
_NETWORK = r"dynamic_network_architectures\.architectures\.(unet|residual_unet)\.(PlainConv|Residual(Encoder)?)UNet"
_LAYER = (
    r"torch\.nn\.(modules\.[a-z]+\.)?(Conv\dd|(Instance|Batch)Norm\dd|Dropout\dd|(Leaky|P)?ReLU|[GS]?ELU|SiLU|Mish)"
)
_RESAMPLING = r"resample_data_or_seg_to_shape|resample_torch_(simple|fornnunet)|no_resampling_hack"
_NORMALISATION = r"ZScoreNormalization|RescaleTo01Normalization"


@dataclass(frozen=True)
class Stage:
    """One configuration, with a network for each fold. A cascade has two."""

    plans: PlansManager
    configuration: ConfigurationManager
    labels: LabelManager
    networks: list[torch.nn.Module]
    mirror_axes: tuple[int, ...]

    @property
    def is_v1(self) -> bool:
        return self.plans.plans.get(VERSION_KEY) == 1


def load_nnunet(entry: MaskingEntry) -> tuple[list[Stage], dict[str, str]]:
    """Load the stages in the order that they run, and give the checksum of each file that was read."""
    checksums = {name: verify(entry.folder / name, expected) for name, expected in entry.files.items()}
    folder, stages = _results_folder(entry.folder), list[Stage]()
    while True:
        checkpoints = _checkpoints(folder, entry.folder)
        for path in (folder / "plans.json", folder / "dataset.json", *checkpoints):
            name = path.relative_to(folder.parent if stages else folder).as_posix()
            checksums[name] = checksums.get(name) or verify(path, None)
        with refusing(folder, "is not a usable nnU-Net v2 model"):
            stages.insert(0, _load_stage(folder, checkpoints, entry.plain_trainer, entry.scan_kind))
        if not (previous := stages[0].configuration.previous_stage_name):
            return stages, checksums
        folder = folder.parent / f"{folder.name.rpartition('__')[0]}__{Path(previous).name}"
        if len(stages) > 1 or not (folder / "plans.json").is_file():
            raise TumSamError(f"This model is a cascade, and needs its first stage beside it, as {folder}.")


def orientation_of(entry: MaskingEntry, stage: Stage) -> str:
    """Give a model's orientation. Most of nnU-Net's readers keep a file's axes, and most training data is LPS."""
    reader = stage.plans.plans.get("image_reader_writer", "")
    return entry.orientation or ("RAS" if reader.endswith("WithReorient") else "LPS")


def unpack_results(published: Path, folder: Path) -> None:
    """Copy a model that was trained on all its data out of its archive."""
    with open_archive(published) as archive:
        root = only_member(archive, "plans.json").removesuffix("plans.json")
        for name in ("plans.json", "dataset.json", "fold_all/checkpoint_final.pth"):
            copy_member(archive, root + name, folder / name)


def _results_folder(folder: Path) -> Path:
    """Find the folder with the plans, from a fold's folder, a checkpoint, or a data set's folder with one model."""
    for candidate in (folder, *folder.parents[:2]):
        if (candidate / "plans.json").is_file() and (candidate == folder or "fold_" in str(folder)):
            return candidate
    found = sorted(path.parent for pattern in ("*", "*/*") for path in folder.glob(f"{pattern}/plans.json"))
    if len(found) == 1:
        return found[0]
    if found:
        raise TumSamError(f"{folder} holds several models. Give one of: {', '.join(map(str, found))}.")
    old = " It is an nnU-Net v1 model, and only ucsf-bmsr can be converted." if any(folder.glob("plans.pkl")) else ""
    raise TumSamError(f"{folder} has no plans.json.{old} Give the folder with plans.json, dataset.json and fold_*.")


def _checkpoints(folder: Path, given: Path) -> list[Path]:
    """List the checkpoints of all folds, unless the user gave one fold or one checkpoint."""
    if given.is_file() and given.parent.parent == folder:
        return [given]
    folds = [given] if given.parent == folder else sorted(folder.glob("fold_[0-9]*")) or [folder / "fold_all"]
    for name in ("checkpoint_final.pth", "checkpoint_best.pth"):
        if found := [fold / name for fold in folds if (fold / name).is_file()]:
            return found
    raise TumSamError(f"The weights are missing: {folder} has no fold_*/checkpoint_final.pth. Copy the model again.")


def _load_stage(folder: Path, paths: list[Path], plain_trainer: bool, scan_kind: str) -> Stage:
    plans = PlansManager({"label_manager": "LabelManager"} | json.loads((folder / "plans.json").read_bytes()))
    dataset = json.loads((folder / "dataset.json").read_bytes())
    networks = []
    for path in paths:
        checkpoint = read_weights(path)
        with warnings.catch_warnings(action="ignore"):  # about plans in the older format, which it converts
            configuration = plans.get_configuration(checkpoint["init_args"]["configuration"])
        _check_input(folder, dataset, configuration, scan_kind)
        _check_names(folder, plans, configuration)
        trainer = checkpoint["trainer_name"]
        if not plain_trainer:
            _check_trainer(folder, trainer)
        with without_weights():
            network = build_network(plans, configuration, dataset, batch_norm=trainer == "nnUNetTrainerBN")
        weights = renamed(checkpoint["network_weights"], [(r"^(module\.|_orig_mod\.)+", "")])
        network.load_state_dict(weights, assign=True)
        networks.append(network.float().eval().requires_grad_(False))
    mirror_axes = tuple(checkpoint.get("inference_allowed_mirroring_axes") or ())
    return Stage(plans, configuration, plans.get_label_manager(dataset), networks, mirror_axes)


def build_network(
    plans: PlansManager, configuration: ConfigurationManager, dataset: dict[str, Any], batch_norm: bool = False
) -> Any:
    """Build the network that the plans describe. This imports the classes that they name, so check those first."""
    options = dict(configuration.network_arch_init_kwargs)
    if batch_norm:
        options["norm_op"] = f"torch.nn.BatchNorm{len(configuration.patch_size)}d"
    outputs = plans.get_label_manager(dataset).num_segmentation_heads
    network = get_network_from_plans(
        configuration.network_arch_class_name,
        options,
        configuration.network_arch_init_kwargs_req_import,
        determine_num_input_channels(plans, configuration, dataset),
        outputs,
        allow_init=False,
        deep_supervision=False,
    )
    if plans.plans.get(VERSION_KEY) == 1:
        # On the way up, v1 gives each level the kernel of the level below it.
        kernels = network.encoder.kernel_sizes
        network.encoder.kernel_sizes = [*kernels[1:], kernels[-1]]
        network.decoder = type(network.decoder)(network.encoder, outputs, options["n_conv_per_stage_decoder"], False)
    return network


def _check_input(folder: Path, dataset: dict[str, Any], configuration: ConfigurationManager, scan_kind: str) -> None:
    channels = list((dataset.get("channel_names") or dataset["modality"]).values())
    if len(channels) != 1:
        raise TumSamError(
            f"{folder} needs {len(channels)} images ({', '.join(channels)}). Use a T1-contrast-only model."
        )
    scheme = configuration.normalization_schemes[0]
    if scheme == "CTNormalization" and scan_kind != "lung-ct":
        raise TumSamError(
            f"{folder} is for CT. Use an MRI model or, if it is for lung tumours, put this model.json beside its "
            'plans: {"format_version": 1, "kind": "detector", "name": "mine", "scan_kind": "lung-ct"}'
        )
    if scheme != "CTNormalization" and not re.fullmatch(_NORMALISATION, scheme):
        raise TumSamError(
            f"{folder} expects intensities on a fixed scale ({scheme}), which MRI lacks. Use an MRI model."
        )


def _check_names(folder: Path, plans: PlansManager, configuration: ConfigurationManager) -> None:
    options, settings = configuration.network_arch_init_kwargs, configuration.configuration
    named = [
        (configuration.network_arch_class_name, _NETWORK),
        *((options[key], _LAYER) for key in configuration.network_arch_init_kwargs_req_import if options[key]),
        *((settings[f"resampling_fn_{part}"], _RESAMPLING) for part in ("data", "seg", "probabilities")),
        (configuration.preprocessor_name, "DefaultPreprocessor"),
        (plans.plans["label_manager"], "LabelManager"),
    ]
    for name, known in named:
        if not re.fullmatch(known, name):
            raise TumSamError(
                f"{folder} needs {name}, which is not a standard part of nnU-Net. TumSam runs no code that a model "
                "names.",
                f"Run this one with its authors' code, and refine its masks with {setting('from_mask')}.",
                "bad_model",
            )


def _check_trainer(folder: Path, trainer: str) -> None:
    """Refuse a custom trainer: it may build another network from the same plans, which the weights still fit."""
    sources = (Path(nnunetv2.__file__).parent / "training" / "nnUNetTrainer").rglob("*.py")
    if not any(f"class {trainer}(".encode() in source.read_bytes() for source in sources):
        raise TumSamError(
            f"{folder} was trained with {trainer}, a class that nnU-Net does not have.",
            f"If it changes only the training and not the network, use {setting('plain_trainer')}.",
            "bad_model",
        )
