"""Redraw lesions with SAM, slice by slice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tumsam.boxes import widen
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Volume
from tumsam.networks.device import Hardware
from tumsam.networks.protocols import Redrawn
from tumsam.networks.sam.forward import PATCH_PX, decode, encode
from tumsam.networks.sam.load import load_sam
from tumsam.networks.sam.views import Prompt, View, brightness, picture, slice_prompts, views_for
from tumsam.progress import Progress, silent

_TOKENS_PER_BATCH = {"cpu": 1200, "mps": 8192, "cuda": 16384}
# Not cuDNN's, which the newest cards prefer: it compiles again for each new number of slices.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_BOXES_PER_BATCH = 16  # on a whole slice, each needs its own copy of a large embedding
_FEWEST_VOXELS = 5  # a smaller speck has no outline to redraw
_STEADY_PX, _STEADY_DICE = 250, 0.85  # a slice this large, and this like both neighbours, need not be redrawn
_THIN_SLICE_MM = 2
_REACH_PX = 3  # how far beyond its box a contour may go


class SamRefiner:
    def __init__(self, entry: RefinerEntry, hardware: Hardware, progress: Progress = silent) -> None:
        self._hardware = hardware
        self._sam, self.checksums = load_sam(entry, progress)
        for layer in self._sam.image_encoder.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(hardware.dtype)
        self._sam.to(hardware.device)

    def refine(
        self, z_scores: Volume, lesions: Sequence[Patch], entry: RefinerEntry, progress: Progress
    ) -> dict[int, Redrawn]:
        voxels = [int(np.count_nonzero(lesion.values > 0.5)) for lesion in lesions]
        places = [place for place, count in enumerate(voxels) if count >= _FEWEST_VOXELS]
        prompts = [prompt for place in places for prompt in slice_prompts(place, lesions[place], entry)]
        may_skip = entry.mode == "crops" and z_scores.spacing_mm[0] <= _THIN_SLICE_MM
        between = {place: _steady_slices(lesions[place]) if may_skip else [] for place in places}
        prompts = [prompt for prompt in prompts if prompt.slice not in between[prompt.lesion]]
        views = sorted(views_for(prompts, z_scores.shape, entry), key=attrgetter("input_px"))
        scaled = brightness(z_scores.values, z_scores.inside, entry)
        drawn: dict[int, list[tuple[Prompt, Patch]]] = defaultdict(list)
        done = 0
        progress("Refining contours", done, len(views))
        for _, alike in groupby(views, attrgetter("input_px")):
            for view, logits in self.logits(scaled, list(alike), entry):
                planes = functional.interpolate(logits[:, None], view.side, mode="bilinear")[:, 0].sigmoid().numpy()
                for prompt, plane in zip(view.prompts, planes, strict=True):
                    reach = widen(prompt.box, (_REACH_PX,) * 2, z_scores.shape[1:])
                    region = (slice(view.slice, view.slice + 1), *reach)
                    drawn[prompt.lesion].append((prompt, Patch(plane[view.local(reach)][None], region, z_scores.shape)))
                done += 1
                progress("Refining contours", done, len(views))
        return {place: _stacked(slices, lesions[place], between[place]) for place, slices in drawn.items()}

    def logits(
        self, scaled: np.ndarray, views: Sequence[View], entry: RefinerEntry
    ) -> Iterator[tuple[View, torch.Tensor]]:
        """Yield a plane for each prompt of each view. The views have one size, and `scaled` is from `brightness`."""
        size = _TOKENS_PER_BATCH[self._hardware.device.type] // (views[0].input_px // PATCH_PX) ** 2
        yield from self._hardware.in_batches(partial(self._run, scaled, entry), views, size)

    @torch.inference_mode()
    def _run(self, scaled: np.ndarray, entry: RefinerEntry, views: Sequence[View]) -> Sequence[torch.Tensor]:
        sam, device = self._sam, self._hardware.device
        images = torch.stack([picture(scaled, view, entry, device) for view in views])
        with self._hardware.autocast(), sdpa_kernel(_ATTENTION):
            embeddings = encode(sam, images)
        counts = [len(view.prompts) for view in views]
        owners = torch.arange(len(views)).repeat_interleave(torch.tensor(counts)).to(device)
        boxes = torch.cat([view.boxes_px() for view in views]).to(device)
        size = max(len(views), _BOXES_PER_BATCH)
        parts = zip(owners.split(size), boxes.split(size), strict=True)
        return torch.cat([decode(sam, embeddings[owner], part) for owner, part in parts]).cpu().split(counts)


def _steady_slices(lesion: Patch) -> list[int]:
    """List every other slice of the stretches in which a large lesion's outline changes slowly."""
    mask, steady = lesion.values > 0.5, list[int]()
    areas, shared = mask.sum((1, 2)), (mask[1:] & mask[:-1]).sum((1, 2))
    alike = 2 * shared >= _STEADY_DICE * (areas[1:] + areas[:-1])
    for index in np.flatnonzero(alike[1:] & alike[:-1] & (areas[1:-1] >= _STEADY_PX)) + lesion.region[0].start + 1:
        if index - 1 not in steady:
            steady.append(int(index))
    return steady


def _stacked(slices: Sequence[tuple[Prompt, Patch]], first: Patch, between: Sequence[int]) -> Redrawn:
    """Join a lesion's slices. One in between follows its two neighbours or, where they differ, the first contour."""
    drawn = Patch.total([patch for _, patch in slices])
    box_px = sum(np.prod([part.stop - part.start for part in prompt.box]) for prompt, _ in slices)
    share_of_boxes = float(np.count_nonzero(drawn.values > 0.5) / box_px)
    if between:
        region = Patch.total([drawn, first]).region
        drawn, before, own = drawn.within(region), first.within(region).values, np.subtract(between, region[0].start)
        drawn.values[own] = np.median([drawn.values[own - 1], drawn.values[own + 1], before[own]], axis=0)
    return Redrawn(drawn, share_of_boxes)
