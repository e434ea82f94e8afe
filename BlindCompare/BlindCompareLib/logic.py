"""What BlindCompare does to the scene and to a study's folder. No Qt, so scripts can call it."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import slicer

from BlindCompareLib.layouts import AXIAL, PLANES, Layout, View
from BlindCompareLib.picture import in_box
from BlindCompareLib.poses import Poses, on_screen, slice_shown
from BlindCompareLib.seen import Seen
from BlindCompareLib.trial_nodes import TrialNodes
from BlindCompareLib.views import StudyViews, drawn_at_once
from tumsam.imaging.space.geometry import LPS_TO_RAS
from tumsam.panels.application import chosen_python
from tumsam.progress import Progress, silent
from tumsam.runtime.activity import Steps, finish
from tumsam.runtime.child import Python
from tumsam.runtime.jobs import run_once
from tumsam.scene.observers import Observers
from tumsam.study import Trial
from tumsam.study.design.settings import StudySettings
from tumsam.study.study_file import write_study_file


class BlindCompareLogic:
    """Shows the trials that `tumsam.open_reading` gives, and creates and analyses studies.

    The study's views open with the first `show`, and `close` gives the user's back. If the scene is closed or
    loaded, or another layout is chosen, they close by themselves and `interrupted` is called.
    """

    def __init__(self, scene: slicer.vtkMRMLScene | None = None, python: Callable[[], Python] = chosen_python) -> None:
        self.scene = scene or slicer.mrmlScene
        self.python = python
        self.interrupted: Callable[[], None] = lambda: None
        self._views: StudyViews | None = None
        self._observers = Observers()
        self._prepared: dict[Trial, TrialNodes] = {}
        self.shown: TrialNodes | None = None
        self.seen = Seen()
        self._contours_visible = False
        self._layout = Layout()
        self._window_change = (1.0, 0.0)

    @property
    def layout(self) -> Layout | None:
        """What is on the screen; None while the user's own layout is."""
        return self._views.layout if self._views else None

    @property
    def axial_slice(self) -> int | None:
        """The index of the scan's slice in the axial view, if that view is on the screen."""
        if not (self._views and self.shown and self.layout and AXIAL in self.layout.planes):
            return None
        place = slice_shown(self._views.slice_pose(AXIAL), self.shown.picture.grid)
        return place[1] if place and place[0] == self.shown.axial_axis else None

    @drawn_at_once()
    def show(self, trial: Trial | None, seen: Seen | None = None) -> None:
        """Put a trial on the screen, both sides at once, or empty the views. Quick if it was preloaded.

        What the reader then looks at is added to `seen`, which is kept as this object's `seen`.
        """
        views = self._open_views()
        if self.shown:
            self._remember_window(self.shown)
            self.shown.show_contours(False)
            self.shown = None
        self.seen = seen or Seen()
        if trial is None:
            views.show_volume(None)
            return
        self.shown = nodes = self._prepare(trial)
        (window, level), (scale, shift) = nodes.usual_window, self._window_change
        nodes.window = window * scale, level + window * shift
        self._contours_visible = True
        self._draw(nodes.first_poses)

    @drawn_at_once()
    def preload(self, trial: Trial | None) -> None:
        """Get a trial ready out of sight, and drop all others but the one that is shown."""
        for other, nodes in list(self._prepared.items()):
            if other is not trial and nodes is not self.shown:
                self._prepared.pop(other).remove()
        if trial and not (self.shown and trial is self.shown.trial):
            self._open_views()
            self._prepare(trial)

    def arrange(self, **changes: bool) -> None:
        """Change `three_planes`, `overlay`, `solid_main` or `all_slices`. The choice holds for later trials."""
        self._layout = replace(self._layout, **changes)
        self._draw({})

    @drawn_at_once()
    def show_contours(self, visible: bool) -> None:
        self._contours_visible = visible
        if self.shown and self.layout:
            self.shown.show_contours(visible, self.layout.overlay)
            self._note_seen()

    def recentre(self) -> None:
        """Back to the position, zoom and window that the trial would begin with."""
        if self.shown:
            self.shown.window, self.shown.lesion = self.shown.usual_window, 0
            self._draw(self.shown.first_poses)

    def go_to_next_lesion(self) -> None:
        """Go to the next smaller lesion, and from the smallest to the largest."""
        if self.shown:
            self.shown.lesion = (self.shown.lesion + 1) % len(self.shown.picture.lesions)
            self._draw(self.shown.lesion_poses())

    def go_to_disagreement(self) -> bool:
        """Go to the slice in which the two contours differ most. False if they do not differ."""
        if not self.shown or not (found := self.shown.picture.largest_disagreement(self.shown.axial_axis)):
            return False
        self.shown.lesion, index = found
        self._go_to(self.shown.lesion_poses() if len(self.shown.picture.lesions) > 1 else {}, index, PLANES)
        return True

    def go_to_slice(self, number: int) -> None:
        """Show the axial slice with this index."""
        if self.shown:
            index = [0, 0, 0]
            index[self.shown.axial_axis] = number
            self._go_to({}, index, (AXIAL,))

    def close(self) -> None:
        self._observers.clear()
        views, self._views, self.shown = self._views, None, None
        if views:
            views.show_volume(None)
            self.preload(None)
            views.close()
        self._layout, self._window_change = Layout(), (1.0, 0.0)

    def create_study(self, settings: StudySettings, folder: str | os.PathLike[str], progress: Progress = silent) -> str:
        """Write the key and the readers' bundles, and give the plan with its warnings."""
        return finish(self.creating_study(settings, Path(folder)), progress)

    def analyse_study(
        self, study: str | os.PathLike[str], output: str | os.PathLike[str], progress: Progress = silent
    ) -> Path:
        """Unblind the answers, and give the report's path."""
        return finish(self.analysing_study(Path(study), Path(output)), progress)

    def creating_study(self, settings: StudySettings, folder: Path) -> Steps[str]:
        with tempfile.TemporaryDirectory(prefix="tumsam-") as work:
            study_file = Path(work) / "study.toml"
            write_study_file(settings, study_file)
            job = run_once(Python(), ["study", "create", study_file, "-o", folder.absolute()])
            yield job
        return "\n".join(job.messages)

    def analysing_study(self, study: Path, output: Path) -> Steps[Path]:
        yield run_once(self.python(), ["study", "analyse", study.absolute(), "-o", output.absolute()])
        return output / "report.html"

    def _open_views(self) -> StudyViews:
        if self._views is None:
            self._views = StudyViews(self.scene, self._interrupt, self._note_seen)
            for event in (self.scene.StartCloseEvent, self.scene.StartImportEvent):
                self._observers.watch(self.scene, event, self._interrupt)
        return self._views

    def _prepare(self, trial: Trial) -> TrialNodes:
        if trial not in self._prepared:
            self._prepared[trial] = TrialNodes(self.scene, trial)
        nodes = self._prepared[trial]
        nodes.lesion = 0
        nodes.prepare(self._layout_for(nodes))
        return nodes

    def _layout_for(self, nodes: TrialNodes) -> Layout:
        return self._layout.suited_to(nodes.picture.pair, nodes.picture.flat)

    @drawn_at_once()
    def _draw(self, poses: Poses) -> None:
        """Bring the views into line with the chosen layout and lesion, and move them to `poses`."""
        views, nodes = self._views, self.shown
        if views is None or nodes is None:
            return
        layout = self._layout_for(nodes)
        nodes.prepare(layout)
        self._contours_visible, visible = False, self._contours_visible  # what the views pass on the way is not seen
        views.show_volume(nodes.volume.GetID())
        views.arrange(layout)
        views.look((poses | nodes.all_slices_poses()) if layout.all_slices else poses)
        self.show_contours(visible)

    @drawn_at_once()
    def _go_to(self, poses: Poses, index: Sequence[int], planes: Sequence[str]) -> None:
        assert self._views
        assert self.shown
        self._views.look(poses)
        point = self.shown.picture.grid.to_mm(np.array(index)) * LPS_TO_RAS
        self._layout = replace(self._layout, all_slices=False)
        self._draw({plane: self._views.slice_pose(plane).through(point) for plane in planes})

    def _note_seen(self) -> None:
        views, nodes, layout = self._views, self.shown, self.layout
        if not (views and nodes and layout and self._contours_visible):
            return
        self.seen.add_modes(layout.modes)
        picture, grid = nodes.picture, nodes.picture.grid
        if layout.all_slices:
            crop, axis = nodes.crop_laid_out, nodes.axial_axis
            self.seen.add_view(picture, axis, range(crop[axis].start, crop[axis].stop), partial(in_box, crop))
        elif not layout.flat:
            for plane in set(PLANES).intersection(layout.planes):
                pose = views.slice_pose(plane)
                axis, index = slice_shown(pose, grid) or (0, -1)
                if 0 <= index < grid.shape[axis]:
                    pixels = self.scene.GetNodeByID(View(layout.sides[0], plane).node_id).GetDimensions()[:2]
                    self.seen.add_view(picture, axis, range(index, index + 1), partial(on_screen, pose, pixels, grid))

    def _remember_window(self, nodes: TrialNodes) -> None:
        """As a change from the usual window, since MR intensities differ from scan to scan."""
        (window, level), (usual_window, usual_level) = nodes.window, nodes.usual_window
        self._window_change = (window / usual_window, (level - usual_level) / usual_window)

    def _interrupt(self) -> None:
        self.close()
        self.interrupted()
