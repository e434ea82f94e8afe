import itertools
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import tumsam
from support.small_brain import small_brain
from tumsam.imaging import image_like
from tumsam.networks import device
from tumsam.networks.device import Hardware
from tumsam.networks.nnunet.predict import Nnunet
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions

voxels = sitk.GetArrayFromImage
CPU = torch.device("cpu")
ORIENTATIONS = [
    "".join(code) for axes in itertools.permutations(("LR", "PA", "SI")) for code in itertools.product(*axes)
]


@pytest.fixture(scope="module")
def detector():
    return Segmenter(SegmentOptions(refiner="none", strip="never", device="cpu", full_precision=True))


@pytest.fixture(scope="module")
def usual(detector):
    return detector.segment(small_brain()[0])


def test_a_ring_and_a_solid_lesion_are_found_and_filled(usual):
    found, truth = voxels(usual.found.labels), voxels(small_brain()[1])
    assert found.max() == 2
    assert min(tumsam.dice(found == label, truth == label) for label in (1, 2)) > 0.8


def test_all_48_axis_orders_give_the_same_physical_result(detector, usual):
    scan, expected = usual.scan, prepare_brain(usual.scan, CPU, "never")
    labels = expected.from_scan_grid(usual.found.labels)
    for number, code in enumerate(ORIENTATIONS):
        stored = sitk.DICOMOrient(scan, code)
        brain = prepare_brain(stored, CPU, "never")
        assert np.array_equal(brain.working.values, expected.working.values)
        assert np.array_equal(voxels(brain.to_scan_grid(labels)), voxels(sitk.DICOMOrient(usual.found.labels, code)))
        if number % 11 == 10:
            result = detector.segment(stored)
            assert np.array_equal(voxels(sitk.DICOMOrient(result.found.labels, "LPS")), voxels(usual.found.labels))
            for one, other in zip(result.found.lesions, usual.found.lesions, strict=True):
                assert one.shape.centre_lps_mm == pytest.approx(other.shape.centre_lps_mm)
                assert one.shape.axial_diameter_mm == pytest.approx(other.shape.axial_diameter_mm)


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (5000, 0), (1 / 80, -5), (1, 1000)])
def test_the_scale_of_intensities_does_not_matter(detector, usual, gain, offset):
    scaled = image_like(voxels(usual.scan).astype(np.float32) * gain + offset, usual.scan)
    assert np.count_nonzero(voxels(detector.segment(scaled).found.labels) != voxels(usual.found.labels)) <= 2


def test_an_oblique_scan_with_unequal_spacing_gets_contours_in_the_right_place(detector):
    scan, truth = small_brain(spacing=(2.0, 0.6, 0.8))
    scan.SetDirection(Rotation.from_euler("xyz", (20, -15, 30), degrees=True).as_matrix().ravel().tolist())
    truth.CopyInformation(scan)
    scan, truth = (sitk.DICOMOrient(image, "ASL") for image in (scan, truth))
    result = detector.segment(scan)
    assert result.found.labels.GetDirection() == scan.GetDirection()
    assert tumsam.dice(voxels(result.found.labels) > 0, voxels(truth) > 0) > 0.85
    for label, lesion in enumerate(result.found.lesions, 1):
        centre = scan.TransformContinuousIndexToPhysicalPoint(ndimage.center_of_mass(voxels(truth) == label)[::-1])
        assert lesion.shape.centre_lps_mm == pytest.approx(centre, abs=0.6)


def test_a_gpu_that_runs_out_of_memory_hands_over_to_the_cpu(usual, monkeypatch):
    def cramped(entry, hardware, progress):
        if hardware.device.type != "cpu":
            raise torch.OutOfMemoryError
        return Nnunet(entry, hardware)

    devices = {"auto": Hardware(torch.device("mps"), torch.float16), "cpu": Hardware(CPU, torch.float32)}
    monkeypatch.setattr(device, "choose_hardware", lambda name, _: devices[name])
    monkeypatch.setattr("tumsam.networks.nnunet.predict.Nnunet", cramped)
    result = Segmenter(SegmentOptions(refiner="none", strip="never")).segment(usual.scan)
    assert np.array_equal(voxels(result.found.labels), voxels(usual.found.labels))
    assert (result.provenance.device, result.warnings[-1]) == ("cpu", "mps ran out of memory, so the CPU was used.")


@pytest.mark.usefixtures("sam_weights")
def test_the_real_cystic_metastasis_is_one_filled_contour(real_data):
    result = Segmenter().segment(tumsam.read_image(next((real_data / "metastasis").glob("*.nii.gz"))))
    assert not result.provenance.skull_removed
    cyst = voxels(result.found.labels) == 1
    assert 35 < result.found.lesions[0].shape.volume_ml < 70
    assert np.array_equal(ndimage.binary_fill_holes(cyst), cyst)
    assert np.median(voxels(result.scan)[cyst]) < np.median(voxels(result.scan)[voxels(result.scan) > 0])


@pytest.mark.parametrize("name", ["TCGA-FG-6692-t1c.nii.gz", "VS-SEG-001.zip"])
def test_real_heads_are_stripped_to_a_brain(real_data, tmp_path, name):
    path = real_data / "whole-head" / name
    if zipfile.is_zipfile(path):
        zipfile.ZipFile(path).extractall(path := tmp_path)
    brain = prepare_brain(tumsam.read_image(path), CPU)
    assert brain.skull_removed
    assert 1100 < brain.native.inside.sum() * np.prod(brain.native.spacing_mm) / 1000 < 1900


def test_a_real_ct_is_refused_without_a_header_to_tell(real_data, tmp_path):
    zipfile.ZipFile(real_data / "lung" / "IBSI-lung-CT.zip").extractall(tmp_path)
    scan = max(map(tumsam.read_image, tmp_path.rglob("*.nii*")), key=lambda image: np.ptp(voxels(image)))
    with pytest.raises(tumsam.TumSamError, match="This is a CT scan"):
        prepare_brain(scan, CPU)
