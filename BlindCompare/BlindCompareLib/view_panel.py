"""The part of the reader's tab that changes and describes the views."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import qt
import slicer

from BlindCompareLib.layouts import ALL_SLICES, BOTH, LEFT, RIGHT, SOLID, Layout, View
from BlindCompareLib.overlay import OVERLAY_COLOURS
from BlindCompareLib.reader import ReaderPresenter
from BlindCompareLib.strip import SliceStrip

_LEGEND = {LEFT: "Left (1) only", RIGHT: "Right (2) only", BOTH: "Both"}


class ViewPanel:
    def __init__(self, ui: Any, presenter: ReaderPresenter) -> None:
        self._ui, self._presenter = ui, presenter
        self._layout: Layout | None = None
        self.tools: dict[str, tuple[qt.QPushButton, Callable[[], None]]] = {
            "A": (ui.allSlicesButton, presenter.toggle_all_slices),
            "D": (ui.differenceButton, presenter.go_to_disagreement),
            "H": (ui.hideButton, presenter.toggle_contours),
            "L": (ui.lesionButton, presenter.logic.go_to_next_lesion),
            "O": (ui.overlayButton, presenter.toggle_overlay),
            "P": (ui.planesButton, presenter.toggle_planes),
            "R": (ui.resetButton, presenter.logic.recentre),
            "V": (ui.solidButton, presenter.toggle_solid_main),
        }
        self._strip = SliceStrip(presenter.logic.go_to_slice)
        ui.stripContent.layout().addWidget(self._strip)
        ui.legendLabel.text = " ".join(
            f'<span style="background:#202024; color:{qt.QColor.fromRgbF(*OVERLAY_COLOURS[side]).name()}">'
            f"&nbsp;■&nbsp;{words.replace(' ', '&nbsp;')}&nbsp;</span>"
            for side, words in _LEGEND.items()
        )

    def render(self) -> None:
        ui, logic = self._ui, self._presenter.logic
        layout, shown = logic.layout, logic.shown
        if layout != self._layout:
            self._layout = layout
            if layout:
                self._lock_views()
                qt.QTimer.singleShot(0, self._redraw_views)
            else:
                _forget_closed_views()
        if layout is None or shown is None:
            return
        ui.hideButton.checked = self._presenter.contours_hidden
        ui.overlayButton.checked = ui.legendLabel.visible = layout.overlay
        ui.overlayButton.visible = ui.differenceButton.visible = layout.pair
        ui.allSlicesButton.checked = layout.all_slices
        ui.planesButton.checked = layout.three_planes and not layout.all_slices
        ui.solidButton.checked = layout.solid_main and not layout.all_slices
        for button in (ui.allSlicesButton, ui.planesButton, ui.solidButton, ui.differenceButton):
            button.enabled = not layout.flat
        lesions = len(shown.picture.lesions)
        ui.lesionButton.enabled = lesions > 1
        contoured, seen = shown.contoured_slices, logic.seen.slices[shown.axial_axis]
        self._strip.show_slices(contoured, seen, logic.axial_slice)
        ui.stripContent.visible = bool(contoured)
        ui.seenLabel.text = f"Seen: {len(seen.intersection(contoured))} of {len(contoured)} slices" if contoured else ""
        ui.lesionLabel.text = f"Lesion {shown.lesion + 1} of {lesions}" if lesions > 1 else ""

    def _widgets(self) -> dict[View, qt.QWidget]:
        manager, layout = slicer.app.layoutManager(), self._presenter.logic.layout
        views = layout.views if layout and manager else []
        return {view: manager.viewWidget(slicer.mrmlScene.GetNodeByID(view.node_id)) for view in views}

    def _redraw_views(self) -> None:
        """Slicer does not draw a view that Qt has yet to show, so it would come back with an earlier trial in it."""
        for widget in self._widgets().values():
            widget.viewWidget().scheduleRender()

    def _lock_views(self) -> None:
        """The pop-up controls could restyle or turn one side only, and they list the scene's other volumes."""
        widgets = self._widgets()
        for view, widget in widgets.items():
            bar = widget.controllerWidget()
            bar.pinButton().hide()
            bar.showMaximizeViewButton = False
            if view.plane != SOLID:  # four sliders in a row are wider than a laptop's screen
                bar.sliceOffsetSlider().visible = view.plane != ALL_SLICES and len(widgets) <= 4


def _forget_closed_views() -> None:
    """The Data Probe keeps slice views by name, and would take the next sitting's for the destroyed ones."""
    with suppress(AttributeError):  # it may be absent, or of another version
        names = slicer.modules.DataProbeInstance.infoWidget.sliceAnnotations.sliceViewNames
        names[:] = [name for name in names if name in slicer.app.layoutManager().sliceViewNames()]
