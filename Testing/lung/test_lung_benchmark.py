import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk
from medpy.metric import binary

from support.chests import generate_chest, write_patient
from support.scans import voxels
from support.small_brain import small_brain
from support.tiny_models import save_sam
from tumsam import read_image
from tumsam.imaging import MASS, image_like, named_segments
from tumsam.lung.options import BenchmarkOptions
from tumsam.models.entry import RefinerEntry, read_entry
from tumsam.segmentation.chest import LUNG_CT
from tumsam.training.card import publish
from tumsam.training.data.cases import Split
from tumsam.training.data.split import patients_among, patients_seen
from tumsam.training.job import TrainingJob
from tumsam.validation.cohort import evaluate_to_folder
from tumsam.validation.lung import benchmark_to_folder


def results(output):
    with (output / "results/benchmark.csv").open(encoding="utf-8") as file:
        rows = {(row["method"], row["case"]): row for row in csv.DictReader(file)}
    return json.loads((output / "results/benchmark.json").read_text(encoding="utf-8")), rows


def save(values, like, path):
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(image_like(values.astype(np.uint8), like), path)


def test_saved_predictions_are_scored_on_either_grid_and_a_missing_one_counts(command, task06, tmp_path):
    output = tmp_path / "out"
    run = ("benchmark", "lung", task06, "-o", output, "--split=none")
    assert command(*run, "--regime=none").status == 0
    expected = {}
    for number in range(1, 5):
        labels = read_image(output / f"prepared/lung_00{number}/labels.nii.gz")
        tumour = voxels(labels) == 2
        moved = np.roll(tumour, 2 * number, 2)
        expected[f"lung_00{number}"] = binary.dc(moved, tumour), binary.jc(moved, tumour)
        save(np.where(moved, 2, np.roll(tumour, 40, 2)), labels, tmp_path / f"theirs/LUNG_00{number}_pred.nii.gz")
    # An array that was saved without its header.
    sitk.WriteImage(sitk.GetImageFromArray(voxels(labels)), tmp_path / "theirs/LUNG_004_pred.nii.gz")
    expected |= {"lung_004": (0, 0), "lung_005": (0, 0)}
    run += ("--predictions", f"<b>U-Net={tmp_path / 'theirs'}", "--prompted-predictions", task06 / "labelsTr")
    assert '--prediction-labels "<b>U-Net=2"' in command(*run).err
    assert "label(s) 1." in command(*run, "--prediction-labels=2").err

    done = command(*run, "--prediction-labels", "<b>u-net=2")
    assert done.status == 3
    assert "2 missing, scored 0" in done.out
    summary, rows = results(output)
    for case, scores in expected.items():
        assert [float(rows["<b>U-Net", case][measure]) for measure in ("dice", "iou")] == pytest.approx(scores)
    assert "another position or spacing" in rows["<b>U-Net", "lung_004"]["note"]
    theirs = summary["automatic"]["<b>U-Net"]
    assert (theirs["cases"], theirs["missing"]) == (5, 2)
    assert [theirs[measure]["estimate"] for measure in ("dice", "iou")] == pytest.approx(
        np.mean([*expected.values()], 0)
    )
    assert theirs["dice"]["low"] < theirs["dice"]["estimate"] < theirs["dice"]["high"]
    assert summary["prompted"]["labelsTr"]["dice"]["estimate"] == 1
    assert not (output / "results/paired_tests.csv").exists()  # the two are of different kinds
    page = (output / "results/report.html").read_text(encoding="utf-8")
    assert "<b>U-Net" not in page
    assert page.index("Automatic results") < page.index("&lt;b&gt;U-Net") < page.index("Prompted results")


def test_a_speck_in_a_slice_that_the_grid_cuts_off_does_not_void_a_prediction(command, tmp_path):
    scan, structures = generate_chest(spacing=(2.4, 2.4, 0.625))  # 70 mm long, and 69 mm on the benchmark's grid
    sitk.WriteImage(scan, tmp_path / "ct.nii.gz")
    save(structures["GTV-1"], scan, tmp_path / "mask.nii.gz")
    structures["GTV-1"][0, 20, 20] = True
    save(structures["GTV-1"], scan, tmp_path / "theirs.nii.gz")
    masks = ("--masks", tmp_path / "mask.nii.gz", "--predictions", tmp_path / "theirs.nii.gz")
    assert (
        "theirs  Dice 1.000" in command("benchmark", "lung", tmp_path / "ct.nii.gz", *masks, "-o", tmp_path / "o").out
    )


