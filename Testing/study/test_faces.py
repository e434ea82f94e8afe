import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import tumsam
from support.chests import generate_chest
from support.simulated_studies import make_study, save, write_cases
from tumsam.imaging import image_like
from tumsam.phantom import generate_head
from tumsam.study.design.faces import without_face

SPACING_MM = 3.0
UP, BACK, LEFT = SPACING_MM * (np.indices((64, 90, 60)) - np.reshape((34, 50, 30), (3, 1, 1, 1)))
RADIUS = np.sqrt((UP / 80) ** 2 + (BACK / 98) ** 2 + (LEFT / 78) ** 2)
NOSE = (np.abs(UP + 30) < 15) & (np.abs(LEFT) < 10) & (BACK > -125) & (BACK < 0) & (RADIUS > 1)


def head(air=0, brain=400, bone=30, scalp=600):
    layers = np.select([RADIUS < 0.85, RADIUS < 0.93, (RADIUS <= 1) | NOSE], [brain, bone, scalp], air)
    scan = sitk.GetImageFromArray((layers + np.random.default_rng(0).uniform(0, 9, layers.shape)).astype(np.int16))
    scan.SetSpacing([SPACING_MM] * 3)
    return scan


@pytest.mark.parametrize(
    ("values", "orientation", "part"),
    [((), "ASR", np.s_[:]), ((-1000, 30, 900, 40), "LPS", np.s_[:]), ((), "LPS", np.s_[17:32])],
    ids=["MR", "CT", "slab"],
)
def test_a_nose_goes_and_the_brain_stays(values, orientation, part):
    scan = head(*values)[:, :, part]
    turned = sitk.DICOMOrient(scan, orientation)
    faceless = without_face(turned, [np.zeros(turned.GetSize()[::-1], bool)])
    before, after = (sitk.GetArrayFromImage(sitk.DICOMOrient(image, "LPS")) for image in (scan, faceless))
    assert np.array_equal(before[RADIUS[part] < 0.85], after[RADIUS[part] < 0.85])
    assert after[(NOSE & (RADIUS > 1.12))[part]].max() < before.min() + 10


@pytest.mark.parametrize("values", [(), (-1000, 30, 900, 40)], ids=["MR", "CT"])
@pytest.mark.parametrize(
    "stored",
    [lambda a: a[:, ::-1], lambda a: a.transpose(2, 0, 1)[:, ::-1], lambda a: a[..., 25:], lambda a: a[..., 10:50]],
    ids=["back to front", "on its side", "half a head", "sagittal slab"],
)
def test_the_face_goes_wherever_it_lies_in_the_scan(values, stored):
    before = np.ascontiguousarray(stored(sitk.GetArrayFromImage(head(*values))))
    scan = sitk.GetImageFromArray(before)
    scan.SetSpacing([SPACING_MM] * 3)
    after = sitk.GetArrayFromImage(without_face(scan, [np.zeros(before.shape, bool)]))
    assert np.array_equal(before[stored(RADIUS < 0.85)], after[stored(RADIUS < 0.85)])
    assert after[stored(NOSE & (RADIUS > 1.12))].max() < before.min() + 10


def under_a_mask(thickness_mm):
    """A CT of a head whose front lies 3 mm under a treatment mask, and the skin of its face."""
    voxels = np.pad(sitk.GetArrayFromImage(head(-1000, 30, 900, 40)), ((0, 0), (6, 0), (4, 4)), constant_values=-1000)
    front = np.arange(voxels.shape[1])[:, None] < 40
    gap_mm = ndimage.distance_transform_edt(voxels < -500, SPACING_MM)
    skin = (gap_mm == 0) & ndimage.binary_dilation(gap_mm > 0) & front
    return np.where((gap_mm > 4) & (gap_mm <= 4 + thickness_mm) & front, 50, voxels), skin


def faceless_voxels(voxels, spacing_mm=SPACING_MM):
    scan = sitk.GetImageFromArray(voxels)
    scan.SetSpacing([spacing_mm] * 3)
    return sitk.GetArrayFromImage(without_face(scan, [np.zeros(voxels.shape, bool)]))


