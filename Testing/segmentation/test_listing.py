"""Which findings a physician is shown, and what becomes of the contours that they give."""

from types import SimpleNamespace

import numpy as np
import pytest

from support.small_brain import small_brain
from tumsam.models.entry import DetectorEntry, RefinerEntry
from tumsam.networks.arrays import Patch
from tumsam.networks.protocols import Redrawn
from tumsam.progress import silent
from tumsam.segmentation.assemble import assemble
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.candidates import find_candidates
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.detection import detect
from tumsam.segmentation.refinement import refine

BRAIN = prepare_brain(small_brain(lesions=())[0], None, "never")


def listed(peaks):
    """The scores of the lesions and of what is set aside, when a detector sees a spot of 3 mm with each peak."""
    probability = np.zeros(BRAIN.native.shape, np.float32)
    for place, peak in enumerate(peaks):
        row, column = np.multiply(divmod(place, 4), 10) + 12
        probability[16:18, row : row + 3, column : column + 3] = peak
    detector = SimpleNamespace(probability=lambda *_: probability)
    candidates = detect(BRAIN, detector, DetectorEntry(name="spots", least_peak=0.15), silent)
    groups = assemble(BRAIN, candidates, SegmentOptions().min_diameter_mm)
    assert all(each.set_aside == "doubtful" for each in groups[1].lesions)
    return [[round(each.probability, 2) for each in group.lesions] for group in groups]


def test_a_confident_spot_of_3_mm_is_a_lesion_and_only_the_three_likeliest_others_are_listed():
    assert listed([0.2, 0.99, 0.4, 0.05, 0.3, 0.45, 0.25]) == [[0.99], [0.45, 0.4, 0.3]]


def test_a_patient_with_many_lesions_gets_more_candidates_and_none_is_dropped_that_is_likelier_than_not():
    assert listed([0.99] * 5 + [0.2, 0.21, 0.22, 0.23, 0.24, 0.25])[1] == [0.25, 0.24, 0.23, 0.22, 0.21]
    assert sum(map(len, listed([0.52, 0.53, 0.54, 0.55, 0.56]))) == 5


@pytest.mark.parametrize(
    ("columns", "volume_change", "dice"),
    [
        (np.r_[20:31], 0.1, 20 / 21),
        (np.r_[21:31], 0, 0.9),
        *((each, None, None) for each in (np.r_[20:33], np.r_[23:33], np.r_[20:25, 26:30])),
    ],
    ids=["a little wider", "a little moved", "much wider", "moved far", "split"],
)
def test_a_change_to_a_given_contour_is_reported_and_a_large_one_is_not_made(columns, volume_change, dice):
    given, shape = np.zeros(BRAIN.native.shape, bool), BRAIN.z_scores.shape
    given[12:20, 20:32, 20:30] = True
    drawn = Patch(np.zeros((8, 12, 40), np.float32), np.s_[12:20, 20:32, 0:40], shape)
    drawn.values[..., columns] = 1
    refiner = SimpleNamespace(refine=lambda *_: {0: Redrawn(drawn, 0.7)})
    refined = refine(BRAIN.z_scores, find_candidates(given, "mask"), refiner, RefinerEntry(name="r"), True, silent)
    found, _ = assemble(BRAIN, refined, 2)
    (lesion,) = found.lesions
    if dice:
        assert lesion.change == pytest.approx((volume_change, dice))
        assert f"{volume_change:+.0%} in volume and Dice {dice:.2f} against the given contour" in lesion.caption()
    else:
        assert (lesion.change, lesion.contoured_by) == (None, "mask (the refiner's contour differed too much)")
        assert np.array_equal(BRAIN.from_scan_grid(found.labels) > 0, given)
