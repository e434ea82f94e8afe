"""The pages of `tumsam follow`: one for each patient, and one for a cohort."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import chain, product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from tumsam.followup.brain_map import brain_views
from tumsam.followup.pictures import Pictures
from tumsam.followup.record import REPORT, Course, number_of
from tumsam.followup.tables import patient_row
from tumsam.followup.terms import CAUTIONS, NON_CR, PENDING, PRESENT, REJECTED
from tumsam.grouping import grouped
from tumsam.notes import Note
from tumsam.report.figures import colour, new_figure, png_source, short_name
from tumsam.report.page import write_page

_RESPONSE_COLOURS = {
    "CR": colour(2),
    "PR": colour(1),
    "SD": colour(0),
    NON_CR: colour(5),
    "PD": colour(4),
    "NE": colour(6),
    PENDING: colour(3),
}
_MARKERS = "os^vDP<X"  # one for each curve that is named, so that a grey print tells them apart
_MOST_BARS_NAMED = 40
_MOST_EVIDENCE, _MOST_LESIONS_SHOWN = 16, 3  # pictures for the latest queries together, and lesions for one
_TREATMENT_MARKERS = {"radiation": "*", "resection": "X", "immunotherapy": ">"}


def write_patient_report(course: Course, pictures: Pictures, path: Path) -> None:
    """Write the page for a tumour board. Its headline is the latest visit that is assessed."""
    latest = next((visit for visit in course.visits[::-1] if visit.is_assessed), course.visits[-1])
    rejected = [name for name in course.lesions if course.visits[-1].lesions[name].state == REJECTED]
    lesions = {name: pictures.deciding(name) for name in course.lesions if name not in rejected}
    compared = pictures.compared if len(pictures.compared) == 2 else []
    # These come first, while both scans are still in memory.
    slabs, changes = (pictures.slabs(), {name: pictures.change_at(name) for name in lesions}) if compared else ([], {})
    open_queries = (query for visit in course.visits[::-1] for query in visit.queries if query.is_open)
    asked = grouped(open_queries, lambda query: (query.visit, query.lesions))
    evidence: list[list[tuple[str, str]]] = []
    for query, *_ in asked.values():
        names = query.lesions[:_MOST_LESIONS_SHOWN] if sum(map(len, evidence)) < _MOST_EVIDENCE else ()
        evidence.append([(visit, name) for name in names for visit in (query.since, query.visit) if visit])
    notes: dict[Note, list[str]] = {}
    for visit in course.visits:
        for note in (each for each in visit.notes if not each.question):
            notes.setdefault(note, []).append(visit.date)
    progressed = [at for at in course.visits if at.response == "PD" and at.name < course.baseline_of(latest).name]
    wanted = ((visit.name, name) for name, visits in lesions.items() for visit in visits)
    write_page(
        path,
        "followup/patient.html",
        course=course,
        running_head="".join(f"\\{ord(sign):06x}" for sign in f"{course.patient} {course.patient_id}"),  # as CSS
        latest=latest,
        progressed=progressed[:1],
        open_queries=list(zip(asked.values(), evidence, strict=True)),
        notes=notes,
        cautions=CAUTIONS,
        views=brain_views(course, {name: latest if name in latest.lesions else at[0] for name, at in lesions.items()}),
        curves=_growth_curves(course),
        lesions=lesions,
        rejected=rejected,
        close_ups=pictures.close_ups(chain(wanted, *evidence)),
        compared=compared,
        changes=changes,
        slabs=slabs,
    )


def write_cohort_report(courses: Sequence[Course], problems: Mapping[str, str], path: Path) -> None:
    patients = [patient_row(course) | {"link": f"{quote(course.folder_name)}/{REPORT}"} for course in courses]
    plotted = [each for each in patients if each["best_change_percent"] is not None]
    write_page(
        path,
        "followup/cohort.html",
        patients=patients,
        counts=Counter(each["best_response"] for each in patients),
        problems=problems,
        plotted=len(plotted),
        waterfall=_waterfall(plotted) if plotted else "",
        colours=_RESPONSE_COLOURS,
    )


def _growth_curves(course: Course) -> str:
    """Plot the sizes that were measured. A line breaks at a visit where its lesion could not be."""
    first = course.visits.index(course.baseline_of(course.visits[0]))
    visits = [visit for index, visit in enumerate(course.visits) if index == first or not visit.is_ct]
    days = date2num([date.fromisoformat(visit.date) for visit in visits])
    followed = [
        name
        for name in course.lesions
        if any(name in at.lesions and at.lesions[name].state == PRESENT for at in visits)
    ]
    targets = {name for visit in visits for name, lesion in visit.lesions.items() if lesion.target}
    named = sorted(sorted(followed, key=lambda name: name not in targets)[: len(_MARKERS)], key=number_of)
    rows = len({at.assessment.label for at in visits} | {each.kind for each in course.treatments})
    with new_figure(9, 3.3 + 0.18 * rows) as figure:
        line, diameters, volumes, sums = figure.subplot_mosaic("LLL;DVS", height_ratios=(rows, 10)).values()
        _draw_time_line(course, line)
        for name in followed:
            style: dict[str, Any] = {"color": "0.8", "marker": ".", "zorder": 1}
            if name in named:
                style = {"color": colour(at := named.index(name)), "marker": _MARKERS[at], "ms": 4, "label": name}
            lesions = [visit.lesions.get(name) for visit in visits]
            for axes, measure in ((diameters, "axial_diameter_mm"), (volumes, "volume_ml")):
                values = [getattr(each, measure) if each and not each.cut else None for each in lesions]
                axes.plot(days, [math.nan if value is None else value for value in values], **style)
        totals = [visit.assessment.sum_mm for visit in visits]
        sums.plot(days, [math.nan if total is None else total for total in totals], "o-", ms=3, color="black")
        for axes, title in ((diameters, "Axial diameter, mm"), (volumes, "Volume, mL"), (sums, "Sum of targets, mm")):
            axes.set(title=title, ylim=(0, 1.05 * max(axes.get_ylim()[1], 0.1)), xlim=line.get_xlim())
            treated = date2num([date.fromisoformat(each.date) for each in course.treatments])
            axes.vlines(treated, *axes.get_ylim(), color="0.5", linestyle=":")
        for axes in figure.axes:
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
            axes.grid(axis="y")
        if named:
            figure.legend(*diameters.get_legend_handles_labels(), loc="outside lower center", ncols=len(named))
        return png_source(figure)


def _draw_time_line(course: Course, axes: Axes) -> None:
    """Draw a row for each response that was given, and for each kind of treatment. A draft is hollow."""
    events = [(_TREATMENT_MARKERS[each.kind], each.kind, each.date, "black", False) for each in course.treatments]
    for visit in (each for each in course.visits if each.is_assessed):
        shade = _RESPONSE_COLOURS.get(visit.response, "black")
        events.append(("o", visit.assessment.label, visit.date, shade, not visit.assessment.reviewed))
    rows = list(dict.fromkeys(event[1] for event in events))
    for marker, label, day, shade, draft in events:
        at = date2num(date.fromisoformat(day)), rows.index(label)
        axes.plot(*at, marker, ms=7, color=shade, mfc="white" if draft else shade)
    first, last = date2num([date.fromisoformat(course.visits[at].date) for at in (0, -1)])
    margin = max(10, 0.03 * (last - first))
    axes.set(yticks=range(len(rows)), yticklabels=rows, xlim=(first - margin, last + margin))
    axes.set_ylim(len(rows) - 0.4, -0.6)


def _waterfall(patients: Sequence[dict]) -> str:
    patients = sorted(patients, key=lambda each: -each["best_change_percent"])
    with new_figure(9, 3.6) as figure:
        axes = figure.subplots()
        for (response, shade), draft in product(_RESPONSE_COLOURS.items(), (False, True)):
            bars = {
                at: each["best_change_percent"]
                for at, each in enumerate(patients)
                if (each["best_response"], each["reviewed"] == "no") == (response, draft)
            }
            if bars:  # a draft is hollow, as on a patient's time line
                fill, label = ("white", f"{response} (draft)") if draft else (shade, response)
                axes.bar(list(bars), list(bars.values()), color=fill, edgecolor=shade, linewidth=1.5, label=label)
        axes.axhline(0, color="black", linewidth=0.8)
        for limit in (20, -30):
            axes.axhline(limit, color="0.4", linestyle="--", linewidth=0.8)
        named = patients if len(patients) <= _MOST_BARS_NAMED else []
        axes.set_xticks(range(len(named)), [short_name(each["patient"]) for each in named], rotation=90)
        axes.set(ylabel="Best change in the targets' sum, %", ylim=(-105, max(axes.get_ylim()[1], 40)))
        figure.legend(loc="outside right upper", title="Best response")
        return png_source(figure)
