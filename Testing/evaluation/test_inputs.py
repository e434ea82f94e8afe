"""What `tumsam evaluate` makes of files that are missing, broken or of mixed kinds."""

import re
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk

from support.generated_cohort import save, write_cohort
from tumsam.evaluation import scoring
from tumsam.imaging import Segment, write_image, write_seg_nrrd

PAIR = ("--reference", "a", "--candidate", "good")


@pytest.fixture
def cohort(tmp_path):
    return write_cohort(tmp_path, 5, ("a", "good"), scans=True)


def three_spots(*labels):
    voxels = np.zeros((6, 10, 30), np.uint8)
    for place, label in enumerate(labels):
        voxels[2:4, 3:7, 10 * place : 10 * place + 5] = label
    return voxels


def test_no_case_is_dropped_in_silence(evaluate, cohort):
    (cohort / "good/p0000.nii.gz").unlink()
    (cohort / "good/p0001.nii.gz").write_text("broken")
    (cohort / "a/p0002.nii.gz").write_text("broken")
    (cohort / "scans/p0003.nii.gz").write_text("broken")
    shutil.copy(cohort / "good/p0004.nii.gz", cohort / "good/stranger.nii.gz")
    result = evaluate(*PAIR, "--scans", "scans", report=True)
    listed = [(problem["case"], problem["source"]) for problem in result.summary["problems"]]
    assert listed == [("p0000", "good"), ("p0001", "good"), ("p0002", ""), ("p0003", "scan"), ("stranger", "Reference")]
    assert result.status == 3
    assert all(case in result.err and f"<td>{case}</td>" in result.html for case, _ in listed)
    assert [row["case"] for row in result.table("cases.csv")] == ["p0003", "p0004"]
    assert result.summary["cohort"]["cases"] == 2

    strict = evaluate(*PAIR, "--missing-as-empty")
    assert strict.status == 3
    assert [row["detected"] for row in strict.table("cases.csv")][:2] == ["0", "0"]


