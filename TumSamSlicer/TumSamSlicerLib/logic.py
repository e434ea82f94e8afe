"""What TumSamSlicer does to the scene. No Qt, so scripts can call it."""

import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
import slicer

from tumsam.errors import TumSamError
from tumsam.imaging import read_segments, write_image
from tumsam.progress import Progress, silent
from tumsam.runtime.activity import Steps, finish
from tumsam.runtime.application import chosen_python
from tumsam.runtime.child import Python
from tumsam.runtime.jobs import Worker
from tumsam.scene import add_segments, load_result, volume_to_image
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.export import FORMATS, export_dicom, export_table
from TumSamSlicerLib.parameters import Options, Parameters
from TumSamSlicerLib.review import CANDIDATE, Key, Review, reviewed_node
from TumSamSlicerLib.segments import Voxels
from TumSamSlicerLib.views import look_at, nodes_of, show_scan

RUN_ATTRIBUTE = "TumSam.Run"  # the text of run.json
_SCAN_CHECKSUM = "TumSam.ScanChecksum"
Scan: TypeAlias = slicer.vtkMRMLScalarVolumeNode
Segmentation: TypeAlias = slicer.vtkMRMLSegmentationNode


class TumSamSlicerLogic:
    """Contours in a child process that stays warm until `stop`.

    `segment` and `refine` wait for their result. The methods that end in -ing do the same work as steps, which a
    panel advances from a timer. Every run makes a new node, so no earlier contour is ever changed.
    """

    def __init__(self, scene: slicer.vtkMRMLScene | None = None, python: Callable[[], Python] = chosen_python) -> None:
        self.scene = scene or slicer.mrmlScene
        self.python = python
        self.parameters = Parameters(self.scene)
        self.worker = Worker()

    def segment(self, scan: Scan, options: Options | None = None, progress: Progress = silent) -> Segmentation:
        """One draft segment per lesion. Without `options`, those of the panel are used."""
        return finish(self.segmenting(scan, options or self.parameters.options), progress)

    def refine(
        self, scan: Scan, segmentation: Segmentation, options: Options | None = None, progress: Progress = silent
    ) -> Segmentation:
        """Redraw the visible segments of any segmentation with the refiner."""
        return finish(self.refining(scan, segmentation, options or self.parameters.options), progress)

    def export(
        self,
        segmentation: Segmentation,
        path: str | os.PathLike[str],
        format: str,
        dicom_folder: str | os.PathLike[str] | None = None,
        series: str | None = None,
        scan: Scan | None = None,
    ) -> None:
        """Write "rtstruct", "seg" or "csv". DICOM needs a folder that holds the scan's series."""
        review = Review(segmentation)
        scan = review.scan or scan
        if format not in FORMATS:
            raise TumSamError(f'"{format}" is not a format to export. Choose from: {", ".join(FORMATS)}.')
        if format == "csv":
            export_table(review, Path(path))
        elif scan is None or dicom_folder is None:
            raise TumSamError("DICOM contours refer to a scan. Give the scan and the folder that it was loaded from.")
        else:
            _require_own_scan(segmentation, scan)
            export_dicom(review, scan, Path(path), format, Path(dicom_folder), series)

    def stop(self) -> None:
        """End the child process, which frees the graphics card's memory."""
        self.worker.stop()

    def segmenting(self, scan: Scan, options: Options) -> Steps[Segmentation]:
        with self.workspace(scan) as (scan_file, result):
            arguments = options.arguments("detector", "refiner", "device")
            yield self.worker.submit(self.python(), ["segment", scan_file, "-o", result, *arguments])
            return self._load(result, scan, "lesions")

    def refining(self, scan: Scan, segmentation: Segmentation, options: Options) -> Steps[Segmentation]:
        if options.refiner == "none":
            raise TumSamError("Refining needs a refiner. Choose one under Advanced.")
        grid = volume_grid(scan)
        _require_own_scan(segmentation, scan)
        mask = np.zeros(grid.shape, bool)
        for segment_id in visible_segments(segmentation):
            name = segmentation.GetSegmentation().GetSegment(segment_id).GetName()
            mask |= Voxels.of(segmentation, segment_id).on_scan(scan, name)
        if not mask.any():
            raise TumSamError(f'"{segmentation.GetName()}" has no visible segment to refine. Draw or show one first.')
        with self.workspace(scan) as (scan_file, result):
            mask_file = scan_file.with_name("mask.nii")
            write_image(grid.image(mask.view(np.uint8)), mask_file)
            # What a physician drew is a lesion however small it is.
            arguments = ["--from-mask", mask_file, "--min-diameter", "0", *options.arguments("refiner", "device")]
            yield self.worker.submit(self.python(), ["segment", scan_file, "-o", result, *arguments])
            return self._load(result, scan, "refined")

    def installing_model(self, name: str, file: str | None = None) -> Steps[str]:
        """The caller has had the model's terms accepted."""
        arguments = ["models", "install", name, "--accept-terms", "--overwrite", *(["--from", file] if file else [])]
        job = self.worker.submit(self.python(), arguments)
        yield job
        return "\n".join(job.messages[-1:])

    @contextmanager
    def workspace(self, scan: Scan) -> Iterator[tuple[Path, Path]]:
        """The scan as a file and a place for the result. Both are deleted afterwards, whatever happens."""
        with tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True) as work:
            write_image(volume_to_image(scan), Path(work) / "scan.nii")
            yield Path(work) / "scan.nii", Path(work) / "result"

    def require(self, node: slicer.vtkMRMLNode) -> None:
        if not self.scene.IsNodePresent(node):
            raise TumSamError(f'"{node.GetName()}" was closed during the run, so the result was dropped.')

    def newest_scan(self) -> Scan | None:
        scans = nodes_of(self.scene, "vtkMRMLScalarVolumeNode")
        plain = [each for each in scans if each.GetClassName() == Scan.__name__ and not each.GetHideFromEditors()]
        return plain[-1] if plain else None

    def results_of(self, scan: Scan) -> list[Segmentation]:
        """Oldest first."""
        nodes = nodes_of(self.scene, "vtkMRMLSegmentationNode")
        return [node for node in nodes if node.GetAttribute(RUN_ATTRIBUTE) and Review(node).scan is scan]

    def show(self, scan: Scan, segmentation: Segmentation | None = None) -> None:
        """Show the scan with these contours. Other results are hidden, since they may be another patient's."""
        show_scan(self.scene, scan)
        for node in nodes_of(self.scene, "vtkMRMLSegmentationNode"):
            if node.GetDisplayNode() and (node is segmentation or reviewed_node(node).GetAttribute(RUN_ATTRIBUTE)):
                node.GetDisplayNode().SetVisibility(node is segmentation)

    def jump_to(self, review: Review, key: Key) -> None:
        if review.scan:
            show_scan(self.scene, review.scan)
        review.reveal(key)
        if centre := review.centre_world(key):
            look_at(self.scene, centre)

    def _load(self, result: Path, scan: Scan, noun: str) -> Segmentation:
        self.require(scan)
        node = load_result(self.scene, result, scan, self.scene.GenerateUniqueName(f"{scan.GetName()} {noun}"))
        dress(node, result)
        node.SetAttribute(_SCAN_CHECKSUM, _checksum(scan))
        if (small := result / "small_candidates.seg.nrrd").is_file():
            review = Review(node)
            for segment_id in add_segments(review.set_aside(), *read_segments(small, segment="*")):
                review.set_status(Key(True, segment_id), CANDIDATE)
        return node


