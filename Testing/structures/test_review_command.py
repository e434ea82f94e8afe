"""`tumsam review`, and the queries that it answers."""

import csv
import json
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

from support import bright_blocks
from support.clinic_files import PLACES, SHAPE, foreign, lesion, places_in, write_mask
from support.scans import voxels
from support.series import read_rows
from support.stand_ins import standing_in
from tumsam import TumSamError, read_mask
from tumsam.batch.results import Record
from tumsam.cohorts.finding import find_files
from tumsam.contouring import overview
from tumsam.contouring.lesion_files import EXPORTS, write_group
from tumsam.imaging import Segment, named_segments, write_image
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, Signature

QUERY = Note("other_sequence", "It may be a T2.", "Is it a T1?")
ANN = ("--reviewer", "Ann Lee")


@pytest.fixture
def result(scan):
    """A result with three drafts and a candidate, which was exported."""
    (folder := Path("result")).mkdir()
    segments = [*(lesion(n, "draft") for n in (1, 2, 3)), Segment("Candidate 1", 4, status="candidate")]
    found = [Structure(each, box, np.ones(SHAPE, bool)[box]) for each, box in zip(segments, PLACES, strict=True)]
    rows = [{"volume_ml": each.count / 500, "contoured_by": "detector"} for each in found]
    write_group(found[:3], rows[:3], scan, [], folder / "lesions")
    write_group([found[3].described(label=1)], rows[3:], scan, [], folder / "small_candidates")
    write_dicom(found, scan, "scan", folder / EXPORTS["rtstruct"], None, "rtstruct")
    (folder / "run.json").write_text(json.dumps({"scan": str(Path("scan").resolve()), "series": None}))
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_cohorts_table_and_the_picture_follow_the_decisions_also_when_it_is_run_again(scan, command, monkeypatch):
    Path("scans").mkdir()
    for case in ("=p1", "p2"):
        write_image(bright_blocks.SCAN, Path(f"scans/{case}.nii.gz"))
    segment = ("segment", "scans", "-o", "cohort", "--min-diameter", "5")
    with standing_in():
        assert command(*segment).status == 0
    before, picture, written = read_rows(Path("cohort/batch.csv")), Path("cohort/=p1/overview.png"), []
    draft = np.asarray(Image.open(picture))
    monkeypatch.setattr(overview, "_write", lambda _, top_px, text, size: written.append(text))
    command("review", picture.parent, *ANN, "--accept", "Small candidate 1")
    written.clear()
    command("review", picture.parent, *ANN, "--reject", "1")
    summary = "After review: 1 accepted, 1 not accepted yet, 1 rejected."
    assert [line.partition(" by Ann")[0] for line in written[1:]] == [
        summary,
        "Lesion 1: rejected",
        "Lesion 2: not accepted",
        "Lesion 3 (below: Small candidate 1): accepted",
    ]
    assert np.array_equal(np.asarray(Image.open(picture))[20 * 4 + 16 + 58 :], draft[58:])
    for _ in range(2):
        assert read_rows(Path("cohort/batch.csv")) == [before[0] | {"result": summary}, before[1]]
        with standing_in():
            assert command(*segment).status == 0


def test_every_file_of_a_result_follows_the_decisions(result, scan, command):
    assert command("review", result, *ANN, "--accept", "1", "candidate 1", "--reject", "Lesion 2").status == 0
    for name in ("lesions.nii.gz", "lesions.seg.nrrd", "lesions.rtstruct.dcm", ""):
        assert places_in(voxels(read_mask(result / name, scan))) == {1, 3, 4}
    columns = ("lesion", "name", "status", "reviewed_by", "volume_ml", "contoured_by")
    assert [tuple(row[each] for each in columns) for row in read_rows(result / "lesions.csv")] == [
        ("1", "Lesion 1", "accepted", "Ann Lee", "0.512", "detector"),
        ("3", "Lesion 3", "draft", "", "0.216", "detector"),
        ("4", "Lesion 4", "accepted", "Ann Lee", "0.15", "detector"),
    ]
    assert pydicom.dcmread(result / "lesions.rtstruct.dcm").ApprovalStatus == "UNAPPROVED"
    done = command("targets", result, "--scan", "scan", "-o", "targets")
    assert [row["name"] for row in read_rows(Path("targets/targets.csv"))] == ["GTV1", "GTV4", "GTV_total"]
    assert "Lesion 2 (rejected by Ann Lee on" in done.out
    assert "Lesion 3 (not accepted)" in done.out


