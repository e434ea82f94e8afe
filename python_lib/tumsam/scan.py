"""One scan, and all that is known of it. Each fact is worked out once, when it is first needed."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy import NotPlacedError, Placement, placement_of
from tumsam.anatomy.coarse import coarse_scan
from tumsam.anatomy.skull import Skull, skull_in
from tumsam.imaging.hounsfield import has_hounsfield_units, in_hounsfield
from tumsam.imaging.identity import Identity, identity_of
from tumsam.imaging.scans import AnyPath, SeriesChoice, read_with_series
from tumsam.imaging.space.geometry import Grid

if TYPE_CHECKING:
    from tumsam.imaging.dicom.series import Series


@dataclass(frozen=True, eq=False)
class Scan:
    """An image, the file or folder that it was read from and, if that was DICOM, its series with every header."""

    image: sitk.Image
    path: Path = Path("scan")
    series: "Series | None" = None

    @classmethod
    def read(cls, path: AnyPath, series: SeriesChoice = None, drawn_on: Iterable[Collection[str]] = ()) -> "Scan":
        """Read a scan as `read_image` does."""
        image, found = read_with_series(path, series, drawn_on)
        return cls(image, Path(path), found)

    @classmethod
    def of(cls, scan: "Scan | sitk.Image") -> "Scan":
        """Take a scan, or a caller's image. The copy shares the image's voxels until the caller changes one."""
        return scan if isinstance(scan, Scan) else cls(sitk.Image(scan))

    @cached_property
    def identity(self) -> Identity:
        return identity_of(self.image)

    @cached_property
    def modality(self) -> str:
        """The header's modality. Without one it is "CT" if the values are a CT's, and otherwise "MR"."""
        if self.identity.modality not in ("", "OT"):
            return self.identity.modality
        return "CT" if has_hounsfield_units(in_hounsfield(self.image)) else "MR"

    @property
    def is_ct(self) -> bool:
        return self.modality == "CT"

    @cached_property
    def skull(self) -> Skull:
        """Whether an MR of the head still has its skull."""
        try:
            return skull_in(coarse_scan(self.image, None))
        except NotPlacedError:
            return "possible"

    @cached_property
    def digest(self) -> str:
        """A digest of the voxels and their place, which moving, renaming or converting the file does not change.

        A follow-up stores it with each decision, so the way that it is computed must stay.
        """
        digest = hashlib.sha256(np.ascontiguousarray(sitk.GetArrayViewFromImage(self.image)).data)
        digest.update((Grid.of(self.image).affine.round(1) + 0.0).tobytes())
        return digest.hexdigest()[:20]

    @cached_property
    def placement(self) -> Placement | None:
        """Where the brain lies in the template, or None if this is no MR of a brain that can be placed."""
        return placement_of(self.image) if self.modality == "MR" else None

    def series_for(self, format: str) -> "Series":
        """Give the series for new DICOM contours to refer to, or refuse a scan to which they could not refer."""
        from tumsam.imaging.dicom.source_series import referable  # only DICOM needs pydicom

        return referable(self.series, self.path, format)
