"""Notices the contours that the user changes on a visit's scan, so that the follow-up can take them over."""

from pathlib import Path
from typing import NamedTuple

from tumsam.errors import TumSamError
from tumsam.followup.decisions import Reviewer
from tumsam.followup.record import Sighting, TimePoint
from tumsam.followup.terms import PRESENT, REJECTED
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.masks import open_mask
from tumsam.imaging.space.alignment import place
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import ACCEPTED, GTV
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.scene.segments import Voxels
from TumSamSlicerLib.workspace import Workspace


class Change(NamedTuple):
    lesion: Lesion
    was: Voxels | None
    now: Voxels | None
    rejects: str = ""  # the follow-up's name for it, if the user says that it is no lesion


class ContourWatch:
    """Holds a review's lesions as the follow-up last had them."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self._known = self._lesions()
        self._first = set(self._known)
        self._rejected: dict[str, Voxels] = {}  # those of the first, as they were when they were last rejected

    def changes(self, visit: TimePoint, workspace: Workspace) -> list[Change]:
        """Give what was redrawn, added, taken back, newly accepted or rejected since the last call.

        The user is asked about a rejection, which may only mean that the lesion is not to be treated.
        """
        known, self._known = self._known, self._lesions()
        dropped = known.keys() - self._known.keys()
        found = [Change(*known[key], None) for key in dropped - self._first]
        for key in sorted(dropped & self._first):
            lesion, voxels = known[key]
            self._rejected[key] = voxels
            name, kept = name_at(visit, lesion, PRESENT), (each for each, _ in self._known.values())
            if name and all(name_at(visit, each, PRESENT) != name for each in kept):
                found += [Change(lesion, voxels, None, name)] if _is_no_lesion(workspace, lesion, name) else []
        for key, (lesion, voxels) in self._known.items():
            before, was = known.get(key, (None, self._rejected.get(key)))
            own = _same_in(visit, lesion)
            if before and (before.checksum, before.shape) != (lesion.checksum, lesion.shape):
                changed = True
            elif lesion.status == ACCEPTED and not (before and before.status == ACCEPTED):
                changed = not (own and own.reviewed)
            else:
                changed = bool(lesion.shape and not (before or own))
            found += [Change(lesion, was, voxels)] if changed else []
        return found

    def record(self, changes: list[Change], reviewer: Reviewer, visit: TimePoint, contours_file: Path) -> None:
        scan, grid = self.review.scan, Grid.of(open_mask(contours_file).own_grid())
        if not volume_grid(scan).holds_same_voxels(grid):
            raise TumSamError("The follow-up was not updated, since this scan has been moved. Use Correct there.")

        def placed(voxels: Voxels | None) -> BoxedMask:
            return place(voxels.mask, voxels.grid_for(scan), grid, "A contour") if voxels else BoxedMask.union([])

        hosts = [placed(voxels) for _, voxels in self._known.values()]
        with reviewer.together():
            for lesion, was, now, rejects in changes:
                old, new, accepted = placed(was), placed(now), lesion.status == ACCEPTED
                is_same = old.count == new.count > 0 and old.share_in(new) == 1
                if now and (name := name_at(visit, lesion, REJECTED)):
                    reviewer.reopen(visit.name, name)
                    if is_same and not accepted:
                        continue
                if rejects:
                    reviewer.reject(visit.name, rejects)
                # A contour within a larger one must not take that one's place.
                elif not any(host.count > new.count > 0 and new.share_in(host) > 0.5 for host in hosts):
                    reviewer.redraw(visit.name, lesion.name, old, new, accepted)

    def _lesions(self) -> dict[str, tuple[Lesion, Voxels]]:
        kept = (each for each in self.review.lesions() if each.type == GTV and not each.key.set_aside)
        return {each.key.segment_id: (each, self.review.voxels(each.key)) for each in kept}


def _is_no_lesion(workspace: Workspace, rejected: Lesion, name: str) -> bool:
    """Ask while the views show the rejected contour, since Review has gone on to the next."""
    onward = workspace.selected
    alike = (each for each in workspace.lesions if each.checksum == rejected.checksum)
    workspace.select(next((each.key for each in alike if each.name == rejected.name), None))
    question = f'You rejected "{rejected.name}". The follow-up counts it as {name}, unless it is no lesion.'
    answer = workspace.pick(question, ["It is no lesion", "It is a lesion, but not to be treated"])
    workspace.select(onward.key if onward else None)
    workspace.shown_at = None
    return answer == 0


def name_at(visit: TimePoint, lesion: Lesion, state: str = "") -> str:
    """Name the visit's lesion at this contour's place, unless it is in another state than the one given."""
    name = visit.name_at(lesion.shape.centre_lps_mm, 0) if lesion.shape else ""
    return name if name and state in ("", visit.lesions[name].state) else ""


def _same_in(visit: TimePoint, lesion: Lesion) -> Sighting | None:
    """Find the visit's lesion that has this very contour."""
    own = visit.lesions.get(name_at(visit, lesion))
    return own if own and lesion.shape and own.volume_ml == round(lesion.shape.volume_ml, 4) else None
