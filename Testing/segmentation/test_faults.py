"""Ways in which a run gave a believable wrong result, or lost work."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from support.small_brain import STRIPPED, small_brain
from tumsam import TumSamError
from tumsam.anatomy import Placement
from tumsam.contouring.folder import ResultFiles, write_results
from tumsam.contouring.record import RunRecord
from tumsam.imaging import Identity, Segment, image_like, named_segments, read_mask, with_identity
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.scans import hand_over_scan
from tumsam.imaging.structures import Structure
from tumsam.networks.arrays import Patch
from tumsam.networks.protocols import Redrawn
from tumsam.progress import silent
from tumsam.scan import Scan
from tumsam.segmentation.assemble import assemble
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.candidates import Candidate, find_candidates
from tumsam.segmentation.limits import limits_of
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.refinement import combine
from tumsam.segmentation.result import SegmentOptions

voxels = sitk.GetArrayFromImage
QUICK = ("--refiner", "none", *STRIPPED)
ALONE = SegmentOptions(refiner="none", strip="never")
SCAN = small_brain((), spacing=(1.0, 1.0, 1.0))[0]
Z, Y, X = np.indices(voxels(SCAN).shape)


def ball(y, diameter_mm, x=30):
    return (Z - 27) ** 2 + (Y - y) ** 2 + (X - x) ** 2 <= (diameter_mm / 2) ** 2


def whole(mask):
    return Patch(mask.astype(np.float32), tuple(map(slice, (0, 0, 0), mask.shape)), mask.shape)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


LARGE, SMALL = ball(22, 26), ball(48, 11)
DUMBBELL = LARGE | SMALL | ((np.abs(Z - 27) <= 1) & (np.abs(X - 30) <= 1) & (Y > 22) & (Y < 48))


@pytest.mark.parametrize("redrawn", [LARGE | SMALL, LARGE], ids=["neck cut", "smaller erased"])
def test_the_smaller_of_two_joined_lesions_is_never_lost(redrawn):
    first, brain = whole(DUMBBELL), prepare_brain(SCAN, None, "never")
    combined = combine(Candidate(first, None, "mask"), first, Redrawn(whole(redrawn), 0.5), 1, (1, 1, 1))
    combined = replace(combined, probability=whole(combined.probability.values[brain.region]))
    found, _ = assemble(brain, [combined], 5)
    assert voxels(found.labels)[LARGE | SMALL].all()


def test_the_refiners_guards_measure_with_the_spacing_that_it_worked_at():
    before, after = whole(ball(33, 16)), Redrawn(whole(ball(33, 10.8)), 0.5)
    by = [combine(Candidate(before, None, "mask"), before, after, 1, mm).contoured_by for mm in ((1, 1, 1), (3, 1, 1))]
    assert by == ["refiner", "mask (the refiner's contour was too small)"]


def test_named_structures_keep_their_names_and_only_lesions_are_refined(command, tmp_path):
    drawn = [
        (Segment("GTV frontal", 1, (0, 0, 1), origin="MANUAL", roi_type="GTV"), LARGE),
        (Segment("GTV Dr B", 2, origin="MANUAL"), ball(30, 14)),
        (Segment("Mets", 3, origin="SEMIAUTOMATIC"), SMALL | ball(48, 3, x=14)),
        (Segment("PTV_2mm", 4, origin="MANUAL"), ball(22, 30)),
        (Segment("Brainstem", 5, origin="MANUAL"), ball(50, 10, x=45)),
    ]
    sitk.WriteImage(SCAN, scan := tmp_path / "scan.mha")
    write_layers([Structure.of(*pair) for pair in drawn], SCAN, mask := tmp_path / "plan.seg.nrrd")
    done = command("segment", scan, "-o", tmp_path / "out", "--from-mask", mask, "--segment", "*", *QUICK)
    assert "Left out of plan.seg.nrrd: PTV_2mm (type PTV), Brainstem (type ORGAN)." in done.out
    result = tmp_path / "out/lesions.seg.nrrd"
    segments = named_segments(result)
    assert [each.name for each in segments] == ["GTV frontal", "GTV Dr B", "Mets", "Mets (2)"]
    assert [each.origin for each in segments] == ["MANUAL", "MANUAL", "SEMIAUTOMATIC", "SEMIAUTOMATIC"]
    assert segments[0].colour == (0, 0, 1)
    for name, expected in (("GTV frontal", LARGE), ("GTV Dr B", ball(30, 14))):
        assert np.array_equal(voxels(read_mask(result, SCAN, name)), expected)
    refused = command("segment", scan, "-o", tmp_path / "ptv", "--from-mask", mask, "--segment", "PTV*", *QUICK)
    assert "among those chosen none that is typed as a lesion" in refused.err


def test_oedema_is_not_merged_into_the_tumour_without_the_users_word(command, tmp_path):
    sitk.WriteImage(SCAN, scan := tmp_path / "scan.mha")
    sitk.WriteImage(image_like(np.uint8(2 * LARGE - ball(22, 12)), SCAN), mask := tmp_path / "seg.mha")
    arguments = ("segment", scan, "-o", tmp_path / "out", "--from-mask", mask, "--no-overview", *QUICK)
    assert "holds the labels 1, 2" in command(*arguments).err
    assert command(*arguments, "--labels", "all").out.startswith("1 lesion, 9.")


@pytest.mark.usefixtures("sam_weights")
def test_a_physicians_contour_that_the_refiner_redrew_is_semiautomatic():
    scan, truth = small_brain()
    given = Structure.of(Segment("GTV left", 7, origin="MANUAL"), voxels(truth) == 2)
    (lesion,) = Segmenter(SegmentOptions(strip="never")).segment(scan, [given]).found.lesions
    assert (lesion.name, lesion.contoured_by, lesion.structure.segment.origin) == (
        "GTV left",
        "refiner",
        "SEMIAUTOMATIC",
    )


@pytest.mark.parametrize(
    ("identity", "words"),
    [(Identity("MR", repetition_ms=4000, echo_ms=100), "a T2 scan"), (Identity("MR", missing_slices=54), "54 of its")],
)
def test_an_unsuitable_series_is_refused_unless_the_user_insists(identity, words):
    scan, mask = with_identity(sitk.Image(SCAN), identity), image_like(SMALL, SCAN)
    with pytest.raises(TumSamError, match=f"{words}.*insist") as refusal:
        Segmenter(ALONE).segment(scan)
    insisting = Segmenter(replace(ALONE, insist=True))
    refined, detected = insisting.segment(scan, mask).notes[0], insisting.segment(scan).notes[0]
    assert words in refined.text == detected.text
    assert refined.code == detected.code == refusal.value.code
    assert (refined.holds_back, detected.holds_back) == (False, True)


def test_the_result_says_whose_scan_it_is_and_that_its_slices_are_thick(command, tmp_path):
    scan = with_identity(small_brain(spacing=(5.5, 1.0, 1.0))[0], Identity("MR", "P$7$", date="2024-03-01"))
    done = command("segment", hand_over_scan(scan, tmp_path), "-o", out := tmp_path / "out", "--save-brain", *QUICK)
    assert "The slices are 5.5 mm thick" in done.out
    assert {(row["patient"], row["date"]) for row in rows(out / "lesions.csv")} == {("P$7$", "2024-03-01")}
    assert json.loads((out / "run.json").read_bytes())["identity"]["patient"] == "P$7$"
    brain = voxels(sitk.Resample(sitk.ReadImage(out / "brain.nii.gz"), scan, interpolator=sitk.sitkNearestNeighbor))
    assert np.mean(brain == (voxels(scan) > 0)) > 0.95


def test_a_doubtful_finding_is_set_aside_with_its_reason(tmp_path):
    result = Segmenter(ALONE).segment(SCAN, image_like(SMALL, SCAN))
    probability = (LARGE | SMALL | ball(48, 3, x=14))[result.prepared.region] * 0.9
    judged = {0: (0.97, ""), 1: (0.12, "like choroid plexus"), 2: (0.6, "")}
    candidates = sorted(find_candidates(probability, "detector"), key=lambda each: -each.probability.values.sum())
    candidates = [replace(each, score=judged[n][0], doubt=judged[n][1]) for n, each in enumerate(candidates)]
    found, small = assemble(result.prepared, candidates, 5)
    result = replace(result, found=found, small=small, options=replace(ALONE, min_diameter_mm=5))
    assert result.summary().endswith("1 candidate under 5 mm set aside. 1 doubtful finding set aside.")
    write_results(
        tmp_path, RunRecord(result, Scan(result.scan, tmp_path / "scan.nii")), ResultFiles(overview=False), silent
    )
    assert [row["probability"] for row in rows(tmp_path / "lesions.csv")] == ["0.97"]
    reasons = ["under 5 mm", "doubtful: like choroid plexus"]
    assert [row["reason"] for row in rows(tmp_path / "small_candidates.csv")] == reasons
    segments = named_segments(tmp_path / "small_candidates.seg.nrrd")
    assert [each.tags["TumSam.Reason"] for each in segments] == reasons
    assert segments[1].tags["TumSam.Probability"] == "0.12"


def test_a_doubtful_finding_does_not_become_part_of_a_lesion_that_it_touches():
    prepared = Segmenter(ALONE).segment(SCAN, image_like(SMALL, SCAN)).prepared
    shape = prepared.native.shape

    def block(start, stop, probability, doubt):
        patch = Patch(np.ones((6, 8, stop - start), np.float32), np.s_[20:26, 24:32, start:stop], shape)
        return Candidate(patch, 0.9, "detector", probability, doubt)

    found, set_aside = assemble(prepared, [block(24, 40, 0.02, "a vessel"), block(16, 26, 0.95, "")], 5)
    assert [(each.shape.voxels, each.probability) for each in found.lesions] == [(480, 0.95)]
    assert [(each.shape.voxels, each.reason) for each in set_aside.lesions] == [(672, "doubtful: a vessel")]


def test_a_scan_whose_header_names_the_wrong_axes_gets_a_note():
    prepared = Segmenter(ALONE).segment(SCAN, image_like(SMALL, SCAN)).prepared
    for known in (True, False):
        vars(prepared)["placement"] = Placement(np.eye(4), 1, 0.8, sides_known=known)
        assert any(note.code == "sides_unknown" and note.holds_back for note in limits_of(prepared)) != known


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "PIL", "SRA"])
def test_a_prepared_array_knows_where_it_lies_in_the_patient(orientation):
    scan, truth = (sitk.DICOMOrient(image, orientation) for image in small_brain(spacing=(2.0, 0.8, 1.1)))
    brain = prepare_brain(scan, None, "never")
    expected = scan.TransformContinuousIndexToPhysicalPoint(np.argwhere(voxels(truth) == 2).mean(0)[::-1].tolist())
    centre = np.argwhere(brain.from_scan_grid(truth) == 2).mean(0)
    assert brain.grid_of(brain.native.shape).to_mm(centre) == pytest.approx(expected)
    middle = brain.grid_of(brain.native.shape).corners_mm(0.5)
    assert brain.grid_of(brain.working.shape).corners_mm(0.5) == pytest.approx(middle)


def test_a_result_is_not_put_on_another_scan_with_the_same_grid(command, tmp_path):
    for name, scan in (("p1", SCAN), ("p2", SCAN + 1), ("p1-turned", sitk.DICOMOrient(SCAN, "IRA"))):
        sitk.WriteImage(scan, tmp_path / f"{name}.nii.gz")
    sitk.WriteImage(image_like(LARGE, SCAN), mask := tmp_path / "mask.mha")
    command("segment", tmp_path / "p1.nii.gz", "-o", tmp_path / "out", "--from-mask", mask, "--no-overview", *QUICK)
    for name, status in (("p2", 1), ("p1-turned", 0)):
        done = command(
            "targets", tmp_path / "out", "--scan", tmp_path / f"{name}.nii.gz", "--drafts", "-o", tmp_path / name
        )
        assert (done.status, "made on a scan with other values" in done.err) == (status, status)
