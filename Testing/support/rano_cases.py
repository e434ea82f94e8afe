"""Worked cases for each rule and boundary of RANO-BM.

A lesion is a row of words, one for each visit: its diameter in mm, or 0 if it is gone, "-" before it is seen, "?" if it
was not found, "out" if it is outside the scan, and ">1" if it has merged into Lesion 1. After a diameter, "a" marks an
unreviewed contour, "c" one that the scan cuts, "s" one on a single slice, "u" one whose place no earlier scan shows,
and "x4" its width.
"""

import re
from dataclasses import dataclass, field
from datetime import date, timedelta

from tumsam.followup.queries import assess
from tumsam.followup.record import Sighting, TimePoint
from tumsam.followup.terms import GONE, MERGED, NOT_EVALUABLE, NOT_FOUND, PRESENT


@dataclass
class Worked:
    title: str
    lesions: list[str]
    responses: str
    """Of the visits after the baseline."""
    columns: dict = field(default_factory=dict)
    """Fields of each visit, such as steroids."""


CASES = [
    Worked("no change", ["20 20"], "SD"),
    Worked("down 30% exactly", ["20 14"], "PR"),
    Worked("down just under 30%", ["20 14.1"], "SD"),
    Worked("down 30%, in numbers that floats miss", ["11 7.7", "12 8.4"], "PR"),
    Worked("up 20% and 5 mm exactly", ["25 30"], "PD"),
    Worked("up 5 mm but just under 20%", ["25.1 30.1"], "SD"),
    Worked("up 20% but just under 5 mm", ["20 24.9"], "SD"),
    Worked("the sum is up 9 mm, but no one lesion 5 mm", ["12 15", "12 15", "12 15"], "SD"),
    Worked("one lesion is up 6 mm, but the sum under 20%", ["20 26", "20 18"], "SD"),
    Worked("progression counts from the nadir, though below baseline", ["30 12 17"], "PR PD"),
    Worked("response counts from baseline, not from the visit before", ["30 25 21"], "SD PR"),
    Worked("slow growth adds up from the nadir", ["20 22 24 26"], "SD SD PD"),
    Worked("a small rise from a small nadir is still a response", ["20 6 9"], "PR PR"),
    Worked("a target under 10 mm is still measured", ["12 9"], "SD"),
    Worked("all gone", ["20 0", "6 0"], "CR"),
    Worked("targets gone, a non-target stays", ["20 0", "6 5"], "PR"),
    Worked("10 mm by 5 mm is measurable", ["10x5 7"], "PR"),
    Worked("9.9 mm is not measurable", ["9.9 4"], "non-CR/non-PD"),
    Worked("4.9 mm across is not measurable", ["20x4.9 8"], "non-CR/non-PD"),
    Worked("one slice is not measurable", ["20s 8"], "non-CR/non-PD"),
    Worked("no target, all gone", ["8 0"], "CR"),
    Worked("no target, and a lesion creeps over 10 mm", ["9 10.5"], "non-CR/non-PD"),
    Worked("only the five largest are targets", ["20 14"] * 5 + ["19 19"], "PR"),
    Worked("the user's targets", ["20 20", "15 10"], "PR", {"chosen_targets": [["Lesion 2"], None]}),
    Worked("a non-target grows 5 mm, to 10 mm", ["20 12", "5 10"], "pending"),
    Worked("a non-target grows just under 5 mm", ["20 12", "6 10.9"], "PR"),
    Worked("a non-target grows 5 mm, but stays under 10 mm", ["20 12", "4 9.9"], "pending"),
    Worked("a non-target grows by an unreviewed contour", ["20 12", "5 14a"], "pending"),
    Worked("a small new lesion, while the target responds", ["20 10", "- 4"], "pending"),
    Worked("a new lesion of 5 mm", ["20 10", "- 5"], "PD"),
    Worked("a lesion of 5 mm returns after CR", ["20 0 5"], "CR PD"),
    Worked("a large new lesion", ["20 20", "- 12"], "PD"),
    Worked("a new lesion, with none at baseline", ["- 12"], "PD"),
    Worked("no lesion at all", ["- -"], "NE"),
    Worked("an unreviewed new finding, seen twice", ["20 20 20", "- 12a 15a"], "pending pending"),
    Worked("a confirmed new lesion dates from its first scan", ["20 20 20", "- 4a 8"], "PD PD"),
    Worked("an equivocal finding that is not seen again", ["20 0 0", "- 4a ?"], "pending pending"),
    Worked("progression does not date back across a visit without it", ["20 20 20 20", "- 4a 0 8"], "SD SD PD"),
    Worked("a lesion where no earlier scan reached", ["20 20", "- 12u"], "pending"),
    Worked("a small lesion returns after CR", ["20 0 3"], "CR pending"),
    Worked("an unreviewed finding returns after CR", ["20 0 8a"], "CR pending"),
    Worked("a target returns during PR, and adds to the sum", ["30 20 20", "12 0 3"], "PR PR"),
    Worked("a target was not found", ["20 ?"], "NE"),
    Worked("a target is outside the scan", ["20 10", "15 out"], "NE"),
    Worked("a target is cut by the end of the scan", ["20 12c"], "NE"),
    Worked("the other targets alone show progression", ["20 45", "15 out"], "PD"),
    Worked("a visit that was not evaluable is no nadir", ["20 10 20", "15 out 15"], "NE SD"),
    Worked("a non-target outside the scan rules out CR", ["20 0", "6 out"], "PR"),
    Worked("two targets merge, and count once", ["15 28", "14 >1"], "SD"),
    Worked("merged targets grow", ["15 36", "14 >1"], "PD"),
    Worked("a target merges with a non-target", ["15 22", "8 >1"], "SD"),
    Worked("merged targets part again", ["15 26 15", "14 >1 14"], "SD SD"),
    Worked("CR needs no steroids", ["20 0 0"], "PR CR", {"steroids": [4.0, 2.0, 0.0]}),
    Worked("PR needs steroids not to increase", ["20 10 10"], "NE PR", {"steroids": [2.0, 4.0, 2.0]}),
    Worked("steroids are started", ["20 10"], "NE", {"steroids": ["none", "taken"]}),
    Worked("more steroids alone are not progression", ["20 20"], "NE", {"steroids": ["", "increased"]}),
    Worked("clinical deterioration", ["20 10 10"], "PR PD", {"clinical_status": ["", "improved", "worse"]}),
    Worked("a second baseline", ["20 20 20 14", "- 12 12 8"], "PD baseline PR", {"baseline": [0, 0, 1, 0]}),
    Worked("a planning CT is neither assessed nor a nadir", ["20 12 20"], "NE SD", {"is_ct": [0, 1, 0]}),
    Worked(
        "a treated lesion that the baseline missed is not new",
        ["20 20 12", "- 8 6"],
        "NE PR",
        {"is_ct": [0, 1, 0], "days_apart": 20},
    ),
]


