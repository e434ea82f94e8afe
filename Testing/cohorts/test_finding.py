import numpy as np
import pytest
import SimpleITK as sitk

from support.generated_cohort import save
from support.simulated_studies import write_cases, write_study
from tumsam.cohorts import find_cases, is_batch, scan_tasks
from tumsam.cohorts.finding import find_files
from tumsam.cohorts.manifest import read_manifest
from tumsam.errors import TumSamError


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("names", "role", "expected"),
    [
        ("a.nii.gz B.NRRD notes.txt ._a.nii.gz", "scan", {"a": "a.nii.gz", "B": "B.NRRD"}),
        ("a_0000.nii.gz b_0000.nii.gz", "scan", {"a": "a_0000.nii.gz", "b": "b_0000.nii.gz"}),
        ("p1.nii p10.nii p1.5.nii", "reference", {"p1": "p1.nii", "p10": "p10.nii", "p1.5": "p1.5.nii"}),
        ("a_seg.nii b-mask.png c.seg.nrrd", "reference", {"a": "a_seg.nii", "b": "b-mask.png", "c": "c.seg.nrrd"}),
        ("a/a-t1c.nii a/a-t1n.nii a/a-t2f.nii a/a-seg.nii", "scan", {"a": "a/a-t1c.nii"}),
        ("a/a-t1c.nii a/a-t1n.nii a/a-t2f.nii a/a-seg.nii", "reference", {"a": "a/a-seg.nii"}),
        ("a/t1c.nii out/.batch/lock out/a/overview.png", "scan", {"a": "a/t1c.nii"}),
        ("1/t1c.nii 1/t2.nii 2/t1c.nii 2/t2.nii", "scan", {"1": "1/t1c.nii", "2": "2/t1c.nii"}),
        ("2/t2.nii 3/t1c.nii", "scan", {"2": None, "3": "3/t1c.nii"}),
        ("a/t1c.nii b/flair.nii", "scan", {"a": "a/t1c.nii", "b": None}),
        ("a/reference.nii a/prediction.nii b/reference.nii", "candidate", {"a": "a/prediction.nii", "b": None}),
        ("a/reference.nii b/prediction.nii", "reference", {"a": "a/reference.nii", "b": None}),
        ("a/T1_post.nii a/SWI.nii a/ADC.nii a/dose.nii a/T1_pre.nii", "scan", {"a": "a/T1_post.nii"}),
        ("a/AX_T1_3D+C.nii a/extra.nii b/extra.nii", "scan", {"a": "a/AX_T1_3D+C.nii", "b": None}),
        ("a_T1_post.nii a_SWI.nii a_dose.nii b_DWI.nii", "scan to contour", {"a": "a_T1_post.nii", "b": None}),
        ("a_t1c.nii a_SWI_mIP.nii", "scan to contour", {"a": "a_t1c.nii", "a_SWI_mIP": None}),
        ("a_pre.nii a_post.nii", "scan to contour", {"a_pre": "a_pre.nii", "a_post": "a_post.nii"}),
        ("s/anat/s_T1w.nii s/anat/s_ce-gad_T1w.nii s/dwi/s_dwi.nii", "scan", {"s": "s/anat/s_ce-gad_T1w.nii"}),
        ("sub-1/T1w.nii derivatives/sub-1/T1w.nii dataset_description.json", "scan", {"sub-1": "sub-1/T1w.nii"}),
        (
            "sub-1/ses-a/anat/sub-1_ses-a_T1w.nii sub-1/ses-b/anat/sub-1_ses-b_T1w.nii sub-2/ses-a/T1w.nii",
            "scan",
            {
                "sub-1_ses-a": "sub-1/ses-a/anat/sub-1_ses-a_T1w.nii",
                "sub-1_ses-b": "sub-1/ses-b/anat/sub-1_ses-b_T1w.nii",
                "sub-2_ses-a": "sub-2/ses-a/T1w.nii",
            },
        ),
        ("a/T1wCE.nii a/T1w.nii b/AxT1post.nii b/AxT2.nii", "scan", {"a": "a/T1wCE.nii", "b": "b/AxT1post.nii"}),
        ("a_t1km.nii a_t1.nii", "scan to contour", {"a": "a_t1km.nii"}),
        ("a/T1_post.nii a/T1_post_sub.nii", "scan", {"a": "a/T1_post.nii"}),
        ("a/series_5.nii a/tumor_mask.nii", "scan to contour", {"a": "a/series_5.nii"}),
        ("a/series_5.nii b/tumor_mask.nii b/t1c.nii", "scan", {"a": "a/series_5.nii", "b": "b/t1c.nii"}),
        ("a/tumor_mask.nii a/t1c.nii B/b_GTV.nii", "reference", {"a": "a/tumor_mask.nii", "B": "B/b_GTV.nii"}),
        ("a/reference.nii a/seg.nii a/unet.nii", "reference", {"a": "a/reference.nii"}),
        ("a/reference.nii a/seg.nii", "candidate", {"a": "a/seg.nii"}),
        ("a_pred.nii b_pred.nii", "reference", {"a": "a_pred.nii", "b": "b_pred.nii"}),
        ("a.nii b_pred.nii", "reference", {"a": "a.nii", "b": None}),
        ("a_t1c.nii b_t2.nii", "reference", {"a": "a_t1c.nii", "b": "b_t2.nii"}),
        ("a/pre_op/T1.nii b/AxT2.nii c/TOF.nii", "scan to contour", {"a": "a/pre_op/T1.nii", "b": None, "c": None}),
        ("pat1c.nii pt2abc.nii", "scan to contour", {"pat1c": "pat1c.nii", "pt2abc": "pt2abc.nii"}),
        ("p_0000.nii p_0001.nii", "scan to contour", {"p_0000": "p_0000.nii", "p_0001": "p_0001.nii"}),
        ("a/ct.nii a/pet.nii a/dose.nii", "scan", {"a": "a/ct.nii"}),
        ("a/t2.nii a/seg.nii", "scan", {"a": "a/t2.nii"}),
        ("a/scan.nii a/mask.nii a/rejected.nii a/brain_mask.nii", "reference", {"a": "a/mask.nii"}),
        ("a/lesions.nii.gz a/run.json a/overview.png batch.csv", "candidate", {"a": "a/lesions.nii.gz"}),
    ],
)
def test_usual_layouts(tmp_path, names, role, expected):
    lay_out(tmp_path, names)
    assert find_files(tmp_path, role) == {case: name and tmp_path / name for case, name in expected.items()}


