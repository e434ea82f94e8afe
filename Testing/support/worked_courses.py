"""Whole courses, each with the rule that decides it and that rule's source. `write_course` makes its scans and table.

A lesion is a row of words, one for each visit: its diameter in mm, or "-" if it is not there. After a diameter, "h"
hides it from the mask though the scan shows it, and "b" blanks half of it in scan and mask. Lesions are listed in
the order in which they get their numbers.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import SimpleITK as sitk

from support.series import write_table

TABLE_4 = "RANO-BM's summary table, as reprinted in PMC6499019, Table 4"
TABLE_2 = "RANO-BM's definitions, as reprinted in PMC7251532, Table 2"
SUMMARY = "RANO-BM as Radiopaedia summarises it (2021)"
UNCHECKED = "RANO-BM (Lin et al., 2015), not checked against the paper's text"
OURS = "TumSam's own rule, where the criteria are silent (docs/follow-up.md)"


@dataclass
class Worked:
    rule: str
    source: str
    lesions: list[str]
    responses: str
    best: str
    """The best response, with a "!" if it is confirmed."""
    columns: dict[str, str] = field(default_factory=dict)
    """A word for each visit, or "-". Besides the table's own, `day` counts from the first visit, `slice` is the
    spacing, and `same` names the earlier visit whose scan or mask is given again."""
    queries: str = ""
    """The open ones, each as its visit's place and its key."""
    answers: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The responses and the best one after some answers. They are given in this order, and the latest counts."""


SRS = {"treated": "yes - - - -"}
IMMUNE = {"immunotherapy": "- yes - -"}

# fmt: off
COURSES = [
    # The sum of the targets
    Worked("30% below baseline is PR", TABLE_2, ["20 14"], "baseline PR", "PR"),
    Worked("less than 30% below is SD", TABLE_2, ["20 15"], "baseline SD", "SD"),
    Worked("20% and 5 mm above the nadir is PD", TABLE_2, ["25 30"], "baseline PD", "PD"),
    Worked("20% without 5 mm in one lesion is SD", TABLE_2, ["14 18", "12 16"], "baseline SD", "SD"),
    Worked("PD counts from the nadir", TABLE_2, ["30 12 17"], "baseline PR PD", "PR"),
    Worked("CR needs the non-targets gone too", TABLE_4, ["20 - -", "7 6 -"], "baseline PR CR", "PR!"),
    Worked("a lesion that returns after CR is PD", TABLE_4, ["20 - 6"], "baseline CR PD", "CR"),
    # What can be measured
    Worked("without targets it is non-CR/non-PD", TABLE_2, ["9 6"], "baseline non-CR/non-PD", "non-CR/non-PD"),
    Worked("non-targets that all go are CR", TABLE_2, ["9 -"], "baseline CR", "CR"),
    Worked("on thick slices a target needs twice their spacing", UNCHECKED, ["14 8"], "baseline non-CR/non-PD",
           "non-CR/non-PD", {"slice": "7.5 7.5"}),
    Worked("twice the spacing is enough", UNCHECKED, ["15 8"], "baseline PR", "PR", {"slice": "7.5 7.5"}),
    Worked("only five lesions are targets", SUMMARY, ["20 14", "19 13", "18 12", "17 12", "16 11", "15 15"],
           "baseline PR", "PR"),
    Worked("a target that zeros cut cannot be evaluated", OURS, ["20 20b"], "baseline NE", "NE"),
    Worked("a size that zeros cut is no nadir", OURS, ["20b 20"], "baseline NE", "NE"),
    # Confirmation
    Worked("a PR that lasts four weeks is confirmed", TABLE_2, ["20 13 12"], "baseline PR PR", "PR!",
           {"day": "0 60 88"}),
    Worked("27 days do not confirm it", TABLE_2, ["20 13 12"], "baseline PR PR", "PR", {"day": "0 60 87"}),
    Worked("a PR stays confirmed when it turns into a CR", TABLE_2, ["20 13 12 -"], "baseline PR PR CR", "PR!"),
    Worked("a CR that lasts four weeks is confirmed", TABLE_2, ["20 12 - -"], "baseline PR CR CR", "CR!"),
    # Steroids and clinical status
    Worked("PR needs steroids that are stable or lower", TABLE_4, ["20 12 11"], "baseline NE PR", "PR",
           {"steroids": "2 8 2"}),
    Worked("so does SD, and a rise alone is not PD", TABLE_4, ["20 19"], "baseline NE", "NE", {"steroids": "0 4"}),
    Worked("CR needs no steroids", TABLE_4, ["20 - -"], "baseline PR CR", "PR!", {"steroids": "4 2 0"}),
    Worked("steroids that are stable at none are none", TABLE_4, ["20 -"], "baseline CR", "CR",
           {"steroids": "none stable"}),
    Worked("steroids do not hide PD", TABLE_4, ["20 28"], "baseline PD", "PD", {"steroids": "0 16"}),
    Worked("a worse clinical status is PD", TABLE_4, ["20 10"], "baseline PD", "PD", {"clinical_status": "- worse"}),
    # The baseline
    Worked("the baseline is the last scan before treatment", SUMMARY, ["12 18 8 6"], "NE baseline PR PR", "PR!",
           {"treated": "- yes - -", "day": "0 35 95 155"}),
    Worked("a target that was taken out stays out when the baseline moves", OURS, ["20 20 20", "14 14 6"],
           "NE baseline PR", "PR", {"treated": "- yes -", "targets": "2 - -", "day": "0 7 70"}),
    Worked("a marked baseline stands", OURS, ["12 18 8"], "baseline PD PR", "PD",
           {"treated": "- yes -", "baseline": "yes - -"}),
    Worked("earlier follow-up keeps its responses", OURS, ["20 12 20 10"], "baseline PR baseline PR", "PR",
           {"treated": "- - yes -"}),
    Worked("a second treatment does not hide the progression that led to it", OURS, ["20 12 11", "- - 8"],
           "baseline PR PD", "PR", {"treated": "yes - yes"}),
    Worked("a treatment planned on the baseline's scan is not assessed", OURS, ["20 20 12"], "baseline NE PR", "PR",
           {"treated": "- yes -", "same": "- scan0 -", "day": "0 7 70"}),
    Worked("a scan two days after the first may be the planning MR", SUMMARY, ["20 21 30"], "baseline pending PD",
           "pending", {"day": "0 2 60"}, "1 too_soon",
           {"1 too_soon=no": ("baseline baseline PD", "PD"), "1 too_soon=yes": ("baseline SD PD", "SD")}),
    # Treatment effect
    Worked("growth after radiosurgery is the physician's call", UNCHECKED, ["20 26 18 8 6"],
           "baseline pending SD PR PR", "pending", SRS, "1 treatment_effect:1",
           {"1 treatment_effect=yes": ("baseline SD SD PR PR", "PR!"),
            "1 treatment_effect=no": ("baseline PD SD PR PR", "PD")}),
    Worked("progression is dated back if the next scan confirms it", UNCHECKED, ["20 26 33"],
           "baseline pending pending", "pending", SRS, "1 treatment_effect:1, 2 treatment_effect:1",
           {"1 treatment_effect=yes": ("baseline pending pending", "pending"),
            "2 treatment_effect=no": ("baseline PD PD", "PD")}),
    Worked("it is not dated back across a scan without that growth", UNCHECKED, ["20 26 19 30"],
           "baseline pending SD pending", "pending", SRS, "1 treatment_effect:1, 3 treatment_effect:1",
           {"1 treatment_effect=yes, 3 treatment_effect=no": ("baseline SD SD PD", "SD")}),
    Worked("no answer is awaited if a new lesion makes it PD anyway", TABLE_4, ["20 26", "- 8"], "baseline PD", "PD",
           SRS, "1 treatment_effect:1"),
    Worked("each treated target gets its own answer", UNCHECKED, ["15 22", "14 21"], "baseline pending", "pending",
           SRS, "1 treatment_effect:1, 1 treatment_effect:2",
           {"1 treatment_effect:1=yes": ("baseline pending", "pending"),
            "1 treatment_effect:2=yes": ("baseline SD", "SD")}),
    Worked("a treated lesion that returns after CR may be treatment effect", UNCHECKED, ["20 - 7"],
           "baseline CR pending", "CR", SRS, "2 treatment_effect:1",
           {"2 treatment_effect=yes": ("baseline CR PR", "CR"), "2 treatment_effect=no": ("baseline CR PD", "CR")}),
    Worked("so may one that had gone before a later baseline", OURS, ["20 - - 8", "- - 14 8"],
           "baseline CR baseline pending", "pending", {"treated": "yes - yes -", "baseline": "- - yes -"},
           "3 treatment_effect:1",
           {"3 treatment_effect=yes": ("baseline CR baseline PR", "PR"),
            "3 treatment_effect=no": ("baseline CR baseline PD", "PD")}),
    # Non-targets
    Worked("unequivocal growth of non-targets is PD", TABLE_2, ["20 12", "4 9", "3 9", "3 9"], "baseline pending",
           "pending", {}, "1 unequivocal_growth",
           {"1 unequivocal_growth=yes": ("baseline PD", "PD"), "1 unequivocal_growth=no": ("baseline PR", "PR")}),
    Worked("a lesion that the treatment's mask lacks is compared with the scan before", OURS, ["20 20 10", "14 14h 30"],
           "NE baseline pending", "pending", {"treated": "- yes -", "day": "0 7 70"}, "2 unequivocal_growth"),
    Worked("the physician may declare it unasked", TABLE_2, ["20 12", "6 8"], "baseline PR", "PR",
           answers={"1 unequivocal_growth=yes": ("baseline PD", "PD")}),
    Worked("unequivocal growth on FLAIR is PD", TABLE_2, ["20 12"], "baseline PR", "PR",
           answers={"1 flair_growth=yes": ("baseline PD", "PD"), "1 flair_growth=no": ("baseline PR", "PR")}),
    # New lesions
    Worked("a new lesion is PD", TABLE_4, ["20 10", "- 7"], "baseline PD", "PD", SRS),
    Worked("a small new lesion is equivocal", TABLE_4, ["20 10", "- 1"], "baseline pending", "pending", {},
           "1 new_lesion:2", {"1 new_lesion=no": ("baseline PR", "PR"), "1 new_lesion=yes": ("baseline PD", "PD")}),
    Worked("one that vanishes was none", TABLE_4, ["20 10 9", "- 2 -"], "baseline PR PR", "PR!"),
    Worked("one that a later scan confirms dates from the first", TABLE_4, ["20 10 9", "- 2 7"], "baseline PD PD",
           "PD"),
    Worked("so does a small one that stays", TABLE_4, ["20 10 9", "- 3 3"], "baseline PD PD", "PD"),
    Worked("a speck that is dismissed does not stand in the way of CR", TABLE_4, ["20 -", "- 2"], "baseline pending",
           "pending", {}, "1 new_lesion:2", {"1 new_lesion=no": ("baseline CR", "CR")}),
    Worked("a contour that nobody has checked is equivocal", OURS, ["20 10", "- 9"], "baseline pending", "pending",
           {"reviewed": "- no"}, "1 new_lesion:2"),
    Worked("a lesion that was there but not treated is not new", TABLE_4, ["24 14", "14h 8"], "baseline PR", "PR", SRS),
    Worked("one that may have been there is asked about", OURS, ["24 14", "30h 6"], "baseline pending", "pending",
           SRS, "1 unseen_before:2",
           {"1 unseen_before=no": ("baseline PR", "PR"), "1 unseen_before=yes": ("baseline PD", "PD")}),
    # Immunotherapy
    Worked("under immunotherapy, new lesions alone are not PD", TABLE_4, ["20 12", "- 8"], "baseline PR", "PR", IMMUNE),
    Worked("but they rule out CR", TABLE_4, ["20 -", "- 8"], "baseline PR", "PR", IMMUNE),
    Worked("and their growth is the physician's call", OURS, ["20 12 11", "- 8 15"], "baseline PR pending", "PR",
           IMMUNE, "2 unequivocal_growth", {"2 unequivocal_growth=yes": ("baseline PR PD", "PR")}),
    Worked("after immunotherapy, only a further new lesion is PD", TABLE_4, ["20 12 11 10", "- 8 7 6", "- - - 6"],
           "baseline PR PR PD", "PR!", {"immunotherapy": "yes - no -"}),
    Worked("growth under immunotherapy may be treatment effect", UNCHECKED, ["20 27"], "baseline pending", "pending",
           IMMUNE, "1 treatment_effect:1"),
    # Surgery
    Worked("a resected target is no response", UNCHECKED, ["24 - -", "14 12 11"], "baseline NE NE", "NE",
           {"resected": "- 1 -"}),
    Worked("the other targets can still show PD", OURS, ["30 - -", "14 13 20"], "baseline NE PD", "PD",
           {"resected": "- 1 -"}),
    Worked("a new baseline after surgery gives responses again", OURS, ["24 - -", "14 14 8"], "baseline baseline PR",
           "PR", {"resected": "- 1 -", "baseline": "- yes -"}),
    Worked("a resected non-target rules out CR", OURS, ["20 -", "9 -"], "baseline PR", "PR", {"resected": "- 2"}),
    Worked("so does a new lesion that was resected", OURS, ["20 - -", "- 12 -"], "baseline PR PR", "PR!",
           {"resected": "- - 2"} | IMMUNE),
    Worked("a cavity is not measured", UNCHECKED, ["30 12", "14 13"], "baseline SD", "SD", {"resected": "1 -"} | SRS),
    Worked("growth in a cavity is the physician's call", OURS, ["24 - 9", "14 13 12"], "baseline NE pending", "pending",
           {"resected": "- 1 -"}, "2 unequivocal_growth"),
    # Doubts about the input
    Worked("one scan on two dates confirms nothing", OURS, ["20 12 12"], "baseline PR pending", "PR",
           {"same": "- - scan1"}, "2 same_scan", {"2 same_scan=no": ("baseline PR NE", "PR")}),
    Worked("one mask on two scans is asked about", OURS, ["20 30"], "baseline pending", "pending",
           {"same": "- mask0"}, "1 same_mask", {"1 same_mask=no": ("baseline NE", "NE")}),
    Worked("a scan in doubt holds back a later PD that rests on its nadir", OURS, ["30 20 12 18"],
           "baseline PR pending pending", "PR", {"day": "0 60 3000 6000"}, "2 date_doubtful, 3 date_doubtful",
           {"3 date_doubtful=yes": ("baseline PR pending pending", "PR!"),
            "2 date_doubtful=no": ("baseline PR NE PR", "PR!")}),
]
# fmt: on


def _images(words, slice_mm, seed):
    """Each lesion is a double cone, whose longest axial diameter is exactly as given."""
    count = max(round(32 / slice_mm), 9)
    z, y, x = np.ogrid[:count, : 40 * len(words), :48]
    scan = np.random.default_rng(seed).integers(395, 406, (count, y.size, x.size), np.int16)
    mask = np.zeros(scan.shape, np.uint8)
    for place, word in enumerate(words):
        if word != "-":
            mm, middle = int(word.rstrip("hb")), 24 + (int(word.rstrip("hb")) + 1) % 2 / 2
            aside = np.hypot(y - 40 * place - 20, (z - count // 2) * min(slice_mm, 4))
            inside = abs(x - middle) + 1.2 * aside < mm / 2
            scan[inside], mask[inside] = 760, "h" not in word
            if "b" in word:
                scan[4:-4, 40 * place + 4 : 40 * place + 36, 24:44] = 0
    images = [sitk.GetImageFromArray(each) for each in (scan, mask * (scan > 0))]
    for image in images:
        image.SetSpacing((1, 1, slice_mm))
    return images


def write_course(folder, course):
    """Write a course's files and its table, and give the dates of its visits."""
    rows = []
    for index, words in enumerate(zip(*map(str.split, course.lesions), strict=True)):
        row = {name: text.split()[index].strip("-") for name, text in course.columns.items()}
        day, same = date(2004, 1, 5) + timedelta(int(row.pop("day", 60 * index))), row.pop("same", "")
        for kind, image in zip(("scan", "mask"), _images(words, float(row.pop("slice", 2)), index), strict=True):
            sitk.WriteImage(image, folder / f"{kind}{index}.nii")
            row[kind] = f"{same if same.startswith(kind) else kind + str(index)}.nii"
        rows.append({"patient": "P", "date": str(day), **row})
    write_table(folder / "visits.csv", rows)
    return [row["date"] for row in rows]
