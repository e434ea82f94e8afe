"""A scan's lesions, and how they were found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy import UNKNOWN_LOCATION
from tumsam.imaging import LesionShape, image_like
from tumsam.imaging.structures import Structure
from tumsam.models.entry import Entry
from tumsam.notes import Note
from tumsam.segmentation.candidates import Change
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.prepared import PreparedScan, ScanKind

_NO_WARNINGS = ("models", "set_aside")


@dataclass(frozen=True)
class Lesion:
    shape: LesionShape
    structure: Structure  # its name, type and origin, and its voxels on the scan's grid
    confidence: float | None  # the network's mean probability in its voxels
    contoured_by: str
    probability: float | None = None  # how likely it is to be a lesion; a score, not calibrated on metastases
    location: str = ""  # such as "left parietal"
    set_aside: Literal["", "small", "doubtful"] = ""
    reason: str = ""  # why, in words
    change: Change | None = None  # from the user's own contour, if it was changed

    @property
    def name(self) -> str:
        return self.structure.segment.name

    def caption(self) -> str:
        facts = [self.location, _millilitres(self.shape.volume_ml), f"{self.shape.diameter_mm:.1f} mm"]
        if self.probability is not None:
            facts.append(f"score {self.probability:.2f}")
        elif self.confidence is not None:
            facts.append(f"confidence {self.confidence:.2f}")
        if self.change:
            facts.append(
                f"{self.change.volume:+.0%} in volume and Dice {self.change.dice:.2f} against the given contour"
            )
        return f"{self.name}: {', '.join(fact for fact in facts if fact and fact != UNKNOWN_LOCATION)}"


@dataclass(frozen=True)
class LesionGroup:
    scan: sitk.Image
    lesions: list[Lesion]  # the largest first, with the label 1

    @cached_property
    def labels(self) -> sitk.Image:
        """One label image on the scan's grid. Where a user's structures overlap, it shows the smaller."""
        labels = np.zeros(self.scan.GetSize()[::-1], np.min_scalar_type(len(self.lesions)))
        for lesion in self.lesions:
            labels[lesion.structure.box][lesion.structure.voxels] = lesion.shape.label
        return image_like(labels, self.scan)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The models that were used, with the checksums of the files that were loaded, and how they ran."""

    detector: Entry | None = None
    refiner: Entry | None = None
    stripper: Entry | None = None
    device: str
    precision: str
    skull_removed: bool = False
    window: tuple[float, float] | None = None  # that a prompted lesion was seen in
    seconds: dict[str, float] = field(default_factory=dict)

    def note(self) -> Note:
        """Name the models, and say what the one that found the lesions was and was not validated on."""
        models = filter(None, (self.detector, self.refiner, self.stripper))
        names = [f"{each.kind.capitalize()}: {each.title}." for each in models] or ["No model was used."]
        finder = self.detector or self.refiner
        validation = [f"Of the {finder.kind}: {finder.validated_on}"] if finder and finder.validated_on else []
        return Note("models", " ".join(names + validation))


@dataclass(frozen=True)
class Segmentation:
    scan: sitk.Image
    kind: ScanKind
    found: LesionGroup
    small: LesionGroup  # the findings that are set aside, as too small or doubtful
    options: SegmentOptions
    provenance: Provenance
    notes: list[Note]  # what whoever relies on the contours should know
    prepared: PreparedScan | None = None  # None after a box or clicks

    @property
    def coverage(self) -> float | None:
        """The share of the brain that the scan shows, if that is known."""
        return placement.coverage if self.prepared and (placement := self.prepared.placement) else None

    @property
    def warnings(self) -> list[str]:
        """The notes as sentences, less those on the models and on what is set aside, which are shown anyway."""
        return [str(note) for note in self.notes if note.code not in _NO_WARNINGS]

    def summary(self) -> str:
        count, volume_ml = len(self.found.lesions), sum(lesion.shape.volume_ml for lesion in self.found.lesions)
        text = f"{count} lesion{'s' * (count > 1)}, {_millilitres(volume_ml)}." if count else "No lesion was found."
        doubtful = sum(lesion.set_aside == "doubtful" for lesion in self.small.lesions)
        if small := len(self.small.lesions) - doubtful:
            text += f" {small} candidate{'s' * (small > 1)} under {self.options.min_diameter_mm:g} mm set aside."
        if doubtful:
            text += f" {doubtful} doubtful finding{'s' * (doubtful > 1)} set aside."
        return text


def _millilitres(volume_ml: float) -> str:
    return f"{volume_ml:.{2 if volume_ml >= 0.1 else 3}f} mL"