@pytest.mark.parametrize("names", ["a.nii.gz a.nrrd", "a/seg1.nii a/seg2.nii", "a_seg.nii A_mask.nii"])
def test_two_files_for_one_case_are_refused(tmp_path, names):
    lay_out(tmp_path, names)
    with pytest.raises(TumSamError, match=r"could be the reference of case .*\{case\}"):
        find_files(tmp_path, "reference")


@pytest.mark.parametrize(
    "names",
    [
        "a/t1.nii a/swi.nii",
        "a/new.nii a/adc.nii",
        "a/t1c.nii a/t1_post.nii",
        "a/ct.nii a/t1.nii",
        "a/swi.nii",
        "a/dose.nii",
        "a/T2SPACE.nii",
        "a/pre_contrast_T1.nii",
        "a/T1_fs_pre.nii",
        "a/T1_pregad.nii",
        "a/ce-none_T1w.nii",
        "a/flair_registered.nii",
        "a/T1_post_no_fs.nii a/T1.nii",
        "a/t1c.nii a/t1c_old.nii",
        "a/t1c.nii a/t2.nii b/t1c_old.nii b/newer.nii",
        "a/T1_post_sub.nii a/T1.nii",
        "a/post/t1.nii a/post/t1gad.nii",
        "a_0000.nii a_0001.nii b_0000.nii b_0001.nii",
    ],
)
def test_no_scan_is_contoured_on_a_guess(tmp_path, names):
    lay_out(tmp_path, names)
    with pytest.raises(TumSamError, match=r"pattern.*\{case\}"):
        scan_tasks(tmp_path)


def test_voxels_tell_a_mask_from_a_scan_where_names_do_not(tmp_path):
    scan = np.arange(512, dtype=np.int16).reshape(8, 8, 8)
    for name, voxels in {"iso_1mm": scan, "t1c_nnunet": scan > 300}.items():
        save(tmp_path / f"a/{name}.nii", voxels)
    assert find_files(tmp_path, "scan") == {"a": tmp_path / "a/iso_1mm.nii"}
    save(tmp_path / "b/seg.nii", scan > 200)
    save(tmp_path / "b/iso_1mm.nii", scan)
    with pytest.raises(TumSamError, match=r"\{case\}.t1c_nnunet.nii"):
        find_files(tmp_path, "candidate")
    (tmp_path / "a/t1c_nnunet.nii").rename(tmp_path / "b/t1c_nnunet.nii")
    save(tmp_path / "a/seg.nii", scan > 200)
    with pytest.raises(TumSamError, match=r"seg.nii and .*t1c_nnunet.nii could be the candidate"):
        find_files(tmp_path, "candidate")
    (tmp_path / "b/t1c_nnunet.nii").unlink()
    assert find_files(tmp_path, "candidate") == {case: tmp_path / case / "seg.nii" for case in "ab"}


