import csv
import html
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from support.heads import mirrored
from support.planning import POSE, reviewed, write_radiosurgery_patient
from support.scans import make_scan, voxels, write_dicomdir, write_series
from support.series import read_rows
from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.imaging import (
    TISSUE,
    Segment,
    identity_of,
    image_like,
    measure_lesions,
    read_image,
    read_mask,
    read_segments,
    with_identity,
    write_image,
    write_rtstruct,
    write_seg_nrrd,
)
from tumsam.imaging.choosing import LeftOut, Reason, in_words
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.dicom.spatial_registration import read_spatial_registration
from tumsam.imaging.scans import hand_over_scan
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import LOCATION_TAG
from tumsam.notes import Note
from tumsam.progress import silent
from tumsam.scan import Scan
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.limits import header_notes
from tumsam.treatment import TargetJob, TargetOptions, make_targets, record
from tumsam.treatment.job import prepare_targets


def run(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool} (Debian: plastimatch, dicom3tools)")
    return subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=False)


def table(folder):
    with (folder / "targets.csv").open(encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    folder = write_radiosurgery_patient(tmp_path_factory.mktemp("patient"))
    options = TargetOptions(ct=folder / "ct", margin_mm=2, drafts=True)
    make_targets(folder / "lesions.seg.nrrd", folder / "mr", folder / "out", options)
    return folder


def test_each_gtv_lands_on_the_ct_with_its_volume_and_location(patient):
    rows = table(patient / "out")
    assert list(rows) == ["GTV1", "PTV1", "GTV2", "PTV2", "GTV3", "PTV3", "GTV_total", "PTV_total"]
    for shape in measure_lesions(read_segments(patient / "lesions.seg.nrrd")[0])[:3]:
        row = rows[f"GTV{shape.label}"]
        found_mm = [-float(row["right_mm"]), -float(row["anterior_mm"]), float(row["superior_mm"])]
        assert found_mm == pytest.approx(Registration(POSE).move(shape.centre_lps_mm), abs=0.7)
        assert float(row["volume_ml"]) == pytest.approx(shape.volume_ml, rel=0.03)
    assert [rows[name]["location"] for name in ("GTV1", "GTV3")] == ["right frontal", "left cerebellum"]
    apart = {kind: sum(float(rows[f"{kind}{number}"]["volume_ml"]) for number in (1, 2, 3)) for kind in ("GTV", "PTV")}
    assert float(rows["GTV_total"]["volume_ml"]) == pytest.approx(apart["GTV"], rel=0.005)
    assert 0.9 * apart["PTV"] < float(rows["PTV_total"]["volume_ml"]) < apart["PTV"]


def test_a_panel_gets_the_same_targets_from_kept_scans_until_a_file_changes(patient, tmp_path):
    def preview(name, margin_mm):
        options = TargetOptions(ct=ct, margin_mm=margin_mm, drafts=True, preview=True)
        return engine.run(TargetJob(patient / "lesions.seg.nrrd", patient / "mr", tmp_path / name, options, True))

    def ptv_mm(folder):
        labels, _ = read_segments(folder / "targets.seg.nrrd", segment="PTV3")
        return Grid.of(labels).to_mm(np.argwhere(sitk.GetArrayFromImage(labels)))

    engine, ct = Engine(), shutil.copytree(patient / "ct", tmp_path / "ct")
    first, second = preview("first", 1), preview("second", 2)
    assert (second.planning, second.fusion.fit) == (first.planning, first.fusion.fit)
    assert table(tmp_path / "second") == table(patient / "out")
    np.testing.assert_allclose(ptv_mm(tmp_path / "second"), ptv_mm(patient / "out"), atol=1e-3)
    status = (file := min(ct.iterdir())).stat()
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    third = preview("third", 2)
    assert (third.scan, third.planning.digest != first.planning.digest) == (first.scan, True)


def test_a_panel_exports_a_nudged_preview_with_the_fit_that_it_showed(patient, tmp_path):
    def run(name, **more):
        options = TargetOptions(ct=patient / "ct", margin_mm=2, drafts=True, preview=True, reviewer="Ann Lee", **more)
        return engine.run(TargetJob(patient / "lesions.seg.nrrd", patient / "mr", tmp_path / name, options, True))

    engine = Engine()
    shown, exported = run("shown", nudge_mm=(0.5, 0, 0)), run("out", registration=tmp_path / "shown/registration.tfm")
    assert exported.fusion.fit is shown.fusion.fit
    assert table(tmp_path / "out") == table(tmp_path / "shown")


def test_the_mr_and_the_ct_are_found_in_one_export_by_its_dicomdir(patient, tmp_path):
    for name in ("mr", "ct"):
        shutil.copytree(patient / name, tmp_path / name)
    directory = write_dicomdir(tmp_path)
    found = prepare_targets(patient / "lesions.seg.nrrd", directory, TargetOptions(ct=directory, drafts=True), silent)
    assert (found.scan.modality, found.planning.modality) == ("MR", "CT")


def test_the_structure_set_is_on_the_ct_typed_and_unapproved(patient):
    dataset, ct = pydicom.dcmread(patient / "out/targets.rtstruct.dcm"), identity_of(read_image(patient / "ct"))
    assert (dataset.ApprovalStatus, dataset.FrameOfReferenceUID) == ("UNAPPROVED", ct.frame)
    assert [each.RTROIInterpretedType for each in dataset.RTROIObservationsSequence] == ["GTV", "PTV"] * 4


def test_the_record_tells_who_reviewed_what_was_rejected_and_which_ptvs_touch(patient):
    page = (patient / "out/report.html").read_text(encoding="utf-8")
    for text in ("Phantom, Test", "Accepted by Ann Lee on 2024-03-05 at 14:07", "Lesion 4 (rejected by Ann Lee"):
        assert text in page
    assert "PTV1: It touches or overlaps PTV2." in page
    assert "No acceptance is recorded for GTV3." in page
    assert "No check by eye is recorded" in page
    assert "another series" not in page


@pytest.mark.parametrize("name", ["targets.rtstruct.dcm", "registration.dcm"])
def test_dciodvfy_finds_no_error(patient, name):
    report = run("dciodvfy", patient / "out" / name).stderr.splitlines()
    assert {"RTStructureSet", "SpatialRegistration"} & set(report)
    assert [line for line in report if "Error" in line] == []


def test_plastimatch_reads_the_same_volumes(patient, tmp_path):
    write_image(sitk.Expand(read_image(patient / "ct"), (4, 4, 1)), tmp_path / "ct.mha")
    arguments = ("--input", patient / "out/targets.rtstruct.dcm", "--fixed", tmp_path / "ct.mha")
    assert run("plastimatch", "convert", *arguments, "--output-prefix", tmp_path / "masks").returncode == 0
    for name, row in table(patient / "out").items():
        (shape,) = measure_lesions(sitk.ReadImage(tmp_path / "masks" / f"{name}.mha"))
        assert shape.volume_ml == pytest.approx(float(row["volume_ml"]), rel=0.03)


def test_both_registration_files_hold_the_true_motion(patient):
    mr, ct = (identity_of(read_image(patient / name)) for name in ("mr", "ct"))
    matrix = read_spatial_registration(patient / "out/registration.dcm", mr, ct)
    assert matrix[:3, :3] == pytest.approx(POSE[:3, :3], abs=0.01)
    assert read_spatial_registration(patient / "out/registration.dcm", ct, mr) == pytest.approx(np.linalg.inv(matrix))
    transform = sitk.ReadTransform(patient / "out/registration.tfm")
    assert Registration.from_transform(transform).matrix == pytest.approx(matrix, abs=1e-6)
    with pytest.raises(TumSamError, match="does not register these two scans"):
        read_spatial_registration(patient / "out/registration.dcm", identity_of(make_scan()), ct)


def test_a_registration_of_the_users_own_is_used_as_it_is(patient, tmp_path, command):
    shifted = POSE.copy()
    shifted[0, 3] += 1.2
    sitk.WriteTransform(Registration(shifted).transform, tmp_path / "mine.h5")
    inputs = (patient / "lesions.seg.nrrd", "--scan", patient / "mr", "--ct", patient / "ct")
    done = command("targets", *inputs, "--registration", tmp_path / "mine.h5", "--margin", 2, "-o", tmp_path / "out")
    assert "Left out of lesions.seg.nrrd: Lesion 3 (not accepted), Lesion 4 (rejected by Ann Lee" in done.out
    shape = measure_lesions(read_segments(patient / "lesions.seg.nrrd")[0])[0]
    expected_mm = -Registration(shifted).move(shape.centre_lps_mm)[0]
    assert float(table(tmp_path / "out")["GTV1"]["right_mm"]) == pytest.approx(expected_mm, abs=0.1)


def test_many_candidates_do_not_bury_a_lesion_that_is_left_out():
    aside = [
        LeftOut(Segment(f"Candidate {number}", number, status="candidate"), Reason.SET_ASIDE) for number in range(2, 20)
    ]
    treated = LeftOut(Segment("Lesion 1", 1, tags={"TumSam.Treated": "2024-01-31"}), Reason.TREATED)
    assert in_words([*aside, treated]) == "Lesion 1 (treated on 2024-01-31), 18 candidates (set aside)"
    assert in_words([aside[0], treated]) == "Candidate 2 (set aside), Lesion 1 (treated on 2024-01-31)"


def test_a_ct_of_another_month_is_pointed_out(patient, tmp_path):
    for name, day in (("mr", "2024-05-20"), ("ct", "2024-01-10")):
        image = read_image(patient / name)
        (tmp_path / name).mkdir()
        hand_over_scan(with_identity(image, replace(identity_of(image), date=day)), tmp_path / name)
    options = TargetOptions(ct=tmp_path / "ct/scan.nrrd", registration=patient / "out/registration.tfm")
    result = prepare_targets(patient / "lesions.seg.nrrd", tmp_path / "mr/scan.nrrd", options, silent)
    assert "The scan and the CT were taken 131 days apart. Check that both belong to this course." in map(
        str, result.notes
    )


def test_a_failed_registration_yields_no_targets(patient, tmp_path):
    write_image(mirrored(read_image(patient / "ct")), tmp_path / "ct.nrrd")
    with pytest.raises(TumSamError, match=r"mirror image|registration failed"):
        make_targets(
            patient / "lesions.seg.nrrd", patient / "mr", tmp_path / "out", TargetOptions(ct=tmp_path / "ct.nrrd")
        )
    assert not (tmp_path / "out").exists()


class TestWithoutRegistration:
    """On a small scan, and with no pictures."""

    @pytest.fixture(autouse=True)
    def _files(self, tmp_path, monkeypatch):
        monkeypatch.setattr(record, "target_picture", lambda *_: "")
        self.folder = tmp_path
        self.scan = read_image(write_series(make_scan(shape=(12, 30, 30), spacing=(1, 1, 2)), tmp_path / "scan"))
        self.labels = np.zeros((12, 30, 30), np.uint8)
        self.labels[3:8, 4:12, 4:12], self.labels[4:7, 18:24, 16:22] = 1, 2

    def targets(self, held=None, scan="scan", **options):
        path = self.folder / ("mask.seg.nrrd" if held else "mask.nii.gz")
        if held:
            write_seg_nrrd(image_like(self.labels, self.scan), held, path)
        else:
            write_image(image_like(self.labels, self.scan), path)
        return make_targets(
            path, self.folder / scan, self.folder / "out", TargetOptions(overwrite=True, drafts=True, **options)
        )

    def page(self):
        return " ".join(html.unescape((self.folder / "out/report.html").read_text(encoding="utf-8")).split())

    def names(self, *arguments, **options):
        return [(each.name, each.lesion.name) for each in self.targets(*arguments, **options).targets if each.lesion]

    def test_on_its_own_scan_a_gtv_keeps_its_voxels(self):
        self.targets()
        for name in ("targets.seg.nrrd", "targets.rtstruct.dcm"):
            found = voxels(read_mask(self.folder / "out" / name, self.scan, "GTV_total"))
            assert np.count_nonzero(found != (self.labels > 0)) < 0.02 * found.sum()

    @pytest.mark.parametrize(
        ("other", "asked"),
        [
            (Segment("Brainstem", 2, terminology=TISSUE), "*"),
            (Segment("PTV_2mm", 2), "*"),
            (Segment("GTV1+2mm", 2, roi_type="GTV"), "*"),
            (Segment("Brain-GTV", 2), "*"),
            (reviewed(2, "rejected"), "Lesion 2"),
            (Segment("Lesion 2", 2, tags={"TumSam.Treated": "2020-01-10"}), "Lesion 2"),
        ],
    )
    def test_organs_margins_and_rejected_or_treated_lesions_are_no_gtvs(self, other, asked):
        for segments in ([], ["Lesion 1", asked]):
            assert self.names([Segment("Lesion 1", 1), other], segments=segments) == [("GTV1", "Lesion 1")]

    def test_a_name_with_total_is_a_combined_structure_only_if_it_holds_another_lesion(self):
        held = [Segment("Lesion 1", 1, roi_type="GTV"), Segment("Subtotal cavity", 2, roi_type="GTV")]
        assert self.names(held) == [("GTV1", "Lesion 1"), ("GTV2", "Subtotal cavity")]
        again = make_targets(
            self.folder / "out/targets.seg.nrrd",
            self.folder / "scan",
            self.folder / "again",
            TargetOptions(drafts=True),
        )
        assert list(map(str, again.left_out)) == ["GTV_total (a combined structure)"]

    def test_another_structure_does_not_take_the_place_of_a_rejected_lesion(self):
        with pytest.raises(TumSamError, match=r'"Ventricle": 0.22 mL'):
            self.targets([reviewed(1, "rejected"), Segment("Ventricle", 2, terminology=TISSUE)])

    def test_a_treated_lesion_can_be_treated_again(self):
        segments = [Segment("Lesion 1", 1), Segment("Lesion 2", 2, tags={"TumSam.Treated": "2020-01-10"})]
        assert "GTV2: It was treated on 2020-01-10, and is a target again." in map(
            str, self.targets(segments, retreat=["Lesion 2"]).warnings
        )

    def test_labels_that_may_be_core_and_oedema_must_be_chosen(self):
        self.labels[3:8, 12:14, 4:12] = 2
        with pytest.raises(TumSamError, match=r'(?s)"Label 1": 0.64 mL.*"Label 2": 0.38 mL'):
            self.targets()
        with pytest.raises(TumSamError, match="no label 3"):
            self.targets(labels=[1, 3])
        assert [each.volume_ml for each in self.targets(labels=[1]).targets] == pytest.approx([0.64], rel=0.025)

    def test_an_empty_mask_a_bad_margin_and_another_patient_are_refused(self):
        write_series(self.scan, self.folder / "ct", Modality="CT", PatientID="P2")
        with pytest.raises(TumSamError, match=r'different patients, "P1" and "P2"'):
            self.targets(ct=self.folder / "ct")
        with pytest.raises(TumSamError, match="is not a CT"):
            self.targets(ct=self.folder / "scan")
        for margin_mm in (-1, 100, np.nan):
            with pytest.raises(TumSamError, match="margin must be"):
                self.targets(margin_mm=margin_mm)
        self.labels[:] = 0
        with pytest.raises(TumSamError, match="holds no lesion"):
            self.targets()

    def test_each_lesion_has_its_own_margin(self, command):
        self.targets([Segment("Lesion 1", 1), Segment("Met 2 left", 2)])
        inputs = ("targets", self.folder / "mask.seg.nrrd", "--scan", self.folder / "scan", "--drafts", "--overwrite")
        inputs += ("-o", self.folder / "out")
        assert command(*inputs, "--margin", "1=0", "--margin", "2").status == 0
        rows = table(self.folder / "out")
        assert [rows[name]["margin_mm"] for name in ("GTV1", "PTV1", "PTV2^left")] == ["", "0.0", "2.0"]
        assert rows["PTV1"]["volume_ml"] == rows["GTV1"]["volume_ml"]
        assert float(rows["PTV2^left"]["volume_ml"]) > 2.5 * float(rows["GTV2^left"]["volume_ml"])
        assert "GTV1: It was given no margin" in command(*inputs, "--margin", "met 2 left=1").out
        assert list(table(self.folder / "out")) == ["GTV1", "GTV2^left", "PTV2^left", "GTV_total"]
        assert 'No lesion named "3"' in command(*inputs, "--margin", "3=1").err
        assert "two margins" in command(*inputs, "--margin", "1=1", "--margin", "Lesion 1=2").err
        assert "Two margins" in command(*inputs, "--margin", "1", "--margin", "2").err

    def test_distances_to_organs_are_between_surfaces(self):
        def structure(name, roi_type, box):
            (mask := np.zeros_like(self.labels))[box] = 1
            return Structure.of(Segment(name, len(organs) + 1, terminology=TISSUE, roi_type=roi_type), mask)

        organs = []
        for name, kind, box in (
            ("Brainstem", "ORGAN", np.s_[2:9, 2:14, 17:25]),  # 5 mm beside the first lesion
            ("Chiasm", "ORGAN", np.s_[10:, 4:12, 4:12]),  # 4 mm above it
            ("Nerve", "AVOIDANCE", np.s_[5, 8, 8]),
            ("Brain", "ORGAN", np.s_[:]),
            ("Body", "EXTERNAL", np.s_[:]),
        ):
            organs.append(structure(name, kind, box))
        write_dicom(organs, self.scan, self.folder / "scan", self.folder / "rs.dcm", None, "rtstruct")
        gtv, ptv = self.targets(add_to=self.folder / "rs.dcm", margin_mm=1.5).targets[:2]
        assert [(each.organ, each.within) for each in gtv.distances[:2]] == [("Brain", True), ("Nerve", False)]
        assert [each.mm for each in gtv.distances] == pytest.approx([0, 0, 4, 5], abs=0.4)
        assert [each.mm for each in ptv.distances] == pytest.approx([0, 0, 2.5, 3.5], abs=0.4)
        row = table(self.folder / "out")["PTV1"]
        assert (row["within_organs"], row["nearest_organ"]) == ("Brain", "Nerve")
        assert len(read_rows(self.folder / "out/distances.csv")) == 4 * 4
        assert "It lies within Brain. From PTV1: Nerve touched or entered, Chiasm 2." in self.page()

    def test_an_organ_that_lies_between_the_centres_of_voxels_has_a_distance_too(self):
        (mask := np.zeros_like(self.labels))[5, 8, 20] = 1
        lens = Structure.of(Segment("Lens", 1, terminology=TISSUE, roi_type="ORGAN"), mask)
        write_dicom([lens], self.scan, self.folder / "scan", path := self.folder / "rs.dcm", None, "rtstruct")
        dataset = pydicom.dcmread(path)
        contour = dataset.ROIContourSequence[0].ContourSequence[0]
        points = np.reshape(contour.ContourData, (-1, 3)).astype(float)
        between_voxels = self.scan.TransformContinuousIndexToPhysicalPoint((20.5, 8.5, 5))
        contour.ContourData = ((points - points.mean(0)) * 0.3 + between_voxels).round(3).ravel().tolist()
        dataset.save_as(path)
        (distance,) = self.targets(add_to=path).targets[0].distances
        assert (distance.organ, distance.mm) == ("Lens", pytest.approx(8.8, abs=1))

    @pytest.mark.parametrize("padded", [False, True])
    def test_a_lesion_that_the_scan_cuts_is_a_target_only_on_a_named_persons_word(self, padded):
        self.labels[3:10, 4:12, 4:12] = 1
        values = voxels(self.scan).copy()
        values[10:] = 0
        kept = slice(None if padded else 10)
        self.scan = read_image(write_series(image_like(values, self.scan)[:, :, kept], self.folder / "short"))
        self.labels = self.labels[kept]
        with pytest.raises(TumSamError, match="Open query cut_by_scan: GTV1: It reaches the end of the scan"):
            self.targets(scan="short")
        assert not (self.folder / "out").exists()
        with pytest.raises(TumSamError, match="recorded with a name"):
            self.targets(scan="short", answers={"cut_by_scan": "yes"})

        self.targets(scan="short", preview=True)
        assert "not to be signed" in self.page()
        assert not list((self.folder / "out").glob("*.dcm"))
        with pytest.raises(TumSamError, match="Open query cut_by_scan"):
            make_targets(
                self.folder / "out/targets.seg.nrrd",
                self.folder / "short",
                self.folder / "x",
                TargetOptions(drafts=True),
            )

        self.targets(scan="short", reviewer="Ann Lee", answers={"cut_by_scan": "yes"})
        assert ["cut_by_scan" in table(self.folder / "out")[name]["notes"] for name in ("GTV1", "GTV2")] == [
            True,
            False,
        ]
        written = pydicom.dcmread(self.folder / "out/targets.rtstruct.dcm")
        assert "Yes, said Ann Lee" in written.StructureSetROISequence[0].ROIDescription
        assert "Yes, said Ann Lee" in self.page()

        assert self.names(scan="short", reviewer="Ann Lee", answers={"cut_by_scan": "no"}) == [("GTV2", "Lesion 2")]
        assert "No target was made from Lesion 1." in self.page()

    def test_an_answer_to_no_query_is_refused(self):
        with pytest.raises(TumSamError, match='There is no query "cut_by_scan"'):
            self.targets(reviewer="Ann Lee", answers={"cut_by_scan": "yes"})

    def test_the_record_has_every_note_that_the_lesions_carry(self):
        carried = (
            Note("partial_coverage", "The scan covers only about 60% of the brain."),
            Note("models", "Detector: starter, which is not validated."),
            Note("set_aside", "The automatic draft had 23 findings set aside."),
            Note("uncertain", "The model was unsure of it.", of_scan=False),
        )
        self.targets([Segment("Lesion 1", 1, notes=carried), Segment("Lesion 2", 2)], margin_mm=1)
        for text in (*(note.text for note in carried), "slices are 2 mm thick", "margin of 1 mm may add nothing above"):
            assert text in self.page()

    def test_an_mr_without_correction_for_distortion_is_noted_and_so_are_its_contours_on_another_series(self):
        for name, kind in (("nd", "ND"), ("corrected", "DIS3D")):
            write_series(self.scan, self.folder / name, ImageType=["ORIGINAL", "PRIMARY", "M", kind])
        self.scan = read_image(self.folder / "nd")
        held = [Segment("Lesion 1", 1), Segment("Lesion 2", 2)]
        write_rtstruct(image_like(self.labels, self.scan), held, self.folder / "nd", self.folder / "rs.dcm")
        for name, code in (("corrected", "other_series"), ("nd", "uncorrected")):
            options = TargetOptions(drafts=True, overwrite=True)
            result = make_targets(self.folder / "rs.dcm", self.folder / name, self.folder / "out", options)
            assert {note.code for note in result.warnings} - {"thick_slices", "not_accepted"} == {code}
        assert "not corrected for distortion (ND)" in self.page()
        assert [note.code for note in header_notes(Scan.read(self.folder / "nd"), BRAIN_MR, False, True)] == [code]

    def test_a_mask_of_unknown_origin_gets_one_of_dicoms_three_and_is_read_back_as_unknown(self):
        sitk.WriteImage(image_like(self.labels, self.scan) == 1, self.folder / "plain.nii.gz")
        make_targets(self.folder / "plain.nii.gz", self.folder / "scan", self.folder / "out")
        (roi,) = pydicom.dcmread(path := self.folder / "out/targets.rtstruct.dcm").StructureSetROISequence
        assert (roi.ROIGenerationAlgorithm, roi.ROIGenerationDescription) == ("SEMIAUTOMATIC", "Origin not known")
        assert [each.origin for each in read_segments(path, self.scan)[1]] == [""]

    def test_a_set_that_names_the_series_under_a_frame_of_its_own_is_added_to_in_that_frame(self):
        path = self.folder / "rs.dcm"
        write_rtstruct(image_like(self.labels, self.scan) == 2, [Segment("Brainstem", 1)], self.folder / "scan", path)
        old = pydicom.dcmread(path)
        old.walk(lambda _, each: each.keyword.endswith("FrameOfReferenceUID") and setattr(each, "value", "1.2.3"))
        old.save_as(path)
        self.targets(add_to=path)
        new = pydicom.dcmread(path := self.folder / "out/targets.rtstruct.dcm")
        assert {each.value for each in new.iterall() if each.keyword.endswith("FrameOfReferenceUID")} == {"1.2.3"}
        assert voxels(read_mask(path, self.scan, "GTV1")).sum() == pytest.approx((self.labels == 1).sum(), rel=0.03)

    def test_a_ptv_beyond_the_last_slice_is_noted(self):
        assert "PTV1: It reaches the edge of the planning scan, and is cut off there." in map(
            str, self.targets(margin_mm=8).warnings
        )

    def test_contours_lie_on_uneven_slices(self):
        fine = sitk.Expand(self.scan, (1, 1, 2))
        write_series(fine, self.folder / "uneven")
        for path in (self.folder / "uneven").iterdir():
            if fine.TransformPhysicalPointToIndex(pydicom.dcmread(path).ImagePositionPatient)[2] in range(11, 24, 2):
                path.unlink()
        self.scan = read_image(self.folder / "uneven")
        self.labels = np.zeros(self.scan.GetSize()[::-1], np.uint8)
        self.labels[5:18, 8:20, 8:20] = 1
        self.targets(scan="uneven")
        found = voxels(read_mask(self.folder / "out/targets.rtstruct.dcm", self.scan))
        assert np.count_nonzero(found != self.labels) < 0.12 * found.sum()

    def test_adding_to_a_structure_set_changes_none_of_it_and_withdraws_its_approval(self):
        theirs = [Segment("gtv1", 1), Segment("Hirnstamm ü", 2, terminology=TISSUE, roi_type="ORGAN")]
        write_rtstruct(image_like(self.labels, self.scan), theirs, self.folder / "scan", path := self.folder / "rs.dcm")
        old = pydicom.dcmread(path)
        old.ApprovalStatus, old.ReviewerName, old.ReviewDate, old.ReviewTime = "APPROVED", "Lee^Ann", "20240305", "1407"
        old.StructureSetLabel = old.StructureSetName = old.StructureSetDescription = "Approved by Lee"
        del old.OperatorsName
        old.save_as(path)
        before = path.read_bytes()
        self.targets(add_to=path, margin_mm=1)
        new = pydicom.dcmread(self.folder / "out/targets.rtstruct.dcm")
        assert path.read_bytes() == before
        for keyword in ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"):
            assert list(new[keyword].value)[:2] == list(old[keyword].value)
        names = [roi.ROIName for roi in new.StructureSetROISequence]
        assert names == ["gtv1", "Hirnstamm ü", "GTV3", "PTV3", "GTV2", "PTV2", "GTV_total", "PTV_total"]
        assert [each.ReferencedROINumber for each in new.ROIContourSequence] == list(range(1, 9))
        assert (new.ApprovalStatus, "ReviewerName" in new) == ("UNAPPROVED", False)
        assert "Approved by Lee" not in str(new)
        assert new.file_meta.MediaStorageSOPInstanceUID == new.SOPInstanceUID != old.SOPInstanceUID
        assert "Error" not in run("dciodvfy", self.folder / "out/targets.rtstruct.dcm").stderr
        old.ApprovalStatus = "REJECTED"
        old.save_as(path)
        with pytest.raises(TumSamError, match="was rejected"):
            self.targets(add_to=path)

    def test_the_structure_set_of_another_series_is_refused(self):
        other = write_series(self.scan, self.folder / "other")
        write_rtstruct(
            image_like(self.labels, read_image(other)) == 1, [Segment("Brain", 1)], other, self.folder / "rs.dcm"
        )
        with pytest.raises(TumSamError, match="drawn on another scan"):
            self.targets(add_to=self.folder / "rs.dcm")


def test_a_lesion_that_is_left_out_hands_its_number_to_no_other(tmp_path):
    scan = make_scan()
    labels = np.zeros(scan.GetSize()[::-1], np.uint8)
    labels[:2, 2:4, 2:4], labels[3:5, 6:8, 6:8], labels[3:5, 2:4, 10:12] = 1, 2, 3
    segments = [replace(reviewed(label, "accepted"), name=name, roi_type="GTV") for label, name in ((1, "A"), (2, "B"))]
    write_image(scan, tmp_path / "scan.nrrd")
    write_seg_nrrd(image_like(labels, scan), [*segments, reviewed(3, "rejected")], tmp_path / "lesions.seg.nrrd")

    def names(**more):
        made = prepare_targets(tmp_path / "lesions.seg.nrrd", tmp_path / "scan.nrrd", TargetOptions(**more), silent)
        return {each.lesion.name: each.name for each in made.targets if each.lesion}

    assert names(preview=True) == {"A": "GTV4", "B": "GTV5"}
    assert names(reviewer="Bo Ek", answers={"cut_by_scan": "no"}) == {"B": "GTV5"}


def test_a_lesion_that_another_program_redrew_does_not_keep_its_location(tmp_path):
    scan, path = make_scan(), tmp_path / "lesions.seg.nrrd"
    labels = np.zeros(scan.GetSize()[::-1], np.uint8)
    labels[3:5, 2:4, 2:4] = 1
    write_image(scan, tmp_path / "scan.nrrd")
    write_seg_nrrd(image_like(labels, scan), [Segment("Lesion 1", 1, tags={LOCATION_TAG: "right frontal"})], path)

    def location():
        return prepare_targets(path, tmp_path / "scan.nrrd", TargetOptions(drafts=True), silent).targets[0].location

    assert location() == "right frontal"
    redrawn = sitk.ReadImage(path)
    redrawn[2:4, 2:4, 3:5], redrawn[9:12, 2:4, 3:5] = 0, 1
    sitk.WriteImage(redrawn, path)
    assert location() == "unknown"
