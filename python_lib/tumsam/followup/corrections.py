"""Put the contours that a reviewer has redrawn in the place of a visit's own. No mask or table is changed."""

from dataclasses import replace
from functools import partial
from typing import Any

from tumsam.followup.decisions import REDRAW, Decision, Decisions
from tumsam.followup.examination import Examination
from tumsam.followup.examiner import Examiner
from tumsam.followup.findings import DRAWN, MASK, Finding, unpack_boxed
from tumsam.imaging import Segment
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.structure_types import ACCEPTED, DRAFT, REJECTED, Origin
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, Signature, lesion_note


def corrected(own: Examination, decisions: Decisions, examiner: Examiner) -> Examination:
    """Apply each redrawing in turn. One lapses if the visit's mask has been changed at its place since."""
    findings, notes = own.findings, own.notes
    for decision in decisions.at(own.scan_id, REDRAW)[::-1]:
        redrawn = decision.redrawn
        was, now = unpack_boxed(redrawn["was"]), unpack_boxed(redrawn["now"])
        old = [each for each in findings if _is_same(each, was) or _is_same(each, now)]
        given = [each for each in old if each.source == MASK and each.segment.status != REJECTED and not each.set_aside]
        if any(each in own.findings and vars(own.place_of(each)) not in redrawn["places"] for each in given):
            text = f"The mask has changed since the correction of {decision.at[:10]}, and replaces it."
            notes = [*notes, Note("decision", text)]
            continue
        # Only what a treatment's own mask holds was treated.
        measure = partial(_measured, now, decision, MASK if given else DRAWN, own, examiner)
        new = examiner.cache.value(("redrawn", own.digest, decision, bool(given)), measure)
        findings = [each for each in findings if each not in old] + [Finding.from_json(each, own.grid) for each in new]
    return replace(own, findings=findings, notes=notes)


def _is_same(one: BoxedMask, other: BoxedMask) -> bool:
    return bool(other.voxels.size) and max(one.share_in(other), other.share_in(one)) > 0.5


def _measured(
    mask: BoxedMask, decision: Decision, source: str, own: Examination, examiner: Examiner
) -> list[dict[str, Any]]:
    signature = Signature(decision.by, decision.at)
    done = "Confirmed" if decision.redrawn["was"] == decision.redrawn["now"] else "Redrawn"
    note = lesion_note("decision", f"{done}{' by ' if decision.by else ''}{signature}.")
    segment = Segment(decision.lesions[0], 1, origin=Origin.SEMIAUTOMATIC, notes=(note,))
    segment = segment.decided(ACCEPTED if decision.on_checked_contour else DRAFT, signature)
    findings = (Finding.of(Structure.of(segment, piece), own.grid, source) for piece in mask.pieces())
    return [each.seen_in(examiner.scan(own.visit).image).to_json() for each in findings]
