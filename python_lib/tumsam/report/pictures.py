"""Lettering, joining and embedding pictures of scans. These use Pillow, which starts far sooner than Matplotlib."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFont

Colour = str | tuple[float, ...]  # a name, #RRGGBB, or red, green and blue from 0 to 1
BRAIN_WINDOW_HU = (-20, 100)


def ink(colour: Colour) -> str | tuple[int, ...]:
    """Give a colour as Pillow takes it."""
    return colour if isinstance(colour, str) else tuple(round(255 * share) for share in colour)


@cache
def font(size_px: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Give the typeface that comes with Matplotlib. Pillow's own lacks the accents in patients' names."""
    package = find_spec("matplotlib")  # importing it would take longer than drawing does
    if not package:  # as in Slicer
        return ImageFont.load_default(size_px)
    return ImageFont.truetype(Path(str(package.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size_px)


def row_source(pictures: Sequence[Image.Image]) -> str:
    """Put pictures of one height side by side, as the `src` of an <img>."""
    return embedded(Image.fromarray(np.hstack([np.asarray(picture) for picture in pictures])).save, "png")


def embedded(save: Callable[..., Any], format: str, **options: Any) -> str:
    """Give what a picture's or a figure's `save` writes as the `src` of an <img>. `format` is "png" or "jpeg"."""
    save(file := io.BytesIO(), format=format, **options)
    return f"data:image/{format};base64," + base64.b64encode(file.getvalue()).decode("ascii")
