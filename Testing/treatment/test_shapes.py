import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tumsam.imaging.dicom.outlines import inside_polygon
from tumsam.imaging.space.geometry import Grid
from tumsam.treatment.names import name_endings
from tumsam.treatment.shapes import smooth_lesion


def ct_grid(spacing_mm=(1, 0.7, 0.7)):
    return Grid.from_axes((200,) * 3, list(np.eye(3)[::-1] * np.array(spacing_mm)[:, None]), np.full(3, -60.0))


def ball(diameter_mm, spacing_mm, seed=0, hollow_mm=0):
    """A ball round the origin, on a tilted grid."""
    rng, shape = np.random.default_rng(seed), np.ceil((diameter_mm + 8) / np.array(spacing_mm))
    steps_mm = Rotation.from_rotvec(rng.uniform(-0.5, 0.5, 3)).as_matrix()[::-1] * np.array(spacing_mm)[:, None]
    grid = Grid.from_axes(shape, list(steps_mm), -(shape / 2 + rng.uniform(-0.5, 0.5, 3)) @ steps_mm)
    radii_mm = np.linalg.norm(grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1)), axis=-1)
    return (radii_mm < diameter_mm / 2) & (radii_mm >= hollow_mm / 2), grid


def radii_mm(shape):
    points = [np.insert(polygon, 0, number, axis=1) for number, polygon in shape.outlines()]
    return np.linalg.norm(shape.grid.to_mm(np.concatenate(points)), axis=1)


@pytest.mark.parametrize("mr_mm", [(1, 1, 1), (4, 0.5, 0.5)])
@pytest.mark.parametrize("ct_mm", [(1, 0.6, 0.6), (2, 1, 1), (3, 0.5, 0.5)])
def test_a_lesion_of_5_mm_keeps_its_volume_and_place(mr_mm, ct_mm):
    for seed in range(4):
        mask, grid = ball(5, mr_mm, seed)
        shape, volume_ml = smooth_lesion(mask, grid, ct_grid(ct_mm)).shape, mask.sum() * np.prod(mr_mm) / 1000
        found_ml, centre_mm = shape.measure()
        assert found_ml == pytest.approx(volume_ml, rel=0.025)
        assert shape.voxels()[1].sum() * np.prod(ct_mm) / 1000 == pytest.approx(volume_ml, rel=0.05)
        assert np.linalg.norm(centre_mm - grid.to_mm(np.argwhere(mask).mean(axis=0))) < ct_mm[0] / 3


@pytest.mark.parametrize("margin_mm", [0.3, 1, 2.5])
def test_margins_are_true_millimetres_in_every_direction_even_below_the_voxel_size(margin_mm):
    lesion = smooth_lesion(*ball(10, (0.5, 0.5, 0.5)), ct_grid((1.5, 1, 1)))
    assert radii_mm(lesion.with_margin(margin_mm)) == pytest.approx(5 + margin_mm, abs=0.2)
    assert radii_mm(lesion.with_margin(margin_mm)).mean() - radii_mm(lesion.shape).mean() == pytest.approx(
        margin_mm, abs=0.05
    )


def test_thick_slices_leave_no_staircase_and_nothing_that_was_drawn_is_lost():
    mask, grid = ball(24, (4, 0.8, 0.8))
    lesion = smooth_lesion(mask, grid, ct_grid())
    # The corners of the voxels themselves lie up to 2 mm off the ball.
    assert np.percentile(np.abs(radii_mm(lesion.shape) - 12), 95) < 0.7
    assert lesion.with_margin(0.4).holds(grid.to_mm(np.argwhere(mask))).all()


def test_a_hole_stays_a_hole():
    mask, grid = ball(14, (1, 1, 1), hollow_mm=8)
    shape = smooth_lesion(mask, grid, ct_grid()).shape
    (polygon,) = [polygon for number, polygon in shape.outlines() if number == 60]
    points = shape.grid.to_index(np.array([(0.1, 0.1, 0), (0.1, 5.5, 0)]))[:, 1:]
    assert inside_polygon(polygon, points).tolist() == [False, True]
    assert shape.measure()[0] == pytest.approx(mask.sum() / 1000, rel=0.02)


