"""Small generated scans and masks, as images and as DICOM files."""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation

from tumsam.imaging import Segment, image_like, lesion_colour

OBLIQUE = (17.0, -23.0, 31.0)
SAGITTAL = (90.0, 0.0, 90.0)
SEGMENTS = [Segment(f"Lesion {number}", number, lesion_colour(number)) for number in (1, 2, 3)]


def voxels(image):
    return sitk.GetArrayFromImage(image)


def make_scan(angles=OBLIQUE, shape=(9, 21, 26), spacing=(0.7, 0.9, 2.5), origin=(-31.3, 12.7, 88.1)):
    scan = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 2000, shape).astype(np.int16))
    scan.SetSpacing(spacing)
    scan.SetOrigin(origin)
    scan.SetDirection(Rotation.from_euler("xyz", angles, degrees=True).as_matrix().ravel().tolist())
    return scan


def awkward_lesions(scan):
    """A hollow lesion with an island in it, one voxel, and two far-apart specks that share a label."""
    labels = np.zeros(scan.GetSize()[::-1], np.uint8)
    labels[1:6, 2:13, 3:16] = 1
    labels[2:5, 4:11, 5:14] = 0
    labels[3, 7, 8:10] = 1
    labels[7, 16, 20] = 2
    labels[0, 0, 0] = labels[-1, -1, -1] = 3
    return image_like(labels, scan)


def assert_same_image(found, expected, tolerance_mm=1e-3):
    assert np.array_equal(voxels(found), voxels(expected))
    for corner in ((0, 0, 0), *np.diag(expected.GetSize()).tolist()):
        places = [image.TransformIndexToPhysicalPoint(corner) for image in (found, expected)]
        assert np.allclose(*places, atol=tolerance_mm, rtol=0)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def decimals(numbers, places=6):
    return [f"{number:.{places}f}" for number in numbers]


def dicom_image(pixels, **attributes):
    dataset = item(
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="MR",
        PatientName="Phantom^Test",
        PatientID="P1",
        StudyInstanceUID="1.2.826.0.1.3680043.8.498.1",
        SeriesInstanceUID=uid.generate_uid(),
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(pixels.dtype.kind == "i"),
        PixelData=pixels.tobytes(),
    )
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def _layout(scan, places):
    cosines = decimals(np.reshape(scan.GetDirection(), (3, 3)).T[:2].ravel(), 9)
    positions = [decimals(scan.TransformIndexToPhysicalPoint((0, 0, k)), places) for k in range(scan.GetDepth())]
    return cosines, list(scan.GetSpacing()[1::-1]), positions


def write_series(scan, folder, places=6, **attributes):
    """Neither the files' names nor their instance numbers follow the order of the slices. Gives `folder`."""
    cosines, spacing, positions = _layout(scan, places)
    shared = {
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.2",
        "SeriesNumber": 3,
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "ImageOrientationPatient": cosines,
        "PixelSpacing": spacing,
        "SliceThickness": 1.0,  # often not the spacing
        **attributes,
    }
    numbers = np.random.default_rng(1).permutation(len(positions)).tolist()
    for pixels, position, number in zip(voxels(scan), positions, numbers, strict=True):
        save(dicom_image(pixels, ImagePositionPatient=position, InstanceNumber=number, **shared), folder / f"I{number}")
    return folder


def write_enhanced(scan, path):
    """One multi-frame file, with the frames out of order."""
    cosines, spacing, positions = _layout(scan, 6)
    order = np.random.default_rng(2).permutation(len(positions))
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=cosines)],
        PixelMeasuresSequence=[item(PixelSpacing=spacing, SliceThickness=1.0)],
    )
    dataset = dicom_image(
        voxels(scan)[order],
        SOPClassUID=uid.EnhancedMRImageStorage,
        FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.2",
        NumberOfFrames=len(order),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=positions[k])]) for k in order
        ],
    )
    return save(dataset, path)


def write_mammogram(pixels, path, **attributes):
    kind = uid.DigitalMammographyXRayImageStorageForPresentation
    fields = {"SOPClassUID": kind, "Modality": "MG", "ImagerPixelSpacing": [0.1, 0.07], "BitsStored": 12, "HighBit": 11}
    return save(dicom_image(pixels.astype(np.uint16), **fields, **attributes), path)


def write_dicomdir(folder):
    """Write an empty DICOMDIR, which readers take for its folder."""
    directory = item(SOPClassUID=uid.MediaStorageDirectoryStorage, SOPInstanceUID=uid.generate_uid())
    directory.file_meta = dicom_image(np.ones((2, 2), np.int16)).file_meta
    save(directory, folder / "DICOMDIR")
    return folder / "DICOMDIR"
