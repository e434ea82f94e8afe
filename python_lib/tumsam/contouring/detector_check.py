"""`tumsam models check`: try a detector on the public sample scan, or on labelled cases beside the starter."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tumsam.cohorts import Case
from tumsam.engine import Engine, EngineJob, Outcome
from tumsam.errors import TumSamError, setting
from tumsam.files.output import fresh_file
from tumsam.imaging import read_image
from tumsam.models import catalogue, checks, sample
from tumsam.models.download import download
from tumsam.models.entry import Entry, verify
from tumsam.progress import Progress, silent
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.candidates import TooManyFindingsError
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.pipeline import Segmenter
from tumsam.training.comparison import score_detector
from tumsam.training.data.labelled import LesionChoice, checksum_of
from tumsam.training.data.split import patients_among, patients_seen, scans_seen

_STARTER = "starter"
_MOST_OTHER_FINDINGS, _MOST_OTHER_ML = 5, 5.0
_LEAST_SENSITIVITY = _LEAST_DICE = 0.5
_MARGIN, _MARGIN_FALSE_POSITIVES = 0.05, 1.0  # by which it may fall behind the starter


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str

    def verdict(self, name: str) -> str:
        """Say that a detector passed, or raise that it failed."""
        details = f"{self.text} The default detector is {catalogue.default_name('detector')}."
        if not self.passed:
            raise TumSamError(f"{name} failed its check. {details}", code="failed_check")
        return f"{name} passed its check. {details}"


@dataclass(frozen=True)
class CheckJob(EngineJob[str]):
    """Try a detector on the sample scan, and give the verdict."""

    kind = "check"
    options: SegmentOptions

    def perform(self, engine: Engine, progress: Progress) -> str:
        return check_on_sample(self.options, progress, engine).verdict(str(self.options.detector))

    def outcome(self, result: str) -> Outcome:
        return Outcome(result)


def check_on_sample(options: SegmentOptions, progress: Progress = silent, engine: Engine | None = None) -> Check:
    """Contour the sample scan, which is downloaded once, and record whether its metastasis was found."""
    entry, scan = _detector(options), read_image(_sample_scan(progress))
    with _failing_if_flooded(entry, "sample"):
        result = Segmenter(replace(options, refiner="none"), engine).segment(scan, progress=progress)
    label, lesions = result.found.labels[sample.CYST_VOXEL], result.found.lesions
    cyst_ml = sum(lesion.shape.volume_ml for lesion in lesions if lesion.shape.label == label)
    others_ml = [lesion.shape.volume_ml for lesion in lesions if lesion.shape.label != label]
    least_ml, most_ml = sample.CYST_ML
    passed = (
        least_ml <= cyst_ml <= most_ml and len(others_ml) <= _MOST_OTHER_FINDINGS and sum(others_ml) <= _MOST_OTHER_ML
    )
    text = (
        f"On the sample scan, it drew {cyst_ml:.0f} mL of the metastasis ({least_ml} to {most_ml} mL pass). Its other "
        f"findings number {len(others_ml)} and hold {sum(others_ml):.1f} mL (up to {_MOST_OTHER_FINDINGS} and "
        f"{_MOST_OTHER_ML:g} mL pass). One large lesion can show that a detector works, but not how accurate it is."
    )
    checks.save_outcome(entry, "sample", passed, catalogue.checks_file())
    return Check(passed, text)


def check_on_cases(
    options: SegmentOptions, cases: Sequence[Case], contours: LesionChoice, progress: Progress = silent
) -> Check:
    """Score a detector and the starter on labelled scans, and record whether it does about as well or better."""
    options = replace(options, refiner="none")
    of_starter = replace(options, detector=_STARTER, detector_labels=(), plain_trainer=False)
    entry, seen = _detector(options), set[str]()
    checksums = {case.scan: checksum_of(case.scan) for case in cases}
    for each in (entry, _detector(of_starter)):
        seen |= patients_among(cases, checksums, patients_seen(each, BRAIN_MR.name), scans_seen(each, BRAIN_MR.name))
    if not (unseen := [case for case in cases if case.patient not in seen]):
        raise TumSamError(f"{entry.name} or the starter has learnt from all these patients. Give other patients.")
    with _failing_if_flooded(entry, "cases"):
        own = score_detector(options, unseen, contours, progress)
    if not own.lesions:
        raise TumSamError(f"None of these masks holds a lesion of 5 mm or more. Check {setting('labels')}.")
    starter = own if options == of_starter else score_detector(of_starter, unseen, contours, progress)
    passed = (
        own.sensitivity >= max(_LEAST_SENSITIVITY, starter.sensitivity - _MARGIN)
        and own.dice >= max(_LEAST_DICE, starter.dice - _MARGIN)
        and own.false_positives <= starter.false_positives + _MARGIN_FALSE_POSITIVES
    )
    text = f"On {len(unseen)} of your {len(cases)} scans, it {own}. The starter {starter}."
    if len(unseen) < len(cases):
        text += " The other scans are of patients that one of the two has learnt from."
    checks.save_outcome(entry, "cases", passed, catalogue.checks_file())
    return Check(passed, text)


def _detector(options: SegmentOptions) -> Entry:
    entry = catalogue.find("detector", options.detector)
    catalogue.check_installed(entry)
    if entry.scan_kind != BRAIN_MR.name:
        raise TumSamError(f"{entry.name} is not for brain MRI. Score it with `tumsam benchmark lung` instead.")
    return replace(entry, labels=options.detector_labels or entry.labels)


@contextmanager
def _failing_if_flooded(entry: Entry, basis: str) -> Iterator[None]:
    """Record a failure if the detector marks too many places to be scored. Other errors say nothing of the detector."""
    try:
        yield
    except TumSamError as error:
        if not isinstance(error.__cause__ or error, TooManyFindingsError):
            raise
        checks.save_outcome(entry, basis, False, catalogue.checks_file())
        raise TumSamError(f"{entry.name} failed its check. {error}") from error


def _sample_scan(progress: Progress) -> Path:
    path = catalogue.checks_file().with_name(sample.SAMPLE_FILE)
    if not path.exists():
        with fresh_file(path) as fetched:
            try:
                download(Entry(name="sample", title="the sample scan", url=sample.SAMPLE_URL), fetched, progress)
            except TumSamError as error:
                raise TumSamError(
                    f"The sample scan could not be downloaded. Try again, or get {sample.SAMPLE_URL} elsewhere and "
                    f"save it as {path}."
                ) from error
            verify(fetched, sample.SAMPLE_SHA256)
    verify(path, sample.SAMPLE_SHA256)
    return path