def test_a_structure_set_as_a_prediction_equals_its_own_reference(command, lung1, tmp_path):
    (patient,) = lung1.glob("*/LUNG1-001")
    (rtstruct,) = patient.glob("*/3.0*/1-1.dcm")
    done = command("benchmark", "lung", patient, "-o", tmp_path / "out", "--predictions", f"RT={rtstruct}")
    assert "RT  Dice 1.000  IoU 1.000" in done.out
    assert results(tmp_path / "out")[0]["references"] == {"GTV-1 of the SEG": 1}


def test_two_empty_masks_score_zero_by_the_recipe(command, tmp_path):
    for seed in (0, 1):
        scan, structures = generate_chest(seed)
        save(structures["GTV-1"] * seed, scan, tmp_path / f"masks/p{seed}.nii.gz")
        (tmp_path / "scans").mkdir(exist_ok=True)
        sitk.WriteImage(scan, tmp_path / f"scans/p{seed}.nii.gz")
    masks = ("--masks", tmp_path / "masks", "--predictions", tmp_path / "masks")
    for _ in range(2):  # the first result lies among the cases, and must not become one
        assert command("benchmark", "lung", tmp_path / "scans", *masks, "-o", tmp_path / "scans/out").status == 0
    assert results(tmp_path / "scans/out")[0]["automatic"]["masks"]["dice"]["estimate"] == 0.5


def test_a_box_and_a_click_find_a_generated_tumour(command, lung1, tmp_path):
    (patient,) = lung1.glob("*/LUNG1-002")
    done = command("benchmark", "lung", patient, "-o", tmp_path / "out")
    assert done.status == 0, done.err
    summary, _ = results(tmp_path / "out")
    assert (summary["automatic"], len(summary["left_out"]), summary["stated_sizes"]) == ({}, 2, False)
    assert min(summary["prompted"][name]["dice"]["estimate"] for name in ("Box", "Click")) > 0.7
    assert "given to the guide of starter-lung, alone." in summary["prompted"]["Box"]["description"]


def test_refusals_are_counted_wherever_the_mean_is_given(command, tmp_path):
    scan, structures = generate_chest()
    sitk.WriteImage(scan, tmp_path / "ct.nii.gz")
    structures["GTV-1"] |= structures["GTV-1"][:, :, ::-1]  # a second lesion, in clear lung
    save(structures["GTV-1"], scan, tmp_path / "mask.nii.gz")
    given = (tmp_path / "ct.nii.gz", "--masks", tmp_path / "mask.nii.gz", "--regime=click")
    assert "1 of 2 prompts refused" in command("benchmark", "lung", *given, "-o", tmp_path / "out").out
    summary, rows = results(tmp_path / "out")
    assert (summary["prompted"]["Click"]["refused"], summary["prompts"]) == (1, 2)
    assert [row["refused"] for row in rows.values()] == ["1"]
    assert "<td>1 of 2</td>" in (tmp_path / "out/results/report.html").read_text(encoding="utf-8")


def test_the_patients_of_the_bundled_guide_are_never_scored(command, tmp_path):
    write_patient(tmp_path / "data", "LUNG1-001", 1)
    run = ("benchmark", "lung", tmp_path / "data", "--regime=box", "-o")
    assert "starter-lung has seen every test patient" in command(*run, tmp_path / "one").err
    write_patient(tmp_path / "data", "LUNG1-002", 2)
    assert "Not scored, because starter-lung has seen them: LUNG1-001" in command(*run, tmp_path / "two").out
    assert list(results(tmp_path / "two")[1]) == [("Box", "LUNG1-002")]


def test_a_patient_of_the_bundled_guide_is_known_by_the_case_whatever_a_table_calls_them(command, tmp_path):
    scan, structures = generate_chest()
    sitk.WriteImage(scan, tmp_path / "ct.nii")
    save(structures["GTV-1"], scan, tmp_path / "mask.nii")
    (tmp_path / "cases.csv").write_text("case,patient,scan,mask\nLUNG1-003,P3,ct.nii,mask.nii\n")
    run = ("benchmark", "lung", tmp_path / "cases.csv", "--regime=box", "-o", tmp_path / "out")
    assert "starter-lung has seen every test patient" in command(*run).err


