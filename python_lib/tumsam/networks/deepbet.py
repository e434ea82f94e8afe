"""Find the brain with deepbet."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from deepbet import BrainExtraction
from deepbet.utils import DATA_PATH, keep_largest_connected_component, normalize
from torch.nn import functional

from tumsam.errors import TumSamError
from tumsam.models.entry import Entry, sha256
from tumsam.networks.arrays import Shape, on_device, resized, shape_at, without_holes
from tumsam.networks.device import Hardware
from tumsam.networks.protocols import NO_BRAIN, STRIP_MARGIN_MM
from tumsam.progress import Progress, silent

_BOX_SHAPE, _BRAIN_SHAPE, _BOX_MARGIN, _DARK_AND_BRIGHT = (128,) * 3, (256,) * 3, 0.1, (0.005, 0.995)  # deepbet's own


class Deepbet:
    """Follows deepbet's own steps, but keeps the head on the device. Only masks leave it, to be split into parts."""

    def __init__(self, entry: Entry, hardware: Hardware, progress: Progress = silent) -> None:
        paths = [Path(DATA_PATH) / "models" / name for name in ("model.pt", "bbox_model.pt")]
        self.checksums = {path.name: sha256(path) for path in paths}
        self._device = torch.device("cpu") if hardware.device.type == "mps" else hardware.device
        self._dtype = torch.bfloat16 if hardware.dtype == torch.bfloat16 else torch.float32
        # PyTorch deprecates this format, and on Windows cannot open such a file itself if its path is not ASCII.
        with warnings.catch_warnings(action="ignore"), paths[0].open("rb") as model, paths[1].open("rb") as box_model:
            self._deepbet = BrainExtraction(True, model, box_model)
        self._deepbet.model.to(self._device, self._dtype)  # autocast does not reach into a traced network
        self._deepbet.bbox_model.to(self._device)

    @torch.no_grad()
    @torch.jit.optimized_execution(False)  # or the second scan would wait for a compiler
    def brain_mask(self, head: np.ndarray, spacing_mm: Sequence[float], progress: Progress) -> np.ndarray:
        # deepbet samples nearest neighbours, so it gets an even 1 mm grid. Its axes run right, anterior, superior.
        even = resized(on_device(head, self._device), shape_at(head.shape, spacing_mm, (1, 1, 1)))
        try:
            brain = self._brain_in(even.nan_to_num().flip(1, 2).permute(2, 1, 0).contiguous())
        except (AssertionError, ValueError) as error:
            raise TumSamError(NO_BRAIN) from error
        return (resized(_widened(brain.permute(2, 1, 0).flip(1, 2)).float(), head.shape) > 0.5).cpu().numpy()

    def _brain_in(self, head: torch.Tensor) -> torch.Tensor:
        small, brain = _nearest(head, _BOX_SHAPE), torch.zeros_like(head, dtype=torch.bool)
        levels = small.quantile(small.new_tensor(_DARK_AND_BRIGHT))
        rough = _largest_part(self._deepbet.bbox_model(normalize(small, *levels)[None, None])[0, 1])
        box = self._deepbet.get_bbox_with_margin(on_device(rough, None), head.shape, _BOX_MARGIN)
        image = normalize(_nearest(head[box], _BRAIN_SHAPE), *levels).to(self._dtype)
        found = _largest_part(_nearest(self._deepbet.model(image[None, None])[0, 1], head[box].shape))
        brain[box] = torch.from_numpy(without_holes(found)).to(head.device)
        return brain


def _nearest(values: torch.Tensor, shape: Shape) -> torch.Tensor:
    return functional.interpolate(values[None, None], shape, mode="nearest-exact")[0, 0]


def _largest_part(probability: torch.Tensor) -> np.ndarray:
    return keep_largest_connected_component((probability > 0.5).cpu().numpy())


def _widened(mask: torch.Tensor) -> torch.Tensor:
    """Add the margin to a mask of 1 mm voxels."""
    reach = int(STRIP_MARGIN_MM)
    padded, wide = functional.pad(mask.contiguous(), (reach,) * 6), mask.new_zeros(mask.shape)
    for corner in np.argwhere(np.linalg.norm(np.indices((2 * reach + 1,) * 3) - reach, axis=0) <= STRIP_MARGIN_MM):
        wide |= padded[*map(slice, corner, corner + mask.shape)]
    return wide