def test_a_speck_between_thick_slices_does_not_vanish():
    grid = Grid.from_axes((1, 1, 1), list(0.5 * np.eye(3)), np.array([0.2, 0.3, 1.5]))
    lesion = smooth_lesion(np.ones((1, 1, 1), bool), grid, ct_grid((3, 1, 1)))
    assert 0 < lesion.shape.measure()[0] < 0.002
    assert lesion.shape.voxels()[1].sum() == 1
    assert lesion.with_margin(1).holds(grid.to_mm(np.zeros((1, 3)))).all()


def test_names_keep_the_numbers_of_the_review_and_avoid_those_that_are_taken():
    names = ["Lesion 1", "Lesion 3", "left frontal", "GTV_cavity", "GTV_much_too_long_a_name"]
    assert name_endings(names) == ["1", "3", "4", "_cavity", "5^much_too_lo", "_total"]
    assert name_endings(names[:2], ["ptv1", "GTV_Total", "Brain"]) == ["4", "3", "_total2"]


@pytest.mark.parametrize(
    ("names", "taken", "expected"),
    [
        (["GTV 2 left", "GTV 1 right"], [], ["2^left", "1^right"]),
        (["GTV12_left_frontal_lobe", "GTV_3"], [], ["12^left_front", "_3"]),
        (["L frontal met #2", "Métastase 07", "Cavity 4"], [], ["2^L_frontal", "7", "4^Cavity"]),
        (["GTV 1 left", "GTV 1 right", "GTV 1", "GTV1"], [], ["1^left", "1^right", "1^new", "1"]),
        (["GTV 18 Gy", "GTV 2024-01-31", "Met 2"], [], ["3^18_Gy", "4^2024_01_31", "2"]),
        (["GTV left 2 frontal", "GTV_R_occip_1_SRS"], [], ["2^left_fronta", "1^R_occip_SRS"]),
        (["3 left", "2_GTV", "GTV left 1 of 3"], [], ["3^left", "2", "1^left_of_3"]),
        (["GTV: 3 left", "GTV No. 2", "GTV (1) right"], [], ["3^left", "2", "1^right"]),
        (["GTV left 20 Gy", "GTV 3x9Gy", "GTV left 1.5 cm"], [], ["1^left_20_Gy", "2^3x9Gy", "3^left_1_5_cm"]),
        (["GTV II", "GTV I", "GTV 1.2"], [], ["_II", "_I", "_1_2"]),
        (["GTV 1 occipital lobe right", "GTV 2 occipital left"], [], ["1^occipital", "2^occipital_l"]),
        (["GTV 1 occipital 24 Gy", "GTV 2 occipital L"], [], ["1^occipital", "2^occipital_L"]),
        (["Lesion 2", "GTV 2 left"], [], ["3", "2^left"]),
        (["GTV2", "Lesion 5"], ["GTV2", "PTV5^old"], ["2^new", "6"]),
    ],
)
def test_a_physicians_number_is_kept_and_never_given_to_another_lesion(names, taken, expected):
    assert name_endings(names, taken)[:-1] == expected


NAMES = st.lists(
    st.text(max_size=20) | st.from_regex(r"(?i:gtv|ptv|lesion )(\d{0,2}|_total|_a)", fullmatch=True), max_size=8
)


@given(NAMES, NAMES)
def test_names_always_follow_tg_263(lesions, taken):
    names = [kind + ending for ending in name_endings(lesions, taken) for kind in ("GTV", "PTV")]
    assert len({name.casefold() for name in names} - {name.casefold() for name in taken}) == 2 * len(lesions) + 2
    assert all(len(name) <= 16 and name.isascii() and " " not in name for name in names)
