"""Targets from a review: the job, and the files that it needs. No Qt, so scripts can call it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.imaging.files.transform_files import write_transform_file
from tumsam.treatment import TargetJob, TargetOptions
from TumSamSlicerLib.review.export import write_lesions
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.own_scan import require_own_scan
from TumSamSlicerLib.scene.results import run_of
from TumSamSlicerLib.scene.scan_file import source_of, unmoved_dicom
from TumSamSlicerLib.scene.scan_identity import dicom_origin
from TumSamSlicerLib.scene.segments import alignment


@dataclass(frozen=True)
class TargetChoices:
    """What the user has chosen. With neither `as_aligned` nor a `registration` file, TumSam registers the scans."""

    ct: ScanNode | None = None
    margin_mm: float | None = None
    margins_mm: Mapping[str, float] = field(default_factory=dict)  # by the lesion's name
    refit: bool = False  # use TumSam's fit, though the scans share a frame of reference
    nudge_mm: tuple[float, ...] = (0.0, 0.0, 0.0)
    as_aligned: bool = False  # use the transforms that the two scans have in the scene
    registration: Path | None = None
    add_to: Path | None = None
    drafts: bool = False
    retreat: bool = False


def target_job(review: Review, scan: ScanNode, choices: TargetChoices, folder: Path) -> TargetJob:
    """Write a job's input into `folder`, and give the job, whose output lies there too."""
    require_own_scan(review.node, scan, to_export=True)
    # All go into the file, so that the record can tell what was left out.
    write_lesions(review, review.lesions(), scan, mask := folder / "lesions.seg.nrrd")
    (folder / "run.json").write_text(json.dumps(run_of(review.node)), encoding="utf-8")
    path, series = source_of(scan, folder / "scan")
    options = TargetOptions(
        series=series,
        margin_mm=choices.margin_mm,
        margins_mm=choices.margins_mm,
        add_to=choices.add_to,
        drafts=choices.drafts,
        accepted_only=not choices.drafts,
        retreat=("*",) if choices.retreat else (),
    )
    if ct := choices.ct:
        if ct is scan:
            raise TumSamError(f'The lesions were drawn on "{ct.GetName()}" itself. Choose the planning CT, or none.')
        if dicom_origin(ct) and not unmoved_dicom(ct):
            raise TumSamError(
                f'"{ct.GetName()}" no longer lies where its DICOM files say, as after cropping it or hardening a '
                "transform. Load the planning CT again."
            )
        ct_path, ct_series = source_of(ct, folder / "ct")
        options = replace(
            options,
            ct=ct_path,
            ct_series=ct_series,
            registration=_own_registration(scan, choices, folder),
            refit=choices.refit,
            nudge_mm=choices.nudge_mm,
            reviewer=review.reviewer if any(choices.nudge_mm) else "",
        )
    return TargetJob(mask, path, folder / "targets", options, in_panel=True)


def _own_registration(scan: ScanNode, choices: TargetChoices, folder: Path) -> Path | None:
    """Give the file of the user's registration, which is written into `folder` if it is in the scene."""
    if not (choices.ct and choices.as_aligned):
        return choices.registration if choices.ct else None
    matrix = alignment(scan, choices.ct)
    if matrix is None:
        raise TumSamError("A transform in the scene deforms one of the scans. Use a rigid one.")
    # An affine transform, so that the command sees and refuses any scaling.
    backwards = np.linalg.inv(matrix)
    transform = sitk.AffineTransform(backwards[:3, :3].ravel().tolist(), backwards[:3, 3].tolist())
    write_transform_file(transform, path := folder / "Slicer's transform.tfm")
    return path
