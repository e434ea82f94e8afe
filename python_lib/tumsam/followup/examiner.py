"""The work that needs a visit's scan: its contours, its registration and second looks. Each is done only once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy import NotPlacedError, Placement, place_brain
from tumsam.cohorts.visits import Visit
from tumsam.contouring.lesion_files import tagged_structures
from tumsam.errors import TumSamError
from tumsam.followup.cache import Cache
from tumsam.followup.examination import Coverage, Examination, scan_id_of
from tumsam.followup.findings import DETECTOR, Finding
from tumsam.followup.given import read_findings
from tumsam.followup.history import PlacedVisit
from tumsam.followup.second_look import Click, look_again
from tumsam.imaging import identity_of
from tumsam.imaging.masks import read_contoured_image
from tumsam.imaging.space.geometry import Grid, is_volume
from tumsam.imaging.space.registration import Registration, RegistrationError, register
from tumsam.imaging.space.registration.head import is_in_hounsfield
from tumsam.notes import Note
from tumsam.progress import Progress

if TYPE_CHECKING:
    from tumsam.segmentation.choice import SegmentOptions

# A scan may share too little with the one before it, if either shows only a part of the head.
_EARLIER_SCANS_TRIED = 3


class Examiner:
    """Examines one patient's visits. PyTorch is imported only if a visit has no contours."""

    def __init__(self, cache: Cache, options: "SegmentOptions", models_id: str, progress: Progress) -> None:
        self._cache, self._options, self._models_id, self._progress = cache, options, models_id, progress
        self._read: Callable[[Path, str | None, Path | None], sitk.Image] = lru_cache(maxsize=2)(_read_scan)

    def scan(self, visit: Visit) -> sitk.Image:
        return self._read(visit.scan, visit.series, visit.mask)

    def examine(self, visit: Visit, inputs_id: str) -> Examination:
        return Examination.from_json(self._cache.value(("visit", inputs_id), lambda: self._examine(visit).to_json()))

    def place(self, visit: Visit, examination: Examination, earlier: Sequence[PlacedVisit]) -> PlacedVisit:
        """Register a visit to the MR before it, which is the most alike, and so to the patient's first scan."""
        same = [each for each in earlier if each.examination.scan_id == examination.scan_id]
        if same:
            note = Note("same_scan", f"This is the scan of {same[0].visit.date}.")
            examination = replace(examination, notes=[*examination.notes, note])
            return PlacedVisit(visit, examination, f"{examination.scan_id}-{len(same)}", same[0].to_first)
        if not earlier:
            return PlacedVisit(visit, examination, examination.scan_id, Registration(np.eye(4)))
        problems = []
        for other in sorted(earlier, key=lambda each: not each.examination.is_ct)[::-1][:_EARLIER_SCANS_TRIED]:
            found = self._registration(visit, examination, other)
            if isinstance(found, list):
                to_first = Registration(other.to_first.matrix @ found[0], *found[1:])
                return PlacedVisit(visit, examination, examination.scan_id, to_first)
            problems.append(f"The scan of {visit.date} does not fit that of {other.visit.date}. {found}")
        raise RegistrationError(problems[0])

    def look(self, placed: PlacedVisit, points_mm: np.ndarray, radius_mm: float) -> Finding | None:
        def seek() -> dict[str, Any] | None:
            self._progress(f"Looking again at {placed.visit.date}")
            found = look_again(self.scan(placed.visit), points_mm, radius_mm, click_with(self._options))
            return found.to_json() if found else None

        place = [*(points_mm.mean(axis=0).round(1) + 0.0).tolist(), round(radius_mm, 1)]
        found = self._cache.value(("look", placed.examination.scan_id, place, self._models_id), seek)
        return found and Finding.from_json(found, placed.examination.grid)

    def placement(self, placed: PlacedVisit) -> Placement | None:
        """Put a visit's brain into the template's space, which names the lesions' locations."""

        def fit() -> dict[str, Any] | None:
            try:
                found = place_brain(self.scan(placed.visit))
            except NotPlacedError:
                return None
            return vars(found)

        found = self._cache.value(("placement", placed.examination.scan_id), fit)
        return found and Placement(**found | {"matrix": np.array(found["matrix"])})

    def _registration(self, visit: Visit, examination: Examination, other: PlacedVisit) -> list[Any] | str:
        def fit() -> list[Any] | str:
            self._progress(f"Registering {visit.date}")
            # The earlier scan first, so that the later one stays in memory for the next visit.
            fixed = self.scan(other.visit)
            try:
                found = register(self.scan(visit), fixed)
            except RegistrationError as error:
                return str(error)
            return [found.matrix.tolist(), found.agreement, found.residual_mm]

        return self._cache.value(("registration", examination.scan_id, other.examination.scan_id), fit)

    def _examine(self, visit: Visit) -> Examination:
        self._progress(f"Reading {visit.date}")
        scan = self.scan(visit)
        identity, voxels = identity_of(scan), sitk.GetArrayViewFromImage(scan)
        if not is_volume(scan) or voxels.min() == voxels.max():
            raise TumSamError(f"{visit.scan} is not a 3-D scan of a head. Check the table's 'scan' column.")
        is_ct = identity.modality == "CT" or is_in_hounsfield(voxels[::2, ::4, ::4])
        if visit.mask:
            findings, reviewed, from_drafts, notes = read_findings(visit, scan)
        elif is_ct:
            raise TumSamError(f"{visit.scan} is a CT, on which nothing can be detected. Give its contours as its mask.")
        else:
            (findings, notes), reviewed, from_drafts = self._detect(scan), False, True
        return Examination(
            scan_id=scan_id_of(scan),
            grid=Grid.of(scan),
            identity=identity,
            is_ct=is_ct,
            coverage=Coverage.of(scan),
            findings=findings,
            reviewed=reviewed,
            automatic=not visit.mask,
            from_drafts=from_drafts,
            notes=list(notes),
        )

    def _detect(self, scan: sitk.Image) -> tuple[list[Finding], Sequence[Note]]:
        from tumsam.segmentation.pipeline import Segmenter

        result = Segmenter(self._options).segment(scan, progress=self._progress)
        structures = (each for group in (result.found, result.small) for each in tagged_structures(result, group))
        return [Finding.of(each, Grid.of(scan), DETECTOR) for each in structures], result.notes


def click_with(options: "SegmentOptions") -> Click:
    """Give the click model, with the refiner that contours the other lesions, so that their sizes can be compared."""

    def click(scan: sitk.Image, voxel: tuple[int, ...]) -> np.ndarray | None:
        from tumsam.prompting.prompter import Prompter
        from tumsam.prompting.request import LesionPrompt, NoLesionError, PromptOptions

        prompter = Prompter(PromptOptions(refiner=options.refiner, device=options.device))
        try:
            return sitk.GetArrayFromImage(prompter.contour(scan, LesionPrompt(inside=(voxel,))).found.labels) != 0
        except NoLesionError:
            return None

    return click


def _read_scan(path: Path, series: str | None, mask: Path | None) -> sitk.Image:
    return read_contoured_image(path, series, [mask] if mask else [])
