"""Run an nnU-Net v2 model on a volume."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import SimpleITK as sitk
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from tumsam.imaging import bounding_box
from tumsam.imaging.hounsfield import CT_RANGE_HU
from tumsam.models.entry import MaskingEntry
from tumsam.networks.arrays import ORIENTATION, Volume, axes_between, on_device, reorient, shape_at, without_holes
from tumsam.networks.device import Hardware
from tumsam.networks.kernels.unet_layers import DecoderInSlabs, streamline
from tumsam.networks.nnunet.lesion_labels import lesion_channels
from tumsam.networks.nnunet.load import Stage, load_nnunet, orientation_of
from tumsam.networks.nnunet.resampling import resample
from tumsam.networks.protocols import STRIP_MARGIN_MM
from tumsam.networks.tiling import Tiling, mirrored_round, tiled_logits
from tumsam.progress import Progress, silent

_WORTH_MIRRORING = 0.02  # the least probability of lesion in a tile
_MAY_RISE_TO_A_HALF = 0.1  # in the mean with its mirror images


class Nnunet:
    def __init__(self, entry: MaskingEntry, hardware: Hardware, progress: Progress = silent) -> None:
        self.entry, self._hardware = entry, hardware
        self._stages, self.checksums = load_nnunet(entry)
        labels = self._stages[-1].labels
        wanted = labels.foreground_labels if entry.kind == "stripper" else entry.labels
        self._channels = lesion_channels(labels, wanted, entry.name)
        self.orientation = orientation_of(entry, self._stages[-1])
        for stage in self._stages:
            for network in stage.networks:
                if entry.largest_tile and hardware.device.type == "cpu":
                    network.decoder = DecoderInSlabs(network.decoder)
                streamline(network, hardware)

    def probability(self, volume: Volume, progress: Progress) -> np.ndarray:
        return self._turned_back(self._of_lesion(self._logits(self._turned(volume), progress)[None])[0])

    def mask(self, source: Volume, progress: Progress) -> np.ndarray:
        """Give the mask on the source's own grid, as nnU-Net exports it."""
        volume, stage = self._turned(source), self._stages[-1]
        grids = volume.shape, _grid(volume, stage)[1], volume.spacing_mm
        logits = resample(stage.configuration, "probabilities", self._logits(volume, progress), *grids)
        return self._turned_back(self._of_lesion(logits[None])[0]) > 0.5

    def _turned(self, source: Volume) -> Volume:
        axes = self._stages[-1].plans.transpose_forward
        values, inside = (
            reorient(each, ORIENTATION, self.orientation).transpose(axes) for each in (source.values, source.inside)
        )
        order, _ = axes_between(ORIENTATION, self.orientation)
        return Volume(values, inside, tuple(source.spacing_mm[order[axis]] for axis in axes))

    def _turned_back(self, probability: torch.Tensor) -> np.ndarray:
        values = probability.cpu().numpy().transpose(np.argsort(self._stages[-1].plans.transpose_forward))
        return reorient(values, self.orientation)

    def _logits(self, volume: Volume, progress: Progress) -> torch.Tensor:
        earlier = None
        for stage in self._stages:
            logits = self._tiled(stage, _network_input(volume, stage, earlier, self._hardware.device), progress)
            earlier = stage, logits
        return logits

    def _of_lesion(self, logits: torch.Tensor) -> torch.Tensor:
        """Turn a batch of logits into probabilities of the wanted labels."""
        if self._stages[-1].labels.has_regions:
            return reduce(torch.maximum, (logits[:, channel] for channel in self._channels)).sigmoid()
        probabilities = logits.softmax(1)
        return reduce(torch.add, (probabilities[:, channel] for channel in self._channels))

    def _tiled(self, stage: Stage, image: torch.Tensor, progress: Progress) -> torch.Tensor:
        def has_finding(logits: torch.Tensor) -> torch.Tensor:
            return self._of_lesion(logits).flatten(1).amax(1) > _WORTH_MIRRORING

        mirror_axes = stage.mirror_axes if self.entry.mirror_axes is None else self.entry.mirror_axes
        tiling = Tiling(tuple(stage.configuration.patch_size), 0.5, mirror_axes, stage.is_v1)
        if not self.entry.largest_tile:
            return tiled_logits(stage.networks, image, tiling, self._hardware, progress, has_finding)
        unit = np.prod(stage.configuration.pool_op_kernel_sizes, axis=0)
        tiling = replace(tiling, size=self.entry.largest_tile, step=0.75).covering(image.shape[1:], unit)
        logits = tiled_logits(stage.networks, image, tiling, self._hardware, progress)
        findings = self._of_lesion(logits[None])[0] > min(self.entry.least_peak, _MAY_RISE_TO_A_HALF)
        return mirrored_round(findings, logits, stage.networks, image, tiling, unit, self._hardware)