@pytest.mark.parametrize("role", ["reference", "candidate"])
@pytest.mark.parametrize(
    ("names", "doubted"),
    [
        ("a/manual_old.nii a/seg_final.nii", "manual_old.nii seg_final.nii"),
        ("a/manual.nii a/auto.nii a/seg_final.nii", "seg_final.nii"),
        ("a/gtv.nii b/brainstem.nii", "brainstem.nii"),
        ("a/brainstem.nii b/brainstem.nii", "brainstem.nii"),
        ("a/t1c.nii a/liver_mask.nii", "liver_mask.nii"),
        ("a/old/seg.nii", "old/seg.nii"),
    ],
)
def test_a_word_within_a_name_chooses_no_mask(tmp_path, names, doubted, role):
    lay_out(tmp_path, names)
    with pytest.raises(TumSamError, match=f"could be the {role}") as refusal:
        find_files(tmp_path, role)
    for name in doubted.split():
        pattern = tmp_path / "{case}" / name
        assert f'"{pattern}"' in refusal.value.remedy
        assert {path.name for path in find_files(pattern, role).values()} == {pattern.name}


def test_masks_to_refine_are_paired_in_any_letter_case(tmp_path):
    lay_out(tmp_path, "scans/P1.nii scans/p2.nii masks/p1_seg.nii masks/p3.nii")
    first, second = scan_tasks(tmp_path / "scans", tmp_path / "masks")
    assert first.inputs == {"scan": tmp_path / "scans/P1.nii", "mask": tmp_path / "masks/p1_seg.nii"}
    assert "has no mask" in second.problem


def test_visits_are_one_patient_in_every_cohort(tmp_path):
    lay_out(tmp_path, "BraTS-MET-00110-000.nii BraTS-MET-00110-001.nii p3fa_20240131.nii p3FA_20240501.nii")
    cases, _ = find_cases({"doctor": (tmp_path, "reference")})
    assert [case.patient.lower() for case in cases] == ["brats-met-00110"] * 2 + ["p3fa"] * 2


@pytest.mark.parametrize("layout", ["{}.nii", "{}_T1_post.nii", "{}-t1c.nii", "{}_0000.nii", "{}/t1c.nii", "{}/x.nii"])
@pytest.mark.parametrize("visits", ["p7_1 p7_2", "A7_visit1 A7_visit2", "A7_pre A7_post", "A7_20240131 A7_20240501"])
def test_no_layout_makes_two_patients_of_one(tmp_path, layout, visits):
    lay_out(tmp_path, " ".join(map(layout.format, visits.split())))
    cases, _ = find_cases({"scan": (tmp_path, "scan")})
    assert {case.name for case in cases} == set(visits.split())
    assert len({case.patient for case in cases}) == 1


def test_unknown_words_after_the_sequence_make_no_second_patient(tmp_path):
    lay_out(tmp_path, "A7_pre-T1_post_reg.nii A7_post-T1_post_reg.nii")
    assert [case.patient for case in find_cases({"scan": (tmp_path, "scan")})[0]] == ["A7", "A7"]


def test_a_pattern_picks_one_file_of_each_case(tmp_path):
    lay_out(tmp_path, "[x]/a/a_1.nii [x]/a/a_2.nii [x]/b/a_1.nii")
    assert find_files(tmp_path / "[x]/{case}/{case}_1.nii", "reference") == {"a": tmp_path / "[x]/a/a_1.nii"}
    with pytest.raises(TumSamError, match="No file matches"):
        find_files(tmp_path / "{case}.png", "reference")


def test_what_is_a_batch(tmp_path):
    lay_out(tmp_path, "a.nii.gz")
    assert [is_batch(tmp_path / name) for name in ("", "m.CSV", "{case}.nii.gz", "a.nii.gz")] == [True] * 3 + [False]


@pytest.mark.parametrize(
    "text",
    [
        "case,scan\n007,scans/é 1.nii\nb,\n",
        "\ufeffCase_ID;Image;\r\n007;scans\\é 1.nii;\r\n;;\r\nb;N/A;\r\n",
        'Cases of 2026\n\n SCAN \tCase\tNotes\n"""scans/é 1.nii"""\t007\t"two\nlines"\n\t b \t\n',
        ",case,scan,group\n0,007,scans/é 1.nii,patient\n1,b,,control\n",
        "sep=;\ncase;scan\n007;scans/é 1.nii\ncase;scan\nb\n",
    ],
)
def test_manifests_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    first, second = scan_tasks(tmp_path / "m.csv")
    assert (first.case, first.inputs) == ("007", {"scan": tmp_path / "scans/é 1.nii"})
    assert (second.case, bool(second.problem)) == ("b", True)


