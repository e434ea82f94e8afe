"""The contours that a study's report shows, chosen by rule. Each gallery is also saved as one figure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TypeVar

from tumsam.grouping import grouped
from tumsam.imaging.boxed import BoxedMask
from tumsam.report.figures import one_line, short_name
from tumsam.report.giveaways import telling_slice
from tumsam.report.overlay import Contour, overlay_source
from tumsam.report.page import write_page
from tumsam.report.study.estimates_figure import colours_of
from tumsam.study.analysis.blinding import Blinding
from tumsam.study.analysis.origin import origin_of
from tumsam.study.analysis.preference import as_choice
from tumsam.study.analysis.rating import RatingResult
from tumsam.study.coordinator.blinding import clearest_examples
from tumsam.study.coordinator.key import load_item
from tumsam.study.coordinator.unblind import UnblindedStudy, Verdict
from tumsam.study.design.items import Item

_Thing = TypeVar("_Thing")
_COLUMNS = 5
_UNLIKE_SHOWN = 3
_RATED_SHOWN = 10
_REJECTED_SHOWN = 25


@dataclass(frozen=True)
class Example:
    item: str
    sources: Sequence[str]
    verdict: str
    picture: str


Rows = list[list[Example]]


def of_preference(study: UnblindedStudy, subject: str, folder: Path) -> dict[str, Rows]:
    """Pick a source's clearest wins and losses: the largest majorities, and among those the most unlike contours."""
    trials = (one for one in study.verdicts if subject in one.view.sources and not one.view.repeat)
    found: dict[str, list[tuple[int, float, int, str, str]]] = {"won": [], "lost": []}
    for (number, pair), verdicts in grouped(trials, lambda one: (one.item.number, frozenset(one.view.sources))).items():
        (other,) = pair - {subject}
        votes = Counter(as_choice(one).comparison.winner for one in verdicts if one.final.choice != "tie")
        if lead := votes[subject] - votes[other]:
            caption = f"{max(votes.values())} of {len(verdicts)} chose {subject if lead > 0 else other}"
            dice = study.key.items[number].dice[subject][other]
            found["won" if lead > 0 else "lost"].append((-abs(lead), dice, number, other, caption))
    examples = {}
    for outcome, majorities in found.items():
        by_item = grouped(sorted(majorities), lambda majority: majority[2])
        chosen = [
            _example(study, study.key.items[number], [other, subject], caption)
            for (*_, number, other, caption), *_ in islice(by_item.values(), _COLUMNS)
        ]
        examples[outcome] = _saved([chosen], study, folder / f"examples_{outcome}.svg")
    return examples


def of_ratings(study: UnblindedStudy, result: RatingResult, folder: Path) -> dict[str, Rows]:
    """Pick examples of each category, of contours rejected twice, and of alike contours with unlike verdicts."""
    sources, choices = study.key.sources_in_order, study.key.task.choices
    firsts = grouped(study.verdicts, lambda verdict: (verdict.final.choice, verdict.view.sources[0]))
    by_category = [[firsts[choice, source][0] for source in sources if firsts[choice, source]] for choice in choices]
    typical = sorted(_in_turn(by_category, _RATED_SHOWN), key=lambda one: choices.index(one.final.choice))
    by_source = grouped(result.rejected_twice, lambda twice: twice[0].view.sources[0])
    rejected = _in_turn((by_source[source] for source in sources), _REJECTED_SHOWN)
    rejected.sort(key=lambda twice: sources.index(twice[0].view.sources[0]))
    galleries = {
        "examples": _in_rows([_judged(study, one) for one in typical]),
        "rejected_twice": _in_rows([_judged(study, one, f", then {again.final.choice}") for one, again in rejected]),
        "unlike_verdicts": [
            [_judged(study, one, f" (shown as number {one.appearance})", in_item=True) for one in own]
            for own in result.unlike_verdicts[:_UNLIKE_SHOWN]
        ],
    }
    return {name: _saved(rows, study, folder / f"{name}.svg") for name, rows in galleries.items()}


def of_origins(study: UnblindedStudy, folder: Path) -> Rows:
    """Pick contours of each source that were taken for the other origin."""
    wrong = (one for one in study.verdicts if one.final.choice != origin_of(one, study.key) and not one.view.repeat)
    by_source = grouped(wrong, lambda verdict: verdict.view.sources[0])
    chosen = _in_turn((by_source[source] for source in study.key.sources_in_order), _RATED_SHOWN)
    return _saved(_in_rows([_judged(study, one) for one in chosen]), study, folder / "examples.svg")


def of_habits(study: UnblindedStudy, blinding: Blinding, folder: Path) -> Rows:
    """Pick the contours that show best what gives a source away."""
    chosen = [
        _example(study, study.key.items[number], [habit.other, habit.source], habit.caption, telling=True)
        for habit, number in clearest_examples(blinding.shapes)
    ]
    return _saved(_in_rows(chosen), study, folder / "blinding.svg")


def _in_turn(groups: Iterable[Sequence[_Thing]], most: int) -> list[_Thing]:
    return list(islice((one for one in chain.from_iterable(zip_longest(*groups)) if one is not None), most))


def _in_rows(examples: list[Example]) -> Rows:
    return [examples[start : start + _COLUMNS] for start in range(0, len(examples), _COLUMNS)]


def _saved(rows: Rows, study: UnblindedStudy, path: Path) -> Rows:
    if rows := [row for row in rows if row]:
        colours = colours_of(study.key.sources)
        write_page(path, "study/gallery.svg", rows=rows, colours=colours, one_line=one_line, short_name=short_name)
    return rows


def _judged(study: UnblindedStudy, verdict: Verdict, more: str = "", in_item: bool = False) -> Example:
    caption = f"{verdict.reader}: {verdict.final.choice}{more}"
    return _example(study, verdict.item, verdict.view.sources, caption, in_item)


def _example(
    study: UnblindedStudy,
    item: Item,
    sources: Sequence[str],
    verdict: str,
    in_item: bool = False,
    telling: bool = False,
) -> Example:
    """Draw some sources' contours. With `in_item`, the slice and the crop are the same for all of the item's.

    With `telling`, the slice is that in which the last source has the most outline beyond the first's.
    """
    (scan, drawings), colours = load_item(study.folder, item), colours_of(study.key.sources)
    shape, widths_pt = scan.GetSize()[::-1], (2.4, 1.1)[-len(sources) :]
    contours = [
        Contour(drawings[one].whole(shape), colours[one], width) for one, width in zip(sources, widths_pt, strict=True)
    ]
    focus = BoxedMask.union(drawings.values()).whole(shape) if in_item else None
    focus = telling_slice(scan, contours[-1].mask, contours[0].mask) if telling else focus
    return Example(item.name, sources[::-1], verdict, overlay_source(scan, contours, focus))
