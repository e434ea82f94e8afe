"""A run's options, and the kind of scan and the models that they stand for."""

from dataclasses import dataclass, field, replace
from typing import Literal

import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.models import catalogue
from tumsam.models.entry import DetectorEntry, Entry, RefinerEntry, StripperEntry
from tumsam.networks.registry import check_redraws
from tumsam.scan import Scan
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.chest import LUNG_CT
from tumsam.segmentation.prepared import ScanKind

SCAN_KINDS = {kind.name: kind for kind in (BRAIN_MR, LUNG_CT)}


@dataclass(frozen=True, kw_only=True)
class SegmentOptions:
    """The models and steps of a run. Each field is an option of `tumsam segment`."""

    detector: str | None = None  # a name or a path; None takes the default
    refiner: str | None = None  # likewise, or "none"
    stripper: str | None = None
    mode: Literal["crops", "whole-slice"] | None = None  # None takes the refiner's own
    device: str = field(default="auto", compare=False)  # a batch may resume on another
    full_precision: bool = False
    strip: str = "auto"
    fill_cores: bool = True
    min_diameter_mm: float = 2.0  # the paper's is 5
    detector_labels: tuple[int, ...] = ()
    plain_trainer: bool = False
    insist: bool = False  # contour a series though its header shows another sequence, or missing slices

    def __post_init__(self) -> None:
        if self.strip not in ("auto", "always", "never"):
            raise TumSamError(f'"{self.strip}" is no way to strip.', "Use auto, always or never.", "bad_request")


@dataclass(frozen=True)
class Choice:
    """A step that is left out has no model."""

    kind: ScanKind
    stripper: StripperEntry | None
    detector: DetectorEntry | None
    refiner: RefinerEntry | None

    def entries(self) -> list[Entry]:
        return [entry for entry in (self.stripper, self.detector, self.refiner) if entry]


def kind_of(scan: Scan | sitk.Image) -> ScanKind:
    """Tell the kind from the scan itself, where no model has decided it."""
    return LUNG_CT if Scan.of(scan).is_ct else BRAIN_MR


def choose_models(options: SegmentOptions, detect: bool) -> Choice:
    """Look up a run's models. This refuses a wrong name or missing weights, so call it before the long part."""
    kind, stripper, detector, refiner = BRAIN_MR, None, None, None
    if detect:
        found = catalogue.find("detector", options.detector)
        detector = replace(found, labels=options.detector_labels or found.labels, plain_trainer=options.plain_trainer)
        kind = SCAN_KINDS[detector.scan_kind]
    # The default refiner is for the brain, so a lung detector works alone unless one is named.
    if options.refiner != "none" and (options.refiner or kind is BRAIN_MR):
        found = catalogue.find("refiner", options.refiner)
        check_redraws(refiner := replace(found, mode=options.mode or found.mode))
        own = SCAN_KINDS.get(refiner.scan_kind, kind)
        if detector and own is not kind:
            raise TumSamError(
                f"The refiner {refiner.name} is for {own.title}, and the detector for {kind.title}. "
                f"Choose two models of one kind, or use {setting('refiner', 'none')}."
            )
        kind = own
    if options.strip != "never" and kind.has_skull:
        stripper = replace(catalogue.find("stripper", options.stripper), plain_trainer=options.plain_trainer)
    choice = Choice(kind, stripper, detector, refiner)
    for entry in choice.entries():
        catalogue.check_installed(entry)
    return choice
