"""Scans and contours reduced to voxels, which is all that a reader's machine is given."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import Box, enclosing, whole_box
from tumsam.errors import TumSamError
from tumsam.imaging.boxed import BoxedMask

PackedMask: TypeAlias = tuple[str, str, bytes]  # its start, its shape and its bits


def packed(mask: BoxedMask) -> PackedMask:
    """Compress a mask. Equal voxels give equal bytes, whatever file or program they came from."""
    start = [side.start for side in mask.box]
    return json.dumps(start), json.dumps(mask.voxels.shape), zlib.compress(np.packbits(mask.voxels).tobytes())


def unpacked(mask: PackedMask) -> BoxedMask:
    start, shape = map(json.loads, mask[:2])
    voxels = np.unpackbits(np.frombuffer(zlib.decompress(mask[2]), np.uint8), count=prod(shape))
    box = tuple(slice(at, at + length) for at, length in zip(start, shape, strict=True))
    return BoxedMask(box, voxels.reshape(shape).view(bool))


def enclosing_box(masks: Iterable[BoxedMask], shape: Sequence[int]) -> Box:
    """Give the smallest box round all the masks, or the whole image if they are empty."""
    return enclosing(mask.box for mask in masks if mask.voxels.size) or whole_box(shape)


def middle_of(box: Box) -> list[int]:
    return [(side.start + side.stop - 1) // 2 for side in box]


def save_scan(scan: sitk.Image, path: Path) -> None:
    """Store voxels and grid in a format with no room for a header. Uncompressed, so that trials load at once."""
    np.savez(
        path,
        voxels=sitk.GetArrayViewFromImage(scan),
        spacing=scan.GetSpacing(),
        origin=scan.GetOrigin(),
        direction=scan.GetDirection(),
    )


def load_scan(path: Path) -> sitk.Image:
    voxels, spacing, origin, direction = _load(path, "voxels", "spacing", "origin", "direction")
    scan = sitk.GetImageFromArray(voxels, isVector=voxels.ndim > len(spacing))
    scan.SetSpacing(spacing.tolist())
    scan.SetOrigin(origin.tolist())
    scan.SetDirection(direction.tolist())
    return scan


def load_spacing_mm(path: Path) -> list[float]:
    """Read a stored scan's spacing alone, in array axis order."""
    return _load(path, "spacing")[0][::-1].tolist()


def _load(path: Path, *names: str) -> list[np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return [stored[name] for name in names]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        raise TumSamError(
            f"The scan {path.name} is missing or damaged. Copy the study's '{path.parent.name}' folder again; "
            "the answers given so far are safe."
        ) from None