class NnunetStripper(Nnunet):
    def brain_mask(self, head: np.ndarray, spacing_mm: Sequence[float], progress: Progress) -> np.ndarray:
        box, mask = bounding_box(head), np.zeros(head.shape, bool)
        volume = Volume(head[box], without_holes(head[box] != 0), tuple(spacing_mm))
        mask[box] = self.mask(volume, lambda stage, done=0, total=0: progress("Finding the brain", done, total))
        return with_margin(mask, spacing_mm)


def with_margin(mask: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Widen a brain's mask and fill its holes, since one may be the core of a lesion."""
    reach = [round(STRIP_MARGIN_MM / step) for step in reversed(spacing_mm)]
    return without_holes(sitk.GetArrayFromImage(sitk.BinaryDilate(sitk.GetImageFromArray(mask.view("u1")), reach)) > 0)


def _grid(volume: Volume, stage: Stage) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The shape and spacing that a stage works at. A 2-D network keeps the scan's slices."""
    spacing_mm = (volume.spacing_mm[0], *stage.configuration.spacing)[-3:]
    return shape_at(volume.shape, volume.spacing_mm, spacing_mm), spacing_mm


def normalisation(
    plans: PlansManager, configuration: ConfigurationManager, scan: torch.Tensor, inside: torch.Tensor
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Give the function that scales this scan, or any part of it with its mask, as a network expects."""
    scheme, masked = configuration.normalization_schemes[0], configuration.use_mask_for_norm[0]
    if scheme == "CTNormalization":
        own = plans.foreground_intensity_properties_per_channel["0"]
        # A network may have learnt from the lung benchmark's scale of 0 to 1.
        zero, one = CT_RANGE_HU if own["percentile_00_5"] >= 0 and own["percentile_99_5"] <= 1 else (0, 1)
        low, high, mean = (zero + own[key] * (one - zero) for key in ("percentile_00_5", "percentile_99_5", "mean"))
        return lambda values, mask: (values.clip(low, high) - mean) / (own["std"] * (one - zero)) * mask
    if scheme == "RescaleTo01Normalization":
        centre, unit, masked = scan.min(), scan.max() - scan.min(), False
    else:
        counted = inside if masked else torch.ones_like(scan)
        centre = (scan * counted).sum() / counted.sum()
        unit = (((scan - centre) * counted).square().sum() / counted.sum()).sqrt()
    return lambda values, mask: (values - centre) / unit * (mask if masked else 1)


def _network_input(
    volume: Volume, stage: Stage, earlier: tuple[Stage, torch.Tensor] | None, device: torch.device
) -> torch.Tensor:
    configuration, (shape, spacing_mm) = stage.configuration, _grid(volume, stage)
    masked, grids = configuration.use_mask_for_norm[0], (shape, volume.spacing_mm, spacing_mm)
    values, inside = on_device(volume.values[None], device), volume.inside
    if stage.is_v1 and shape != volume.shape:  # it resamples first, and normalises afterwards
        values = resample(configuration, "data", values, *grids)
        if masked:
            inside = configuration.resampling_fn_seg(inside[None].astype(np.int8) - 1, *grids)[0] >= 0
    mask = on_device(inside, device)
    image = normalisation(stage.plans, configuration, values, mask)(values, mask)
    channels = resample(configuration, "data", image, *grids)
    if earlier:
        first, logits = earlier
        logits = resample(first.configuration, "probabilities", logits, shape, _grid(volume, first)[1], spacing_mm)
        labels = torch.as_tensor(first.labels.convert_logits_to_segmentation(logits), device=device)
        channels = torch.cat([channels, torch.stack([labels == label for label in stage.labels.foreground_labels])])
    return channels
