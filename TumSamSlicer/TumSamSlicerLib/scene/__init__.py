"""Scans, segments, markups and views as MRML holds them."""

from typing import TypeAlias

import slicer

ScanNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode
SegmentationNode: TypeAlias = slicer.vtkMRMLSegmentationNode
