"""One case's masks on one grid: the scan's, or else one that holds them all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from tumsam.batch import problem_of
from tumsam.cohorts import SCAN
from tumsam.cohorts.columns import Parts
from tumsam.errors import TumSamError
from tumsam.evaluation.cohort import Source
from tumsam.evaluation.findings import read_models, read_scores, read_set_aside, result_files
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.references import Reference
from tumsam.evaluation.scores import CaseScores
from tumsam.imaging import axial_axis
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import Chosen, Reason, choose, in_words
from tumsam.imaging.common_grid import common_grid
from tumsam.imaging.headers import PIXELS_ONLY
from tumsam.imaging.masks import RUN, read_contoured_image
from tumsam.imaging.structure_types import Origin
from tumsam.imaging.tags import CONFIDENCE_TAG
from tumsam.imaging.unclear import UnclearStructures
from tumsam.metrics import consensus_mask
from tumsam.metrics.lesions import Indices, Lesions
from tumsam.metrics.masks import Mask


@dataclass
class CaseMasks:
    """The masks of a case, by source. A volume of one slice is 2-D here, or all its voxels would lie on the surface."""

    grid: sitk.Image  # the scan, if there is one
    record: CaseScores  # what was read of each source's file; scoring adds the rest
    masks: dict[str, Lesions] = field(default_factory=dict)
    doubtful: dict[str, Lesions] = field(default_factory=dict)  # the findings that a result set aside as such
    scores: dict[Lesions, NDArray[np.float64]] = field(default_factory=dict)  # of each finding, if its source gives any

    @cached_property
    def _axes(self) -> list[int]:
        shape = self.grid.GetSize()[::-1]
        return [axis for axis in range(len(shape)) if len(shape) == 2 or 1 not in shape or axis != shape.index(1)]

    @cached_property
    def shape(self) -> list[int]:
        return [self.grid.GetSize()[::-1][axis] for axis in self._axes]

    @cached_property
    def spacing_mm(self) -> NDArray[np.float64]:
        return np.array(self.grid.GetSpacing()[::-1])[self._axes]

    @property
    def slice_axis(self) -> int:
        return axial_axis(self.grid) if len(self._axes) == 3 else 0

    @property
    def in_pixels(self) -> bool:
        return bool(self.grid.HasMetaDataKey(PIXELS_ONLY)) and set(self.spacing_mm) == {1}

    def voxel_index(self, position: Sequence[float]) -> list[int]:
        """Give the (i, j, k) of a position in the masks."""
        along = dict(zip(self._axes, position, strict=True))
        return [*(round(along.get(axis, 0)) for axis in reversed(range(self.grid.GetDimension()))), 0][:3]

    def lesions_in(self, mask: BoxedMask) -> Lesions:
        axes = [axis + 3 - self.grid.GetDimension() for axis in self._axes]  # a box has three
        places = np.unravel_index(np.flatnonzero(mask.voxels), mask.voxels.shape)
        return Lesions.at([places[axis] + mask.box[axis].start for axis in axes], self.shape)

    def reference(self, reference: Reference) -> Lesions:
        if len(reference.raters) == 1:
            return self.masks[reference.raters[0]]
        votes, cropped_voxels = self.votes(reference.raters)
        voxels = self._votes[0]
        return Lesions(voxels[consensus_mask(votes, reference.method, cropped_voxels)[0, : voxels.size]], self.shape)

    def votes(self, raters: Sequence[str]) -> tuple[list[Mask], int]:
        """Give the raters' masks as one row of the voxels that anyone drew, and the number of other voxels."""
        voxels, votes = self._votes
        return [votes[rater] for rater in raters], math.prod(self.shape) - max(1, voxels.size)

    @cached_property
    def _votes(self) -> tuple[Indices, dict[str, Mask]]:
        voxels = np.sort(np.concatenate([mask.voxels for mask in self.masks.values()]), kind="stable")
        voxels = voxels[np.diff(voxels, prepend=-1) > 0]
        votes = {source: np.zeros((1, max(1, voxels.size)), bool) for source in self.masks}
        for source, mask in self.masks.items():
            votes[source][0, np.searchsorted(voxels, mask.voxels)] = True
        return voxels, votes


