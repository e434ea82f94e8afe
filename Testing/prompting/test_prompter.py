from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from support.small_brain import small_brain
from support.tiny_models import save_sam
from tumsam import TumSamError, dice
from tumsam.engine import Engine
from tumsam.imaging import image_like, read_image
from tumsam.networks.arrays import on_scan_grid
from tumsam.networks.guide import CubeGuide
from tumsam.phantom.head import generate_head
from tumsam.phantom.lesion import Look
from tumsam.prompting.clicks import settle, spanning
from tumsam.prompting.guided import _chosen, _expected_dice, _Finding
from tumsam.prompting.marked_scan import Outline, mark_scan
from tumsam.prompting.prompter import Prompter
from tumsam.prompting.request import LesionPrompt, NoLesionError, PromptOptions
from tumsam.prompting.space import Lattice, Marks, resample
from tumsam.scan import Scan
from tumsam.segmentation.chest import chest_in_hounsfield

CORE, RIM, SOLID = (38, 24, 16), (45, 24, 16), (19, 46, 21)
RING_BOX = (26, 12, 8, 50, 36, 24)


@pytest.fixture(scope="module")
def guide():
    return Prompter(PromptOptions(refiner="none", device="cpu"))


def found(prompter, scan, **prompt):
    return sitk.GetArrayFromImage(prompter.contour(scan, LesionPrompt(**prompt)).found.labels) > 0


@pytest.mark.parametrize("prompt", [{"inside": [CORE]}, {"inside": [RIM]}, {"box": RING_BOX}])
def test_a_ring_is_found_whole_from_its_core_its_rim_or_a_loose_box(guide, brain, prompt):
    scan, ring, solid = brain
    mask = found(guide, scan, **prompt)
    assert dice(mask, ring) > 0.85
    assert mask[CORE[::-1]]
    assert not mask[solid].any()


