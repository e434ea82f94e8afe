"""Exporting a review, and saving it for training: what is asked first, and what is said afterwards. Plain Python."""

from pathlib import Path

from tumsam.contouring.training_case import record_of
from tumsam.imaging.choosing import in_words
from tumsam.imaging.structure_types import CANDIDATE, DRAFT, GTV
from tumsam.wording import counted
from TumSamSlicerLib.review.export import to_export
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.workspace import Workspace


class ExportPresenter:
    """DICOM leaves out the lesions that are not accepted, unless `drafts` is set. A table states each one's status."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._drafts_of: Review | None = None

    @property
    def drafts(self) -> bool:
        """It holds for one export of the review for which it was set, and so never for the next patient."""
        return self._drafts_of is not None and self._drafts_of is self._workspace.review

    @drafts.setter
    def drafts(self, wanted: bool) -> None:
        self._drafts_of = self._workspace.review if wanted else None

    def can_export(self, format: str) -> bool:
        """Say why not, before the user is asked for a file."""
        workspace = self._workspace
        with workspace.work.reporting():
            if review := workspace.review:
                workspace.settle_types(review, workspace.scan)
                workspace.settle_parts(review, review.kept() if self.drafts else [])
                to_export(review, workspace.scan, self.drafts or format == "csv")
            return review is not None
        return False

    def export(self, path: Path, format: str, dicom_folder: Path | None = None, series: str | None = None) -> None:
        workspace, drafts = self._workspace, self.drafts or format == "csv"
        if not self.can_export(format) or (review := workspace.review) is None:
            return
        with workspace.work.reporting():
            chosen = workspace.logic.export(review.node, path, format, dicom_folder, series, workspace.scan, drafts)
            self.drafts = False
            lesions = [each for each in chosen.segments if each.type == GTV]
            others = len(chosen.segments) - len(lesions)
            also = f" and {counted(others, 'other structure')}" if others else ""
            lines = [f"Wrote {counted(len(lesions), 'lesion')}{also} to {path}."]
            if names := ", ".join(each.name for each in lesions if each.status == DRAFT):
                lines.append(f"Included, but not reviewed yet: {names}.")
            if chosen.left_out:
                lines.append(f"Left out: {in_words(chosen.left_out)}.")
            workspace.work.say("\n".join(lines))

    def can_save_for_training(self) -> bool:
        """Nothing that a run found may become healthy tissue for the model without the user's word."""
        with self._workspace.work.reporting():
            if (review := self._workspace.review) is None:
                return False
            self._workspace.settle_types(review, scan := self._workspace.scan)
            if scan:
                review.require_decided(scan)
            waiting = sum(each.status == CANDIDATE for each in review.lesions())
            return not waiting or self._workspace.ask(
                f"You have neither promoted nor rejected {counted(waiting, 'set-aside finding')}. Training takes all "
                "that you did not accept for healthy tissue.\n\nSave the case all the same?"
            )
        return False

    def save_for_training(self, folder: Path, name: str = "") -> None:
        workspace = self._workspace
        with workspace.work.reporting():
            if (review := workspace.review) and (scan := workspace.scan):
                case = workspace.logic.save_for_training(scan, review.node, folder, name)
                saved = f"Saved the scan and {counted(len(review.accepted()), 'lesion')} in {case}."
                workspace.work.say(f"{saved} {record_of(case).get('face', '')}".rstrip())
