"""The BraTS-MET challenge's scores of one case, from its label files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.evaluation.case_masks import CaseMasks
from tumsam.imaging.choosing import choose
from tumsam.imaging.masks import open_mask
from tumsam.imaging.selection import Selection
from tumsam.metrics.brats import MISSING_PREDICTION, REGIONS, brats_met_scores
from tumsam.metrics.lesions import Lesions

TUMOUR_CORE = "tc"


def score_brats(
    case: CaseMasks, files: Mapping[str, Path], rater: str, candidates: Sequence[str], aligned: bool
) -> dict[str, dict[str, float]]:
    """Give each candidate's scores under the challenge's column names. One without a mask gets the worst of each."""
    wanted, scores = _regions(case, rater, files[rater], aligned), {}
    for candidate in candidates:
        if candidate in case.record.applied:
            drawn = _regions(case, candidate, files[candidate], aligned)
            found = {key: brats_met_scores(wanted[key], drawn[key], case.spacing_mm) for key in wanted if key in drawn}
        else:
            found = dict.fromkeys(wanted, MISSING_PREDICTION)
        scores[candidate] = {f"{name}_{key}": value for key, region in found.items() for name, value in region.items()}
    return scores


def _regions(case: CaseMasks, source: str, path: Path, aligned: bool) -> dict[str, Lesions]:
    """Read the challenge's regions. A mask without its labels, such as one that numbers lesions, is a tumour core."""
    if not case.record.values[source] and not _may_have_labels(path):
        return {TUMOUR_CORE: case.masks[source]}
    if unknown := set(case.record.values[source]).difference(*REGIONS.values()):
        raise TumSamError(f"{path} has the label {min(unknown)}, but those of BraTS-MET are 1 to 4. Renumber it.")
    file = open_mask(path)
    selections = {
        region: Selection(tuple(each), aligned=aligned, labels_checked=True) for region, each in REGIONS.items()
    }
    return {region: case.lesions_in(choose(file, case.grid, each).boxed()) for region, each in selections.items()}


def _may_have_labels(path: Path) -> bool:
    """Tell an empty label image, which missed every region, from a mask that has no such regions."""
    try:
        file = open_mask(path)
    except TumSamError:  # a probability map
        return False
    return not (file.named or file.segments or file.numbers_lesions)
