"""A node's folder in the Worklist, and sending approved targets through it. No node runs here."""

import json
import shutil
from dataclasses import asdict

import pydicom
import pytest

from support.planning import write_radiosurgery_patient
from support.waiting import until_idle
from tumsam.imaging import identity_of, read_image
from tumsam.imaging.masks import named_segments
from tumsam.node.drafting import lesions_of
from tumsam.node.folder import NodeFolder
from tumsam.node.state import Job, Received
from TumSamSlicerLib.targets.presenter import TargetsPresenter
from TumSamSlicerLib.worklist.presenter import WorklistPresenter


@pytest.fixture
def node(tmp_path):
    (node := NodeFolder(tmp_path)).prepare(["PACS", "PLAN-1/A"])
    return node


def arrive(node):
    """An MR with two accepted lesions and a draft, and its CT."""
    write_radiosurgery_patient(node.scans)
    for name in ("mr", "ct"):
        identity = identity_of(read_image(node.scans / name))
        node.state.put(Received(name, name, "key", "- - -", identity.to_json(), 1, 0.0))
    node.state.put(Job("draft", "mr", "key", "mr", state="done"), Job("targets", "mr-ct", "key", "mr", "ct", "done"))
    (result := node.results / "mr").mkdir()
    shutil.move(node.scans / "lesions.seg.nrrd", result)
    (result / "run.json").write_text(json.dumps({"scan": "/on/the/nodes/machine/mr", "identity": asdict(identity)}))


def test_a_case_starts_at_the_margin_of_its_node_and_without_a_withdrawn_ct(node, workspace):
    worklist, targets = WorklistPresenter(workspace), TargetsPresenter(workspace)
    arrive(node)
    node.state.put(Job("targets", "mr-ct", "key", "mr", "ct", "replaced"))
    targets.choose(margin_mm=3)
    for of_node, expected in ((1.5, 1.5), (None, 3), (0, 0)):
        node.prepare(["PACS"], of_node)
        worklist.start(node.path)
        worklist.tick()
        worklist.load_planning_cts()
        targets.tick()
        assert (targets.choices.margin_mm, targets.choices.ct) == (expected, None)
    targets.choose(margin_mm=2)
    assert targets.choices.margin_mm == 2


def test_lesions_that_were_all_deleted_in_the_editor_do_not_return_in_targets_or_follow_up(node, workspace):
    arrive(node)
    (worklist := WorklistPresenter(workspace)).start(node.path)
    for holder in (workspace.review.node, workspace.review.set_aside()):
        holder.GetSegmentation().RemoveAllSegments()
    worklist.next()
    assert (lesions_of("mr", node).parent, list(named_segments(lesions_of("mr", node)))) == (node.reviews / "mr", [])
    worklist.open(worklist.cases[0])
    assert (worklist.current.done, workspace.lesions) == (True, [])


def test_only_approved_targets_are_sent_and_the_outcome_is_shown(node, workspace, scene):
    def make(**choices):
        targets.choose(**choices)
        targets.make()
        until_idle(workspace.work)

    def send():
        targets.send()
        until_idle(workspace.work)
        return sorted(node.outbox.iterdir())

    worklist, targets = WorklistPresenter(workspace), TargetsPresenter(workspace)
    worklist.start(node.path)
    assert workspace.work.notice == "The node has no drafts yet."
    arrive(node)
    worklist.next()
    worklist.tick()
    worklist.load_planning_cts()
    targets.tick()
    workspace.pick = lambda question, answers: answers.index("PLAN-1/A")
    make(drafts=True)
    targets.confirm(True)
    assert (targets.can_export, send()) == (True, [])
    make(drafts=False)
    assert send() == []  # the fusion is not confirmed
    targets.confirm(True)
    (parcel,) = send()
    registration, contours = map(pydicom.dcmread, sorted(parcel.glob("*.dcm")))
    assert [roi.ROIName for roi in contours.StructureSetROISequence] == ["GTV1", "GTV2", "GTV_total"]
    assert (registration.Modality, targets.record.is_file()) == ("REG", True)
    assert workspace.work.notice.startswith("Not sent to PLAN-1/A yet.")
    for state, words in (("failed", "Sending to PLAN-1/A failed. It refused."), ("done", "Sent to PLAN-1/A.")):
        node.state.put(Job("send", parcel.name, state=state, message="It refused."))
        worklist.follow_sending()
        assert (workspace.work.notice.endswith(words), workspace.work.failed) == (True, state == "failed")
        assert worklist.row(worklist.current)[3] == words

    shutil.move(node.results / "mr", node.replaced)  # as when a late slice has come
    assert (send(), len(list((node.path / "approved").iterdir()))) == ([parcel], 1)
    assert "arrived again" in workspace.work.notice
    targets.discard()
    node.state.put(Job("draft", "mr", "key", "mr", state="replaced"))
    worklist.start(node.path)
    assert [each.GetName() for each in workspace.logic.scans()] == ["T1"]