def read_case(
    files: Mapping[str, Path],
    parts: Parts,
    raters: Sequence[Source],
    candidates: Sequence[Source],
    options: EvaluationOptions,
) -> CaseMasks:
    """Read a case's masks. A rater's that cannot be read raises; a bad scan or candidate is noted as a problem."""
    scan, problems = None, {}
    if SCAN in files:
        try:
            contours = ([files[each.name] for each in group if each.name in files] for group in (raters, candidates))
            scan = read_contoured_image(files[SCAN], parts.series or options.series, *contours)
        except (TumSamError, OSError) as error:
            problems[SCAN] = problem_of(error)
    case = None
    sources = [source for source in (*raters, *candidates) if source.name in files]
    masks = [
        (files[each.name], replace(parts.in_place_of(each.selection), aligned=options.aligned, labels_checked=True))
        for each in sources
    ]
    grid = common_grid(masks) if scan is None else scan
    for source, (path, selection) in zip(sources, masks, strict=True):
        try:
            chosen = choose(path, case.grid if case else grid, selection)
            mask, case = chosen.boxed(), case or CaseMasks(chosen.like, CaseScores(problems=problems))
            _add(case, source.name, chosen, mask, source in raters)
        except UnclearStructures:
            raise
        except (TumSamError, OSError) as error:
            if source in raters and SCAN in problems:
                raise TumSamError(f"{problem_of(error)} The scan was not read: {problems[SCAN]}") from error
            if source in raters:
                raise
            problems[source.name] = problem_of(error)
    assert case
    for candidate in candidates if options.missing_as_empty else ():
        case.masks.setdefault(candidate.name, Lesions(np.zeros(0, np.intp), case.shape))
    return case


def _add(case: CaseMasks, source: str, chosen: Chosen, mask: BoxedMask, is_rater: bool) -> None:
    file, applied, record = chosen.file, chosen.selection, case.record
    whole = not is_rater and not applied.labels and applied.segments in ((), ("*",))
    # The evaluation's own size rule judges the small findings, and the doubtful ones only lengthen the FROC curve.
    small, doubtful = (
        read_set_aside(file.path, case.grid, applied.aligned, kind) if whole else None for kind in (False, True)
    )
    lesions = case.lesions_in(mask if small is None else BoxedMask.union([mask, small]))
    if (scores := read_scores(file.path, applied, case.grid)) is not None:
        if doubtful is not None:
            case.doubtful[source] = case.lesions_in(doubtful)
        for found in filter(None, (lesions, case.doubtful.get(source))):
            case.scores[found] = highest = np.zeros(found.sizes.size)
            np.maximum.at(highest, found.numbers, scores.reshape(case.shape)[tuple(found.indices(found.voxels).T)])
    in_result = file.path.with_name(RUN).is_file() and result_files(file.path)
    if in_result or any(each.origin == Origin.AUTOMATIC or CONFIDENCE_TAG in each.tags for each in chosen.segments):
        record.automatic.append(source)
    if models := read_models(file.path):
        record.models[source] = models
    record.read_by_name |= bool(applied.segments)
    tissues = applied.labels or not (file.named or applied.threshold or file.numbers_lesions)
    record.applied[source], record.values[source] = str(applied), file.labels if tissues else []
    case.masks[source] = lesions
    names = in_words([each for each in chosen.left_out if each.reason != Reason.NOT_CHOSEN])
    in_review = "what a reviewer rejected" if any(note.code == "rejected" for note in file.scan_notes) else ""
    if left_out := ", ".join(filter(None, [names, in_review])):
        record.left_out[source] = left_out
