"""The judge, which gives each of a detector's findings a calibrated probability of being a lesion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from tumsam.errors import check_format_version
from tumsam.models.entry import Entry, verify
from tumsam.segmentation.candidates import Candidate, with_filled_core
from tumsam.segmentation.context import MEASURES, NAMES, Context

JUDGE_FILE = "judge.safetensors"
LEAST_PROBABILITY = 0.4  # a finding below it is set aside; a miss costs more than a false finding does
_FORMAT_VERSION = 1
_PLACE_MM = 5.0  # how far a false finding makes its surroundings suspect
WEAK_RESPONSE = "the detector responds to it only weakly"
_DOUBTS = {
    "detector": WEAK_RESPONSE,
    "scan": "this scan has many faint spots like it, as noise or motion causes",
    "enhancement": "it does not enhance as lesions usually do",
    "shape": "it is shaped like a vessel, or joins one",
    "fluid": "it lies in or beside cerebrospinal fluid, as choroid plexus does",
    "surface": "it lies on the brain's surface, as veins and dura do",
    "mirror": "the other hemisphere looks alike there",
    "place": "normal structures at this place often resemble lesions",
}
# The last input, after the measures, is how common false findings are at the finding's place.
_GROUP_OF_INPUT = np.array([group for group, names in MEASURES.items() for _ in names] + ["place"])


@dataclass(frozen=True)
class Judge:
    """An average of small networks with one hidden layer, which take a finding's standardised measures."""

    false_places_mm: np.ndarray  # of the training's false findings in the template, folded onto the left side
    scans: np.ndarray  # how many scans those were found in
    mean: np.ndarray
    deviation: np.ndarray
    typical: np.ndarray  # the standardised inputs of a typical lesion
    hidden: np.ndarray  # (network, input, unit); the last input is the bias
    output: np.ndarray  # (network, unit); the last unit is the bias
    calibration: np.ndarray  # slope and intercept, on the log odds

    def judged(self, candidates: Sequence[Candidate], context: Context) -> list[Candidate]:
        """Give each candidate its probability and, if that is low, the strongest reason to doubt it."""
        results = []
        for candidate in candidates:
            measures, centre_mm = context.measure(
                with_filled_core(candidate.probability.on_grid(context.z_scores.shape))
            )
            density = false_density(centre_mm[None], self.false_places_mm, float(self.scans))
            inputs = self.standardised(np.append(measures, density))
            probability = float(self.probability(inputs))
            doubt = self._doubt(inputs) if probability < LEAST_PROBABILITY else ""
            results.append(replace(candidate, score=probability, doubt=doubt))
        return results

    def standardised(self, inputs: np.ndarray) -> np.ndarray:
        """Scale inputs for the networks. One that is unknown counts as average, and none goes far beyond the known."""
        scaled = np.nan_to_num((inputs - self.mean) / self.deviation).clip(-4, 4)
        scaled[..., NAMES.index("placed")] = np.isnan(inputs[..., NAMES.index("placed")])
        return scaled

    def log_odds(self, standardised: np.ndarray) -> np.ndarray:
        """Give the networks' verdict before calibration."""
        units = np.tanh(np.einsum("...i,niu->...nu", standardised, self.hidden[:, :-1]) + self.hidden[:, -1])
        return ((units * self.output[:, :-1]).sum(-1) + self.output[:, -1]).mean(-1)

    def probability(self, standardised: np.ndarray) -> np.ndarray:
        slope, intercept = self.calibration
        return expit(slope * self.log_odds(standardised) + intercept)

    def _doubt(self, inputs: np.ndarray) -> str:
        """Name the kind of evidence that would raise the probability most, if it were that of a typical lesion."""
        groups = list(_DOUBTS)
        if inputs[NAMES.index("placed")]:
            groups = [group for group in groups if group not in ("mirror", "place")]
        mended = np.where(np.array(groups)[:, None] == _GROUP_OF_INPUT, self.typical, inputs)
        return _DOUBTS[groups[self.log_odds(mended).argmax()]]


def false_density(centres_mm: np.ndarray, false_places_mm: np.ndarray, scans: float) -> np.ndarray:
    """Give the logarithm of how many false findings a scan has near each place. NaN where the place is unknown."""
    nearness = np.exp(-cdist(centres_mm, false_places_mm, "sqeuclidean") / (2 * _PLACE_MM**2))
    return np.where(np.isnan(centres_mm[:, 0]), np.nan, np.log(nearness.sum(1) / scans + 0.003))


def load_judge(detector: Entry) -> Judge | None:
    """Load the judge that was trained with a detector, if it has one."""
    from safetensors.numpy import load

    if JUDGE_FILE not in detector.files:
        return None
    verify(path := detector.folder / JUDGE_FILE, detector.files[JUDGE_FILE])
    arrays = load(path.read_bytes())
    check_format_version(int(arrays.pop("format_version")), _FORMAT_VERSION, path)
    return Judge(**arrays)
