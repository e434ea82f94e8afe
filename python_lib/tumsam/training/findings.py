"""What a trained detector finds in labelled scans, for the judge and the refiner to learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tumsam.imaging import label_boxes, label_lesions
from tumsam.metrics.masks import enclosing
from tumsam.models.entry import DetectorEntry
from tumsam.networks.arrays import Patch, Volume, resize, widen
from tumsam.networks.device import Hardware
from tumsam.networks.store import ModelStore
from tumsam.progress import Progress, silent
from tumsam.segmentation.candidates import find_candidates, with_filled_core
from tumsam.segmentation.context import Context
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.cases import OUTSIDE, TrainingCase
from tumsam.training.generated.acquisition import vary_acquisition, widen_ventricles
from tumsam.training.generated.lesions import LesionGenerator

ADDED_LESIONS = 14  # to each varied scan
_LEAST_OVERLAP = 0.1  # the share of a finding that must lie in a lesion


@dataclass(frozen=True)
class LabelledFinding:
    probability: Patch  # on the working grid, with its core filled
    true: bool
    added: bool  # whether it lies on a generated lesion


@dataclass(frozen=True)
class SearchedScan:
    case: TrainingCase
    context: Context
    lesions: np.ndarray  # numbered
    findings: list[LabelledFinding]


def searched_scans(
    cases: Sequence[TrainingCase],
    kind: ScanKind,
    entry: DetectorEntry,
    generator: LesionGenerator | None,
    rounds: int,
    hardware: Hardware,
    seed: int,
    progress: Progress,
) -> Iterator[SearchedScan]:
    """Run a detector on each case. With a generator, do so `rounds` times, each with other lesions and slices."""
    detector, rounds = ModelStore(hardware).load(entry), rounds if generator else 1
    for done, case in enumerate(list(cases) * rounds):
        progress("Collecting the detector's findings", done, len(cases) * rounds)
        image, inside, own = np.array(case.z_scores), case.labels != OUTSIDE, case.labels > 0
        lesions, rng = own, np.random.default_rng([seed, done])
        if generator:
            if rng.random() < 0.25:
                widen_ventricles(image, inside, own, rng)
            lesions = own.copy()
            generator.populate(image, inside, lesions, rng, ADDED_LESIONS)
            vary_acquisition(image, inside, rng)
        volume = Volume(case.intensities(image, inside), inside, kind.spacing_mm)
        probability = resize(detector.probability(volume, silent), image.shape) * inside
        findings = []
        for candidate in find_candidates(probability, "detector", entry.least_peak):
            patch = with_filled_core(candidate.probability)
            mask = patch.values > 0.5
            true = bool(lesions[patch.region][mask].mean() >= _LEAST_OVERLAP)
            findings.append(LabelledFinding(patch, true, true and not own[patch.region][mask].any()))
        context = Context(replace(volume, values=kind.z_scores(volume)), probability, case.placement)
        yield SearchedScan(case, context, label_lesions(lesions)[0], findings)


@dataclass(frozen=True)
class FoundLesion:
    """A block of a scan round one lesion, with the reference's contour of it and the detector's."""

    z_scores: np.ndarray
    inside: np.ndarray
    reference: np.ndarray
    found: np.ndarray
    added: bool


def found_lesions(scan: SearchedScan, margin: Sequence[int]) -> Iterator[FoundLesion]:
    boxes, volume = label_boxes(scan.lesions), scan.context.z_scores
    for finding in scan.findings:
        if finding.true:
            patch = finding.probability
            touched = np.setdiff1d(scan.lesions[patch.region][patch.values > 0.5], 0)
            region = widen(enclosing([patch.region, *(boxes[label] for label in touched)]), margin, patch.grid)
            reference, found = np.isin(scan.lesions[region], touched), patch.within(region).values > 0.5
            image = volume.values[region].astype(np.float16)
            yield FoundLesion(image, volume.inside[region].copy(), reference, found, finding.added)
