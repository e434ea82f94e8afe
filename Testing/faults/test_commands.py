"""Commands that are killed, fill the disk, or may not write, while they replace an earlier result."""

import shutil
from pathlib import Path

import pytest

import tumsam
from support import scans
from support.faults import (
    files_limited_to,
    hidden_bytes,
    lay_out,
    part,
    read_only,
    state_of,
    states_at_each_step,
)
from support.simulated_studies import make_study, simulate_choices, write_cases
from support.small_brain import small_brain
from tumsam.imaging import write_image
from tumsam.study.coordinator.returns import study_status

# What each writes, from the folder of inputs "..".
COMMANDS = {
    "convert ../lesions.nrrd out.nii --overwrite": "out.nii",
    "convert ../lesions.nrrd out.seg.nrrd --overwrite": "out.seg.nrrd",
    "convert ../lesions.nrrd out.dcm --like ../dicom --format rtstruct --overwrite": "out.dcm",
    "consensus ../A/p00.nii.gz ../B/p00.nii.gz -o out.nii --overwrite": "out.nii",
    "evaluate --reference ../A --candidate ../AI -o out --overwrite": "out/summary.json",
    "rank ../comparisons.csv -o out --resamples 20 --overwrite": "out/summary.json",
    "study analyse ../study -o out --resamples 20 --overwrite": "out/summary.json",
    "study create ../STUDY.toml -o out": "",
    "segment ../brain.nrrd --from-mask ../core.nrrd --refiner none --strip never -o out --overwrite": "out/run.json",
}


@pytest.fixture(scope="module")
def inputs(open_folder):
    write_cases(open_folder, patients=2, lesions=1)
    study, _ = make_study(open_folder, readers={"ra": "A"})
    shutil.copytree(study, open_folder / "unread")
    simulate_choices(study)
    scan = scans.make_scan()
    scans.write_series(scan, open_folder / "dicom")
    for name, image in zip(("lesions", "brain", "core"), (scans.awkward_lesions(scan), *small_brain()), strict=True):
        write_image(image, open_folder / f"{name}.nrrd")
    (open_folder / "comparisons.csv").write_text("winner,loser\na,b\nb,a\na,b\n")
    return open_folder


@pytest.fixture
def enter(inputs, monkeypatch):
    """Make a folder beside the inputs that holds this state, and work in it."""

    def enter(state):
        monkeypatch.chdir(lay_out(state, inputs / f"work{len(list(inputs.iterdir()))}"))
        return Path.cwd()

    return enter


@pytest.mark.parametrize(("line", "replaced"), COMMANDS.items())
def test_a_command_under_each_fault(command, enter, line, replaced):
    arguments, name = line.split(), replaced.split("/")[0] or "out"
    earlier = {Path(name): None, Path(replaced): b"earlier"} if replaced else {}

    work = enter(earlier)
    with states_at_each_step(work) as states:
        assert command(*arguments).status == 0
    whole = state_of(work)
    assert part(whole, name) == whole
    assert all(part(state, name) in (earlier, whole, {}) for state in states)

    killed = max((state for state in states if part(state, name) == earlier), key=hidden_bytes)
    assert hidden_bytes(killed)
    work = enter(killed)
    assert command(*arguments).status == 0
    assert len(state_of(work)) == len(whole)

    work = enter(earlier)
    with files_limited_to(max(len(content or b"") for content in whole.values()) * 9 // 10):
        full = command(*arguments)
    assert (full.status, full.err.count("\n")) == (1, 1)
    assert "disk is full" in full.err or "has space" in full.err
    assert part(state_of(work), name) == earlier
    assert not list(work.rglob(".partial-*"))

    work = enter(earlier)
    for private in ("coordinator", "coordinator/key.sqlite"):
        (work.parent / "study" / private).chmod(0o755)  # `read_only` makes root another user
    with read_only(work):
        refused = command(*arguments)
    assert refused.status == 1
    assert refused.err.startswith(f"tumsam: Cannot write in {work}")
    assert ".partial" not in refused.err + full.err
    assert state_of(work) == earlier


@pytest.mark.parametrize("fault", [lambda _: files_limited_to(1000), read_only], ids=["full disk", "read-only"])
def test_answers_that_cannot_be_saved_are_refused_and_can_be_given_again(command, enter, inputs, fault):
    study = enter(state_of(inputs / "unread"))
    reading = tumsam.open_reading(study / "readers/ra")
    reading.answer(reading.next_trial(), "left")
    trial = reading.next_trial()
    with pytest.raises(tumsam.TumSamError, match=r"answers.sqlite .*(space|read-only)"), fault(study):
        reading.answer(trial, "right")
    assert reading.next_trial() is trial
    reading.answer(trial, "right")
    assert [answer.choice for answer in tumsam.open_reading(study / "readers/ra").history()] == ["left", "right"]

    study = enter(state_of(inputs / "unread"))
    with fault(study):
        assert command("study", "collect", study, inputs / "study/readers/ra").status == 1
    assert study_status(study)[0].answered == 0
    assert command("study", "collect", study, inputs / "study/readers/ra").status == 0
    assert study_status(study)[0].finished


def test_a_traceback_names_no_folder_and_no_value(command, monkeypatch, tmp_path):
    monkeypatch.setenv("TUMSAM_DEBUG", "1")
    message, _, traceback = command("convert", tmp_path / "Smith.nii", tmp_path / "out.nii").err.partition("Traceback")
    assert ("Smith" in message, "Smith" in traceback, "/" in traceback) == (True, False, False)
    assert traceback.split()[-1] == "existing_path"
