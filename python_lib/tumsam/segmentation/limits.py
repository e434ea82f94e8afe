"""Whether a scan suits the models, and what it cannot show."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from tumsam.imaging.suitability import distortion_notes, header_faults
from tumsam.notes import Note, NoteCode
from tumsam.scan import Scan
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.prepared import PreparedScan, ScanKind

_THICK = 1.5  # times the spacing that the networks work at
_WHOLE_BRAIN = 0.95  # a whole brain measures a little under 1, since no brain is the template's shape
_QUESTIONS: dict[NoteCode, str] = {
    "other_sequence": "Is it a T1 after contrast all the same?",
    "missing_slices": "Have you made sure that the missing slices hold no lesion?",
}


def header_notes(scan: Scan, kind: ScanKind, insist: bool, detecting: bool) -> Iterator[Note]:
    """Refuse a series whose header shows missing slices or another sequence or, if the user insists, note it.

    Those notes are queries where lesions are detected, since no person has then said where the lesions are.
    """
    for fault in header_faults(scan.identity, kind is BRAIN_MR):
        if not insist:
            raise fault
        code = cast(NoteCode, fault.code)
        text = f"{fault.cause} It was contoured on your word, so check every finding."
        yield Note(code, text, _QUESTIONS[code] if detecting else "")
    yield from distortion_notes(scan.identity)


def limits_of(prepared: PreparedScan) -> Iterator[Note]:
    """State thick slices, a header whose axes seem wrong, and partial coverage of the brain."""
    native, placement = prepared.native, prepared.placement
    if (slice_mm := round(max(native.spacing_mm), 1)) > _THICK * max(prepared.kind.spacing_mm):
        yield Note(
            "thick_slices",
            f"The slices are {slice_mm:g} mm thick. Small lesions, under about {2 * slice_mm:.0f} mm, will often be "
            "missed, and volumes are approximate.",
        )
    if placement and not placement.sides_known:
        yield Note(
            "sides_unknown",
            "The brain does not lie as the scan's header says, so its left and right are unknown and lesions may be "
            "missed.",
            "Have you checked against the original series that its left and right are correct?",
        )
    if placement and placement.coverage < _WHOLE_BRAIN:
        yield Note(
            "partial_coverage",
            f"The scan covers only about {placement.coverage:.0%} of the brain. Lesions in the rest cannot be found.",
        )
    elif not placement and prepared.kind.has_skull:
        volume_ml = np.count_nonzero(native.inside) * np.prod(native.spacing_mm) / 1000
        yield Note(
            "not_placed",
            f"The scan covers {volume_ml:.0f} mL of brain, where an adult's whole brain has about 1,400 mL. It could "
            "not be matched to the template, so locations are unknown. Check that it shows the whole brain.",
        )
