"""Exporting a review, and saving it for training: what is asked first, and what is said afterwards. Plain Python."""

from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.imaging.structure_types import CANDIDATE, DRAFT
from tumsam.wording import counted
from TumSamSlicerLib.review.export import to_export
from TumSamSlicerLib.workspace import Workspace


class ExportPresenter:
    """DICOM leaves out the lesions that are not accepted, unless `drafts` is set. A table states each one's status."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.drafts = False

    def can_export(self, format: str) -> bool:
        """Say why not, before the user is asked for a file."""
        with self._workspace.work.reporting():
            review, drafts = self._workspace.review, self.drafts or format == "csv"
            if review and review.kept() and not (drafts or review.accepted()):
                raise TumSamError("No lesion is accepted yet. Accept some, or choose Export > Include drafts.")
            return review is not None
        return False

    def export(self, path: Path, format: str, dicom_folder: Path | None = None, series: str | None = None) -> None:
        workspace, drafts = self._workspace, self.drafts or format == "csv"
        if not self.can_export(format) or (review := workspace.review) is None:
            return
        with workspace.work.reporting():
            workspace.logic.export(review.node, path, format, dicom_folder, series, workspace.scan, drafts)
            written = to_export(review, drafts)
            lesions = sum(each.counts for each in written)
            others = f" and {counted(len(written) - lesions, 'other structure')}" if len(written) > lesions else ""
            lines = [f"Wrote {counted(lesions, 'lesion')}{others} to {path}."]
            if names := ", ".join(each.name for each in review.kept() if each.status == DRAFT):
                lines.append(f"{'Included, but' if drafts else 'Left out, because'} not reviewed yet: {names}.")
            workspace.work.say("\n".join(lines))

    def can_save_for_training(self) -> bool:
        """Nothing that a run found may become healthy tissue for the model without the user's word."""
        with self._workspace.work.reporting():
            if (review := self._workspace.review) is None:
                return False
            review.require_decided()
            waiting = sum(each.status == CANDIDATE for each in review.lesions())
            return not waiting or self._workspace.ask(
                f"You have neither promoted nor rejected {counted(waiting, 'set-aside finding')}. Training takes all "
                "that you did not accept for healthy tissue.\n\nSave the case all the same?"
            )
        return False

    def save_for_training(self, folder: Path, name: str = "") -> None:
        workspace = self._workspace
        with workspace.work.reporting():
            if (review := workspace.review) and (scan := review.scan or workspace.scan):
                case = workspace.logic.save_for_training(scan, review.node, folder, name)
                workspace.work.say(f"Saved the scan and {counted(len(review.accepted()), 'lesion')} in {case}.")
