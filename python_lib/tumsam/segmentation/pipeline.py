"""From a scan to its lesions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from tumsam.engine import Engine
from tumsam.imaging import image_like
from tumsam.imaging.structures import Structure
from tumsam.networks.store import ModelStore
from tumsam.notes import Note
from tumsam.progress import Progress, silent, timed
from tumsam.scan import Scan
from tumsam.segmentation.assemble import assemble
from tumsam.segmentation.candidates import Candidate, find_candidates, with_filled_core
from tumsam.segmentation.choice import Choice, SegmentOptions, choose_models
from tumsam.segmentation.detection import detect
from tumsam.segmentation.limits import header_notes, limits_of
from tumsam.segmentation.prepared import PreparedScan
from tumsam.segmentation.refinement import refine
from tumsam.segmentation.result import Provenance, Segmentation
from tumsam.wording import counted

Contours: TypeAlias = sitk.Image | Sequence[Structure]


class Segmenter:
    """Contours scans in memory. Models are loaded when first needed, and kept for the next scan."""

    def __init__(self, options: SegmentOptions | None = None, engine: Engine | None = None) -> None:
        self.options = options or SegmentOptions()
        self._store = (engine or Engine()).models(self.options.device, self.options.full_precision)

    def load(self, choice: Choice) -> None:
        """Load the detector and the refiner now, so that a fault in either shows before the first scan."""
        for entry in filter(None, (choice.detector, choice.refiner)):
            self._store.load(entry)

    def segment(
        self, scan: Scan | sitk.Image, contours: Contours | None = None, progress: Progress = silent
    ) -> Segmentation:
        """Find and contour a scan's lesions.

        Given `contours`, those are refined and nothing is detected. They are a mask on the scan's grid, or named
        structures, each of which is refined alone and keeps its name.
        """
        return self._store.run(lambda store: self._segment(store, Scan.of(scan), contours, progress))

    def _segment(self, store: ModelStore, scan: Scan, contours: Contours | None, progress: Progress) -> Segmentation:
        options, hardware, seconds = self.options, store.hardware, dict[str, float]()
        choice = choose_models(options, contours is None)
        notes = list(header_notes(scan, choice.kind, options.insist, contours is None))

        def find_brain(head: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
            assert choice.stripper
            return store.brain_mask(choice.stripper, scan.digest, head, spacing_mm, progress)

        with timed(seconds, "strip", f"Finding the {choice.kind.body_part}", progress):
            prepared = choice.kind.prepare(
                scan, hardware.device, options.strip, _union(contours, scan.image), find_brain
            )
        with timed(seconds, "load_models", "Loading the models", progress):
            used = [each for each in choice.entries() if each is not choice.stripper or prepared.skull_removed]
            models = {entry.kind: store.load(entry, progress) for entry in used}
        with timed(seconds, "detect", "Detecting lesions" if contours is None else "Reading the contours", progress):
            if contours is None:
                assert choice.detector
                candidates = self._filled(detect(prepared, models["detector"], choice.detector, progress))
            else:
                candidates = self._filled(_given_candidates(contours, prepared))
        with timed(seconds, "place", "Checking what the scan covers", progress):
            notes += limits_of(prepared)
        doubtful = [candidate for candidate in candidates if candidate.doubt]
        if choice.refiner and (likely := [candidate for candidate in candidates if not candidate.doubt]):
            with timed(seconds, "refine", "Refining contours", progress):
                refiner, volume = models["refiner"], prepared.z_scores
                refined = refine(volume, likely, refiner, choice.refiner, options.fill_cores, progress)
                candidates = self._filled(refined) + doubtful
        with timed(seconds, "assemble", "Measuring lesions", progress):
            found, small = assemble(prepared, candidates, options.min_diameter_mm)
        entries = {entry.kind: replace(entry, files=models[entry.kind].checksums) for entry in used}
        provenance = Provenance(
            detector=entries.get("detector"),
            refiner=entries.get("refiner"),
            stripper=entries.get("stripper"),
            device=hardware.name,
            precision=hardware.precision,
            skull_removed=prepared.skull_removed,
            seconds=seconds,
        )
        notes += [*dict.fromkeys(hardware.notes), provenance.note()]
        if small.lesions:
            aside = f"{counted(len(small.lesions), 'finding')} set aside as too small or doubtful."
            notes.append(Note("set_aside", f"The automatic draft had {aside}"))
        return Segmentation(scan.image, choice.kind, found, small, options, provenance, notes, prepared)

    def _filled(self, candidates: list[Candidate]) -> list[Candidate]:
        if not self.options.fill_cores:
            return candidates
        return [replace(candidate, probability=with_filled_core(candidate.probability)) for candidate in candidates]


def _union(contours: Contours | None, scan: sitk.Image) -> sitk.Image | None:
    if not isinstance(contours, Sequence):
        return contours
    mask = np.zeros(scan.GetSize()[::-1], bool)
    for structure in contours:
        mask[structure.box] |= structure.voxels
    return image_like(mask, scan)


def _given_candidates(contours: Contours, prepared: PreparedScan) -> list[Candidate]:
    if not isinstance(contours, Sequence):
        return find_candidates(prepared.from_scan_grid(contours) > 0, "mask")
    return [
        replace(candidate, given=structure.segment)
        for structure in contours
        for candidate in _given_candidates(_union([structure], prepared.scan), prepared)
    ]
