"""An oblique scan with three bright blocks, and a physician's steps on it, for the tests of TumSamSlicer."""

from pathlib import Path

import numpy as np
import slicer
import vtk

from support import stand_ins
from support.scans import make_scan
from support.waiting import until_idle
from tumsam.imaging import image_like
from tumsam.runtime.child import Python
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.scene.segments import Voxels

PYTHON = Python(script=Path(stand_ins.__file__))
GRID = make_scan(shape=(12, 30, 36))
TRUTH = np.zeros((12, 30, 36), np.uint8)
TRUTH[2:7, 3:12, 4:13], TRUTH[6:9, 18:23, 25:30], TRUTH[10, 5, 30:33] = 1, 2, 3
SCAN = image_like((np.random.default_rng(0).integers(0, 200, TRUTH.shape) + 700 * (TRUTH > 0)).astype(np.int16), GRID)
VOXEL_ML = np.prod(GRID.GetSpacing()) / 1000
HEALTHY = SCAN % 100


def contour(presenter):
    workspace = presenter.workspace
    presenter.contour()
    until_idle(workspace.work)
    assert not workspace.work.failed, workspace.work.notice
    return workspace.review


def export(workspace, *arguments, drafts=True):
    exports = ExportPresenter(workspace)
    exports.drafts = drafts
    exports.export(*arguments)
    return workspace.work.notice


def table(workspace):
    workspace.tick()
    return [(lesion.name, lesion.status) for lesion in workspace.lesions]


def mask_of(workspace, row):
    key, shape = workspace.lesions[row].key, volume_grid(workspace.scan).shape
    return Voxels.of(workspace.review.holder(key), key.segment_id).within(workspace.scan, "").whole(shape)


def turned(scene):
    transform = vtk.vtkTransform()
    transform.Translate(40, -25, 10)
    transform.RotateWXYZ(35, 1, 2, 3)
    node = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(transform.GetMatrix())
    return node, transform


def allow_bundles(scene, folder):
    """What the application sets up for .mrb files."""
    scene.SetCacheManager(cache := slicer.vtkCacheManager())
    cache.SetRemoteCacheDirectory(str(folder / "unpacked"))
    scene.SetDataIOManager(files := slicer.vtkDataIOManager())
    files.SetCacheManager(cache)