def test_a_result_without_lesions_can_be_reviewed(result, command):
    assert command("review", result, *ANN, "--reject", "*").status == 0
    assert command("review", result, *ANN, "--accept", "Candidate 1").status == 0
    assert [row["status"] for row in read_rows(result / "lesions.csv")] == ["accepted"]


def test_a_rejection_can_be_taken_back(result, scan, command):
    command("review", result, *ANN, "--accept", "*", "--reject", "2")
    assert [each.name for each in named_segments(result / "small_candidates.seg.nrrd")] == ["Lesion 2", "Candidate 1"]
    command("review", result, "--reviewer", "Bo", "--accept", "2")
    found = {each.name: (each.status, each.decision.by) for each in named_segments(result)}
    assert found == {f"Lesion {n}": ("accepted", "Bo" if n == 2 else "Ann Lee") for n in (1, 2, 3)}
    assert "rejected" not in command("targets", result, "--scan", "scan", "-o", "targets").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--accept", "1"), "Give yours with --reviewer NAME"),
        ((*ANN, "--accept", "1", "7"), 'no lesion named "Lesion 7"'),
        ((*ANN, "--accept", "1", "--reject", "lesion 1"), "both accepted and rejected"),
        ((*ANN, "--answer", "sides_unknown=yes", "Sides_unknown=no"), "Two answers are given for sides_unknown"),
        ((*ANN, "--accept", "1", "--answer", "other_sequence=yes"), 'There is no query "other_sequence"'),
        ((*ANN, "--answer", "other_sequence"), "other_sequence=yes or"),
    ],
)
def test_a_refusal_changes_nothing(result, command, arguments, message):
    before = contents(result)
    assert message in command("review", result, *arguments).err
    assert contents(result) == before


def test_an_export_that_cannot_be_written_again_stops_the_review(result, command):
    before = contents(result)
    Path("scan").rename("moved")
    assert "lesions.rtstruct.dcm must be written again" in command("review", result, *ANN, "--reject", "1").err
    assert contents(result) == before


def test_accepting_a_structure_by_name_makes_it_a_lesion(scan, tmp_path, command):
    path = write_mask(tmp_path, scan, [foreign("new L frontal", 1), foreign("Tumor edema", 2)], "seg.nrrd")
    assert '"Tumor edema": 0.29 mL' in command("review", path, *ANN, "--accept", "*").err
    command("review", path, *ANN, "--accept", "new L frontal", "--reject", "Tumor edema")
    assert "GTV1: 0.5" in command("targets", path, "--scan", "scan", "-o", "targets").out


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_a_query_holds_back_targets_until_it_is_answered_yes(scan, tmp_path, command, answer):
    path = write_mask(tmp_path, scan, [lesion(1, "accepted")], "seg.nrrd", notes=[QUERY])
    targets = ("targets", path, "--scan", "scan", "-o", "targets")
    assert "Open query other_sequence: It may be a T2. Is it a T1?" in command(*targets).err
    command("review", path, *ANN, "--answer", f"other_sequence={answer}")
    assert command(*targets).status == (answer == "no")
    if answer == "yes":
        assert "Is it a T1? Yes, said Ann Lee on" in Path("targets/report.html").read_text(encoding="utf-8")
        assert read_rows(Path("targets/targets.csv"))[0]["notes"] == "other_sequence thick_slices"


