from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from tumsam import dice
from tumsam.anatomy import to_sri24
from tumsam.anatomy.template import load_template
from tumsam.imaging import image_like
from tumsam.models import catalogue
from tumsam.progress import silent
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.detection import lesion_probability
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def head():
    """The template's brain with a lesion in the left frontal lobe, tilted and stored in another order."""
    template = load_template()
    points_mm = template.grid.to_mm(np.moveaxis(np.indices(template.grid.shape), 0, -1))
    lesion = np.linalg.norm(points_mm - (25, -50, 25), axis=-1) < 8
    scan = template.grid.image((400 * np.where(lesion, 3, template.brain) * (template.depth_mm > 0)).astype(np.float32))
    scan.SetDirection(Rotation.from_euler("xz", (15, -12), degrees=True).as_matrix().ravel().tolist())
    return sitk.DICOMOrient(scan, "RAS"), sitk.DICOMOrient(image_like(lesion, scan), "RAS")


def test_a_lesion_has_its_location_and_a_cut_scan_says_how_much_it_covers(head):
    segmenter, (scan, lesion) = Segmenter(SegmentOptions(refiner="none", strip="never")), head
    result = segmenter.segment(scan, lesion)
    assert ([each.location for each in result.found.lesions], result.warnings) == (["left frontal"], [])
    half = scan.GetSize()[2] // 2
    result = segmenter.segment(scan[:, :, half:], lesion[:, :, half:])
    assert result.coverage == pytest.approx(np.mean(np.nonzero(voxels(scan))[0] >= half), abs=0.1)
    assert "covers only about" in result.warnings[0]


def test_aurora_is_shown_the_brain_as_in_a_brats_file_and_its_answer_is_moved_back(head):
    class Threshold:
        def probability(self, volume, progress):
            shown.append(volume.values)
            return (volume.values > 2.2).astype(np.float32)

    shown, brain = [], prepare_brain(head[0], None, "never")
    probability = lesion_probability(brain, Threshold(), catalogue.find("detector", "aurora"), silent)
    assert shown[0].shape == (155, 240, 240)
    _, row, column = np.argwhere(shown[0] > 2.2).mean(0)
    assert (column > 135, row < 100) == (True, True)  # in LPS, left is a high column and the front a low row
    found_mm = brain.grid_of(probability.shape).to_mm(np.argwhere(probability > 0.5).mean(0))
    true_mm = head[0].TransformContinuousIndexToPhysicalPoint(np.argwhere(voxels(head[1])).mean(0)[::-1].tolist())
    assert found_mm == pytest.approx(true_mm, abs=0.5)


def test_only_a_brain_that_lies_as_in_a_brats_file_reaches_aurora_unmoved(head):
    def shown_of(scan):
        shown, brain = [], prepare_brain(scan, None, "never")
        detector = SimpleNamespace(probability=lambda volume, _: shown.append(volume.inside) or volume.values)
        lesion_probability(brain, detector, catalogue.find("detector", "aurora"), silent)
        return shown[0]

    in_atlas = to_sri24(head[0], prepare_brain(head[0], None, "never").placement)
    pose = sitk.Euler3DTransform((120, -120, 77), np.radians(25), 0, np.radians(15))
    tilted = sitk.Resample(in_atlas, pose)
    assert np.array_equal(shown_of(in_atlas), voxels(in_atlas) > 0)
    assert dice(shown_of(tilted), voxels(in_atlas) > 0) > 0.94 > 0.9 > dice(voxels(tilted) > 0, voxels(in_atlas) > 0)
