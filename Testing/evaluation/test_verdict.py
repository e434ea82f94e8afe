"""Whether a candidate is within the raters' variation, and the design in which one rater drew a subset."""

import numpy as np
import pytest
import SimpleITK as sitk

from support.generated_cohort import write_cohort
from support.simulated_raters import CANDIDATE, simulate_pairs
from support.simulated_studies import save
from tumsam.evaluation import EvaluationOptions, Margins, Source, gather_cohort
from tumsam.evaluation import evaluate as evaluate_cohort
from tumsam.evaluation.scores import DETECTED, LesionScore, ScanScore
from tumsam.evaluation.verdict import RaterPairs
from tumsam.imaging import Segment, write_seg_nrrd


def level(seed, patients, handicap, margins=None):
    return simulate_pairs(np.random.default_rng(seed), patients, handicap).expert_level(CANDIDATE, margins or Margins())


def test_a_rater_is_non_inferior_a_poor_candidate_is_inferior_and_few_patients_settle_nothing():
    assert [level(0, *study).verdict for study in ((150, 0), (60, 2.5))] == ["non-inferior", "inferior"]
    few = level(0, 8, 0)
    assert few.verdict == "inconclusive"
    assert f"about {few.more_patients} more" in few.sentence
    assert "too few patients" in level(0, 1, 0).sentence


def test_a_candidate_at_the_margin_is_seldom_called_either_way():
    truth = level(0, 1500, 1).measures
    margins = Margins(**{name: abs(one.difference.estimate) for name, one in truth.items()})
    verdicts = [one.verdict for seed in range(60) for one in level(seed, 20, 1, margins).measures.values()]
    assert 0.88 < verdicts.count("inconclusive") / len(verdicts) < 1


@pytest.mark.parametrize(
    ("patients", "lesions", "lacking", "verdict"),
    [(50, 1, 0, "non-inferior"), (3, 40, 0, "inconclusive"), (50, 1, 8, "inconclusive")],
)
def test_perfect_agreement_needs_enough_patients_and_all_masks(patients, lesions, lacking, verdict):
    keys = [
        (str(n), *pair) for n in range(patients) for pair in ("AB", "BA", "AX", "BX") if n >= lacking or "X" not in pair
    ]
    same = {"dice": 1, "mean_surface_distance_mm": 0}
    rows = [LesionScore(*key, True, n, DETECTED, *[0] * 6, **same) for key in keys for n in range(lesions)]
    scans = [ScanScore(*key, *[0] * 11, ()) for key in keys]
    pairs = RaterPairs(("A", "B"), rows, scans, {str(n): n for n in range(patients)})
    assert pairs.expert_level("X", Margins()).verdict == verdict


def test_a_real_radiologist_is_not_inferior_until_the_contours_are_shrunk(real_data, tmp_path):
    *raters, fourth = (Source(f"{n}", real_data / f"four-raters/rater-{n}") for n in range(1, 5))
    (tmp_path / "shrunk").mkdir()
    for path in fourth.path.iterdir():
        shrunk = sitk.BinaryErode(sitk.ReadImage(path) != 0, [1, 1, 0], sitk.sitkCross)
        sitk.WriteImage(shrunk, tmp_path / "shrunk" / path.name)
    evaluation = evaluate_cohort(
        gather_cohort(raters, [fourth, Source("shrunk", tmp_path / "shrunk")]), tmp_path / "work"
    )
    assert evaluation.expert_level["4"].verdict != "inferior"
    assert evaluation.expert_level["shrunk"].verdict == "inferior"
    assert len(repr(evaluation)) < 1000


@pytest.fixture(scope="module")
def raters(tmp_path_factory):
    """Three raters and a candidate of the same skill on 24 patients, and masks that should earn no verdict."""
    folder, random = tmp_path_factory.mktemp("raters"), np.random.default_rng(0)
    points = np.indices((16, 30, 30)).T

    def ball(centre):
        return random.normal(5, 0.1) > np.linalg.norm(points - centre - random.normal(0, 0.3, 3), axis=-1).T

    for case in range(24):
        masks = {name: ball((8, 8, 7)) | ball((8, 8, 22)) for name in ("a", "b", "c", "ai")}
        masks["poor"] = masks["ai"] & ((points.T[2] < 15) | (case % 3 == 1))
        masks["empty"], masks["flipped"] = masks["c"] & False, masks["c"][:, ::-1]
        masks["careless"] = masks["c"] & ((points.T[2] < 15) | (case % 3 == 0))
        masks["copy"] = masks["abc"[case % 3]] | (points.sum(axis=-1).T == 0)
        masks["part"] = masks["a" if case < 6 else "ai"]
        masks["twin"] = masks["triplet"] = masks["a"]
        masks["vote"] = np.sum([masks[name] for name in "abc"], axis=0) > 1
        for name, mask in masks.items():
            save(mask.astype(np.uint8), folder / name / f"p{case:02}.nii")
    return folder


