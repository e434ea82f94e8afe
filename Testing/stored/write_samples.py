"""Write small generated samples of what users store, with the TumSam that is imported. Run it once for each release.

Usage: PYTHONPATH=Testing:TumSamSlicer python Testing/stored/write_samples.py EMPTY_FOLDER Testing/stored/VERSION.zip
The samples name the folder, so choose a neutral one.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import tumsam
from support.bright_blocks import SCAN, allow_bundles
from support.chests import write_task06
from support.hospital import write_node
from support.mrml import application_logic, presenter_on_bright_blocks
from support.physician import IN_SECOND, Physician
from support.planning import write_radiosurgery_patient
from support.scans import write_series
from support.series import write_table, write_visit
from support.simulated_studies import make_study, simulate_choices, simulate_ratings, write_cases
from support.small_brain import STRIPPED, small_brain
from support.stand_ins import standing_in
from support.tiny_models import save_sam
from tumsam.cli import main
from tumsam.followup.decisions import Reviewer
from tumsam.imaging import Identity, write_image
from tumsam.models.checks import save_outcome
from tumsam.models.entry import read_entry
from tumsam.runtime.jobs import Worker
from tumsam.study.coordinator.simulated import simulate_reading
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.worklist.presenter import WorklistPresenter


def run(line, *more):
    assert main([*line.split(), *more]) == 0


def analyse(study):
    run(f"study analyse {study} -o {study}-analysis")
    for path in (f"{study}-analysis/report.html", *Path(f"{study}-analysis/figures").iterdir()):
        Path(path).unlink()


def write_studies():
    write_cases(inputs := Path("inputs"), patients=3, lesions=1)
    for design, simulate in (("pairwise", simulate_choices), ("rating", simulate_ratings)):
        sources = {} if design == "pairwise" else {"sources": ("AI", "A", "B"), "readers": {"ra": "A"}}
        study, _ = make_study(inputs, design=design, extra="simulated = true\nrepeats = 0.3", **sources)
        simulate(study.rename(design))
        reading = tumsam.open_reading(f"{design}/readers/ra")
        reading.answer(reading.trial(1), reading.task.choices[1], "changed, \N{GREEK SMALL LETTER ALPHA}")
        analyse(design)
    make_study(inputs, extra="simulated = true")[0].rename("half-read")
    for reader in ("ra", "rb"):
        reading = tumsam.open_reading(f"half-read/readers/{reader}")
        for _ in range(reading.total // 2):
            reading.answer(reading.next_trial(), "left")
    options = 'simulated = true\nunder_test = "AI"'
    make_study(inputs, design="origin", extra=options)[0].rename("origin")
    simulate_reading(Path("origin"), lambda reader, item, view: ("person", "computer")[item.number % 2])
    analyse("origin")
    simulate_choices(make_study(inputs, extra=f"{options}\nstop_early = true")[0].rename("stopped"))
    run("study decide stopped")
    analyse("stopped")
    make_study(inputs, even=True, extra=f"{options}\nguesses = 0.5")[0].rename("evened")
    simulate_reading(Path("evened"), lambda reader, item, view: "left", guess=lambda reader, item, view: "left")
    analyse("evened")
    shutil.rmtree(inputs)


def write_results_and_models():
    for seed, case in enumerate(("p1", "p2")):
        for image, folder in zip(small_brain(spacing=(2, 2, 2), seed=seed), ("scans", "masks"), strict=True):
            write_image(image, f"{folder}/{case}.nii.gz")
    run("segment scans --from-mask masks --refiner none -o results", *STRIPPED)
    save_sam("sam.pth")
    for kind, base in (("detector", ""), ("refiner", "--base sam.pth")):
        run(f"train {kind} scans --masks masks -o {kind} --epochs 1 --steps-per-epoch 1 {base}", *STRIPPED)
    for weights in (*Path().rglob("*.pth"), *Path().rglob("*.safetensors")):  # megabytes, in torch's own formats
        weights.unlink()
    save_outcome(read_entry(Path("detector")), "cases", True, Path("checks.json"))
    run("evaluate --reference masks --candidate TumSam=results --labels all -o evaluation")
    run("targets results/p1/lesions.seg.nrrd --scan scans/p1.nii.gz --margin 1 --drafts -o targets")


def write_reviewed_result():
    """A result on DICOM, in each format that keeps decisions and notes: one lesion is accepted, and one a draft."""
    write_series(small_brain(spacing=(2, 2, 2))[0], Path("dicom"), SeriesDescription="T2")
    line = "segment dicom --from-mask masks/p1.nii.gz --refiner none --insist -o reviewed"
    run(f"{line} --export rtstruct --export seg", *STRIPPED)
    run("review reviewed --accept 1 --reviewer", "Dr Émile")


def write_fused_targets():
    """Targets on a CT, with a nudged registration. The scans can be generated again."""
    write_radiosurgery_patient(Path("patient"))
    line = "targets patient/lesions.seg.nrrd --scan patient/mr --ct patient/ct --margin 2 --nudge 1 0 0 -o fused"
    run(line, "--reviewer", "Bo Ek")
    Path("fused/report.html").unlink()
    shutil.rmtree("patient")


def write_follow_up():
    """Two visits, of which the second has a new lesion that is confirmed, one that is rejected, and an answer."""
    (folder := Path("visits")).mkdir()
    brain, first = small_brain(lesions=(), spacing=(1.5, 1.5, 1.5))[0], (-12, -10, -6)
    visits = {"2024-01-05": [(first, 16)], "2024-03-08": [(first, 9), ((12, 12, 0), 12), ((10, -14, 14), 7)]}
    rows = [
        {"patient": "P1", "date": day, "reviewed": "no", **write_visit(folder, day, brain, lesions)}
        for day, lesions in visits.items()
    ]
    run(line := f"follow {write_table(folder / 'visits.csv', rows)} -o followed")
    reviewer = Reviewer("followed", "P1", "A reviewer")
    reviewer.confirm("2024-03-08", "Lesion 2")
    reviewer.reject("2024-03-08", "Lesion 3")
    reviewer.answer("2024-03-08", "flair_growth", "no")
    run(line)


def write_panels_files():
    """A worklist's review, a scene and a case for training: one lesion accepted, one rejected, and one clicked."""
    write_image(SCAN, "panel/p1.nii.gz")
    Path("panel/results").mkdir()
    with standing_in():
        run("segment panel/p1.nii.gz -o panel/results/p1")
    with application_logic() as application:
        scene, worker = application.GetMRMLScene(), Worker()
        presenter = presenter_on_bright_blocks(scene, worker, ask=None)
        workspace = presenter.workspace
        scene.Clear(False)
        (worklist := WorklistPresenter(workspace)).start(Path("panel/results"))
        presenter.accept()
        presenter.reject()
        Physician(workspace).click(Tool.CLICK, IN_SECOND)
        presenter.accept()
        worklist.tick()
        workspace.logic.save_for_training(workspace.scan, workspace.review.node, Path("panel/training"), "p1")
        workspace.scan.SetAttribute("TumSam.Identity", Identity("MR", "P1", date="2024-01-05").to_json())
        workspace.logic.save_for_training(workspace.scan, workspace.review.node, Path("panel/coded"))
        allow_bundles(scene, Path("bundles").resolve())
        assert scene.WriteToMRB(str(Path("panel/scene.mrb").resolve()))
        worker.stop()
    shutil.rmtree("bundles", ignore_errors=True)


