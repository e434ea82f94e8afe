"""What counts as a lesion in a file: labels, probabilities, named structures and results of `tumsam segment`."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from support.generated_cohort import save
from support.simulated_studies import rows_of
from tumsam.imaging import Segment, write_image, write_seg_nrrd
from tumsam.report.figures import source_colour

PAIR = ("--reference", "ref.nii.gz", "--candidate", "ai.nii.gz")


def blocks(*labels, gap=True):
    voxels = np.zeros((8, 12, 50), np.uint8)
    for place, label in enumerate(labels):
        voxels[2:6, 3:9, 10 * place : 10 * place + (6 if gap else 10)] = label
    return voxels


def scores_of(result):
    assert result.status == 0, result.err
    return result.summary["candidates"]["ai"]


def test_tissues_are_never_merged_unasked_and_an_absent_label_is_refused(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 4, 2, gap=False))
    save(tmp_path / "ai.nii.gz", blocks(1, 1, gap=False))
    assert "holds the labels 1, 2, 4" in evaluate(*PAIR).err
    assert "ref.nii.gz has no label 3, only 1, 2, 4" in evaluate(*PAIR, "--labels", "1,3").err
    assert scores_of(evaluate(*PAIR, "--labels", "1,4"))["dice"]["estimate"] == 1
    assert scores_of(evaluate(*PAIR, "--labels", "all"))["dice"]["estimate"] == 0.8
    save(tmp_path / "ai.nii.gz", blocks(1, 3, 2, gap=False))
    assert "ai.nii.gz has no label 4, only 1, 2, 3" in evaluate(*PAIR, "--labels", "1,4").err
    assert scores_of(evaluate(*PAIR, "--labels", "1,4", "--labels", "ai=1,3"))["dice"]["estimate"] == 1


def test_labels_may_number_lesions_unless_every_case_has_the_same(evaluate, tmp_path):
    for case in range(5):
        save(tmp_path / f"ref/{case}.nii.gz", blocks(2, 1))
        save(tmp_path / f"ai/{case}.nii.gz", blocks(1))
    assert "Every mask of Reference holds" in evaluate("--reference", "ref", "--candidate", "ai").err
    save(tmp_path / "ref/0.nii.gz", blocks(3, 1, 2))
    assert scores_of(evaluate("--reference", "ref", "--candidate", "ai"))["missed"] == 6


def test_one_file_of_a_case_folder_never_serves_as_both_sides(evaluate, tmp_path):
    for name in ("seg", "t1c"):
        save(tmp_path / f"cases/p1/{name}.nii.gz", blocks(1))
    assert "would both be read" in evaluate("--reference", "cases", "--candidate", "AI=cases").err
    assert (
        "would both be read" in evaluate("--reference", "cases/p1/seg.nii.gz", "--candidate", "cases/p1/seg.nii.gz").err
    )


def test_the_brats_met_scores_refuse_the_earlier_numbering(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 4, 2, gap=False))
    save(tmp_path / "ai.nii.gz", blocks(1, 1, gap=False))
    assert "has label 4 and no label 3" in evaluate(*PAIR, "--brats").err


def test_one_candidates_threshold_does_not_empty_another(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 1))
    save(tmp_path / "map.nii.gz", blocks(200, 100))
    write_image(sitk.ReadImage(save(tmp_path / "ai.nii.gz", blocks(1, 2))), "ai.nii.gz", numbers_lesions=True)
    result = evaluate(*PAIR, "map.nii.gz", "--threshold", 128)
    assert (scores_of(result)["missed"], result.summary["candidates"]["map"]["missed"]) == (0, 1)
    save(tmp_path / "ai.nii.gz", blocks(1, 1))
    assert "ai has no value of 128 or more" in evaluate(*PAIR, "map.nii.gz", "--threshold", 128).err
    assert scores_of(evaluate(*PAIR, "map.nii.gz", "--threshold", "map=128"))["missed"] == 0


def test_everything_is_a_miss_and_a_false_positive(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 1))
    save(tmp_path / "ai.nii.gz", blocks() + 1)
    scores = scores_of(evaluate(*PAIR))
    assert (scores["missed"], scores["false_positives"]) == (2, 1)


@pytest.mark.parametrize("top", [255, 1.0])
def test_a_probability_map_needs_a_threshold_and_gives_a_curve(evaluate, tmp_path, top):
    save(tmp_path / "ref.nii.gz", blocks(1, 0, 1))
    shades = ndimage.gaussian_filter(blocks(10, 8, 7) / 10, 0.6) * top
    save(tmp_path / "ai.nii.gz", shades.astype(np.uint8 if top > 1 else np.float32))
    assert "Threshold it" in evaluate(*PAIR).err
    assert ("such as 128" in evaluate(*PAIR, "--threshold", 0.5).err) == (top > 1)
    result = evaluate(*PAIR, "--threshold", 0.3 * top)
    assert scores_of(result)["dice"]["estimate"] > 0.95
    curve = [
        (float(row["sensitivity"]), float(row["false_positives_per_scan"])) for row in result.table("by_score.csv")
    ]
    assert curve == [(0.5, 0), (0.5, 1), (1, 1)]


def test_small_candidates_are_findings_under_the_same_size_rule(evaluate, tmp_path):
    reference, small = blocks(1, 1), blocks(0, 1, 0, 3)
    small[2, 3, 22] = 2
    save(tmp_path / "ref.nii.gz", reference)
    save(tmp_path / "ai/lesions.nii.gz", blocks(1))
    save(tmp_path / "ai/small_candidates.nii.gz", small)
    (tmp_path / "ai/run.json").touch()
    (tmp_path / "ai/lesions.csv").write_text("lesion,confidence\n1,0.9\n")
    reasons = "lesion,probability,reason\n1,0.6,under 5 mm\n2,0.7,under 5 mm\n3,0.1,doubtful: a vessel\n"
    (tmp_path / "ai/small_candidates.csv").write_text(reasons)
    segments = tmp_path / "ai/lesions.seg.nrrd"
    write_seg_nrrd(sitk.ReadImage(tmp_path / "ai/lesions.nii.gz"), [Segment("Lesion 1", 1)], segments)
    for result, least_mm, false_positives in (("ai", 0, 1), (f"ai={segments}", 5, 0)):
        scores = scores_of(evaluate(*PAIR[:3], result, "--min-diameter", least_mm))
        assert (scores["missed"], scores["false_positives"]) == (0, false_positives)
    assert [point["score"] for point in scores["curve"]] == pytest.approx([0.9, 0.6, 0.1])
    # Someone who corrects a result's segments into a reference has not adopted its small candidates.
    save(tmp_path / "ai.nii.gz", blocks(1))
    assert scores_of(evaluate("--reference", segments, "--candidate", "ai.nii.gz"))["missed"] == 0


def test_a_results_curve_goes_on_through_its_doubtful_findings_and_its_models_are_named(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 1))
    save(tmp_path / "ai/lesions.nii.gz", blocks(1))
    save(tmp_path / "ai/small_candidates.nii.gz", blocks(0, 1, 0, 2))
    detector = {"name": "site-2", "files": {"plans.json": "0" * 64, "weights.pth": "0123456789ab" + "f" * 52}}
    (tmp_path / "ai/run.json").write_text(json.dumps({"detector": detector, "refiner": None}))
    (tmp_path / "ai/lesions.csv").write_text("lesion,confidence\n1,0.9\n")
    (tmp_path / "ai/small_candidates.csv").write_text("lesion,probability,set_aside\n1,0.2,doubtful\n2,0.3,doubtful\n")
    result = evaluate(*PAIR[:3], "ai", report=True)
    scores = scores_of(result)
    assert (scores["missed"], scores["false_positives"]) == (1, 0)
    curve = [(point["sensitivity"], point["false_positives_per_scan"]) for point in scores["curve"]]
    assert curve == [(0.5, 0), (0.5, 1), (1, 1)]
    assert scores["models"] == ["detector site-2 (SHA-256 0123456789ab)"]
    assert scores["models"][0] in result.html


def test_a_mask_on_another_grid_is_scored_only_on_the_users_word(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(0, 1))
    save(tmp_path / "ai.nii.gz", blocks(0, 1).repeat(2, axis=2), (1.5, 1.0, 0.4))
    assert "--aligned" in evaluate(*PAIR).err
    assert scores_of(evaluate(*PAIR, "--aligned"))["dice"]["estimate"] > 0.8


@pytest.mark.parametrize(("choice", "true", "drawn"), [("--labels", (1, 2), (0, 2)), ("--threshold", (0, 1), (1, 3))])
def test_a_table_of_synonyms_leaves_the_other_choices_in_force(evaluate, tmp_path, choice, true, drawn):
    save(tmp_path / "ref.nii.gz", blocks(*true))
    save(tmp_path / "ai.nii.gz", blocks(*drawn))
    (tmp_path / "names.csv").write_text("structure,label\nTV,1\n")
    assert scores_of(evaluate(*PAIR, "--synonyms", "names.csv", choice, "2"))["dice"]["estimate"] == 1


def test_named_structures_are_scored_each_on_its_own(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tumsam.validation.cohort.write_report", lambda *_, **__: None)
    for name, labels, names in (("ref", (1, 2), ("TV", "Cochlea")), ("ai", (1, 2, 2), ("gtv", "Cochlea_L"))):
        segments = [Segment(each, label) for label, each in enumerate(names, 1)]
        write_seg_nrrd(sitk.ReadImage(save(tmp_path / "plain.nii.gz", blocks(*labels))), segments, f"{name}.seg.nrrd")
    save(tmp_path / "plain.nii.gz", blocks(7, 5))
    (tmp_path / "names.csv").write_text("Structure;Also;Label\nTV;GTV;7,0\nCochlea;Cochlea_*;5\n")
    arguments = ("evaluate", "--reference", "ref.seg.nrrd", "--candidate", "ai.seg.nrrd", "plain.nii.gz", "-o", "out")
    assert 'no segment named "TV"' in command(*arguments, "--segment", "TV", "--segment", "Cochlea").err
    assert command(*arguments, "--synonyms", "names.csv").status == 0
    dice = {
        (row["structure"], row["candidate"]): float(row["dice"]) for row in rows_of(tmp_path / "out/structures.csv")
    }
    assert dice == pytest.approx(
        {("TV", "ai"): 1, ("TV", "plain"): 1, ("Cochlea", "ai"): 2 / 3, ("Cochlea", "plain"): 1}
    )
    assert 'href="structures/Cochlea/report.html"' in (tmp_path / "out/report.html").read_text("utf-8")


def test_brats_scores_follow_the_challenges_rules(evaluate, tmp_path):
    """Of two large lesions one is missed, and scores 0 as a false positive does. A speck only counts as found."""
    reference, drawn = blocks(3, 3), blocks(3, 0, 1)
    reference[0, 0, 40] = drawn[0, 0, 40] = 3
    drawn[:, :, :2] = 0
    save(tmp_path / "ref.nii.gz", reference)
    save(tmp_path / "ai.nii.gz", drawn)
    scores = scores_of(evaluate(*PAIR, "--brats"))["brats_met"]
    names = ("all_instance_f1_et", "all_instance_f1_tc", "small_instance_f1_tc", "lesionwise_dsc_mean_tc")
    assert [scores[name] for name in names] == pytest.approx([4 / 5, 4 / 6, 2 / 3, 0.8 / 3])
    assert scores["all_instance_f1_rc"] is None


def test_an_upgrade_is_compared_lesion_by_lesion(evaluate, tmp_path):
    save(tmp_path / "ref.nii.gz", blocks(1, 1, 1))
    save(tmp_path / "ai.nii.gz", blocks(1, 1, 0, 1))
    evaluate(*PAIR)
    (tmp_path / "out").rename(tmp_path / "before")
    same = evaluate(*PAIR, "--compare", "before")
    assert (same.status, same.table("changes.csv")) == (0, [])
    drawn = blocks(1, 0, 1, 0, 1)
    drawn[:, :, :1] = 0
    save(tmp_path / "ai.nii.gz", drawn)
    worse = evaluate(*PAIR, "--compare", "before", report=True)
    assert worse.status == 4
    assert {row["change"]: row["past_tolerance"] == "True" for row in worse.table("changes.csv")} == {
        **dict.fromkeys(("Dice fell", "now missed", "new false positive"), True),
        **dict.fromkeys(("HD95 rose", "now detected", "false positive gone"), False),
    }
    assert "3 past the tolerances" in worse.html
    assert evaluate(*PAIR, "--compare", "before", "--max-change", "dice=0.1,misses=1,false-positives=1").status == 0
    assert "--hd95 directed" in evaluate(*PAIR, "--compare", "before", "--hd95", "pooled").err
    save(tmp_path / "ref.nii.gz", blocks(1, 1))
    assert "is not the one in before" in evaluate(*PAIR, "--compare", "before").err


def test_usual_names_have_different_colours_however_they_are_spelled():
    assert len(set(map(source_colour, ("TumSam", "nnU-Net", "A", "B", "C", "v1", "v2")))) == 7
    assert source_colour("Dr A") == source_colour("dr_a")


@pytest.mark.parametrize("word", ["Segment_", "Label "])
def test_tissues_are_not_merged_once_their_values_have_become_segments(evaluate, command, tmp_path, word):
    segments = [Segment(f"{word}{label}", label) for label in (1, 2, 4)]
    pair = ("--reference", "ref.seg.nrrd", *PAIR[2:])
    save(tmp_path / "ai.nii.gz", blocks(1, 1, gap=False))
    write_seg_nrrd(sitk.ReadImage(save(tmp_path / "ref.nii.gz", blocks(1, 4, 2, gap=False))), segments, "ref.seg.nrrd")
    assert "tumour and oedema" in evaluate(*pair).err
    assert scores_of(evaluate(*pair, "--labels", "1,4"))["dice"]["estimate"] == 1
    assert scores_of(evaluate(*pair, "--segment", "*"))["dice"]["estimate"] == 0.8
    for name in ("ref.nii.gz", "ref.seg.nrrd"):
        assert "tumour and oedema" in command("convert", name, "lesions.nrrd", "--split").err
    write_seg_nrrd(sitk.ReadImage(save(tmp_path / "ref.nii.gz", blocks(1, 4, 2))), segments, "ref.seg.nrrd")
    save(tmp_path / "ai.nii.gz", blocks(1, 1, 1))
    assert scores_of(evaluate(*pair))["dice"]["estimate"] == 1
