import os
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

import tumsam
from support.simulated_studies import outline, raggedness, rows_of, styled_study, summary_of
from tumsam.study.analysis.blinding import analyse_blinding
from tumsam.study.coordinator.decide import decide
from tumsam.study.coordinator.key import load_drawings, read_key
from tumsam.study.coordinator.overview import describe_plan
from tumsam.study.coordinator.preview import Preview
from tumsam.study.coordinator.returns import collect_answers
from tumsam.study.coordinator.simulated import simulate_reading
from tumsam.study.coordinator.unblind import unblind
from tumsam.study.design.items import Item
from tumsam.study.design.recognition import recognise, style_balanced

AS_DRAWN = "even_style = false"


def pick_the_smoother(study, least=0.0):
    """Readers who like nothing but smoothness, and toss a coin if the difference is under `least`. Gives each gap."""
    random, gaps = np.random.default_rng(0), []
    for bundle in (study / "readers").iterdir():
        reading = tumsam.open_reading(bundle)
        while trial := reading.next_trial():
            left, right = (raggedness(sitk.GetArrayFromImage(mask)) for mask in trial.masks)
            gaps.append(abs(left - right))
            reading.answer(trial, ("left", "right")[int(left > right) if gaps[-1] >= least else random.integers(2)])
    return np.array(gaps)


def ai_side(reader, item, view):
    return ("left", "right")[view.sources.index("AI")]


def items_with(gaps, lesions=1):
    """Items in which "a" is rougher than "b" by so many visible differences."""
    dice = {"a": {"b": 0.8}, "b": {"a": 0.8}}
    styles = ({"a": {"roughness": 0.04 * gap}, "b": {"roughness": 0}} for gap in gaps)
    return [Item(n, "", f"p{n // lesions}", 1, "", ["a", "b"], dice, {}, {}, one) for n, one in enumerate(styles)]


def test_a_reader_who_likes_smoothness_earns_no_claim_for_contours_shown_as_drawn(tmp_path, command):
    study, _, _ = styled_study(tmp_path, 13, AS_DRAWN)
    plan = command("study", "create", tmp_path / "STUDY.toml", "-o", tmp_path / "again").out
    assert "Shape gives a source away" in plan
    assert "tells AI from Hand in 100%" in plan
    assert "Source 'Hand' has a rougher outline than 'AI' in 13 of 13 lesions" in plan
    assert (tmp_path / "again" / "coordinator" / "giveaways.png").is_file()
    examples = Preview(study)
    left, right = (raggedness(sitk.GetArrayFromImage(mask)) for mask in examples.trial(1).masks)
    assert (examples.captions[0], left > right) == ("On the left, 'Hand' has a rougher outline than 'AI'", True)

    pick_the_smoother(study)
    said = command("study", "analyse", study, "-o", tmp_path / "out").out
    summary, page = summary_of(tmp_path / "out"), (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert summary["raw"]["AI"]["Hand"]["wins"] == 26
    assert summary["blinding"]["holds"] is False
    assert summary["blinding"]["adjusted"]["AI"]["Hand"]["style_could_explain"]
    assert said.startswith("Style alone could explain")
    assert "is preferred" not in said
    assert "The blind did not hold" in page
    assert "Chance that AI is preferred to Hand" not in page


def test_by_default_that_reader_sees_no_difference_and_prefers_nobody(tmp_path, command):
    study, key, _ = styled_study(tmp_path, 13)
    assert "The sources look alike" in describe_plan(key)
    assert not Preview(study).total
    assert (pick_the_smoother(study) > 0.04).mean() < 0.25
    assert command("study", "analyse", study, "-o", tmp_path / "out").status == 0
    summary = summary_of(tmp_path / "out")
    chance = summary["win_probability"]["AI"]["Hand"]
    assert summary["blinding"]["holds"] is True
    assert chance["low"] < 0.5 < chance["high"]
    originals = (sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "Hand" / f"{item.case}.nii")) for item in key.items)
    shown = (load_drawings(study, item)["Hand"].whole((28, 28, 28)) for item in key.items)
    assert summary["blinding"]["furthest_moved"]["Hand"]["dice"] == min(map(tumsam.dice, originals, shown)) >= 0.95
    row = rows_of(tmp_path / "out" / "comparisons.csv")[0]
    drawn = (sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name / f"{row['case']}.nii")) for name in key.sources)
    assert float(row["dice"]) == round(tumsam.dice(*drawn), 6)