def _checksum(scan: Scan) -> str:
    return f"{zlib.crc32(sitk.GetArrayFromImage(volume_to_image(scan)).data):08x}"


def _require_own_scan(node: Segmentation, scan: Scan) -> None:
    """A result outlives its scan, and the scan that is loaded next may be another patient's on the same grid."""
    made_on = node.GetAttribute(_SCAN_CHECKSUM)
    if made_on and Review(node).scan is None and made_on != _checksum(scan):
        raise TumSamError(
            f'"{node.GetName()}" was not made from "{scan.GetName()}", but from a scan that has been closed. '
            "Load that scan again, and choose it."
        )


def dress(node: Segmentation, result: Path) -> None:
    """Record what made a new segmentation, and style it so that the lesion's edge can be judged."""
    node.SetAttribute(RUN_ATTRIBUTE, json.dumps(json.loads((result / "run.json").read_bytes())))
    node.GetDisplayNode().SetOpacity2DFill(0.1)
    node.GetDisplayNode().SetSliceIntersectionThickness(2)
    node.CreateClosedSurfaceRepresentation()


def visible_segments(node: Segmentation) -> Sequence[str]:
    display = node.GetDisplayNode()
    return [
        each for each in node.GetSegmentation().GetSegmentIDs() if not display or display.GetSegmentVisibility(each)
    ]


def notes_of(node: Segmentation) -> list[str]:
    """What the run had to say, such as that it fell back to the CPU."""
    return json.loads(node.GetAttribute(RUN_ATTRIBUTE) or "{}").get("notes", [])
