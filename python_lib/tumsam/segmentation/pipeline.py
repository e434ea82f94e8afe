"""From a scan to its lesions."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.models import catalogue
from tumsam.models.entry import DetectorEntry, RefinerEntry
from tumsam.progress import Progress, silent, timed
from tumsam.segmentation.assemble import assemble, check_count
from tumsam.segmentation.brain import Brain, prepare_brain
from tumsam.segmentation.candidates import Candidate, find_candidates, with_filled_core
from tumsam.segmentation.combine import combine
from tumsam.segmentation.device import choose_hardware, is_out_of_memory
from tumsam.segmentation.grid import resize
from tumsam.segmentation.result import Segmentation, SegmentOptions

if TYPE_CHECKING:
    from tumsam.segmentation.detect import Detector
    from tumsam.segmentation.refine import Refiner


class Segmenter:
    """Loads each model when it is first needed, and keeps it for the next scan."""

    def __init__(self, options: SegmentOptions | None = None) -> None:
        self.options = options or SegmentOptions()
        self._hardware = choose_hardware(self.options.device, self.options.full_precision)
        self._detector: Detector | None = None
        self._refiner: Refiner | None = None

    def load(self, detect: bool = True, progress: Progress = silent) -> None:
        options = self.options
        if detect and not self._detector:
            from tumsam.segmentation.detect import Detector

            entry = catalogue.find("detector", options.detector)
            assert isinstance(entry, DetectorEntry)
            entry = replace(entry, labels=options.detector_labels or entry.labels)
            self._detector = Detector(entry, self._hardware, options.plain_trainer)
        if options.refiner != "none" and not self._refiner:
            from tumsam.segmentation.refine import Refiner

            entry = catalogue.find("refiner", options.refiner)
            assert isinstance(entry, RefinerEntry)
            self._refiner = Refiner(replace(entry, mode=options.mode or entry.mode), self._hardware, progress)

    def segment(
        self, scan: sitk.Image, contours: sitk.Image | None = None, progress: Progress = silent
    ) -> Segmentation:
        """With `contours`, a mask on the scan's grid, those are refined and the detector is not used."""
        self._hardware.notes.clear()
        try:
            return self._segment(scan, contours, progress)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self._hardware.device.type == "cpu":
                raise MemoryError from error
        # Outside the handler, so that the failed run's tensors are freed.
        result = Segmenter(replace(self.options, device="cpu")).segment(scan, contours, progress)
        result.record["settings"] = asdict(self.options)
        result.record["notes"].append(f"{self._hardware.name} ran out of memory, so the CPU was used.")
        return result

    def _segment(self, scan: sitk.Image, contours: sitk.Image | None, progress: Progress) -> Segmentation:
        options, seconds = self.options, dict[str, float]()
        with timed(seconds, "strip", "Finding the brain", progress):
            brain = prepare_brain(scan, self._hardware.device, options.strip, contours)
        with timed(seconds, "load_models", "Loading the models", progress):
            self.load(contours is None, progress)
        with timed(seconds, "detect", "Detecting lesions" if contours is None else "Reading the contours", progress):
            candidates = self._filled(self._first_contours(brain, contours, progress))
        if self._refiner and candidates:
            with timed(seconds, "refine", "Refining contours", progress):
                candidates = self._refined(brain, candidates, progress)
        with timed(seconds, "assemble", "Measuring lesions", progress):
            found, small = assemble(brain, candidates, options.min_diameter_mm)
        record = {
            "detector": _described(self._detector) if contours is None else None,
            "refiner": _described(self._refiner),
            "settings": asdict(options),
            "device": self._hardware.name,
            "precision": str(self._hardware.dtype).removeprefix("torch."),
            "skull_removed": brain.skull_removed,
            "seconds": seconds,
            "notes": list(dict.fromkeys(self._hardware.notes)),
        }
        return Segmentation(scan, found, small, record)

    def _first_contours(self, brain: Brain, contours: sitk.Image | None, progress: Progress) -> list[Candidate]:
        if contours is not None:
            candidates = find_candidates(brain.from_scan_grid(contours) > 0, "mask")
        else:
            assert self._detector
            probability = self._detector.probability(brain, progress)
            if not np.isfinite(probability).all():
                raise TumSamError("The detector's output is not a number. Add --full-precision, or check its weights.")
            probability = probability * (resize(brain.native.inside, probability.shape) > 0.1)
            candidates = find_candidates(probability, "detector", self._detector.entry.least_peak)
        check_count(len(candidates))
        return candidates

    def _refined(self, brain: Brain, candidates: list[Candidate], progress: Progress) -> list[Candidate]:
        assert self._refiner
        firsts = [candidate.probability.on_grid(brain.working.shape) for candidate in candidates]
        refined = list(candidates)
        for place, redrawn in self._refiner.refine(brain.working, firsts, progress).items():
            # A drawn mask has no probabilities to blend with.
            weight = 1 if candidates[place].confidence is None else self._refiner.entry.weight
            probability = with_filled_core(redrawn.probability) if self.options.fill_cores else redrawn.probability
            refined[place] = combine(candidates[place], firsts[place], probability, redrawn.share_of_boxes, weight)
        return self._filled(refined)

    def _filled(self, candidates: list[Candidate]) -> list[Candidate]:
        if not self.options.fill_cores:
            return candidates
        return [replace(candidate, probability=with_filled_core(candidate.probability)) for candidate in candidates]


def _described(model: "Detector | Refiner | None") -> dict[str, Any] | None:
    if model is None:
        return None
    return {key: value for key, value in asdict(model.entry).items() if key != "folder"} | {"files": model.checksums}