@pytest.mark.parametrize("slice_mm", [1, 4])
def test_a_click_on_a_nodule_takes_in_the_cyst_beside_it(guide, slice_mm):
    offsets_mm = np.moveaxis(np.indices((60, 60, 60)), 0, -1) - 29.5
    radii_mm, values = np.linalg.norm(offsets_mm, axis=-1), np.random.default_rng(0).normal(100, 3, (60, 60, 60))
    lesion, nodule = radii_mm < 8, offsets_mm[..., 2] > 1
    values += lesion * np.where(nodule, 80, np.where(radii_mm > 7, 15, -35))
    scan = sitk.BinShrink(sitk.GetImageFromArray(ndimage.gaussian_filter(values, 0.6)), (1, 1, slice_mm))
    lesion = lesion.reshape(-1, slice_mm, 60, 60).mean(1) >= 0.5
    mask = found(guide, scan, inside=[(34, 30, 30 // slice_mm)])
    assert mask[lesion & ~nodule[::slice_mm]].mean() > 0.8
    assert dice(mask, lesion) > 0.85


@pytest.mark.parametrize(
    ("views", "in_lung", "expected"),
    [
        ([(0.89, 8), (0.9, 4), (0.88, 8)], False, (0, True)),
        ([(0.9, 4), (0.89, 4), (0.85, 8)], False, (0, True)),
        ([(0.7, 8), (0.9, 4), (0.7, 8)], False, (1, False)),
        ([(0.82, 2), (0.82, 2), (0.87, 8)], False, (2, False)),
        ([(0.89, 8), (0.9, 4), (0.88, 8)], True, (1, False)),
    ],
)
def test_a_view_of_part_of_a_lesion_is_outvoted_or_disputed(views, in_lung, expected):
    cubes = [Lattice.of((side,) * 3, (1, 1, 1)) for _, side in views]
    findings = [_Finding(p, np.ones(cube.shape, bool), cube, cube) for (p, _), cube in zip(views, cubes, strict=True)]
    cube, disputed = _chosen(findings, in_lung)
    assert cube is cubes[expected[0]]
    assert disputed == expected[1]


def test_a_click_on_the_solid_part_of_a_real_metastasis_takes_in_its_cyst(guide, real_data):
    scan = read_image(real_data / "metastasis/BraTS-MET-00110-000-t1c.nii.gz")
    assert found(guide, scan, inside=[(90, 46, 64)])[76, 72, 92]


def test_the_full_outline_does_not_repeat_the_search_of_the_quick_one(brain, monkeypatch):
    asked, answer = [], CubeGuide.probability
    monkeypatch.setattr(CubeGuide, "probability", lambda *given: asked.append(1) or answer(*given))
    engine = Engine()
    quick, guide = (Prompter(PromptOptions(refiner="none", device="cpu", quick=on), engine) for on in (True, False))
    found(quick, brain[0], inside=[SOLID])
    after_quick, asked_for_both = found(guide, brain[0], inside=[SOLID]), len(asked)
    assert np.array_equal(found(guide, brain[0], inside=[SOLID]), after_quick)
    asked_alone = len(asked) - asked_for_both
    assert asked_for_both == asked_alone + 1


@pytest.mark.usefixtures("sam_weights")
def test_the_default_contours_a_lesion_in_a_whole_head():
    scan, labels = generate_head()
    lesion = sitk.GetArrayFromImage(labels) == 3
    result = Prompter().contour(scan, LesionPrompt(inside=[np.argwhere(lesion).mean(0).round()[::-1]]))
    assert [each.contoured_by for each in result.found.lesions] == ["guide and refiner"]
    assert dice(sitk.GetArrayFromImage(result.found.labels) > 0, lesion) > 0.85


def test_a_refiner_without_a_guide_borrows_the_starters(brain, tmp_path):
    scan, _, solid = brain
    save_sam(tmp_path / "random.pth")
    result = Prompter(PromptOptions(refiner=str(tmp_path / "random.pth"))).contour(scan, LesionPrompt(inside=[SOLID]))
    assert set(result.provenance.refiner.files) == {"random.pth", "starter/guide.safetensors"}
    assert "Non-commercial" in result.provenance.refiner.terms
    assert np.allclose(result.found.lesions[0].shape.centre_index, np.argwhere(solid).mean(0)[::-1], atol=2)


@pytest.mark.parametrize("orientation", ["RAS", "PIL", "SLA"])
def test_storage_order_tilt_and_units_change_nothing(guide, brain, orientation):
    scan = brain[0]
    expected = sitk.DICOMOrient(guide.contour(scan, LesionPrompt(inside=[RIM])).found.labels, orientation)
    stored = sitk.DICOMOrient(sitk.Cast(scan, sitk.sitkFloat32) / 700 + 3, orientation)
    click = stored.TransformPhysicalPointToIndex(scan.TransformIndexToPhysicalPoint(RIM))
    tilt = Rotation.from_euler("xyz", (12, -17, 8), degrees=True).as_matrix()
    stored.SetDirection((tilt @ np.reshape(stored.GetDirection(), (3, 3))).ravel().tolist())
    labels = guide.contour(stored, LesionPrompt(inside=[click])).found.labels
    assert labels.IsSameImageGeometryAs(stored)
    assert dice(sitk.GetArrayFromImage(labels) > 0, sitk.GetArrayFromImage(expected) > 0) > 0.998


@pytest.mark.parametrize("spacing", [(4.0, 0.5, 0.5), (0.8, 0.8, 3.0)])
def test_thick_slices_in_any_direction(guide, spacing):
    scan, labels = small_brain(spacing=spacing)
    ring = sitk.GetArrayFromImage(labels) == 1
    assert dice(found(guide, scan, inside=[np.argwhere(ring).mean(0).round()[::-1]]), ring) > 0.8


def test_a_nodule_on_ct_gets_the_lung_window_in_either_unit_and_no_mri_weights():
    z, y, x = (np.indices((24, 90, 90)).T * (3, 1, 1) - (36, 45, 45)).T
    nodule, across = x**2 + y**2 + z**2 < 9**2, np.hypot(x, y)
    tissue = np.select([nodule, across < 22, across < 42], [30, -820, 20], -1000)
    noise = np.random.default_rng(0).normal(0, 30, x.shape)
    hounsfield = ndimage.gaussian_filter(tissue + noise, 0.5).clip(-1000).round()
    for values in (hounsfield, hounsfield / 2000 + 0.5):
        scan = sitk.GetImageFromArray(values.astype(np.float32))
        scan.SetSpacing((1, 1, 3))
        result = Prompter().contour(scan, LesionPrompt(inside=[(48, 43, 12)]))
        assert (result.provenance.window, result.found.lesions[0].contoured_by) == ((-1000, 400), "guide")
        assert dice(sitk.GetArrayFromImage(result.found.labels) > 0, nodule) > 0.85


def chest_with(radius_mm):
    """A CT with a ball in a lung, against the wall if it is large. Gives its mask and its middle too."""
    step_mm = min(3, radius_mm / 2.5)
    z, y, x = np.ix_(*(np.arange(-half, half, step_mm) for half in (radius_mm + 15, *[min(125, 30 * step_mm**2)] * 2)))
    lung_mm = -0.76 * x.min()
    ball = np.sqrt((x - min(lung_mm - 0.95 * radius_mm, 6 * radius_mm)) ** 2 + y**2 + z**2) < radius_mm
    tissue = np.where(ball, 30, np.where(np.hypot(x, y) < lung_mm, -820, -40))
    values = ndimage.gaussian_filter(tissue + np.random.default_rng(0).normal(0, 30, ball.shape), 0.5)
    scan = sitk.GetImageFromArray(values.astype(np.int16))
    scan.SetSpacing([step_mm] * 3)
    return Scan(scan), ball, np.argwhere(ball).mean(0).round()[::-1]


@pytest.mark.parametrize(("diameter_mm", "least"), [(4, 0.5), (30, 0.75), (150, 0.85)])
def test_a_click_finds_a_lung_tumour_of_any_size_with_the_lungs_guide(guide, diameter_mm, least):
    scan, ball, middle = chest_with(diameter_mm / 2)
    result = guide.contour(scan.image, LesionPrompt(inside=[middle]))
    assert (result.provenance.refiner.name, result.provenance.window) == ("starter-lung", (-1000, 400))
    assert dice(sitk.GetArrayFromImage(result.found.labels) > 0, ball) > least
    unknown = result.found.lesions[0].shape.diameter_mm > 30
    assert (result.found.lesions[0].confidence is None) == unknown
    assert any("cannot tell how good" in note.text for note in result.notes) == unknown


def test_the_lungs_guide_serves_neither_a_soft_tissue_window_nor_a_head_nor_mri(brain):
    chest, _, middle = chest_with(15)
    assert not mark_scan(chest, LesionPrompt(inside=[middle]), (-160, 240)).in_lung
    z, y, x = np.indices((40, 80, 80)) * 3
    head = np.select([np.hypot(x - 120, y - 100) < 80, y > 215, y > 150], [30, 100, -900], -1000)  # a rest, and foam
    scan = sitk.GetImageFromArray((head + np.random.default_rng(0).normal(0, 5, z.shape)).astype(np.int16))
    scan.SetSpacing((3, 3, 3))
    assert mark_scan(Scan(scan), LesionPrompt(inside=[(40, 55, 20)]), None).window == (-160, 240)
    with pytest.raises(TumSamError, match="shows no lung"):
        chest_in_hounsfield(scan)
    assert not mark_scan(Scan(scan), LesionPrompt(inside=[(40, 55, 20)]), (-1000, 2000)).in_lung
    with pytest.raises(TumSamError, match="takes a chest CT"):
        found(Prompter(PromptOptions(refiner="starter-lung")), brain[0], inside=[SOLID])
    with pytest.raises(TumSamError, match="needs to see the lung"):
        found(Prompter(PromptOptions(refiner="starter-lung", window=(-160, 240))), chest, inside=[middle])


def test_a_crop_that_cuts_the_lung_open_on_two_sides_is_still_of_a_lung():
    values = np.random.default_rng(0).normal(-820, 20, (34, 34, 34)) + 850 * (np.indices((34, 34)).max(0) > 24)
    scan = sitk.GetImageFromArray(values.astype(np.int16))
    scan.SetSpacing((3, 3, 3))
    assert mark_scan(Scan(scan), LesionPrompt(inside=[(22, 17, 17)]), None).in_lung


def test_the_lungs_guide_serves_a_tumour_in_collapsed_lung_if_it_is_named(guide):
    chest, ball, _ = chest_with(15)
    values = sitk.GetArrayFromImage(chest.image).clip(-60) + 60 * ball
    values[:, :3] = -1000
    scan, corners = image_like(values.astype(np.int16), chest.image), np.argwhere(ball)[:, ::-1]
    prompt = LesionPrompt(box=(*corners.min(0), *corners.max(0)))
    assert guide.contour(scan, prompt).provenance.refiner.name == "starter"
    assert (
        Prompter(PromptOptions(refiner="starter-lung")).contour(scan, prompt).provenance.refiner.name == "starter-lung"
    )


def test_confidence_in_a_lung_falls_with_what_may_have_been_left_out():
    cube, mask = Lattice.of((20, 20, 20), (1, 1, 1)), np.zeros((20, 20, 20), bool)
    mask[6:14, 6:14, 6:10] = True
    twice = mask | np.roll(mask, 4, 2)
    assert _expected_dice(mask * 1.0, mask, cube, []) == 1
    assert _expected_dice(np.where(mask, 1, 0.4 * twice), mask, cube, []) == pytest.approx(2 / 2.4)
    views = [_Finding(1, each, cube, cube) for each in (mask, twice)]
    assert _expected_dice(mask * 1.0, mask, cube, views) == pytest.approx((1 + dice(mask, twice)) / 2)


def test_a_click_adds_or_removes_a_whole_lobe(guide):
    look = Look(9, 4)
    scan, labels = small_brain([((0, 0, -4), look), ((0, 0, 4), look)])
    left, right = (sitk.GetArrayFromImage(labels) == label for label in (1, 2))
    clicks = [(25, 33, 18), (35, 33, 18)]
    assert dice(found(guide, scan, inside=clicks), left | right) > 0.8
    alone = found(guide, scan, inside=clicks[:1], outside=clicks[1:])
    assert alone[left].mean() > 0.7
    assert alone[right].mean() < 0.35


voxels = st.tuples(st.integers(20, 59), st.integers(5, 45), st.integers(4, 28))


@settings(max_examples=15)
@given(st.lists(voxels, max_size=6, unique=True), st.integers(0, 6), st.booleans())
def test_every_click_is_obeyed_whatever_the_back_end_says(brain, clicks, count, boxed):
    scan, ring, _ = brain
    clicks = [click for click in clicks if click != CORE]
    prompt = LesionPrompt(box=RING_BOX if boxed else None, inside=[CORE, *clicks[:count]], outside=clicks[count:])
    marked = mark_scan(Scan(scan), prompt, None)
    mask, region = settle(Outline(ring.astype(np.float32), marked.lattice, ""), marked, True)
    labels = on_scan_grid(mask.view(np.uint8), region, scan)
    assert all(labels[click] for click in prompt.inside)
    assert not any(labels[click] for click in prompt.outside)
    assert clicks or np.array_equal(sitk.GetArrayFromImage(labels), ring)


def test_an_empty_or_flooded_outline_is_refused(brain):
    marked = mark_scan(Scan(brain[0]), LesionPrompt(box=RING_BOX), None)
    for value, words in ((0, "No lesion"), (1, "no edge")):
        with pytest.raises(NoLesionError, match=words):
            settle(Outline(np.full(marked.lattice.shape, value, np.float32), marked.lattice, ""), marked, True)


def test_plain_noise_and_blank_background_hold_no_lesion(guide, brain):
    noise = np.random.default_rng(0).normal(400, 10, brain[1].shape)
    for values in (noise, noise * 0):
        with pytest.raises(NoLesionError):
            found(guide, image_like(values, brain[0]), inside=[CORE])


def test_a_click_on_healthy_tissue_never_gives_the_whole_brain(guide):
    scan, _ = small_brain([])
    for click in ((30, 33, 18), (12, 50, 10), (45, 15, 28)):
        with suppress(NoLesionError):
            assert found(guide, scan, inside=[click]).mean() < 0.1


def test_a_bright_lesion_of_three_millimetres_is_no_mere_speck(guide):
    scan, labels = small_brain([((5, 13, -11), Look(3.2, 5))], spacing=(1, 1, 1))
    lesion = sitk.GetArrayFromImage(labels) > 0
    assert dice(found(guide, scan, inside=[np.argwhere(lesion).mean(0).round()[::-1]]), lesion) > 0.5


def test_a_box_that_cuts_the_lesion_is_kept_to_and_remarked_on(guide, brain):
    result = guide.contour(brain[0], LesionPrompt(box=(50, 36, 16, 26, 12, -5)))
    assert np.argwhere(sitk.GetArrayFromImage(result.found.labels))[:, 0].max() == 16
    assert "enlarge the box" in result.warnings[-1]
    assert not guide.contour(brain[0], LesionPrompt(box=RING_BOX)).warnings


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ({"outside": [CORE]}, "Nothing marks"),
        ({"inside": [CORE], "outside": [CORE]}, "both inside and outside"),
        ({"inside": CORE}, "3 whole voxel indices"),
        ({"inside": [(1.5, 2, 3)]}, "3 whole voxel indices"),
        ({"box": (1, 2, 3, 4)}, "6 whole voxel indices"),
        ({"inside": [(60, 0, 0)]}, "point 60,0,0 lies outside the scan.*59,65,35"),
        ({"inside": [CORE], "outside": [(0, -1, 0)]}, "outside the scan"),
        ({"box": (0, 0, 36, 9, 9, 40)}, "outside the scan"),
    ],
)
def test_a_wrong_prompt_is_named(guide, brain, prompt, words):
    with pytest.raises(TumSamError, match=words):
        found(guide, brain[0], **prompt)


@given(st.integers(0, 99))
def test_resampling_to_finer_voxels_equals_scipys(seed):
    rng = np.random.default_rng(seed)
    values, source = rng.random((5, 6, 7)), Lattice.of((5, 6, 7), rng.uniform(1, 4, 3))
    target = Lattice(rng.uniform(-3, 6, 3), rng.uniform(0.3, 1, 3), (9, 8, 7))
    places = target.places_mm(np.argwhere(np.ones(target.shape))) / source.step_mm - 0.5
    expected = ndimage.map_coordinates(values, places.T, order=1, mode="nearest")
    assert np.allclose(resample(values, source, target).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize(("box_mm", "width_mm"), [(24, 12), (40, 36)])
def test_a_hesitant_outline_grows_only_until_it_nears_its_box(box_mm, width_mm):
    lattice, no_clicks = Lattice.of((60, 60, 60), (1, 1, 1)), np.zeros((0, 3))
    probability = np.zeros(lattice.shape, np.float32)
    for half, level in ((26, 0.15), (18, 0.3), (6, 0.6)):
        probability[(slice(30 - half, 30 + half),) * 3] = level
    marks = Marks(lattice.corners_mm((slice(30 - box_mm // 2, 30 + box_mm // 2),) * 3), no_clicks, no_clicks)
    assert np.count_nonzero(spanning(probability, lattice, marks) > 0.5) == width_mm**3
