"""One small DICOM scan with four places for structures, and masks of it in every format that holds a status."""

import numpy as np
import pydicom

from support.scans import make_scan, write_series
from tumsam.imaging import TISSUE, Segment, read_image
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.files.label_images import write_labels
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.structures import Structure
from tumsam.notes import Signature

SHAPE = (14, 32, 32)
PLACES = (np.s_[2:6, 3:11, 3:11], np.s_[8:11, 20:27, 20:27], np.s_[2:5, 21:27, 4:10], np.s_[9:12, 4:9, 22:27])
ENDINGS = {"seg.nrrd": ".seg.nrrd", "rtstruct": ".rs.dcm", "seg": ".seg.dcm"}
LABEL_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha")
ANN = Signature("Ann Lée | Ünal", "2024-03-05T14:07:00+01:00")


def write_scan(folder):
    scan = make_scan(angles=(0, 0, 0), shape=SHAPE, spacing=(1, 1, 2))
    return read_image(write_series(scan, folder / "scan", StudyDate="20240110"))


def lesion(number, status, **more):
    return Segment(f"Lesion {number}", number, roi_type="GTV", **more).decided(status, ANN)


def foreign(name, number, **more):
    """A structure as another program leaves it: drawn by hand, with no status."""
    return Segment(name, number, **{"terminology": TISSUE, "origin": "MANUAL", "status": "", **more})


def write_mask(folder, scan, segments, format, places=PLACES, notes=()):
    """Write the segments at the places in turn. `format` is a key of ENDINGS, or one of LABEL_ENDINGS."""
    structures = [Structure(each, box, np.ones(SHAPE, bool)[box]) for each, box in zip(segments, places, strict=False)]
    path = folder / f"mask{ENDINGS.get(format, format)}"
    if format in ("rtstruct", "seg"):
        write_dicom(structures, scan, folder / "scan", path, None, format, notes=notes)
    else:
        (write_layers if format == "seg.nrrd" else write_labels)(structures, scan, path, notes)
    return path


def as_another_program_saves(path, **attributes):
    """Drop TumSam's private fields and name from a DICOM file, as a planning system does."""
    dataset = pydicom.dcmread(path)
    dataset.remove_private_tags()
    dataset.update({"Manufacturer": "Planning", **attributes})
    dataset.save_as(path)
    return path


def places_in(voxels):
    """Give the numbers, from 1, of the places that a mask mostly fills."""
    return {number for number, box in enumerate(PLACES, 1) if np.mean(voxels[box] != 0) > 0.5}
