"""A real MRML scene from the slicer-core wheel, with the logic that the application gives it."""

from contextlib import contextmanager

import slicer
import vtk

from support.bright_blocks import PYTHON, SCAN
from tumsam.scene import image_to_volume
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.panel.review_presenter import ReviewPresenter
from TumSamSlicerLib.workspace import Workspace


@contextmanager
def application_logic():
    scene, application = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    application.SetMRMLScene(scene)
    application.SetSliceLogics(vtk.vtkCollection())
    logics = [slicer.vtkSlicerSegmentationsModuleLogic(), slicer.vtkSlicerMarkupsLogic()]
    for logic in logics:
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
    grey = slicer.vtkMRMLColorTableNode()
    grey.SetTypeToGrey()
    grey.SetSingletonTag("Grey")
    grey.SetSaveWithScene(False)
    scene.AddNode(grey)
    yield application
    for logic in [*logics, application]:
        logic.SetMRMLScene(None)


def presenter_on_bright_blocks(scene, worker, ask):
    logic = TumSamSlicerLogic(scene, lambda: PYTHON)
    logic.worker = worker
    image_to_volume(scene, SCAN, "T1")
    presenter = ReviewPresenter(Workspace(logic, ask))
    presenter.least_look_s, presenter.workspace.reviewer = 0, "Dr Émile | A"
    presenter.workspace.packages._ready.add((PYTHON, "contouring"))  # or each test would start a Python to ask it
    return presenter
