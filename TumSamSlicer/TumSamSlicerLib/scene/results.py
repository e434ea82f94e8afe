"""Segmentation nodes that a run made: what they record of it, and which scan they belong to."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict

from tumsam.notes import Note
from tumsam.scene.volumes import scan_voxels
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.scan_identity import IDENTITY, file_stem_of, identity_in, known_identity

OWNER, SET_ASIDE, BRAIN = "TumSam.SetAsideFrom", "TumSam.SetAside", "TumSam.Brain"  # references between nodes
_RUN = "TumSam.Run"  # the text of run.json
_SCAN_CHECKSUM = "TumSam.ScanChecksum"


def make_result(node: SegmentationNode, run: dict, scan: ScanNode) -> None:
    """Record what made a new segmentation, and style it so that the lesion's edge can be judged."""
    node.SetAttribute(_RUN, json.dumps(run))
    node.SetAttribute(_SCAN_CHECKSUM, checksum_of(scan))
    node.SetAttribute(IDENTITY, identity_in(scan).to_json())
    node.GetDisplayNode().SetOpacity2DFill(0.1)
    node.GetDisplayNode().SetSliceIntersectionThickness(2)


def run_of(node: SegmentationNode) -> dict:
    """The record of the run that made a segmentation. It is empty for any other."""
    return json.loads(node.GetAttribute(_RUN) or "{}")


def is_result(node: SegmentationNode) -> bool:
    return bool(node.GetAttribute(_RUN))


def reviewed_node(node: SegmentationNode) -> SegmentationNode:
    """The segmentation that `node` holds the set-aside segments of, or else `node` itself."""
    return node.GetNodeReference(OWNER) or node


def notes_of(node: SegmentationNode) -> list[Note]:
    """The notes on a result's scan, which it holds even if it has no segment."""
    run = run_of(node)
    return [note for note in map(Note.from_stored, run.get("coded_notes", run.get("notes", []))) if note.of_scan]


def keep_notes(node: SegmentationNode, notes: Iterable[Note]) -> None:
    if is_result(node):
        node.SetAttribute(_RUN, json.dumps(run_of(node) | {"coded_notes": list(map(asdict, notes))}))


def scan_of(node: SegmentationNode) -> ScanNode | None:
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())


def name_for(scan: ScanNode, noun: str) -> str:
    """Name a new result after its patient and date, if they are known. Slicer names a node's file after the node."""
    whose = file_stem_of(scan) if identity_in(scan).patient else scan.GetName()
    return scan.GetScene().GenerateUniqueName(f"{whose} {noun}")


def contours_title(node: SegmentationNode) -> str:
    """Name a segmentation in a list, after its scan's patient and date if its own name does not begin with those."""
    scan, name = scan_of(node), node.GetName()
    patient = scan and known_identity(scan).patient
    is_named = not patient or name.startswith((patient, file_stem_of(scan)))
    return name if is_named else f"{file_stem_of(scan)} {name}"


def made_from(node: SegmentationNode) -> str:
    """The checksum of the scan that a result was made from."""
    return reviewed_node(node).GetAttribute(_SCAN_CHECKSUM)


def was_made_from(node: SegmentationNode, scan: ScanNode) -> bool:
    """Whether the scan now has the voxels that the result was made from."""
    return made_from(node) == checksum_of(scan)


def checksum_of(scan: ScanNode) -> str:
    return f"{zlib.crc32(scan_voxels(scan).data):08x}"
