"""One picture of a segmentation: where each lesion lies, and its contour in three planes."""

import json
import math
import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, PngImagePlugin

from tumsam.imaging import Segment, axial_axis
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.hounsfield import in_hounsfield
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import CANDIDATE
from tumsam.notes import Note
from tumsam.report.overlay import Contour, draw_overlay, tissue_window
from tumsam.report.pictures import Colour, font, ink
from tumsam.segmentation.result import Lesion, Segmentation

_SMALL_SHOWN = 12
_REVIEW_KEY = "TumSam.Review"  # in the file: the height of the review's lines, and the name that each lesion has below
_PLANES = ("axial", "coronal", "sagittal")
_DPI, _PANEL_IN, _MARGIN_MM = 110, 1.96, 12
_PANEL_PX, _CAPTION_PX, _HEADER_PX, _LINE_PX, _EDGE_PX = 220, 50, 72, 15, 11
_ROW_PX, _COLUMN_PX = _PANEL_PX + _CAPTION_PX, 4 * _PANEL_PX + 2 * _EDGE_PX


def write_overview(result: Segmentation, whose_scan: str, path: Path) -> None:
    with ThreadPoolExecutor(4) as pool:  # each row holds a slab of the scan
        rows = list(pool.map(partial(_lesion_row, result), result.found.lesions + result.small.lesions[:_SMALL_SHOWN]))
    lines = _small_print(result)
    header_px = _HEADER_PX + _LINE_PX * len(lines)
    columns = max(1, round(math.sqrt(len(rows) / 4)))
    sheet = Image.new("RGB", (columns * _COLUMN_PX, header_px + _ROW_PX * max(1, math.ceil(len(rows) / columns))))
    _write(sheet, 8, whose_scan, 15)
    _write(sheet, 34, f"{result.summary()} Draft for a physician's review.", 15)
    for number, (line, colour) in enumerate(lines):
        _write(sheet, 62 + number * _LINE_PX, line, 11, colour)
    for number, picture in enumerate(rows):
        row, column = divmod(number, columns)
        sheet.paste(picture, (column * _COLUMN_PX, header_px + row * _ROW_PX))
    if not rows:
        panels = [draw_overlay(result.scan, [], _PANEL_IN, _DPI, plane=each) for each in _PLANES]
        sheet.paste(_row(panels), (0, header_px))
    sheet.save(path, compress_level=3)


def mark_reviewed(path: Path, summary: str, segments: Sequence[tuple[Segment, Segment]], notes: Sequence[Note]) -> None:
    """Put the state of a review above the pictures, which needs no scan. Each segment is given as it was and is."""
    with Image.open(path) as old:
        top_px, pictured_as = json.loads(old.info.get(_REVIEW_KEY, "[0, {}]"))
        draft = old.convert("RGB").crop((0, top_px, *old.size))
    draft.paste("black", (0, 30, draft.width, 58))
    _write(draft, 34, "The automatic draft, as it was before the review:", 15)
    pictured_as = {new.name: pictured_as.get(before.name, before.name) for before, new in segments}
    lines = [f"After review: {summary}"]
    for _, each in segments:
        alias = f" (below: {pictured_as[each.name]})" if pictured_as[each.name] != each.name else ""
        lines += [f"{each.name}{alias}: {each.review()}"] if each.status != CANDIDATE else []
    lines += [str(note) for note in notes if note.answer]
    lines = [part for line in lines for part in textwrap.wrap(line, 110)]
    sheet = Image.new("RGB", (draft.width, (top_px := 20 * len(lines) + 16) + draft.height), "#1F3247")
    sheet.paste(draft, (0, top_px))
    for number, line in enumerate(lines):
        _write(sheet, 8 + 20 * number, line, 15)
    (record := PngImagePlugin.PngInfo()).add_text(_REVIEW_KEY, json.dumps([top_px, pictured_as]))
    sheet.save(path, compress_level=3, pnginfo=record)


def _small_print(result: Segmentation) -> list[tuple[str, str]]:
    """Give the lines under the heading, with their colours: the notes stand out, and the models follow."""
    models = result.provenance.note().text
    if len(result.small.lesions) > _SMALL_SHOWN:
        models = f"The first {_SMALL_SHOWN} findings that were set aside are shown. {models}"
    paragraphs = [*((note, "#FFD166") for note in result.warnings), (models, "#B0B7C3")]
    return [(line, colour) for text, colour in paragraphs for line in textwrap.wrap(text, 140, max_lines=3)]


def _lesion_row(result: Segmentation, lesion: Lesion) -> Image.Image:
    shape, colour, panels = lesion.shape, lesion.structure.segment.colour, []
    voxels, grid = sitk.GetArrayViewFromImage(result.scan), Grid.of(result.scan)
    group = BoxedMask.union(each.structure for each in (result.small if lesion.set_aside else result.found).lesions)
    reach = (shape.diameter_mm + _MARGIN_MM) / np.array(result.scan.GetSpacing())
    close = _part(result.scan, shape.centre_index, reach)
    slab = _part(result.scan, shape.centre_index, np.where(np.arange(3) == 2 - axial_axis(result.scan), reach, np.inf))
    window = tissue_window(voxels[slab], voxels[close])
    if result.provenance.window and in_hounsfield(result.scan) is result.scan:  # a prompt's, in the scan's own units
        window = result.provenance.window
    for box, margin_mm, planes in ((slab, None, ["axial"]), (close, _MARGIN_MM, _PLANES)):
        own, scan = lesion.structure.within(box), grid.part(box).image(voxels[box])
        contours = [Contour(group.within(box) & ~own, "white", 0.4), Contour(own, colour, 0.9)]
        draw = partial(draw_overlay, scan, contours, _PANEL_IN, _DPI, focus=own, margin_mm=margin_mm, window=window)
        panels += [draw(plane=plane) for plane in planes]
    row, how = _row(panels), f"Set aside, {lesion.reason}. " if lesion.reason else ""
    _write(row, 10, lesion.caption(), 14, colour)
    _write(row, 30, f"{how}Contoured by {lesion.contoured_by}.", 11, colour)
    return row


def _part(scan: sitk.Image, centre: tuple[float, ...], reach: np.ndarray) -> tuple[slice, ...]:
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 2, scan.GetSize())
    return tuple(map(slice, low.astype(int).tolist(), high.astype(int).tolist()))[::-1]


def _row(panels: list[Image.Image]) -> Image.Image:
    """Put pictures side by side, under a space for their caption."""
    row = Image.new("RGB", (_COLUMN_PX, _ROW_PX))
    for number, panel in enumerate(panels):
        row.paste(panel, (_EDGE_PX + number * _PANEL_PX, _CAPTION_PX))
    return row


def _write(picture: Image.Image, top_px: int, text: str, size_px: int, colour: Colour = "white") -> None:
    ImageDraw.Draw(picture).text((_EDGE_PX, top_px), text, ink(colour), font(size_px))
