"""The models that a run's options stand for at this moment. Needs no torch."""

from dataclasses import dataclass, replace

from tumsam.models import catalogue
from tumsam.models.entry import DetectorEntry, Entry, RefinerEntry, StripperEntry
from tumsam.segmentation.result import SegmentOptions


@dataclass(frozen=True)
class Choice:
    """None for a step that is left out."""

    stripper: StripperEntry | None = None
    detector: DetectorEntry | None = None
    refiner: RefinerEntry | None = None

    def entries(self) -> list[Entry]:
        return [entry for entry in (self.stripper, self.detector, self.refiner) if entry]


def choose_models(options: SegmentOptions, detect: bool) -> Choice:
    """Refuses a wrong name or a model that is not installed, so call it before the long part."""
    choice = Choice()
    if options.strip != "never":
        stripper = catalogue.find("stripper", options.stripper)
        assert isinstance(stripper, StripperEntry)
        choice = replace(choice, stripper=stripper)
    if detect:
        detector = catalogue.find("detector", options.detector)
        assert isinstance(detector, DetectorEntry)
        choice = replace(choice, detector=replace(detector, labels=options.detector_labels or detector.labels))
    if options.refiner != "none":
        refiner = catalogue.find("refiner", options.refiner)
        assert isinstance(refiner, RefinerEntry)
        choice = replace(choice, refiner=replace(refiner, mode=options.mode or refiner.mode))
    for entry in choice.entries():
        catalogue.check_installed(entry)
    return choice
