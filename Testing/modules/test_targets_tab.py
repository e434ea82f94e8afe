import numpy as np
import pydicom
import pytest
import vtk

from support.bright_blocks import SCAN, TRUTH, turned
from support.planning import POSE, write_radiosurgery_patient
from support.series import read_rows
from support.waiting import until_idle
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, image_like, named_segments, read_image
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.structures import Structure
from tumsam.scene import add_segments, new_segmentation
from TumSamSlicerLib.scene.scan_identity import add_scan
from TumSamSlicerLib.scene.segments import alignment
from TumSamSlicerLib.targets.logic import target_job
from TumSamSlicerLib.targets.presenter import Showing, TargetsPresenter

_SWAP = np.diag([-1.0, -1, 1, 1])


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    return write_radiosurgery_patient(tmp_path_factory.mktemp("patient"))


@pytest.fixture
def tab(workspace, scene, patient):
    """The first lesion is accepted, the last rejected, and the one CT is offered."""
    mr, ct = (add_scan(scene, read_image(patient / name), name, patient / name) for name in ("mr", "ct"))
    node = new_segmentation(scene, "Lesions", mr)
    segments = [Segment(each.name, each.label) for each in named_segments(patient / "lesions.seg.nrrd")]
    add_segments(node, read_image(patient / "lesions.seg.nrrd"), segments)
    scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    workspace.choose_lesions(node)
    for place, status in ((0, "accepted"), (3, "rejected")):
        workspace.review.set_status(workspace.lesions[place].key, status)
    workspace.tick()
    tab = TargetsPresenter(workspace)
    tab.tick()
    assert tab.choices.ct is ct
    yield tab
    tab.discard()


def test_accepted_lesions_are_exported_only_after_the_fusion_is_confirmed(tab, workspace, scene, tmp_path):
    assert tab.summary.startswith(
        "Targets from Lesion 1. Left out: Lesion 2 (not accepted), Lesion 3 (not accepted), Lesion 4 (rejected by Dr Ém"
    )
    tab.choose(margin_mm=1.5)
    tab.make()
    until_idle(workspace.work)
    tab.tick()
    layers = scene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    assert layers.GetBackgroundVolumeID() == tab.choices.ct.GetID(), workspace.work.notice
    assert scene.GetNodeByID(layers.GetForegroundVolumeID()).GetOrigin() == pytest.approx(
        tab.choices.ct.GetOrigin(), abs=1
    )
    assert scene.GetFirstNodeByName("Targets").GetSegmentation().GetNumberOfSegments() == 2
    tab.export(tmp_path)
    assert not workspace.work.busy
    assert not list(tmp_path.iterdir())

    tab.confirm(True)
    tab.export(tmp_path)
    until_idle(workspace.work)
    written = pydicom.dcmread(tab.record.with_name("targets.rtstruct.dcm"))
    assert tab.record.parent.name.startswith(f"{written.PatientID}_")
    assert [roi.ROIName for roi in written.StructureSetROISequence] == ["GTV1", "PTV1"]
    page = tab.record.read_text(encoding="utf-8")
    for text in (
        "Checked by eye by Dr Émile | A",
        "Accepted by Dr Émile | A",
        "Lesion 4 (rejected by",
        "TumSam made this rigid registration",
    ):
        assert text in page

    workspace.review.set_status(workspace.lesions[1].key, "accepted")
    workspace.tick()
    tab.tick()
    assert not tab.can_export
    assert (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID()) == (tab.scan.GetID(), None)
    assert workspace.review.node.GetDisplayNode().GetVisibility()