def test_a_real_preference_is_still_found(tmp_path, command):
    def draw(random, depth_mm):
        return outline(random, depth_mm), outline(random, depth_mm + 1, 0.3, 0.4)

    study, key, truths = styled_study(tmp_path, 13, draw=draw)

    def choose(reader, item, view):
        drawings, truth = load_drawings(study, item), truths[item.case]
        left, right = (tumsam.dice(drawings[name].whole(truth.shape), truth) for name in view.sources)
        return "left" if left > right else "right"

    simulate_reading(study, choose)
    assert command("study", "analyse", study, "-o", tmp_path / "out").out.startswith("AI is preferred to Hand")
    assert summary_of(tmp_path / "out")["blinding"]["holds"]
    assert float(rows_of(tmp_path / "out" / "win_probabilities.csv")[0]["adjusted_low"]) > 0.5
    assert "'Hand' has a contour over 30% larger" in key.warnings[0]


def test_lesions_too_small_to_even_out_are_not_said_to_look_alike(tmp_path):
    def draw(random, depth_mm):
        small_mm = depth_mm - depth_mm.max() + 1
        return outline(random, small_mm, 0.1), outline(random, small_mm, 0.1, 0.6) | (small_mm > 0.9)

    _, key, _ = styled_study(tmp_path, 12, draw=draw)
    assert "Shape gives a source away" in describe_plan(key)


def test_too_few_patients_are_never_taken_for_a_blind_that_holds(tmp_path):
    study, key, _ = styled_study(tmp_path, 3)
    assert "too few patients to tell" in describe_plan(key)
    simulate_reading(study, ai_side)
    assert analyse_blinding(unblind(study)).verdict == "unknown"


@pytest.mark.parametrize(("extra", "reason"), [(AS_DRAWN, "style"), ("", "better")])
def test_stopping_early_claims_nothing_that_style_could_explain(tmp_path, command, extra, reason):
    study, _, _ = styled_study(tmp_path, 10, f"stop_early = true\n{extra}")
    simulate_reading(study, ai_side)
    assert (decide(study).stop, decide(study).reason) == (True, reason)
    said = command("study", "analyse", study, "-o", tmp_path / "out").out
    assert ("better than" in said, "is preferred" in said) == (reason == "better",) * 2
    table = shutil.copy(tmp_path / "out" / "comparisons.csv", tmp_path / "copy.csv")
    assert "could stop early" in command("rank", table, "-o", tmp_path / "ranked").err
    (older := tmp_path / "out" / "comparisons.csv").write_text("winner,loser\nAI,Hand\n")
    assert "could stop early" in command("rank", older, "-o", tmp_path / "ranked").err


def test_readers_who_can_name_the_source_break_the_blind_and_the_claim(tmp_path):
    study, _, _ = styled_study(tmp_path, 10, "stop_early = true\nguesses = 1")
    simulate_reading(study, ai_side, guess=lambda *shown: "unsure" if shown[1].case == "p00" else ai_side(*shown))
    blinding = analyse_blinding(unblind(study))
    assert (blinding.shapes[0].verdict, blinding.verdict, decide(study).reason) == ("holds", "broken", "style")
    assert [(one.count, one.index.estimate) for one in blinding.guesses.values()] == [(20, 0.9), (20, -0.9)]


@pytest.mark.parametrize(("guesses", "index"), [(("computer", "computer"), 0), (("computer", "person"), 1)])
def test_a_raters_index_is_the_difference_between_the_sources(tmp_path, guesses, index):
    study, _, _ = styled_study(tmp_path, 8, "guesses = 0.6", "rating")
    simulate_reading(study, lambda *_: "correct", guess=lambda _, item, view: guesses[view.sources == ("Hand",)])
    blinding = analyse_blinding(unblind(study))
    assert (blinding.guesses["AI"].index.estimate, blinding.holds) == (pytest.approx(index), not index)


