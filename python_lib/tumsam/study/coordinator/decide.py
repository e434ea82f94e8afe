"""Whether a study may stop early. The decision gives away no estimate, and nothing of any one answer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tumsam.errors import TumSamError
from tumsam.files.records import read_record, write_record
from tumsam.study.coordinator.blinding import guesses_in
from tumsam.study.coordinator.key import COORDINATOR_FOLDER, Key, read_key, with_styles
from tumsam.study.coordinator.returns import read_answers
from tumsam.study.design.recognition import style_balanced
from tumsam.study.design.stopping import BETTER, FUTILE, NON_INFERIOR, STYLE, mean_shares, reason_after
from tumsam.study.reader.answers import Answer
from tumsam.wording import counted

DECISION_FILE = "decision.json"
DECISION_VERSION = 2


@dataclass(frozen=True)
class Decision:
    stop: bool
    reason: str  # "better", "non-inferior", "futile" or "style"; empty while the study goes on
    patients: int  # whom every reader has finished, counted from the first without a gap
    planned_patients: int
    under_test: str
    margin: float
    waiting_for: list[str]  # the readers who have not finished the next patient

    @property
    def finding(self) -> str:
        """The reason to stop, as a sentence."""
        name, claim = self.under_test, "non-inferior to" if self.margin else "better than"
        if self.reason == FUTILE and self.patients == self.planned_patients:
            return f"No patient is left, and it has not been shown that {name} is {claim} every other source."
        return {
            BETTER: f"{name} is better than every other source.",
            NON_INFERIOR: f"{name} is non-inferior to every other source, within a margin of {100 * self.margin:g} "
            f"points: it is preferred more than {50 - 100 * self.margin:g}% of the time.",
            FUTILE: f"Going on is futile: it is very unlikely to show that {name} is {claim} every other source.",
            STYLE: f"Style alone could explain how {name} has fared, so the study can claim nothing.",
        }.get(self.reason, "")

    @property
    def text(self) -> str:
        """What the coordinator is told."""
        read = f"All readers have finished {self.patients} of {counted(self.planned_patients, 'patient')}"
        if self.stop:
            return f"Stop. {self.finding} {read}."
        return f"Go on. {read}; the next one waits for {', '.join(self.waiting_for)}."


@dataclass(frozen=True)
class Evidence:
    decision: Decision
    shares: dict[str, NDArray[np.float64]]  # by opponent: the share of trials won in each finished patient, or NaN
    balanced_shares: dict[str, NDArray[np.float64]]  # the same, of the trials in which style favours neither source
    balanced_trials: dict[str, tuple[int, int]]  # how many those are, and of how many


def decide(study: Path) -> Decision:
    """Decide on the answers collected so far, and record that in the coordinator's folder."""
    key = read_key(study)
    if not key.stop_early:
        raise TumSamError(
            f"{study} was not planned to stop early, so it must be read to the end. To plan one that may, set "
            "under_test and stop_early = true in the study file."
        )
    decision = evidence_in(with_styles(study, key), read_answers(study, key)).decision
    now = datetime.now(UTC).isoformat(timespec="seconds")
    write_record(study / COORDINATOR_FOLDER / DECISION_FILE, DECISION_VERSION, {**asdict(decision), "decided_at": now})
    return decision


def final_evidence(study: Path, key: Key, logs: Mapping[str, list[Answer]]) -> Evidence:
    """Give the evidence to report. If the last decision was a futile stop, only a claim shown since then undoes it.

    Readers go on answering while the coordinator decides, and those answers may make the study look open again.
    """
    evidence, path = evidence_in(key, logs), study / COORDINATOR_FOLDER / DECISION_FILE
    if evidence.decision.stop or not path.is_file():
        return evidence
    remedy = "Decide again, which writes it afresh."
    recorded = read_record(path, DECISION_VERSION, remedy)
    if "reason" not in recorded:
        raise TumSamError(f"{path} is damaged.", remedy)
    futile = replace(evidence.decision, stop=True, reason=FUTILE)
    return replace(evidence, decision=futile) if recorded["reason"] == FUTILE else evidence


def evidence_in(key: Key, logs: Mapping[str, list[Answer]]) -> Evidence:
    """Use patients in the planned order, up to the first whom some reader has not finished. Repeats do not count.

    A claim must also hold in the trials in which style favours neither source, and readers must not know the source.
    """
    opponents = [name for name in key.sources if name != key.under_test]
    place_of = {patient: place for place, patient in enumerate(key.patient_order)}
    rows, items, scores = [], [], []
    first_unread: dict[str, int] = {}
    for assignment in key.assignments:
        choices = {answer.trial: answer.choice for answer in logs[assignment.reader]}
        for trial, view in enumerate(assignment.views, start=1):
            if not view.repeat:
                side, patient = view.sources.index(key.under_test), place_of[key.items[view.item].patient]
                rows.append((opponents.index(view.sources[1 - side]), patient))
                items.append(key.items[view.item])
                scores.append(0.5 if choices.get(trial) == "tie" else choices.get(trial) == ("left", "right")[side])
                if trial not in choices:
                    first_unread.setdefault(assignment.reader, patient)
    finished = min(first_unread.values(), default=len(place_of))
    places, wins, kept, counts = np.array(rows), np.array(scores, float), np.zeros(len(rows), bool), {}
    for place, other in enumerate(opponents):
        own = np.flatnonzero(places[:, 0] == place)
        read = places[own, 1] < finished
        kept[own] = style_balanced([items[at] for at in own], key.under_test, other, np.where(read, wins[own], np.nan))
        counts[other] = int(kept[own][read].sum()), int(read.sum())
    planned, balanced = (mean_shares(len(place_of), len(opponents), places[at], wins[at]) for at in (..., kept))
    reason = reason_after(planned, finished, key.margin)
    if reason in (BETTER, NON_INFERIOR):
        recognised = any(one.recognised for one in guesses_in(key, logs).values())
        without_style = reason_after(balanced, finished, key.margin)
        if without_style == FUTILE or recognised or not np.isfinite(balanced).any(axis=1).all():
            reason = STYLE
        elif without_style != BETTER:
            reason = without_style
    waiting_for = [reader for reader, patient in first_unread.items() if patient == finished]
    decision = Decision(bool(reason), reason, finished, len(place_of), key.under_test, key.margin, waiting_for)
    shares, balanced_shares = (dict(zip(opponents, each[:, :finished], strict=True)) for each in (planned, balanced))
    return Evidence(decision, shares, balanced_shares, counts)
