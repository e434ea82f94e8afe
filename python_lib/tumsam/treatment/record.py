"""The record of a patient's targets."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from scipy.spatial.transform import Rotation

from tumsam.imaging import Segment
from tumsam.imaging.dicom.fields import day_in, text_in
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import GTV, Origin
from tumsam.report.page import write_page
from tumsam.scan import Scan
from tumsam.treatment.fusion import Fusion, in_directions
from tumsam.treatment.job import TargetSet
from tumsam.treatment.options import TargetOptions
from tumsam.treatment.pictures import fusion_picture, target_picture
from tumsam.treatment.targets import Target
from tumsam.wording import listed

_ORGANS_NAMED = 3
_NO_HISTORY = "No follow-up on this computer records one"


def write_record(result: TargetSet, options: TargetOptions, path: Path) -> None:
    """Write the page to print and sign."""
    gtvs = [target for target in result.targets if target.type == GTV and target.lesion]
    series = result.planning.series or result.scan.series
    header = series.header if series else Dataset()
    write_page(
        path,
        "targets.html",
        name=", ".join(filter(None, text_in(header, "PatientName").split("^"))),
        born=day_in(header, "PatientBirthDate"),
        patient=result.planning.identity.patient or result.scan.identity.patient,
        scan=_describe(result.scan),
        ct=_describe(result.planning) if result.fusion else "",
        models=_models(result, gtvs),
        options=options,
        added_to=Path(options.add_to).name if options.add_to else "",
        lesions=[_lesion(result, gtv) for gtv in gtvs],
        history=_history(result),
        totals=[target for target in result.targets if not target.lesion],
        left_out=result.all_left_out(),
        notes=[*result.scan_warnings, *(note for note in result.warnings if note.code == "not_accepted")],
        open_queries=result.open_queries,
        fusion=result.fusion and _fusion(result, result.fusion),
    )


def _describe(scan: Scan) -> str:
    identity, spacing = scan.identity, " \N{MULTIPLICATION SIGN} ".join(f"{mm:.3g}" for mm in scan.image.GetSpacing())
    if not identity.series:
        return f"{scan.path.name}, {spacing} mm"
    parts = (identity.modality, identity.date or "no date", identity.description, f"{spacing} mm")
    return f"{', '.join(filter(None, parts))}, series {identity.series}"


def _review(segment: Segment) -> str:
    return (review := segment.review())[0].upper() + review[1:]


def _lesion(result: TargetSet, gtv: Target) -> dict[str, Any]:
    pair = [target for target in result.targets if target.lesion is gtv.lesion]
    return {
        "gtv": gtv,
        "targets": pair,
        "picture": target_picture(result, pair),
        "review": _review(gtv.segment),
        "offset": _offset(gtv, result.fusion) if result.fusion else "",
        "organs": _organs(pair[-1]),
        "notes": [note for target in pair for note in target.warnings],
    }


def _offset(gtv: Target, fusion: Fusion) -> str:
    assert gtv.offset
    local_mm, to_fit_mm = gtv.offset
    way = f" ({in_directions(local_mm)})" if local_mm is not None and gtv.local_offset_mm else ""
    local = "" if local_mm is None else f"Offset {gtv.local_offset_mm:.1f} mm{way}."
    return local if fusion.is_our_fit else f"{local} TumSam's own fit lies {np.linalg.norm(to_fit_mm):.1f} mm away."


def _organs(target: Target) -> str:
    within = listed(each.organ for each in target.distances if each.within)
    others = [each for each in target.distances if not each.within]
    nearest = [each for rank, each in enumerate(others) if rank < _ORGANS_NAMED or not each.mm]
    apart = ", ".join(f"{each.organ} {f'{each.mm:.1f} mm' if each.mm else 'touched or entered'}" for each in nearest)
    return " ".join(filter(None, (within and f"It lies within {within}.", apart and f"From {target.name}: {apart}.")))


def _history(result: TargetSet) -> str:
    consulted = " ".join(note.text for note in result.notes if note.code in ("history", "treated_since"))
    if any(note.code == "history_unknown" for note in result.notes):
        return f"{consulted} The rest is not known: see below" if consulted else "Not known: see below"
    has_id = result.scan.identity.patient or result.planning.identity.patient
    return consulted or (_NO_HISTORY if has_id else "Not known: there is no patient ID to find a follow-up by")


def _models(result: TargetSet, gtvs: list[Target]) -> str:
    notes = [*result.notes, *(note for gtv in gtvs for note in gtv.segment.notes)]
    by_hand = all(gtv.segment.origin == Origin.MANUAL for gtv in gtvs)
    stated = " ".join(dict.fromkeys(note.text for note in notes if note.code == "models"))
    return stated or ("None: the lesions were drawn by hand" if by_hand else "Not recorded with the lesions")


def _fusion(result: TargetSet, fusion: Fusion) -> dict[str, Any]:
    sources = {
        "fit": "TumSam made this rigid registration.",
        "frame": "The scans share a frame of reference, which was trusted. TumSam's fit only checked it.",
        "file": f"This rigid registration is from {fusion.taken_from}.",
    }
    middle_mm = Grid.of(result.scan.image).corners_mm().mean(axis=0)
    turn = Rotation.from_matrix(fusion.registration.matrix[:3, :3])
    return {
        "picture": fusion_picture(result),
        "source": sources[fusion.source],
        "nudges": fusion.nudges,
        "shift": in_directions(fusion.registration.move(middle_mm) - middle_mm),
        "degrees": np.degrees(turn.magnitude()),
        "turns": np.abs(turn.as_rotvec(degrees=True)),
    }
