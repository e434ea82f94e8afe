import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk
from sklearn import metrics

from support.simulated_studies import (
    SOURCES,
    make_study,
    rows_of,
    simulate_choices,
    simulate_ratings,
    source_in,
    styled_study,
    summary_of,
    write_cases,
)
from tumsam import dice, open_reading
from tumsam.demo.study import demo_study
from tumsam.report.study import report_study
from tumsam.study.analysis.rating import analyse_ratings
from tumsam.study.analysis.sittings import find_sittings, speed_against_agreement
from tumsam.study.coordinator.key import load_drawings
from tumsam.study.coordinator.simulated import simulate_reading
from tumsam.study.coordinator.unblind import Verdict, unblind
from tumsam.study.reader.answers import Answer


def test_readers_who_judge_by_the_voxels_alone_are_unblinded_rightly(tmp_path, command):
    write_cases(tmp_path, patients=3, lesions=1)
    study, _ = make_study(tmp_path, extra='ties = true\nrepeats = 0.3\ntitle = "<b>T</b>"')
    liking = {"B": 3, "AI": 2, "A": 1, "C": 1}
    for reader in ("ra", "rb"):
        reading = open_reading(study / "readers" / reader)
        reading.answer(reading.next_trial(), "tie")
        for trial in map(reading.trial, range(1, reading.total + 1)):
            left, right = (liking[source_in(mask)] for mask in trial.masks)
            reading.answer(trial, "tie" if left == right else "left" if left > right else "right", "=<script>")
    for name in ("scans", *SOURCES):
        shutil.rmtree(tmp_path / name)
    result = command("study", "analyse", study, "-o", tmp_path / "out")
    assert "Unfinished: rc has answered 0 of 12" in result.out

    summary, page = summary_of(tmp_path / "out"), (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert list(summary["abilities"])[:2] == ["B", "AI"]
    assert (summary["comparisons"], summary["finished"], summary["raw"]["A"]["C"]["ties"]) == (18, False, 3)
    assert summary["raw"]["AI"]["C"]["wins"] == summary["raw"]["C"]["AI"]["losses"] == 6
    assert summary["readers"]["ra"]["repeats"]["accuracy"]["estimate"] == 1
    assert summary["between_readers"][0]["agreement"]["count"] == 3
    for words in ("Unfinished reading", "A tie counted as half a win", "&lt;b&gt;T", "data:image/png"):
        assert words in page
    assert "<script>" not in page
    trail = rows_of(tmp_path / "out" / "answers.csv")
    assert Counter(row["counts"] for row in trail) == {"1": 24, "0": 2}
    assert trail[-1]["comment"] == "'=<script>"


def test_the_papers_pairwise_study_runs_to_a_report_that_rank_reproduces(tmp_path, command):
    write_cases(tmp_path, patients=20, lesions=4)
    study, key = make_study(tmp_path, extra='repeats = 0.1\nconsensus = ["A", "B", "C"]')
    assert "holds no answers yet" in command("study", "analyse", study, "-o", tmp_path / "out").err
    simulate_choices(study)
    assert command("study", "analyse", study, "-o", tmp_path / "out").status == 0
    assert command("rank", tmp_path / "out" / "comparisons.csv", "-o", tmp_path / "ranked").status == 0
    summary, ranked = summary_of(tmp_path / "out"), summary_of(tmp_path / "ranked")
    assert ranked == {name: summary[name] for name in ranked}
    assert (summary["comparisons"], summary["finished"]) == (720, True)
    chance = summary["win_probability"]["AI"]["A"]
    assert chance["low"] < 1 / (1 + np.exp(-1.5)) < chance["high"]
    assert (tmp_path / "out" / "figures" / "preference.svg").is_file()

    masks = {name: sitk.ReadImage(str(tmp_path / name / "p00.nii.gz")) for name in SOURCES}
    first = next(item for item in key.items if item.case == "p00")
    drawn = {name: sitk.GetArrayFromImage(mask) > 0 for name, mask in masks.items()}
    start = load_drawings(study, first)["A"].box[2].start // 16 * 16
    lesion = np.s_[..., start : start + 16]

    def dice(name, reference):
        return metrics.f1_score(reference[lesion].ravel(), drawn[name][lesion].ravel())

    consensus = sitk.GetArrayFromImage(sitk.STAPLE([masks[member] for member in "ABC"]) >= 0.5)
    unions = [drawn[one] | drawn[other] for one, other in ("BC", "AC", "AB")]
    assert first.consensus_dice["AI"] == pytest.approx(dice("AI", consensus))
    assert first.leave_one_out_dice["A"] == pytest.approx(dice("A", unions[0]))
    assert first.leave_one_out_dice["AI"] == pytest.approx(np.mean([dice("AI", union) for union in unions]))


def test_a_key_of_the_first_format_is_scored_like_for_like_too(tmp_path):
    write_cases(tmp_path, patients=2)
    study, key = make_study(tmp_path, extra='consensus = ["A", "B"]')
    simulate_choices(study)
    with closing(sqlite3.connect(study / "coordinator" / "key.sqlite")) as database, database:
        database.execute(
            "UPDATE study SET key = json_set(json_remove(key, '$.consensus_method'), '$.items[0].consensus_dice.A', 0)"
        )
    assert unblind(study).key.items == key.items
    assert key.items[0].leave_one_out_dice["A"] == key.items[0].dice["A"]["B"]


def test_the_report_is_about_the_source_under_test_and_says_what_readers_saw(tmp_path, command):
    write_cases(tmp_path, patients=2, lesions=1)
    study, _ = make_study(tmp_path, readers={"r": ""}, extra='under_test = "ai"')
    reading = open_reading(shutil.move(study / "readers" / "r", tmp_path / "stick"))
    while trial := reading.next_trial():
        left, right = (SOURCES.index(source_in(mask)) for mask in trial.masks)
        seen = [trial.contoured_slices[0] if trial.number <= 9 else [0, 1, 2, 13], [], []]
        reading.answer(trial, "left" if left > right else "right", viewing=trial.viewing(["overlay", "3-D"], seen))
    command("study", "collect", study, tmp_path / "stick")
    result = command("study", "analyse", study, "-o", tmp_path / "out")
    assert [line[:18] for line in result.out.splitlines()[:3]] == ["AI is preferred to"] * 3
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Chance that C is" not in page
    assert "Where AI was not preferred" in page
    assert "<td>9 of 12</td>" in page
    last = rows_of(tmp_path / "out" / "answers.csv")[-1]
    assert (last["view_modes"], last["slices_seen"], last["share_of_slices_seen"]) == (
        "overlay; 3-D",
        "k 0-2 13",
        "0.0",
    )
    assert "is about 'AI'" in command("study", "analyse", study, "-o", tmp_path / "other", "--under-test", "A").err


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("rating"), {"sources": SOURCES[:3], "ending": ".png"}
    write_cases(folder, patients=60, lesions=1, **options)
    study, _ = make_study(folder, design="rating", readers={"v1": "", "v2": ""}, **options)
    simulate_ratings(study)
    report_study(study, folder / "out")
    return folder, summary_of(folder / "out"), rows_of(folder / "out" / "ratings.csv")


def test_category_shares_and_order_of_appearance_equal_counts_of_the_table(rated):
    _, summary, rows = rated
    seen = Counter()
    firsts = [row for row in rows if row["repeat"] == "0"]
    for row in firsts:
        seen[row["reader"], row["case"]] += 1
        assert int(row["appearance"]) == seen[row["reader"], row["case"]]
    for source, shares in summary["sources"].items():
        own = [row for row in firsts if row["source"] == source]
        assert Counter(shares["counts"]) == Counter(row["category"] for row in own)
        assert shares["agree"]["estimate"] == pytest.approx(shares["counts"]["correct"] / 120)
        for place, tally in shares["agree_by_appearance"].items():
            accepted = [int(row["agree"]) for row in own if row["appearance"] == place]
            assert (tally["count"], tally["mean"]["estimate"]) == pytest.approx((40, np.mean(accepted)))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_repeat_scores_equal_scikit_learn(rated):
    _, summary, rows = rated
    own = [row for row in rows if row["reader"] == "v1"]
    firsts = {(row["case"], row["source"]): row for row in own if row["repeat"] == "0"}
    pairs = [(firsts[row["case"], row["source"]], row) for row in own if row["repeat"] == "1"]
    for kind, column in (("categories", "category"), ("folded", "agree")):
        first, second = ([pair[place][column] for pair in pairs] for place in (0, 1))
        scores = summary["readers"]["v1"]["repeats"][kind]
        labels = scores["labels"] if kind == "categories" else ["1", "0"]
        assert scores["confusion"] == metrics.confusion_matrix(first, second, labels=labels).tolist()
        assert scores["kappa"]["estimate"] == pytest.approx(metrics.cohen_kappa_score(first, second))
        assert scores["balanced_accuracy"]["estimate"] == pytest.approx(metrics.balanced_accuracy_score(first, second))
        assert scores["f1"]["estimate"] == pytest.approx(metrics.f1_score(first, second, average="macro"))
    twice = {(one["case"], one["source"]) for one, again in pairs if one["agree"] == again["agree"] == "0"}
    assert twice == {(one["case"], one["source"]) for one in summary["rejected_twice"] if one["reader"] == "v1"}


def test_dice_between_sources_is_split_by_whether_verdicts_matched(rated):
    folder, summary, rows = rated
    verdicts = {
        (row["case"], row["source"]): row["category"] for row in rows if (row["reader"], row["repeat"]) == ("v1", "0")
    }
    scores = {True: [], False: []}
    for case in {row["case"] for row in rows}:
        one, other = (
            sitk.GetArrayFromImage(sitk.ReadImage(str(folder / name / f"{case}.png"))) for name in ("AI", "A")
        )
        scores[verdicts[case, "AI"] == verdicts[case, "A"]].append(2 * (one & other).sum() / (one.sum() + other.sum()))
    split = summary["readers"]["v1"]["source_pairs"][0]["dice_by_category"]
    assert [split[name]["mean"]["estimate"] for name in ("matched", "differed")] == pytest.approx(
        [np.mean(scores[True]), np.mean(scores[False])]
    )


def test_every_figure_of_the_three_blind_paper_is_a_file(rated):
    names = {"categories", "dice_between_sources", "order_of_appearance", "sittings", "repeats_v1", "repeats_v2"}
    figures = {path.stem: ElementTree.parse(path) for path in (rated[0] / "out" / "figures").iterdir()}
    assert set(figures) == names | {"blinding", "examples", "rejected_twice", "unlike_verdicts"}


def test_lone_false_positives_make_no_effect_of_order(tmp_path):
    def change(case, masks):
        masks["AI"][0, :3] = 1

    options = {"sources": SOURCES[:3], "ending": ".png"}
    write_cases(tmp_path, patients=6, lesions=1, change=change, **options)
    study, _ = make_study(tmp_path, design="rating", readers={"r": ""}, extra='unit = "lesion"', **options)
    simulate_reading(study, lambda reader, item, view: "correct" if len(item.sources) == 3 else "incorrect")
    shares = analyse_ratings(unblind(study)).together.sources["AI"]
    assert shares.agree.estimate == 0.5
    assert [(one.count, one.mean.estimate) for one in shares.agree_by_appearance.values()] == [(2, 1)] * 3


def test_a_numbered_scale_has_medians_weighted_kappas_and_its_own_order(tmp_path):
    options, random = {"sources": SOURCES[:2], "ending": ".png"}, np.random.default_rng(0)
    write_cases(tmp_path, patients=16, lesions=1, **options)
    scale = "categories = [0, 1, 2, 3, 4]\nagree = [4, 3]\nrepeats = 0"
    study, _ = make_study(tmp_path, design="rating", readers={"v1": "", "v2": ""}, extra=scale, **options)
    simulate_reading(study, lambda reader, item, view: str(np.clip(item.number % 5 + random.integers(-1, 2), 0, 4)))
    report_study(study, tmp_path / "out")
    summary, rows = summary_of(tmp_path / "out"), rows_of(tmp_path / "out" / "ratings.csv")
    rows.sort(key=lambda row: (row["case"], row["source"]))
    first, second = ([int(row["category"]) for row in rows if row["reader"] == reader] for reader in ("v1", "v2"))
    for weights, kappa in summary["between_readers"][0]["agreement"]["weighted_kappa"].items():
        expected = metrics.cohen_kappa_score(first, second, labels=range(5), weights=weights)
        assert kappa["low"] < kappa["estimate"] == pytest.approx(expected)
    own = [int(row["category"]) for row in rows if row["source"] == "AI"]
    quartiles = [summary["sources"]["AI"]["quartiles"][name] for name in ("lower", "median", "upper")]
    assert quartiles == list(np.percentile(own, [25, 50, 75], method="averaged_inverted_cdf"))
    texts = ElementTree.parse(tmp_path / "out/figures/categories.svg").iterfind(".//{*}g[@id='legend_1']//{*}text")
    assert [text.text for text in texts] == list("01234")


def test_figures_keep_long_names_apart_and_a_scales_own_numbers(tmp_path):
    options = {"sources": SOURCES[:2], "ending": ".png"}
    write_cases(tmp_path, patients=5, lesions=1, **options)
    reader = "A consultant neuroradiologist of the first site"
    scale = "categories = [0, 1, 2]\nagree = [2]"
    study, _ = make_study(tmp_path, design="rating", readers={f'"{reader}"': "", "b": ""}, extra=scale, **options)
    simulate_reading(study, lambda *_: "2")
    report_study(study, tmp_path / "out")
    rows, matrix = (
        [text.text for text in ElementTree.parse(tmp_path / "out" / "figures" / name).iterfind(".//{*}text")]
        for name in ("categories.svg", "repeats_b.svg")
    )
    assert " ".join(rows).count(f"{reader}: AI") == 1
    assert matrix[:5] == ["0", "1", "2", "All sources", "0"]


def test_a_turing_test_gives_its_misclassification_rates(tmp_path, command):
    write_cases(tmp_path, patients=4, lesions=1)
    study, _ = make_study(tmp_path, design="origin", readers={"r": ""}, extra='under_test = "AI"')
    reading = open_reading(study / "readers" / "r")
    while trial := reading.next_trial():
        reading.answer(trial, "computer" if source_in(*trial.masks) == "C" else "person")
    assert "Misclassification rate: 50.0%" in command("study", "analyse", study, "-o", tmp_path / "out").out
    summary = summary_of(tmp_path / "out")
    assert {name: one["mean"]["estimate"] for name, one in summary["by_source"].items()} == {
        "AI": 1,
        "A": 0,
        "B": 0,
        "C": 1,
    }
    assert summary["balanced_rate"]["estimate"] == pytest.approx((1 + 1 / 3) / 2)


def test_a_rating_study_with_one_answer_still_gives_a_labelled_report(tmp_path):
    write_cases(tmp_path, patients=2, lesions=1, change=lambda case, masks: masks["AI"].fill(0))
    study, _ = make_study(tmp_path, design="rating")
    reading = open_reading(study / "readers" / "rb")
    reading.answer(reading.next_trial(), "incorrect")
    assert "accepted in 0.0% of 1 rating" in report_study(study, tmp_path / "out")
    assert "Unfinished reading" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_sittings_split_at_breaks_over_an_hour():
    now, verdicts = datetime(2026, 1, 1, tzinfo=UTC), []
    for sitting, seconds in enumerate((10, 20, 30, 40, 60, 90)):
        for trial in range(10):
            taken = 3601 if sitting and not trial else seconds  # the trial stayed on the screen during the break
            now += timedelta(seconds=taken)
            verdicts.append(
                Verdict("r", None, None, 1, [Answer(1, "good" if trial < sitting else "bad", "", now, taken)])
            )
    sittings = find_sittings(verdicts, ["good"])
    assert [(one.trials, one.agree) for one in sittings] == [(10, place / 10) for place in range(6)]
    assert sittings[0].trials_per_hour == pytest.approx(360)
    assert sittings[3].trials_per_hour == pytest.approx(90)
    assert vars(speed_against_agreement(sittings)) == pytest.approx({"statistic": -1, "p": 2 / 720})


def test_the_demo_is_labelled_as_simulated(tmp_path):
    report = demo_study(tmp_path / "demo")
    assert "Simulated readers." in report.read_text(encoding="utf-8")
    assert next(iter(summary_of(report.parent)["abilities"])) == "Steady"


def test_sources_are_compared_by_their_own_contours_and_three_verdicts_show_no_difference(tmp_path):
    study, key, _ = styled_study(tmp_path, 16, design="rating")
    simulate_reading(
        study, lambda _, item, view: "incorrect" if "Hand" in view.sources and item.number < 3 else "correct"
    )
    result = analyse_ratings(unblind(study))
    files = ((tmp_path / name / f"{item.case}.nii" for name in key.sources) for item in key.items)
    scores = [dice(*(sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in pair)) for pair in files]
    assert result.overlaps[0].scores == scores
    (pair,) = result.together.source_pairs
    assert pair.dice_by_agreement.differed.mean.estimate == pytest.approx(np.mean(scores[:3]))
    difference = pair.agree_difference.mean  # McNemar's exact p for three patients against none is 0.25
    assert difference.low < 0 < difference.estimate == 3 / 16
