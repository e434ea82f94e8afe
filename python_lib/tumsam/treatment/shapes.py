"""Smooth shapes on the slices of the planning scan: a lesion without its voxels' steps, and a margin round it.

A shape is held as distances to its surface, negative inside, at points much closer together than the scan's pixels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tumsam.boxes import Box, clipped, enclosing, relative, whole_box, widen
from tumsam.imaging.lesions import label_boxes, label_lesions
from tumsam.imaging.space.geometry import Grid

_STEP_MM = 0.3  # between the points of a slice
_FAR_MM = 99.0
_FEWEST_POINTS = 4  # inside a speck, so that it has a contour
_SURFACE_STEPS = 70  # across a lesion, when its surface is sampled
# So small a shift keeps a symmetric lesion from gaining or losing many voxels at the same level.
_TIE_BREAK_MM = np.array([0.005, 0.008, 0.013])
_MOST_POINTS = 1500  # in one contour, so that it fits the 64 kB that some DICOM files allow


@dataclass(frozen=True, eq=False)
class Piece:
    """One connected part of a shape. `box` is in the planning scan's voxels, and may reach beyond them."""

    box: Box
    distances_mm: np.ndarray

    def plane(self, height: float) -> np.ndarray:
        below, share = divmod(height - self.box[0].start, 1)
        return (1 - share) * self.distances_mm[int(below)] + share * self.distances_mm[int(below) + (share > 0)]


