"""Figures of estimates with their intervals, one in each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from tumsam.report.figures import add_legend, colour, new_figure, save_svg, short_name
from tumsam.stats import Estimate

GREY = "#667085"


@dataclass(frozen=True)
class Row:
    name: str
    colour: str
    values: Sequence[Estimate]  # one, or two of which the second is drawn hollow


@dataclass(frozen=True)
class Panel:
    label: str
    rows: Sequence[Row]
    as_percent: bool = False
    no_difference: float | None = None  # gets a dashed line

    @property
    def names(self) -> list[str]:
        return [short_name(row.name) for row in self.rows]


def colours_of(sources: Sequence[str]) -> dict[str, str]:
    return {source: colour(place) for place, source in enumerate(sources)}


def save_estimates(path: Path, pairs: Sequence[tuple[Panel, Panel]], legend: Sequence[str] = ()) -> Markup:
    """Write pairs of panels, one below the other, as SVG. `legend` names the filled and the hollow dots."""
    heights_in = [0.8 + max(height_in(panel.names) for panel in pair) for pair in pairs]
    with new_figure(8, 0.3 + sum(heights_in)) as figure:
        grid = figure.subplots(len(pairs), 2, squeeze=False, height_ratios=heights_in)
        for axes, panel in zip(grid.flat, (panel for pair in pairs for panel in pair), strict=True):
            draw_estimates(axes, panel)
            name_rows(axes, panel.names)
        if legend:
            add_legend(figure, [Line2D([], [], marker="o", color=GREY, mfc=fill) for fill in (GREY, "white")], legend)
        return save_svg(figure, path)


def draw_estimates(axes: Axes, panel: Panel) -> None:
    for place, row in enumerate(panel.rows):
        for second, one in enumerate(row.values):
            at, fill = place + 0.3 * (second - (len(row.values) - 1) / 2), "white" if second else row.colour
            axes.plot([one.low, one.high], [at, at], color=row.colour, linewidth=0.8 if second else 1.5)
            axes.plot(one.estimate, at, "o", color=row.colour, mfc=fill, clip_on=False, in_layout=False)
    if panel.no_difference is not None:
        axes.axvline(panel.no_difference, color=GREY, linestyle="--", linewidth=0.8, zorder=1)
    axes.set_xlabel(panel.label)
    axes.grid(axis="x", visible=True)
    if panel.as_percent:
        percent_axis(axes)


def height_in(names: Sequence[str]) -> float:
    return len(names) * (0.06 + 0.15 * max([2, *(len(name.splitlines()) for name in names)]))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(max(1, len(names)) - 0.5, -0.5)


def percent_axis(axes: Axes) -> None:
    axes.set(xlim=(0, 1.015), xticks=np.linspace(0, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