def test_a_manifest_of_scans_alone_names_cases_after_them(tmp_path):
    (tmp_path / "m.csv").write_text("scan\nx/a_t1c.nii.gz\nb/t1c.nii.gz\nc/DICOMDIR\n")
    assert list(read_manifest(tmp_path / "m.csv").rows) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"case,scan\na,1.nii\nA,2.nii\n", "row 3: case A is in row 2 too"),
        (b"case,scan\n,1.nii\n", "row 2: its 'case' cell is empty"),
        (b"case,scan\na,x,y.nii\n", "more cells than the header"),
        (b'case,scan\na,"1.nii\nb,2.nii\n', "quotation marks"),
        (b"case,scan,Scan\na,1,2\n", "two columns named"),
        (b"case,scan\na,1.nii\n\ncase,scan,site\nb,2.nii,x\n", "row 4: it has more cells than the header"),
        (b"case,scan,A,B\na,1.nii,2,3\ncase,scan,B,A\nb,4.nii,5,6\n", "row 3: it is a second header"),
        (b"a,1.nii\n", "no header row"),
        (b"case,scan,AnonID\na,1.nii,7\nb,2.nii,7\n", "have the same 'AnonID'"),
        (b"case,scan,Patientennummer\na,1.nii,7\nb,2.nii,7\n", "have the same 'Patientennummer'"),
        (b"case,scan\n", "no rows"),
        (b"case,file\na,1.nii\n", "no 'scan' column"),
        ("case,scan\né,1.nii\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_unclear_manifests_are_refused(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(TumSamError, match=message):
        scan_tasks(tmp_path / "m.csv")


def test_a_study_neither_merges_tissues_unasked_nor_takes_a_label_that_no_mask_has(tmp_path, command):
    write_cases(tmp_path, patients=1, lesions=1)
    mask = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "B/p00.nii.gz"))
    mask[tuple(np.argwhere(mask)[0])] = 4
    (image := sitk.GetImageFromArray(mask)).CopyInformation(sitk.ReadImage(tmp_path / "B/p00.nii.gz"))
    sitk.WriteImage(image, tmp_path / "B/p00.nii.gz")
    path = write_study(tmp_path)
    assert "holds the labels 1, 4" in command("study", "create", path, "-o", tmp_path / "study").err
    path.write_text(path.read_text().replace('"B/{case}.nii.gz"', '{ path = "B", labels = [1, 3] }'))
    assert "has no label 3" in command("study", "create", path, "-o", tmp_path / "study").err


@pytest.mark.parametrize(
    ("names", "paired"),
    [
        ("scans/sub-1/ses-a/T1w.nii masks/sub-1/ses-a/seg.nii", {"sub-1": True}),
        ("scans/sub-1/ses-a/T1w.nii masks/sub-1/seg.nii", {"sub-1": True}),
        ("scans/sub-1/ses-a/T1w.nii masks/sub-1/ses-b/seg.nii", {"sub-1_ses-a": False}),
        ("scans/sub-1/ses-a/T1w.nii masks/sub-1_ses-a_seg.nii", {"sub-1_ses-a": True}),
        (
            "scans/sub-1/ses-a/T1w.nii scans/sub-1/ses-b/T1w.nii masks/sub-1/ses-b/seg.nii",
            {"sub-1_ses-a": False, "sub-1_ses-b": True},
        ),
    ],
)
def test_a_mask_is_paired_with_the_scan_of_its_own_session(tmp_path, names, paired):
    lay_out(tmp_path, names)
    assert {task.case: not task.problem for task in scan_tasks(tmp_path / "scans", tmp_path / "masks")} == paired


@pytest.mark.parametrize("heading", ["MRN", "Subject ID", "Pseudonym"])
def test_namesakes_are_not_made_one_patient(tmp_path, heading):
    (tmp_path / "m.csv").write_text(f"case,Patient name,{heading}\na,Test,7\nb,Test,8\n")
    with pytest.raises(TumSamError, match=f"row 3: Test has another '{heading}'"):
        read_manifest(tmp_path / "m.csv").patients()
    (tmp_path / "m.csv").write_text(f"case,Patient name,{heading}\na,Test,7\nb,Test,7\nc,Test,\n")
    assert set(read_manifest(tmp_path / "m.csv").patients().values()) == {"Test"}
