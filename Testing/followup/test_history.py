"""Links between visits, second looks and decisions, on contours alone."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from support.series import with_lesions
from tumsam.cohorts.visits import Visit
from tumsam.followup.course import course_of
from tumsam.followup.decisions import Decisions, Reviewer
from tumsam.followup.examination import Coverage, Examination
from tumsam.followup.findings import Finding
from tumsam.followup.history import History
from tumsam.followup.names import lasting_names
from tumsam.followup.record import COURSE, memory_of
from tumsam.followup.second_look import look_again
from tumsam.imaging import Identity, Segment
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structures import Structure

GRID = Grid((51, 51, 71), np.array([[0, 0, 1, -35], [0, 1, 0, -25], [1, 0, 0, -25], [0, 0, 0, 1.0]]))
BLOCK = GRID.image(np.full(GRID.shape, 100, np.int16))
WHOLE = Coverage(GRID, [[True, True]] * 3, GRID, np.ones(GRID.shape, bool))
DATES = [str(date(2024, 1, 1) + timedelta(60 * index)) for index in range(6)]


def findings(lesions, **about):
    """Each lesion is its place along a line, and its diameter."""
    mask = sitk.GetArrayFromImage(with_lesions(BLOCK, [((x, 0, 0), diameter) for x, diameter in lesions])[1])
    segment = Segment(
        "", 1, status="candidate" if about.get("set_aside") else "accepted" if about.get("reviewed") else "draft"
    )
    return [Finding.of(Structure.of(segment, piece), GRID) for piece in BoxedMask.around(mask).pieces()]


class Patient:
    def __init__(self, folder, *visits, automatic=(), visible=None, cts=()):
        """`visible` holds, by visit, the lesions that a second look would find."""
        self.folder, self.visits, self.automatic, self.visible = (
            folder,
            dict(enumerate(visits)),
            automatic,
            visible or {},
        )
        self.cts = cts
        memory_of(folder, "P").mkdir(parents=True)
        (folder / "P").mkdir()

    def follow(self):
        memory = memory_of(self.folder, "P")
        history = History(decisions := Decisions.read(memory), self._look)
        for index, lesions in sorted(self.visits.items()):
            reviewed = index not in self.automatic
            about = {"identity": Identity(), "is_ct": index in self.cts, "coverage": WHOLE, "grid": GRID, "notes": []}
            found = findings(lesions, reviewed=reviewed)
            visit = Visit(patient="P", date=date.fromisoformat(DATES[index]), scan=Path())
            about |= {"reviewed": reviewed, "automatic": not reviewed}
            history.add(Examination(visit=visit, digest=str(index), findings=found, **about))
        names = lasting_names(memory, list(map(history.places_of, history.lesions)))
        self.course = course_of("P", history, dict(zip(history.lesions, names, strict=True)), decisions)
        self.course.write(self.folder / "P" / COURSE)
        return [{int(name[7:]): each.status for name, each in visit.lesions.items()} for visit in self.course.visits]

    @property
    def responses(self):
        return [visit.assessment.response for visit in self.course.visits[1:]]

    @property
    def reviewer(self):
        return Reviewer(self.folder, "P", "A reviewer")

    def places(self, index):
        return {int(name[7:]): round(each.centre_mm[0]) for name, each in self.course.visits[index].lesions.items()}

    def _look(self, placed, points_mm, radius_mm, clicks):
        return next(
            (each for each in findings(self.visible.get(int(placed.scan_id), ())) if each.holds(points_mm).any()), None
        )


@pytest.mark.parametrize(
    ("visits", "last"),
    [
        ([[(0, 30)], [(5, 5)]], {1: "known"}),
        ([[(0, 6)], [(8, 6)]], {1: "known"}),
        ([[(0, 6)], [(14, 6)]], {1: "gone", 2: "new"}),
        ([[(0, 8)], [(0, 6), (-22, 16)]], {1: "known", 2: "new"}),
        ([[(0, 8)], [(0, 8), (9, 4)]], {1: "known", 2: "new"}),
        ([[(-8, 12), (8, 10)], [(-8, 20), (8, 16)]], {1: "known", 2: "merged"}),
        ([[(-8, 12), (8, 10)], [(-8, 20), (8, 16)], [(-8, 20), (8, 18)]], {1: "known", 2: "merged"}),
        ([[(-8, 12), (8, 10)], [(-8, 20), (8, 16)], [(-8, 9), (8, 11)]], {1: "known", 2: "known"}),
        ([[(0, 26)], [(-7, 8), (7, 8)], [(-7, 11), (8, 10)]], {1: "known"}),
        ([[(0, 8), (20, 6)], [(20, 6)], [(1, 5), (20, 6)]], {1: "returned", 2: "known"}),
    ],
    ids=["shrinks", "shifts", "elsewhere", "larger", "beside", "merge", "merged", "part", "split", "returns"],
)
def test_lesions_keep_their_names(tmp_path, visits, last):
    assert Patient(tmp_path, *visits).follow()[-1] == last


def test_close_lesions_that_move_together_are_not_mixed_up(tmp_path):
    patient = Patient(tmp_path, [(-10, 6), (0, 6), (10, 6)], [(-4, 6), (6, 6), (16, 6)])
    patient.follow()
    assert patient.places(1) == {name: x + 6 for name, x in patient.places(0).items()}


def test_the_pieces_of_a_lesion_add_up_without_the_gap_between_them(tmp_path):
    patient = Patient(tmp_path, [(0, 26)], [(-7, 6), (7, 6)])
    patient.follow()
    assert patient.course.visits[1].lesions["Lesion 1"].axial_diameter_mm == 14


@given(st.floats(12, 30), st.floats(4, 11), st.floats(0, 3.14))
def test_the_two_diameters_of_an_ellipse(long_mm, short_mm, angle):
    y, x = np.ogrid[-20:20:0.5, -20:20:0.5]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    mask = (np.hypot(2 * along / long_mm, 2 * across / short_mm) <= 1)[None].repeat(2, axis=0)
    finding = Finding.of(BoxedMask.around(mask), Grid(mask.shape, GRID.affine * [3, 0.5, 0.5, 1]))
    assert (finding.axial_diameter_mm, finding.perpendicular_mm) == pytest.approx((long_mm, short_mm), abs=0.9)
    assert finding.slices == 2
    (long, across), centre_mm = np.array([finding.calliper_mm, finding.across_mm]), finding.centre_mm
    along, sideways = long[1] - long[0], across[1] - across[0]
    lengths_mm = np.linalg.norm([along, sideways], axis=1)
    assert lengths_mm == pytest.approx((finding.axial_diameter_mm, finding.perpendicular_mm), abs=0.02)
    assert along @ sideways == pytest.approx(0, abs=0.5)
    for ends in (long, across):
        assert finding.holds(ends + 0.25 * (ends[::-1] - ends)).all()
        assert not finding.holds(
            ends + (ends - centre_mm) / np.linalg.norm(ends - centre_mm, axis=1)[:, None] * 2.5
        ).any()


def test_names_last_when_an_earlier_visit_is_added_and_the_first_is_removed(tmp_path):
    patient = Patient(tmp_path, [(20, 16), (0, 6)], [(0, 8), (-20, 6)], [(0, 6), (-20, 12)])
    earliest = patient.visits.pop(0)
    patient.follow()
    patient.visits[0] = earliest
    patient.follow()
    assert patient.places(2) == {1: 0, 2: -20, 3: 20}
    patient.visits = {2: patient.visits[2], 3: [(0, 6), (-20, 12), (28, 5)]}
    patient.follow()
    assert patient.places(1) == {1: 0, 2: -20, 4: 28}


def test_not_found_is_not_gone_until_a_reviewer_says_so(tmp_path):
    patient = Patient(tmp_path, [(0, 14)], [], [], automatic=(1, 2))
    assert patient.follow()[1:] == [{1: "not found"}] * 2
    assert patient.responses == ["NE", "NE"]
    assert patient.course.visits[1].lesions["Lesion 1"].volume_ml is None
    patient.reviewer.confirm(DATES[1], "Lesion 1")
    patient.follow()
    assert patient.responses == ["CR", "CR"]
    assert [visit.assessment.reviewed for visit in patient.course.visits] == [True, True, False]


def test_a_second_look_finds_a_lost_lesion_and_a_look_back_shows_that_another_is_not_new(tmp_path):
    visible = {0: [(20, 5)], 1: [(0, 8), (20, 6)]}
    patient = Patient(tmp_path, [(0, 14)], [], [(0, 8), (20, 8), (-20, 6)], automatic=(0, 1, 2), visible=visible)
    assert patient.follow() == [{1: "known", 2: "known"}] * 2 + [{1: "known", 2: "known", 3: "equivocal new"}]
    assert [each.source for each in patient.course.visits[1].lesions.values()] == ["second look", "look back"]
    assert patient.responses == ["PR", "pending"]


def test_a_lesion_that_a_look_back_finds_on_the_first_mr_may_have_been_there_at_a_planning_ct(tmp_path):
    lesions = [(0, 14), (20, 8)]
    patient = Patient(tmp_path, lesions[:1], lesions[:1], lesions, automatic=(1,), visible={1: lesions}, cts=(0,))
    patient.follow()
    assert patient.responses == ["pending", "pending"]
    assert [query.key for query in patient.course.queries] == ["unseen_before:2"]


def test_confirming_a_finding_dates_progression_from_its_first_scan_and_can_be_undone(tmp_path):
    patient = Patient(tmp_path, [(0, 14)], [(0, 14), (20, 5)], [(0, 14), (20, 8)], automatic=(1, 2))
    patient.follow()
    patient.reviewer.confirm(DATES[2], "Lesion 2")
    patient.follow()
    assert patient.responses == ["PD", "PD"]
    patient.reviewer.undo()
    patient.follow()
    assert patient.responses == ["pending", "pending"]


@pytest.mark.parametrize(("decision", "status"), [("confirm", "new"), ("reject", "rejected")])
def test_a_verdict_does_not_pass_to_another_contour_of_the_same_place(tmp_path, decision, status):
    patient = Patient(tmp_path, [], [(20, 6)], automatic=(1,))
    patient.follow()
    getattr(patient.reviewer, decision)(DATES[1], "Lesion 1")
    assert patient.follow()[1] == {1: status}
    patient.visits[1] = [(20, 16)]
    assert patient.follow()[1] == {1: "equivocal new"}


def test_a_contour_beside_a_large_lesion_is_not_taken_for_it(tmp_path):
    patient = Patient(tmp_path, [(0, 30), (20, 4)])
    patient.follow()
    visit = patient.course.visits[0]
    visit.lesions["Lesion 1"].axial_diameter_mm = 50  # long from front to back
    assert visit.lesion_at((20, 0, 0), 2) is visit.lesions["Lesion 2"]
    assert visit.lesion_at((4, 0, 0), 10) is visit.lesions["Lesion 1"]


def test_a_rejected_finding_stays_rejected_until_it_grows(tmp_path):
    patient = Patient(tmp_path, [], [(20, 6)], automatic=(1, 2, 3))
    patient.follow()
    patient.reviewer.reject(DATES[1], "Lesion 1")
    patient.visits |= {2: [(20, 6.5)], 3: [(20, 9)]}
    assert patient.follow()[1:] == [{1: "rejected"}, {1: "rejected"}, {1: "equivocal new"}]


def test_relinking_lasts_through_later_visits(tmp_path):
    patient = Patient(tmp_path, [(0, 8), (-20, 6)], [(16, 8), (-20, 6)])
    assert patient.follow()[1] == {1: "gone", 2: "known", 3: "new"}
    patient.reviewer.relink(DATES[1], "Lesion 3", "Lesion 1")
    patient.visits[2] = patient.visits[1]
    assert patient.follow()[1:] == [{1: "known", 2: "known"}] * 2
    patient.reviewer.relink(DATES[1], "Lesion 2", "Lesion 1")
    patient.follow()
    assert (patient.places(0), patient.places(2)) == ({1: 0, 2: -20}, {1: -20, 2: 16})
    patient.reviewer.relink(DATES[1], "Lesion 2", None)
    assert patient.follow()[1] == {1: "known", 2: "gone", 3: "new"}


def test_the_reviewer_changes_the_targets(tmp_path):
    patient = Patient(tmp_path, [(-15, 20), (15, 14)], [(-15, 20), (15, 6)])
    patient.follow()
    assert patient.responses == ["SD"]
    patient.reviewer.choose_targets(["Lesion 2"])
    patient.follow()
    assert patient.responses == ["PR"]


@pytest.mark.parametrize(
    ("there", "clicked", "found"),
    [
        ([((1, 0, 0), 7)], 7, True),
        ([], 7, False),
        ([((x, 0, 0), 4) for x in range(-16, 17)], 5, False),
        ([((1, 0, 0), 7)], 20, False),
    ],
    ids=["a lesion", "healed tissue", "a vessel", "a click that leaks"],
)
def test_a_second_look_invents_nothing_though_the_click_model_always_answers(brain, there, clicked, found):
    grid = Grid.of(brain)
    middle_mm = grid.corners_mm().mean(axis=0)

    def click(scan, voxel):
        offset_mm = grid.to_mm(np.array(voxel[::-1])) - middle_mm
        return sitk.GetArrayFromImage(with_lesions(brain, [(offset_mm, clicked)])[1]) != 0

    points_mm = grid.to_mm(np.argwhere(sitk.GetArrayFromImage(with_lesions(brain, [((0, 0, 0), 12)])[1])))
    seen = look_again(with_lesions(brain, there)[0], points_mm, 6, click)
    assert bool(seen and not seen.set_aside) == found