@pytest.mark.parametrize(("answer", "responses"), [("yes", ["CR", "PD"]), ("no", ["NE", "SD"])])
def test_a_response_is_pending_only_if_the_answer_could_change_it(scan, tmp_path, command, answer, responses):
    rows = ["patient,date,scan,mask,reviewed"]
    for month, count, notes in ((1, 1, []), (2, 1, []), (3, 0, [QUERY]), (4, 1, []), (5, 2, [])):
        path = write_mask(tmp_path, scan, [foreign("Met 1", 1), foreign("Met 2", 2)][:count], "seg.nrrd", notes=notes)
        rows.append(f"P,2024-0{month}-10,scan,{path.rename(f'{month}.seg.nrrd')},yes")
    Path("visits.csv").write_text("\n".join(rows))

    def found():
        return [(row["response"], row["queries"]) for row in read_rows(Path("out/visits.csv"))][1:]

    follow_one_scan(command, *(f"2024-0{month}-10" for month in range(2, 6)))
    assert found() == [("SD", ""), ("pending", "other_sequence"), ("pending", "other_sequence"), ("PD", "")]
    assert read_rows(Path("out/patients.csv"))[0]["best_response"] == "pending"
    done = command("review", "out", "--visit", "2024-03-10", *ANN, "--answer", f"other_sequence={answer}")
    assert f"{answer.capitalize()}, said Ann Lee" in done.out
    assert found() == [(each, "") for each in ("SD", *responses, "PD")]


def follow_one_scan(command, *later_dates):
    """These tests give one scan for every visit, which is a query of its own."""
    command("follow", "visits.csv", "-o", "out")
    return [command("review", "out", *ANN, "--visit", day, "--answer", "same_scan=yes").out for day in later_dates][-1]


def test_lesions_of_a_follow_up_are_decided_together_or_not_at_all(scan, tmp_path, command):
    rows = ["patient,date,scan,mask"]
    for month, segments in ((1, [lesion(1, "accepted")]), (3, [lesion(1, "draft"), lesion(2, "draft")])):
        rows.append(
            f"P,2024-0{month}-10,scan,{write_mask(tmp_path, scan, segments, 'seg.nrrd').rename(f'{month}.seg.nrrd')}"
        )
    Path("visits.csv").write_text("\n".join(rows))
    assert "pending (draft)" in follow_one_scan(command, "2024-03-10")
    review = ("review", "out", *ANN, "--visit", "2024-03-10", "--accept", "*")
    assert command(*review, "--reject", "9").status == 1
    assert "pending (draft)" in command("follow", "visits.csv", "-o", "out").out
    assert "2024-03-10  PD: Lesion 2 is a new lesion" in command(*review).out


def test_a_pattern_takes_nameless_lesions_and_keeps_earlier_signatures(scan, tmp_path, command):
    path = write_mask(tmp_path, scan, [lesion(1, "accepted"), foreign("Segment_2", 2)], "seg.nrrd")
    command("review", path, "--reviewer", "Bo", "--accept", "*")
    assert [(each.type, each.decision.by[:3]) for each in named_segments(path)] == [("GTV", "Ann"), ("GTV", "Bo")]


def test_a_duplicate_within_a_lesion_can_be_rejected_but_not_a_target(scan, tmp_path, command):
    path = write_mask(
        tmp_path, scan, [lesion(1, "draft"), lesion(2, "draft")], "seg.nrrd", [PLACES[0], np.s_[3:5, 5:8, 5:8]]
    )
    assert command("review", path, *ANN, "--reject", 2, "--accept", "*").status == 0
    assert command("targets", path, "--scan", "scan", "-o", "t").out.startswith("GTV1: 0.5")
    assert "make the targets again" in command("review", "t/targets.seg.nrrd", *ANN, "--reject", "GTV1").err


@pytest.mark.parametrize("name", ["lesions.nii.gz", "lesions.seg.nrrd"])
def test_an_edit_of_a_results_file_is_neither_lost_nor_passed_over(result, command, name):
    image = sitk.ReadImage(result / name)
    image[3:11, 3:11, 6:8] = 1
    sitk.WriteImage(image, result / name)
    for arguments in (("review", result, *ANN, "--accept", 1), ("targets", result, "--scan", "scan", "-o", "t")):
        assert "one of them has been edited" in command(*arguments).err
    if name == "lesions.nii.gz":
        command("convert", result / name, result / "lesions.seg.nrrd", "--overwrite")
    else:
        (result / "lesions.nii.gz").unlink()
    assert command("review", result, *ANN, "--accept", "*").status == 0
    assert [row["volume_ml"] for row in read_rows(result / "lesions.csv")] == ["0.768", "0.294", "0.216"]


