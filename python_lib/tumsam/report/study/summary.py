"""summary.json of a reader study."""

from dataclasses import asdict
from typing import Any

from tumsam import __version__
from tumsam.study.analysis.blinding import Blinding
from tumsam.study.analysis.origin import OriginResult
from tumsam.study.analysis.preference import ConsensusDice, Preference
from tumsam.study.analysis.rating import RatingResult
from tumsam.study.coordinator.overview import furthest_moved, identical_pairs
from tumsam.study.coordinator.unblind import UnblindedStudy

FORMAT_VERSION = 1
_VERSIONS = {"format_version": FORMAT_VERSION, "tumsam_version": __version__}


def of_preference(result: Preference, under_test: str) -> dict[str, Any]:
    plain = asdict(result)
    for reader in plain["readers"].values():
        reader.update(reader.pop("ranking"))
    return {**_VERSIONS, "design": "pairwise", "under_test": under_test or None, **plain.pop("ranking"), **plain}


def of_pairwise_study(
    study: UnblindedStudy, blinding: Blinding, result: Preference, dice: dict[str, ConsensusDice]
) -> dict[str, Any]:
    return {
        **of_preference(result, study.key.under_test),
        **_of_study(study, blinding),
        "decision": asdict(study.evidence.decision) if study.evidence else None,
        "intervals_valid_after_stopping": study.key.stop_early,
        "consensus_dice": {source: asdict(scores) for source, scores in dice.items()},
        "identical_pairs": [{"sources": sorted(pair), "count": n} for pair, n in identical_pairs(study.key).items()],
    }


def of_rating_study(study: UnblindedStudy, blinding: Blinding, result: RatingResult) -> dict[str, Any]:
    readers = {}
    for name, reader in result.readers.items():
        plain = asdict(reader)
        for sitting in plain["sittings"]:
            sitting["start"] = sitting["start"].isoformat()
        readers[name] = {**plain.pop("ratings"), **plain}
    return {
        **_VERSIONS,
        "design": "rating",
        "ordered": study.key.task.ordered,
        "agreeing_categories": study.key.agreeing,
        **asdict(result.together),
        "readers": readers,
        "between_readers": list(map(asdict, result.between_readers)),
        "between_readers_folded": list(map(asdict, result.between_readers_folded)),
        "dice_between_sources": [{"sources": one.sources, **asdict(one.dice)} for one in result.overlaps],
        "rejected_twice": [
            {"reader": one.reader, "source": one.view.sources[0], "case": one.item.case, "lesion": one.item.lesion}
            for one, _ in result.rejected_twice
        ],
        **_of_study(study, blinding),
    }


def of_origin_study(study: UnblindedStudy, blinding: Blinding, result: OriginResult) -> dict[str, Any]:
    plain, design = asdict(result), {"design": "origin", "computer": study.key.computer}
    return {**_VERSIONS, **design, **plain.pop("together"), **plain, **_of_study(study, blinding)}


def _of_study(study: UnblindedStudy, blinding: Blinding) -> dict[str, Any]:
    key = study.key
    return {
        "title": key.title,
        "under_test": key.under_test or None,
        "unit": key.task.unit,
        "simulated_readers": key.simulated,
        "finished": not study.unfinished,
        "progress": {one.reader: {"answered": one.answered, "total": one.total} for one in study.readers},
        "viewing": {one.reader: asdict(study.viewings(one.reader)) for one in study.readers},
        "items": len(key.items),
        "items_read": len(study.items_read),
        "lesions_not_found_by_all": len(key.partial_lesions),
        "min_diameter_mm": key.min_diameter_mm,
        "lesions_too_small": key.small_lesions,
        "skipped_cases": key.skipped_cases,
        "blinding_warnings": key.warnings,
        "blinding": {
            "holds": blinding.holds,
            **asdict(blinding),
            "even_style": key.even_style,
            "furthest_moved": {source: most._asdict() for source, most in furthest_moved(key).items()},
        },
    }
