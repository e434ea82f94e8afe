from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from tumsam.segmentation.brain import BRAIN_MR, prepare_brain
from tumsam.training.data.cases import OUTSIDE, UNSURE, Slices, TrainingCase, acquired_slices
from tumsam.training.generated import supply
from tumsam.training.generated.generator import Generator
from tumsam.training.generated.lesions import add_lesions, donors_of
from tumsam.training.generated.scene import cut_scene, whole_scene
from tumsam.training.generated.space import Space
from tumsam.training.guide.settings import settings_from
from tumsam.training.loop import seeded

CPU, SHAPE = torch.device("cpu"), (32, 48, 48)
seeds = st.integers(0, 999)
few = settings(max_examples=15)


def plain_case(tumour=False):
    """Even tissue that ends at column 40, and perhaps a tumour of twice its signal, and an unsure place."""
    labels = np.where(np.indices(SHAPE)[2] < 40, 0, OUTSIDE).astype(np.int16)
    if tumour:
        labels[12:20, 18:30, 14:26], labels[12:20, 34:40, 14:26] = 1, UNSURE
    places = {"anywhere": np.array([[16, 10, 24]])} | ({"lesion": np.array([[16, 24, 20]])} if tumour else {})
    image = ((labels != OUTSIDE) * 1.0 + (labels == 1)).astype(np.float16)
    return TrainingCase(image, labels, (1.5, 1.0, 1.0), 1.0, 0.2, None, places)


def with_lesions(diameters_mm, seed, donors=(), decoy_share=0):
    scene = whole_scene(plain_case(), CPU)
    add_lesions(scene, diameters_mm, scene.inside, donors, seeded(seed, 0), decoy_share)
    return scene.image.numpy() * scene.inside.numpy(), scene.lesion.numpy(), scene


@few
@given(seeds, st.floats(4, 25), st.booleans())
def test_an_added_lesion_is_labelled_where_it_is_bright_and_stays_in_the_brain(seed, diameter_mm, shrunk):
    image, lesion, scene = with_lesions([diameter_mm], seed, donors_of([plain_case(tumour=shrunk)], CPU))
    assert image[lesion > 0.3].max() > 1
    assert image[~ndimage.maximum_filter(lesion > 0.1, 3)].max() < 1.1
    assert not lesion[..., 40:].any()
    assert 0 < scene.weight.sum() < 1.001


def test_the_edge_of_a_drawn_lesion_lies_at_its_diameter():
    scenes = [whole_scene(plain_case(), CPU) for _ in range(30)]
    for seed, scene in enumerate(scenes):
        add_lesions(scene, [10], scene.space.places_mm().norm(dim=-1) < 3, [], seeded(seed, 0))
    volumes_mm3 = [1.5 * (scene.lesion > 0.5).sum() for scene in scenes]
    assert np.median(volumes_mm3) == pytest.approx(np.pi / 6 * 10**3, rel=0.15)


@few
@given(seeds)
def test_a_decoy_is_never_bright_and_never_labelled(seed):
    image, lesion, _ = with_lesions([5, 9, 14], seed, decoy_share=1)
    assert image.max() < 1.08  # a sharpened edge overshoots a little
    assert image[..., :40].min() < 1
    assert not lesion.any()


@few
@given(seeds)
def test_a_scene_moves_a_lesion_and_its_label_alike(seed):
    case = plain_case(tumour=True)
    scene = cut_scene(case, np.array([16, 24, 20]), Space((24, 40, 40), case.spacing_mm, CPU), seeded(seed, 0))
    deep = ndimage.minimum_filter(scene.inside.numpy() > 0, 5)
    assert np.allclose(scene.image[deep], 1 + scene.lesion[deep], atol=1e-4)
    assert scene.lesion[6:18, 12:28, 12:28].max() > 0.99
    assert (scene.lesion + scene.unsure).max() < 1.001
    assert np.allclose(scene.weight * 8 * 12 * 12, scene.lesion, atol=1e-4)


@few
@given(st.integers(0, 2), st.floats(3, 6), seeds)
def test_thick_slices_spread_a_spot_along_one_axis_and_keep_even_tissue_even(axis, step_mm, seed):
    space, image = Space(SHAPE, (1.5, 1, 1), CPU), torch.ones(SHAPE)
    image[16, 24, 24] = 9
    raised = space.sliced(image, Slices(axis, step_mm), seeded(seed, 0)).numpy() - 1
    assert raised.max() < 8
    assert [np.ptp(along) > 0 for along in np.nonzero(np.abs(raised) > 1e-4)] == [each == axis for each in range(3)]


def test_the_filters_agree_with_scipy():
    space, noise = Space(SHAPE, (1.5, 1, 1), CPU), np.random.default_rng(0).random(SHAPE, np.float32)
    expected, middle = ndimage.gaussian_filter(noise, (2 / 1.5, 2, 2), truncate=5), (slice(10, -10),) * 3
    assert np.allclose(space.blurred(torch.from_numpy(noise), 2)[middle], expected[middle], atol=1e-4)
    height_mm = space.height_mm(whole_scene(plain_case(), CPU).inside, 6)[16, 24, 38:43]
    assert height_mm.tolist() == pytest.approx([-1.5, -0.5, 0.5, 1.5, 2.5], abs=0.1)


@pytest.mark.parametrize("axis", range(3))
def test_thick_slices_are_recognised_by_the_header_and_after_resampling(axis):
    thin = sitk.GetImageFromArray(np.random.default_rng(0).normal(400, 30, (60, 60, 60)))
    thick = sitk.BinShrink(thin, [5 if 2 - own == axis else 1 for own in range(3)])
    resampled = sitk.Resample(thick, thin, interpolator=sitk.sitkBSpline)
    found = [acquired_slices(prepare_brain(scan, CPU, "never")) for scan in (thin, thick, resampled)]
    assert (found[0], found[1], found[2].axis) == (None, (axis, 5), axis)


def test_every_tensor_is_made_on_the_chosen_device():
    cases = [plain_case(tumour=True), replace(plain_case(), slices=Slices(0, 4))]
    generator, rng = Generator(cases, BRAIN_MR, True, CPU), seeded(0, 0)
    settings = settings_from(cases, BRAIN_MR, True, CPU)
    with torch.device("meta"):  # whatever is made on the default device has no numbers, and mixes with nothing
        for _ in range(12):
            assert generator.finished(generator.patch((16, 24, 24), rng), rng).image.isfinite().all()
            assert np.isfinite(settings(rng).image).all()


def test_other_processes_supply_scenes_that_differ_and_each_come_a_few_times(monkeypatch):
    monkeypatch.setattr(supply, "_KEPT_VOXELS", 6 * 16 * 24 * 24)
    cases = [plain_case(tumour=True), replace(plain_case(), slices=Slices(0, 4))]
    seeded(0, 0)
    scenes = list(islice(supply.supplied(Generator(cases, BRAIN_MR, True, CPU), (16, 24, 24), CPU), 60))
    uses = Counter(scene.image.flatten().sort().values.numpy().tobytes() for scene in scenes)
    assert max(uses.values()) == 3
    assert {scene.case for scene in scenes} == set(cases)
    assert not any(scene.new_slices and scene.case.slices for scene in scenes)
    assert all(set(scene.inside.unique().tolist()) <= {0, 1} for scene in scenes)
    lesions = [scene.image[scene.lesion > 0.9] for scene in scenes]
    assert torch.cat(lesions).median() > 1.3  # the layers keep their order, and are mirrored together
