"""NIfTI, NRRD and MetaImage files, through ITK, with the checks that ITK leaves out."""

import errno
import gzip
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.imaging.files.completeness import ends_as_expected, has_checksum, is_complete
from tumsam.imaging.files.itk_calls import itk_call, plain_path
from tumsam.imaging.files.nifti_comment import comment_in, copy_with_comment
from tumsam.imaging.headers import RECORD, header_field
from tumsam.imaging.space.geometry import Grid, check_size, describe_size

_READER_OF_ENDING = {
    ".nii.gz": "NiftiImageIO",
    ".nii": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
# These name a second file, which holds the voxels.
DETACHED_ENDINGS = (".nhdr", ".mhd")
VOLUME_ENDINGS = tuple(_READER_OF_ENDING)


def volume_ending(path: Path) -> str | None:
    return next((ending for ending in VOLUME_ENDINGS if path.name.lower().endswith(ending)), None)


def damaged(path: Path) -> TumSamError:
    return TumSamError(f"{path} is cut short, damaged or not an image. Copy or export it again.")


def read_volume_file(path: Path, ending: str) -> sitk.Image:
    """Read a 2-D or 3-D image with all its header fields. Only a segmentation has several values in a voxel."""
    try:
        with _openable(path, ending) as name, itk_call():
            header = _read_header(name, ending)
            size, values = header.GetSize(), header.GetNumberOfComponents()
            check_size(size if values == 1 else (*size, values), path)
            layers = header.HasMetaDataKey("Segment0_ID")
            if len(size) < 2 or (max(values, *size[3:], 1) > 1 and not layers) or max(size[4:], default=1) > 1:
                raise TumSamError(
                    f"{path} is not one 2-D or 3-D image: it has {describe_size(size)} voxels of {values} value(s) "
                    "each, as a 4-D series or a colour image has. Save the one volume you want as its own file."
                )
            stated = _checked_grid(header, path)
            image = _read_whole(name, header, path)
            if ending.startswith(".nii") and (record := comment_in(name, RECORD)):
                image.SetMetaData(RECORD, record)
    except RuntimeError as error:
        _raise_if_out_of_memory(error)
        if _is_nifti_2(path, ending):
            raise TumSamError(
                f"{path} is a NIfTI-2 file, which cannot be read. Save it as NIfTI-1, for example with nibabel."
            ) from error
        raise (_sheared(path) if "orthonormal" in str(error) else damaged(path)) from error
    if len(size) > 3:  # a segmentation may have its layers along a fourth axis
        parts = [image[(slice(None),) * 3 + (layer,) + (0,) * (len(size) - 4)] for layer in range(size[3])]
        image = sitk.Compose(parts) if len(parts) > 1 else parts[0]
        for key in header.GetMetaDataKeys():
            image.SetMetaData(key, header.GetMetaData(key).encode(errors="replace").decode())
    if len(size) > 2 and not np.allclose(stated.directions, Grid.of(image).directions[::-1], rtol=0, atol=1e-9):
        image.SetDirection(stated.directions.T.ravel().tolist())
    return image


def stored_header(path: Path) -> sitk.ImageFileReader | None:
    """Read geometry and header fields, and no voxels. Give None for other formats, and for a bad file."""
    if path.is_file() and (ending := volume_ending(path)):
        with suppress(RuntimeError, OSError), _openable(path, ending) as name, itk_call():
            return _read_header(name, ending)
    return None


def write_volume_file(image: sitk.Image, path: Path, ending: str, *, compress: bool = True) -> None:
    """Write `image` with its header fields. On a full disk, raise OSError and leave `path` as it was."""
    if comment := ending.startswith(".nii") and header_field(image, RECORD):
        ending = ".nii"  # it is compressed once it has its comment
    with (
        fresh_file(path, overwrite=True) as new,
        nullcontext(new) if not comment and _suits_itk(new, ending) else plain_path(ending) as name,
        itk_call(),
    ):
        try:
            sitk.WriteImage(image, str(name), useCompression=compress and ending != ".nii")
            whole = is_complete(name, _read_header(name, ending))
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            whole = False
        if not whole:
            # ITK ignores some failed writes and gives no reason for the others. The folder has proved writable.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        if comment:
            copy_with_comment(name, new, RECORD, comment)
        elif name != new:
            shutil.copyfile(name, new)


def _suits_itk(path: Path, ending: str) -> bool:
    # Asked for scan.nii.gz, ITK takes the voxels of a scan.nii that lies beside it.
    has_twin = ending == ".nii.gz" and path.with_suffix("").exists()
    return str(path).isascii() and path.name.endswith(ending) and not has_twin


@contextmanager
def _openable(path: Path, ending: str) -> Iterator[Path]:
    if ending in DETACHED_ENDINGS or _suits_itk(path, ending):
        yield path
        return
    with plain_path(ending) as alias:
        try:
            alias.symlink_to(path.resolve())
        except OSError:  # Windows lets few users make links
            shutil.copyfile(path, alias)
        yield alias


def _raise_if_out_of_memory(error: RuntimeError) -> None:
    if "Failed to allocate" in str(error) or "bad_alloc" in str(error):
        raise MemoryError from error


def _read_whole(name: Path, header: sitk.ImageFileReader, path: Path) -> sitk.Image:
    image = header.Execute() if ends_as_expected(name, header) else None
    if not (image is not None and has_checksum(name, header, image)) and not is_complete(name, header):
        raise damaged(path)
    return header.Execute() if image is None else image


def _read_header(path: Path, ending: str) -> sitk.ImageFileReader:
    header = sitk.ImageFileReader()
    header.SetImageIO(_READER_OF_ENDING[ending])
    header.SetFileName(str(path))
    header.ReadImageInformation()
    return header


def _is_nifti_2(path: Path, ending: str) -> bool:
    with suppress(OSError, EOFError, zlib.error), (gzip.open if ending == ".nii.gz" else open)(path, "rb") as file:
        return file.read(8)[4:] == b"n+2\0"
    return False


def _checked_grid(header: sitk.ImageFileReader, path: Path) -> Grid:
    """Give the rectangular grid that a header states, with its axes in the order i, j, k."""
    rank, spatial = header.GetDimension(), min(header.GetDimension(), 3)
    size, affine = (*header.GetSize()[:spatial], 1)[:3], np.eye(4)
    affine[:spatial, :spatial] = (np.reshape(header.GetDirection(), (rank, rank)) * header.GetSpacing())[
        :spatial, :spatial
    ]
    affine[:spatial, 3] = header.GetOrigin()[:spatial]
    if not (np.isfinite(affine).all() and affine[:3, :3].any(axis=0).all()):
        raise TumSamError(f"{path} has no valid voxel size or position in its header. Export it again.")
    if not (grid := Grid(size, affine).squared()):
        raise _sheared(path)
    if not header.HasMetaDataKey("srow_x") or header.GetMetaData("sform_code") == "0":
        return grid
    # ITK passes over an sform that it cannot use, and would place the scan elsewhere than other programs do.
    sform = np.array([header.GetMetaData(f"srow_{axis}").split() for axis in "xyz"] + [[0, 0, 0, 1]], float)
    pixdim = [abs(float(header.GetMetaData(f"pixdim[{axis + 1}]"))) for axis in range(spatial)]
    if not np.allclose(np.linalg.norm(sform[:spatial, :spatial], axis=0), pixdim, rtol=0.01):
        raise TumSamError(
            f"{path} gives two different voxel sizes in its header (pixdim and sform). "
            "Export it again, or resample it with the program that registered it."
        )
    if spatial < 3:
        return grid
    sform[:3] *= np.array([[-1], [-1], [1]]) * header.GetSpacing()[0] / pixdim[0]  # to LPS, and to mm from any unit
    if not (stated := Grid(size, sform).squared()):
        raise _sheared(path)
    if header_field(header, "ITK_sform_corrected") == "YES":  # ITK's own correction turns an oblique scan
        return stated
    if np.abs(grid.to_index(stated.corners_mm()) - grid.to_index(grid.corners_mm())).max() > 0.5:
        raise TumSamError(
            f"{path} gives two different positions in its header (qform and sform), and programs disagree on which "
            "to use. Copy the right one over the other, for example with fslorient -copysform2qform."
        )
    return grid


def _sheared(path: Path) -> TumSamError:
    return TumSamError(
        f"{path} has a sheared grid, as gantry tilt or an affine registration leaves. "
        "Resample it onto a rectangular grid first."
    )
