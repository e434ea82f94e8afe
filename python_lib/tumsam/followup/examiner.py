"""The work that needs a visit's scan: its contours, its registration and second looks. Each is done only once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy import Placement
from tumsam.cohorts.visits import Visit
from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.followup.cache import Cache
from tumsam.followup.examination import Coverage, Examination
from tumsam.followup.findings import DETECTOR, Finding
from tumsam.followup.given import read_findings
from tumsam.followup.matching import LastSeen, Links, link
from tumsam.followup.second_look import Click, look_again
from tumsam.imaging.masks import referenced_series
from tumsam.imaging.space.geometry import Grid, is_volume
from tumsam.imaging.space.registration import Registration, RegistrationError, register
from tumsam.notes import Note
from tumsam.progress import Progress
from tumsam.scan import Scan

if TYPE_CHECKING:
    from tumsam.segmentation.choice import SegmentOptions

# A scan may share too little with the one before it, if either shows only a part of the head.
_EARLIER_SCANS_TRIED = 3
_LARGEST_LESION_ML = 400


class Examiner:
    """Examines one patient's visits. PyTorch is imported only if a visit has no contours."""

    def __init__(
        self, engine: Engine, cache: Cache, options: "SegmentOptions", models_id: str, progress: Progress
    ) -> None:
        self.cache, self.progress = cache, progress
        self._engine, self._options, self._models_id = engine, options, models_id
        self._read: Callable[[Path, str | None, Path | None], Scan] = lru_cache(maxsize=2)(_read_scan)

    def scan(self, visit: Visit) -> Scan:
        return self._read(visit.scan, visit.series, visit.mask)

    def examine(self, visit: Visit) -> Examination:
        content = self.cache.value(("visit", visit.inputs_id), lambda: self._examine(visit).to_json())
        return Examination.from_json(content, visit)

    def place(self, examination: Examination, earlier: Sequence[Examination]) -> Examination:
        """Register a visit to the MR before it, which is the most alike, and so to the patient's first scan."""
        if same := [each for each in earlier if each.digest == examination.digest]:
            return replace(examination, repeats=len(same), to_first=Registration(same[0].to_first.matrix))
        problems = []
        for other in sorted(earlier, key=lambda each: not each.is_ct)[::-1][:_EARLIER_SCANS_TRIED]:
            found = self._registration(examination, other)
            if isinstance(found, list):
                return replace(examination, to_first=Registration(other.to_first.matrix @ found[0], *found[1:]))
            problems.append(f"The scan of {examination.visit.date} does not fit that of {other.visit.date}. {found}")
        if problems:
            raise RegistrationError(problems[0])
        return examination

    def link(self, outlines: Sequence[LastSeen], findings: Sequence[Finding]) -> Links:
        shapes = [(each.checksum, each.centre_mm.tolist()) for each in (*(old.finding for old in outlines), *findings)]
        moves = [(each.lesion, each.current, each.to_scan.matrix.tobytes().hex()) for each in outlines]
        found = self.cache.value(str(("links", shapes, moves)), lambda: vars(link(outlines, findings)))
        return Links(**found | {"lesion_of": {int(index): name for index, name in found["lesion_of"].items()}})

    def look(self, examination: Examination, points_mm: np.ndarray, radius_mm: float, clicks: bool) -> Finding | None:
        def seek() -> dict[str, Any] | None:
            self.progress(f"Looking again at {examination.visit.date}")
            scan, click = self.scan(examination.visit).image, click_with(self._options, self._engine)
            found = look_again(scan, points_mm, radius_mm, click if clicks else None)
            return found.seen_in(scan).to_json() if found else None

        place = [*(points_mm.mean(axis=0).round(1) + 0.0).tolist(), round(radius_mm, 1)]
        found = self.cache.value(("look", examination.digest, place, clicks and self._models_id), seek)
        return found and Finding.from_json(found, examination.grid)

    def placement(self, examination: Examination) -> Placement | None:
        """Put a visit's brain into the template's space, which names the lesions' locations."""

        def fit() -> dict[str, Any] | None:
            placement = self.scan(examination.visit).placement
            return vars(placement) if placement else None

        found = self.cache.value(("placement", examination.digest), fit)
        return found and Placement(**found | {"matrix": np.array(found["matrix"])})

    def _registration(self, examination: Examination, other: Examination) -> list[Any] | str:
        def fit() -> list[Any] | str:
            self.progress(f"Registering {examination.visit.date}")
            # The earlier scan first, so that the later one stays in memory for the next visit.
            fixed = self.scan(other.visit).image
            try:
                found = register(self.scan(examination.visit).image, fixed)
            except RegistrationError as error:
                return str(error)
            return [found.matrix.tolist(), found.agreement, found.residual_mm]

        return self.cache.value(("registration", examination.digest, other.digest), fit)

    def _examine(self, visit: Visit) -> Examination:
        self.progress(f"Reading {visit.date}")
        scan = self.scan(visit)
        voxels = sitk.GetArrayViewFromImage(scan.image)
        if not is_volume(scan.image) or voxels.min() == voxels.max():
            raise TumSamError(f"{visit.scan} is not a 3-D scan of a head. Check the table's 'scan' column.")
        if visit.mask:
            findings, reviewed, from_drafts, notes = read_findings(visit, scan.image)
        elif scan.is_ct:
            raise TumSamError(f"{visit.scan} is a CT, on which nothing can be detected. Give its contours as its mask.")
        else:
            (findings, notes), reviewed, from_drafts = self._detect(scan), False, True
        largest_ml = max((each.volume_ml for each in findings), default=0)
        head_ml = np.count_nonzero(voxels > voxels.min()) * np.prod(scan.image.GetSpacing()) / 1000
        if largest_ml > min(_LARGEST_LESION_ML, head_ml / 2):
            raise TumSamError(
                f"The contours of {visit.date} hold a part of {largest_ml:.0f} mL, which is too large for a lesion.",
                "Check that the table's 'mask' is not one of the brain or the head.",
            )
        return Examination(
            visit=visit,
            digest=scan.digest,
            grid=Grid.of(scan.image),
            identity=scan.identity,
            is_ct=scan.is_ct,
            coverage=Coverage.of(scan.image),
            findings=[each.seen_in(scan.image) for each in findings],
            reviewed=reviewed,
            automatic=not visit.mask,
            from_drafts=from_drafts,
            notes=list(notes),
        )

    def _detect(self, scan: Scan) -> tuple[list[Finding], Sequence[Note]]:
        from tumsam.contouring.lesion_files import tagged_structures
        from tumsam.segmentation.pipeline import Segmenter

        result = Segmenter(self._options, self._engine).segment(scan, progress=self.progress)
        structures = (each for group in (result.found, result.small) for each in tagged_structures(result, group))
        return [Finding.of(each, Grid.of(scan.image), DETECTOR) for each in structures], result.notes


def click_with(options: "SegmentOptions", engine: Engine) -> Click:
    """Give the click model, with the refiner that contours the other lesions, so that their sizes can be compared."""

    def click(scan: sitk.Image, voxel: tuple[int, ...]) -> np.ndarray | None:
        from tumsam.prompting.prompter import Prompter
        from tumsam.prompting.request import LesionPrompt, NoLesionError, PromptOptions

        prompter = Prompter(PromptOptions(refiner=options.refiner, device=options.device), engine)
        try:
            return sitk.GetArrayFromImage(prompter.contour(scan, LesionPrompt(inside=(voxel,))).found.labels) != 0
        except NoLesionError:
            return None

    return click


def _read_scan(path: Path, series: str | None, mask: Path | None) -> Scan:
    return Scan.read(path, series, map(referenced_series, [[mask] if mask else []]))
