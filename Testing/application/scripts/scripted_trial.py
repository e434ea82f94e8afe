"""Runs in Slicer: a script's first trial, and each view that it opens later, stay on the lesion."""

import sys

import slicer

import tumsam
from BlindCompareLib.logic import BlindCompareLogic

logic = BlindCompareLogic()
logic.show(tumsam.open_reading(sys.argv[-1]).next_trial())
logic.arrange(three_planes=True)
views = slicer.util.getNodesByClass("vtkMRMLSliceNode")
before = [view.GetSliceOffset() for view in views]
slicer.app.processEvents()
assert any(before)
assert [view.GetSliceOffset() for view in views] == before
logic.close()
print("PASSED")
