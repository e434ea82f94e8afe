"""The STAPLE consensus of several raters' mask files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging import TISSUE, Segment, image_like
from tumsam.imaging.choosing import Chosen, choose
from tumsam.imaging.common_grid import common_grid
from tumsam.imaging.files.label_images import write_labels
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.segments import merged
from tumsam.imaging.selection import Selection
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import ACCEPTED, Origin, Status
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG
from tumsam.imaging.unclear import check_numbering
from tumsam.metrics import Consensus, consensus_mask, dice, staple
from tumsam.notes import Note


@dataclass(frozen=True)
class RaterAgreement:
    mask: Path
    sensitivity: float
    specificity: float
    dice: float
    dice_leave_one_out: float  # against the usual consensus of the others


@dataclass(frozen=True)
class FileConsensus:
    grid: sitk.Image
    consensus: Consensus
    raters: list[RaterAgreement]
    segment: Segment
    choice_notes: list[Note]  # what was read of the raters' masks, and what was left out

    def write_mask(self, path: Path) -> None:
        inside = 255 if path.suffix.lower() == ".png" else 1  # a picture of ones looks black
        mask = self.consensus.mask.reshape(Grid.of(self.grid).shape)
        write = write_layers if path.name.lower().endswith(".seg.nrrd") else write_labels
        write([Structure.of(replace(self.segment, label=inside), mask)], self.grid, path)

    @property
    def probability(self) -> sitk.Image:
        return image_like(self.consensus.probability.astype(np.float32), self.grid)


def consensus_of_files(paths: Sequence[Path], like: sitk.Image | None, selection: Selection) -> FileConsensus:
    """Combine mask files with STAPLE, on the grid of `like` or else on one that holds all the masks."""
    if len(paths) < 2:
        raise TumSamError("A consensus needs the masks of at least two raters.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise TumSamError("A mask is given twice, so its rater would have two votes. Give each once.")
    selection = replace(selection, shared=True, labels_checked=True)
    like = common_grid([(path, selection) for path in paths]) if like is None else like
    read, masks = list[Chosen](), []
    for path in paths:
        read.append(choose(path, like, selection))
        like = read[0].like
        masks.append(read[-1].union().reshape(like.GetSize()[::-1]))
    if selection.segments and not any(each.selection.segments for each in read):
        raise TumSamError(
            f"These masks are plain label images, with no segment names. Choose by value with {setting('labels')}."
        )
    check_numbering({each.file.path: each.file.labels for each in read if each.selection.labels}, selection.labels)
    consensus = staple(masks)
    raters = []
    for place, (path, mask) in enumerate(zip(paths, masks, strict=True)):
        others = masks[:place] + masks[place + 1 :]
        without = consensus_mask(others)
        rates = float(consensus.sensitivity[place]), float(consensus.specificity[place])
        raters.append(RaterAgreement(path, *rates, dice(mask, consensus.mask), dice(mask, without)))
    notes = [note for each in read for note in each.choice_notes]
    return FileConsensus(read[0].like, consensus, raters, _segment_of(read), notes)


def _segment_of(read: Sequence[Chosen]) -> Segment:
    """Describe the consensus. It has its raters' notes, is a draft if any of theirs is, and is never accepted."""
    voted = merged([segment for each in read for segment in each.segments] or [Segment("", 1, status=ACCEPTED)], "")
    status = Status.UNKNOWN if voted.status == ACCEPTED else voted.status
    tags = {ALGORITHM_TAG: "STAPLE"}  # or an export would say that our AI drew it
    segment = Segment("STAPLE consensus", 1, tags=tags, terminology=TISSUE, origin=Origin.SEMIAUTOMATIC)
    segment = replace(segment, roi_type=voted.type, status=status)
    return segment.with_notes([*voted.notes, *(note for each in read for note in each.notes)])
