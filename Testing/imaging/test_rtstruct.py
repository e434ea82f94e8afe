"""Structure sets as other programs write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly

from support.scans import decimals, item, make_scan, save, voxels, write_series
from tumsam.errors import TumSamError
from tumsam.imaging import named_segments, read_image, read_mask
from tumsam.imaging.dicom.outlines import inside_polygon, trace_outlines

SCAN = make_scan((0, 0, 0), (20, 20, 20), (1, 1, 1), (0, 0, 0))


def square(low, high, z):
    low, high = low - 0.5, high - 0.5
    return [(low, low, z), (high, low, z), (high, high, z), (low, high, z)]


def block(low, high, slices):
    mask = np.zeros((20, 20, 20), bool)
    mask[slices, low:high, low:high] = True
    return mask


@pytest.fixture
def structure_set(tmp_path):
    def write(kind="CLOSED_PLANAR", frame="1.2.826.0.1.3680043.8.498.2", **structures):
        def contour(points):
            geometry = kind if len(points) > 1 else "POINT"
            return item(
                ContourGeometricType=geometry,
                NumberOfContourPoints=len(points),
                ContourData=decimals(np.ravel(points), 2),
            )

        dataset = item(
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(),
            Modality="RTSTRUCT",
            StructureSetROISequence=[
                item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
                for number, name in enumerate(structures, 1)
            ],
            ROIContourSequence=[
                item(ReferencedROINumber=number, ContourSequence=list(map(contour, contours)))
                for number, contours in enumerate(structures.values(), 1)
            ][::-1],
        )
        dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ImplicitVRLittleEndian))
        return save(dataset, tmp_path / "rs.dcm")

    return write


def filled(path, **choice):
    return voxels(read_mask(path, SCAN, aligned=True, **choice)).astype(bool)


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
def test_nested_contours_are_a_hole_and_an_island(structure_set, kind):
    path = structure_set(kind, GTV=[square(5, 13, 4), square(8, 10, 4), square(2, 16, 4)])
    assert np.array_equal(filled(path), block(2, 16, 4) ^ block(5, 13, 4) ^ block(8, 10, 4))


def test_a_keyhole_is_a_hole(structure_set):
    outer, inner = square(2, 16, 4), square(5, 13, 4)
    path = structure_set(GTV=[[*outer, outer[0], inner[0], *inner[::-1]]])
    assert np.array_equal(filled(path), block(2, 16, 4) ^ block(5, 13, 4))


def test_repeated_and_overlapping_contours_do_not_cancel(structure_set):
    path = structure_set(GTV=[square(2, 9, 4), square(2, 9, 4)[::-1], square(6, 12, 4)])
    assert np.array_equal(filled(path), block(2, 9, 4) | block(6, 12, 4))


def rectangle(left, top, right, bottom):
    return [(x - 0.5, y - 0.5, 4) for x, y in ((left, top), (right, top), (right, bottom), (left, bottom))]


def test_a_contour_that_two_others_cover_between_them_is_no_hole(structure_set):
    path = structure_set(GTV=[rectangle(1, 1, 9, 19), rectangle(9, 1, 17, 19), rectangle(6, 5, 12, 11)])
    assert filled(path).sum() == 16 * 18


def test_a_hole_in_the_overlap_of_two_contours_stays_a_hole(structure_set):
    path = structure_set(GTV=[square(1, 12, 4), square(6, 17, 4), square(8, 10, 4)])
    assert np.array_equal(filled(path), (block(1, 12, 4) | block(6, 17, 4)) ^ block(8, 10, 4))


def test_outlines_through_the_centres_of_border_voxels_include_them(structure_set):
    def centres(low, high, z):
        return [(low, low, z), (high, low, z), (high, high, z), (low, high, z)]

    assert np.array_equal(filled(structure_set(GTV=[centres(3, 7, z) for z in range(5)])), block(3, 8, slice(0, 5)))
    ring, line = [centres(2, 12, 4), centres(5, 9, 4)], [(15, 15, 4), (17, 17, 4)]
    expected = block(2, 13, 4) ^ block(6, 9, 4)
    expected[4, [15, 16, 17], [15, 16, 17]] = True
    assert np.array_equal(filled(structure_set(GTV=[*ring, line])), expected)


def test_a_couch_is_cropped_with_a_note_and_a_target_never_is(structure_set, tmp_path, command):
    scan, out = write_series(SCAN, tmp_path / "dicom"), tmp_path / "all.seg.nrrd"
    couch = rectangle(-40, 18, 60, 30)
    done = command(
        "convert", structure_set(GTV=[square(3, 8, 4)], Couch=[couch], Rail=[square(40, 44, 4)]), out, "--like", scan
    )
    assert [filled(out, segment=name).sum() for name in ("GTV", "Couch", "Rail")] == [25, 40, 0]
    assert ('"Couch" reaches beyond' in done.out, '"GTV" reaches' in done.out) == (True, False)
    done = command("convert", structure_set(Eye=[square(3, 8, 4)], GTV=[couch]), out, "--like", scan, "--overwrite")
    assert '"GTV" in' in done.err
    assert "reaches outside" in done.err


@pytest.mark.parametrize(
    ("heights", "slices"),
    [
        ((4, 7, 10), slice(3, 12)),
        ((4.4, 5.4, 6.4), slice(4, 7)),
        ((4.5, 5.5, 6.5), slice(4, 7)),
        ((2, 3, 4, 7, 10, 13), slice(2, 14)),
        ((2, 3, 8, 9), [2, 3, 8, 9]),
        ((2, 17), [2, 17]),
    ],
)
def test_each_plane_stands_for_one_slice_of_the_scan_it_was_drawn_on(structure_set, heights, slices):
    assert np.array_equal(filled(structure_set(GTV=[square(3, 8, z) for z in heights])), block(3, 8, slices))


def test_a_lesion_on_one_plane_is_as_thick_as_the_other_structures_show(structure_set):
    path = structure_set(GTV=[square(3, 8, 7)], Brain=[square(1, 18, z) for z in (4, 7, 10)])
    assert np.array_equal(filled(path, segment="GTV"), block(3, 8, slice(6, 9)))


def test_a_contour_round_no_voxel_centre_keeps_a_voxel(structure_set):
    path = structure_set(GTV=[[(5.1, 7.1, 3), (5.4, 7.1, 3), (5.4, 7.4, 3)]])
    assert np.argwhere(filled(path)).tolist() == [[3, 7, 5]]


@pytest.mark.parametrize("angles", [(90, 0, 0), (2, 0, 0), (40, 25, 10), (45, 0, 0)])
def test_a_ball_contoured_at_an_angle_to_the_scan(structure_set, angles):
    turn, around = Rotation.from_euler("xyz", angles, degrees=True), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circles = [
        np.column_stack([np.sqrt(49 - z * z) * np.cos(around), np.sqrt(49 - z * z) * np.sin(around), [z] * 60])
        for z in np.arange(-6.75, 7, 0.5)
    ]
    centre = np.array([9.3, 10.1, 8.8])
    mask = filled(structure_set(GTV=[turn.apply(circle) + centre for circle in circles]))
    distance = np.linalg.norm(np.indices(mask.shape).T[..., ::-1] - centre, axis=-1).T
    assert mask[distance < 6.7].all()
    assert not mask[distance > 7.3].any()
    assert mask.sum() == pytest.approx(4 / 3 * np.pi * 7**3, rel=0.02)


def test_points_are_left_out_and_an_empty_structure_is_empty(structure_set):
    path = structure_set(Isocentre=[[(1, 2, 3)]], GTV=[square(3, 8, 7)], PTV=[])
    assert [each.name for each in named_segments(path)] == ["GTV", "PTV"]
    assert not filled(path, segment="PTV").any()
    with pytest.raises(TumSamError, match="only points"):
        filled(structure_set(Isocentre=[[(1, 2, 3)]]))


def test_contours_of_another_scan_are_refused(structure_set, tmp_path):
    scan = read_image(write_series(SCAN, tmp_path / "dicom"))
    with pytest.raises(TumSamError, match="another frame of reference"):
        read_mask(structure_set(frame="1.2.3", GTV=[square(3, 8, 7)]), scan)
    for far in ([square(3, 8, 7), square(3, 8, 70)], [square(3, 80000, 7)]):
        with pytest.raises(TumSamError, match="outside the scan"):
            filled(structure_set(GTV=far))
    with pytest.raises(TumSamError, match="Give its scan too"):
        read_mask(structure_set(GTV=[square(3, 8, 7)]))


def test_a_truncated_set_never_reads_as_a_smaller_lesion(structure_set):
    path = structure_set(GTV=[square(3, 8, z) for z in range(3)])
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(TumSamError):
            filled(path)


@given(arrays(bool, (9, 10), fill=st.nothing()))
def test_outlines_enclose_exactly_their_pixels(noise):
    for mask in (noise, ~noise, ~noise | np.roll(noise, 3)):
        outlines = trace_outlines(mask)
        assert len(outlines) == ndimage.label(mask)[1]
        centres = np.argwhere(np.ones_like(mask))
        assert np.array_equal(sum((points_in_poly(centres, each) for each in outlines), 0 * mask.ravel()), mask.ravel())


@given(st.integers(0, 10**6))
def test_points_in_any_polygon_equal_scikit_images(seed):
    random = np.random.default_rng(seed)
    polygon, points = random.random((12, 2)), random.random((500, 2))
    points = points[points[:, 0].argsort()]
    assert np.array_equal(inside_polygon(polygon, points), points_in_poly(points, polygon))
