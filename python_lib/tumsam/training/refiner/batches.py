"""The batches of examples that a refiner is trained and validated on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tumsam.errors import TumSamError, setting
from tumsam.models import catalogue
from tumsam.models.entry import RefinerEntry
from tumsam.networks.device import Hardware
from tumsam.progress import Progress
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.cases import TrainingCase
from tumsam.training.findings import FoundLesion, found_lesions, searched_scans
from tumsam.training.generated.lesions import LesionGenerator, generator_for
from tumsam.training.job import TrainingJob
from tumsam.training.refiner.examples import (
    SURROUNDINGS,
    Example,
    crop_example,
    found_example,
    lesion_slices,
    slice_example,
)

_BATCHES_SORTED = 80
_MOST_SCANS_SEARCHED = 100  # their lesions are kept in memory


@dataclass(frozen=True)
class Batches:
    cases: Sequence[TrainingCase]
    generator: LesionGenerator | None
    found: Sequence[FoundLesion]  # by the job's detector; without one, boxes are jittered instead
    entry: RefinerEntry
    size: int
    seed: int

    @classmethod
    def of(
        cls,
        cases: Sequence[TrainingCase],
        kind: ScanKind,
        job: TrainingJob,
        entry: RefinerEntry,
        size: int,
        hardware: Hardware,
        progress: Progress,
    ) -> "Batches":
        generator, found = generator_for(job, cases), []
        if job.detector:
            detector = catalogue.find("detector", job.detector)
            catalogue.check_installed(detector)
            if detector.scan_kind == kind.name and not detector.frame_voxels:
                some = cases[:_MOST_SCANS_SEARCHED]
                scans = searched_scans(some, kind, detector, generator, 1, hardware, job.seed, progress)
                found = [lesion for scan in scans for lesion in found_lesions(scan, SURROUNDINGS)]
            if not found:
                raise TumSamError(
                    f"{detector.name} gives no findings in these scans for the refiner to learn from. "
                    f"Choose an nnU-Net for such scans with {setting('detector')}, or leave it out."
                )
        return cls(cases, generator, found, entry, size, job.seed)

    def of_epoch(self, epoch: int, count: int) -> Iterator[list[Example]]:
        """Yield an epoch's batches, which are the same whenever they are asked for."""
        rng = np.random.default_rng([self.seed, epoch])
        if self.entry.mode != "crops":
            slices = lesion_slices(self.cases)
            for place in np.resize(rng.permutation(len(slices)), count):
                yield [slice_example(*slices[place], self.entry, self.generator, rng)]
            return
        for done in range(0, count, _BATCHES_SORTED):
            part = min(count - done, _BATCHES_SORTED)
            examples = [self._crop(rng) for _ in range(part * self.size)]
            examples.sort(key=Example.input_px)  # a batch of one size is encoded in one pass
            for start in rng.permutation(part) * self.size:
                yield examples[start : start + self.size]

    def _crop(self, rng: np.random.Generator) -> Example:
        if self.found:
            return found_example(self.found, self.entry, rng)
        return crop_example(self.cases, self.entry, self.generator, rng)
