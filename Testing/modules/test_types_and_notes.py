"""The panel chooses structures as the commands do, and a scan's notes and answers reach all that it writes."""

import csv
import json
from datetime import date

import pytest

from support.bright_blocks import SCAN, TRUTH, allow_bundles, contour, export, table
from support.physician import IN_THIRD, Physician
from support.scans import write_series
from support.waiting import until_idle
from tumsam.contouring.review import Verdicts, review
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, read_image, write_image
from tumsam.imaging.choosing import choose
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.masks import open_mask
from tumsam.imaging.segments import TISSUE
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, lesion_note
from tumsam.scene.segmentations import add_structures
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.followup.new_visit import NewVisit
from TumSamSlicerLib.followup.presenter import FollowUpPresenter
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.targets.presenter import TargetsPresenter
from TumSamSlicerLib.worklist.presenter import WorklistPresenter

QUERY = Note("other_sequence", "The header says T2 | FLAIR; <é>.", 'Is it a "T1" after contrast?')
CUT = lesion_note("cut_by_scan", "It reaches the end of the scan.")
LESION, ORGAN, OTHER = 0, 3, 4  # among the answers


def untyped(name, mask):
    return Structure.of(Segment(name, 9, terminology=TISSUE, origin="MANUAL", status=""), mask)


def write_result(folder, lesions=2):
    """A result with an open query, whose second lesion has a note of its own."""
    write_image(SCAN, folder.parent.parent / "scan.nii.gz")
    scan = read_image(folder.parent.parent / "scan.nii.gz")
    found = [Structure.of(Segment(f"Lesion {n}", n, notes=(CUT,) * (n - 1)), n == TRUTH) for n in (1, 2)][:lesions]
    write_layers(found, scan, folder / "lesions.seg.nrrd", [QUERY])
    (folder / "run.json").write_text(json.dumps({"scan": str(folder.parent.parent / "scan.nii.gz")}))
    return folder


@pytest.fixture
def result(tmp_path):
    return write_result(tmp_path / "results" / "p1")


def said(notes):
    return {note.code: (note.answer, note.signature and note.signature.by) for note in notes}


@pytest.mark.parametrize("use", ["export", "refine", "targets", "training"])
def test_a_structure_of_unknown_type_is_asked_about_once_and_never_guessed(presenter, workspace, tmp_path, use):
    node, asked = contour(presenter).node, []
    presenter.accept()
    presenter.reject()
    add_structures(node, [untyped("Tumor edema", TRUTH == 2)], Grid.of(SCAN))
    assert (table(workspace)[-1][0], presenter.state) == ("Tumor edema", 'Nothing tells the type of "Tumor edema".')
    targets, workspace.ask = TargetsPresenter(workspace), lambda _: True
    act = {
        "export": lambda: export(workspace, tmp_path / "all.csv", "csv"),
        "refine": presenter.refine,
        "targets": targets.make,
        "training": ExportPresenter(workspace).can_save_for_training,
    }[use]
    with workspace.work.reporting():
        act()
    assert (workspace.work.busy, list(tmp_path.iterdir())) == (False, [])
    assert workspace.work.notice == 'Nothing was done, because "Tumor edema" has no type yet.'
    workspace.pick = lambda question, answers: asked.append(question) or OTHER
    for _ in range(2):
        act()
        until_idle(workspace.work)
    (question,) = asked
    assert '"Tumor edema": 0.12 mL, ' in question
    assert "times as bright" in question
    assert [lesion.name for lesion in workspace.review.kept()] == ["Lesion 1"]
    assert "Tumor edema (type OTHER)" in targets.summary
    targets.discard()


def test_a_script_is_refused_what_the_panel_would_ask_and_gets_no_drafts_unless_it_asks(presenter, workspace, tmp_path):
    node, logic = contour(presenter).node, workspace.logic
    with pytest.raises(TumSamError, match="No lesion is accepted"):
        logic.export(node, tmp_path / "none.csv", "csv")
    presenter.accept()
    chosen = logic.export(node, tmp_path / "one.csv", "csv")
    assert [each.name for each in chosen.segments] == ["Lesion 1"]
    assert str(chosen.left_out[0]) == "Lesion 2 (not accepted)"
    assert len(logic.export(node, tmp_path / "two.csv", "csv", drafts=True).segments) == 2
    add_structures(node, [untyped("Helmet", TRUTH == 3)], Grid.of(SCAN))
    with pytest.raises(TumSamError, match=r'"Helmet": .* mL, .* times as bright'):
        logic.refine(workspace.scan, node)


def test_accepting_a_structure_of_unknown_type_asks_first(presenter, workspace):
    add_structures(contour(presenter).node, [untyped("A", TRUTH == 3), untyped("B", TRUTH == 2)], Grid.of(SCAN))
    for name, answer, expected in (("A", LESION, ("GTV", "accepted")), ("B", ORGAN, ("ORGAN", "draft"))):
        key = next(lesion.key for lesion in workspace.review.lesions() if lesion.name == name)
        workspace.select(key)
        workspace.pick = lambda *_, answer=answer: answer
        presenter.accept()
        assert (workspace.review.lesion(key).type, workspace.review.lesion(key).status) == expected


def test_a_visits_file_is_asked_about_too(workspace, tmp_path):
    structures = [untyped(name, label == TRUTH) for label, name in enumerate(("Met 1", "new L frontal", "cyst"), 1)]
    write_layers([each.described(label=n) for n, each in enumerate(structures, 1)], SCAN, tmp_path / "a.seg.nrrd")
    follow, workspace.pick = FollowUpPresenter(workspace), lambda question, _: OTHER if "cyst" in question else LESION
    follow.add_visit(NewVisit("P", date(2024, 1, 5), workspace.scan, tmp_path / "a.seg.nrrd"), tmp_path / "visits.csv")
    until_idle(workspace.work)
    assert sorted(each.contour_name for each in follow.visit.lesions.values()) == ["Met 1", "new L frontal"]
    assert "cyst" in " ".join(map(str, follow.visit.notes))


