"""Figures of estimates with their intervals, one in each row."""

import math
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
from tumsam.study.analysis.origin import OriginResult
from tumsam.study.analysis.preference import ConsensusDice, Preference
from tumsam.study.coordinator.key import Key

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


def draw_origins(result: OriginResult, key: Key, folder: Path) -> Markup:
    """Save the figure of an origin study in `folder`, and give it as an element for the page."""
    colours = colours_of(key.sources)
    sources = [
        Row(f"{name} ({'computer' if name in key.computer else 'person'})", colours[name], [wrong.mean])
        for name, wrong in result.together.by_source.items()
    ]
    views = [("All readers", result.together), *result.readers.items()]
    readers = [Row(name, GREY, [one.balanced_rate]) for name, one in views]
    panels = (
        Panel("Taken for the other origin", sources, as_percent=True),
        Panel("Balanced misclassification rate", readers, as_percent=True, no_difference=0.5),
    )
    return save_estimates(folder / "misclassification.svg", [panels])


def draw_preference(
    result: Preference, subject: str, dice: dict[str, ConsensusDice], colours: dict[str, str], folder: Path
) -> dict[str, Markup]:
    """Save the figures of a pairwise study in `folder`, and give them as elements for the page."""
    groups = result.ranking.groups
    panels = [
        (_abilities(result, group, colours), _win_probabilities(result, subject_first(group, subject), colours))
        for group in groups
    ]
    figures = {"preference": save_estimates(folder / "preference.svg", panels, ("Win probability", "Raw win rate"))}
    if dice and len(groups) == 1:
        overlap = Panel(
            "Mean Dice", [Row(name, colours[name], (one.dice, one.leave_one_out)) for name, one in dice.items()]
        )
        legend = ("Against the consensus", "Like for like, one rater left out")
        figures["dice"] = save_estimates(folder / "preference_and_dice.svg", [(panels[0][0], overlap)], legend)
    return figures


def subject_first(group: Sequence[str], subject: str) -> list[str]:
    return sorted(group, key=lambda source: source != subject)


def _abilities(result: Preference, group: Sequence[str], colours: dict[str, str]) -> Panel:
    rows = [Row(source, colours[source], [result.ranking.abilities[source]]) for source in group]
    return Panel("Ability (log odds, centred)", rows, no_difference=0)


def _win_probabilities(result: Preference, group: Sequence[str], colours: dict[str, str]) -> Panel:
    source, *others = group
    fitted, raw = result.ranking.win_probability[source], result.raw[source]
    rows = [
        Row(f"over {other}", colours[other], (fitted[other], raw[other].rate if other in raw else Estimate(math.nan)))
        for other in others
    ]
    return Panel(f"Chance that {short_name(source)} is preferred", rows, as_percent=True, no_difference=0.5)