def sighting(word):
    if word[0] == ">":
        return Sighting(state=MERGED, merged_into=f"Lesion {word[1:]}", reviewed=True)
    if word in ("?", "out", "0"):
        return Sighting(state={"?": NOT_FOUND, "out": NOT_EVALUABLE, "0": GONE}[word], reviewed=word != "?")
    diameter, width, marks = re.fullmatch(r"([\d.]+)(?:x([\d.]+))?([acsu]*)", word).groups()
    return Sighting(
        state=PRESENT,
        axial_diameter_mm=float(diameter),
        perpendicular_mm=float(width or diameter),
        slices=1 if "s" in marks else 3,
        reviewed="a" not in marks,
        cut="c" in marks,
        unseen_before="u" in marks,
    )


def visits_of(lesions, days_apart=60, **columns):
    return [
        TimePoint(
            date=str(date(2024, 1, 1) + timedelta(days_apart * index)),
            name=str(date(2024, 1, 1) + timedelta(days_apart * index)),
            lesions={f"Lesion {number}": sighting(word) for number, word in enumerate(words, 1) if word != "-"},
            **{name: values[index] for name, values in columns.items()},
        )
        for index, words in enumerate(zip(*map(str.split, lesions), strict=True))
    ]


def assessed(lesions, **columns):
    assess(visits := visits_of(lesions, **columns))
    return visits
