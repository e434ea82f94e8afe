import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from support.scans import SEGMENTS, assert_same_image, awkward_lesions, make_scan, voxels, write_mammogram
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, image_like, named_segments, read_image, read_mask, write_image, write_seg_nrrd

SCAN = make_scan()
LESIONS = awkward_lesions(SCAN)
PICTURE = np.array([[0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]], np.uint8)


@pytest.fixture
def saved(tmp_path):
    def save(image, name="mask.nii.gz"):
        write_image(image, tmp_path / name)
        return tmp_path / name

    return save


def test_choosing_by_label_value(saved):
    path = saved(sitk.Cast(LESIONS, sitk.sitkFloat32))
    assert_same_image(read_mask(path), LESIONS > 0)
    assert_same_image(read_mask(path, SCAN, labels=(1, 3, 4)), (LESIONS == 1) | (LESIONS == 3))
    assert named_segments(path) is None
    with pytest.raises(TumSamError, match="no segment names"):
        read_mask(path, segment="GTV")


def test_choosing_by_name(tmp_path):
    path = tmp_path / "a.seg.nrrd"
    write_seg_nrrd(LESIONS, [Segment("GTV left", 1), Segment("GTV Ödem", 2), Segment("*Skull", 3)], path)
    assert_same_image(read_mask(path, segment="gtv ödem"), LESIONS == 2)
    assert_same_image(read_mask(path, segment="GTV*"), (LESIONS == 1) | (LESIONS == 2))
    assert_same_image(read_mask(path, segment=["*Skull", "GTV Ödem"]), LESIONS > 1)
    with pytest.raises(TumSamError, match=r'(?s)several structures.*"GTV left".*`segment'):
        read_mask(path)
    with pytest.raises(TumSamError, match=r'no segment named "PTV".*"GTV left"'):
        read_mask(path, segment="PTV")


def test_numbered_lesions_read_as_their_union(tmp_path):
    write_seg_nrrd(LESIONS, SEGMENTS, tmp_path / "a.seg.nrrd")
    assert_same_image(read_mask(tmp_path / "a.seg.nrrd"), LESIONS > 0)
    assert [each.terminology for each in named_segments(tmp_path / "a.seg.nrrd")] == [SEGMENTS[0].terminology] * 3


def test_a_label_without_a_segment_is_never_dropped(tmp_path):
    with pytest.raises(ValueError, match="each label"):
        write_seg_nrrd(LESIONS, SEGMENTS[:2], tmp_path / "a.seg.nrrd")


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "a.seg.nrrd"
    write_seg_nrrd(LESIONS, SEGMENTS, path)
    path.write_bytes(path.read_bytes().replace(b"FormatVersion:=2", b"FormatVersion:=3"))
    with pytest.raises(TumSamError, match="newer TumSam"):
        read_mask(path)


def test_a_cropped_mask_returns_to_its_place(saved):
    assert_same_image(read_mask(saved((LESIONS == 1)[2:18, 1:14, 1:7]), SCAN), LESIONS == 1)


def test_another_grid_is_resampled_as_itk_does(saved):
    other = make_scan((5, 10, -20), (50, 50, 50), (0.8, 0.8, 0.8), (-45.0, 0.0, 80.0))
    solid = sitk.BinaryDilate(LESIONS == 1)
    expected = voxels(sitk.Resample(solid, other, sitk.Transform(), sitk.sitkNearestNeighbor))
    assert expected.sum() > 2000
    assert (voxels(read_mask(saved(solid), other, aligned=True)) != expected).mean() < 0.01 * expected.mean()


def test_a_speck_between_thick_slices_is_kept(saved):
    fine = make_scan(shape=(45, 21, 26), spacing=(0.7, 0.9, 0.5))
    speck = np.zeros((45, 21, 26), np.uint8)
    speck[12, 5, 6] = 1
    assert np.argwhere(voxels(read_mask(saved(image_like(speck, fine)), SCAN, aligned=True))).tolist() == [[2, 5, 6]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (awkward_lesions(make_scan(origin=(100, 100, 100))), "not on the scan's grid"),
        (make_scan(origin=(100, 100, 100)) * 0, "not on the scan's grid"),
        (SCAN, "looks like a scan"),
        (sitk.Cast(LESIONS, sitk.sitkFloat32) / 4, "probability map"),
        (LESIONS[:, :, 3], "2-D mask"),
    ],
)
def test_what_is_no_mask_of_this_scan_is_refused(saved, mask, message):
    with pytest.raises(TumSamError, match=message):
        read_mask(saved(mask), SCAN)


def test_a_mask_saved_without_its_geometry_is_refused(saved):
    with pytest.raises(TumSamError, match="seem to have been lost"):
        read_mask(saved(sitk.GetImageFromArray(voxels(LESIONS))), make_scan(origin=(-3, -3, -3)))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "clear"])
def test_a_png_mask_lies_pixel_for_pixel_on_a_mammogram(tmp_path, mode):
    scan = read_image(write_mammogram(PICTURE * 900.0, tmp_path / "cc.dcm"))
    black_on_clear = Image.fromarray(np.dstack([PICTURE * 0] * 3 + [PICTURE * 255]))
    (black_on_clear if mode == "clear" else Image.fromarray(PICTURE * 255).convert(mode)).save(tmp_path / "mask.png")
    mask = read_mask(tmp_path / "mask.png", scan)
    assert np.array_equal(voxels(mask), PICTURE)
    assert mask.GetSpacing() == scan.GetSpacing()


def test_a_png_mask_of_another_size_is_refused(saved):
    scan = read_image(saved(sitk.GetImageFromArray(PICTURE), "scan.png"))
    with pytest.raises(TumSamError, match="must be the same"):
        read_mask(saved(sitk.GetImageFromArray(PICTURE.T), "mask.png"), scan)


@pytest.mark.parametrize(
    ("palette", "clear", "lesion_index"),
    [([255, 255, 255, 0, 0, 0], None, 0), ([0, 0, 0, 9, 9, 9], 1, 0), ([255, 255, 255, 200, 0, 0], None, 1)],
)
def test_a_palette_in_another_order_does_not_invert_the_mask(tmp_path, palette, clear, lesion_index):
    lesion = np.zeros((8, 9), bool)
    lesion[2:4, 3:7] = True
    picture = Image.fromarray(np.where(lesion, lesion_index, 1 - lesion_index).astype(np.uint8))
    picture.putpalette(palette)
    picture.save(tmp_path / "mask.png", transparency=clear)
    assert np.array_equal(voxels(read_mask(tmp_path / "mask.png")), lesion)


def test_the_colours_of_a_png_mask_stay_apart(tmp_path):
    colours = np.zeros((3, 4, 3), np.uint8)
    colours[0, :2], colours[1, :3] = (255, 0, 0), (0, 255, 0)
    Image.fromarray(colours).save(tmp_path / "mask.png")
    counts = [voxels(read_mask(tmp_path / "mask.png", labels=labels)).sum() for labels in ([76], [150], None)]
    assert counts == [2, 3, 5]