@pytest.mark.parametrize(
    ("references", "candidate", "words"),
    [
        ("a b c", "ai", "ai is non-inferior"),
        ("a b c", "poor", "poor is inferior"),
        ("a b empty", "poor", "mask of empty shares nothing with any other rater's in 24 cases"),
        ("a b flipped", "poor", "mask of flipped shares nothing"),
        ("a flipped", "poor", "mask of flipped shares nothing"),
        ("a b careless", "poor", "rater careless is worse than the others by more than the margin for sensitivity"),
        ("a b c", "copy", "the same as that of a, b and c in 24 cases"),
        ("a b c", "part", "the same as that of a in 6 cases"),
        ("a b c", "vote", "the same as that of STAPLE of a, b and c"),
        ("a twin", "triplet", "so one seems to have been made from the other"),
        ("a", "part", "the same as that of a in 6 cases"),
    ],
)
def test_neither_a_broken_rater_nor_a_copy_earns_a_verdict(raters, tmp_path, references, candidate, words):
    *references, tested = (Source(name, raters / name) for name in [*references.split(), candidate])
    options = EvaluationOptions(margins=Margins(sensitivity=0.15))
    level = evaluate_cohort(gather_cohort(references, [tested]), tmp_path, options).expert_level[candidate]
    assert words in level.sentence
    assert (level.verdict == "none") == (f"{candidate} is " not in words)


@pytest.mark.parametrize("status", ["draft", "accepted"])
def test_tumsams_own_draft_is_no_reference(evaluate, raters, tmp_path, status):
    drawn = sitk.ReadImage(raters / "a" / "p00.nii")
    write_seg_nrrd(drawn, [Segment("Lesion 1", 1, status=status)], tmp_path / "ref.seg.nrrd")
    result = evaluate("--reference", "ref.seg.nrrd", "--candidate", f"AI={raters / 'ai' / 'p00.nii'}", report=True)
    level = result.summary["candidates"]["AI"]["expert_level"]
    assert (level["verdict"], result.out.startswith(level["sentence"])) == ("none", True)
    assert "no independent reference" in result.html


def test_one_run_gives_the_papers_design(evaluate, tmp_path):
    """Two training cases have one rater, all four test cases two, and half of those a third."""
    write_cohort(tmp_path, 6, ("a", "b", "c", "good"), shape=(16, 24, 28))
    rows = ["case,dataset,note,reference A,Reader B,rater C,candidate AI"]
    for number, count in enumerate((1, 1, 2, 2, 3, 3)):
        raters = [f"{name}/p000{number}.nii.gz" if place < count else "" for place, name in enumerate("abc")]
        candidate = f"good/p000{number}.nii.gz" if count > 1 else ""
        rows.append(",".join([f"p{number}", "test" if count > 1 else "training", "x", *raters, candidate]))
    (tmp_path / "m.csv").write_text("\n".join(rows))
    result = evaluate("--manifest", "m.csv", report=True)
    summary, others = result.summary, result.summary["other_references"]
    assert (result.status, summary["reference"]["name"]) == (0, "Union of A and B")
    assert [(each["dataset"], each["cases"]) for each in summary["cohort"]["datasets"]] == [
        ("training", 2),
        ("test", 4),
    ]
    references = (summary, others["A"], others["STAPLE of A, B and C"], summary["leave_one_out"]["C"])
    assert [each["candidates"]["AI"]["cases"] for each in references] == [4, 4, 2, 2]
    assert others["A"]["raters"]["B"]["by_diameter"]
    assert (tmp_path / "out/by_diameter_first_rater.svg").is_file()
    assert 'class="warning"' not in result.html
    sentence = summary["candidates"]["AI"]["expert_level"]["sentence"]
    assert result.out.startswith(sentence)
    assert result.html.index(sentence) < result.html.index("<table")
    assert "were not used: note" in result.out
    assert len(result.table("files.csv")) == 2 + 4 * 3 + 2


def test_a_cohort_without_candidates_is_described(evaluate, tmp_path):
    write_cohort(tmp_path, 2, ("a",), shape=(16, 24, 28))
    result = evaluate("--reference", "a", report=True)
    assert (result.status, result.summary["cohort"]["cases"], result.summary["candidates"]) == (0, 2, {})
    assert "<h2>Cohort</h2>" in result.html
    assert "<h2>Detection</h2>" not in result.html
