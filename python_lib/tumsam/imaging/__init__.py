"""Scans and masks in and out, their geometry, and lesions as connected components."""

from tumsam.imaging.choosing import read_mask, read_segments
from tumsam.imaging.dicom.export import write_dicom_seg, write_rtstruct
from tumsam.imaging.files.seg_nrrd import write_seg_nrrd
from tumsam.imaging.identity import Identity, identity_of, modality_of, with_identity
from tumsam.imaging.lesions import (
    LesionShape,
    bounding_box,
    label_boxes,
    label_lesions,
    longest_diameter_mm,
    measure_lesions,
)
from tumsam.imaging.masks import named_segments
from tumsam.imaging.scans import read_image, write_image
from tumsam.imaging.segments import BRAIN_MASS, MASS, TISSUE, Code, Segment, Terminology, lesion_colour
from tumsam.imaging.space.geometry import axial_axis, image_like

__all__ = [
    "BRAIN_MASS",
    "MASS",
    "TISSUE",
    "Code",
    "Identity",
    "LesionShape",
    "Segment",
    "Terminology",
    "axial_axis",
    "bounding_box",
    "identity_of",
    "image_like",
    "label_boxes",
    "label_lesions",
    "lesion_colour",
    "longest_diameter_mm",
    "measure_lesions",
    "modality_of",
    "named_segments",
    "read_image",
    "read_mask",
    "read_segments",
    "with_identity",
    "write_dicom_seg",
    "write_image",
    "write_rtstruct",
    "write_seg_nrrd",
]
