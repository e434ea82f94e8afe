"""The monitor's folder of results. Scans and patients are named by codes that only the monitor's own key explains."""

import json
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from tumsam import __version__
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.patients import NOT_GIVEN
from tumsam.files.output import fresh_file, fresh_folder, write_csv, write_json
from tumsam.grouping import grouped
from tumsam.monitor import charts
from tumsam.monitor.drafts import DraftedScan, Model
from tumsam.monitor.measures import AT_LEAST, FEW_PATIENTS, TITLES, Measures
from tumsam.monitor.outcomes import ABSENT, EDITED, OUTCOMES, Outcome
from tumsam.monitor.service import REASONS, Service
from tumsam.report.figures import add_legend, colour, new_figure, save_svg
from tumsam.report.page import write_page
from tumsam.wording import counted

FILES = ("report.html", "commissioning.html", "summary.json", "scans.csv", "lesions.csv", "figures")
_LOOKUP = "codes.csv"
_CAUTION = (
    "An accepted draft is no independent reference. A physician who is shown a contour tends to keep it, and a lesion "
    "that both the model and the physician missed is not counted here. So these figures are not the model's accuracy."
)
_ABSENT = "Of the rejected lesions, {} were only absent from a plan. They may be real, and not treated."
_UNKNOWN = "Its weights have no checksum, so they may have changed. It cannot pass until its model.json lists them."
_ALARMS = {
    "drift": "Drift: more lesions were {name} than before. It was flagged first on {first}, and last on {last}. "
    "Check whether the scanners, the protocol or the patients have changed.",
    "fading": "Fading: fewer lesions were {name} than before. It was flagged first on {first}, and last on {last}. "
    "Check that drafts are still reviewed with care.",
}
_FORMAT_VERSION = 1
_SCAN_COLUMNS = ("scan", "patient", "drafted", "model", "scanner", "status", "route", "approved", "registration")


def write_report(service: Service, output: Path, limits: Mapping[str, float], overwrite: bool) -> list[str]:
    """Write the report, the tables, and the record of the model that made the latest draft. Give the main findings."""
    with fresh_folder(output, overwrite=overwrite, owned=FILES) as new:
        figures = dict[str, Markup]()
        newest = {each.model.checksum: each.model for each in reversed(service.scans)}.values()
        models = [_of_model(service.of_model(each), each, limits, figures, new) for each in newest]
        overall = models[0]["overall"] if len(models) == 1 else Measures.of(service.reviewed)
        summary = {"format_version": _FORMAT_VERSION, "tumsam_version": __version__, "caution": _CAUTION}
        summary |= {**_counts(service), **overall.counts, "overall": overall, "models": models}
        write_json(new / "summary.json", json.loads(json.dumps(summary, default=vars)))
        words = {"titles": TITLES, "reasons": REASONS, "at_least": AT_LEAST, "few": FEW_PATIENTS, "chart": charts}
        words |= {"summary": summary, "figures": figures, "absent": _ABSENT}
        for page in ("report", "commissioning") if models else ("report",):
            write_page(new / f"{page}.html", f"monitor/{page}.html", **words)
        _write_tables(service, new)
    lesions = ", ".join(f"{overall.counts[name]} {name.replace('_', ' ')}" for name in OUTCOMES)
    return [
        f"Reviewed scans: {len(service.reviewed)}, of {counted(overall.patients, 'patient')}. Lesions: {lesions}.",
        *(_ABSENT.format(count) for count in [overall.counts[ABSENT]] if count),
        *(f"{REASONS[reason]}: {counted(count, 'scan')}." for reason, count in _counts(service)["uncounted"].items()),
        *(f"{model['title']}: {alarm}" for model in models for alarm in model["warnings"]),
        *(f"Commissioning: {model['commissioning']['result']}." for model in models[:1] if limits),
        _CAUTION,
        f"The report is {output / 'report.html'}. {service.memory / _LOOKUP} gives each scan's folder and problem.",
    ]


