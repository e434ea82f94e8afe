"""The installed nnU-Net that a detector's training goes on from."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from tumsam.errors import TumSamError
from tumsam.models import catalogue
from tumsam.models.entry import DetectorEntry
from tumsam.networks.nnunet.lesion_labels import lesion_channels
from tumsam.networks.nnunet.load import Stage, load_nnunet, orientation_of
from tumsam.networks.registry import network_of
from tumsam.segmentation.choice import SCAN_KINDS
from tumsam.training.detector.lesson import Layout
from tumsam.training.detector.plans import CONFIGURATION
from tumsam.training.job import TrainingJob


@dataclass(frozen=True)
class Base:
    entry: DetectorEntry
    plans: dict[str, Any]  # with its one configuration
    orientation: str
    weights: dict[str, torch.Tensor]  # of its first fold, with two outputs: background and lesion

    @property
    def compact(self) -> bool:
        """Whether it came from the compact preset, whose recipe then goes on."""
        return bool(self.entry.largest_tile)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        """In the order of a scene's axes. A 2-D network gets the slices of the working grid."""
        own = self.plans["configurations"][CONFIGURATION]["spacing"]
        return Layout.of(self.orientation, self.plans).in_scene(
            [SCAN_KINDS[self.entry.scan_kind].spacing_mm[0], *own][-3:]
        )


def load_base(job: TrainingJob) -> Base:
    entry = catalogue.find("detector", job.base_detector)
    entry = replace(entry, labels=job.detector_labels or entry.labels, plain_trainer=job.plain_trainer)
    catalogue.check_installed(entry)
    if not network_of(entry).model.startswith("nnunet."):
        raise TumSamError(f"{entry.name} is not an nnU-Net, so training cannot go on from it. Choose another base.")
    stages, _ = load_nnunet(entry)
    if len(stages) > 1:
        raise TumSamError(
            f"{entry.name} is a cascade of two networks, and only one can be trained. Choose another base."
        )
    (stage,) = stages
    configuration = {"batch_size": 2, "batch_dice": False} | stage.configuration.configuration
    configuration = {key: value for key, value in configuration.items() if key not in ("inherits_from", "next_stage")}
    for layer in stage.networks[0].modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):  # which its trainer may have chosen, not its plans
            configuration["architecture"]["arch_kwargs"]["norm_op"] = f"{type(layer).__module__}.{type(layer).__name__}"
    plans = stage.plans.plans | {"configurations": {CONFIGURATION: configuration}}
    return Base(entry, plans, orientation_of(entry, stage), _with_two_outputs(stage, entry))


def _with_two_outputs(stage: Stage, entry: DetectorEntry) -> dict[str, torch.Tensor]:
    """Reduce a network's outputs to the mean of those that are not lesion, and the mean of those that are."""
    weights, lesion = stage.networks[0].state_dict(), lesion_channels(stage.labels, entry.labels, entry.name)
    for name, head in weights.items():
        if ".seg_layers." in name:
            others = [channel for channel in range(len(head)) if channel not in lesion]
            # Each region has a sigmoid of its own, which is a softmax against zero.
            background = torch.zeros_like(head[0]) if stage.labels.has_regions else head[others].mean(0)
            weights[name] = torch.stack([background, head[lesion].mean(0)])
    return weights
