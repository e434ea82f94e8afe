import io
import json
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk

from tumsam import dice, read_mask
from tumsam.contouring.folder import ResultFiles
from tumsam.contouring.prompt import PromptJob
from tumsam.engine import Engine
from tumsam.models import catalogue
from tumsam.networks import guide
from tumsam.prompting.request import LesionPrompt, NoLesionError, PromptOptions
from tumsam.scan import Scan


@pytest.fixture
def arguments(brain, tmp_path):
    sitk.WriteImage(brain[0], tmp_path / "scan.nii.gz")
    return ["prompt", str(tmp_path / "scan.nii.gz"), "-o", str(tmp_path / "out"), "--refiner=none"]


def test_it_writes_segments_files_and_records_the_prompt(command, arguments, brain, tmp_path):
    done = command(*arguments, "--box", "12,39,16,26,53,26", "--outside", "12,39,16", "--window", "-100,900")
    assert (done.status, done.out[:9]) == (0, "1 lesion,")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("lesions.nii.gz", "lesions.seg.nrrd", "lesions.csv", "overview.png", "run.json")
    }
    assert dice(sitk.GetArrayFromImage(read_mask(tmp_path / "out/lesions.seg.nrrd", brain[0])) > 0, brain[2]) > 0.85
    run = json.loads((tmp_path / "out/run.json").read_text())
    assert run["prompt"] == {"box": [12, 39, 16, 26, 53, 26], "inside": [], "outside": [[12, 39, 16]]}
    assert run["window"] == [-100, 900]
    assert run["refiner"]["files"] == {"guide.safetensors": catalogue.find("refiner", "starter").guide_sha256}


def test_serve_keeps_the_model_and_a_refusal_keeps_the_last_result(command, arguments, tmp_path, monkeypatch):
    jobs = [["--point=19,46,21"], ["--point=19,46,21", "--outside=22,46,21", "--no-fill"], ["--point=19,46,99"]]
    lines = [json.dumps({"arguments": [*arguments, "--overwrite", "--no-overview", *job]}) for job in jobs]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    loads, load = [], guide.load_guide
    monkeypatch.setattr(guide, "load_guide", lambda entry: loads.append(1) or load(entry))
    events = [json.loads(line) for line in command("serve").out.splitlines() if line.startswith("{")]
    assert ([event["status"] for event in events if event["event"] == "finished"], len(loads)) == ([0, 0, 1], 1)
    labels = sitk.ReadImage(tmp_path / "out/lesions.nii.gz")
    assert (labels[19, 46, 21], labels[22, 46, 21]) == (1, 0)
    assert not (tmp_path / "out/overview.png").exists()


def test_a_quick_cropped_answer_lies_where_the_full_one_does(command, arguments, brain, tmp_path):
    assert command(*arguments, "--point=19,46,21", "--quick", "--cropped").status == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"lesions.seg.nrrd", "run.json"}
    assert max(sitk.ReadImage(tmp_path / "out/lesions.seg.nrrd").GetSize()) < 15
    assert dice(sitk.GetArrayFromImage(read_mask(tmp_path / "out/lesions.seg.nrrd", brain[0])) > 0, brain[2]) > 0.85


def test_a_scan_is_read_once_for_many_clicks_and_again_when_it_changes(arguments, brain, tmp_path, monkeypatch):
    reads, read, engine = [], Scan.read, Engine()
    monkeypatch.setattr(Scan, "read", lambda *given: reads.append(1) or read(*given))
    settings = PromptOptions(refiner="none", quick=True), ResultFiles(cropped=True)
    click = PromptJob(Path(arguments[1]), tmp_path / "out", LesionPrompt(inside=[(19, 46, 21)]), *settings, True)
    assert (len(engine.run(click).found.lesions), len(engine.run(click).found.lesions), len(reads)) == (1, 1, 1)
    sitk.WriteImage(brain[0] * 0, arguments[1])
    with pytest.raises(NoLesionError, match="blank"):
        engine.run(click)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ([], "Nothing marks"),
        (["--point", "-3,4,5"], "outside the scan"),
        (["--point", "1.5,4,5"], "whole numbers"),
        (["--box=1,1,1,9,9,9", "--box=2,2,2,9,9,9"], "one --box"),
        (["--point=19,46,21", "--window=400,-100"], "higher white"),
        (["--point=19,46,21", "--window=5000,6000"], "Choose a window"),
        (["--point=19,46,21", "--refiner=medsam2"], "tumsam models install medsam2"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(command, arguments, tmp_path, more, words):
    done = command(*arguments, *more)
    assert done.status
    assert words in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["scan.nii.gz"]
