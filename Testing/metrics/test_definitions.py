import math
from itertools import permutations

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import tumsam
from tumsam import metrics
from tumsam.errors import TumSamError
from tumsam.metrics.comparison import Drawing, DrawingPair, Space
from tumsam.metrics.lesions import Lesions


def boxes(*corners, shape=(20, 30)):
    mask = np.zeros(shape, bool)
    for box in corners:
        mask[box] = True
    return mask


def specks(seed):
    random = np.random.default_rng(seed)
    return [ndimage.gaussian_filter(random.normal(size=(9, 12, 15)), 1) > 0.2 for _ in range(2)]


SQUARE, EMPTY = boxes(np.s_[5:10, 5:10]), boxes()


@pytest.mark.parametrize("definition", metrics.HD95_DEFINITIONS)
def test_an_empty_mask_is_infinitely_far_and_two_are_undefined(definition):
    for pair in ((SQUARE, EMPTY), (EMPTY, SQUARE)):
        assert (tumsam.dice(*pair), tumsam.iou(*pair), metrics.surface_dice(*pair, 1, 2)) == (0, 0, 0)
        assert tumsam.hd95(*pair, (1, 1), definition) == metrics.mean_surface_distance(*pair, 1) == math.inf
    assert np.isnan([tumsam.dice(EMPTY, EMPTY), tumsam.iou(EMPTY, EMPTY), tumsam.hd95(EMPTY, EMPTY, 1)]).all()


@pytest.mark.parametrize(("axis", "expected_mm"), [(0, 6), (1, 2), (2, 1)])
def test_spacing_is_in_array_order(axis, expected_mm):
    cube = boxes(np.s_[2:6, 2:6, 2:6], shape=(10, 10, 10))
    assert tumsam.hd95(cube, np.roll(cube, 2, axis), (3, 1, 0.5)) == expected_mm


def test_only_surfaces_count_and_the_definitions_differ():
    large = boxes(np.s_[1:19, 1:29])
    assert tumsam.hd95(large, boxes(np.s_[2:18, 2:28]), 1) == 1
    spur = np.pad(large, 10)
    spur[20, 2:11] = True
    assert tumsam.hd95(np.pad(large, 10), spur, 1) > tumsam.hd95(np.pad(large, 10), spur, 1, "pooled")


def test_added_path_length_is_the_outline_left_to_draw_on_each_slice():
    assert metrics.added_path_length(SQUARE, SQUARE, 0.5) == 0
    assert metrics.added_path_length(SQUARE, EMPTY, 0.5) == 16 * 0.5
    wider = boxes(np.s_[5:10, 5:11])
    assert metrics.added_path_length(SQUARE, wider, 0.5) == 3 * 0.5
    assert metrics.added_path_length(SQUARE, wider, 0.5, tolerance_mm=0.5) == 0
    two_slices, one_slice = np.stack([SQUARE, SQUARE], axis=2), np.stack([SQUARE, EMPTY], axis=2)
    assert metrics.added_path_length(two_slices, one_slice, (1, 1, 0.1), 5, slice_axis=2) == 16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tumsam.dice(SQUARE, SQUARE[:1]), "different shapes"),
        (lambda: tumsam.dice(SQUARE * 0.5, SQUARE), "probability map"),
        (lambda: tumsam.dice(sitk.Image(3, 3, sitk.sitkUInt8), SQUARE), "GetArrayFromImage"),
        (lambda: tumsam.hd95(SQUARE, SQUARE, (1, 1, 1)), "2 positive numbers"),
        (lambda: tumsam.hd95(SQUARE, SQUARE, (1, 0)), "2 positive numbers"),
        (lambda: tumsam.hd95(SQUARE, SQUARE, 1, "mean"), "directed or pooled"),
        (lambda: tumsam.staple([SQUARE]), "2 to 62 raters"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(TumSamError, match=message):
        call()


def test_matching_finds_misses_false_positives_and_diagonal_neighbours():
    reference = boxes(np.s_[1:3, 1:3], np.s_[3:5, 3:5], np.s_[10:12, 10:12])
    matching = metrics.match_lesions(reference, boxes(np.s_[4, 4], np.s_[12:14, 10:12]), 1)
    assert [(lesion.reference.sum(), lesion.detected) for lesion in matching.lesions] == [(8, True), (4, False)]
    assert [extra.box for extra in matching.false_positives] == [np.s_[12:14, 10:12]]


def test_pieces_on_one_lesion_are_scored_together():
    matching = metrics.match_lesions(SQUARE, boxes(np.s_[5:10, 5:7], np.s_[5:10, 8:10]), 1)
    (lesion,) = matching.lesions
    assert (lesion.pieces, lesion.candidate.sum(), matching.false_positives) == (2, 20, [])


def test_one_contour_on_two_lesions_is_shared_out():
    matching = metrics.match_lesions(boxes(np.s_[5:10, 5:10], np.s_[5:10, 14:16]), boxes(np.s_[5:10, 5:16]), 1)
    assert [(lesion.merged, lesion.candidate.sum()) for lesion in matching.lesions] == [(True, 35), (True, 20)]


@pytest.mark.parametrize("drawn", [np.s_[:, :], np.s_[5, 5]], ids=["everything", "one voxel"])
def test_a_contour_that_hardly_overlaps_is_a_miss_and_a_false_positive(drawn):
    for least, detected in ((0.1, False), (0, True)):
        matching = metrics.match_lesions(SQUARE, boxes(drawn), 1, least)
        assert (matching.lesions[0].detected, len(matching.false_positives)) == (detected, not detected)


@given(st.integers(0, 10**6), st.sampled_from([(9, 11), (5, 6, 7), (1, 4, 9)]), st.floats(0, 0.5))
def test_lesions_are_scipys_components(seed, shape, density):
    mask = np.random.default_rng(seed).random(shape) < density**2
    lesions = Lesions.of(mask)
    np.testing.assert_array_equal(lesions.numbers + 1, ndimage.label(mask, np.ones((3,) * mask.ndim))[0][mask])
    np.testing.assert_array_equal(lesions.array(), mask)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.1]))
