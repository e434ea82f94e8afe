"""A refined copy of a review, in which only the redrawn lesions differ."""

from pathlib import Path

import numpy as np
import slicer

from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import CONFIDENCE_TAG, DRAFT, ORIGIN_TAG, TYPE_TAG
from tumsam.imaging.structures import Structure
from tumsam.scene import new_segmentation
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.review.lesions import AUTOMATIC, SEMIAUTOMATIC, Key, Lesion, Review
from TumSamSlicerLib.review.three_d import give_brain
from TumSamSlicerLib.scene.results import BRAIN, make_result, run_in, run_of
from TumSamSlicerLib.scene.scan_identity import identified_image
from TumSamSlicerLib.scene.segments import Voxels, copy_of


def refined_copy(
    review: Review, sent: dict[str, Lesion], result: Path, scan: slicer.vtkMRMLScalarVolumeNode, name: str
) -> slicer.vtkMRMLSegmentationNode:
    """Copy a review, with the result's voxels for each lesion that was `sent` under a name and not edited since."""
    pieces = choose(result, identified_image(scan), Selection(want=Want.EVERY_KIND)).structures()
    redrawn = {
        (lesion.key, lesion.checksum): _joined(own)
        for sent_as, lesion in sent.items()
        if (own := [each for each in pieces if each.segment.name.partition(" (")[0] == sent_as and each.voxels.any()])
    }
    # All that can be refused is done before the scene changes.
    grid, lesions = volume_grid(scan), review.lesions()
    blocks = [review.voxels(lesion.key).within(scan, lesion.name) for lesion in lesions]
    copy = Review(new_segmentation(scan.GetScene(), name, scan), review.reviewer)
    # The targets' record names the models, and the lesions are still those that this detector found.
    make_result(copy.node, run_in(result) | {"detector": run_of(review.node).get("detector")}, scan)
    for lesion, block in zip(lesions, blocks, strict=True):
        new = redrawn.get((lesion.key, lesion.checksum))
        if new and new.box == block[0] and np.array_equal(new.voxels, block[1]):
            new = None  # the refiner left it alone, so its status and origin hold
        box, mask = (new.box, new.voxels) if new else block
        holder = copy.holder(lesion.key)
        segment = copy_of(review.segment(lesion.key), Voxels(scan, mask, grid.part(box)).labelmap_for(holder))
        segment.SetTag(TYPE_TAG, lesion.type)
        segment.SetTag(ORIGIN_TAG, lesion.origin)
        holder.GetSegmentation().AddSegment(segment)
        if new:
            key = copy.set_status(Key(False, holder.GetSegmentation().GetSegmentIdBySegment(segment)), DRAFT)
            copy.segment(key).SetTag(ORIGIN_TAG, AUTOMATIC if lesion.origin == AUTOMATIC else SEMIAUTOMATIC)
            copy.segment(key).SetTag(CONFIDENCE_TAG, new.segment.tags.get(CONFIDENCE_TAG, ""))
    if brain := review.node.GetNodeReference(BRAIN):
        give_brain(copy.node, brain)
    return copy.node


def _joined(pieces: list[Structure]) -> Structure:
    """The refiner gives a lesion's second piece a segment of its own, such as "Lesion 1 (2)"."""
    whole = np.zeros(np.max([[side.stop for side in each.box] for each in pieces], axis=0), bool)
    for each in pieces:
        whole[each.box] |= each.voxels
    return Structure.of(pieces[0].segment, whole)
