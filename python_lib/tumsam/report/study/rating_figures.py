"""The figures of a rating study."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tumsam.report.figures import add_legend, colour, new_figure, one_line, save_svg, short_name
from tumsam.report.page import write_page
from tumsam.report.study.estimates_figure import (
    GREY,
    Panel,
    Row,
    colours_of,
    draw_estimates,
    height_in,
    name_rows,
    percent_axis,
)
from tumsam.study.analysis.rating import Overlap, RatingResult, Ratings, SourceShares
from tumsam.study.analysis.sittings import LEAST_TRIALS
from tumsam.study.coordinator.key import Key
from tumsam.study.reader.bundle import scale_numbers

_ACCEPTED = ("#1B7F5F", "#6DBFA0", "#B5E0D0")
_REJECTED = ("#E8A33D", "#6AAED6", "#A63A50", "#8E7CC3", "#8A8F98", "#C9B458")
_ROW_SIGNS = 36
_MOST_READERS_DRAWN = 5  # with more, the figures show them together, and the tables each


def draw(result: RatingResult, key: Key, folder: Path) -> dict[str, Markup]:
    """Save the figures in `folder`, and give them as elements for the page."""
    figures, colours = {}, colours_of(key.sources)
    views = {"": result.together}
    if 1 < len(result.readers) <= _MOST_READERS_DRAWN:
        views = {"All readers": result.together} | {name: one.ratings for name, one in result.readers.items()}
    rows = [shares for ratings in views.values() for shares in ratings.sources.values()]
    names = [_row_name(reader and f"{reader}:", source) for reader, one in views.items() for source in one.sources]
    with new_figure(8, 1.3 + height_in(names)) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2), sharey=True)
        _draw_shares(left, rows, key)
        draw_estimates(right, Panel("Accepted", [Row("", _ACCEPTED[0], [one.agree]) for one in rows], as_percent=True))
        name_rows(left, names)
        for end in np.cumsum([len(ratings.sources) for ratings in views.values()])[:-1]:
            for axes in (left, right):
                axes.axhline(end - 0.5, color=GREY, linewidth=0.5)
        _add_legend(figure, left)
        figures["categories"] = save_svg(figure, folder / "categories.svg")
    if result.overlaps:
        names = [_row_name(one.sources[0], f"and {one.sources[1]}") for one in result.overlaps]
        with new_figure(8, 1 + height_in(names)) as figure:
            _draw_overlaps(figure.subplots(), result.overlaps, names)
            figures["overlaps"] = save_svg(figure, folder / "dice_between_sources.svg")
    if any(shares.agree_by_appearance for shares in result.together.sources.values()):
        with new_figure(8, 2.9) as figure:
            panels = figure.subplots(1, len(views), sharex=True, sharey=True, squeeze=False)[0]
            for axes, (reader, ratings) in zip(panels, views.items(), strict=True):
                _draw_order(axes, reader, ratings, colours)
            panels[0].set_ylabel("Accepted")
            figure.supxlabel("Order of appearance among the contours of one image or lesion", size="medium")
            _add_legend(figure, panels[0])
            figures["order"] = save_svg(figure, folder / "order_of_appearance.svg")
    with new_figure(8, 2.8) as figure:
        panels = figure.subplots(1, 3)
        _draw_sittings(result, *panels)
        _add_legend(figure, panels[0])
        figures["sittings"] = save_svg(figure, folder / "sittings.svg")
    for reader, own in result.readers.items():
        if own.ratings.repeats.categories.count:
            path = folder / f"repeats_{reader}.svg"
            matrices = [("All sources", own.ratings.repeats), *own.ratings.repeats_by_source.items()]
            numbers = scale_numbers(key.task.categories)
            write_page(path, "study/confusion.svg", matrices=matrices, numbers=numbers, one_line=one_line)
            figures[f"repeats of {reader}"] = Markup(path.read_text(encoding="utf-8"))
    return figures


def _add_legend(figure: Figure, axes: Axes) -> None:
    add_legend(figure, *axes.get_legend_handles_labels())


def _row_name(*parts: str) -> str:
    """Join the parts on one line, or else give each its own lines, so that one cannot push the other out."""
    name = " ".join(parts).strip()
    return "\n".join(short_name(part, _ROW_SIGNS) for part in ([name] if len(name) <= _ROW_SIGNS else parts) if part)


def _draw_shares(axes: Axes, rows: list[SourceShares], key: Key) -> None:
    start = np.zeros(len(rows))
    for category, fill in _category_colours(key).items():
        shares = [one.shares[category].estimate for one in rows]
        axes.barh(range(len(rows)), shares, 0.65, start, color=fill, edgecolor="white", label=short_name(category))
        start += shares
    axes.set_xlabel("Share of ratings")
    percent_axis(axes)


def _category_colours(key: Key) -> dict[str, Any]:
    """Colour the categories in their own order. On a scale, each is darker the further it is from the other side."""
    choices = key.task.choices
    accepted = [name for name in choices if name in key.agreeing]
    rejected = [name for name in choices if name not in key.agreeing]
    fills: dict[str, Any] = {}
    for own, others, palette, ramp in (
        (accepted, rejected, _ACCEPTED, "BuGn"),
        (rejected, accepted, _REJECTED, "Oranges"),
    ):
        for place, name in enumerate(own):
            if key.task.ordered:
                steps = min((abs(choices.index(name) - choices.index(other)) for other in others), default=place + 1)
                fills[name] = colormaps[ramp](0.15 + 0.7 * steps / len(own))
            else:
                fills[name] = palette[place % len(palette)]
    return {name: fills[name] for name in choices}


def _draw_overlaps(axes: Axes, overlaps: list[Overlap], names: list[str]) -> None:
    for row, one in enumerate(overlaps):
        least, lower, median, upper, most = np.percentile(one.scores, [0, 25, 50, 75, 100])
        axes.plot([least, most], [row, row], color=GREY, linewidth=0.8, marker="|")
        axes.barh(row, upper - lower, 0.5, lower, color="#B9D7EA", edgecolor=GREY, zorder=3)
        axes.plot([median, median], [row - 0.25, row + 0.25], color="black", zorder=4)
    name_rows(axes, names)
    axes.set(xlabel="Dice", xlim=(0, 1.005))
    axes.grid(axis="x")


def _draw_order(axes: Axes, title: str, ratings: Ratings, colours: dict[str, str]) -> None:
    for place, (source, shares) in enumerate(ratings.sources.items()):
        if means := [tally.mean for tally in shares.agree_by_appearance.values()]:
            at = np.add(list(shares.agree_by_appearance), 0.3 * ((place + 0.5) / len(ratings.sources) - 0.5))
            values, lows, highs = np.array([(mean.estimate, mean.low, mean.high) for mean in means]).T
            axes.plot(at, values, "o-", color=colours[source], linewidth=1, markersize=4, label=short_name(source))
            axes.vlines(at, np.fmin(lows, values), np.fmax(highs, values), colours[source], linewidth=0.8)
    axes.set_title(short_name(title, 16), size="medium")
    axes.set_ylim(-0.03, 1.03)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")


def _draw_sittings(result: RatingResult, lengths: Axes, speeds: Axes, accepted: Axes) -> None:
    for place, (reader, own) in enumerate(result.readers.items()):
        ink, width = colour(place + 3), 0.8 / len(result.readers)
        at = np.arange(1, len(own.sittings) + 1) + width * (place + 0.5) - 0.4
        per_hour = np.array([one.trials_per_hour if one.trials >= LEAST_TRIALS else np.nan for one in own.sittings])
        lengths.bar(at, [one.minutes for one in own.sittings], width, color=ink, label=short_name(reader))
        speeds.bar(at, np.nan_to_num(per_hour), width, color=ink)
        accepted.scatter(per_hour, [one.agree for one in own.sittings], 18, ink, marker="s^Dv"[place % 4])
    for axes, label in ((lengths, "Minutes"), (speeds, "Trials per hour")):
        axes.set(xlabel="Sitting", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    accepted.set(xlabel="Trials per hour", ylabel="Accepted", ylim=(-0.02, 1.02))
    accepted.yaxis.set_major_formatter(PercentFormatter(1, 0))