def test_shared_work_gives_the_figures_of_each_pair_alone(seed, least):
    def figures(distances, path_mm):
        return [distances.hd95_mm(), distances.hd95_mm("pooled"), distances.mean_mm(), distances.dice(1), path_mm]

    noise = np.random.default_rng(seed).normal(size=(4, 8, 14, 14))
    masks = [ndimage.gaussian_filter(noise[0] + each / 2, 1) > 0.2 for each in noise[1:]]
    spacing = np.array([2, 1, 0.7])
    drawings = [Drawing(Lesions.of(mask), Space(spacing, 1)) for mask in masks]
    for i, j in permutations(range(3), 2):
        shared, alone = (
            DrawingPair(drawings[i], drawings[j], least),
            metrics.match_lesions(masks[i], masks[j], spacing, least),
        )
        pairs = [(shared.lesion(n), each.reference, each.candidate) for n, each in enumerate(alone.lesions)]
        for found, a, b in [*pairs, (shared.whole(), masks[i], masks[j])]:
            expected = figures(metrics.surface_distances(a, b, spacing), metrics.added_path_length(a, b, spacing, 1))
            np.testing.assert_allclose(figures(*found[3:]), expected)
            assert found[:3] == (a.sum(), b.sum(), (a & b).sum())
        for number, each in enumerate(alone.lesions):
            if each.detected:
                shift = np.subtract(*map(ndimage.center_of_mass, (each.reference, each.candidate))) * spacing
                assert shared.centroid_shift_mm(number) == pytest.approx(np.linalg.norm(shift), abs=1e-9)


@given(st.integers(0, 10**6))
def test_matching_loses_no_voxel(seed):
    reference, candidate = specks(seed)
    matching = metrics.match_lesions(reference, candidate, (2, 1, 0.7))
    rebuilt = np.zeros((2, *reference.shape), bool)
    for lesion in matching.lesions + matching.false_positives:
        rebuilt[0][lesion.box] |= lesion.reference
        rebuilt[1][lesion.box] |= lesion.candidate
    np.testing.assert_array_equal(rebuilt, [reference, candidate])


@given(st.integers(0, 10**6), st.sampled_from(list(permutations(range(3)))), st.sets(st.integers(0, 2)))
def test_scores_do_not_depend_on_the_order_of_storage(seed, order, flips):
    def scores(masks, spacing):
        lesions = [(each.reference, each.candidate) for each in metrics.match_lesions(*masks, spacing).lesions]
        return sorted((tumsam.dice(*pair), round(tumsam.hd95(*pair, spacing), 9)) for pair in [masks, *lesions])

    masks, spacing = specks(seed), np.array([2, 1, 0.7])
    turned = [np.flip(mask.transpose(order), tuple(flips)) for mask in masks]
    assert scores(turned, spacing[list(order)]) == scores(masks, spacing)


def test_staple_recovers_the_rates_of_simulated_raters():
    random = np.random.default_rng(0)
    truth = boxes(np.s_[:100], shape=(200, 200))
    rates = [(0.95, 0.9), (0.8, 0.85), (0.9, 0.95), (0.85, 0.8)]
    found = tumsam.staple([truth == (random.random(truth.shape) < np.where(truth, *pair)) for pair in rates])
    np.testing.assert_allclose(np.column_stack([found.sensitivity, found.specificity]), rates, atol=0.01)
    assert tumsam.dice(found.mask, truth) > 0.97


def test_staple_of_empty_or_equal_masks():
    nothing = tumsam.staple([EMPTY] * 3)
    assert not nothing.mask.any()
    assert np.isnan(nothing.sensitivity).all()
    np.testing.assert_array_equal(tumsam.staple([SQUARE] * 2).mask, SQUARE)
    np.testing.assert_array_equal(tumsam.staple([SQUARE, SQUARE, EMPTY]).mask, SQUARE)
    assert not tumsam.staple([SQUARE, EMPTY, EMPTY]).mask.any()
