"""A generated patient for radiosurgery: an MR with reviewed lesions, and a planning CT in another pose."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.heads import placed, whole_head
from support.scans import write_series
from tumsam.anatomy.template import load_template
from tumsam.imaging import Segment, image_like, read_image, write_seg_nrrd
from tumsam.imaging.space.geometry import Grid
from tumsam.notes import Signature
from tumsam.phantom.lesion import smooth_noise

# From the MR's millimetres to the CT's.
POSE = np.eye(4)
POSE[:3] = np.column_stack([Rotation.from_euler("xyz", (9, -4, 6), degrees=True).as_matrix(), (14, -160, 45)])
# Where each lesion lies on the CT, and its diameter. The first two are 2.5 mm apart.
LESIONS_MM = (((-28, -30, 28), 15), ((-28, -15.5, 28), 9), ((30, 40, -40), 10), ((40, 35, 30), 8))
FRAME = "1.2.826.0.1.3680043.8.498.7"


@cache
def brain():
    """The template's brain, made lopsided, as real ones are."""
    template, rng = load_template(), np.random.default_rng(0)
    grid = Grid.from_axes((52, 62, 54), list(3.0 * np.eye(3)[::-1]), np.array([-80.0, -90, -75]))
    points_mm = grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    points_mm += 2.5 * np.stack([smooth_noise(grid.shape, (6, 6, 6), rng) for _ in range(3)], axis=-1)
    inside = template.sample(template.depth_mm, points_mm) > 0
    return grid.image((template.sample(template.brain, points_mm) * inside).astype(np.float32))


@cache
def head():
    """An MR and a CT of one head in one pose."""
    return whole_head(brain())


@cache
def folded_head(**flaws):
    """As `head`, but with sulci, and with grey and white matter on the CT. The template is a blurred mean of many."""
    voxels = sitk.GetArrayFromImage(brain())
    folds = smooth_noise(voxels.shape, (3, 3, 3), np.random.default_rng(1))
    return whole_head(
        image_like(voxels * np.interp(folds, (-1.5, -0.8, 1), (0.45, 0.85, 1.15)), brain()), grey_hu=8, **flaws
    )


def reviewed(number, status):
    return Segment(f"Lesion {number}", number).decided(status, Signature("Ann Lee", "2024-03-05T14:07:00+01:00"))


def write_radiosurgery_patient(folder):
    """Write mr/, ct/ and lesions.seg.nrrd, where Lesion 3 is a draft and Lesion 4 is rejected."""
    mr, ct = (sitk.Cast(each, sitk.sitkInt16) for each in head())
    write_series(placed(mr, np.linalg.inv(POSE)), folder / "mr", StudyInstanceUID="1.2.826.0.1.3680043.8.498.6")
    write_series(ct, folder / "ct", Modality="CT", SOPClassUID="1.2.840.10008.5.1.4.1.1.2", FrameOfReferenceUID=FRAME)
    points_mm = Grid.of(ct).to_mm(np.moveaxis(np.indices(ct.GetSize()[::-1]), 0, -1))
    labels = sum(
        label * (np.linalg.norm(points_mm - centre_mm, axis=-1) < diameter_mm / 2)
        for label, (centre_mm, diameter_mm) in enumerate(LESIONS_MM, 1)
    )
    segments = [reviewed(number, each) for number, each in enumerate(("accepted", "accepted", "draft", "rejected"), 1)]
    write_seg_nrrd(
        image_like(labels.astype(np.uint8), read_image(folder / "mr")), segments, folder / "lesions.seg.nrrd"
    )
    return folder
