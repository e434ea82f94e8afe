"""The rows of lesions.csv, visits.csv and patients.csv."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tumsam.files.output import fresh_file, write_csv
from tumsam.followup import rano
from tumsam.followup.record import Course, TimePoint, number_of
from tumsam.followup.terms import PRESENT

TABLES = ("lesions.csv", "visits.csv", "patients.csv")
_LESION_COLUMNS = (
    *("patient", "date", "lesion", "status", "volume_ml", "axial_diameter_mm", "perpendicular_mm", "location"),
    *("volume_change_ml", "volume_change_percent", "diameter_change_mm", "measurable", "target", "treated_on"),
    *("merged_into", "reviewed", "found_by", "contour_name", "right_mm", "anterior_mm", "superior_mm", "notes"),
)


def write_tables(courses: Sequence[Course], folder: Path) -> None:
    lesions = [row for course in courses for row in lesion_rows(course)]
    visits = [visit_row(course, visit) for course in courses for visit in course.visits]
    patients = [patient_row(course) for course in courses]
    for name, rows in zip(TABLES, (lesions, visits, patients), strict=True):
        with fresh_file(folder / name, overwrite=True) as path:
            write_csv(path, list(rows[0]) if rows else _LESION_COLUMNS, rows)


def lesion_rows(course: Course) -> Iterator[dict[str, Any]]:
    """Yield a row for each lesion at each visit. Changes are since the last MR, or baseline CT, that measured it."""
    measured: dict[str, TimePoint] = {}
    for visit in course.visits:
        for name, lesion in visit.lesions.items():
            left, back, up = lesion.centre_mm
            change = visit.change_since(measured[name], name) if name in measured and not visit.is_unfit else None
            values = (
                *(course.patient, visit.date, name, lesion.status, lesion.volume_ml, lesion.axial_diameter_mm),
                *(lesion.perpendicular_mm, lesion.location, *(change or (None,) * 3)),
                *(_yes_no(rano.is_measurable(lesion)), _yes_no(lesion.target), lesion.treated_on, lesion.merged_into),
                *(_yes_no(lesion.reviewed), lesion.source, lesion.contour_name, -left, -back, up),
                " ".join(map(str, lesion.notes)),
            )
            yield dict(zip(_LESION_COLUMNS, values, strict=True))
            if lesion.volume_ml is not None and not (
                lesion.cut or visit.is_unfit or (visit.is_ct and name in measured)
            ):
                measured[name] = visit


def visit_row(course: Course, visit: TimePoint) -> dict[str, Any]:
    assessment = visit.assessment
    present = [lesion for lesion in visit.lesions.values() if lesion.state == PRESENT and not lesion.resected]
    queries = [each for each in visit.queries if each.is_open]
    return {
        "patient": course.patient,
        "date": visit.date,
        "response": assessment.response,
        "basis": assessment.basis,
        "reviewed": _yes_no(assessment.reviewed),
        "reason": assessment.reason,
        "sum_mm": assessment.sum_mm,
        "baseline_sum_mm": assessment.baseline_sum_mm,
        "nadir_mm": assessment.nadir_mm,
        "lesions": len(present),
        "volume_ml": round(sum(lesion.volume_ml or 0 for lesion in present), 4),
        "treated": _yes_no(visit.treatment),
        "steroids": visit.steroids,
        "clinical_status": visit.clinical_status,
        "registration_agreement": visit.agreement and round(visit.agreement, 2),
        "registration_residual_mm": visit.residual_mm and round(visit.residual_mm, 2),
        "segmentation": f"{course.folder_name}/{visit.contours_file}",
        "notes": " ".join(map(str, [*(each for each in visit.notes if not each.question), *queries])),
        "queries": " ".join(dict.fromkeys([*(each.code for each in queries), *assessment.waits_for])),
        "answers": " ".join(each.labelled() for each in visit.queries if each.answer),
        "immunotherapy": _yes_no(visit.immunotherapy),
        "resected": " ".join(str(number_of(name)) for name in visit.resected),
    }


def patient_row(course: Course) -> dict[str, Any]:
    best = course.best
    return {
        "patient": course.patient,
        "visits": len(course.visits),
        "best_response": best.response,
        "confirmed": _yes_no(best.confirmed) if best.response in ("CR", "PR") else "",
        "best_change_percent": None if best.change is None else round(100 * best.change, 1),
        "progression_date": best.progression_date,
        "reviewed": _yes_no(best.reviewed),
        "awaiting_confirmation": best.awaiting,
    }


def _yes_no(answer: bool) -> str:
    return "yes" if answer else "no"
