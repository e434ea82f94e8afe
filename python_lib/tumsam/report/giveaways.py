"""A picture of what gives a source away in a new study. It needs only what Slicer bundles."""

import textwrap
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw

from tumsam.imaging import axial_axis
from tumsam.report.overlay import Contour, draw_overlay
from tumsam.report.pictures import font
from tumsam.study.coordinator.key import COORDINATOR_FOLDER
from tumsam.study.coordinator.preview import Preview

_SIDE_IN, _DPI = 2.4, 110
_CAPTION_PX, _GAP_PX = 44, 12
_PAIRS_IN_ROW = 2
_ALIKE = 0.85  # times the best slice's overlap


def draw_giveaways(study: Path) -> Path | None:
    """Save the clearest examples in the coordinator's folder, two contours side by side. None if there are none."""
    examples, side = Preview(study), round(_SIDE_IN * _DPI)
    if not examples.total:
        return None
    width, height = 2 * side + _GAP_PX, side + _CAPTION_PX
    sheet = Image.new("RGB", (width * _PAIRS_IN_ROW, height * -(-examples.total // _PAIRS_IN_ROW)), "white")
    for place, caption in enumerate(examples.captions):
        trial, (row, column) = examples.trial(place + 1), divmod(place, _PAIRS_IN_ROW)
        masks = [sitk.GetArrayViewFromImage(mask) for mask in trial.masks]
        focus = telling_slice(trial.scan, *masks)
        for half, mask in enumerate(masks):
            picture = draw_overlay(trial.scan, [Contour(mask, "gold")], _SIDE_IN, _DPI, focus=focus)
            sheet.paste(picture, (column * width + half * side, row * height))
        text = textwrap.fill(f"{examples.item_name(place + 1)}. {caption}.", 74, max_lines=2)
        ImageDraw.Draw(sheet).text((column * width + 2, row * height + side + 3), text, "black", font(13))
    sheet.save(path := study / COORDINATOR_FOLDER / "giveaways.png")
    return path


def telling_slice(scan: sitk.Image, marked: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Give two masks' union in the slice where the first has most extra outline, of those where the two agree well."""
    union = (marked | other) > 0
    if union.ndim == 3:
        slices, own, others = (np.moveaxis(mask, axial_axis(scan), 0) for mask in (union, marked, other))
        areas = slices.sum(axis=(1, 2))
        overlap = np.count_nonzero(own & others, axis=(1, 2)) / np.maximum(areas, 1)
        alike = (areas > 0) & (overlap >= _ALIKE * overlap.max())
        slices[np.arange(len(slices)) != np.where(alike, _outline(own) - _outline(others), -np.inf).argmax()] = False
    return union


def _outline(slices: np.ndarray) -> np.ndarray:
    down, across = (np.count_nonzero(np.diff(slices, axis=axis), axis=(1, 2)) for axis in (1, 2))
    return down + across