@pytest.mark.parametrize("knows_its_scan", [True, False])  # as a segmentation from Add Data does not
@pytest.mark.parametrize("name", ["PTV1", "GTV_total"])
def test_a_lesion_cannot_be_rejected_while_it_lives_on_in_a_target(presenter, workspace, name, knows_its_scan):
    add_structures(node := contour(presenter).node, [untyped(name, TRUTH > 0)], Grid.of(SCAN))
    if not knows_its_scan:
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), None)
    presenter.reject()
    assert f'"Lesion 1" is also part of "{name}"' in workspace.work.notice
    assert ("Lesion 1", "draft") in table(workspace)


@pytest.mark.parametrize("route", ["worklist", "add data"])
def test_what_the_command_decided_loads_with_its_decisions(workspace, scene, result, route):
    verdicts = Verdicts(reviewer="Ann", accept=["2"], reject=["1"], answers={"other_sequence": "yes"})
    if route == "worklist":
        review(result, verdicts)
        WorklistPresenter(workspace).start(result.parent)
    else:  # where the rejected lesion stays in the same file
        review(file := (result / "lesions.seg.nrrd").rename(result.parent / "own.seg.nrrd"), verdicts)
        node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        node.AddDefaultStorageNode(str(file))
        assert node.GetStorageNode().ReadData(node)
        workspace.choose_lesions(node)
    assert [(each.status, each.reviewed_by) for each in workspace.lesions] == [("rejected", "Ann"), ("accepted", "Ann")]
    assert workspace.review.node.GetSegmentation().GetNumberOfSegments() == 1
    assert said(workspace.notes) == {"other_sequence": ("yes", "Ann")}


def test_notes_and_answers_reach_the_scene_the_worklist_and_every_export(presenter, workspace, scene, result, tmp_path):
    write_series(SCAN, tmp_path / "dicom")
    allow_bundles(scene, tmp_path)
    (worklist := WorklistPresenter(workspace)).start(result.parent)
    assert presenter.notes == [QUERY]
    presenter.accept()
    assert set(presenter.notes) == {QUERY, CUT}
    presenter.accept()
    (targets := TargetsPresenter(workspace)).make()
    until_idle(workspace.work)
    assert (targets.preview, workspace.work.notice.endswith("Answer it under Review.")) == (None, True)
    Physician(workspace).click(Tool.CLICK, IN_THIRD)
    presenter.accept()
    presenter.answer("other_sequence", "yes")
    answered = ("yes", workspace.reviewer)

    def check(lesions):
        assert [said(each.notes)["other_sequence"] for each in lesions] == [answered] * 3
        assert ["cut_by_scan" in said(each.notes) for each in lesions] == [False, True, False]

    worklist.open(worklist.cases[0])
    check(workspace.lesions)
    check(open_mask(worklist.cases[0].saved / "lesions.seg.nrrd").segments)
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    workspace.tick()
    check(workspace.lesions)
    for format in ("rtstruct", "seg"):
        export(workspace, tmp_path / f"{format}.dcm", format, tmp_path / "dicom", drafts=False)
        written = choose(tmp_path / f"{format}.dcm", read_image(tmp_path / "dicom"), Selection(want=Want.LESIONS))
        check(written.segments)
        assert {each.review() for each in written.segments} == {each.review() for each in workspace.lesions}
    export(workspace, tmp_path / "all.csv", "csv")
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text(encoding="utf-8").splitlines()))
    assert {"other_sequence", "cut_by_scan"} <= set(rows[1]["notes"].split())
    case = workspace.logic.save_for_training(workspace.scan, workspace.review.node, tmp_path / "training", "p1")
    stored = map(Note.from_stored, json.loads((case / "review.json").read_bytes())["notes"])
    assert said(stored)["other_sequence"] == answered
    targets.make()
    until_idle(workspace.work)
    assert "GTV2: It reaches the end of the scan." in workspace.work.notice
    targets.discard()
    presenter.refine()
    until_idle(workspace.work)
    check(workspace.lesions)


def test_an_answer_is_kept_for_a_scan_without_lesions(presenter, workspace, scene, tmp_path):
    cohort = write_result(tmp_path / "results" / "p1", lesions=0).parent
    (worklist := WorklistPresenter(workspace)).start(cohort)
    presenter.answer("other_sequence", "no")
    worklist.tick()
    scene.Clear(False)
    WorklistPresenter(workspace).start(cohort)
    assert said(presenter.notes) == {"other_sequence": ("no", workspace.reviewer)}


def test_the_tags_of_release_0_3_keep_their_meaning(presenter, workspace):
    contour(presenter)
    first, second = (workspace.review.segment(lesion.key) for lesion in workspace.lesions[:2])
    for segment, centre in ((first, [8.0, 7.0, 4.0]), (second, [0.0, 0.0, 0.0])):
        segment.SetTag("TumSam.Status", "accepted")
        segment.SetTag("TumSam.Review", json.dumps({"by": "Ann", "at": "2026-01-01T10:00:00", "centre": centre}))
    first.SetName("Segment_1")
    for tag in ("TumSam.Type", "TumSam.Confidence"):
        first.RemoveTag(tag)
    found = {each.name: (each.type, each.status, each.reviewed_by) for each in workspace.review.kept()}
    assert found == {"Segment_1": ("GTV", "accepted", "Ann"), "Lesion 2": ("GTV", "draft", "")}
