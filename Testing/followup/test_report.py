"""The tumour board's report and the difference image, on generated visits."""

import re
from datetime import date, timedelta

import numpy as np
import pytest
import SimpleITK as sitk

from support.heads import placed, random_pose
from support.series import with_lesions, write_table, write_visit
from support.small_brain import small_brain
from tumsam.followup import examiner
from tumsam.followup.brain_map import brain_views
from tumsam.followup.difference import NO_CHANGE, Difference
from tumsam.followup.record import BestResponse, Course, Sighting, TimePoint, course_in
from tumsam.followup.run import follow
from tumsam.imaging import image_like
from tumsam.imaging.space.geometry import Grid

OLD, NEW = (-12, -10, -6), (10, 12, 10)


def test_the_difference_shows_what_changed_and_neither_gain_nor_shading_nor_pose():
    brain = small_brain(lesions=())[0]
    brain.SetSpacing([2.5 * mm for mm in brain.GetSpacing()])  # life size, since shading varies only over centimetres
    pose = random_pose(np.random.default_rng(0), brain)
    (earlier, gone), (current, new) = with_lesions(brain, [(OLD, 16)]), with_lesions(brain, [(NEW, 8)])
    voxels = sitk.GetArrayFromImage(current)
    current = image_like(3 * voxels * np.linspace(0.85, 1.15, voxels.shape[2]), current)
    difference = Difference(current, placed(earlier[:, :, 5:], pose), np.linalg.inv(pose))
    change, (gone, new) = difference.change(Grid.of(current)), (sitk.GetArrayFromImage(m) > 0 for m in (gone, new))
    assert (np.median(change[new]), np.median(change[gone])) == pytest.approx((0.9, -0.9), abs=0.2)
    assert np.nanpercentile(np.abs(change[(voxels > 0) & ~new & ~gone]), 90) < 0.06  # 0.14 if the shading were left

    # What the earlier scan does not show must not pass for unchanged.
    greys = sitk.GetArrayFromImage(difference.image(Grid.of(current)))
    assert np.isnan(change[:4]).all()
    assert np.abs(greys[:4].astype(int) - NO_CHANGE).min() > 20


def test_the_map_has_the_patients_left_on_the_right_and_the_top_on_top():
    lesion, to_template = Sighting(centre_mm=[20, -40, 30]), np.eye(4)
    to_template[0, 3] = 5
    visit = TimePoint(date="2024-01-05", lesions={"Lesion 1": lesion}, to_first=np.eye(4).tolist())
    views = brain_views(Course("P", [visit], BestResponse("NE"), "", to_template.tolist()), {"Lesion 1": visit})
    places = [(view.name, view.sides, view.lesions_mm["Lesion 1"]) for view in views]
    assert places == [("Axial", "RL", (25, -40)), ("Coronal", "RL", (25, -30)), ("Sagittal", "AP", (-40, -30))]


def test_queries_come_first_a_draft_is_marked_and_a_name_stays_text(tmp_path):
    brain, rng, name = small_brain(lesions=())[0], np.random.default_rng(0), '"}</style><i>Zoë'
    first = write_visit(tmp_path, "first", brain, [(OLD, 20)], random_pose(rng, brain))
    second = write_visit(tmp_path, "second", brain, [(OLD, 12), (NEW, 7)], random_pose(rng, brain))
    rows = [
        {"patient": name, "date": "2024-01-05", **first, "treated": "yes"},
        {"patient": name, "date": "2024-03-08", **second, "reviewed": "no"},
    ]
    follow(write_table(tmp_path / "visits.csv", rows), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    assert "&lt;i&gt;Zoë" in page
    queries, rest = page.split('<div class="cards">')
    assert "Is it a metastasis?" in queries
    assert re.findall(r'alt="(Lesion 2 on [\d-]+)"', queries) == ["Lesion 2 on 2024-01-05", "Lesion 2 on 2024-03-08"]
    assert "The change in Lesion 2" in queries
    tiles = re.findall(r'class="card"><strong>(.*?)<', rest)
    assert tiles == ["pending (draft): PR or PD", "pending (draft): PR or PD", "pending (draft)"]
    assert "<strong>Radiation</strong>: Lesion 1." in rest
    assert re.search(r'href="#shrinking"/></svg> Lesion 1.*href="#new"/></svg> Lesion 2', rest, re.DOTALL)


def test_after_a_second_baseline_the_cards_name_it_and_the_progression_before_it(tmp_path):
    brain, rng, rows = small_brain(lesions=())[0], np.random.default_rng(0), []
    for month, size_mm in {1: 12, 3: 20, 4: 21, 6: 12}.items():
        files = write_visit(tmp_path, month, brain, [(OLD, size_mm)], random_pose(rng, brain))
        rows.append({"patient": "P", "date": date(2024, month, 5), "baseline": "yes" * (month == 4), **files})
    follow(write_table(tmp_path / "visits.csv", rows), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert re.findall(r'class="card"><strong>(.*?)</strong>(.*?)<', page)[1:] == [
        ("PR, not confirmed", "best response since the baseline of 2024-04-05"),
        ("None", "first progression since the baseline of 2024-04-05."),
    ]
    assert "Before it: PD on 2024-03-05" in page
    trends = [visit.lesions["Lesion 1"].trend for visit in course_in(tmp_path / "out", "P").visits]
    assert trends == ["unknown", "growing", "unknown", "shrinking"]


def test_a_long_course_shows_the_visits_that_decide_and_a_new_visit_reads_two_scans(tmp_path, monkeypatch):
    brain, rng, rows = small_brain(lesions=())[0], np.random.default_rng(0), []
    for index, size_mm in enumerate((20, 16, 11, 13, 13, 14, 14)):
        files = write_visit(tmp_path, index, brain, [(OLD, size_mm)], random_pose(rng, brain))
        rows.append({"patient": "P", "date": date(2020, 1, 1) + timedelta(60 * index), **files})
    follow(write_table(tmp_path / "visits.csv", rows[:-1]), tmp_path / "out")
    read, real = [], examiner.Scan.read
    monkeypatch.setattr(examiner.Scan, "read", lambda path, *rest: read.append(path.name) or real(path, *rest))
    follow(write_table(tmp_path / "visits.csv", rows), tmp_path / "out")
    assert sorted(read) == ["5-scan.nii.gz", "6-scan.nii.gz"]
    lesions = (tmp_path / "out/report.html").read_text(encoding="utf-8").split("<h2>Lesions")[1]
    assert re.findall(r'alt="Lesion 1 on ([\d-]+)"', lesions) == [str(rows[at]["date"]) for at in (0, 2, 5, 6)]