def test_the_report_stands_alone_and_keeps_names_as_text(evaluate, cohort):
    name = "+_<b>$x^$é"
    result = evaluate("--reference", "a", "--candidate", f"{name}=good", "--scans", "scans", report=True)
    assert "<b>" not in result.html
    assert "+_&lt;b&gt;$x^$é" in result.html
    assert result.table("cases.csv")[0]["candidate"] == f"'{name}"
    links = re.findall(r'(?:src|href)="(.{4})', result.html)
    assert "data" in links
    assert all(link.startswith(("data", "#")) for link in links)
    assert not re.search(r"\b(nan|None)\b", re.sub(r'src="[^"]*"', "", result.html))
    assert name in "".join(ElementTree.parse(cohort / "out/by_diameter.svg").getroot().itertext())
    assert ElementTree.parse(cohort / "out/cohort.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(("reference", "candidate"), [(0, 0), (0, 1), (1, 0)])
def test_a_report_on_empty_masks(evaluate, tmp_path, reference, candidate):
    save(tmp_path / "x.nii", three_spots(reference))
    save(tmp_path / "y.nii", three_spots(candidate))
    result = evaluate("--reference", "x.nii", "--candidate", "y.nii", "--scans", "x.nii", report=True)
    one = result.summary["candidates"]["y"]
    assert (one["missed"], one["false_positives"], one["hd95_mm"]["estimate"]) == (reference, candidate, None)


def test_pictures_are_measured_in_pixels_and_say_so(evaluate, tmp_path):
    for name in ("x.png", "y.png"):
        write_image(sitk.GetImageFromArray(three_spots(255)[2]), tmp_path / name)
    result = evaluate("--reference", "x.png", "--candidate", "y.png", report=True)
    assert "in pixels, not mm" in result.html
    assert "0.00 pixels" in result.out


def test_tissue_labels_do_not_pick_among_numbered_lesions(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", three_spots(1, 3, 3))
    lesions = sitk.ReadImage(save(tmp_path / "result/lesions.nii.gz", three_spots(1, 2, 3)))
    (tmp_path / "result/run.json").touch()
    write_seg_nrrd(lesions, [Segment(f"Lesion {n}", n) for n in (1, 2, 3)], tmp_path / "lesions.seg.nrrd")
    write_seg_nrrd(
        lesions, [Segment(name, n) for n, name in enumerate(("GTV1", "Eye", "GTV2"), 1)], tmp_path / "x.seg.nrrd"
    )
    candidates = ("folder=result", "file=result/lesions.nii.gz", "slicer=lesions.seg.nrrd", "named=x.seg.nrrd")
    summary = evaluate(
        "--reference", "ref.nii.gz", "--candidate", *candidates, "--labels", "1,3", "--segment", "named=GTV*"
    ).summary
    assert [one["missed"] for one in summary["candidates"].values()] == [0, 0, 0, 1]
    assert list(summary["settings"]["selections"].values()) == ["labels 1, 3", "all", "all", "all", "segment GTV*"]


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_numbered_lesions_stay_so_when_renamed_or_converted(evaluate, command, tmp_path, ending):
    save(tmp_path / "ref.nii.gz", three_spots(1, 3, 3))
    assert command("convert", "ref.nii.gz", "split.nii.gz", "--split", "--labels", "1,3").status == 0
    assert command("convert", "split.nii.gz", f"p01{ending}").status == 0
    summary = evaluate("--reference", "ref.nii.gz", "--candidate", f"p01{ending}", "--labels", "1,3").summary
    assert (summary["candidates"]["p01"]["detected"], summary["settings"]["selections"]["p01"]) == (3, "all")


def test_a_reviewed_result_with_an_added_segment_still_numbers_lesions(evaluate, tmp_path):
    lesions = sitk.ReadImage(save(tmp_path / "ref.nii.gz", three_spots(1, 2, 3)))
    names = ("Lesion 1", "Lesion 2", "Segment_1")
    write_seg_nrrd(lesions, [Segment(name, n) for n, name in enumerate(names, 1)], tmp_path / "x.seg.nrrd")
    result = evaluate("--reference", "x.seg.nrrd", "--candidate", "ref.nii.gz", "--labels", "1,3")
    assert (result.summary["cohort"]["lesions"], result.summary["candidates"]["ref"]["missed"]) == (3, 1)
    assert "--min-diameter" not in result.out


def test_misses_that_are_specks_are_pointed_out(evaluate, tmp_path):
    voxels = three_spots(1)
    save(tmp_path / "y.nii", voxels)
    voxels[0, 0, 20] = 1
    pair = ("--reference", save(tmp_path / "x.nii", voxels), "--candidate", "y.nii")
    assert "Lesions under 5 mm: 1." in evaluate(*pair).out
    assert "under 5 mm" not in evaluate(*pair, "--min-diameter", 5).out


def test_labels_that_a_candidate_never_uses_are_not_scored_as_misses(evaluate, tmp_path):
    save(tmp_path / "x.nii", three_spots(1, 2, 3))
    save(tmp_path / "y.nii", three_spots(255, 0, 255))
    arguments = ("--reference", "x.nii", "--candidate", "ai=y.nii", "--labels", "1,3")
    assert '--labels "ai=all"' in evaluate(*arguments).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.nii", "y.nii"]
    assert evaluate(*arguments, "--labels", "AI=all").summary["candidates"]["ai"]["dice"]["estimate"] == 1
    assert "y.nii has no label 3, only 255" in evaluate(*arguments, "--labels", "ai=1,3", "--overwrite").err


def test_a_manifest_can_describe_cases_that_lie_in_folders(evaluate, cohort):
    (cohort / "m.csv").write_text("case,age,Dr X\nP0001,50,a/p0001.nii.gz\np0002,60,a/p0002.nii.gz\n")
    subset = evaluate("--manifest", "m.csv", "--reference", "dr x", "--candidate", "good")
    assert [problem["case"] for problem in subset.summary["problems"]] == ["p0000", "p0003", "p0004"]
    assert subset.summary["cohort"]["age_mean_years"] == 55


@pytest.mark.parametrize(
    ("arguments", "manifest", "message"),
    [
        (("--candidate", "a"), "", "no reference"),
        (("--reference", "a", "good", "--candidate", "AI=a"), "", "would both be read"),
        (("--manifest", "m.csv"), "case,reference,candidate\nx,a/p0000.nii.gz,./a/p0000.nii.gz", "would both be read"),
        (
            ("--manifest", "m.csv"),
            "case,reference,Dr B\nx,a/p0000.nii.gz,good/p0000.nii.gz",
            "'Dr B' of m.csv holds files",
        ),
        ((*PAIR, "--manifest", "m.csv"), "case,Record No\np0000,7\np0001,7", "the same 'Record No'"),
        ((*PAIR, "--by", "site"), "", "--manifest"),
        ((*PAIR, "--margin", "dice=5"), "", "share below 1"),
        ((*PAIR, "--margin", "hd=1"), "", "Choose from"),
        ((*PAIR, "--min-overlap", "10"), "", "from 0 to 1"),
        ((*PAIR, "--compare", "a"), "", "not a result of"),
        (("--reference", "nowhere", "--candidate", "good"), "", "nowhere does not exist"),
        ((*PAIR, "--candidate", "GOOD=a", "good=a"), "", "'good' is taken"),
        ((*PAIR, "--labels", "other=1"), "", "named 'other'"),
        ((*PAIR, "--segment", "GTV"), "", "no segment names"),
        ((*PAIR, "--consensus", "staple"), "", "several raters"),
        ((*PAIR, "--tolerance", "nan"), "", "0 mm or more"),
        ((*PAIR, "--diameters", "10,5"), "", "rising edges"),
        (("--reference", "a", "--candidate", "good/p{case}.nii.gz"), "", "No case has both"),
        (("--reference", "m.csv", "--candidate", "good"), "", "--manifest"),
        (("--manifest", "m.csv"), "case,reference,candidate\nx,no.nii,no.nii", "No case could be scored"),
        ((*PAIR, "--manifest", "m.csv"), "case,age\np0000,1961", "row 2: the age '1961'"),
        ((*PAIR, "--manifest", "m.csv"), "case,sex\np0000,1", "row 2: the sex '1'"),
        ((*PAIR, "--manifest", "m.csv"), "case,patient\np0000,x\np0001,", "row 3: 'patient' is empty"),
    ],
)
def test_bad_requests_get_one_clear_message(evaluate, cohort, arguments, manifest, message):
    (cohort / "m.csv").write_text(manifest)
    result = evaluate(*arguments)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert message in result.err
    assert sorted(path.name for path in cohort.iterdir()) == ["a", "good", "m.csv", "scans"]


def test_an_interrupted_run_resumes_but_rereads_what_changed(evaluate, cohort, monkeypatch):
    read, real = [], scoring.read_case

    def watched(files, *rest):
        read.append(files["good"].name[:5])
        if len(read) == 4:
            raise KeyboardInterrupt
        return real(files, *rest)

    monkeypatch.setattr(scoring, "read_case", watched)
    assert evaluate(*PAIR).status == 130
    assert not (cohort / "out").exists()
    shutil.copy(cohort / "a/p0001.nii.gz", cohort / "good/p0001.nii.gz")
    resumed = evaluate(*PAIR).summary
    assert read[4:] == ["p0001", "p0003", "p0004"]
    assert not list(cohort.glob(".*"))
    assert resumed == evaluate(*PAIR).summary


def test_a_real_rtstruct_against_its_voxel_mask(evaluate, real_data, tmp_path):
    zipfile.ZipFile(real_data / "lung/IBSI-lung-CT.zip").extractall(tmp_path)
    sources = ("--reference", "IBSI_lung_CT/rtstruct", "--candidate", "IBSI_lung_CT/mask.nii.gz")
    result = evaluate(*sources, "--scans", "IBSI_lung_CT/dicom")
    assert result.status == 0
    assert result.summary["candidates"]["mask"]["whole_scan_dice"]["estimate"] > 0.99
