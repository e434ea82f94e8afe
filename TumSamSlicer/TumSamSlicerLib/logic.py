"""What TumSamSlicer does to the scene. No Qt, so scripts can call it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk
import slicer

from tumsam.contouring.folder import ResultFiles
from tumsam.contouring.prompt import PromptJob
from tumsam.contouring.scan import ContourJob, ContourSettings
from tumsam.engine import EngineJob
from tumsam.errors import TumSamError
from tumsam.imaging import MASS, Segment, read_segments
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import Chosen, choose
from tumsam.imaging.masks import CANDIDATES, open_mask, read_run
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import GTV, Origin
from tumsam.panels.application import chosen_python
from tumsam.progress import Progress, silent
from tumsam.prompting.request import LesionPrompt, PromptOptions
from tumsam.runtime.activity import Steps, finish
from tumsam.runtime.child import Python
from tumsam.runtime.jobs import Job, Worker
from tumsam.scene import load_result, new_segmentation
from tumsam.scene.segmentations import add_structures
from TumSamSlicerLib.parameters import NO_REFINER, Options, Parameters
from TumSamSlicerLib.review import added_lesions, three_d
from TumSamSlicerLib.review.added_lesions import ModelContour
from TumSamSlicerLib.review.export import FORMATS, export_dicom, export_table, save_case, to_export, write_lesions
from TumSamSlicerLib.review.lesions import Key, Review, lesions_in
from TumSamSlicerLib.review.refining import refined_copy
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.irregular_series import require_regular
from TumSamSlicerLib.scene.markups import prompt_from
from TumSamSlicerLib.scene.own_scan import require_own_scan
from TumSamSlicerLib.scene.results import BRAIN, is_result, make_result, name_for, reviewed_node, scan_of
from TumSamSlicerLib.scene.scan_file import ScanFile, version_of
from TumSamSlicerLib.scene.scan_transforms import ScanTransforms
from TumSamSlicerLib.scene.segments import Voxels
from TumSamSlicerLib.scene.views import aim_cameras, is_scan, look_at, nodes_of, show_scan, zoom_to
from TumSamSlicerLib.scene.window import fit_window


class TumSamSlicerLogic:
    """Contours in a child process that stays warm until `stop`.

    `segment`, `refine` and `add_lesion` wait for their result. The methods that end in -ing do the same work as
    steps, which a panel advances from a timer. The first two make a new node, so no earlier contour is changed.
    """

    def __init__(self, scene: slicer.vtkMRMLScene | None = None, python: Callable[[], Python] = chosen_python) -> None:
        self.scene = scene or slicer.mrmlScene
        self.python = python
        self.parameters = Parameters(self.scene)
        self.worker = Worker()
        self._transforms, self._scan_file = ScanTransforms(), ScanFile()

    def segment(
        self, scan: ScanNode, options: Options | None = None, progress: Progress = silent, insist: bool = False
    ) -> SegmentationNode:
        """Contour a scan, with one draft segment per lesion. Without `options`, those of the panel are used.

        `insist` contours a scan whose header shows it to be another sequence, or incomplete.
        """
        return finish(self.segmenting(scan, options or self.parameters.options, insist), progress)

    def refine(
        self,
        scan: ScanNode,
        segmentation: SegmentationNode,
        options: Options | None = None,
        progress: Progress = silent,
    ) -> SegmentationNode:
        """Copy any segmentation, and redraw each visible lesion of the copy with the refiner."""
        return finish(self.refining(scan, segmentation, options or self.parameters.options), progress)

    def add_lesion(
        self,
        scan: ScanNode,
        prompt: slicer.vtkMRMLMarkupsNode | LesionPrompt,
        segmentation: SegmentationNode | None = None,
        options: Options | None = None,
        progress: Progress = silent,
    ) -> SegmentationNode:
        """Add a draft, from an ROI or from points inside the lesion. Without `segmentation`, to a new one."""
        prompt = prompt if isinstance(prompt, LesionPrompt) else prompt_from(prompt, scan)
        if review := Review(segmentation) if segmentation else None:
            self.require_editable(review, scan)
        outline = finish(self.outlining(scan, prompt, options), progress)
        return added_lesions.apply(self.review_for(scan, review, outline.run), outline).review.node

    def export(
        self,
        segmentation: SegmentationNode,
        path: str | os.PathLike[str],
        format: str,
        dicom_folder: str | os.PathLike[str] | None = None,
        series: str | None = None,
        scan: ScanNode | None = None,
        drafts: bool = False,
    ) -> Chosen:
        """Write "rtstruct", "seg" or "csv", and give what was and was not. DICOM needs the folder of the scan."""
        self.follow_scans()
        review = Review(segmentation)
        if format not in FORMATS:
            raise TumSamError(f'"{format}" is not a format to export. Choose from: {", ".join(FORMATS)}.')
        if scan := review.scan or scan:
            require_own_scan(segmentation, scan, to_export=format != "csv")
        chosen = to_export(review, scan, drafts)
        if format == "csv":
            export_table(review, chosen, Path(path))
        elif scan is None or dicom_folder is None:
            raise TumSamError("DICOM contours refer to a scan. Give the scan and the folder that it was loaded from.")
        else:
            export_dicom(chosen, scan, Path(path), format, Path(dicom_folder), series)
        return chosen

    def save_for_training(
        self, scan: ScanNode, segmentation: SegmentationNode, folder: str | os.PathLike[str], name: str = ""
    ) -> Path:
        """Add a reviewed case to a folder for `tumsam train`. A scan without a patient ID needs a `name`."""
        self.follow_scans()
        require_own_scan(segmentation, scan, to_export=True)
        require_regular(scan)
        return save_case(Review(segmentation), scan, Path(folder), name)

    def stop(self) -> None:
        """End the child process, which frees the graphics card's memory, and delete its copy of the scan."""
        self.worker.stop()
        self._scan_file.delete()

    def scan_file(self, scan: ScanNode) -> Path:
        """The scan as a file for the child process, with its identity. Asking for another scan's deletes it."""
        return self._scan_file.path_of(scan)

    def running(self, job: EngineJob) -> Steps[Job]:
        """Run a job in the child process. The result has its messages and notes."""
        running = self.worker.submit(self.python(), job)
        yield running
        return running

    def segmenting(self, scan: ScanNode, options: Options, insist: bool = False) -> Steps[SegmentationNode]:
        with _scratch_folder() as work:
            settings = ContourSettings(options=options.for_contouring(insist), overview=False, save_brain=True)
            yield from self._contouring(scan, ContourJob(self.scan_file(scan), work / "result", settings))
            return self.load(work / "result", scan)

    def refining(self, scan: ScanNode, segmentation: SegmentationNode, options: Options) -> Steps[SegmentationNode]:
        if options.refiner == NO_REFINER:
            raise TumSamError("Refining needs a refiner. Choose one under Advanced.")
        require_own_scan(segmentation, scan)
        self.follow_scans()
        review, display = Review(segmentation), segmentation.GetDisplayNode()
        present = (each for each in review.lesions() if each.is_present)
        visible = [each for each in present if not display or display.GetSegmentVisibility(each.key.segment_id)]
        if not (visible := lesions_in(review.choose(Selection(want=Want.LESIONS), scan, visible))):
            raise TumSamError(f'"{segmentation.GetName()}" has no visible lesion to refine. Draw or show one first.')
        # Under names of our own, since the user's need not differ from each other.
        sent = {f"Lesion {number}": lesion for number, lesion in enumerate(visible, 1)}
        with _scratch_folder() as work:
            write_lesions(review, [replace(each, name=name) for name, each in sent.items()], scan, work / "in.seg.nrrd")
            # What a physician drew is a lesion whatever the scan's sequence.
            models = replace(options.for_contouring(insist=True), detector=None)
            settings = ContourSettings(options=models, overview=False, mask_segment="*")
            job = ContourJob(self.scan_file(scan), work / "result", settings, work / "in.seg.nrrd")
            yield from self._contouring(scan, job)
            self._require(segmentation)
            self.follow_scans()
            return refined_copy(review, sent, work / "result", scan, name_for(scan, "refined"))

    def outlining(
        self, scan: ScanNode, prompt: LesionPrompt, options: Options | None = None, quick: bool = False
    ) -> Steps[ModelContour]:
        """Ask the model for the lesion that a prompt marks. The scene is not changed."""
        options = options or self.parameters.options
        model = PromptOptions(refiner=options.prompter or options.refiner or None, device=options.device, quick=quick)
        with _scratch_folder() as work:
            job = PromptJob(self.scan_file(scan), work / "result", prompt, model, ResultFiles(cropped=True))
            yield from self._contouring(scan, job)
            labels, (segment,) = read_segments(work / "result" / "lesions.seg.nrrd", segment="*")
            run = read_run(work / "result")
        found = Voxels.cropped(scan, sitk.GetArrayViewFromImage(labels) != 0, Grid.of(labels))
        voxels = Voxels.on(scan, found.within(scan, segment.name))
        return ModelContour(voxels, replace(segment, roi_type=GTV), prompt, run)

    def load(self, result: Path, scan: ScanNode) -> SegmentationNode:
        """Load a result folder for review, with its decisions, its candidates and its brain."""
        node = load_result(self.scene, result, scan, name_for(scan, "lesions"))
        make_result(node, read_run(result), scan)
        review = Review(node)
        if (aside := result / f"{CANDIDATES}.seg.nrrd").is_file():
            chosen = choose(aside, None, Selection(want=Want.AS_STORED))
            review.lesions()  # which moves there any that the first file holds as set aside
            add_structures(review.set_aside(), chosen.structures(), Grid.of(chosen.like))
        three_d.add_brain(node, result)
        self.follow_scans()
        review.begin(open_mask(result).scan_notes)
        return node

    def require_editable(self, review: Review, scan: ScanNode) -> None:
        require_own_scan(review.node, scan)
        review.require_voxels()

    def review_for(self, scan: ScanNode, review: Review | None, run: dict) -> Review:
        """The review that a new lesion joins: the given one, or else that of a new segmentation."""
        self.follow_scans()
        if review:
            self._require(review.node)
            return review
        node = new_segmentation(self.scene, name_for(scan, "lesions"), scan)
        make_result(node, run, scan)
        return Review(node)

    def add_empty_lesion(self, scan: ScanNode, review: Review | None) -> tuple[Review, Key]:
        """Add a lesion to be painted by hand."""
        if review:
            self.require_editable(review, scan)
        review = self.review_for(scan, review, {})
        like = Segment("", 1, terminology=MASS, origin=Origin.MANUAL, roi_type=GTV)
        return review, added_lesions.add(review, like, Voxels.on(scan, BoxedMask.union([])))

    def follow_scans(self) -> None:
        """Move each result after its scan, if that has been transformed. The panel calls this all the time."""
        if self.scene.IsBatchProcessing():
            return
        if self._scan_file.scan and not self.scene.IsNodePresent(self._scan_file.scan):
            self._scan_file.delete()
        results = (node for node in nodes_of(self.scene, "vtkMRMLSegmentationNode") if is_result(reviewed_node(node)))
        self._transforms.update({node: scan for node in results if (scan := scan_of(node))})

    def scans(self) -> list[ScanNode]:
        """The scans in the scene, the oldest first."""
        return list(filter(is_scan, nodes_of(self.scene, "vtkMRMLScalarVolumeNode")))

    def newest_scan(self) -> ScanNode | None:
        return next(reversed(self.scans()), None)

    def segmentations_of(self, scan: ScanNode) -> list[SegmentationNode]:
        return [node for node in nodes_of(self.scene, "vtkMRMLSegmentationNode") if scan_of(node) is scan]

    def results_of(self, scan: ScanNode) -> list[SegmentationNode]:
        """The segmentations that runs made of a scan, the oldest first."""
        return list(filter(is_result, self.segmentations_of(scan)))

    def close_scan(self, scan: ScanNode) -> None:
        """Remove a scan and its results. What the user drew in another module is only hidden, and keeps the scan."""
        nodes = self.segmentations_of(scan)
        own = [node for node in nodes if not is_result(reviewed_node(node)) and node.GetSegmentation().GetSegmentIDs()]
        for display in filter(None, (node.GetDisplayNode() for node in own)):
            display.SetVisibility(False)
        nodes = [node for node in nodes if node not in own]
        for node in filter(None, [*(each.GetNodeReference(BRAIN) for each in nodes), *nodes, None if own else scan]):
            parts = [node.GetNthDisplayNode(number) for number in range(node.GetNumberOfDisplayNodes())]
            for each in [node, *parts]:
                if each and self.scene.IsNodePresent(each):
                    self.scene.RemoveNode(each)

    def show(self, scan: ScanNode, segmentation: SegmentationNode | None = None, align: bool = False) -> None:
        """Show the scan with these contours. Other results are hidden, since they may be another patient's."""
        show_scan(self.scene, scan, align)
        three_d.show_only_brain_of(self.scene, segmentation)
        for node in nodes_of(self.scene, "vtkMRMLSegmentationNode"):
            if node.GetDisplayNode() and (node is segmentation or is_result(reviewed_node(node))):
                node.GetDisplayNode().SetVisibility(node is segmentation)
        with suppress(TumSamError):  # whoever works on a scan that cannot be read is told why
            fit_window(scan)

    def jump_to(self, review: Review, key: Key) -> None:
        """Centre the slice views on a lesion and zoom to it. The 3-D view keeps the whole brain, if there is one."""
        if review.scan:
            show_scan(self.scene, review.scan)
        review.reveal(key)
        if (centre := review.centre_world(key)) and (shape := review.lesion(key).shape):
            look_at(self.scene, centre)
            zoom_to(self.scene, shape.diameter_mm)
            if not review.node.GetNodeReference(BRAIN):
                aim_cameras(self.scene, centre)

    def _contouring(self, scan: ScanNode, job: EngineJob) -> Steps[None]:
        """Run a job on a scan. Meanwhile a filter may give the node other voxels, or a transform another place."""
        before = version_of(scan)
        try:
            yield from self.running(job)
        except GeneratorExit:  # cancelled, so no process needs the file
            self._scan_file.delete()
            raise
        self._require(scan)
        if version_of(scan) != before:
            raise TumSamError(f'"{scan.GetName()}" was changed during the run, so the result was dropped. Try again.')

    def _require(self, node: slicer.vtkMRMLNode) -> None:
        if not self.scene.IsNodePresent(node):
            raise TumSamError(f'"{node.GetName()}" was closed during the run, so the result was dropped.')


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
