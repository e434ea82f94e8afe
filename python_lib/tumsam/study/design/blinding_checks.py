"""Habits by which a reader could tell a source's contours from the others', whatever the software hides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.files.volume_files import stored_header
from tumsam.imaging.headers import PIXELS_ONLY
from tumsam.imaging.lesions import label_lesions
from tumsam.study.design.items import Drawings

ITEMS_EXAMINED = 200
_COARSER = 1.2
_LEAST_EVIDENCE = 3  # items
_LEAST_PLANES = 4


@dataclass(frozen=True)
class _Cue:
    description: str
    remedy: str
    margin: float  # the difference between two contours that a reader could see
    share: float = 0.5  # of the items, net of those that differ the other way


_STEPS = "It may have been drawn on a coarser grid: export it again on the scan's, or treat all sources alike."
_CUES = {
    **{f"steps {axis}": _Cue("coarser steps", _STEPS, 0.25) for axis in range(3)},
    "roughness": _Cue("a rougher outline", "Smooth all sources alike, or none.", 0.15),
    "holes": _Cue("more holes", "If that is not what the study is about, fill holes in all sources.", 0.5, 0.25),
    "pieces": _Cue("more separate pieces", "If they are specks, remove those from all sources alike.", 0.5),
    "size": _Cue("a contour over 30% larger", "Check that it holds no margin or other structure.", np.log(1.3), 0.8),
    "empty": _Cue("more empty masks", "Check its 'segment' or 'labels'.", 0.5, 0.25),
}


def recognisable_styles(items: Iterable[Drawings], sources: Sequence[str], unit: str) -> list[str]:
    """Give a warning for each feature in which one source keeps differing from another on the same items."""
    styles = [{source: _features(contour) for source, contour in drawings.items()} for drawings in items]
    found = {}
    for name, cue in _CUES.items():
        values = np.array([[style.get(source, {}).get(name, np.nan) for source in sources] for style in styles])
        for place, source in enumerate(sources):
            excess = values[:, [place]] - values
            more, less = (excess > cue.margin).sum(axis=0), (excess < -cue.margin).sum(axis=0)
            compared = np.isfinite(excess).sum(axis=0)
            telling = np.flatnonzero(more - less >= np.maximum(cue.share * compared, _LEAST_EVIDENCE)).tolist()
            if telling:
                others = ", ".join(f"{sources[one]!r} ({more[one]} of {compared[one]} {unit}s)" for one in telling)
                found[source, cue.description] = f"Source {source!r} has {cue.description} than {others}. {cue.remedy}"
    return list(found.values())


def coarser_spacing_mm(mask: Path, scan: sitk.Image) -> tuple[float, ...] | None:
    """Give the spacing in a mask's header if it is coarser than the scan's. Some formats store no spacing."""
    if scan.HasMetaDataKey(PIXELS_ONLY) or not (header := stored_header(mask)):
        return None
    spacing_mm = header.GetSpacing()[: scan.GetDimension()]
    pairs = zip(sorted(spacing_mm), sorted(scan.GetSpacing()), strict=False)
    return spacing_mm if any(own > _COARSER * scans for own, scans in pairs) else None


def _features(contour: BoxedMask) -> dict[str, float]:
    if not (crop := contour.voxels).size:
        return {"empty": 1}
    features = {"empty": 0.0, "size": np.log(np.count_nonzero(crop))}
    for axis in range(crop.ndim):
        planes = np.moveaxis(crop, axis, 0).reshape(crop.shape[axis], -1)
        filled = planes[1:].sum(axis=1) > 2  # a thin spur repeats by nature
        if filled.sum() >= _LEAST_PLANES:  # enlarging a mask repeats its planes
            features[f"steps {axis}"] = (planes[1:] == planes[:-1]).all(axis=1)[filled].mean()
    mask = np.pad(np.squeeze(crop) if np.squeeze(crop).ndim > 1 else crop, 1)
    smooth = ndimage.uniform_filter(mask.astype(np.float32), 3, mode="constant") > 0.5
    if smooth.sum() > mask.sum() / 2:
        features["roughness"] = np.log(_faces(mask) / _faces(smooth))
    features["holes"] = float(ndimage.label(~mask)[1] > 1)
    features["pieces"] = np.log(label_lesions(mask)[1])
    return features


def _faces(mask: np.ndarray) -> int:
    return sum(int(np.count_nonzero(np.diff(mask, axis=axis))) for axis in range(mask.ndim))
