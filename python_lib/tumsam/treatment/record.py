"""The one-page record of a patient's targets."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from scipy.spatial.transform import Rotation

from tumsam.imaging import Segment, identity_of
from tumsam.imaging.dicom.fields import day_in, text_in
from tumsam.imaging.structure_types import GTV, Origin
from tumsam.report.page import write_page
from tumsam.treatment.job import Scan, TargetOptions, TargetSet
from tumsam.treatment.pictures import fusion_picture, target_picture
from tumsam.treatment.targets import Target

# Up to so many lesions: the columns, whether the CT is shown too, and the height of a picture in millimetres.
_LAYOUTS = ((3, 1, True, 30), (8, 2, True, 23), (18, 3, False, 17), (np.inf, 4, False, 10))


def write_record(result: TargetSet, options: TargetOptions, path: Path) -> None:
    """Write the page. Its pictures shrink as the lesions grow in number, so that it stays one printed page."""
    gtvs = [target for target in result.targets if target.type == GTV and target.lesion]
    _, columns, with_ct, picture_mm = next(layout for layout in _LAYOUTS if len(gtvs) <= layout[0])
    with_ct = with_ct and result.fusion is not None
    lesions = []
    for gtv in gtvs:
        pair = [target for target in result.targets if target.lesion is gtv.lesion]
        picture = target_picture(result, pair, with_ct, max(picture_mm / 25.4, 1.2))
        lesions.append({"gtv": gtv, "targets": pair, "picture": picture, "review": _review(gtv.segment)})
    series = result.planning.series or result.scan.series
    header = series.header if series else Dataset()
    write_page(
        path,
        "targets.html",
        name=", ".join(filter(None, text_in(header, "PatientName").split("^"))),
        born=day_in(header, "PatientBirthDate"),
        patient=identity_of(result.planning.image).patient or identity_of(result.scan.image).patient,
        scan=_describe(result.scan),
        ct=_describe(result.planning) if result.fusion else "",
        models=_models(result, gtvs),
        options=options,
        added_to=Path(options.add_to).name if options.add_to else "",
        lesions=lesions,
        reviews=_reviews(gtvs),
        columns=columns,
        with_ct=with_ct,
        picture_mm=picture_mm,
        totals=[target for target in result.targets if not target.lesion],
        left_out=result.all_left_out(),
        notes=result.warnings,
        fusion=_fusion(result) if result.fusion else None,
    )


def _describe(scan: Scan) -> str:
    identity, spacing = (
        identity_of(scan.image),
        " \N{MULTIPLICATION SIGN} ".join(f"{mm:.3g}" for mm in scan.image.GetSpacing()),
    )
    if not identity.series:
        return f"{scan.path.name}, {spacing} mm"
    parts = (identity.modality, identity.date or "no date", identity.description, f"{spacing} mm")
    return f"{', '.join(filter(None, parts))}, series {identity.series}"


def _review(segment: Segment) -> str:
    return (review := segment.review())[0].upper() + review[1:]


def _reviews(gtvs: list[Target]) -> dict[str, list[str]]:
    """Group the targets by who accepted them on which day."""
    groups: dict[str, list[str]] = {}
    for segment in (gtv.segment for gtv in gtvs):
        that_day = segment.decision and segment.decision._replace(at=segment.decision.at[:10])
        groups.setdefault(_review(segment.decided(segment.status, that_day)), []).append(segment.name)
    return groups


def _models(result: TargetSet, gtvs: list[Target]) -> str:
    notes = [*result.notes, *(note for gtv in gtvs for note in gtv.segment.notes)]
    by_hand = all(gtv.segment.origin == Origin.MANUAL for gtv in gtvs)
    stated = " ".join(dict.fromkeys(note.text for note in notes if note.code == "models"))
    return stated or ("None: the lesions were drawn by hand" if by_hand else "Not recorded with the lesions")


def _fusion(result: TargetSet) -> dict[str, Any]:
    assert result.fusion
    registration = result.fusion.registration
    return {
        "picture": fusion_picture(result),
        "taken_from": result.fusion.taken_from,
        "degrees": np.degrees(Rotation.from_matrix(registration.matrix[:3, :3]).magnitude()),
        "agreement": registration.agreement,
        "residual_mm": registration.residual_mm,
    }
