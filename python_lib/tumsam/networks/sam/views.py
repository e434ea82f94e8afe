"""What the refiner is shown: a box for each lesion on each axial slice, and the picture that goes with it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tumsam.boxes import widen
from tumsam.imaging import bounding_box
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Region, Shape

_WHOLE_SLICE_PX = 1024
_ZOOM = 4  # SAM's masks have a quarter of its input's resolution, so at this zoom they have the scan's
_IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@dataclass(frozen=True)
class Prompt:
    lesion: int
    slice: int
    box: Region  # rows and columns, margin included


@dataclass(frozen=True)
class View:
    """A square of one slice, which may reach beyond its edges, and the prompts that share its encoding."""

    slice: int
    top: int
    left: int
    side: int
    input_px: int
    prompts: tuple[Prompt, ...]

    def cut(self, planes: np.ndarray) -> np.ndarray:
        """This square of the last two axes."""
        square = np.zeros((*planes.shape[:-2], self.side, self.side), np.float32)
        rows, columns = (
            slice(max(0, start), min(start + self.side, length))
            for start, length in zip((self.top, self.left), planes.shape[-2:], strict=True)
        )
        own_rows, own_columns = self.local((rows, columns))
        square[..., own_rows, own_columns] = planes[..., rows, columns]
        return square

    def local(self, box: Region) -> Region:
        rows, columns = box
        return (
            slice(rows.start - self.top, rows.stop - self.top),
            slice(columns.start - self.left, columns.stop - self.left),
        )

    def boxes_px(self) -> torch.Tensor:
        local = (self.local(prompt.box) for prompt in self.prompts)
        corners = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in local]
        return torch.tensor(corners) * (self.input_px / self.side)


def slice_prompts(lesion: int, probability: Patch, entry: RefinerEntry) -> Iterator[Prompt]:
    """Yield the lesion's box on each of its slices. Slices beyond its ends take the nearest box."""
    first, top, left = (part.start for part in probability.region)
    boxes = {}
    for index, plane in enumerate(probability.values > 0.5, first):
        if plane.any():
            rows, columns = bounding_box(plane)
            tight = slice(rows.start + top, rows.stop + top), slice(columns.start + left, columns.stop + left)
            boxes[index] = widen(tight, (entry.margin_px,) * 2, probability.grid[1:])
    if boxes:
        low, high = min(boxes), max(boxes)
        for index in range(max(0, low - entry.extra_slices), min(high + entry.extra_slices + 1, probability.grid[0])):
            if box := boxes.get(min(max(index, low), high)):
                yield Prompt(lesion, index, box)


def views_for(prompts: Sequence[Prompt], shape: Shape, entry: RefinerEntry) -> list[View]:
    if entry.mode == "crops":
        return [_crop_view(prompt, entry.crop_px) for prompt in prompts]
    on_slice = defaultdict(list)
    for prompt in prompts:
        on_slice[prompt.slice].append(prompt)
    side = max(_WHOLE_SLICE_PX // _ZOOM, *shape[1:])
    top, left = ((length - side) // 2 for length in shape[1:])
    return [View(index, top, left, side, _WHOLE_SLICE_PX, tuple(shared)) for index, shared in on_slice.items()]


def _crop_view(prompt: Prompt, sizes_px: Sequence[int]) -> View:
    needed = round(1.2 * max(part.stop - part.start for part in prompt.box)) + 6
    input_px = next((size for size in sizes_px if size >= _ZOOM * needed), sizes_px[-1])
    side = max(needed, input_px // _ZOOM)
    top, left = ((part.start + part.stop - side) // 2 for part in prompt.box)
    return View(prompt.slice, top, left, side, input_px, (prompt,))


def brightness(z_scores: np.ndarray, inside: np.ndarray, entry: RefinerEntry) -> np.ndarray:
    """The volume on the scale that the refiner's weights know, with 0 outside the brain."""
    if entry.normalisation == "z-score":
        return z_scores.clip(-3, 8) / 2.5
    black, white = np.percentile(z_scores[inside], (0.5, 99.5)).tolist()
    scaled = ((z_scores - black) / max(white - black, 1e-6)).clip(0, 1) * inside
    if entry.normalisation == "medsam":
        scaled /= np.maximum(scaled.max(axis=(1, 2), keepdims=True), 1e-6)
    return scaled


def picture(volume: np.ndarray, view: View, entry: RefinerEntry, device: torch.device | None = None) -> torch.Tensor:
    """The encoder's input, from the volume that `brightness` gave."""
    slices = np.clip(view.slice + np.array([-1, 0, 1]) * entry.neighbours, 0, len(volume) - 1)
    square = torch.from_numpy(view.cut(volume[slices])).to(device)
    image = functional.interpolate(square[None], view.input_px, mode="bicubic")[0]
    if entry.normalisation == "z-score":
        return image
    image = image.clamp(0, 1)
    return as_photograph(image) if entry.normalisation == "sam" else image


def as_photograph(image: torch.Tensor) -> torch.Tensor:
    """From 0 to 1, to three channels on ImageNet's scale."""
    mean, deviation = _IMAGENET.to(image.device)
    return (image - mean) / deviation
