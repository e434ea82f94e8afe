"""When a response is pending, how long an answer lasts, and which input is doubted."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from support.rano_cases import visits_of
from support.scans import write_series
from support.series import read_rows, write_table
from support.worked_courses import SRS, Worked, write_course
from tumsam.followup import examiner
from tumsam.followup.queries import assess
from tumsam.followup.record import Query, course_in
from tumsam.followup.terms import JUDGEMENTS
from tumsam.imaging.space.registration import Registration
from tumsam.notes import Signature

FIRST, LATER = ("20", "12", "7", "4"), ("30", "20", "13", "12a", "8", "3", "3a", "0", "0", "?", "out")


@st.composite
def courses(draw):
    count, lesions = draw(st.integers(2, 4)), []
    for number in range(draw(st.integers(1, 3))):
        unseen = draw(st.integers(0, count - 1)) if number else 0
        first = draw(st.sampled_from(("3", "8a", "9u", "9") if unseen else FIRST))
        lesions.append(
            " ".join(["-"] * unseen + [first] + [draw(st.sampled_from(LATER)) for _ in range(count - unseen - 1)])
        )
    visits = visits_of(lesions, immunotherapy=[draw(st.integers(0, 3)) == 0] * count)
    for name in visits[0].lesions:
        treated_on = visits[0].date * draw(st.booleans())
        for visit in visits:
            visit.lesions[name].treated_on = treated_on
    for visit in draw(st.lists(st.sampled_from(visits), max_size=2, unique_by=lambda each: each.name)):
        visit.queries = [Query("date_doubtful", "In doubt.", "Is it right?", visit=visit.name)]
    return visits


def outcomes(visits, answers):
    """Answer whatever is asked in both ways, until nothing is open, and yield each course that results."""

    def answered(query, _):
        answer = answers.get((query.visit, query.key))
        return query.answered(answer, Signature("Bo")) if answer else query

    best = assess(course := deepcopy(visits), answered)
    if asked := next((each for visit in course for each in visit.queries if each.is_open), None):
        for answer in ("yes", "no"):
            yield from outcomes(visits, answers | {(asked.visit, asked.key): answer})
    else:
        yield [visit.response for visit in course], best


@settings(max_examples=300, phases=[Phase.generate])
@given(courses())
@example(visits_of(["12 0 12a 0", "12 30 0 13"], immunotherapy=[True] * 4))
@example(visits_of(["20 0 12a out", "20 8 0 12a"]))
def test_a_response_is_pending_exactly_when_answers_can_change_it(visits):
    ends = list(outcomes(visits, {}))
    best = assess(visits)
    for index, visit in enumerate(visits):
        possible = {responses[index] for responses, _ in ends}
        assert "pending" not in possible
        if visit.response != "baseline":
            assert visit.response == (possible.pop() if len(possible) == 1 else "pending")
        assert bool(visit.assessment.waits_for) == (visit.response == "pending")
    for name in ("response", "progression_date"):
        possible = {getattr(each, name) for _, each in ends}
        assert getattr(best, name) == (possible.pop() if len(possible) == 1 else "pending")
    assert not best.confirmed or all(each.confirmed for _, each in ends)


@settings(max_examples=100)
@given(courses())
def test_the_order_of_lesions_changes_no_response(visits):
    others = [replace(visit, lesions=dict(reversed(visit.lesions.items()))) for visit in deepcopy(visits)]
    assert assess(visits) == assess(others)
    assert [visit.response for visit in visits] == [visit.response for visit in others]


def test_with_too_many_scans_in_doubt_no_response_is_given():
    visits = visits_of(["20 " + "12 " * 7])
    for visit in visits[2:]:
        visit.queries = [Query("date_doubtful", "In doubt.", "Is it right?", visit=visit.name)]
    assert assess(visits).response == "pending"
    assert {visit.response for visit in visits[2:]} == {"pending"}


@pytest.fixture
def follow(quickly, command, tmp_path):
    def run(lesions=None, columns=None):
        if lesions:
            write_course(tmp_path, Worked("", "", lesions, "", "", columns or {}))
        done = command("follow", "visits.csv", "-o", "out", "--overwrite")
        return done.err if done.status else course_in(Path("out"), "P")

    return run


@pytest.fixture
def answer(command):
    return lambda text, by="Bo Ek": command(
        "review", "out", "--reviewer", by, "--visit", "2004-03-05", "--answer", text
    )


@pytest.mark.parametrize(
    ("changed", "response"), [("20 26 19", "SD"), ("20 31", "pending"), ("15 26", "pending")], ids=str
)
def test_an_answer_lasts_as_long_as_its_evidence(follow, answer, changed, response):
    follow(["20 26"], SRS)
    answer("treatment_effect=yes")
    visit = follow([changed], SRS).visits[1]
    assert (visit.response, visit.queries[0].is_open) == (response, response == "pending")
    assert follow(["20 26"], SRS).visits[1].queries[0].signature.by == "Bo Ek"


@pytest.mark.parametrize(("later", "responses"), [("2", ["pending", "pending"]), ("7", ["PD", "PD"])])
def test_a_speck_that_was_called_no_metastasis_must_grow_to_overturn_that(follow, answer, later, responses):
    follow(["20 12", "- 2"])
    answer("new_lesion=no")
    assert [visit.response for visit in follow(["20 12 11", f"- 2 {later}"]).visits[1:]] == responses


@pytest.mark.parametrize(
    ("target", "looked_at", "labels"),
    [
        ("20 12 11", True, ["PR", "PR"]),
        ("20 12a 11", True, ["PR (draft)", "PR (draft)"]),
        ("20 0 0", False, ["CR", "CR (draft)"]),
    ],
)
def test_a_contour_that_was_called_no_metastasis_makes_no_draft(target, looked_at, labels):
    visits = visits_of([target, "- 6a ?"], reviewed=[True, False, looked_at])
    assess(visits, lambda query, _: query.answered("no", Signature("Bo")))
    assert [visit.assessment.label for visit in visits[1:]] == labels


@pytest.mark.parametrize(
    ("lesions", "answers", "responses"),
    [
        (["20 0 7 ?"], {"treatment_effect": "yes"}, "CR PR NE"),
        (["20 0 7 out"], {"treatment_effect": "no"}, "CR PD PD"),
        (["20 0 0", "- 9u ?"], {"unseen_before": "no"}, "PR PR"),
        (["20 0 0", "- 9u out"], {"unseen_before": "no"}, "PR PR"),
        (["20 0 16a", "6 6 6"], {"new_lesion": "no"}, "PR PR"),
        (["20 0 6a 0", "20 15 10 15"], {"new_lesion": "no", "treatment_effect": "no"}, "PR PR PD"),
        (["20 0 6a 0", "20 15 10 15"], {"new_lesion": "yes", "treatment_effect": "no"}, "PR PR PR"),
    ],
    ids=[
        "treatment effect that is then not found",
        "a relapse that is then outside the scan",
        "no CR while an older lesion is not found",
        "nor while it is outside the scan",
        "no metastasis is not in the sum",
        "nor in the nadir",
        "but a metastasis is",
    ],
)
def test_an_answer_on_a_treated_patient_holds_in_all_that_follows_from_it(lesions, answers, responses):
    visits = visits_of(lesions)
    for visit in visits:
        visit.lesions["Lesion 1"].treated_on = visits[0].date
    assess(visits, lambda query, _: query.answered(answers.get(query.code, ""), Signature("Bo")))
    assert [visit.response for visit in visits[1:]] == responses.split()


def test_to_accept_all_contours_does_not_overrule_that_one_is_no_metastasis(follow, command):
    def review(*decisions):
        done = command("review", "out", "--reviewer", "Bo Ek", "--visit", "2004-03-05", *decisions)
        return done.err if done.status else course_in(Path("out"), "P").visits[1].assessment.label

    follow(["20 10", "- 9"], {"reviewed": "- no"})
    assert "only one of the two" in review("--accept", "2", "--answer", "new_lesion=no")
    assert review("--accept", "*", "--answer", "new_lesion=no") == "PR"
    assert review("--accept", "*") == "PR"
    assert review("--accept", "2") == "PD"


def test_a_review_does_not_show_the_old_response_if_its_patient_fails_within_a_cohort(follow, command):
    follow(["20 12"], {"targets": "1 -"})
    rows = read_rows(Path("visits.csv"))
    write_table(Path("visits.csv"), [*rows, *(row | {"patient": "Q"} for row in rows)])
    follow()
    done = command("review", "out", "--reviewer", "Bo Ek", "--patient", "P", "--visit", "2004-01-05", "--reject", "1")
    assert done.status
    assert "Lesion 1 cannot be a target" in done.err


@pytest.mark.parametrize(
    ("new", "response", "progression"),
    [("- - 8 0", "PD", "2024-04-30"), ("- - 8u 0", "pending", "pending"), ("- 7 8 0", "NE", "2024-03-01")],
)
def test_a_new_lesion_that_only_a_planning_ct_shows_is_progression(new, response, progression):
    best = assess(visits := visits_of(["20 12 out 0", new], is_ct=[0, 0, 1, 0]))
    assert (visits[2].response, best.progression_date, best.confirmed) == (response, progression, False)
    assert visits[2].is_assessed == (response != "NE")


def test_a_lesion_that_only_the_planning_ct_contours_is_compared_with_that():
    assess(visits := visits_of(["20 20 10", "- 8 25"], days_apart=20, is_ct=[0, 1, 0]))
    assert (visits[2].response, visits[2].queries[0].code) == ("pending", "unequivocal_growth")


def test_an_answer_needs_a_name_and_one_query(follow, answer):
    follow(["15 22", "14 21"], SRS)
    assert "--reviewer" in answer("treatment_effect:1=yes", by="").err
    assert "treatment_effect:1, treatment_effect:2" in answer("treatment_effect=yes").err
    assert 'no query "new_lesion"' in answer("new_lesion=yes").err
    assert all(query.is_open for query in follow().queries)


def test_a_judgement_does_not_reach_the_contours_and_hold_back_targets(follow):
    follow(["20 26"], SRS)
    header = Path("out/P/2004-03-05.seg.nrrd").read_bytes().decode(errors="replace")
    assert "radiation_effect" in header
    assert not any(question in header for question in JUDGEMENTS.values())


def test_a_draft_is_marked_in_the_best_response_too(follow):
    course = follow(["20 12 11"], {"reviewed": "no - -"})
    assert course.best.label == "PR, confirmed (draft)"
    assert [visit.assessment.label for visit in course.visits] == ["baseline (draft)", "PR (draft)", "PR (draft)"]


def test_a_complete_response_after_a_confirmed_partial_one_awaits_its_own_confirmation(follow):
    follow(["20 12 11 -"])
    assert read_rows(Path("out/patients.csv"))[0]["awaiting_confirmation"] == "CR"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"day": "0 90000"}, "lies in the future"),
        ({"surgery": "- yes"}, "which lesions were resected"),
        ({"surgery": "- 1"}, "which lesions were resected"),
        ({"resected": "0 1"}, "which lesions were resected"),
        ({"resected": "- 3"}, "no such lesion"),
        ({"targets": "- 2"}, "would not be used"),
        ({"Checkpoint inhibitor": "- yes"}, "name that column 'immunotherapy'"),
    ],
)
def test_what_cannot_be_right_is_refused(follow, columns, cause):
    assert cause in follow(["20 12"], columns)


def test_a_course_that_anonymisation_has_moved_into_the_future_is_followed(follow):
    assert follow(["20 12"], {"day": "90000 90060"}).best.response == "PR"


def test_a_mask_of_the_whole_brain_is_refused(follow):
    follow(["20 12"])
    sitk.WriteImage(sitk.ReadImage("scan1.nii") > 0, "mask1.nii")
    assert "too large for a lesion" in follow()


@pytest.mark.parametrize(("lesion", "response"), [("20 30", "pending"), ("20 20", "SD")])
def test_a_copied_mask_is_doubted_unless_the_scans_bear_it_out(follow, lesion, response):
    follow([lesion])
    Path("mask1.nii").write_bytes(Path("mask0.nii").read_bytes())
    assert follow().visits[1].response == response


def as_dicom(*headers):
    rows = read_rows(Path("visits.csv"))
    for index, (row, header) in enumerate(zip(rows, headers, strict=True)):
        row["scan"] = write_series(sitk.Cast(sitk.ReadImage(row["scan"]), sitk.sitkUInt16), Path(str(index)), **header)
    write_table(Path("visits.csv"), rows)


@pytest.mark.parametrize(
    ("stated", "treated", "doubted"),
    [
        (("20040105", "20040305"), "- -", []),
        (("20040105", "20040503"), "- -", ["2004-03-05"]),
        (("20031229", "20040305"), "yes -", []),
        (("20031229", "20040305"), "- -", ["2004-01-05"]),
        (("19040105", "19040305"), "- -", []),
    ],
    ids=["the same", "day and month swapped", "treated a week later", "a week later", "all shifted alike"],
)
def test_a_date_that_differs_from_the_headers_is_a_query(follow, stated, treated, doubted):
    follow(["20 12"], {"treated": treated})
    as_dicom(*({"StudyDate": day} for day in stated))
    assert [query.visit for query in follow().queries if query.code == "date_doubtful"] == doubted


@pytest.mark.parametrize(("series", "response"), [("T1 SE post", "PR"), ("T2 FLAIR", "pending")])
def test_a_changed_sequence_is_noted_and_another_contrast_is_a_query(follow, series, response):
    follow(["20 12"])
    as_dicom({"SeriesDescription": "MPRAGE post", "StudyDate": ""}, {"SeriesDescription": series, "StudyDate": ""})
    visit = follow().visits[1]
    assert visit.response == response
    assert any(f'from "MPRAGE post" to "{series}"' in each.text for each in visit.notes)


@pytest.mark.parametrize(("lesions", "response"), [(["20 12"], "PR"), (["20 12", "- 8"], "pending")])
def test_after_a_poor_registration_a_lesion_may_only_seem_new(follow, monkeypatch, lesions, response):
    monkeypatch.setattr(examiner, "register", lambda *_: Registration(np.eye(4), 0.45, 1.0))
    visit = follow(lesions).visits[1]
    assert (visit.response, "poor_registration" in [note.code for note in visit.notes]) == (response, True)


def test_after_a_poor_registration_a_lesion_may_only_seem_gone(follow, answer, monkeypatch):
    monkeypatch.setattr(examiner, "register", lambda *_: Registration(np.eye(4), 0.45, 1.0))
    follow(["20 -", "- 20"])
    answer("unseen_before=no")
    assert follow().visits[1].response == "pending"
    answer("poor_registration=yes")
    assert follow().visits[1].response == "PR"


def test_each_lesion_has_its_trend_and_the_course_its_treatments(follow):
    columns = {"treated": "yes -", "resected": "- 5", "immunotherapy": "- yes"}
    course = follow(["20 12", "18 17", "14 19", "12 -", "11 -", "- 8"], columns)
    trends = [lesion.trend for lesion in course.visits[1].lesions.values()]
    assert trends == ["shrinking", "stable", "growing", "gone", "gone", "new"]
    kinds = [(each.kind, len(each.lesions)) for each in course.treatments]
    assert kinds == [("radiation", 5), ("resection", 1), ("immunotherapy", 0)]
