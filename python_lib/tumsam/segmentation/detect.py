"""The probability of lesion in each voxel, by an nnU-Net v2 model."""

import numpy as np
import torch

from tumsam.models.entry import DetectorEntry
from tumsam.models.nnunet import Stage, load_nnunet
from tumsam.progress import Progress
from tumsam.segmentation.brain import ORIENTATION, Brain, Volume, reorient
from tumsam.segmentation.device import Hardware
from tumsam.segmentation.grid import shape_at
from tumsam.segmentation.lesion_labels import lesion_channels
from tumsam.segmentation.tiling import Tiling, tiled_logits

_WORTH_MIRRORING = 0.02  # the least probability of lesion in a tile


class Detector:
    def __init__(self, entry: DetectorEntry, hardware: Hardware, plain_trainer: bool = False) -> None:
        self.entry, self._hardware = entry, hardware
        self._stages, self.checksums = load_nnunet(entry, plain_trainer)
        labels = self._stages[-1].labels
        wanted = labels.foreground_labels if entry.kind == "stripper" else entry.labels
        self._channels = lesion_channels(labels, wanted, entry.name)
        # Most of nnU-Net's readers keep a file's axis order, and most training data is stored as LPS.
        reader = self._stages[-1].plans.plans.get("image_reader_writer", "")
        self.orientation = entry.orientation or ("RAS" if reader.endswith("WithReorient") else "LPS")
        for stage in self._stages:
            for network in stage.networks:
                network.to(hardware.device)

    def probability(self, brain: Brain, progress: Progress) -> np.ndarray:
        """On the model's own spacing, over the same box in space as the brain's arrays."""
        source = brain.working if self.entry.input_grid == "working" else brain.native
        return self._turned_back(self._of_lesion(self._logits(self._turned(source), progress)))

    def mask(self, source: Volume, progress: Progress) -> np.ndarray:
        """On the source's own grid, as nnU-Net exports it."""
        volume, stage = self._turned(source), self._stages[-1]
        logits = stage.configuration.resampling_fn_probabilities(
            self._logits(volume, progress), volume.shape, _grid(volume, stage)[1], volume.spacing_mm
        )
        return self._turned_back(self._of_lesion(torch.as_tensor(logits))) > 0.5

    def _turned(self, source: Volume) -> Volume:
        values, spacing_mm = reorient(source.values, source.spacing_mm, ORIENTATION, self.orientation)
        inside = reorient(source.inside.view(np.uint8), spacing_mm, ORIENTATION, self.orientation)[0].view(bool)
        axes = self._stages[-1].plans.transpose_forward
        return Volume(values.transpose(axes), inside.transpose(axes), tuple(spacing_mm[axis] for axis in axes))

    def _turned_back(self, probability: torch.Tensor) -> np.ndarray:
        values = probability.numpy().transpose(np.argsort(self._stages[-1].plans.transpose_forward))
        return reorient(values, (1, 1, 1), self.orientation, ORIENTATION)[0]

    def _logits(self, volume: Volume, progress: Progress) -> torch.Tensor:
        earlier = None
        for stage in self._stages:
            image, tiling = _network_input(volume, stage, earlier), self._tiling(stage, volume)
            logits = tiled_logits(stage.networks, image, tiling, self._hardware, progress)
            earlier = stage, logits
        return torch.from_numpy(logits)

    def _of_lesion(self, logits: torch.Tensor) -> torch.Tensor:
        if self._stages[-1].labels.has_regions:
            return logits[self._channels].amax(0).sigmoid()
        return logits.softmax(0)[self._channels].sum(0)

    def _tiling(self, stage: Stage, volume: Volume) -> Tiling:
        def has_finding(logits: torch.Tensor) -> bool:
            return bool(self._of_lesion(logits).max() > _WORTH_MIRRORING)

        size, step = tuple(stage.configuration.patch_size), 0.5
        if self.entry.largest_tile:
            unit = np.prod(stage.configuration.pool_op_kernel_sizes, axis=0)
            whole = np.ceil(np.divide(_grid(volume, stage)[0], unit)).astype(int) * unit
            size, step = tuple(np.clip(whole, size, self.entry.largest_tile).tolist()), 0.75
        mirror_axes = stage.mirror_axes if self.entry.mirror_axes is None else self.entry.mirror_axes
        return Tiling(size, step, mirror_axes, has_finding, average_probabilities=stage.is_v1)


def _grid(volume: Volume, stage: Stage) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The shape and spacing that a stage works at. A 2-D network keeps the scan's slices."""
    spacing_mm = (volume.spacing_mm[0], *stage.configuration.spacing)[-3:]
    return shape_at(volume.shape, volume.spacing_mm, spacing_mm), spacing_mm


def _network_input(volume: Volume, stage: Stage, earlier: tuple[Stage, np.ndarray] | None) -> np.ndarray:
    configuration, (shape, spacing_mm) = stage.configuration, _grid(volume, stage)
    if stage.is_v1 and shape != volume.shape:  # it resamples first, and normalises afterwards
        grids = shape, volume.spacing_mm, spacing_mm
        inside = configuration.resampling_fn_seg(volume.inside[None].astype(np.int8) - 1, *grids)[0] >= 0
        volume = Volume(configuration.resampling_fn_data(volume.values[None], *grids)[0], inside, spacing_mm)
    values = volume.values
    if configuration.normalization_schemes[0] == "RescaleTo01Normalization":
        image = (values - values.min()) / np.ptp(values)
    else:
        image = volume.z_scores() if configuration.use_mask_for_norm[0] else (values - values.mean()) / values.std()
    channels = image[None]
    if shape != volume.shape:
        channels = configuration.resampling_fn_data(channels, shape, volume.spacing_mm, spacing_mm)
    if earlier:
        first, logits = earlier
        logits = first.configuration.resampling_fn_probabilities(logits, shape, _grid(volume, first)[1], spacing_mm)
        labels = np.asarray(first.labels.convert_logits_to_segmentation(logits))
        channels = np.concatenate([channels, [labels == label for label in stage.labels.foreground_labels]])
    return np.ascontiguousarray(channels, np.float32)
