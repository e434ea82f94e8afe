import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.simulated_studies import make_study, source_in, summary_of, write_cases
from tumsam import open_reading
from tumsam.stats.sequential import sequential_mean, shown_above
from tumsam.study.coordinator.decide import decide
from tumsam.study.coordinator.unblind import unblind
from tumsam.study.design.power import PowerOptions, planned_trials
from tumsam.study.design.stopping import fewest_patients, first_stop

STOP_EARLY = 'under_test = "AI"\nstop_early = true\n'


@pytest.mark.parametrize("mean", [0.4, 0.5, 0.8])
def test_the_exact_chance_of_ever_making_a_false_claim_is_under_the_limit(mean):
    """All-or-nothing patients vary the most. For them the chance can be summed over every path."""
    undecided = np.ones(1)
    for patients in range(1, 151):
        undecided = np.convolve(undecided, [1 - mean, mean])
        losses_first = np.arange(patients) >= patients - np.arange(patients + 1)[:, None]
        undecided[shown_above(losses_first, mean)[:, -1]] = 0
    assert 0.01 < 1 - undecided.sum() < 0.025


@given(st.lists(st.sampled_from([0, 0.25, 0.5, 0.75, 1, 1, 1]), min_size=1, max_size=30))
def test_the_interval_holds_the_estimate_and_mirrors_with_the_shares(shares):
    one, other = sequential_mean(shares), sequential_mean(1 - np.array(shares))
    assert 0 <= one.low <= one.estimate <= one.high <= 1
    assert (one.low, one.high) == pytest.approx((1 - other.high, 1 - other.low))
    assert one == sequential_mean([np.nan, *shares])


def test_the_reason_to_stop_holds_against_every_opponent():
    def stop(*means, patients=40, margin=0):
        return first_stop(np.repeat(np.array(means, float)[:, None], patients, axis=1), margin)

    assert stop(1, 1) == (fewest_patients(), "better")
    assert stop(1, 0)[1] == "futile"
    assert stop(1, 0.5, margin=0.15)[1] == "non-inferior"
    read, reason = stop(1, 0.5)
    assert (read < 35, reason) == (True, "futile")
    assert stop(1, patients=3) == (3, "futile")


def test_answers_that_arrive_after_a_futile_stop_do_not_make_the_study_unfinished(tmp_path):
    write_cases(tmp_path, patients=15, lesions=1, sources=("AI", "A"))
    study, _ = make_study(tmp_path, sources=("AI", "A"), readers={"r": ""}, extra=STOP_EARLY + "ties = true")
    reading = open_reading(study / "readers" / "r")
    for _ in range(6):
        reading.answer(reading.next_trial(), "tie")
    assert decide(study).reason == "futile"
    for _ in range(3):
        trial = reading.next_trial()
        reading.answer(trial, "left" if source_in(trial.masks[0]) == "AI" else "right")
    stopped = unblind(study)
    assert (stopped.evidence.decision.reason, stopped.evidence.decision.patients) == ("futile", 9)
    assert not stopped.unfinished
    assert not decide(study).stop
    assert unblind(study).unfinished


def test_a_plan_that_meets_an_opponent_too_rarely_is_warned_of(tmp_path):
    write_cases(tmp_path, patients=9, lesions=1)
    _, key = make_study(tmp_path, readers={"r": ""}, extra=STOP_EARLY)
    assert any(warning.startswith("This study can show nothing") for warning in key.warnings)


@given(st.lists(st.integers(1, 7), min_size=1, max_size=8), st.booleans(), st.integers(0, 2**63 - 1))
def test_readers_meet_patients_in_one_order_and_no_lesion_twice(lesions, independent, seed):
    owners = np.repeat(range(len(lesions)), lesions)
    trials = planned_trials(PowerOptions(0.85, independent_readers=independent), owners, seed)
    assert set(Counter(zip(trials.reader, trials.lesion, strict=True)).values()) == {1}
    assert len(set(zip(trials.patient, trials.opponent, strict=True))) == 3 * len(lesions)
    assert independent or not (trials.opponent == trials.reader + 1).any()
    for reader in range(3):
        own = trials.reader == reader
        assert (np.diff(trials.patient[own]) >= 0).all()
        assert sorted(np.bincount(trials.patient[own])) == sorted(np.minimum(lesions, 4))
        assert np.abs(np.bincount(trials.patient[own], 2 * trials.on_left[own] - 1)).max() <= 1


def test_a_study_stops_when_all_readers_have_shown_enough_and_its_report_says_so(tmp_path, command):
    write_cases(tmp_path, patients=12, lesions=1)
    study, key = make_study(tmp_path, extra=STOP_EARLY, even=True)
    views = {one.reader: one.views for one in key.assignments}
    assert not decide(study).stop

    def read(reader, patients):
        reading = open_reading(study / "readers" / reader)
        while reading.answered < patients:
            trial = reading.next_trial()
            reading.answer(trial, ("left", "right")[views[reader][trial.number - 1].sources.index("AI")])

    read("ra", 1)
    assert "Unfinished" in command("study", "analyse", study, "-o", tmp_path / "too early").out
    for reader, patients in (("ra", 10), ("rb", 9), ("rc", 6)):
        read(reader, patients)
    before = command("study", "decide", study).out
    assert before == "Go on. All readers have finished 6 of 12 patients; the next one waits for rc.\n"
    for content, said in ({"format_version": 99}, "newer TumSam"), ({"format_version": 2}, "damaged"), ([], "damaged"):
        (study / "coordinator" / "decision.json").write_text(json.dumps(content))
        assert said in command("study", "analyse", study, "-o", tmp_path / "refused").err
    read("rc", 9)
    assert command("study", "decide", study).out.startswith("Stop. AI is better than every other source.")
    recorded = json.loads((study / "coordinator" / "decision.json").read_bytes())
    assert (recorded["stop"], recorded["reason"], recorded["patients"]) == (True, "better", 9)

    assert "Unfinished" not in command("study", "analyse", study, "-o", tmp_path / "out").out
    summary = summary_of(tmp_path / "out")
    assert summary["win_probability"]["AI"]["B"] == vars(sequential_mean([1] * 9))
    assert summary["abilities"]["AI"]["low"] is summary["raw"]["AI"]["B"]["rate"]["low"] is None
    report = " ".join((tmp_path / "out" / "report.html").read_text(encoding="utf-8").split())
    assert "valid after stopping early" in report
    assert "compared in pairs on 10 lesions in 10 images of 10 patients" in report
    assert key.warnings == []


def test_a_study_of_fixed_size_is_not_decided(tmp_path, command):
    write_cases(tmp_path, patients=1, lesions=1)
    assert "not planned to stop early" in command("study", "decide", make_study(tmp_path)[0]).err
