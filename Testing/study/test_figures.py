import base64
import io
import math
from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from tumsam.report.figures import add_legend, new_figure, short_name
from tumsam.report.overlay import Contour, overlay_source
from tumsam.report.study.estimates_figure import Panel, Row, draw_estimates, save_estimates
from tumsam.stats import Estimate


def test_each_dot_and_interval_lies_at_its_value_on_the_axis(tmp_path):
    rows = [Row("<a>", "red", [Estimate(0.3, -1.4, 2.2), Estimate(-0.5)]), Row("b", "blue", [Estimate(math.nan)])]
    with new_figure() as figure:
        axes = figure.subplots()
        draw_estimates(axes, Panel("Ability", rows))
    drawn = [(line.get_color(), line.get_marker(), line.get_xydata()) for line in axes.lines]
    dots = [(colour, *points[0]) for colour, marker, points in drawn if marker == "o" and np.isfinite(points).all()]
    (interval,) = [points for _, marker, points in drawn if marker != "o" and np.isfinite(points).all()]
    assert dots == [("red", 0.3, -0.15), ("red", -0.5, 0.15)]
    assert interval.tolist() == [[-1.4, -0.15], [2.2, -0.15]]
    assert axes.get_xlim()[0] < -1.4 < 2.2 < axes.get_xlim()[1]
    save_estimates(tmp_path / "figure.svg", [(Panel("Ability", rows, no_difference=0), Panel("Nothing", rows[1:]))])
    assert {"<a>", "b", "Nothing"} <= set(ElementTree.parse(tmp_path / "figure.svg").getroot().itertext())


def test_long_names_keep_their_ends_and_their_legend_fits_the_figure():
    names = [f"{'Consultant radiologist ' * 5}{number}" for number in range(5)]
    assert [short_name(name)[-1] for name in names] == list("01234")
    with new_figure() as figure:
        add_legend(figure, figure.subplots().plot(np.eye(5)), names)
        assert figure.legends[0].get_window_extent().width < figure.bbox.width


@pytest.mark.parametrize("orientation", ["LPS", "AIR"])
def test_a_close_ups_outline_runs_along_its_voxels(orientation):
    mask = np.zeros((5, 40, 30), np.uint8)
    mask[2, 2:22, 10:12] = mask[2, 2:6, 10:20] = 1  # a bar with an arm at the front, towards the patient's left
    scan = sitk.GetImageFromArray(mask)
    scan.SetSpacing((2, 1, 3))
    scan = sitk.DICOMOrient(scan, orientation)
    source = overlay_source(scan, [Contour(sitk.GetArrayFromImage(scan), "#FF0000")])
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))
    red, white = (pixels == (255, 0, 0)).all(axis=2), pixels.min(axis=2) == 255
    per_mm = len(pixels) / 50
    assert np.ptp(np.argwhere(red), axis=0) == pytest.approx([20 * per_mm] * 2, abs=2)
    assert [white[round(y * per_mm), round(33 * per_mm)] for y in (17, 33)] == [True, False]
    row = round(30 * per_mm)
    assert np.flatnonzero(white[row] | red[row])[[0, -1]].tolist() == np.flatnonzero(red[row])[[0, -1]].tolist()
