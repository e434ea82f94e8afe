"""The CSV files of a reader study."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tumsam.files.output import write_csv
from tumsam.grouping import grouped
from tumsam.study.analysis.blinding import Blinding
from tumsam.study.analysis.origin import origin_of
from tumsam.study.analysis.preference import Preference, as_choice
from tumsam.study.analysis.rating import RatingResult
from tumsam.study.coordinator.unblind import UnblindedStudy, Verdict
from tumsam.study.reader.answers import Viewing

STUDY_TABLES = ("answers.csv", "comparisons.csv", "ratings.csv", "categories.csv", "sittings.csv", "origins.csv")


def write_answers(study: UnblindedStudy, folder: Path) -> None:
    """Write the audit trail: every answer given, with those that were later changed."""
    rows = (
        {
            "reader": verdict.reader,
            "trial": answer.trial,
            "choice": answer.choice,
            "comment": answer.comment,
            "answered_at": answer.answered_at.isoformat(timespec="milliseconds"),
            "seconds": round(answer.seconds, 3),
            "counts": int(answer is verdict.final),
            "guess": answer.guess,
            **_viewing(answer.viewing),
        }
        for verdict in study.verdicts
        for answer in verdict.answers
    )
    _write(folder / "answers.csv", rows)


def write_comparisons(study: UnblindedStudy, folder: Path) -> None:
    """Write the trials in the form that `tumsam rank` reads."""
    rows = []
    for verdict in study.verdicts:
        one = as_choice(verdict).comparison
        dice = verdict.item.original_dice(one.winner, one.loser)
        more = {"dice": round(dice, 6), "may_stop_early": int(study.key.stop_early)}
        rows.append({**asdict(one), "tie": int(one.tie), **_trial(verdict), **more})
    _write(folder / "comparisons.csv", rows)


def write_ranking(result: Preference, blinding: Blinding | None, folder: Path) -> None:
    ranking = result.ranking
    abilities = (
        {"source": source, "group": group, **asdict(ranking.abilities[source])}
        for group, sources in enumerate(ranking.groups, start=1)
        for source in sources
    )
    _write(folder / "abilities.csv", abilities)
    rows = []
    for source, chances in ranking.win_probability.items():
        for opponent, chance in chances.items():
            raw = result.raw[source].get(opponent)
            counts = {name: getattr(raw, name, 0) for name in ("wins", "losses", "ties")}
            rates = {f"raw_{name}": getattr(raw.rate, name) if raw else None for name in asdict(chance)}
            rows.append({"source": source, "opponent": opponent, **asdict(chance), **counts, **rates})
            if blinding:
                adjusted = blinding.adjusted[source][opponent]
                rows[-1] |= {f"adjusted_{name}": value for name, value in asdict(adjusted.win_probability).items()}
                rows[-1]["style_could_explain"] = int(adjusted.style_could_explain)
    _write(folder / "win_probabilities.csv", rows)


def write_ratings(study: UnblindedStudy, result: RatingResult, folder: Path) -> None:
    ratings = (
        {
            "source": verdict.view.sources[0],
            "category": verdict.final.choice,
            "agree": int(verdict.final.choice in study.key.agreeing),
            "appearance": verdict.appearance,
            **_trial(verdict),
        }
        for verdict in study.verdicts
    )
    _write(folder / "ratings.csv", ratings)
    categories = (
        {"reader": reader, "source": source, "category": category, "count": shares.counts[category], **asdict(share)}
        for reader, own in [("", result.together), *((name, one.ratings) for name, one in result.readers.items())]
        for source, shares in own.sources.items()
        for category, share in shares.shares.items()
    )
    _write(folder / "categories.csv", categories)
    sittings = (
        {"reader": reader, "sitting": number, **asdict(sitting), "start": sitting.start.isoformat(timespec="seconds")}
        for reader, own in result.readers.items()
        for number, sitting in enumerate(own.sittings, start=1)
    )
    _write(folder / "sittings.csv", sittings)


def write_origins(study: UnblindedStudy, folder: Path) -> None:
    rows = (
        {"source": one.view.sources[0], "origin": origin_of(one, study.key), "answer": one.final.choice, **_trial(one)}
        for one in study.verdicts
    )
    _write(folder / "origins.csv", rows)


def _viewing(viewing: Viewing | None) -> dict[str, Any]:
    """Slices are listed across the scan's k, j and i axes, with runs such as 3-9."""
    seen = viewing or Viewing((), (), None)
    axes = zip("kji"[-len(seen.slices) :], seen.slices, strict=False)
    return {
        "view_modes": "; ".join(seen.modes),
        "slices_seen": "; ".join(f"{name} {_runs(slices)}" for name, slices in axes if slices),
        "share_of_slices_seen": None if seen.share_seen is None else round(seen.share_seen, 3),
    }


def _runs(slices: Sequence[int]) -> str:
    runs = grouped(range(len(slices)), lambda place: slices[place] - place).values()
    return " ".join(f"{slices[run[0]]}-{slices[run[-1]]}" if len(run) > 1 else str(slices[run[0]]) for run in runs)


def _trial(verdict: Verdict) -> dict[str, Any]:
    return {
        "patient": verdict.item.patient,
        "reader": verdict.reader,
        "case": verdict.item.case,
        "lesion": verdict.item.lesion,
        "repeat": int(verdict.view.repeat),
        "trial": verdict.final.trial,
        "seconds": round(verdict.seconds, 3),
        "comment": verdict.final.comment,
    }


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    table = list(rows)
    write_csv(path, list(table[0]), table)
