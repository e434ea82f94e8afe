"""RANO-BM, on worked cases."""

import pytest

from support.rano_cases import CASES, assessed, visits_of
from tumsam.errors import TumSamError
from tumsam.followup.queries import assess
from tumsam.followup.record import Course
from tumsam.followup.tables import lesion_rows, visit_row


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_worked_case(case):
    visits = assessed(case.lesions, **case.columns)
    assert [visit.assessment.response for visit in visits] == ["baseline", *case.responses.split()]


def test_the_reason_gives_the_numbers():
    last = assessed(["30 12 17"])[-1].assessment
    assert (last.sum_mm, last.baseline_sum_mm, last.nadir_mm) == (17, 30, 12)
    assert (
        last.reason == "The targets' sum is up 41.7% from the nadir of 12.0 mm, at 17.0 mm, and Lesion 1 is up 5.0 mm."
    )


@pytest.mark.parametrize(
    ("lesions", "responses"),
    [
        (["20 20 20 20", "- 4a out 8"], "PD PD PD"),
        (["20 20 20 20", "- 4a ? 8"], "PD PD PD"),
        (["20 0 out 8"], "CR NE PD"),
    ],
)
def test_progression_dates_from_the_first_sighting_across_visits_that_cannot_tell(lesions, responses):
    assert [visit.assessment.response for visit in assessed(lesions)[1:]] == responses.split()


@pytest.mark.parametrize(("other_target", "response"), [("30 35", "SD"), ("30 42", "PD")])
def test_a_non_target_that_merges_with_a_target_is_no_growth_of_the_sum(other_target, response):
    last = assessed(["20 28", other_target, "8 >1"])[-1].assessment
    assert (last.response, last.nadir_mm) == (response, 58)


@pytest.mark.parametrize(
    ("lesions", "change"),
    [
        (["10 20", "10 >1"], (0, 0, 0)),
        (["10 20 30", "10 >1 >1"], (10, 50, 10)),
        (["10 10 30", "- 10 >1", "- >2 >1"], (10, 50, 10)),
        (["10 20", "? >1"], None),
        (["20 10", ">1 10"], None),
        (["10 20c"], None),
    ],
)
def test_a_lesions_change_counts_what_has_merged_with_it(lesions, change):
    *_, earlier, visit = visits_of(lesions)
    for each in (*earlier.lesions.values(), *visit.lesions.values()):
        each.volume_ml = each.axial_diameter_mm
    assert visit.change_since(earlier, "Lesion 1") == change


def test_a_cavity_is_neither_a_lesions_change_nor_part_of_the_burden():
    visits = visits_of(["20 25", "10 10"])
    for each in (lesion for visit in visits for lesion in visit.lesions.values()):
        each.volume_ml, each.centre_mm = each.axial_diameter_mm, [0, 0, 0]
    visits[1].lesions["Lesion 1"].resected = True
    course = Course("p", visits, assess(visits))
    assert [row["volume_change_ml"] for row in lesion_rows(course)] == [None, None, None, 0]
    assert [visit_row(course, visits[1])[column] for column in ("lesions", "volume_ml")] == [1, 10]


def test_statuses():
    visits = assessed(["20 0 5 5", "12 12 12 12", "- 4a 6a ?", "- - 6 6"])
    assert [[lesion.status for lesion in visit.lesions.values()] for visit in visits[1:]] == [
        ["gone", "known", "equivocal new"],
        ["returned", "known", "equivocal new", "new"],
        ["known", "known", "not found", "known"],
    ]


def test_a_response_is_radiographic_unless_steroids_and_clinical_status_are_both_known():
    visits = assessed(["20 20 20 20"], steroids=[4.0, "", 2.0, 2.0], clinical_status=["", "stable", "", "stable"])
    assert [visit.assessment.basis for visit in visits[1:]] == ["radiographic", "radiographic", "overall"]


@pytest.mark.parametrize("treated_on", ["", "2024-01-01"])
def test_growth_after_radiosurgery_is_noted_as_possibly_radiation_effect(treated_on):
    visits = visits_of(["20 12 18"])
    for visit in visits:
        visit.lesions["Lesion 1"].treated_on = treated_on
    assess(visits)
    assert visits[2].assessment.response == ("pending" if treated_on else "PD")
    assert ("radiation effect" in visits[2].assessment.reason) == bool(treated_on)
    assert bool(visits[2].lesions["Lesion 1"].notes) == bool(treated_on)


@pytest.mark.parametrize(("chosen", "cause"), [([7], "not measurable"), ([1, 2, 3, 4, 5, 6], "allows 5")])
def test_targets_that_the_criteria_forbid_are_refused(chosen, cause):
    with pytest.raises(TumSamError, match=cause):
        assessed(["20"] * 6 + ["8"], chosen_targets=[[f"Lesion {number}" for number in chosen]])


@pytest.mark.parametrize(
    ("lesions", "days_apart", "best", "confirmed", "change", "progressed"),
    [
        (["20 12 10"], 28, "PR", True, -0.5, False),
        (["20 12 10"], 27, "PR", False, -0.5, False),
        (["20 12 ? 12"], 28, "PR", True, -0.4, False),
        (["20 12 20 0"], 60, "PR", False, -0.4, True),
        (["20 30 0"], 60, "PD", False, 0.5, True),
        (["20 ?"], 60, "NE", False, None, False),
    ],
)
def test_best_response_ends_at_progression(lesions, days_apart, best, confirmed, change, progressed):
    found = assess(visits_of(lesions, days_apart=days_apart))
    assert (found.response, found.confirmed, bool(found.progression_date)) == (best, confirmed, progressed)
    assert found.change == pytest.approx(change)


@pytest.mark.parametrize(
    ("is_ct", "treatment", "days_apart", "responses"),
    [
        ([0, 1, 0], [0, 1, 0], 28, "baseline NE PR"),
        ([0, 1, 0], [0, 1, 0], 29, "NE baseline PR"),
        ([1, 0, 0], [1, 0, 0], 14, "NE baseline PR"),
        ([1, 0, 0], [1, 0, 0], 15, "baseline SD PR"),
    ],
    ids=["an MR four weeks before", "an older MR", "an MR just after the CT", "a later MR"],
)
def test_a_planning_ct_is_the_baseline_only_if_no_mr_belongs_to_it(is_ct, treatment, days_apart, responses):
    visits = assessed(["20 20 12"], days_apart=days_apart, is_ct=is_ct, treatment=treatment)
    assert [visit.response for visit in visits] == responses.split()
