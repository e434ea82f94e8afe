"""One heading means the same in every command's table, and none is dropped without a word."""

import pytest

from tumsam import TumSamError
from tumsam.cohorts.visits import read_visits


def visit_with(tmp_path, cells):
    row = {"patient": "P", "scan": "a.nii", "mask": "b.nii", **cells}
    (tmp_path / "visits.csv").write_text("\n".join(map(";".join, (row, row.values()))), encoding="utf-8")
    (visit,) = read_visits(tmp_path / "visits.csv")["P"]
    return visit


@pytest.mark.parametrize(
    ("heading", "cell", "field", "value"),
    [
        ("Dexamethasone (mg)", "16", "steroids", 16),
        ("Steroid dose (mg/day)", "0,5", "steroids", 0.5),
        ("Steroids?", "no", "steroids", "none"),
        ("Neuro status", "Worse", "clinical_status", "worse"),
        ("Baseline?", "x", "baseline", True),
        ("Reviewed (Y/N)", "N", "reviewed", False),
        ("Series number", "5.0", "series", "5"),
        ("Label values", "1+3", "labels", (1, 3)),
        ("Labels", "2.0", "labels", (2,)),
        ("Segment name", "GTV*", "segments", ("GTV*",)),
    ],
)
def test_headings_as_clinics_write_them(tmp_path, heading, cell, field, value):
    visit = visit_with(tmp_path, {heading: cell})
    assert (getattr(visit, field), visit.notes) == (value, ())


@pytest.mark.parametrize(
    ("heading", "cell", "known"),
    [
        ("Prednisolone", "40", "steroids"),
        ("Dexa/d", "4", "steroids"),
        ("KPS", "60", "clinical status"),
        ("Neurologischer Befund", "schlechter", "clinical status"),
        ("How is the patient", "worse", "clinical status"),
        ("New baseline", "yes", "baseline"),
        ("Physician approved", "no", "reviewed"),
        ("SRS", "yes", "treated"),
    ],
)
def test_a_column_that_may_change_the_response_is_never_dropped(tmp_path, heading, cell, known):
    with pytest.raises(TumSamError, match=f"'{heading}' of .* name that column '{known}'"):
        visit_with(tmp_path, {heading: cell})
    (note,) = visit_with(tmp_path, {heading: cell, known: ""}).notes
    assert (note.code, note.text) == ("unused_columns", f"Columns of visits.csv that were not used: {heading}.")


def test_other_columns_are_only_listed(tmp_path):
    (note,) = visit_with(tmp_path, {"Neurosurgeon": "Dr A", "Clinic": "B", "Reviewer": "C"}).notes
    assert note.text.endswith("not used: Neurosurgeon, Clinic, Reviewer.")


def test_a_treated_mask_is_not_thereby_reviewed(tmp_path):
    visit = visit_with(tmp_path, {"treated": "yes"})
    assert (visit.treated, visit.reviewed) == (True, None)
