"""What each role of network does. `registry` says which class plays which role."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Volume
from tumsam.progress import Progress

STRIP_MARGIN_MM = 2.0  # a tight mask would cut off lesions that lie against the dura
NO_BRAIN = "No brain was found in this scan. Give a contrast-enhanced T1-weighted MRI of the head."
# Takes a slice's number, its picture from 0 to 1, and points as (column, row, label). Gives its probabilities.
Track = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


class Redrawn(NamedTuple):
    probability: Patch
    share_of_boxes: float  # how much of the boxes that prompted it the contour fills


class Model(Protocol):
    """A loaded network. Its class is called with a catalogue entry, the hardware and a `Progress`."""

    checksums: dict[str, str]  # of each file that was read


class Stripper(Model, Protocol):
    def brain_mask(self, head: np.ndarray, spacing_mm: Sequence[float], progress: Progress) -> np.ndarray:
        """Find the brain on the head's own grid, with a margin of `STRIP_MARGIN_MM` and without holes."""


class Detector(Model, Protocol):
    def probability(self, volume: Volume, progress: Progress) -> np.ndarray:
        """Give the probability of lesion, at the model's own spacing, over the same box in space as the volume."""


class Refiner(Model, Protocol):
    def refine(
        self, z_scores: Volume, lesions: Sequence[Patch], entry: RefinerEntry, progress: Progress
    ) -> dict[int, Redrawn]:
        """Redraw lesions, prompted as `entry` says. The keys are places in `lesions`; a speck is left out."""


class Guide(Model, Protocol):
    # Its answers, by input, while a quick outline was sought. The full outline that follows makes the same search.
    answered: dict[bytes, np.ndarray]

    def probability(self, channels: np.ndarray, quick: bool) -> np.ndarray:
        """Give the probability of the marked lesion in a cube, averaged over its mirror images: two if `quick`."""


class Tracker(Model, Protocol):
    def start(self, first: int, backwards: bool) -> Track:
        """Begin to follow one lesion through slices, from the prompted slice `first`."""
