"""nnU-Net's sliding window, without the passes that cannot change a contour."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from scipy import ndimage
from torch.nn import functional

from tumsam.boxes import clipped, relative, whole_box, widen
from tumsam.networks.arrays import Region
from tumsam.networks.device import Hardware
from tumsam.progress import Progress, silent

_VOXELS_PER_GPU_BATCH = 2 * 128**3  # a full-size network keeps about 0.5 kB for each, in 16 bits
_CELL, _CONTEXT = 4, 12  # voxels: findings are located by cells, and shown with at least so much round those


@dataclass(frozen=True)
class Tiling:
    size: tuple[int, ...]  # two lengths for a 2-D network
    step: float
    mirror_axes: tuple[int, ...]
    average_probabilities: bool = False  # as nnU-Net v1 does; v2 averages logits

    @property
    def flips(self) -> list[tuple[int, ...]]:
        counts = range(1, len(self.mirror_axes) + 1)
        return [axes for count in counts for axes in itertools.combinations(self.mirror_axes, count)]

    def covering(self, shape: Sequence[int], unit: Sequence[int]) -> "Tiling":
        """Shrink the tiles to an array that is smaller than they are. Their sides stay multiples of `unit`."""
        whole = np.ceil(np.divide(shape, unit)).astype(int) * unit
        return replace(self, size=tuple(np.minimum(whole, self.size).tolist()))


@torch.inference_mode()
def tiled_logits(
    networks: Sequence[torch.nn.Module],
    image: torch.Tensor,
    tiling: Tiling,
    hardware: Hardware,
    progress: Progress,
    has_finding: Callable[[torch.Tensor], torch.Tensor] | None = None,
) -> torch.Tensor:
    """Give the mean logits of all networks. `image` and the result have channels first, and are on the device.

    `has_finding` flags some of a batch of logits. Only those tiles' logits are averaged with their mirror images'.
    """
    flat = len(tiling.size) == 2
    size = (1, *tiling.size) if flat else tiling.size
    lacking = np.maximum(np.subtract(size, image.shape[1:]), 0)
    padding = [side for extra in lacking[::-1].tolist() for side in (extra // 2, extra - extra // 2)]
    volume = functional.pad(image, padding)
    steps = compute_steps_for_sliding_window(volume.shape[-len(tiling.size) :], tiling.size, tiling.step)
    corners = itertools.product(*([range(volume.shape[1])] if flat else []), *steps)
    tiles = [tuple(slice(at, at + length) for at, length in zip(corner, size, strict=True)) for corner in corners]
    flips = [[axis + 2 for axis in axes] for axes in tiling.flips]

    def predict(inputs: torch.Tensor) -> torch.Tensor:
        with hardware.autocast():
            folds = (network(inputs).float().contiguous() for network in networks)
            answers = (logits.softmax(1) if tiling.average_probabilities else logits for logits in folds)
            return reduce(torch.Tensor.add_, answers).div_(len(networks))

    def as_logits(mean: torch.Tensor) -> torch.Tensor:
        return mean.log() if tiling.average_probabilities else mean

    def run(batch: Sequence[Region]) -> list[torch.Tensor]:
        inputs = torch.stack([volume[:, *tile] for tile in batch])
        inputs = inputs[:, :, 0] if flat else inputs
        logits = predict(inputs)
        # The only place where the device is waited for.
        flags = has_finding(as_logits(logits)).tolist() if has_finding and flips else []
        if found := [place for place, flag in enumerate(flags) if flag]:
            inputs = torch.stack([inputs[place] for place in found])
            mirrored = reduce(torch.Tensor.add_, (predict(inputs.flip(axes)).flip(axes) for axes in flips))
            for place, others in zip(found, mirrored, strict=True):
                logits[place].add_(others).div_(len(flips) + 1)
        return list(logits.reshape(len(batch), -1, *size))

    weight, total, weights = _gaussian(size, image.device), None, image.new_zeros(volume.shape[1:])
    batch_size = 1 if hardware.device.type == "cpu" else _VOXELS_PER_GPU_BATCH // int(np.prod(size))
    progress("Detecting lesions", 0, len(tiles))
    for done, (tile, logits) in enumerate(hardware.in_batches(run, tiles, batch_size), 1):
        total = image.new_zeros(len(logits), *weights.shape) if total is None else total
        total[:, *tile].add_(logits * weight)
        weights[tile].add_(weight)
        progress("Detecting lesions", done, len(tiles))
    assert total is not None
    unpadded = (slice(extra // 2, extra // 2 + length) for extra, length in zip(lacking, image.shape[1:], strict=True))
    return as_logits(total.div_(weights))[:, *unpadded]


@torch.inference_mode()
def mirrored_round(
    findings: torch.Tensor,
    logits: torch.Tensor,
    networks: Sequence[torch.nn.Module],
    image: torch.Tensor,
    tiling: Tiling,
    unit: Sequence[int],
    hardware: Hardware,
) -> torch.Tensor:
    """Average the logits with those of the mirrored image, round the voxels that `findings` marks.

    That suits a network whose answer at one place does not depend on the whole tile.
    """
    cells = functional.max_pool3d(findings[None].float(), _CELL, ceil_mode=True)[0].cpu().numpy() > 0
    parts, shape = ndimage.label(ndimage.maximum_filter(cells, 3))[0], findings.shape
    cores = [
        clipped([slice(side.start * _CELL, side.stop * _CELL) for side in box], shape)
        for box in ndimage.find_objects(parts)
    ]
    crops = [_crop_round(core, unit, shape) for core in cores]
    if sum(findings[crop].numel() for crop in crops) > findings.numel():
        cores = crops = [whole_box(shape)]
    mean = logits.clone()
    for core, crop in zip(cores, crops, strict=True):
        plain, total = tiling.covering(findings[crop].shape, unit), logits[:, *crop]
        for axes in ([axis + 1 for axis in flip] for flip in tiling.flips):
            total = total + tiled_logits(networks, image[:, *crop].flip(axes), plain, hardware, silent).flip(axes)
        mean[:, *core] = total[:, *relative(core, crop)] / (len(tiling.flips) + 1)
    return mean


def _crop_round(core: Region, unit: Sequence[int], shape: Sequence[int]) -> Region:
    lengths = np.array([side.stop - side.start for side in core])
    return widen(core, _CONTEXT + (-(lengths + 2 * _CONTEXT) % unit) // 2, shape)


def _gaussian(size: Sequence[int], device: torch.device) -> torch.Tensor:
    """nnU-Net's weighting of a tile, as a product of three curves, which is much quicker than its filter."""
    offsets = ((torch.arange(length, device=device) - length // 2) / (length / 8) for length in size)
    z, y, x = (torch.exp(-0.5 * offset**2) for offset in offsets)
    return z[:, None, None] * y[:, None] * x