def _counts(service: Service) -> dict[str, Any]:
    days = [str(each.created.date()) for each in service.scans]
    return {
        "period": days[:1] + days[-1:],
        "drafted_scans": len(days),
        "reviewed_scans": len(service.reviewed),
        "uncounted": Counter(each.reason for each in service.uncounted),
        "scans_without_patient_id": sum(not each.approval.scan.identity.patient for each in service.reviewed),
    }


def _of_model(service: Service, model: Model, limits: Mapping[str, float], figures: dict, folder: Path) -> dict:
    scans, overall = service.reviewed, Measures.of(service.reviewed)
    sizes = {
        f"{low:g} to under {high:g} mm".replace("to under inf mm", "mm or more"): Measures.of(scans, low, high)
        for low, high in EvaluationOptions().diameter_groups_mm
    }
    scanners = grouped(scans, lambda each: each.approval.scan.identity.scanner or NOT_GIVEN)
    if drawn := dict(charts.charts_of(scans)):
        figures[model.checksum] = _figure(drawn, folder / "figures" / f"{model.checksum[:12]}.svg")
    alarms = {name: list(chart.alarms()) for name, chart in drawn.items()}
    warnings = [_ALARMS[one["kind"]].format(name=name, **one) for name, own in alarms.items() for one in own]
    warnings += [] if all(model.files.values()) else [_UNKNOWN]
    left_out = sum(one.reason != "not_reviewed" for one in service.uncounted)
    result, checks = overall.judged(limits, left_out, len(warnings))
    return {
        **model._asdict(),
        **_counts(service),
        "overall": overall,
        "by_size": {name: each for name, each in sizes.items() if any(each.counts.values())},
        "by_scanner": {name: Measures.of(own) for name, own in scanners.items()},
        "alarms": alarms,
        "warnings": warnings,
        "commissioning": {"result": result, "checks": checks},
    }


def _figure(drawn: Mapping[str, charts.Chart], path: Path) -> Markup:
    with new_figure(9, 0.4 + 1.9 * len(drawn)) as figure:
        rows = figure.subplots(len(drawn), 2, squeeze=False)
        for (name, chart), (left, right) in zip(drawn.items(), rows, strict=True):
            handles = left.plot(chart.latest, color=colour(1))
            for kind, shade in (("drift", 4), ("fading", 3)):
                handles += right.plot(chart.sums[kind], color=colour(shade))
            handles.append(right.axhline(charts.LIMIT, color="#667085", linestyle="--", linewidth=0.8))
            ticks = np.unique(np.linspace(0, len(chart.days) - 1, 3).astype(int))
            for axes in (left, right):
                axes.set_xticks(ticks, [str(chart.days[each]) for each in ticks])
            left.set(title="Edited, of lesions that were kept" if name == EDITED else TITLES[name], ylim=(-0.02, 1.02))
            left.yaxis.set_major_formatter(PercentFormatter(1))
            right.set(title="Evidence of a change")
        add_legend(figure, handles, [f"Latest {charts.WINDOW} visits", "Drift (more)", "Fading (fewer)", "Limit"])
        return save_svg(figure, path)


def _write_tables(service: Service, folder: Path) -> None:
    def row(scan: DraftedScan, *cells: str) -> dict[str, Any]:
        facts = (*service.codes(scan), str(scan.created.date()), scan.model.checksum[:12], scan.identity.scanner)
        return dict(zip_longest((*_SCAN_COLUMNS, *OUTCOMES, "message"), (*facts, *cells))) | {"result": scan.result}

    scans, lesions = [], []
    for each in service.reviewed:
        own = row(each.approval.scan, "reviewed", each.approval.route, str(each.approval.at.date()), each.registration)
        scans.append(own | {name: sum(one.outcome == name for one in each.lesions) for name in OUTCOMES})
        lesions += [own | one._asdict() for one in each.lesions]
    scans += [row(each.scan, each.reason) | {"message": each.message} for each in service.uncounted]
    write_csv(folder / "scans.csv", (*_SCAN_COLUMNS, *OUTCOMES), scans)
    write_csv(folder / "lesions.csv", ("scan", "patient", "model", "scanner", *Outcome._fields), lesions)
    with fresh_file(service.memory / _LOOKUP, overwrite=True) as lookup:
        write_csv(lookup, ("scan", "result", "status", "message"), scans)
