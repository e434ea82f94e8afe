"""What to segment with, and what comes of it. Needs no torch."""

from dataclasses import dataclass, field
from typing import Any

import SimpleITK as sitk

from tumsam.imaging import LesionShape


@dataclass(frozen=True, kw_only=True)
class SegmentOptions:
    detector: str | None = None  # a name or a path; None takes the default
    refiner: str | None = None  # likewise, or "none"
    stripper: str | None = None
    mode: str | None = None  # "crops" or "whole-slice"; None takes the refiner's own
    device: str = field(default="auto", compare=False)  # a batch may resume on another
    full_precision: bool = False
    strip: str = "auto"  # or "always" or "never"
    fill_cores: bool = True
    min_diameter_mm: float = 5.0
    detector_labels: tuple[int, ...] = ()
    plain_trainer: bool = False


@dataclass(frozen=True)
class Lesion:
    shape: LesionShape
    confidence: float | None
    contoured_by: str


@dataclass(frozen=True)
class LesionGroup:
    noun: str  # "Lesion" or "Small candidate"
    labels: sitk.Image  # on the scan's grid; 1 is the largest lesion
    lesions: list[Lesion]

    def name_of(self, lesion: Lesion) -> str:
        return f"{self.noun} {lesion.shape.label}"

    def caption_of(self, lesion: Lesion) -> str:
        shape = lesion.shape
        confidence = "" if lesion.confidence is None else f", confidence {lesion.confidence:.2f}"
        return f"{self.name_of(lesion)}: {_millilitres(shape.volume_ml)}, {shape.diameter_mm:.1f} mm{confidence}"


@dataclass(frozen=True)
class Segmentation:
    scan: sitk.Image
    found: LesionGroup
    small: LesionGroup  # candidates under the least diameter
    record: dict[str, Any]  # the models, settings, device and seconds

    def models_used(self) -> str:
        models = {kind: self.record[kind] for kind in ("detector", "refiner", "stripper")}
        used = [f"{kind.capitalize()}: {model['title']}." for kind, model in models.items() if model]
        return " ".join(used) or "No model was used."

    def summary(self) -> str:
        lesions, small = len(self.found.lesions), len(self.small.lesions)
        volume_ml = sum(lesion.shape.volume_ml for lesion in self.found.lesions)
        text = (
            f"{lesions} lesion{'s' * (lesions > 1)}, {_millilitres(volume_ml)}." if lesions else "No lesion was found."
        )
        least_mm = self.record["settings"]["min_diameter_mm"]
        return f"{text} {small} candidate{'s' * (small > 1)} under {least_mm:g} mm set aside." if small else text


def _millilitres(volume_ml: float) -> str:
    return f"{volume_ml:.{2 if volume_ml >= 0.1 else 3}f} mL"
