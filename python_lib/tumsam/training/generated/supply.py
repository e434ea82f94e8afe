"""Keep a network supplied with scenes.

A scene takes thousands of small operations, which a graphics card runs no faster than a few of the processor's cores.
So for a card, those cores make the scenes, and the card keeps each for a while and shows it through several scanners.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from tumsam.batch.processes import usable_cores
from tumsam.networks.arrays import Shape
from tumsam.networks.kernels.memory import reusing_memory
from tumsam.training.generated.generator import Generator, mixed
from tumsam.training.generated.scene import Scene
from tumsam.training.generated.space import Space

_USES = 3  # of each scene
_MOST_WORKERS = 16
_KEPT_VOXELS = 1.5e8  # on the card, at ten bytes each


def supplied(generator: Generator, shape: Shape, device: torch.device) -> Iterator[Scene]:
    """Yield unfinished scenes on a device without end, from other processes that run a generator on the CPU."""
    workers = int(np.clip(usable_cores() - 1, 1, _MOST_WORKERS))
    scenes, rng = _Scenes(generator, shape), np.random.default_rng(torch.initial_seed())
    made = iter(DataLoader(scenes, None, num_workers=workers, pin_memory=device.type == "cuda", in_order=False))

    def of_one_scene() -> list[Any]:
        number, slices, layers = next(made)
        return [(generator.cases[number], slices, layers.to(device, non_blocking=True))] * _USES

    for case, slices, layers in mixed(of_one_scene, rng, _KEPT_VOXELS / np.prod(shape)):
        layers = layers.flip(-1) if rng.random() < 0.5 else layers  # left for right
        image, inside, lesion, unsure, weight = layers.float()
        yield Scene(case, Space(shape, case.spacing_mm, device), image, inside, lesion, unsure, weight, slices)


class _Scenes(IterableDataset[Any]):
    def __init__(self, generator: Generator, shape: Shape) -> None:
        self._generator, self._shape = generator, shape

    def __iter__(self) -> Iterator[Any]:
        rng = np.random.default_rng(torch.initial_seed())  # each worker has its own
        with reusing_memory():
            while True:
                scene = self._generator.patch(self._shape, rng)
                layers = torch.stack([scene.image, scene.inside, scene.lesion, scene.unsure, scene.weight])
                yield self._generator.cases.index(scene.case), scene.new_slices, layers.half()
