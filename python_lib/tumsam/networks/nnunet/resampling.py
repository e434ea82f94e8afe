"""nnU-Net's spline resampling, on the device. A spline is linear in the voxels, so each axis takes one matrix."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from scipy import ndimage

from tumsam.networks.arrays import Shape, along_axis


def resample(
    configuration: ConfigurationManager,
    kind: Literal["data", "probabilities"],
    channels: torch.Tensor,
    shape: Shape,
    spacing_mm: Sequence[float],
    new_spacing_mm: Sequence[float],
) -> torch.Tensor:
    """What the plans' `resampling_fn_<kind>` gives."""
    if channels.shape[1:] == shape:
        return channels
    name = f"resampling_fn_{kind}"
    options = dict(configuration.configuration[f"{name}_kwargs"])
    if configuration.configuration[name] != "resample_data_or_seg_to_shape" or options.pop("is_seg", False):
        own = getattr(configuration, name)(channels.cpu().numpy(), shape, spacing_mm, new_spacing_mm)
        return torch.as_tensor(own, dtype=torch.float32, device=channels.device)
    # Slow to import, and a scan on the model's own grid does not need it.
    from nnunetv2.preprocessing.resampling.default_resampling import determine_do_sep_z_and_axis

    order, thick_order, force = (
        options.pop("order", 3),
        options.pop("order_z", 0),
        options.pop("force_separate_z", False),
    )
    _, thick = determine_do_sep_z_and_axis(force, spacing_mm, new_spacing_mm, **options)
    axes = [axis + 1 for axis in range(3) if axis != thick]
    low, high = channels.amin(axes, keepdim=True), channels.amax(axes, keepdim=True)
    for axis in axes:
        channels = _along(channels, axis, shape[axis - 1], order)
    channels = channels.clamp(low, high)  # as scikit-image does, within each slice if slices are thick
    return channels if thick is None else _along(channels, int(thick) + 1, shape[thick], thick_order)


def _along(channels: torch.Tensor, axis: int, length: int, order: int) -> torch.Tensor:
    old = channels.shape[axis]
    if old == length:
        return channels
    matrix = ndimage.zoom(np.eye(old), (length / old, 1), order=order, mode="nearest", grid_mode=True)
    matrix[np.abs(matrix) < 1e-9] = 0  # a spline's far tail would be subnormal numbers, which are slow
    return along_axis(torch.from_numpy(matrix).float(), channels, axis)
