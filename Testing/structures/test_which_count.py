"""One table of files against every consumer of contours."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from support.clinic_files import (
    ANN,
    ENDINGS,
    LABEL_ENDINGS,
    PLACES,
    SHAPE,
    as_another_program_saves,
    foreign,
    lesion,
    places_in,
    write_mask,
)
from support.scans import voxels, write_series
from tumsam import TumSamError, read_mask
from tumsam.cohorts import Case
from tumsam.cohorts.columns import Parts
from tumsam.cohorts.consensus import consensus_of_files
from tumsam.cohorts.visits import Visit
from tumsam.contouring.given import GivenMask
from tumsam.evaluation import EvaluationOptions, Source
from tumsam.evaluation.case_masks import read_case
from tumsam.followup.given import read_findings
from tumsam.imaging import Segment, image_like, named_segments, write_image
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.conversion import Conversion, convert
from tumsam.imaging.masks import open_mask
from tumsam.imaging.selection import Selection
from tumsam.imaging.unclear import UnclearStructures
from tumsam.notes import Note, lesion_note
from tumsam.progress import silent
from tumsam.training.data.labelled import LesionChoice, read_labelled
from tumsam.treatment import TargetOptions
from tumsam.treatment.job import prepare_targets

SCAN = Path("scan")
ASKS = "asks"


def whole(masks):
    return BoxedMask.union(masks).whole(SHAPE)


def targets(path, scan, **options):
    made = prepare_targets(path, SCAN, TargetOptions(**options), silent).targets
    return whole(each.structure(1) for each in made)


def followed(path, scan, reviewed=(True, False)):
    findings = read_findings(Visit(patient="P", date=None, scan=SCAN, mask=path), scan).findings
    return whole(
        each for each in findings if each.segment.status not in ("rejected", "candidate") and each.reviewed in reviewed
    )


def refined(path, scan):
    contours = GivenMask(path).read(scan)[0]
    return voxels(contours) if isinstance(contours, sitk.Image) else whole(contours)


def evaluated(path, scan):
    case = read_case({"scan": SCAN, "A": path}, Parts(), [Source("A", path)], [], EvaluationOptions())
    return case.masks["A"].array()


def agreed(path, scan):
    (twin := path.with_name(f"twin-{path.name}")).write_bytes(path.read_bytes())
    return consensus_of_files([path, twin], scan, Selection()).consensus.mask


def converted(path, scan, name="out.seg.nrrd", **options):
    return whole(convert(Conversion(path, Path(name), SCAN, overwrite=True, **options)).structures)


# Those that want accepted lesions, any lesions, one mask of any one kind, and every kind of structure.
CONSUMERS = (
    {"targets": targets, "reviewed in follow": lambda path, scan: followed(path, scan, [True])},
    {
        "targets with drafts": lambda path, scan: targets(path, scan, drafts=True),
        "follow": followed,
        "refine": refined,
        "train": lambda path, scan: voxels(
            read_labelled(Case("c", "p", {"scan": SCAN, "mask": path}), LesionChoice())[1]
        ),
    },
    {
        "read_mask": lambda path, scan: voxels(read_mask(path, scan)),
        "evaluate": evaluated,
        "consensus": agreed,
        "convert to labels": lambda path, scan: converted(path, scan, "out.nii.gz"),
    },
    {
        "convert to segments": converted,
        "convert to RTSTRUCT": lambda path, scan: converted(path, scan, "out.dcm", format="rtstruct"),
        "convert to SEG": lambda path, scan: converted(path, scan, "out.dcm", format="seg"),
    },
)
EVERY_STATUS = [lesion(1, "accepted"), lesion(2, "draft"), lesion(3, "rejected"), lesion(4, "candidate")]
# The structures of a file, and the places that each of the four groups of consumers takes.
TABLE = {
    "every status": (EVERY_STATUS, {1}, {1, 2}, {1, 2}, {1, 2}),
    "no status": ([foreign("Met 1", 1), foreign("Metastase 2 links", 2)], {1, 2}, {1, 2}, {1, 2}, {1, 2}),
    "a plan": ([foreign("GTV", 1), foreign("PTV", 2), foreign("Tronc cérébral", 3)], {1}, {1}, ASKS, {1, 2, 3}),
    "a stated type": ([foreign("転移1", 1), foreign("new", 2, roi_type="GTV")], {1, 2}, {1, 2}, {1, 2}, {1, 2}),
    "a plain name": ([foreign("Met 1", 1), foreign("new L frontal", 2)], ASKS, ASKS, ASKS, {1, 2}),
    "oedema": ([foreign("Peritumoral edema", 1), foreign("Tumor", 2)], ASKS, ASKS, ASKS, {1, 2}),
    "oedema alone": ([foreign("Tumorödem", 1)], ASKS, ASKS, {1}, {1}),
    "organs alone": ([foreign("Hirnstamm", 1), foreign("L frontal", 2, roi_type="ORGAN")], ASKS, ASKS, ASKS, {1, 2}),
    "one added in Slicer": ([lesion(1, "accepted"), foreign("Segment_2", 2)], {1, 2}, {1, 2}, {1, 2}, {1, 2}),
    "another kind beside a rejected one": ([lesion(1, "rejected"), foreign("Ventricle", 2)], ASKS, ASKS, ASKS, {2}),
}


def outcome(consumer, path, scan):
    try:
        return places_in(consumer(path, scan))
    except UnclearStructures:
        return ASKS


@pytest.mark.parametrize(
    ("row", "format"),
    [*((row, format) for row in TABLE for format in ENDINGS), *(("every status", each) for each in LABEL_ENDINGS)],
)
def test_every_consumer_takes_the_same_structures(scan, tmp_path, row, format):
    segments, *expected = TABLE[row]
    path = write_mask(tmp_path, scan, segments, format)
    found = {name: outcome(consumer, path, scan) for group in CONSUMERS for name, consumer in group.items()}
    assert found == {name: places for group, places in zip(CONSUMERS, expected, strict=True) for name in group}


@pytest.mark.parametrize("format", [*ENDINGS, *LABEL_ENDINGS])
def test_status_type_origin_decision_and_notes_survive_every_format(scan, tmp_path, format):
    own, query = (
        lesion_note("uncertain", "Ödem | 腫瘍\\"),
        Note("sides_unknown", "Sides?", "Checked?").answered("no", ANN),
    )
    written = [*EVERY_STATUS[:3], foreign("Wax", 4, roi_type="BOLUS", notes=(own,))]
    file = open_mask(write_mask(tmp_path, scan, written, format, notes=[query]))

    def facts(segment):
        return segment.status, segment.type, segment.origin, segment.decision, segment.without_scan_notes().notes

    assert list(map(facts, file.segments)) == list(map(facts, written))
    assert file.scan_notes == open_mask(write_mask(tmp_path, scan, [], format, notes=[query])).scan_notes == (query,)


def test_a_draft_stays_one_in_a_png(tmp_path):
    image = sitk.GetImageFromArray(np.pad(np.ones((3, 3), np.uint8), 2))
    write_image(image, tmp_path / "found.nrrd", numbers_lesions=True)
    convert(Conversion(tmp_path / "found.nrrd", tmp_path / "found.png"))
    assert [(each.label, each.status) for each in open_mask(tmp_path / "found.png").segments] == [(255, "draft")]


@pytest.mark.parametrize("format", ["seg.nrrd", ".nrrd"])
def test_a_contour_that_another_program_has_edited_is_no_longer_accepted(scan, tmp_path, format):
    path = write_mask(tmp_path, scan, [lesion(1, "accepted"), lesion(2, "accepted")], format)
    image = sitk.ReadImage(path)
    image[11, 5, 3] = 1
    sitk.WriteImage(image, path)
    found = [(each.status, each.origin, each.decision) for each in open_mask(path).segments]
    assert found == [("draft", "SEMIAUTOMATIC", None), ("accepted", "AUTOMATIC", ANN)]


@pytest.mark.parametrize(
    ("approval", "statuses"),
    [("UNAPPROVED", ["draft", ""]), ("APPROVED", ["accepted"] * 2), ("REJECTED", ["rejected"] * 2)],
)
def test_a_planning_systems_approval_is_a_decision(scan, tmp_path, approval, statuses):
    path = write_mask(tmp_path, scan, [Segment("GTV1", 1), foreign("GTV2", 2)], "rtstruct")
    as_another_program_saves(path, ApprovalStatus=approval, ReviewerName="Lee^Ann", ReviewDate="20240305")
    segments = named_segments(path)
    assert [each.status for each in segments] == statuses
    assert approval == "UNAPPROVED" or segments[0].review().endswith("ed by Lee, Ann on 2024-03-05")


def test_an_approval_of_the_set_promotes_only_a_candidate_that_was_made_a_gtv(scan, tmp_path):
    path = write_mask(tmp_path, scan, [lesion(1, "draft"), Segment("Candidate 1", 2, status="candidate")], "rtstruct")
    dataset = pydicom.dcmread(path)
    assert [each.RTROIInterpretedType for each in dataset.RTROIObservationsSequence] == ["GTV", ""]
    assert [each.ROIDescription for each in dataset.StructureSetROISequence] == [
        "[TumSam draft] not accepted.",
        "[TumSam candidate] set aside.",
    ]
    dataset.ApprovalStatus = "APPROVED"
    for stated, places in (("ORGAN", {1}), ("GTV", {1, 2})):
        dataset.RTROIObservationsSequence[1].RTROIInterpretedType = stated
        dataset.save_as(path)
        assert places_in(targets(path, scan)) == places
        assert places_in(targets(as_another_program_saves(path), scan)) == places


def test_each_command_names_what_it_leaves_out(scan, tmp_path, command):
    path = write_mask(tmp_path, scan, EVERY_STATUS, "seg.nrrd")
    write_image(read_mask(path, scan), "plain.nii.gz")
    Path("visits.csv").write_text(f"patient,scan,mask\nP,scan,{path.name}\n")
    runs = {
        "convert": (path, "rs.dcm", "--like", SCAN, "--format", "rtstruct"),
        "consensus": (path, "plain.nii.gz", "-o", "agreed.nii.gz"),
        "evaluate": ("--reference", path, "--candidate", "plain.nii.gz", "-o", "scores"),
        "targets": (path, "--scan", SCAN, "-o", "targets"),
        "follow": ("visits.csv", "-o", "followed"),
    }
    for name, arguments in runs.items():
        assert f"Lesion 3 (rejected by {ANN})" in command(name, *arguments).out, name
    for page in ("scores", "targets", "followed"):
        assert "Lesion 3 (rejected by Ann" in Path(page, "report.html").read_text(encoding="utf-8"), page
    assert "Lesion 4 (set aside)" in Path("scores/summary.json").read_text(encoding="utf-8")


def test_the_question_shows_each_structures_volume_and_brightness(scan, tmp_path):
    values = np.random.default_rng(0).integers(390, 410, SHAPE)
    values[:, :2], values[PLACES[0]], values[PLACES[1]] = 0, 800, 200
    path = write_mask(tmp_path, scan, [foreign("Tumor", 1), foreign("Tumor edema", 2)], "seg.nrrd")
    with pytest.raises(UnclearStructures) as raised:
        refined(path, image_like(values.astype(np.int16), scan))
    found = [(each.segment.name, each.volume_ml, round(each.brightness, 1)) for each in raised.value.structures]
    assert found == [("Tumor", 0.512, 2.0), ("Tumor edema", 0.294, 0.5)]
    assert '"Tumor edema": 0.29 mL, 0.5 times as bright' in str(raised.value)
    assert places_in(targets(path, scan, segments=["Tumor"])) == {1}


def test_a_sum_of_lesions_brings_no_rejected_one_back(scan, tmp_path):
    halves, both = (np.s_[2:6, 3:11, 3:7], np.s_[2:6, 3:11, 7:11]), PLACES[0]
    segments = [lesion(1, "accepted"), lesion(2, "rejected"), foreign("GTV_total", 3)]
    path = write_mask(tmp_path, scan, segments, "seg.nrrd", (*halves, both))
    for group in CONSUMERS:
        for name, consumer in group.items():
            assert consumer(path, scan)[halves[1]].mean() < 0.2, name


@pytest.mark.parametrize(
    ("held", "refused"),
    [((1, 2, 3), False), ((2, 3), False), ((2,), False), ((1,), False), ((255,), True), ((1, 2, 4), True)],
)
def test_each_mask_must_be_numbered_as_the_labels_suppose(scan, command, held, refused):
    for name, labels in (("first", (1, 2, 3)), ("second", held)):
        mask = np.zeros(SHAPE, np.uint8)
        for label, box in zip(labels, PLACES, strict=False):
            mask[box] = label
        write_image(image_like(mask, scan), f"{name}.nii.gz")
    Path("visits.csv").write_text("patient,scan,mask\nP,scan,first.nii.gz\nQ,scan,second.nii.gz\n")
    for arguments in (
        ("follow", "visits.csv", "-o", "followed"),
        ("evaluate", "--reference", "first.nii.gz", "--candidate", "second.nii.gz", "-o", "scores"),
        ("consensus", "first.nii.gz", "second.nii.gz", "-o", "agreed.nii.gz"),
    ):
        # A candidate that has those labels in no case is scored as empty only if they are given under its name.
        done = command(*arguments, "--labels", "1,3", *(["--labels", "second=1,3"] * (arguments[0] == "evaluate")))
        assert (done.status, "second.nii.gz has no label 3" in done.err) == (refused, refused), done.err
    if not refused:
        assert "Read from second.nii.gz: labels 1, 3." in Path("followed/Q/report.html").read_text(encoding="utf-8")


def test_a_name_that_only_a_later_visit_has_can_be_chosen_but_a_misspelt_one_is_refused(scan, tmp_path, command):
    write_mask(tmp_path, scan, [foreign("Met 1", 1)], "rtstruct")
    write_mask(tmp_path, scan, [foreign("Met 1", 1), foreign("new L frontal", 2)], "seg.nrrd")
    Path("visits.csv").write_text(
        "patient,date,scan,mask\nP,2024-01-10,scan,mask.rs.dcm\nP,2024-03-10,scan,mask.seg.nrrd\n"
    )
    follow = ("follow", "visits.csv", "-o", "followed", "--segment", "Met*", "--segment")
    assert 'No mask has a segment named "new L frontl"' in command(*follow, "new L frontl").err
    assert "2024-03-10  pending: It could be PD or NE. This is the scan of" in command(*follow, "new L frontal").out


def test_one_patients_contours_do_not_reach_anothers_ct_through_a_scan_without_identity(scan, tmp_path):
    path = write_mask(tmp_path, scan, [foreign("GTV1", 1)], "rtstruct")
    sitk.WriteImage(scan, "mr.nii.gz")
    write_series(scan, tmp_path / "ct", Modality="CT", PatientID="P2")
    for aligned in (False, True):
        with pytest.raises(TumSamError, match='different patients, "P1" and "P2"'):
            prepare_targets(path, Path("mr.nii.gz"), TargetOptions(ct=Path("ct"), aligned=aligned), silent)


@pytest.mark.parametrize("name", ["GTV2", "Lesion 2", "L frontal met"])
@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_a_lesion_with_a_planning_systems_default_type_is_asked_about(scan, tmp_path, name, format):
    path = write_mask(tmp_path, scan, [foreign("GTV1", 1), foreign(name, 2, roi_type="ORGAN")], format)
    assert outcome(followed, path, scan) == {1}  # a person's choice in TumSam
    assert outcome(followed, as_another_program_saves(path), scan) == ASKS
    converted(path, scan, "again.dcm", format="rtstruct")
    assert outcome(followed, Path("again.dcm"), scan) == ASKS
    assert pydicom.dcmread("again.dcm").RTROIObservationsSequence[1].RTROIInterpretedType == "ORGAN"


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_a_draft_and_a_query_outlast_the_private_fields(scan, tmp_path, format):
    query = Note("sides_unknown", "Sides?", "Checked?").answered("no", ANN)
    path = write_mask(tmp_path, scan, [lesion(1, "draft", origin="SEMIAUTOMATIC")], format, notes=[query])
    (segment,) = named_segments(as_another_program_saves(path))
    assert (segment.status, [note.code for note in segment.notes if note.holds_back]) == ("draft", ["sides_unknown"])
    assert "Sides? Checked? No, said Ann" in segment.notes[0].text


def test_an_accepted_structure_that_a_planning_system_changes_is_in_doubt_again(scan, tmp_path):
    path = write_mask(tmp_path, scan, [lesion(number, "accepted") for number in (1, 2, 3)], "rtstruct")
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence[0].ContourSequence.pop()
    dataset.RTROIObservationsSequence[1].RTROIInterpretedType = "NONE"
    dataset.save_as(path)
    found = [(each.status, each.type) for each in named_segments(path)]
    assert found == [("draft", "GTV"), ("accepted", ""), ("accepted", "GTV")]


@pytest.mark.parametrize("first", ["rejected", "draft"])
def test_a_lesion_that_is_drawn_again_over_its_halves_counts(scan, tmp_path, first):
    places = (np.s_[2:6, 3:11, 3:7], np.s_[2:6, 3:11, 7:11], PLACES[0])
    path = write_mask(
        tmp_path, scan, [lesion(1, first), lesion(2, "rejected"), lesion(3, "accepted")], "seg.nrrd", places
    )
    assert targets(path, scan)[PLACES[0]].mean() > 0.9
    assert converted(path, scan)[PLACES[0]].all()


def test_the_ptv_of_a_rejected_lesion_is_not_exported(scan, tmp_path):
    segments = [lesion(1, "rejected"), lesion(2, "accepted"), foreign("PTV1", 3), foreign("PTV2", 4)]
    path = write_mask(tmp_path, scan, segments, "seg.nrrd", [*PLACES[:2], *PLACES[:2]])
    assert places_in(converted(path, scan)) == {2}
    assert [each.name for each in named_segments("out.seg.nrrd")] == ["Lesion 2", "PTV2"]


def test_a_mask_of_0_and_1_is_no_mask_whose_tumour_has_gone(scan, command):
    for name, labels in (("first", (1, 2, 3)), ("second", (1,))):
        write_mask(Path(), scan, [foreign(f"Label {each}", each) for each in labels], ".nrrd").rename(f"{name}.nrrd")
    Path("visits.csv").write_text("patient,scan,mask\nP,scan,first.nrrd\nQ,scan,second.nrrd\n")
    assert "second.nrrd has no label 3, only 1" in command("follow", "visits.csv", "-o", "out", "--labels", 3).err


def test_follow_up_records_no_acceptance_that_nobody_gave(scan, tmp_path, command):
    path = write_mask(tmp_path, scan, [foreign("Met 1", 1), lesion(2, "draft")], "seg.nrrd")
    Path("visits.csv").write_text(f"patient,scan,mask\nP,scan,{path.name}\n")
    command("follow", "visits.csv", "-o", "out")
    command("review", "out", "--visit", "2024-01-10", "--reviewer", "Bo", "--accept", "*")
    found = [each.review()[:14] for each in named_segments("out/P/2024-01-10.seg.nrrd")]
    assert found == ["no review reco", "accepted by Bo"]


def test_a_pattern_that_fits_no_lesion_makes_no_healthy_scan(scan, tmp_path):
    path = write_mask(tmp_path, scan, [foreign("GTV", 1), foreign("PTV1", 2), foreign("PTV2", 3)], "seg.nrrd")
    with pytest.raises(UnclearStructures, match="none that is typed as a lesion"):
        read_labelled(Case("p", "p", {"scan": SCAN, "mask": path}), LesionChoice("PTV*"))


def test_labels_for_a_cohort_pass_over_a_result_whose_lesions_have_names(scan, tmp_path):
    path = write_mask(tmp_path, scan, [foreign(f"GTV{number}", number) for number in (1, 2, 3)], "seg.nrrd")
    (tmp_path / "run.json").touch()
    case = Case("p", "p", {"scan": SCAN, "mask": path.rename(tmp_path / "lesions.seg.nrrd")})
    assert places_in(voxels(read_labelled(case, LesionChoice(labels=(1, 3)))[1])) == {1, 2, 3}