def test_an_evaluation_says_that_a_candidate_was_reviewed(result, command):
    Path("truth.nii.gz").write_bytes((result / "lesions.nii.gz").read_bytes())
    command("review", result, *ANN, "--reject", 2)
    done = command("evaluate", "--reference", "truth.nii.gz", "--candidate", f"AI={result}", "-o", "scores")
    assert "Left out of AI: what a reviewer rejected" in done.out


@pytest.mark.parametrize(("answer", "last"), [("", "pending"), ("no", "NE"), ("yes", "CR")])
def test_no_later_visit_takes_a_lesion_for_gone_from_a_scan_in_doubt(scan, tmp_path, command, answer, last):
    rows = ["patient,date,scan,mask,reviewed"]
    for month, count, notes, reviewed in ((1, 1, [], "yes"), (2, 0, [QUERY], "yes"), (3, 0, [], "")):
        notes = [note.answered(answer, Signature("Bo")) if answer else note for note in notes]
        path = write_mask(tmp_path, scan, [foreign("Met 1", 1)][:count], "seg.nrrd", notes=notes)
        rows.append(f"P,2024-0{month}-10,scan,{path.rename(f'{month}.seg.nrrd')},{reviewed}")
    Path("visits.csv").write_text("\n".join(rows))
    assert f"2024-03-10  {last}" in follow_one_scan(command, "2024-02-10", "2024-03-10")


def test_a_baseline_that_is_unfit_passes_to_the_next_visit(scan, tmp_path, command):
    rows = ["patient,date,scan,mask,baseline"]
    for month, notes in ((1, []), (2, [QUERY.answered("no", Signature("Bo"))]), (3, [])):
        path = write_mask(tmp_path, scan, [foreign("Met 1", 1)], "seg.nrrd", notes=notes)
        rows.append(f"P,2024-0{month}-10,scan,{path.rename(f'{month}.seg.nrrd')},{'yes' if notes else ''}")
    Path("visits.csv").write_text("\n".join(rows))
    follow_one_scan(command, "2024-03-10")
    assert [row["response"] for row in read_rows(Path("out/visits.csv"))] == ["baseline", "NE", "baseline"]


def test_a_result_that_slicer_saved_again_is_read_alike_in_a_cohort(result, scan):
    image = sitk.ReadImage(result / "lesions.seg.nrrd")
    image.EraseMetaData("TumSam_FormatVersion")  # Slicer writes only its own fields
    image.SetMetaData("Segment1_Tags", image.GetMetaData("Segment1_Tags").replace(":draft", ":rejected"))
    (case := Path("cohort/p1")).parent.mkdir()
    sitk.WriteImage(image, result.rename(case) / "lesions.seg.nrrd")
    assert places_in(voxels(read_mask(find_files(case.parent, "reference")["p1"], scan))) == {1, 3}
    image[3:11, 3:11, 2:6] = 0
    sitk.WriteImage(image, case / "lesions.seg.nrrd")
    with pytest.raises(TumSamError, match="one of them has been edited"):
        read_mask(find_files(case.parent, "reference")["p1"], scan)
    (case / "lesions.nii.gz").unlink()
    assert places_in(voxels(read_mask(find_files(case.parent, "reference")["p1"], scan))) == {3}


@pytest.mark.parametrize(
    ("separator", "encoding", "seen_by"), [(",", "utf-8", "Bo"), (";", "utf-8-sig", "Zoë, Bo"), (";", "cp1252", "Zoë")]
)
def test_a_cohorts_table_that_a_spreadsheet_saved_again_stays_whole(result, command, separator, encoding, seen_by):
    Record("", "", [], "3 lesions").write(result)
    rows = [["case", "status", "result", "notes", "Seen by"], ["result", "done", "3 lesions", "", seen_by]]
    with (table := Path("batch.csv")).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    done = command("review", result, *ANN, "--accept", "Lesion*")
    if encoding == "cp1252":
        assert "The result is saved, but its row" in done.err
    else:
        rows[1][2] = "After review: 3 accepted, 1 set aside."
    assert list(csv.reader(table.read_text(encoding).splitlines(), delimiter=separator)) == rows
