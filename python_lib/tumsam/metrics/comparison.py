"""All measures of one mask against another, lesion by lesion and as a whole, with the work shared between pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tumsam.metrics.lesions import Indices, Lesions, grouped
from tumsam.metrics.masks import Mask
from tumsam.metrics.matching import assign
from tumsam.metrics.surface import OutlineSpace, SurfaceDistances, added_path_length, search_tree, surface_distances


@dataclass(frozen=True)
class Space:
    """The voxel size, and the settings that distances depend on."""

    spacing_mm: NDArray[np.float64]
    tolerance_mm: float = 0.0  # of added path length
    slice_axis: int = 0


class Agreement(NamedTuple):
    """How a lesion, or a whole mask, agrees with what the candidate drew for it."""

    reference_voxels: int
    candidate_voxels: int
    shared_voxels: int
    distances: SurfaceDistances
    added_path_length_mm: float


class _Boundary:
    """A mask's boundary voxels. Each voxel's distance to them is kept, since raters' boundaries share many voxels."""

    def __init__(self, lesions: Lesions, axes: Sequence[int], spacing_mm: NDArray[np.float64], reach_mm: float) -> None:
        self._lesions, self._spacing_mm, self._reach_mm = lesions, spacing_mm, reach_mm
        on_boundary = lesions.is_boundary(axes)
        self.voxels, numbers = lesions.voxels[on_boundary], lesions.numbers[on_boundary]
        self.of_lesion = grouped(numbers, lesions.sizes.size)
        self._tree = search_tree(lesions.indices(self.voxels) * spacing_mm)
        self._numbers = np.append(numbers, -1)  # the tree gives one past its last point where none is in reach
        self._known = np.append(self.voxels, np.iinfo(np.intp).max)
        self._known_mm, self._known_numbers = np.zeros(self._known.size), self._numbers

    def nearest(self, voxels: Indices) -> tuple[NDArray[np.float64], Indices]:
        """Give each voxel's distance to the boundary and the lesion that is nearest, or infinity and -1."""
        places = np.searchsorted(self._known, voxels)
        new = self._known[places] != voxels
        if new.any():
            points_mm, before = self._lesions.indices(voxels[new]) * self._spacing_mm, places[new]
            distances_mm, nearest = self._tree.query(points_mm, distance_upper_bound=self._reach_mm)
            self._known = np.insert(self._known, before, voxels[new])
            self._known_mm = np.insert(self._known_mm, before, distances_mm)
            self._known_numbers = np.insert(self._known_numbers, before, self._numbers[nearest])
            places += np.cumsum(new) - new
        return self._known_mm[places], self._known_numbers[places]


class Drawing:
    """One mask in its space, ready to be compared with any number of others."""

    def __init__(self, lesions: Lesions, space: Space) -> None:
        self.lesions, self.space = lesions, space
        self.plane = OutlineSpace.of(space.spacing_mm, space.tolerance_mm, space.slice_axis)

    @cached_property
    def surface(self) -> _Boundary:
        return _Boundary(self.lesions, range(self.space.spacing_mm.size), self.space.spacing_mm, np.inf)

    @cached_property
    def outline(self) -> _Boundary:
        return _Boundary(self.lesions, self.plane.axes, self.plane.spacing_mm, self.plane.reach_mm)


class DrawingPair:
    """A candidate against a reference. The figures equal those of the functions on arrays, for each matched lesion."""

    def __init__(self, reference: Drawing, candidate: Drawing, min_overlap: float) -> None:
        self._reference, self._candidate = reference, candidate
        self.assignment = assign(reference.lesions, candidate.lesions, reference.space.spacing_mm, min_overlap)
        self._forth_mm, self._forth_to = candidate.surface.nearest(reference.surface.voxels)
        self._back_mm, self._back_to = reference.surface.nearest(candidate.surface.voxels)
        _, self._outline_to = candidate.outline.nearest(reference.outline.voxels)

    def whole(self) -> Agreement:
        wanted, drawn = self._reference.lesions, self._candidate.lesions
        shared = int(np.count_nonzero(drawn.places_of(wanted.voxels) >= 0))
        distances = SurfaceDistances(self._forth_mm, self._back_mm)
        return Agreement(wanted.voxels.size, drawn.voxels.size, shared, distances, self._path_mm(self._outline_to < 0))

    def lesion(self, number: int) -> Agreement:
        reference, pieces = self._reference, self.assignment.pieces[number]
        size, shared = int(reference.lesions.sizes[number]), int(self.assignment.shared[number])
        forth, outline_to = reference.surface.of_lesion[number], self._outline_to[reference.outline.of_lesion[number]]
        if not pieces:
            unreached = SurfaceDistances(np.full(forth.size, np.inf), np.zeros(0))
            return Agreement(size, 0, 0, unreached, outline_to.size * reference.plane.pixel_mm)
        drawn = self.assignment.drawn(number, self._candidate.lesions)
        back = np.concatenate([self._candidate.surface.of_lesion[piece] for piece in pieces])
        is_own = np.zeros(self._candidate.lesions.sizes.size + 1, bool)
        is_own[[*pieces, -1]] = True
        # The whole masks' distances serve, unless a component was divided or some voxel is nearer to another lesion.
        apart = (
            is_own[self._forth_to[forth]].all() and is_own[outline_to].all() and (self._back_to[back] == number).all()
        )
        if apart and number not in self.assignment.divided:
            distances = SurfaceDistances(self._forth_mm[forth], self._back_mm[back])
            return Agreement(size, drawn.size, shared, distances, self._path_mm(outline_to < 0))
        _, (a, b) = reference.lesions.crops(reference.lesions.members[number], drawn)
        space = reference.space
        path_mm = added_path_length(a, b, space.spacing_mm, space.tolerance_mm, space.slice_axis)
        return Agreement(size, drawn.size, shared, surface_distances(a, b, space.spacing_mm), path_mm)

    def centroid_shift_mm(self, number: int) -> float:
        """Measure how far the centre of mass of what was drawn for a detected lesion lies from the lesion's."""
        findings, pieces = self._candidate.lesions, self.assignment.pieces[number]
        if number in self.assignment.divided:
            centre = findings.indices(self.assignment.divided[number]).mean(axis=0)
        else:
            centre = findings.sizes[pieces] @ findings.centres[pieces] / findings.sizes[pieces].sum()
        shift_mm = (centre - self._reference.lesions.centres[number]) * self._reference.space.spacing_mm
        return float(np.sqrt(shift_mm @ shift_mm))

    def _path_mm(self, unreached: Mask) -> float:
        return np.count_nonzero(unreached) * self._reference.plane.pixel_mm
