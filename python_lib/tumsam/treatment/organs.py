"""How near each target comes to the organs of a planning system's structure set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from tumsam.imaging.masks import on_grid, open_mask
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import RoiType
from tumsam.scan import Scan
from tumsam.treatment.shapes import crossings_mm
from tumsam.treatment.targets import Distance, Target

# A structure of no stated type may be an organ. The body's outline, the couch and markers are not.
_ORGAN_TYPES = (RoiType.ORGAN, RoiType.UNKNOWN, "AVOIDANCE", "OAR")
_MOST_POINTS = 3000  # of a target's surface


def with_distances(targets: Sequence[Target], structure_set: Path, planning: Scan) -> list[Target]:
    """Give each target its least distance to each organ, the nearest first. Organs are taken as the scan's voxels."""
    file, grid = open_mask(structure_set), Grid.of(planning.image)
    found: list[list[Distance]] = [[] for _ in targets]
    for place, segment in enumerate(file.segments):
        if segment.type not in _ORGAN_TYPES or not (organ := on_grid(file, [place], planning.image, crop=True)).count:
            continue
        voxels = np.pad(organ.voxels, 1)
        own = grid.part([slice(side.start - 1, side.stop + 1) for side in organ.box])
        surface = KDTree(crossings_mm(np.float32(0.5) - voxels, own, (0, 1, 2)), balanced_tree=False)
        measured: dict[int, tuple[float, float]] = {}  # a GTV and its PTV share a surface
        for target, distances in zip(targets, found, strict=True):
            if not (smooth := target.smooth):
                continue
            if id(smooth) not in measured:
                points_mm = np.concatenate([each.data for each in smooth.surfaces])
                points_mm = points_mm[:: 1 + len(points_mm) // _MOST_POINTS]
                apart_mm, nearest = surface.query(points_mm)
                holds_it = smooth.shape.holds(surface.data[nearest]).any()
                measured[id(smooth)] = (0 if holds_it else apart_mm.min(), voxels[own.nearest(points_mm)].mean())
            apart_mm, share_inside = measured[id(smooth)]
            apart_mm = 0.0 if share_inside else max(float(apart_mm) - target.margin_mm, 0.0)
            distances.append(Distance(round(apart_mm, 1), segment.name, bool(share_inside == 1)))
    return [replace(target, distances=tuple(sorted(each))) for target, each in zip(targets, found, strict=True)]
