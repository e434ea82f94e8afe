"""Plain label images: one whole number per voxel, and no names. TumSam's own hold a record of each label."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import bounding_box
from tumsam.errors import TumSamError, check_format_version, setting
from tumsam.imaging.boxed import BoxedMask, labels_in
from tumsam.imaging.files.mask_file import MaskFile, on_own_grid
from tumsam.imaging.files.volume_files import damaged
from tumsam.imaging.headers import DRAWN_BY_AI, NOTES, NUMBERS_LESIONS, RECORD, header_field
from tumsam.imaging.identity import fingerprint_of
from tumsam.imaging.scans import as_scan, write_image
from tumsam.imaging.segments import Segment, lesion_colour
from tumsam.imaging.space.geometry import Grid, image_like
from tumsam.imaging.structure_types import DRAFT, GTV
from tumsam.imaging.structures import Structure, in_layers
from tumsam.imaging.tags import ORIGIN_TAG, STATUS_TAG, TYPE_TAG
from tumsam.notes import Note, distinct, notes_from_json, notes_to_json

_FORMAT_VERSION = 1
_MOST_IN_METAIMAGE = 30_000
_MAX_LABELS = 1000
_FEW_LABELS = 5
# NIfTI's scale factor can turn a stored 1 into 0.99998.
_ROUNDING = 0.01


def write_labels(
    structures: Sequence[Structure], scan: sitk.Image, path: Path, notes: Sequence[Note] = (), *, numbered: bool = False
) -> None:
    """Write structures as a label image, with the status and notes of each. `numbered` says that each is a lesion."""
    image = as_labels(structures, scan, path)
    segments = [replace(each.stamped(), roi_type=each.segment.type) for each in structures]
    notes = distinct([*notes, *(note for each in segments for note in each.notes if note.of_scan)])
    tags = {each.label: each.without_scan_notes().own_tags() for each in segments}
    record = json.dumps({"format_version": _FORMAT_VERSION, "notes": notes_to_json(notes), "labels": tags})
    if path.suffix.lower() == ".mha" and len(record) > _MOST_IN_METAIMAGE:
        raise TumSamError(
            "A .mha file has no room for the statuses and notes of so many lesions. Use .nrrd or .nii.gz."
        )
    image.SetMetaData(RECORD, record)
    write_image(image, path, numbers_lesions=numbered, by_ai=all(each.segment.is_by_ai for each in structures))


def as_labels(structures: Sequence[Structure], like: sitk.Image, source: object) -> sitk.Image:
    layers, homes = in_layers(structures, Grid.of(like).shape)
    if len(layers) > 1:
        raise TumSamError(
            f'"{structures[homes.index(1)].segment.name}" overlaps another segment, which one label image cannot hold '
            f"({source}). Choose one with {setting('segment', 'NAME')}, or use {setting('merge')}."
        )
    return image_like(layers[0], like)


def open_stored_labels(
    image: sitk.Image, path: Path, threshold: float | None = None, in_result: bool = False
) -> MaskFile:
    """Open a label image as it was read from a file, with what TumSam noted in its header."""
    stored, noted = header_field(image, RECORD), header_field(image, NOTES) or ""
    numbered = in_result or NUMBERS_LESIONS in noted  # 0.1.0 noted nothing in a result's headers
    image = image if path.suffix.lower() == ".png" else as_scan(image, path)
    if threshold and not numbered:
        return open_label_image(_from_threshold(image, threshold, path), path)
    file = open_label_image(image, path)
    if not (stored or numbered):
        return file
    # Without a record, as from an earlier release or after another program has saved it, each lesion is a draft.
    unlisted = {STATUS_TAG: DRAFT, TYPE_TAG: GTV, ORIGIN_TAG: "AUTOMATIC" * (DRAWN_BY_AI in noted)} if numbered else {}
    try:
        record: dict[str, Any] = {"format_version": _FORMAT_VERSION, "notes": "", "labels": {}} | json.loads(
            stored or "{}"
        )
        version, notes, segments = int(record["format_version"]), notes_from_json(record["notes"]), []
        for place, each in enumerate(file.segments):
            segment = Segment.from_tags(
                each.name, each.label, each.colour, record["labels"].get(str(each.label), unlisted)
            )
            segments.append(segment.as_of(BoxedMask.around(file.draw([place], image)[0][0]).checksum))
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path) from error
    check_format_version(version, _FORMAT_VERSION, path)
    return replace(file, segments=segments, ours=True, counts_lesions=numbered, notes=notes)


def _from_threshold(image: sitk.Image, threshold: float, path: Path) -> sitk.Image:
    values = sitk.GetArrayViewFromImage(image)
    if threshold <= 1 and values.max() >= 2:
        raise TumSamError(
            f"{path} holds values up to {values.max():g}, not probabilities from 0 to 1. Give "
            f"{setting('threshold')} in the file's own values, such as 128 for half of 255."
        )
    return image_like(values >= threshold, image)


def open_label_image(image: sitk.Image, path: Path) -> MaskFile:
    grid = Grid.of(image)
    voxels = sitk.GetArrayViewFromImage(image).reshape(grid.shape)
    box = bounding_box(voxels)
    labels = _whole_numbers(voxels[box], path)
    values = _values_in(labels)
    if len(values) > _MAX_LABELS or min(values, default=0) < 0:
        raise TumSamError(
            f"{path} looks like a scan, not a mask: it has negative values or over {_MAX_LABELS} different ones. "
            "Check the order of the files."
        )
    if len(values) > _FEW_LABELS and _are_shades(labels, values):
        raise TumSamError(
            f"{path} has {len(values)} values from {values[0]} to {values[-1]} that shade into each other, like a "
            "probability map or a scan. Threshold it to make a mask."
        )

    @cache
    def each_label() -> list[BoxedMask]:
        return list(
            labels_in(labels if values[-1] <= _MAX_LABELS else np.searchsorted(values, labels, "right"), box).values()
        )

    def draw(places: Sequence[int], _: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
        if len(places) == 1 and len(values) > _FEW_LABELS:
            return [on_own_grid(each_label()[places[0]], grid)]
        drawn = labels != 0 if len(places) == len(values) else np.isin(labels, [values[p] for p in places], kind="sort")
        return [on_own_grid(BoxedMask(box, drawn), grid)]

    return MaskFile(
        path,
        [Segment.from_tags(f"Label {value}", value, lesion_colour(value), {}) for value in values],
        draw,
        own_grid=lambda: image,
        named=False,
        flat=image.GetDimension() == 2,
        grids=[grid],
        fingerprint=fingerprint_of(image),
    )


def _values_in(labels: np.ndarray) -> list[int]:
    """List the values but 0. Labels come in long runs, so only the first voxel of each run is looked at."""
    row = labels.ravel()
    return [value for value in np.union1d(row[:1], row[1:][row[1:] != row[:-1]]).tolist() if value]


def _are_shades(labels: np.ndarray, values: Sequence[int]) -> bool:
    """Tell whether most values touch other values more often than themselves, as labelled regions never do."""
    same, other = np.zeros((2, len(values)))
    for axis in range(labels.ndim):
        along = np.moveaxis(labels, axis, 0)
        both = (along[1:] != 0) & (along[:-1] != 0)
        a, b = np.searchsorted(values, along[1:][both]), np.searchsorted(values, along[:-1][both])
        same += np.bincount(a[a == b], minlength=len(values))
        other += np.bincount(np.append(a[a != b], b[a != b]), minlength=len(values))
    return bool(np.mean(other > 2 * same) > 0.5)


def _whole_numbers(voxels: np.ndarray, path: Path) -> np.ndarray:
    if voxels.dtype.kind != "f":
        return voxels.copy()
    rounded = np.rint(voxels)
    if (np.abs(voxels - rounded) > _ROUNDING).any():
        raise TumSamError(f"{path} holds fractions, like a scan or a probability map. Threshold it to make a mask.")
    return rounded.astype(np.int32)