def test_a_nudge_shows_at_once_and_is_exported_only_when_it_is_applied_and_its_query_answered(
    tab, workspace, scene, tmp_path
):
    def make():
        tab.make()
        until_idle(workspace.work)
        tab.tick()

    workspace.review.set_status(workspace.lesions[2].key, "accepted")
    workspace.tick()
    tab.choose(margin_mm=1)
    tab.choose_margin_of("Lesion 3", 5)
    make()
    before = [float(row["anterior_mm"]) for row in tab.preview.gtvs]
    assert [row["margin_mm"] for row in tab.preview.rows] == ["", "1.0", "", "5.0"]
    assert not tab.preview.asked
    tab.step(-1)
    assert tab.preview.gtvs[tab.target]["name"] == "GTV3"
    tab.show_as(Showing.EDGES)
    assert scene.GetFirstNodeByName("Edges of the CT").GetDisplayNode().GetVisibility()

    tab.confirm(True)
    tab.nudge((0.0, 3.0, 0.0))
    assert alignment(scene.GetFirstNodeByName("Targets"), tab.choices.ct)[:3, 3] == pytest.approx([0, -3, 0])
    tab.confirm(True)
    assert not tab.can_export
    make()
    assert [float(row["anterior_mm"]) for row in tab.preview.gtvs] == pytest.approx(np.add(before, 3), abs=0.1)
    assert alignment(scene.GetFirstNodeByName("Targets"), tab.choices.ct) == pytest.approx(np.eye(4))
    assert [(note.code, note.text[:5]) for note in tab.preview.asked] == [("local_offset", "GTV1:")]
    tab.confirm(True)
    assert not tab.can_export
    tab.answer("yes")
    tab.export(tmp_path)
    until_idle(workspace.work)
    page = tab.record.read_text(encoding="utf-8")
    assert page.count("Moved 3.0 mm anterior by Dr Émile | A") == page.count("Yes, said Dr Émile | A") == 1
    exported = [float(row["anterior_mm"]) for row in read_rows(tab.record.with_name("targets.csv"))[0:4:2]]
    assert exported == [float(row["anterior_mm"]) for row in tab.preview.gtvs]
    tab.choose_ct(None)
    assert (tab.nudge_mm, scene.GetFirstNodeByName("Edges of the CT")) == ((0, 0, 0), None)


def test_a_target_is_described_with_the_organs_round_its_own_ptv(tab, workspace, patient, tmp_path):
    ct = read_image(patient / "ct")
    everything, corner = np.ones(shape := ct.GetSize()[::-1], bool), np.zeros(shape, bool)
    corner[1:3, 1:4, 1:4] = True
    organs = [
        Structure.of(Segment(name, label, roi_type="ORGAN"), mask)
        for label, (name, mask) in enumerate((("Brain", everything), ("Lens", corner)), 1)
    ]
    write_dicom(organs, ct, patient / "ct", tmp_path / "organs.dcm", None, "rtstruct")
    workspace.review.set_status(workspace.lesions[1].key, "accepted")
    workspace.tick()
    tab.choose(add_to=tmp_path / "organs.dcm")
    tab.choose_margin_of("Lesion 2", 2)
    tab.make()
    until_idle(workspace.work)
    distances = {row["name"]: row["organ_distance_mm"] for row in tab.preview.rows}
    for place, outer in enumerate(("GTV1", "PTV2")):
        tab.look_at(place)
        assert tab.about_target.endswith(f"It lies within Brain. {outer} lies {distances[outer]} mm from Lens.")


def test_the_ct_is_offered_though_another_scans_targets_were_on_show(tab, workspace, scene):
    node, ct = workspace.review.node, tab.choices.ct
    workspace.choose_scan(other := scene.GetFirstNodeByName("T1"))
    add_segments(drawn := new_segmentation(scene, "Other", other), image_like(TRUTH == 1, SCAN), [Segment("GTV", 1)])
    workspace.choose_lesions(drawn)
    tab.tick()
    tab.choose(drafts=True)
    tab.make()
    until_idle(workspace.work)
    assert (tab.choices.ct, len(tab.preview.gtvs)) == (None, 1)
    workspace.choose_lesions(node)
    tab.tick()
    assert (tab.choices.ct, tab.preview) == (ct, None)


def test_a_decision_just_before_making_the_targets_does_not_discard_them(tab, workspace):
    tab.choose(ct=None)
    tab.make()
    until_idle(workspace.work)
    workspace.review.set_status(workspace.lesions[1].key, "accepted")
    tab.make()
    until_idle(workspace.work)
    workspace.review.locate(workspace.lesions[0].key, "left frontal")
    workspace.tick()
    tab.tick()
    assert len(tab.preview.rows) == 2


