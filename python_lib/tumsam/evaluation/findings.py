"""What a candidate gives beyond its mask: what a result of `tumsam segment` set aside, its scores and its models."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from tumsam.cohorts.finding import file_of_case
from tumsam.errors import TumSamError
from tumsam.files.tables import Row, read_table
from tumsam.imaging import read_image
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import choose
from tumsam.imaging.masks import read_run
from tumsam.imaging.selection import Selection
from tumsam.imaging.space.geometry import Grid

_SMALL = "small_candidates.nii.gz"
_SEGMENTS = "lesions.seg.nrrd"


def result_files(mask: Path) -> list[Path]:
    """List the other files that are read with a mask, if it is that of a result of `tumsam segment`."""
    labels, small = file_of_case(mask.parent, "candidate"), mask.with_name(_SMALL)
    if labels == mask.parent or mask.name not in (labels.name, _SEGMENTS):
        return []
    return [path for path in (labels, _table_of(labels), small, _table_of(small)) if path != mask and path.is_file()]


def read_models(mask: Path) -> str:
    """Name the models that made a result, each with the start of its weights' SHA-256. Empty if that is not known."""
    names = []
    with suppress(OSError, ValueError, KeyError, AttributeError):
        record = read_run(mask.parent)
        for role, model in ((role, record[role]) for role in ("detector", "refiner") if record.get(role)):
            sums = [digest[:12] for name, digest in model["files"].items() if not name.endswith(".json")]
            names.append(f"{role} {model['name']} ({'SHA-256 ' + ', '.join(sums) if sums else 'no checksum'})")
    return " and ".join(names)


def read_set_aside(mask: Path, like: sitk.Image, aligned: bool, doubtful: bool) -> BoxedMask | None:
    """Read the findings that a result set aside as doubtful, or else those set aside for their size alone."""
    path = mask.with_name(_SMALL)
    if path not in result_files(mask):
        return None
    rows = _rows(path) if _table_of(path).is_file() else {}
    # Up to 0.3.0 there was no column for this code, and it stood at the start of the reason.
    codes = {label: row.value("set aside") or row["reason"].partition(":")[0] for label, row in rows.items()}
    labels = tuple(label for label, code in codes.items() if (code.casefold() == "doubtful") == doubtful)
    selection = Selection(labels, candidates=True, aligned=aligned, every_label=True, labels_checked=True)
    return choose(path, like, selection).boxed() if labels or not (rows or doubtful) else None


def read_scores(mask: Path, selection: Selection, like: sitk.Image) -> NDArray[np.float32] | None:
    """Give a probability map's values, or the score of each lesion in a result, at the voxels of `like`."""
    paths = [file_of_case(mask.parent, "candidate"), mask.with_name(_SMALL)] if result_files(mask) else []
    if not (paths or selection.threshold):
        return None
    grid = Grid.of(like)
    scores = np.zeros(grid.shape, np.float32)
    for path in [mask] if selection.threshold else filter(Path.is_file, paths):
        image = read_image(path)
        own = Grid.of(image)
        voxels = sitk.GetArrayViewFromImage(image).reshape(own.shape)
        drawn = np.flatnonzero(voxels >= (selection.threshold or 1))
        values = voxels.ravel()[drawn] if selection.threshold else _scores_of(voxels.ravel()[drawn], path)
        indices = np.transpose(np.unravel_index(drawn, own.shape))
        if not own.matches(grid):
            indices = grid.to_index(own.to_mm(indices)).round().astype(int)
        inside = ((indices >= 0) & (indices < grid.shape)).all(axis=1)
        np.maximum.at(scores, tuple(indices[inside].T), values[inside])
    return scores


def _scores_of(labels: NDArray[np.integer], path: Path) -> NDArray[np.float32]:
    """Look up each voxel's label in a result's table. A lesion without a score gets NaN, and its source no curve."""
    scores = np.full(int(labels.max(initial=0)) + 1, np.nan, np.float32)
    with suppress(TumSamError, ValueError, IndexError):
        for label, row in _rows(path).items():
            scores[label] = float((row.value("probability") or row.value("confidence") or "nan").replace(",", "."))
    return scores[labels]


def _rows(mask: Path) -> dict[int, Row]:
    table = read_table(_table_of(mask), ["lesion"])
    if unclear := next((row for row in table.rows if not row["lesion"].isdecimal()), None):
        raise table.error(
            unclear, "its 'lesion' is not a label's number. Restore the table, or contour the scan again."
        )
    return {int(row["lesion"]): row for row in table.rows}


def _table_of(mask: Path) -> Path:
    return mask.with_name(mask.name.replace(".nii.gz", ".csv"))
