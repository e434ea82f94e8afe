"""Rigid registration: it finds a known pose, and never passes a wrong head."""

import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.chests import generate_chest
from support.heads import as_ratio, bent, distorted, mirrored, placed, random_pose, rescanned, whole_head
from support.planning import folded_head
from support.small_brain import small_brain
from tumsam.imaging import image_like, read_image
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Fit, Registration, RegistrationError, register
from tumsam.imaging.space.registration.pose import about


@pytest.fixture(scope="module")
def brain():
    return small_brain()[0]


def error_mm(found, pose, scan):
    """How far `found` is from undoing `pose`, at the worst corner of the middle half of the scan."""
    corners = Grid.of(scan).corners_mm()
    points = (corners + corners.mean(axis=0)) / 2
    return np.linalg.norm(found.move(Registration(pose).move(points)) - points, axis=1).max()


def test_a_changed_brain_on_thick_slices_is_found_and_each_form_of_the_result_agrees(brain):
    rng = np.random.default_rng(1)
    pose = random_pose(rng, brain)
    later = rescanned(small_brain(lesions=())[0], pose, (0.9, 0.9, 4), rng)
    found = register(later, brain)
    assert error_mm(found, pose, brain) < 0.5
    assert found.agreement > 0.8
    point = np.array([5.0, 60, 30])
    assert found.transform.TransformPoint(found.move(point)) == pytest.approx(point)
    assert Registration.from_transform(found.transform).matrix == pytest.approx(found.matrix)
    moved, original = (sitk.GetArrayFromImage(each).ravel() for each in (found.resample(later, brain), brain))
    assert np.corrcoef(moved, original)[0, 1] > 0.9


def test_an_mr_fits_a_ct_with_couch_mask_and_neck_when_the_ct_is_the_moving_scan():
    mr, ct = whole_head(small_brain(spacing=(2, 2, 2))[0])
    pose = random_pose(np.random.default_rng(2), ct)
    assert error_mm(register(placed(ct, pose), mr), pose, mr) < 0.7


def test_a_head_that_lies_on_its_face_is_found(brain):
    brain = sitk.Image(brain)
    brain[:, :28, :14] = 0  # as under the frontal lobes, since the search goes by shape and this brain is a cube
    pose = about(np.zeros(3), Rotation.from_euler("zx", (170, 25), degrees=True).as_matrix())
    assert error_mm(register(placed(brain, pose), brain), pose, brain) < 0.3


def test_a_mirrored_head_is_refused_as_such(brain):
    rng = np.random.default_rng(3)
    with pytest.raises(RegistrationError, match="mirror image"):
        register(rescanned(mirrored(brain), random_pose(rng, brain), (1, 1, 2), rng), brain)


@pytest.mark.parametrize("other", [lambda: small_brain(seed=3)[0], lambda: generate_chest()[0]], ids=["head", "chest"])
def test_another_head_or_a_chest_is_refused(brain, other):
    with pytest.raises(RegistrationError, match="same patient"):
        register(brain, other())


def test_a_blank_scan_is_refused(brain):
    with pytest.raises(RegistrationError, match="blank"):
        register(brain * 0, brain)


PLACES_MM = np.array([[-28, -30, 28], [30, 40, -10], [35, -20, 10], [-30, 40, 25]])


def test_displaced_fat_does_not_draw_the_fit_after_it():
    mr, ct = folded_head(fat_shift_mm=(0, 2.5, 1), sunk_mm=2)
    rng = np.random.default_rng(5)
    pose = random_pose(rng, mr)
    assert error_mm(register(rescanned(mr, pose, (2, 2, 4.4), rng), ct), pose, mr) < 0.5


def test_the_whole_head_leads_where_the_ct_shows_nothing_of_the_brain():
    mr, ct = folded_head()
    values = sitk.GetArrayFromImage(ct)
    soft = np.abs(values - 25) < 35
    values[soft] = np.random.default_rng(6).normal(30, 4, np.count_nonzero(soft))
    fit = Fit.of(mr, image_like(values, ct))
    assert error_mm(fit.best, np.eye(4), mr) < 0.5
    assert not fit.by_brain
    assert fit.place_mm(PLACES_MM[0], 5) is None


def test_the_grey_noise_round_a_ratio_image_is_taken_for_air():
    mr, ct = folded_head()
    assert error_mm(register(as_ratio(mr, np.random.default_rng(7)), ct), np.eye(4), mr) < 0.5


@pytest.mark.parametrize("ct_moves", [False, True])
def test_the_tissue_round_a_place_tells_what_distortion_leaves_of_the_fit(ct_moves):
    mr, ct = folded_head()
    mr, true_mm = distorted(mr, np.zeros(3), 2), bent(PLACES_MM, np.zeros(3), 2)
    fit, starts_mm, ends_mm = (Fit.of(ct, mr), true_mm, PLACES_MM) if ct_moves else (Fit.of(mr, ct), PLACES_MM, true_mm)
    local_mm = np.array([fit.place_mm(each, 5) for each in starts_mm])
    by_fit, by_tissue = (np.linalg.norm(each - ends_mm, axis=1) for each in (fit.best.move(starts_mm), local_mm))
    assert by_tissue.max() < by_fit.max()
    assert by_tissue.mean() < 0.8 * by_fit.mean()


def test_a_real_patient_fits_the_planning_ct_at_the_lesion_but_not_when_mirrored(real_data, tmp_path):
    names = ("mr-2020-01-07", "mr-2020-05-20", "ct-2020-01-10")
    for name in names:
        with zipfile.ZipFile(real_data / "radiosurgery-patient" / f"{name}.zip") as archive:
            archive.extractall(tmp_path / name)
    first, mr, ct = (read_image(tmp_path / name) for name in names)
    # The centres of the lesion's enhancement, as benchmarks/registration_at_target.py finds them on each scan.
    assert np.linalg.norm(register(first, ct).move([28.89, 39.61, 45.37]) - [28.55, -184.25, 2.57]) < 1
    assert register(mr, ct).agreement > 0.7
    with pytest.raises(RegistrationError, match="mirror image"):
        register(mirrored(mr), ct)
