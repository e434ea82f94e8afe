"""The pictures of a patient's scans. They show only the visits that decide, so their number does not keep growing."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy.template import transformed
from tumsam.followup.cache import Cache
from tumsam.followup.difference import Difference, greys
from tumsam.followup.findings import pack
from tumsam.followup.record import Course, Sighting, TimePoint
from tumsam.followup.terms import PRESENT
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.geometry import Grid
from tumsam.report.overlay import close_up, draw_overlay, slice_around, tissue_window
from tumsam.report.pictures import BRAIN_WINDOW_HU, embedded
from tumsam.scan import Scan

_BRAIN_MM, _BRAIN_CORNER_MM = np.array([144, 180, 180]), np.array([-90, -96, -74])  # a box round the template's brain
_SLABS, _SLAB_GRID = 12, (96, 150, 150)


class Pictures:
    """Gives each as the `src` of an <img>, and draws it once. A new visit needs only the last two scans."""

    def __init__(self, course: Course, scan_of: Callable[[TimePoint], Scan], cache: Cache) -> None:
        self._course, self._scan_of, self._cache = course, scan_of, cache
        self.compared = [visit for visit in course.visits if not (visit.is_plan or visit.is_unfit)][-2:]
        self._widths_mm = dict.fromkeys(course.lesions, 50)
        for visit in course.visits:
            self._widths_mm |= {name: 100 for name, each in visit.lesions.items() if (each.axial_diameter_mm or 0) > 35}

    def deciding(self, name: str) -> list[TimePoint]:
        """Choose a lesion's first visit, its latest treatment, baseline and smallest size, and the last two MRs."""
        seen = [visit for visit in self._course.visits if name in visit.lesions]
        baseline = self._course.baseline_of(seen[-1])
        measured = [at for at in seen if at.name >= baseline.name and at.lesions[name].state == PRESENT]
        smallest = sorted(measured, key=lambda at: (at.is_plan, at.lesions[name].axial_diameter_mm))[:1]
        treated = [at for at in seen if at.treatment and at.lesions[name].treated_on == at.date][-1:]
        names = {at.name for at in (seen[0], *treated, *smallest, *self.compared)}
        names |= {baseline.name} if name in baseline.lesions else set()
        return [visit for visit in self._course.visits if visit.name in names]

    def close_ups(self, wanted: Iterable[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
        """Draw lesions at visits, given by the names of both, with a picture for each line that was measured."""
        pictures = {}
        for visit_name, name in sorted(set(wanted), reverse=True):  # each scan is read once, and the latest first
            visit = self._course.visit(visit_name)
            lesion = visit.lesions.get(name, Sighting())
            key = ("close-up", visit.scan_id, lesion.callipers_mm, [pack(each.voxels) for each in lesion.pieces])
            pictures[visit_name, name] = [
                self._cache.value((key, view), partial(self._draw, visit, lesion, *view))
                for view in self._views(name, visit)
            ]
        return pictures

    def change_at(self, name: str) -> str:
        """Draw the difference image on the slice of a lesion's latest close-up. No outline hides its rim."""
        view = self._views(name, self.compared[1])[0]

        def draw() -> str:
            scan = self._scan_of(self.compared[1]).image
            return close_up(self._difference.image(Grid.of(scan).part(slice_around(scan, *view))), (0, 255))

        return self._cache.value(("change", self._pair, view), draw)

    def slabs(self) -> list[str]:
        """Draw the brain in axial slabs from the top down, each with the greatest brightening that it holds."""
        return self._cache.value(("slabs", self._pair, self._course.to_template), self._draw_slabs)

    def _views(self, name: str, visit: TimePoint) -> list[tuple[list[float], int]]:
        """Give the middle of each line that was measured, or else the lesion's place, with the picture's width."""
        source = visit if name in visit.lesions else next(at for at in self._course.visits if name in at.lesions)
        centres_mm = np.mean(source.lesions[name].callipers_mm or [[source.lesions[name].centre_mm]], axis=1)
        return [(at, self._widths_mm[name]) for at in (transformed(source.to(visit), centres_mm).round(1) + 0).tolist()]

    def _draw(self, visit: TimePoint, lesion: Sighting, centre_mm: list[float], width_mm: int) -> str:
        box = slice_around(scan := self._scan_of(visit).image, centre_mm, width_mm)
        part = sitk.Resample(scan, Grid.of(scan).part(box).image(), interpolator=sitk.sitkNearestNeighbor)
        window = tissue_window(sitk.GetArrayViewFromImage(scan)[::2, ::2, ::2], sitk.GetArrayViewFromImage(part))
        mask = BoxedMask.union(lesion.pieces).within(box)
        return close_up(part, BRAIN_WINDOW_HU if visit.is_ct else window, mask, lesion.callipers_mm)

    @cached_property
    def _pair(self) -> object:
        earlier, current = self.compared
        return earlier.scan_id, current.scan_id, (earlier.to(current).round(3) + 0.0).tolist()

    @cached_property
    def _difference(self) -> Difference:
        earlier, current = self.compared
        return Difference(self._scan_of(current).image, self._scan_of(earlier).image, earlier.to(current))

    def _draw_slabs(self) -> list[str]:
        current, steps_mm = self.compared[1], np.eye(3)[::-1] * (_BRAIN_MM / _SLAB_GRID)[:, None]
        grid = Grid.from_axes(_SLAB_GRID, list(steps_mm), _BRAIN_CORNER_MM)
        if self._course.to_template:
            grid = Grid(grid.shape, np.linalg.solve(np.dot(self._course.to_template, current.to_first), grid.affine))
        else:
            corners_mm = Grid.of(self._scan_of(current).image).corners_mm()
            grid = Grid.from_axes(
                grid.shape, list(steps_mm * np.ptp(corners_mm, axis=0) / _BRAIN_MM[::-1]), corners_mm.min(axis=0)
            )
        brightest = np.fmax.reduce(self._difference.change(grid).reshape(_SLABS, -1, 1, *grid.shape[1:]), axis=1)
        plane = Grid(brightest.shape[1:], grid.affine)
        slabs = (draw_overlay(plane.image(greys(each, plane)), [], 2, 130, window=(0, 255)) for each in brightest[::-1])
        return [embedded(slab.save, "jpeg", quality=85) for slab in slabs]
