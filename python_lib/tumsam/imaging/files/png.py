"""2-D scans and masks as PNG, which has pixels but no geometry."""

import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, PngImagePlugin

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.imaging.files.volume_files import damaged
from tumsam.imaging.headers import PIXELS_ONLY, RECORD, header_field

_MAX_MASK_GREYS = 32


def read_png_scan(path: Path) -> sitk.Image:
    picture = _open(path)
    return _image(np.asarray(picture if picture.mode.startswith("I") else picture.convert("L")))


def read_png_labels(path: Path) -> sitk.Image:
    """Read grey values or palette indices as labels. A clear pixel is 0.

    A colour counts as its brightest channel or, where that would make two colours one, as its grey value.
    """
    picture = _open(path)
    image = _image(_labels_in(picture, path))
    if RECORD in picture.info:
        image.SetMetaData(RECORD, picture.info[RECORD])
    return image


def _labels_in(picture: Image.Image, path: Path) -> np.ndarray:
    if picture.mode.startswith("I"):
        return np.asarray(picture)
    colours = np.asarray(picture.convert("RGBA"))
    labels, opacity = colours[..., :3].max(axis=-1), colours[..., 3]
    if picture.mode == "P":
        # Programs that shrink a PNG order its palette as they like, and may give index 0 to the lesion.
        indices, background = np.asarray(picture), (labels if opacity.all() else opacity) == 0
        if not background.any() or not indices[background].all():
            return indices
    if not opacity.all():  # drawn on a clear background, perhaps in black
        labels = np.where(opacity > 0, labels, 0) if labels[opacity > 0].any() else opacity
    if labels.max() == 255 and np.count_nonzero(np.bincount(labels.ravel())) > _MAX_MASK_GREYS:
        raise TumSamError(f"{path} has shades of grey, like a scan or a smoothed mask. Threshold it to make a mask.")
    greys = np.where(labels, np.asarray(picture.convert("L")).clip(1), 0)
    return greys if len(np.unique(greys)) > len(np.unique(labels)) else labels  # red and green are equally bright


def write_png(image: sitk.Image, path: Path) -> None:
    pixels = sitk.GetArrayViewFromImage(image)
    if pixels.ndim == 3 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim != 2 or pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 65535:
        raise TumSamError(f"{path}: PNG holds one 2-D image of whole numbers from 0 to 65535. Use .nii.gz or .nrrd.")
    texts = PngImagePlugin.PngInfo()
    if record := header_field(image, RECORD):
        texts.add_text(RECORD, record)
    with fresh_file(path, overwrite=True) as new:
        Image.fromarray(pixels.astype(np.uint8 if pixels.max() < 256 else np.uint16)).save(new, "PNG", pnginfo=texts)


def _open(path: Path) -> Image.Image:
    with path.open("rb") as file, warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        try:
            picture = Image.open(file)
            picture.load()
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise TumSamError(
                f"{path} claims a size over the limit of 89 million pixels. If that size is real, crop it first."
            ) from error
        except (OSError, SyntaxError, ValueError) as error:
            raise damaged(path) from error
    return picture


def _image(pixels: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(pixels)
    image.SetMetaData(PIXELS_ONLY, "yes")
    return image