def write_unfinished_training():
    """Only its record, because the checkpoints are megabytes."""
    record = Path("unfinished/work/job.json")
    line = "train detector scans --masks masks -o unfinished --epochs 1 --steps-per-epoch 1"
    with subprocess.Popen([sys.executable, "-m", "tumsam", *line.split(), *STRIPPED]) as training:
        while training.poll() is None and not record.exists():
            time.sleep(0.01)
        training.kill()
    content = record.read_bytes()
    shutil.rmtree("unfinished")
    record.parent.mkdir(parents=True)
    record.write_bytes(content)


def write_lung_split():
    run(f"benchmark lung {write_task06(Path(), range(1, 5))} --regime none --seed 3 -o lung")
    Path("lung/split.json").rename("lung-split.json")
    for folder in ("Task06_Lung", "lung"):
        shutil.rmtree(folder)


if __name__ == "__main__":
    archive = Path(sys.argv[2]).resolve()
    os.chdir(sys.argv[1])
    os.environ.update(TUMSAM_HISTORIES="histories", TUMSAM_MODELS="models")
    write_studies()
    write_results_and_models()
    write_reviewed_result()
    write_fused_targets()
    write_follow_up()
    write_panels_files()
    run("monitor panel/results -o monitored")
    write_unfinished_training()
    write_lung_split()
    write_node(Path("node").absolute())
    shutil.make_archive(str(archive.with_suffix("")), "zip")
