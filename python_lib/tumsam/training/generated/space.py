"""A grid of voxels on the training's device, with the noise and the filters that scenes are made from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tumsam.networks.arrays import Shape, along_axis
from tumsam.training.data.cases import Slices

TRACE_STEP_MM = 0.6  # between the points of a path


@dataclass(frozen=True)
class Space:
    """Its filters act on the last three axes of a tensor. Noise comes from PyTorch's own random numbers."""

    shape: Shape
    spacing_mm: Sequence[float]
    device: torch.device

    def places_mm(self) -> Tensor:
        """Give each voxel's offset from the middle, along a last axis."""
        return torch.stack(torch.meshgrid(*self._lines_mm(), indexing="ij"), -1)

    def noise(self, cell_mm: float) -> Tensor:
        """Give smooth noise of unit variance, whose blobs are about `cell_mm` wide."""
        bases = [_noise_basis(*side, cell_mm, self.device) for side in zip(self.shape, self.spacing_mm, strict=True)]
        return _along_axes(bases, torch.randn([basis.shape[1] for basis in bases], device=self.device))

    def blurred(self, values: Tensor, sigma_mm: float) -> Tensor:
        sides = zip(self.shape, self.spacing_mm, strict=True)
        return _along_axes((_blur(*side, sigma_mm, self.device) for side in sides), values)

    def traced(self, points_mm: np.ndarray, sigma_mm: float) -> Tensor:
        """Draw tubes along paths, with a value of 1 on their axes. Points are offsets from the middle."""
        points = torch.from_numpy(points_mm.T).float().to(self.device)
        z, y, x = (_bell((line[:, None] - at) / sigma_mm) for line, at in zip(self._lines_mm(), points, strict=True))
        return (z[:, None] * y) @ x.T * (TRACE_STEP_MM / (sigma_mm * (2 * np.pi) ** 0.5))

    def drawn_from(self, chances: Tensor, count: int) -> np.ndarray:
        """Draw voxels at random, each as often as its chance says."""
        total = chances.flatten().cumsum(0)
        drawn = torch.searchsorted(total, total[-1] * torch.rand(count, device=self.device)).cpu().numpy()
        return np.transpose(np.unravel_index(drawn, self.shape))

    def sliced(self, values: Tensor, slices: Slices | None, rng: np.random.Generator) -> Tensor:
        """Give the values as if they were acquired in thick slices, perhaps with gaps, and resampled to this grid."""
        if not slices:
            return values
        step, voxels = max(slices.step_mm / self.spacing_mm[slices.axis], 1), np.arange(self.shape[slices.axis])
        offsets = voxels - (np.arange(-2, len(voxels) / step + 2)[:, None] + rng.random()) * step
        profile = np.clip(step * rng.choice((0.8, 1)) / 2 + 0.5 - np.abs(offsets), 0, 1)
        far = np.abs(offsets.T / step)
        cubic = np.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, 0.5 * (1 - far) * (2 - far) ** 2 * (far < 2))
        matrix = rng.choice([cubic, np.maximum(1 - far, 0), far <= 0.5], p=(0.65, 0.27, 0.08)) @ profile
        matrix /= matrix.sum(1, keepdims=True).clip(1e-3)
        return along_axis(torch.from_numpy(matrix).float(), values, values.ndim - 3 + slices.axis)

    def height_mm(self, mask: Tensor, reach_mm: float) -> Tensor:
        """Estimate how far each voxel lies outside a mask, up to about `reach_mm`."""
        share = self.blurred(mask, reach_mm / 3).clamp(1e-4, 1 - 1e-4)
        return reach_mm / 3 * 2**0.5 * torch.erfinv(1 - 2 * share)

    def to_sheet_mm(self, cell_mm: float) -> Tensor:
        """Give the distance to a winding sheet, on which some noise is zero. Two such sheets meet in tubes."""
        field = self.noise(cell_mm)
        slopes = torch.stack(torch.gradient(field, spacing=list(self.spacing_mm)))
        return field * (slopes.square().sum(0) + 1e-6).rsqrt()

    def _lines_mm(self) -> list[Tensor]:
        return [_line_mm(*side, self.device) for side in zip(self.shape, self.spacing_mm, strict=True)]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@lru_cache
def _line_mm(length: int, step_mm: float, device: torch.device) -> Tensor:
    return (torch.arange(length, device=device) - (length - 1) / 2) * step_mm


@lru_cache
def _noise_basis(length: int, step_mm: float, cell_mm: float, device: torch.device) -> Tensor:
    knots = torch.arange(-1, length * step_mm / cell_mm + 2, device=device) * cell_mm - length * step_mm / 2
    basis = _bell((_line_mm(length, step_mm, device)[:, None] - knots) / (0.65 * cell_mm))
    return basis / basis.norm(dim=1, keepdim=True)


@lru_cache
def _blur(length: int, step_mm: float, sigma_mm: float, device: torch.device) -> Tensor:
    line = _line_mm(length, step_mm, device)
    bell = _bell((line[:, None] - line) / sigma_mm)
    return bell / bell.sum(1, keepdim=True)


def _bell(sigmas: Tensor) -> Tensor:
    """Give a Gaussian without its far tail, whose subnormal numbers would be slow on a CPU."""
    return (-0.5 * sigmas.clamp(-5, 5) ** 2).exp() * (sigmas.abs() < 5)


def _along_axes(matrices: Iterable[Tensor], values: Tensor) -> Tensor:
    for axis, matrix in enumerate(matrices, values.ndim - 3):
        values = along_axis(matrix, values, axis)
    return values