def test_drafts_that_are_moved_on_the_scan_need_new_targets(tab, workspace, scene):
    workspace.review.set_status(workspace.lesions[0].key, "draft")
    workspace.tick()
    tab.choose(ct=None, drafts=True)
    tab.make()
    until_idle(workspace.work)
    assert tab.can_export
    workspace.review.node.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    workspace.tick()
    tab.tick()
    assert not tab.can_export


def test_the_fusion_is_shown_in_the_cts_slices_and_the_views_tilt_comes_back(tab, workspace, scene):
    view, tilt = scene.AddNewNodeByClass("vtkMRMLSliceNode"), vtk.vtkTransform()
    tilt.RotateX(12)
    view.GetSliceToRAS().DeepCopy(tilt.GetMatrix())
    view.UpdateMatrices()
    tab.make()
    until_idle(workspace.work)
    tab.tick()
    assert abs(view.GetSliceToRAS().GetElement(2, 2)) == pytest.approx(1)
    tab.discard()
    assert view.GetSliceToRAS().GetData() == tilt.GetMatrix().GetData()


def test_a_registration_in_the_scene_is_taken_up_and_a_moved_ct_is_refused(tab, workspace, scene, tmp_path):
    matrix, ct = vtk.vtkMatrix4x4(), tab.choices.ct
    matrix.DeepCopy((_SWAP @ POSE @ _SWAP).ravel().tolist())
    transform = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(matrix)
    for node in (tab.scan, workspace.review.node, workspace.review.set_aside()):
        node.SetAndObserveTransformNodeID(transform.GetID())
    workspace.tick()
    tab.choose_ct(ct)
    assert tab.choices.as_aligned
    assert alignment(tab.scan, ct) == pytest.approx(POSE)
    ct.SetOrigin(np.add(ct.GetOrigin(), (0, 0, 1)))
    with pytest.raises(TumSamError, match="no longer lies where its DICOM files say"):
        target_job(workspace.review, tab.scan, tab.choices, tmp_path)


def test_an_own_margin_follows_its_lesion_and_goes_to_no_other_reviews(tab, workspace, scene):
    tab.choose_margin_of("Lesion 1", 3)
    workspace.review.rename(workspace.lesions[0].key, "Cavity")
    workspace.tick()
    tab.tick()
    assert tab.choices.margins_mm == {"Cavity": 3}
    (other := new_segmentation(scene, "Again", tab.scan)).GetSegmentation().DeepCopy(
        workspace.review.node.GetSegmentation()
    )
    workspace.choose_lesions(other)
    tab.tick()
    assert (tab.lesion_names, tab.choices.margins_mm) == (["Cavity"], {})


def test_the_export_is_what_was_shown_and_is_signed_by_those_who_checked_it(tab, workspace, tmp_path):
    workspace.review.set_status(workspace.lesions[2].key, "accepted")
    workspace.tick()
    tab.choose(margin_mm=1)
    tab.choose_margin_of("Lesion 3", 5)
    tab.nudge((0.0, 3.0, 0.0))
    tab.make()
    until_idle(workspace.work)
    tab.answer("no")
    assert tab.summary.startswith("Targets from Lesion 3. Your answer leaves out Lesion 1. Left out: Lesion 2 (not")
    workspace.reviewer = "Bo Ek"
    tab.confirm(True)
    workspace.reviewer = "Cy Oh"
    tab.export(tmp_path)
    until_idle(workspace.work)
    page = tab.record.read_text(encoding="utf-8")
    assert ("No, said Dr Émile" in page, "by eye by Bo Ek" in page, "Cy Oh" in page) == (True, True, False)


def test_an_export_with_a_target_that_was_not_shown_leaves_no_file(tab, workspace, tmp_path):
    tab.choose(ct=None, drafts=True)
    tab.make()
    until_idle(workspace.work)
    del tab.preview.rows[0]  # as if the follow-up had then recorded a treatment, which has since been taken back
    tab.export(tmp_path)
    until_idle(workspace.work)
    assert ("Make the targets again" in workspace.work.notice, list(tmp_path.iterdir())) == (True, [])