def test_trainings_resume_see_no_test_patient_and_give_models_for_ct_alone(command, task06, tmp_path):
    output, stages = tmp_path / "out", []
    save_sam(tmp_path / "sam.pth")
    schedule = {"epochs": 1, "steps_per_epoch": 12, "train_refiner": str(tmp_path / "sam.pth"), "device": "cpu"}
    options = BenchmarkOptions(regimes=("standard", "few-shot"), shots=("2",), **schedule)

    def press_ctrl_c(stage, done=0, total=0):
        if stage.startswith("Standard, 4 patients. Training the detector"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        benchmark_to_folder(task06, output, options, press_ctrl_c)
    benchmark = benchmark_to_folder(task06, output, options, lambda stage, done=0, total=0: stages.append(stage))
    assert {stage.split(",")[0] for stage in stages if "Training the" in stage} == {"Standard"}
    assert list(results(output)[0]["automatic"]) == ["Few-shot, 2 patients", "Standard"]
    assert not benchmark.evaluation.problems
    seen = {}
    for folder in (output / "models").iterdir():
        cases, patients = benchmark.dataset.cases.values(), patients_seen(read_entry(folder), LUNG_CT.name)
        seen[folder.name.rpartition("-")[0]] = patients_among(cases, {case.scan: "" for case in cases}, patients, {})
    assert seen["few-shot-2-detector"] == seen["few-shot-2-refiner"] < seen["standard-4-detector"]
    assert seen["standard-4-detector"] == seen["standard-4-refiner"] == set(benchmark.split.training)

    (detector,), (refiner,) = (output.glob(f"models/standard-4-{kind}-*") for kind in ("detector", "refiner"))
    chest, brain = task06 / "imagesTr/lung_001.nii.gz", tmp_path / "brain.nii.gz"
    sitk.WriteImage(small_brain()[0], brain)
    segment = ("segment", "-o", tmp_path / "result")
    assert "takes a chest CT" in command(*segment, brain, "--detector", detector).err
    for scan in (chest, output / "prepared/lung_001/scan.nii.gz"):
        assert "CT scan" in command(*segment, scan, "--refiner=none").err
    for mixed in (("--detector", detector, "--refiner=starter"), ("--refiner", refiner)):
        assert "lung" in command(*segment, chest, *mixed).err
    assert (
        command(*segment, chest, "--from-mask", task06 / "labelsTr/lung_001.nii.gz", "--refiner", refiner).status == 0
    )
    assert named_segments(tmp_path / "result/lesions.seg.nrrd")[0].terminology == MASS
    leaking = ("benchmark", "lung", task06, "-o", tmp_path / "other", "--split=none")
    assert "trained on 4 of the test patients" in command(*leaking, "--regime=box", "--refiner", refiner).err
    assert "trained on 4 of the test patients" in command(*leaking, "--train-refiner", refiner).err


def test_a_refiner_whose_base_has_seen_a_test_patient_is_refused(command, task06, tmp_path):
    base, earlier = "sam", None
    for name, patients in (("first", ("LUNG_002", "a")), ("second", ("b", "c")), ("third", ("d", "e"))):
        job = TrainingJob(scans=(), output=tmp_path / name, preset="light", base=base)
        job.output.mkdir()
        seen = patients_seen(earlier, LUNG_CT.name) if earlier else []
        parts = {"training": [patients[0]], "validation": [patients[1]], "base": seen, "base_training": seen}
        split = Split([], [], parts, LUNG_CT)
        earlier = publish(RefinerEntry(name=name, folder=job.output), (), job, split, earlier, "", "")
        base = str(earlier.folder)
    done = command("benchmark", "lung", task06, "-o", tmp_path / "o", "--split=none", "--regime=box", "--refiner", base)
    assert "third was trained on 1 of the test patients, such as lung_002" in done.err


def test_the_imports_that_an_earlier_manual_showed_still_work():
    from tumsam.report.evaluation import evaluate_to_folder as evaluate_from_report
    from tumsam.report.lung import benchmark_to_folder as benchmark_from_report

    assert (evaluate_from_report, benchmark_from_report) == (evaluate_to_folder, benchmark_to_folder)