def test_a_guess_follows_its_answer_and_comes_home_once(tmp_path):
    study, key, _ = styled_study(tmp_path, 6)
    reading = tumsam.open_reading(shutil.copytree(study / "readers" / "ann", tmp_path / "away"))
    (number,) = key.assignments[0].guess_after
    with pytest.raises(tumsam.TumSamError, match="no guess now"):
        reading.guess(reading.trial(number), "left")
    while trial := reading.next_trial():
        reading.answer(trial, "left")
        assert reading.asks_guess(trial) == (trial.number == number)
    reading.guess(reading.trial(number), "right")
    assert [collect_answers(study, tmp_path / "away")[1] for _ in range(2)] == [7, 0]
    unblinded = unblind(study)
    assert ({one.final.choice for one in unblinded.verdicts}, unblinded.guesses["AI"].count) == ({"left"}, 1)


def test_an_origin_study_shows_contours_as_drawn_and_asks_for_no_more_guesses(tmp_path):
    _, key, _ = styled_study(tmp_path, 3, design="origin")
    assert (key.even_style, key.assignments[0].guess_after) == (False, [])


def test_the_rule_learns_only_from_other_patients():
    found = recognise(items_with([3] * 30 + [0] * 270, lesions=30), "a", "b")
    assert (found.named.estimate, found.verdict) == (0.5, "holds")
    found = recognise(items_with([3] * 14 + [-3] * 2 + [0.9] * 4), "a", "b")
    assert (found.named.estimate, found.verdict) == (pytest.approx((14 + 4 / 2) / 20), "broken")


@pytest.mark.parametrize(("rougher", "patients"), [(4, 8), (3, 8), (4, 12)])
def test_a_cue_that_the_rule_had_too_few_patients_to_learn_is_no_blind_that_holds(rougher, patients):
    found = recognise(items_with([3] * rougher + [0] * (patients - rougher)), "a", "b")
    assert (found.named.estimate, found.verdict) == (0.5, "unknown")


def test_a_few_guesses_that_are_all_right_are_no_blind_that_holds(tmp_path):
    study, _, _ = styled_study(tmp_path, 10, "guesses = 0.2")
    simulate_reading(study, ai_side, guess=ai_side)
    blinding = analyse_blinding(unblind(study))
    assert (blinding.guesses["AI"].count, blinding.shapes[0].verdict, blinding.verdict) == (4, "holds", "unknown")


def test_the_blind_of_an_origin_study_is_broken_if_its_readers_name_every_origin(tmp_path):
    study, _, _ = styled_study(tmp_path, 10, "even_style = true", "origin")
    simulate_reading(study, lambda _, item, view: "computer" if view.sources == ("AI",) else "person")
    blinding = analyse_blinding(unblind(study))
    assert (blinding.shapes[0].verdict, blinding.verdict) == ("holds", "broken")


def test_sources_of_one_style_are_seldom_taken_for_a_broken_blind():
    random = np.random.default_rng(0)
    verdicts = [recognise(items_with(random.normal(0, 1.5, 40), 2), "a", "b").verdict for _ in range(200)]
    assert verdicts.count("holds") >= 190


@pytest.mark.parametrize("least_seen", [1, 0])
def test_a_reader_who_goes_by_style_alone_prefers_nobody_once_that_is_balanced(least_seen):
    random = np.random.default_rng(0)
    gaps = random.normal(0.6, 0.9, 2000)
    wins = np.where(np.abs(gaps) > least_seen, gaps > 0, random.random(2000) < 0.5)
    assert wins.mean() > 0.63
    assert wins[style_balanced(items_with(gaps), "a", "b", wins)].mean() == pytest.approx(0.5, abs=0.025)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_key_that_was_left_open_is_closed_on_opening(tmp_path):
    study, _, _ = styled_study(tmp_path, 1)
    paths = [study / "coordinator" / name for name in ("", "key.sqlite", "study.toml")]
    for path in paths:
        path.chmod(0o755)
    read_key(study)
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700] * 3
