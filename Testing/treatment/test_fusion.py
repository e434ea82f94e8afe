"""Which registration is used, and how it is judged at each target."""

import html

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.heads import placed, positions_mm
from support.planning import FRAME, folded_head
from support.scans import write_series
from support.series import read_rows
from tumsam.imaging import Segment, image_like, read_image, write_image, write_seg_nrrd
from tumsam.imaging.space.registration import Fit, Registration
from tumsam.imaging.space.registration.pose import about
from tumsam.scan import Scan
from tumsam.treatment import record

# The second lies near the forehead, about which some registrations are turned.
CENTRES_MM = np.array([[20, 62, 10], [-15, -35, 15]])


def shifted(*shift_mm):
    matrix = np.eye(4)
    matrix[:3, 3] = shift_mm
    return matrix


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An MR with two lesions, and CTs of the same head: in the same place, 3 mm off in the MR's frame, and turned."""
    folder = tmp_path_factory.mktemp("scans")
    mr, ct = (sitk.Cast(each, sitk.sitkInt16) for each in folded_head())
    mr = read_image(write_series(mr, folder / "mr"))
    distances_mm = np.linalg.norm(positions_mm(mr)[..., None, :] - CENTRES_MM, axis=-1)
    write_image(image_like(np.uint8((distances_mm < 6) @ [1, 2]), mr), folder / "mask.nii.gz")
    both = image_like(np.uint8((distances_mm < 6).any(axis=-1)), mr)
    write_seg_nrrd(both, [Segment("GTV1", 1)], folder / "both.seg.nrrd")
    as_ct = {"Modality": "CT", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.2"}
    write_series(ct, folder / "ct", **as_ct, FrameOfReferenceUID=FRAME)
    write_series(placed(ct, shifted(0, 3, 0)), folder / "same-frame", **as_ct)
    write_image(placed(ct, np.diag([-1.0, -1, 1, 1])), folder / "prone.nrrd")
    return folder


@pytest.fixture(scope="module")
def fit_once():
    """Fit each two scans once. That takes most of a run, and these tests differ only in what is done with the fit."""
    fits, fit = {}, Fit.of

    def remembered(moving, fixed, hint):
        if (pair := (Scan(moving).digest, Scan(fixed).digest)) not in fits:
            fits[pair] = fit(moving, fixed, hint)
        return fits[pair]

    return remembered


@pytest.fixture
def targets(folder, fit_once, tmp_path, command, monkeypatch):
    monkeypatch.setattr(Fit, "of", fit_once)
    for name in ("target_picture", "fusion_picture"):
        monkeypatch.setattr(record, name, lambda *_: "")

    def run(*more, ct="ct", registration=None, mask="mask.nii.gz"):
        if registration is not None:
            backwards = np.linalg.inv(registration)
            transform = sitk.AffineTransform(backwards[:3, :3].ravel().tolist(), backwards[:3, 3].tolist())
            sitk.WriteTransform(transform, tmp_path / "mine.tfm")
            more += ("--registration", tmp_path / "mine.tfm")
        inputs = (folder / mask, "--scan", folder / "mr", "--ct", folder / ct, "--drafts", "--overwrite")
        done = command("targets", *inputs, "-o", tmp_path / "out", *more)
        if done.status == 0:
            done.rows = [row for row in read_rows(tmp_path / "out/targets.csv") if row["name"] in ("GTV1", "GTV2")]
            done.page = " ".join(html.unescape((tmp_path / "out/report.html").read_text(encoding="utf-8")).split())
        return done

    return run


def column(done, name):
    return [float(row[name]) for row in done.rows]


def test_a_clean_patient_raises_no_query_even_without_a_margin(targets):
    done = targets()
    assert max(column(done, "local_offset_mm")) < 0.7
    assert "uery" not in done.out + done.page


def test_a_registration_is_judged_at_each_target_and_a_named_person_may_use_it(targets, tmp_path):
    turn = about(np.array([0, -30, 0]), Rotation.from_euler("x", 1.8, degrees=True).as_matrix())
    true_mm = np.linalg.norm(Registration(turn).move(CENTRES_MM) - CENTRES_MM, axis=1)
    refused = targets("--margin", 1, "--fusion-checked-by", "Bo Ek", registration=turn)
    assert "Open query local_offset: GTV1" in refused.err
    assert "GTV2" not in refused.err
    assert not (tmp_path / "out").exists()

    done = targets("--margin", 1, "--reviewer", "Bo Ek", "--answer", "local_offset=yes", registration=turn)
    for name in ("local_offset_mm", "from_fit_mm"):
        assert column(done, name) == pytest.approx(true_mm, abs=0.4)
    total = read_rows(tmp_path / "out/targets.csv")[-1]
    assert (total["name"], total["local_offset_mm"]) == ("PTV_total", done.rows[0]["local_offset_mm"])
    assert ["local_offset" in row["notes"] for row in done.rows] == [True, False]
    for text in (f"Offset {done.rows[0]['local_offset_mm']} mm", "Yes, said Bo Ek", "turns the scan by 1.8°"):
        assert text in done.page
    assert "uery" not in targets("--margin", 1, "--margin", "1=4", registration=turn).out


def test_a_lesion_in_separate_parts_is_judged_at_each(targets):
    turn = about(CENTRES_MM.mean(axis=0), Rotation.from_euler("x", 3, degrees=True).as_matrix())
    assert "Open query local_offset" in targets("--margin", 2, registration=turn, mask="both.seg.nrrd").err


def test_a_registration_that_is_far_off_or_not_rigid_is_refused_whoever_answers(targets):
    answer = ("--reviewer", "Bo Ek", "--answer", "local_offset=yes")
    assert "puts a lesion 20 mm from where" in targets(*answer, registration=shifted(0, 0, 20)).err
    assert "Give a rigid one" in targets(*answer, registration=np.diag([-1.0, 1, 1, 1])).err


def test_a_frame_that_the_scans_share_is_trusted_and_checked(targets, tmp_path):
    assert "Open query local_offset" in targets(ct="same-frame").err
    trusted = targets("--reviewer", "Bo Ek", "--answer", "local_offset=yes", ct="same-frame")
    assert column(trusted, "anterior_mm") == pytest.approx(-CENTRES_MM[:, 1], abs=0.6)
    assert column(trusted, "local_offset_mm") == pytest.approx([3, 3], abs=0.4)
    assert "share a frame of reference, which was trusted" in trusted.page
    assert not (tmp_path / "out/registration.dcm").exists()

    of_others = targets("--registration", (tmp_path / "out/registration.tfm").rename(tmp_path / "kept.tfm")).page
    assert ("is from kept.tfm" in of_others, "share a frame" in of_others) == (True, False)

    moved = targets("--refit", ct="same-frame")
    assert np.subtract(column(trusted, "anterior_mm"), column(moved, "anterior_mm")) == pytest.approx([3, 3], abs=0.4)
    assert "a planning system shows the scan unmoved" in moved.page
    assert not (tmp_path / "out/registration.dcm").exists()


def test_headers_that_differ_by_half_a_turn_are_refused(targets):
    assert "wrong patient position" in targets(ct="prone.nrrd").err


def test_a_nudge_moves_the_targets_and_stays_on_record_with_the_registration(targets, tmp_path):
    assert "recorded with a name" in targets("--nudge", 1, 0, 0).err
    before = targets(registration=np.eye(4))
    after = targets("--margin", 2, "--reviewer", "Bo Ek", "--nudge", 1, -0.5, 0, registration=np.eye(4))
    for name, moved_mm in (("right_mm", 1), ("anterior_mm", -0.5), ("superior_mm", 0)):
        assert np.subtract(column(after, name), column(before, name)) == pytest.approx([moved_mm] * 2, abs=0.1)
    assert "shifts the middle of the scan by 1.0 mm right, 0.5 mm posterior." in after.page
    again = targets("--margin", 2, "--registration", (tmp_path / "out/registration.tfm").rename(tmp_path / "kept.tfm"))
    assert again.rows == after.rows
    assert "from mine.tfm. Moved 1.0 mm right, 0.5 mm posterior by Bo Ek on" in again.page

    comment = (tmp_path / "kept.tfm").read_text().splitlines()[-1]
    sitk.WriteTransform(sitk.Euler3DTransform(), edited := tmp_path / "edited.tfm")
    edited.write_text(f"{edited.read_text()}{comment}\n")
    page = targets("--registration", edited).page
    assert ("from edited.tfm." in page, "Bo Ek" in page) == (True, False)


def test_where_no_offset_can_be_measured_that_is_said_and_the_whole_fit_judges(targets, folder):
    values = sitk.GetArrayFromImage(ct := folded_head()[1])
    values[np.abs(values - 25) < 35] = 30
    write_image(image_like(values, ct), folder / "flat.nrrd")
    done = targets(ct="flat.nrrd")
    assert [(row["local_offset_mm"], "offset_unknown" in row["notes"]) for row in done.rows] == [("", True)] * 2
    assert "rests on the skull and the scalp" in done.page
    assert "GTV1: Its offset cannot be measured" in done.page
    assert "The brain as a whole matches" in targets(ct="flat.nrrd", registration=shifted(3, 0, 0)).err
