"""A physician's mouse, on the scan of bright blocks."""

import numpy as np

from support.bright_blocks import SCAN
from support.waiting import until
from tumsam.scene.voxels import voxels_of
from TumSamSlicerLib.drawing.presenter import PromptPresenter
from TumSamSlicerLib.scene.segments import labelmap_of, to_world

IN_FIRST, IN_SECOND, IN_THIRD, IN_NONE = (5, 6, 3), (27, 20, 7), (31, 5, 10), (20, 15, 0)


class Physician:
    def __init__(self, workspace):
        self.main, self.scene, self.prompts = workspace, workspace.logic.scene, PromptPresenter(workspace)
        self.mouse = self.scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")

    @property
    def markup(self):
        return self.scene.GetNodeByID(self.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton").GetActivePlaceNodeID())

    def world(self, index):
        return to_world(self.main.scan, np.multiply(SCAN.TransformContinuousIndexToPhysicalPoint(index), (-1, -1, 1)))

    def click(self, tool, *indices, wait=True):
        if self.prompts.tool is not tool:
            self.prompts.toggle(tool)
        assert self.mouse.GetCurrentInteractionMode() == self.mouse.Place
        for index in indices:
            self.markup.AddControlPointWorld(self.world(index))
        if not self.mouse.GetPlaceModePersistence():
            self.mouse.SwitchToViewTransformMode()  # as a view does when the markup is complete
        self.wait() if wait else self.tick()

    def tick(self):
        self.main.tick()
        self.prompts.tick()

    def wait(self):
        self.tick()
        until(lambda: not self.main.work.busy, self.tick)

    def erase_a_slice(self):
        labelmap = labelmap_of(self.main.review.node, self.main.selected.key.segment_id)
        block = voxels_of(labelmap)
        block[np.argwhere(block)[0, 0]] = 0
        labelmap.Modified()
