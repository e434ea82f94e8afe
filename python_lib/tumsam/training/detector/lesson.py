"""What a detector learns from: batches of patches, laid out as its plans say, and a loss that counts lesions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor
from torch.nn import functional

from tumsam.networks.arrays import ORIENTATION, axes_between
from tumsam.networks.device import Hardware
from tumsam.networks.nnunet.predict import normalisation
from tumsam.training.generated.generator import Generator
from tumsam.training.generated.scene import whole_scene
from tumsam.training.generated.supply import supplied
from tumsam.training.loop import Lesson
from tumsam.training.muon import muon_and_adamw

_SHARE_WITH_BATCH_STATISTICS = 0.85  # of the epochs
_LEAST_DEPTH_IN_BFLOAT16 = 3


@dataclass(frozen=True)
class Layout:
    """How a network's axes lie in a scene."""

    axes: list[int]
    flipped: list[int]  # those of the scene that run the other way

    @classmethod
    def of(cls, orientation: str, plans: dict[str, Any]) -> "Layout":
        order, flipped = axes_between(ORIENTATION, orientation)
        return cls([order[axis] for axis in plans["transpose_forward"]], np.compress(flipped, order).tolist())

    def in_scene(self, lengths: list[Any]) -> tuple[Any, ...]:
        return tuple(lengths[self.axes.index(axis)] for axis in range(3))


def detector_lesson(
    network: torch.nn.Module,
    plans: PlansManager,
    configuration: ConfigurationManager,
    layout: Layout,
    generator: Generator,
    rate: float,
    hardware: Hardware,
) -> Lesson:
    size, count = configuration.patch_size, configuration.batch_size
    # The batch of a 2-D network is the slices of two slabs.
    flat = len(size) == 2
    shape, count = (layout.in_scene([-(-count // 2), *size]), 2) if flat else (layout.in_scene(size), count)
    memory = torch.channels_last if flat else torch.channels_last_3d
    memory = torch.contiguous_format if hardware.device.type == "mps" else memory  # which its batch norm needs
    network.to(hardware.device).to(memory_format=memory)
    # In bfloat16, oneDNN gives a wrong gradient for a 3 x 3 x 3 kernel on a volume that is two voxels deep.
    depth = size[0] // np.prod(configuration.pool_op_kernel_sizes, axis=0)[0]
    if hardware.device.type == "cpu" and depth < _LEAST_DEPTH_IN_BFLOAT16:
        hardware = Hardware(hardware.device, torch.float32)

    @cache
    def normalised(case: Any) -> Any:
        whole = whole_scene(case, hardware.device)
        return normalisation(plans, configuration, whole.image, whole.inside)

    supply = None if generator.device == hardware.device else supplied(generator, shape, hardware.device)

    def patch(rng: np.random.Generator) -> Tensor:
        scene = generator.finished(next(supply) if supply else generator.patch(shape, rng), rng)
        image = normalised(scene.case)(scene.image, scene.inside)
        layers = torch.stack([image, scene.lesion, scene.unsure, scene.weight], -1)
        return layers.flip(layout.flipped).permute(3, *layout.axes)

    def losses(rng: np.random.Generator, done: float) -> Iterator[Tensor]:
        # Otherwise the network learns to rely on what else is in its batch, which a scan does not have.
        network.train(done < _SHARE_WITH_BATCH_STATISTICS)
        while True:
            image, *masks = torch.stack([patch(rng) for _ in range(count)]).split(1, 1)
            inputs = image.transpose(1, 2).flatten(0, 1) if flat else image
            with hardware.autocast(training=True):
                output = network(inputs.to(memory_format=memory, copy=True))
            yield lesion_loss((output[:, 1].float() - output[:, 0].float()).reshape(image.shape), *masks)

    return Lesson("detector", network, muon_and_adamw(network, rate, hardware), losses)


def lesion_loss(logits: Tensor, lesion: Tensor, unsure: Tensor, weight: Tensor) -> Tensor:
    """Add four costs: of each voxel, of the overlap in each block, of each missed lesion, and of each false peak.

    Blocks have their own Dice, so that a large lesion hides no small one.
    """
    truth, sure = (2 * lesion - 0.5).clamp(0, 1), (1 - unsure).maximum(lesion).clamp(0, 1)  # edges were blurred
    voxels = functional.binary_cross_entropy_with_logits(logits, truth, sure)
    found = logits.sigmoid() * sure
    both, drawn, true = (_blocks(each, 32).sum((3, 5, 7)) for each in (found * truth, found**2, truth**2))
    overlap = (1 - (2 * both + 8) / (drawn + true + 8)).sum()
    # A lesion is charged by its peaks, since a charge on its uncertain edge would enlarge it.
    peaks = _blocks((logits + 12) * (truth > 0.5), 4).amax((3, 5, 7)) - 12
    missed = (functional.softplus(-peaks) * _blocks(weight * (truth > 0.5), 4).sum((3, 5, 7))).sum()
    empty = functional.max_pool3d(_blocks(lesion + unsure, 4).amax((3, 5, 7)), 3, 1, 1) < 0.05
    costs = _blocks(functional.softplus(logits), 4).amax((3, 5, 7)) * empty
    false = _blocks(costs, 2).amax((3, 5, 7)).sum()
    return 10 * voxels + (0.2 * overlap + 0.3 * missed + 0.1 * false) * 64**3 / logits.numel()


def _blocks(values: Tensor, side: int) -> Tensor:
    """Split each axis of a batch of volumes in two: the blocks, and the voxels within one. Zeros fill the last ones."""
    padded = functional.pad(values, [extra for length in values.shape[:1:-1] for extra in (0, -length % side)])
    return padded.unflatten(4, (-1, side)).unflatten(3, (-1, side)).unflatten(2, (-1, side))
