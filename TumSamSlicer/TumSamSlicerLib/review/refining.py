"""A refined copy of a review, in which only the redrawn lesions differ."""

from pathlib import Path

import numpy as np

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import choose
from tumsam.imaging.masks import read_run
from tumsam.imaging.segments import merged
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import DRAFT, GTV, Origin
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import CHECKSUM_TAG, CONFIDENCE_TAG
from tumsam.notes import distinct
from tumsam.scene import new_segmentation
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.review.three_d import give_brain
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import BRAIN, keep_notes, make_result, notes_of, run_of
from TumSamSlicerLib.scene.scan_identity import identified_image
from TumSamSlicerLib.scene.segments import Voxels


def refined_copy(review: Review, sent: dict[str, Lesion], result: Path, scan: ScanNode, name: str) -> SegmentationNode:
    """Copy a review, with the result's voxels for each lesion that was `sent` under a name and not edited since."""
    pieces = choose(result, identified_image(scan), Selection(want=Want.EVERY_KIND)).structures()
    # The refiner gives a lesion's second piece a segment of its own, such as "Lesion 1 (2)".
    redrawn = {
        (lesion.key, lesion.checksum): Structure.of(merged([each.segment for each in own], ""), BoxedMask.union(own))
        for sent_as, lesion in sent.items()
        if (own := [each for each in pieces if each.segment.name.partition(" (")[0] == sent_as and each.count])
    }
    # All that can be refused is done before the scene changes.
    lesions = review.lesions()
    masks = [review.voxels(lesion.key).within(scan, lesion.name) for lesion in lesions]
    copy = Review(new_segmentation(scan.GetScene(), name, scan), review.reviewer)
    # The targets' record names the models, and the lesions are still those that this detector found.
    make_result(copy.node, read_run(result) | {"detector": run_of(review.node).get("detector")}, scan)
    keep_notes(copy.node, distinct([*review.notes(), *notes_of(copy.node)]))
    for lesion, old in zip(lesions, masks, strict=True):
        new = redrawn.get((lesion.key, lesion.checksum))
        if new and new.box == old.box and np.array_equal(new.voxels, old.voxels):
            new = None  # the refiner left it alone, so its status and origin hold
        key = copy.add(review.segment(lesion.key), Voxels.on(scan, new or old), lesion.key._replace(segment_id=""))
        copy.describe(key, roi_type=lesion.type, origin=lesion.origin)
        if new:
            origin = Origin.AUTOMATIC if lesion.origin == Origin.AUTOMATIC else Origin.SEMIAUTOMATIC
            tags = {CONFIDENCE_TAG: new.segment.tags.get(CONFIDENCE_TAG, ""), CHECKSUM_TAG: ""}
            notes = distinct([*lesion.notes, *new.segment.notes])
            copy.describe(key, tags, origin=origin, roi_type=GTV, status=DRAFT, decision=None, notes=notes)
    if brain := review.node.GetNodeReference(BRAIN):
        give_brain(copy.node, brain)
    copy.lesions()  # which notes their voxels, so that any edit is noticed
    return copy.node