@dataclass(frozen=True, eq=False)
class Shape:
    """The union of some pieces."""

    grid: Grid  # of the planning scan
    pieces: Sequence[Piece]

    def outlines(self, heights: Sequence[float] | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each slice's number with each of its polygons, as (row, column) indices.

        `heights` is for a scan with uneven slices, and gives each one's place along the grid's first axis.
        """
        from contourpy import contour_generator  # Slicer builds the job, and lacks this

        split = _split(self.grid)
        for number, box, distances_mm in self._slices(range(self.grid.shape[0]) if heights is None else heights):
            generator = contour_generator(z=np.pad(distances_mm, 1, constant_values=_FAR_MM), fill_type="OuterOffset")
            for points, starts in zip(*generator.filled(-2 * _FAR_MM, 0.0), strict=True):
                rings = np.split((points[:, ::-1] - 1) / split + (box[0].start, box[1].start), starts[1:-1])
                polygon = _with_keyholes([ring[: -1 : 1 + len(points) // _MOST_POINTS] for ring in rings])
                if len(polygon) >= 3 and area_and_centre(polygon)[0] > 1e-3:
                    yield number, polygon

    def measure(self) -> tuple[float, np.ndarray]:
        """Give the volume in millilitres and the centre in LPS, with each polygon one slice thick."""
        total, moment = 0.0, np.zeros(3)
        for number, polygon in self.outlines():
            area, centre = area_and_centre(polygon)
            total += area
            moment += area * np.array([number, *centre])
        return total * float(self.grid.spacing_mm.prod()) / 1000, self.grid.to_mm(moment / total)

    def voxels(self) -> tuple[Box, np.ndarray]:
        """Give a box of the planning scan, and in it the innermost voxels, as many as make up the shape's volume."""
        whole = clipped(enclosing(piece.box for piece in self.pieces), self.grid.shape)
        rows, columns = _split(self.grid)
        inside = np.zeros([side.stop - side.start for side in whole], bool)
        for piece in self.pieces:
            box = clipped(piece.box, self.grid.shape)
            distances_mm = piece.distances_mm[:, ::rows, ::columns][relative(box, piece.box)]
            slices = piece.distances_mm[relative(box, piece.box)[0]]
            count = np.clip(round(np.count_nonzero(slices <= 0) / (rows * columns)), 1, distances_mm.size)
            inside[relative(box, whole)] |= distances_mm <= np.partition(distances_mm, count - 1, axis=None)[count - 1]
        return whole, inside

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        """Tell which points, of any shape (..., 3), lie inside."""
        inside = np.zeros(points_mm.shape[:-1], bool)
        for piece in self.pieces:
            indices = np.moveaxis(_points(self.grid, piece.box).to_index(points_mm), -1, 0)
            inside |= ndimage.map_coordinates(piece.distances_mm, indices, order=1, cval=_FAR_MM) <= 0
        return inside

    def is_cut_off(self) -> bool:
        """Tell whether some of it lies beyond the planning scan's first or last slice."""
        return any(
            (plane <= 0).any() and not 0 <= number < self.grid.shape[0]
            for piece in self.pieces
            for number, plane in enumerate(piece.distances_mm, piece.box[0].start)
        )

    def _slices(self, heights: Sequence[float]) -> Iterator[tuple[int, Box, np.ndarray]]:
        split = _split(self.grid)
        for number, height in enumerate(heights):
            present = [piece for piece in self.pieces if piece.box[0].start <= height <= piece.box[0].stop - 1]
            if present:
                box = enclosing([piece.box[1:] for piece in present])
                distances_mm = np.full([side.stop - side.start for side in box] * split, _FAR_MM)
                for piece in present:
                    sides = zip(relative(piece.box[1:], box), split.tolist(), strict=True)
                    part = distances_mm[tuple(slice(side.start * times, side.stop * times) for side, times in sides)]
                    np.minimum(part, piece.plane(height), out=part)
                yield number, box, distances_mm


@dataclass(frozen=True, eq=False)
class SmoothLesion:
    """A lesion on the planning scan, with points on its surface from which to measure true distances."""

    shape: Shape
    surfaces: Sequence[KDTree]  # one for each piece

    def with_margin(self, margin_mm: float) -> Shape:
        """Give all that lies within `margin_mm` of the lesion, in three dimensions."""
        if not margin_mm:
            return self.shape
        pairs = zip(self.shape.pieces, self.surfaces, strict=True)
        return Shape(self.shape.grid, [_widened(*pair, margin_mm, self.shape.grid) for pair in pairs])

    def is_within(self, other: "SmoothLesion", distance_mm: float) -> bool:
        """Tell whether two lesions overlap, or their surfaces come this close."""
        return any(
            own.query(theirs.data, distance_upper_bound=distance_mm)[0].min() <= distance_mm
            or self.shape.holds(theirs.data).any()
            or other.shape.holds(own.data).any()
            for own in self.surfaces
            for theirs in other.surfaces
            if (own.mins - distance_mm <= theirs.maxes).all() and (theirs.mins - distance_mm <= own.maxes).all()
        )


def smooth_lesion(mask: np.ndarray, grid: Grid, planning: Grid) -> SmoothLesion:
    """Put a mask, whose `grid` is in the planning scan's millimetres, on that scan. Each part keeps its volume."""
    parts, _ = label_lesions(mask)
    made = [_smooth_part(parts[box] == label, grid.part(box), planning) for label, box in label_boxes(parts).items()]
    return SmoothLesion(Shape(planning, [piece for piece, _ in made]), [surface for _, surface in made])


def _smooth_part(mask: np.ndarray, grid: Grid, planning: Grid) -> tuple[Piece, KDTree]:
    volume_mm3 = np.count_nonzero(mask) * float(grid.spacing_mm.prod())
    padding = np.maximum(np.ceil((planning.spacing_mm.max() + 1) / grid.spacing_mm), 2).astype(int)
    box = planning.box_around(grid.corners_mm(1.0))
    # A lesion at the scan's edge keeps its volume on the slices that there are.
    box = (clipped(box, planning.shape)[0], *widen(box[1:], 2))
    mask = np.pad(mask, padding[:, None])
    grid = grid.part(widen(whole_box(grid.shape), padding))
    spline = ndimage.spline_filter(_distances_mm(mask, grid.spacing_mm), mode="nearest")

    def sampled(points: Grid) -> np.ndarray:
        matrix = np.linalg.solve(grid.affine, points.affine)
        matrix[:3, 3] = grid.to_index(points.affine[:3, 3] + _TIE_BREAK_MM)
        return ndimage.affine_transform(
            spline, matrix, output_shape=points.shape, output=np.float32, mode="nearest", prefilter=False
        )

    distances_mm = sampled(_points(planning, box))
    level_mm = _level_for(volume_mm3, Piece(box, distances_mm), planning)
    extent_mm = grid.spacing_mm * (np.array(grid.shape) - 1)
    step_mm = max(_STEP_MM, float(extent_mm.max()) / _SURFACE_STEPS)
    even = Grid.from_axes(extent_mm // step_mm + 1, list(step_mm * grid.directions), grid.affine[:3, 3])
    piece = Piece(box, distances_mm - level_mm)
    # With the contours' own points, the margin is exact within each slice.
    on_slices_mm = crossings_mm(piece.distances_mm, _points(planning, box), axes=(1, 2))
    return piece, KDTree(np.concatenate([crossings_mm(sampled(even) - level_mm, even, axes=(0, 1, 2)), on_slices_mm]))


def _distances_mm(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Give each voxel's distance to a smooth surface that leaves every voxel's centre on its own side."""
    finest_mm = spacing_mm.min()
    # Near a round lesion's end, its outline moves far from one thick slice to the next. The next slice must count as
    # about that far away, or the surface would run level between the two outlines, as a step.
    radius_mm = np.cbrt(np.count_nonzero(mask) * spacing_mm.prod() * 3 / (4 * np.pi))
    steps_mm = np.maximum(spacing_mm / 2, 0.7 * np.sqrt(radius_mm * (spacing_mm - finest_mm))) + finest_mm / 2
    distances_mm = ndimage.distance_transform_edt(~mask, steps_mm) - ndimage.distance_transform_edt(mask, steps_mm)
    distances_mm -= np.sign(distances_mm) * finest_mm / 2
    least_mm = 0.15 * finest_mm
    for _ in range(3):
        distances_mm = ndimage.gaussian_filter(distances_mm, 0.6 * finest_mm / spacing_mm, mode="nearest")
        distances_mm = np.where(mask, np.minimum(distances_mm, -least_mm), np.maximum(distances_mm, least_mm))
    return distances_mm


def _level_for(volume_mm3: float, piece: Piece, planning: Grid) -> float:
    """Find the level that keeps the volume, both for a program that adds up contours and for one that counts voxels."""
    (rows, columns), voxel_mm3 = _split(planning), planning.spacing_mm.prod()
    share = max(volume_mm3 / voxel_mm3 * rows * columns, _FEWEST_POINTS) / piece.distances_mm.size
    tried = np.quantile(piece.distances_mm, share * np.array([0.85, 0.97, 1.03, 1.15]))
    shapes = (Shape(planning, [Piece(piece.box, piece.distances_mm - level)]) for level in tried)
    # The contours may be off by up to 2%, where that brings the count of voxels nearer.
    volumes_mm3 = volume_mm3 * np.linspace(0.98, 1.02, 41)
    levels = np.interp(volumes_mm3, [1000 * shape.measure()[0] for shape in shapes], tried)
    counted_mm3 = voxel_mm3 * np.searchsorted(np.sort(piece.distances_mm[:, ::rows, ::columns], axis=None), levels)
    return float(levels[np.hypot(volumes_mm3 - volume_mm3, counted_mm3 - volume_mm3).argmin()])


def _widened(piece: Piece, surface: KDTree, margin_mm: float, planning: Grid) -> Piece:
    more = np.ceil(margin_mm / planning.spacing_mm).astype(int)
    box = widen(piece.box, more)
    points = _points(planning, box)
    own_mm = np.pad(piece.distances_mm, (more * (1, *_split(planning)))[:, None], constant_values=_FAR_MM)
    inside = own_mm <= 0
    # Only points near the new surface need an exact distance. A rough one, from a grid of about 1 mm, finds them.
    strides = np.maximum(1 // points.spacing_mm, 1).astype(int)
    rough = np.ones(np.array(points.shape) // strides + 1, bool)
    on_surface = np.rint(points.to_index(surface.data) / strides).clip(0, np.subtract(rough.shape, 1))
    rough[tuple(on_surface.astype(int).T)] = False
    rough_mm = ndimage.distance_transform_edt(rough, strides * points.spacing_mm).astype(np.float32)
    nearest = [
        np.rint(np.arange(length) / stride).astype(int) for length, stride in zip(points.shape, strides, strict=True)
    ]
    distances_mm = np.pad(rough_mm, (0, 1), "edge")[np.ix_(*nearest)]
    doubt_mm = np.linalg.norm(strides * points.spacing_mm) + _STEP_MM
    near = ~inside & (np.abs(distances_mm - margin_mm) < doubt_mm)
    distances_mm[near] = surface.query(points.to_mm(np.argwhere(near)))[0]
    return Piece(box, np.where(inside, own_mm, distances_mm) - np.float32(margin_mm))


def crossings_mm(values: np.ndarray, grid: Grid, axes: Sequence[int]) -> np.ndarray:
    """Find where the values pass through zero between neighbours along these axes."""
    found = []
    for axis in axes:
        step = np.eye(3, dtype=int)[axis]
        indices = np.argwhere(np.diff(values <= 0, axis=axis))
        here, there = values[tuple(indices.T)], values[tuple((indices + step).T)]
        found.append(grid.to_mm(indices + np.outer(here / (here - there), step)))
    return np.concatenate(found)


def _with_keyholes(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Join each hole to the outline by a channel of no width, which every planning system reads as a hole."""
    polygon = rings[0]
    for hole in rings[1:]:
        distances, nearest = KDTree(polygon).query(hole)
        start = distances.argmin()
        place = nearest[start]
        polygon = np.concatenate([polygon[: place + 1], hole[start:], hole[: start + 1], polygon[place:]])
    return polygon


def area_and_centre(polygon: np.ndarray) -> tuple[float, np.ndarray]:
    following = np.roll(polygon, -1, axis=0)
    wedges = polygon[:, 0] * following[:, 1] - polygon[:, 1] * following[:, 0]
    twice = float(wedges.sum())
    return abs(twice) / 2, wedges @ (polygon + following) / (3 * twice or 1)


def _split(planning: Grid) -> np.ndarray:
    """Give the number of points per pixel, along a column and along a row."""
    return np.maximum(np.rint(planning.spacing_mm[1:] / _STEP_MM), 1).astype(int)


def _points(planning: Grid, box: Box) -> Grid:
    part, split = planning.part(box), np.array([1, *_split(planning)])
    return Grid(tuple((split * part.shape).tolist()), part.affine @ np.diag([*1 / split, 1]))
