"""Against Slicer's own classes, from the slicer-core wheel."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from support.scans import SEGMENTS, assert_same_image, awkward_lesions, make_scan, voxels
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, image_like, measure_lesions, read_mask, write_image, write_seg_nrrd
from tumsam.imaging.conversion import Conversion, convert
from tumsam.scene import add_segments, image_to_volume, load_result, new_segmentation, volume_to_image
from TumSamSlicerLib.scene.segments import Voxels

LOGIC = slicer.vtkSlicerSegmentationsModuleLogic
SCAN = make_scan()
LESIONS = awkward_lesions(SCAN)


@pytest.fixture
def scene():
    scene = slicer.vtkMRMLScene()
    logic = LOGIC()
    logic.SetMRMLScene(scene)  # registers the segmentation classes
    yield scene
    logic.SetMRMLScene(None)


@pytest.fixture
def result(tmp_path):
    tagged = [Segment(each.name, each.label, each.colour, {"TumSam.Confidence": "0.9"}) for each in SEGMENTS]
    write_seg_nrrd(LESIONS, tagged, tmp_path / "lesions.seg.nrrd")
    return tmp_path


def segments_of(node):
    return [node.GetSegmentation().GetSegment(each) for each in node.GetSegmentation().GetSegmentIDs()]


def exported_by_slicer(node, volume):
    labelmap = node.GetScene().AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    ids = vtk.vtkStringArray()
    node.GetSegmentation().GetSegmentIDs(ids)
    assert LOGIC.ExportSegmentsToLabelmapNode(
        node, ids, labelmap, volume, slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY
    )
    return volume_to_image(labelmap)


def segment_to_mask(node, segment_id, like):
    mask = Voxels.of(node, segment_id).within(image_to_volume(node.GetScene(), like, "Scan"), "")
    return image_like(mask.whole(like.GetSize()[::-1]), like)


def storage_for(node, path):
    node.AddDefaultStorageNode(str(path))
    return node.GetStorageNode()


def read_by_slicer(scene, path):
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    assert storage_for(node, path).ReadData(node)
    return node


@pytest.mark.parametrize(
    "load", [load_result, lambda scene, folder, _: read_by_slicer(scene, folder / "lesions.seg.nrrd")]
)
def test_each_lesion_is_a_named_draft_segment_in_the_right_place(scene, result, load):
    volume = image_to_volume(scene, SCAN, "Scan")
    node = load(scene, result, volume)
    assert [each.GetName() for each in segments_of(node)] == ["Lesion 1", "Lesion 2", "Lesion 3"]
    for segment, expected in zip(segments_of(node), SEGMENTS, strict=True):
        assert LOGIC.GetSegmentStatus(segment) == LOGIC.InProgress
        assert segment.GetColor() == pytest.approx(expected.colour)
        confidence = vtk.reference("")
        assert segment.GetTag("TumSam.Confidence", confidence)
        assert confidence == "0.9"
        assert "~SCT^4147007^Mass~" in segment.GetTerminology()
        assert "~SCT^12738006^Brain~" in segment.GetTerminology()
    assert_same_image(exported_by_slicer(node, volume), LESIONS)


def test_left_stays_left(scene, result):
    node = load_result(scene, result)
    left, posterior, superior = measure_lesions(LESIONS)[1].centre_lps_mm
    centre = node.GetSegmentCenterRAS(node.GetSegmentation().GetNthSegmentID(1))
    assert centre == pytest.approx((-left, -posterior, superior), abs=0.01)


def test_a_volume_equals_the_one_that_slicer_reads(scene, tmp_path):
    write_image(SCAN, tmp_path / "scan.nrrd")
    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    assert storage_for(volume, tmp_path / "scan.nrrd").ReadData(volume)
    assert_same_image(volume_to_image(volume), SCAN)
    assert_same_image(volume_to_image(image_to_volume(scene, SCAN, "Scan")), SCAN)


def test_a_result_follows_its_scan_under_a_transform(scene, result):
    volume = image_to_volume(scene, SCAN, "Scan")
    transform, matrix = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkMatrix4x4()
    matrix.SetElement(0, 3, 40.0)
    transform.SetMatrixTransformToParent(matrix)
    volume.SetAndObserveTransformNodeID(transform.GetID())
    node = load_result(scene, result, volume)
    assert node.GetTransformNodeID() == transform.GetID()
    assert np.array_equal(voxels(exported_by_slicer(node, volume)), voxels(LESIONS))


def test_the_scan_may_be_stacked_the_other_way(scene, result):
    volume = image_to_volume(scene, sitk.DICOMOrient(SCAN, "ASL"), "Scan")
    assert_same_image(exported_by_slicer(load_result(scene, result, volume), volume), sitk.DICOMOrient(LESIONS, "ASL"))


def test_a_result_of_another_scan_or_a_bad_folder_adds_nothing(scene, result):
    other = image_to_volume(scene, make_scan(origin=(-28.0, 12.7, 88.1)), "Other")
    before = scene.GetNumberOfNodes()
    with pytest.raises(TumSamError, match='not made from "Other"'):
        load_result(scene, result, other)
    with pytest.raises(TumSamError, match="not a TumSam result"):
        load_result(scene, result / "missing")
    (result / "lesions.seg.nrrd").write_bytes((result / "lesions.seg.nrrd").read_bytes()[:-20])
    with pytest.raises(TumSamError, match="cut short"):
        load_result(scene, result)
    assert scene.GetNumberOfNodes() == before


def test_no_lesion_gives_an_empty_segmentation(scene, tmp_path):
    write_seg_nrrd(LESIONS * 0, [], tmp_path / "lesions.seg.nrrd")
    assert segments_of(load_result(scene, tmp_path, image_to_volume(scene, SCAN, "Scan"))) == []
    assert segments_of(read_by_slicer(scene, tmp_path / "lesions.seg.nrrd")) == []


@pytest.mark.parametrize("cropped", [False, True])
def test_what_slicer_saves_reads_back(scene, result, cropped):
    node = load_result(scene, result, image_to_volume(scene, SCAN, "Scan"))
    node.RemoveSegment(node.GetSegmentation().GetNthSegmentID(2))
    storage = storage_for(node, result / "edited.seg.nrrd")
    storage.SetCropToMinimumExtent(cropped)
    assert storage.WriteData(node)
    assert_same_image(read_mask(result / "edited.seg.nrrd"), (LESIONS == 1) | (LESIONS == 2))


def test_segments_come_back_as_masks_even_from_a_shared_layer(scene):
    node = new_segmentation(scene, "Contours")
    ids = add_segments(node, LESIONS, [*SEGMENTS, Segment("Empty", 4)])
    ids += add_segments(node, LESIONS == 1, SEGMENTS[:1])
    for _ in range(2):
        for segment_id, label in zip(ids, (1, 2, 3, 4, 1), strict=True):
            assert_same_image(segment_to_mask(node, segment_id, SCAN), label == LESIONS)
        node.GetSegmentation().CollapseBinaryLabelmaps(False)
    assert node.GetSegmentation().GetNumberOfLayers() == 2


def test_slicer_reads_our_overlapping_layers(scene, tmp_path):
    node, margin = new_segmentation(scene, "Contours"), sitk.BinaryDilate(LESIONS == 1)
    add_segments(node, LESIONS == 1, [Segment("GTV", 1)])
    add_segments(node, margin, [Segment("PTV", 1)])
    assert storage_for(node, tmp_path / "in.seg.nrrd").WriteData(node)
    convert(Conversion(tmp_path / "in.seg.nrrd", tmp_path / "out.seg.nrrd"))
    again = read_by_slicer(scene, tmp_path / "out.seg.nrrd")
    for segment_id, mask in zip(again.GetSegmentation().GetSegmentIDs(), (LESIONS == 1, margin), strict=True):
        assert_same_image(segment_to_mask(again, segment_id, SCAN), mask)


def test_a_2d_image_is_one_slice(scene):
    picture = sitk.GetImageFromArray(np.arange(12, dtype=np.uint8).reshape(3, 4))
    volume = image_to_volume(scene, picture, "Picture")
    node = new_segmentation(scene, "Contour", volume)
    add_segments(node, image_like(voxels(picture) > 8, picture), SEGMENTS[:1])
    assert np.array_equal(voxels(exported_by_slicer(node, volume)), voxels(picture)[None] > 8)


def test_an_empty_volume_node_is_named(scene):
    with pytest.raises(TumSamError, match='"Nothing" has no voxels'):
        volume_to_image(scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Nothing"))
