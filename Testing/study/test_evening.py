import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import tumsam
from support.simulated_studies import outline, raggedness
from tumsam.imaging.boxed import BoxedMask
from tumsam.study.design.evening import evened, movement
from tumsam.study.design.style import CUES, style_of

GRIDS = {
    "1 mm": ((32, 32, 32), (1, 1, 1)),
    "thick slices": ((7, 48, 48), (5, 0.7, 0.7)),
    "one slice": ((1, 64, 64), (1, 0.5, 0.5)),
    "2-D": ((64, 64), (0.5, 0.5)),
}


def ball_depth(shape, spacing, diameter_mm, centre=None):
    offsets = np.indices(shape).T - (np.array(shape) // 2 if centre is None else centre)
    return diameter_mm / 2 - np.linalg.norm(offsets * spacing, axis=-1).T


def even(masks, spacing):
    shape = masks[0].shape
    drawings = evened(dict(enumerate(map(BoxedMask.around, masks))), shape, spacing)
    return [contour.whole(shape) for contour in drawings.values()]


def gap(cue, masks, spacing):
    one, other = (style_of(BoxedMask.around(mask), spacing)[cue] for mask in masks)
    return abs(one - other) / CUES[cue].visible


@pytest.mark.parametrize(("shape", "spacing"), GRIDS.values(), ids=GRIDS)
def test_a_ragged_and_a_smooth_contour_come_to_look_alike(shape, spacing):
    random, depth_mm = np.random.default_rng(0), ball_depth(shape, spacing, 22)
    masks = [outline(random, depth_mm), outline(random, depth_mm, ragged_mm=0.5)]
    shown = even(masks, spacing)
    assert gap("roughness", masks, spacing) > 2 > 0.5 > gap("roughness", shown, spacing)
    assert gap("holes", shown, spacing) == gap("pieces", shown, spacing) == 0
    if spacing == (1, 1, 1):
        assert abs(raggedness(shown[0]) - raggedness(shown[1])) < 0.02


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(list(GRIDS.values())))
def test_any_contour_keeps_its_volume_and_place_whoever_drew_it(seed, grid):
    random, (shape, spacing) = np.random.default_rng(seed), grid
    depth_mm = ball_depth(shape, spacing, random.uniform(3, 40))  # the largest are cut by the image's edge
    masks = [outline(random, depth_mm, 0.5, random.uniform(0, 1)) for _ in range(2)]
    shown = even(masks, spacing)
    for before, after in zip(masks, shown, strict=True):
        moved = movement(BoxedMask.around(before), BoxedMask.around(after), spacing)
        assert after.sum() == pytest.approx(before.sum(), rel=0.005)
        assert moved.dice >= 0.95
        if before.any():
            assert moved.dice == tumsam.dice(before, after)
            shift = np.subtract(ndimage.center_of_mass(before), ndimage.center_of_mass(after)) * spacing
            assert moved.centre_mm == pytest.approx(np.linalg.norm(shift), abs=1e-6)
            assert moved.centre_mm < 0.6
    assert np.array_equal(even(masks[::-1], spacing)[::-1], shown)


@pytest.mark.parametrize(("shape", "spacing"), GRIDS.values(), ids=GRIDS)
def test_specks_and_pinholes_go_but_no_small_lesion_and_no_core(shape, spacing):
    corner, centre = np.array(shape) // 10, tuple(np.array(shape) // 2)
    large, small = ball_depth(shape, spacing, 20) > 0, ball_depth(shape, spacing, 3, corner) > 0
    speck, both_drew = (tuple(np.array(shape) - 1), (*corner[:-1], shape[-1] - 2))
    spotted, ring = large | small, large & (ball_depth(shape, spacing, 10) < 0)
    spotted[speck] = spotted[both_drew] = ring[both_drew] = True
    spotted[centre] = False
    shown, hollow = even([spotted, ring], spacing)
    assert (shown[speck], shown[centre], hollow[centre]) == (False, True, False)
    assert shown[both_drew]
    assert hollow[both_drew]
    assert shown[small].mean() >= 0.95
    assert shown.sum() == spotted.sum()


def test_the_steps_of_a_coarser_grid_are_smoothed_away():
    fine = outline(np.random.default_rng(0), ball_depth((36, 36, 36), (1, 1, 1), 28))
    masks = [fine, fine[1::3].repeat(3, axis=0)]
    assert gap("steps", masks, (1, 1, 1)) > 2 > 1 > gap("steps", even(masks, (1, 1, 1)), (1, 1, 1))


def test_equal_contours_stay_equal_and_an_empty_one_empty():
    mask = outline(np.random.default_rng(0), ball_depth((24, 24), (1, 1), 16), ragged_mm=1)
    one, other, empty = even([mask, mask, np.zeros_like(mask)], (1, 1))
    assert np.array_equal(one, other)
    assert not empty.any()