@pytest.mark.parametrize("stored", [lambda hu: hu, lambda hu: hu + 1024, lambda hu: (hu + 1024) / 4095])
def test_a_ct_loses_the_face_under_a_treatment_mask_on_any_scale(stored):
    voxels, skin = under_a_mask(3)
    kept = faceless_voxels(stored(voxels)) == stored(voxels)
    assert kept[skin].mean() < 0.2
    assert not kept[:, 6:, 4:-4][NOSE & (RADIUS > 1.12)].any()
    assert kept[:, 6:, 4:-4][RADIUS < 0.85].all()


@pytest.mark.parametrize("stored", [lambda hu: hu, lambda hu: hu + 1024, lambda hu: (hu + 3024) / 6095])
def test_a_ct_loses_the_face_though_what_is_out_of_view_lies_far_below_air(stored):
    voxels = np.pad(sitk.GetArrayFromImage(head(-1000, 30, 900, 40)), ((0, 0), (0, 0), (15, 15)), "edge")
    voxels[:, np.hypot(*(np.indices((90, 90)) - 44.5)) > 45] = -3024
    kept = (faceless_voxels(stored(voxels)) == stored(voxels))[..., 15:-15]
    assert (kept[NOSE & (RADIUS > 1.12)].any(), kept[RADIUS < 0.85].all()) == (False, True)


def test_a_face_under_a_mask_is_refused_in_a_ct_that_was_saved_in_the_brains_window():
    voxels = under_a_mask(9)[0]
    voxels = np.clip(voxels + np.random.default_rng(0).normal(0, 6, voxels.shape), 0, 80)
    with pytest.raises(tumsam.TumSamError, match="still shows skin"):
        faceless_voxels(voxels)


def test_air_of_one_value_is_not_taken_for_what_is_out_of_view():
    voxels, skin = under_a_mask(3)
    voxels[voxels < -500] = -1000
    assert (faceless_voxels(voxels) == voxels)[skin].mean() < 0.2


def test_a_face_that_is_still_there_afterwards_is_refused():
    with pytest.raises(tumsam.TumSamError, match="still shows skin"):
        faceless_voxels(under_a_mask(12)[0])


def test_a_face_in_air_that_is_grey_noise_is_removed_or_else_refused():
    def noisy(voxels):
        return np.where(voxels < 100, np.random.default_rng(0).uniform(0, 700, voxels.shape), voxels)

    def finer(voxels):
        return np.kron(np.pad(voxels, ((0, 25), (0, 0), (0, 0))), np.ones((2, 2, 2), voxels.dtype))

    before = noisy(finer(sitk.GetArrayFromImage(head())))
    kept = faceless_voxels(before, SPACING_MM / 2) == before
    assert (kept[finer(NOSE & (RADIUS > 1.12))].any(), kept[finer(RADIUS < 0.85)].all()) == (False, True)
    with pytest.raises(tumsam.TumSamError, match="keep_faces"):  # a scalp of two voxels cannot be told from the noise
        faceless_voxels(noisy(sitk.GetArrayFromImage(head())))


def test_a_bundle_has_no_face_but_keeps_the_surroundings_of_every_contour(tmp_path):
    scan, masks = head(), np.zeros((2, *UP.shape), np.uint8)
    masks[0, 30:34, 40:44, 28:32] = masks[1, 30:35, 40:44, 28:32] = masks[1, 26, 18, 24] = 1
    for name, voxels in zip(("scans", "A", "B"), (sitk.GetArrayFromImage(scan), *masks), strict=True):
        save(voxels, tmp_path / name / "p.nii", [SPACING_MM] * 3)
    options = {"sources": "AB", "readers": {"r": ""}, "ending": ".nii"}
    study, key = make_study(tmp_path, **options)
    changed = sitk.GetArrayFromImage(tumsam.open_reading(study / "readers" / "r").trial(1).scan != scan) > 0
    assert key.faces_removed == 1
    assert changed[NOSE & (BACK < -112)].all()
    assert ndimage.distance_transform_edt(masks.sum(axis=0) == 0, SPACING_MM)[changed].min() > 15

    study.rename(tmp_path / "first")
    study, _ = make_study(tmp_path, extra="keep_faces = true", **options)
    assert not sitk.GetArrayFromImage(tumsam.open_reading(study / "readers" / "r").trial(1).scan != scan).any()


