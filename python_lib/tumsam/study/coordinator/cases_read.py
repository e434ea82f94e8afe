"""A study's cases, read one at a time: scans are stored for the readers, and contours go into the key."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.cohorts import Case
from tumsam.errors import TumSamError, errors_about, setting
from tumsam.imaging.choosing import Reason, choose, in_words
from tumsam.imaging.headers import PIXELS_ONLY
from tumsam.imaging.masks import read_contoured_image
from tumsam.metrics.masks import Mask
from tumsam.study.coordinator.key import PartialLesion
from tumsam.study.design.evening import evened, movement
from tumsam.study.design.faces import without_face
from tumsam.study.design.items import (
    Drawings,
    Item,
    diameter_mm,
    dice_against_consensus,
    dice_between,
    lesions_across,
    whole_image,
)
from tumsam.study.design.misplaced_masks import contours_in_the_air
from tumsam.study.design.settings import Source, StudySettings
from tumsam.study.design.style import coarser_spacing_mm, style_of
from tumsam.study.reader.bundle import insert_contours
from tumsam.study.reader.voxels import enclosing_box, middle_of, packed, save_scan


@dataclass
class CasesRead:
    """What reading the cases has found so far. It holds no voxels, so memory stays flat."""

    settings: StudySettings
    key_database: sqlite3.Connection
    items: list[Item] = field(default_factory=list)
    partial_lesions: list[PartialLesion] = field(default_factory=list)
    coarser: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # source to where it is
    warnings: list[str] = field(default_factory=list)
    small_lesions: int = 0
    faces_removed: set[str] = field(default_factory=set)  # cases

    def add(self, case: Case, copy: Path) -> None:
        """Read a case, and store its scan as `copy` if it has anything to judge."""
        settings = self.settings

        def warn(text: str) -> None:
            self.warnings.append(f"Case {case.name}: {text}")

        with errors_about(f"Case {case.name}"):
            scan = read_contoured_image(case.scan, case.parts.series or settings.series, case.masks.values())
        masks = {source.name: self._read_mask(case, source, scan) for source in settings.sources}
        for source, path in case.masks.items():
            if spacing_mm := coarser_spacing_mm(path, scan):
                self.coarser[source].append(f"{case.name}: {_mm(spacing_mm)} against {_mm(scan.GetSpacing())}")
        with errors_about(f"Case {case.name}"):
            if misplaced := contours_in_the_air(scan, masks):
                if misplaced.certain and not settings.aligned:
                    remedy = f"Check the files' names. If they are right, use {setting('aligned', 'true')}."
                    raise TumSamError(f"{misplaced.description} {remedy}")
                warn(misplaced.description)
            kept = self._to_judge(case, scan, masks)
            if not kept:
                return
            faceless = None if settings.keep_faces else without_face(scan, list(masks.values()), warn)
        if faceless is not None:
            self.faces_removed.add(case.name)
        save_scan(scan if faceless is None else faceless, copy)
        against_all, against_others = dice_against_consensus(masks, settings.consensus_sources, kept)
        shape, spacing_mm = scan.GetSize()[::-1], scan.GetSpacing()[::-1]
        for place, drawn in enumerate(kept):
            drawings = evened(drawn, shape, spacing_mm) if settings.evens_style else drawn
            item = Item(
                number=len(self.items),
                case=case.name,
                patient=case.patient,
                lesion=place + 1 if settings.task.unit == "lesion" else 0,
                scan=copy.name,
                sources=list(drawings),
                dice=dice_between(drawings),
                consensus_dice=against_all[place],
                leave_one_out_dice=against_others[place],
                style={source: style_of(contour, spacing_mm) for source, contour in drawings.items()},
                moved={
                    source: list(movement(drawn[source], contour, spacing_mm))
                    for source, contour in drawings.items()
                    if settings.evens_style
                },
                unevened_dice=dice_between(drawn) if settings.evens_style else {},
            )
            insert_contours(self.key_database, item.number, list(map(packed, drawings.values())))
            self.items.append(item)

    def _read_mask(self, case: Case, source: Source, scan: sitk.Image) -> Mask:
        path, aligned = case.masks[source.name], self.settings.aligned
        with errors_about(f"Source {source.name!r}, case {case.name}"):
            selection = replace(case.parts.in_place_of(source.selection), aligned=aligned)
            chosen = choose(path, scan, selection)
            if left_out := in_words([each for each in chosen.left_out if each.reason != Reason.NOT_CHOSEN]):
                self.warnings.append(f"Case {case.name}: left out of {source.name}: {left_out}.")
            return chosen.union().reshape(scan.GetSize()[::-1])

    def _to_judge(self, case: Case, scan: sitk.Image, masks: dict[str, Mask]) -> list[Drawings]:
        found = lesions_across(masks) if self.settings.task.unit == "lesion" else whole_image(masks)
        if least_mm := self.settings.min_diameter:
            if scan.HasMetaDataKey(PIXELS_ONLY):
                raise TumSamError(f"{case.scan.name} states no pixel size, which 'min_diameter' needs. Remove that.")
            large = [drawings for drawings in found if diameter_mm(drawings, scan.GetSpacing()[::-1]) >= least_mm]
            self.small_lesions += len(found) - len(large)
            found = large
        self.partial_lesions += [_partial(case, drawings) for drawings in found if len(drawings) < len(masks)]
        # A rating study keeps every contour: leaving out false positives would flatter their source.
        return [drawings for drawings in found if len(drawings) == len(masks) or self.settings.design == "rating"]


def _partial(case: Case, drawings: Drawings) -> PartialLesion:
    contours = list(drawings.values())
    centre = middle_of(enclosing_box(contours, ()))
    voxels = np.median([contour.count for contour in contours])
    return PartialLesion(case.name, list(drawings), round(voxels), [*centre[::-1], 0][:3])


def _mm(spacing_mm: tuple[float, ...]) -> str:
    return " x ".join(f"{step:.3g}" for step in spacing_mm) + " mm"
