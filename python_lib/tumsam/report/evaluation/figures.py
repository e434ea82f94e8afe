"""The figures of an evaluation."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from tumsam.evaluation.description import Description
from tumsam.evaluation.performance import Performance
from tumsam.evaluation.scores import DETECTED, LesionScore
from tumsam.report.figures import add_legend, colour, new_figure, save_svg, short_name, source_colour
from tumsam.stats.bootstrap import Estimate

_MARKERS = "osD^vP<X>"
_MOST_BARS = 20
_MOST_VECTOR_POINTS = 2000
_PANELS = {"dice": "Dice", "hd95_mm": "HD95 (mm)", "sensitivity": "Sensitivity"}


def cohort_figure(description: Description, path: Path) -> Markup:
    counts = [[len(case) for case in cases] for cases in description.sizes.values()]
    diameters_mm = [[size.diameter_mm for case in cases for size in case] for cases in description.sizes.values()]
    colours = [colour(index + 1) for index in range(len(counts))]
    with new_figure(9.6, 2.9) as figure:
        left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.08})
        most = max(map(max, counts))
        step = math.ceil((most + 1) / _MOST_BARS)
        left.hist(counts, np.arange(0, most + step + 1, step) - 0.5, color=colours, rwidth=0.85)
        left.set(xlabel="Lesions in a case", ylabel="Cases")
        left.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        longest_mm = max((max(sample) for sample in diameters_mm if sample), default=1)
        edges_mm = MaxNLocator(_MOST_BARS, steps=[1, 2, 2.5, 5, 10]).tick_values(0, longest_mm * 1.001)
        right.hist(diameters_mm, list(edges_mm), color=colours, rwidth=0.85)
        right.set(xlabel="Longest diameter (mm)", ylabel="Lesions")
        for axes in (left, right):
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(axis="y")
        if description.datasets:
            add_legend(figure, left.containers, list(description.sizes))
        return save_svg(figure, path)


def diameter_figure(sources: dict[str, Performance], path: Path) -> Markup:
    """Draw Dice, HD95 and sensitivity by diameter. Groups with no lesion at either end of the range are left out."""
    performances = list(sources.values())
    groups = performances[0].by_diameter
    counts = [max(each.by_diameter[place].lesions for each in performances) for place in range(len(groups))]
    filled = np.flatnonzero(counts)
    places = np.arange(filled[0], filled[-1] + 1)
    spread = min(0.5, 0.14 * (len(sources) - 1))
    offsets = np.linspace(-spread / 2, spread / 2, len(sources))
    with new_figure(10.4, 3.5) as figure:
        panels = figure.subplots(1, len(_PANELS), gridspec_kw={"wspace": 0.06})
        for axes, (measure, title) in zip(panels, _PANELS.items(), strict=True):
            for index, (name, performance) in enumerate(sources.items()):
                values = [getattr(performance.by_diameter[place], measure) for place in places]
                _curve(axes, places + offsets[index], values, _style(name, index))
            axes.set_xticks(places, [f"{groups[place].label}\n({counts[place]})" for place in places], size=8)
            axes.set(xlabel="Longest diameter in mm (lesions)", ylabel=title, xlim=(places[0] - 0.5, places[-1] + 0.5))
            axes.set_ylim(0, _top_mm(performances) if measure == "hd95_mm" else 1.03)
            axes.grid(axis="y")
        panels[-1].yaxis.set_major_formatter(PercentFormatter(1))
        add_legend(figure, panels[0].containers, list(sources))
        return save_svg(figure, path)


def volume_figure(sources: dict[str, Performance], lesions: Sequence[LesionScore], path: Path) -> Markup:
    """Draw a Bland-Altman plot for each source: the ratio of each detected lesion's two volumes against their mean."""
    columns = min(len(sources), 3)
    rows = math.ceil(len(sources) / columns)
    with new_figure(9.6, 3 * rows) as figure:
        panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
        for index, (name, performance) in enumerate(sources.items()):
            axes, own = panels[index], [row for row in lesions if row.candidate == name and row.outcome == DETECTED]
            is_flat = all(math.isnan(row.volume_ml) for row in own)
            sizes, ratios = np.array([(row.area_mm2 if is_flat else row.volume_ml, row.volume_ratio) for row in own]).T
            points = {"color": source_colour(name), "alpha": 0.6, "rasterized": len(own) > _MOST_VECTOR_POINTS}
            axes.loglog(sizes * (1 + ratios) / 2, ratios, ".", **points)
            limits = performance.volume_ratio_limits
            axes.axhline(1, color="#98A2B3", linewidth=0.8)
            for ratio, line in ((limits.estimate, "-"), (limits.low, "--"), (limits.high, "--")):
                if math.isfinite(ratio):
                    axes.axhline(ratio, color=source_colour(name), linestyle=line, linewidth=1.1)
            axes.set(title=short_name(name), xlabel="Mean area (mm²)" if is_flat else "Mean volume (mL)")
            axes.set_ylabel("" if index % columns else "Ratio to the reference")
        panels[0].set_yscale("log", base=2)
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(min(low, 0.45), max(high, 2.2))
        for axis in (panels[0].xaxis, panels[0].yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
            axis.set_minor_formatter(NullFormatter())
        low, high = panels[0].get_xlim()
        panels[0].set_xlim(10 ** math.floor(math.log10(low)), 10 ** math.ceil(math.log10(high)))
        for axes in panels[len(sources) :]:
            axes.set_visible(False)
        return save_svg(figure, path)


def score_figure(sources: dict[str, Performance], path: Path) -> Markup:
    """Draw sensitivity against false positives: a curve for a source with scores, and a point for any other."""
    with new_figure(9.6, 3.4) as figure:
        axes = figure.subplots()
        for index, (name, one) in enumerate(sources.items()):
            points = [(0.0, 0.0), *((point.false_positives_per_scan, point.sensitivity) for point in one.curve)]
            points = points if one.curve else []
            # A gap parts the curve from the marker.
            points += [(np.nan, np.nan), (one.false_positives_per_scan.estimate, one.sensitivity.estimate)]
            axes.plot(
                *np.transpose(points), drawstyle="steps-post", markevery=[-1], clip_on=False, **_style(name, index)
            )
        axes.set(xlabel="False positives per scan", ylabel="Sensitivity", ylim=(0, 1.03))
        axes.set_xlim(0, max(0.5, axes.get_xlim()[1]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()
        add_legend(figure, axes.lines, list(sources))
        return save_svg(figure, path)


def _style(name: str, index: int) -> dict[str, Any]:
    """Markers tell sources apart whose colours happen to be alike."""
    return {"color": source_colour(name), "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4.5}


def _top_mm(performances: list[Performance]) -> float:
    """Choose the top of the axis. A wide interval may run off it, rather than flatten all the curves."""
    values = [group.hd95_mm for each in performances for group in each.by_diameter if group.hd95_mm.estimate > 0]
    reach_mm = max((np.fmax(value.estimate, value.high) for value in values), default=1)
    return 1.05 * min(reach_mm, 2 * max((value.estimate for value in values), default=1))


def _curve(axes: Axes, positions: np.ndarray, values: list[Estimate], style: dict[str, Any]) -> None:
    means, lows, highs = np.array([(value.estimate, value.low, value.high) for value in values]).T
    errors = np.abs([means - lows, highs - means])
    curve = axes.errorbar(positions, means, errors, linewidth=1.3, elinewidth=0.8, capsize=2, **style)
    curve.lines[0].set_clip_on(False)