def test_a_scan_without_a_face_among_heads_is_named(tmp_path):
    write_cases(tmp_path, patients=1, sources="AB")
    save(sitk.GetArrayFromImage(head()), tmp_path / "scans" / "head.nii.gz", [SPACING_MM] * 3)
    for name, radius in (("A", 0.1), ("B", 0.12)):
        save((radius > RADIUS).astype(np.uint8), tmp_path / name / "head.nii.gz", [SPACING_MM] * 3)
    _, key = make_study(tmp_path, sources="AB", readers={"r": ""})
    assert any("none was found in p00." in warning for warning in key.warnings)


def test_a_contour_of_the_whole_head_is_refused():
    with pytest.raises(tumsam.TumSamError, match="keep_faces"):
        without_face(head(), [RADIUS < 1])


def test_stripped_brains_and_chests_are_left_alone():
    brain = generate_head(skull=False)[0][::2, ::2, ::2]
    chest, _ = generate_chest(extent_mm=(330, 230, 100), spacing=(5, 5, 5))
    inverted = image_like(np.where(sitk.GetArrayFromImage(brain) > 0, 1200 - sitk.GetArrayFromImage(brain), 0), brain)
    for scan in (brain, brain[:, :, 20:34], inverted, chest):
        assert without_face(scan, [np.zeros(scan.GetSize()[::-1], bool)]) is None


def test_a_stripped_brain_is_left_alone_whatever_its_background():
    brain = generate_head(skull=False)[0][::2, ::2, ::2]
    voxels = sitk.GetArrayFromImage(brain).astype(np.float32)
    inside = voxels > 0
    as_ct = np.where(inside, 35 * voxels / np.median(voxels[inside]), -1024)
    z_scores = np.where(inside, (voxels - voxels[inside].mean()) / voxels[inside].std(), 0)
    for values in (as_ct, z_scores):
        assert without_face(image_like(values, brain), [np.zeros(voxels.shape, bool)]) is None


def test_a_trunk_that_was_cropped_to_the_size_of_a_head_is_left_alone():
    up, back, left = np.indices((45, 48, 48))
    body = np.where((back > 4) & ((left - 40) ** 2 + (back - 36) ** 2 < 40**2), 40, -1000)
    scan = sitk.GetImageFromArray(np.where(up % 12 == 0, body + 400 * (body > 0) * (back == 10), body).astype(np.int16))
    scan.SetSpacing([4] * 3)
    assert without_face(scan, [np.zeros(body.shape, bool)]) is None


def test_a_couch_does_not_hide_that_a_slab_shows_a_head():
    voxels = sitk.GetArrayFromImage(head(-1000, 30, 900, 40))[22:64, :, 24:36]
    voxels = np.pad(voxels, ((0, 0), (0, 30), (0, 0)), constant_values=-1000)
    voxels[:, -3:-1] = voxels[10, 80:] = 100
    scan = sitk.GetImageFromArray(voxels)
    scan.SetSpacing([SPACING_MM * 1.1] * 3)
    with pytest.raises(tumsam.TumSamError, match="part of a head"):
        without_face(scan, [np.zeros(voxels.shape, bool)])


def test_a_part_of_a_head_that_could_be_something_else_is_refused():
    scan = head()[22:38, :58, 20:]
    with pytest.raises(tumsam.TumSamError, match=r"part of a head.*keep_faces"):
        without_face(scan, [np.zeros(scan.GetSize()[::-1], bool)])


def test_a_real_head_loses_its_front_and_keeps_its_inside(real_data):
    scan = sitk.DICOMOrient(tumsam.read_image(real_data / "whole-head" / "TCGA-FG-6692-t1c.nii.gz"), "LPS")
    faceless = without_face(scan, [np.zeros(scan.GetSize()[::-1], bool)], (told := []).append)
    changed = sitk.GetArrayFromImage(faceless != scan) > 0
    assert "eye sockets and jaw are not" in told[0]  # its slices are too thick for the fit
    assert changed[:, :40].mean() > 0.3
    assert not changed[tuple(slice(length // 3, 2 * length // 3) for length in changed.shape)].any()
