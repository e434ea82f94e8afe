"""The two ways in which every result is written, stopped at every step."""

import itertools
import socket
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest

from support.faults import before_each_step, files_limited_to, lay_out, part, state_of, states_at_each_step
from tumsam import TumSamError
from tumsam.batch.results import BatchFolder
from tumsam.errors import explained
from tumsam.files import staging
from tumsam.files.output import check_replaceable, discard, fresh_file, fresh_folder


def write_folder(place, text):
    with fresh_folder(place / "out", overwrite=True, owned="ab") as folder:
        (folder / "a").write_text(text)
        with fresh_file(folder / "b") as path:
            path.write_text(text)


def write_file(place, text):
    with fresh_file(place / "out", overwrite=True) as path:
        path.write_text(text)


@pytest.mark.parametrize("write", [write_folder, write_file])
def test_a_kill_at_any_step_loses_nothing_and_the_next_run_clears_up(tmp_path, write):
    write(work := tmp_path / "work", "earlier")
    earlier = state_of(work)
    with states_at_each_step(work) as states:
        write(work, "new")
    new = state_of(work)
    assert {path.parts[0] for path in new} == {"out"}
    assert ({} in [part(state, "out") for state in states]) == (write is write_folder)
    for number, state in enumerate(states):
        assert part(state, "out") in (earlier, new, {})
        place = lay_out(state, tmp_path / str(number))
        write_file(place / "elsewhere", "")
        with fresh_file(place / "neighbour") as path:  # clears up too, but never an only copy
            path.touch()
        with pytest.raises(TypeError):
            write(place, None)
        assert part(state_of(place), "out") in (earlier, new)
        assert not any(content for path, content in state_of(place).items() if path.parts[0] != "out")


@pytest.mark.parametrize("write", [write_folder, write_file])
def test_ctrl_c_at_any_step_leaves_one_whole_result(tmp_path, write):
    write(tmp_path / "new", "new")
    write(tmp_path / "earlier", "earlier")
    wholes = [state_of(tmp_path / name) for name in ("earlier", "new")]
    for last in itertools.count():
        place, steps = lay_out(wholes[0], tmp_path / str(last)), itertools.count()

        def press(steps=steps, last=last):
            if next(steps) == last:
                raise KeyboardInterrupt

        try:
            with before_each_step(press):
                write(place, "new")
            break
        except KeyboardInterrupt:
            assert part(state_of(place), "out") in wholes
    assert last > 5


def test_a_running_job_is_left_alone_until_it_is_killed(tmp_path):
    script = (
        "from pathlib import Path; from tumsam.files.output import fresh_folder\n"
        "with fresh_folder(Path('result')) as folder: (folder / 'scan').touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as job:
        job.stdout.readline()
        write_file(tmp_path, "other")
        assert list(tmp_path.rglob("scan"))
        job.kill()
    write_file(tmp_path, "other")
    assert list(state_of(tmp_path)) == [Path("out")]


def test_another_machines_work_is_cleared_only_by_a_run_for_the_same_result(tmp_path, monkeypatch):
    with fresh_folder(tmp_path / "work" / "out") as folder:
        (folder / "scan").touch()
        state = state_of(tmp_path / "work")
    place = lay_out(state, tmp_path / "shared")
    monkeypatch.setattr(socket, "gethostname", lambda: "another node")
    check_replaceable(place / "neighbour", False, ())
    assert state_of(place) == state
    check_replaceable(place / "out", False, ())
    assert not state_of(place)


def test_a_run_whose_work_was_cleared_never_publishes_the_rest(tmp_path, monkeypatch):
    """As when locks do not reach from one machine to another."""
    monkeypatch.setattr(staging, "_locked", lambda _: nullcontext(True))

    def write_while_another_run_starts():
        with fresh_folder(tmp_path / "out") as folder:
            (folder / "first").touch()
            check_replaceable(tmp_path / "out", False, ())
            write_file(folder, "second")

    with pytest.raises(TumSamError, match="unfinished work"):
        write_while_another_run_starts()
    assert not state_of(tmp_path)


def test_a_batch_clears_what_any_killed_run_left_but_spares_a_running_job(tmp_path):
    with ExitStack() as other_job, BatchFolder(tmp_path, "").opened():
        (tmp_path / ".partial-of-0.1.0" / "new").mkdir(parents=True)
        (other_job.enter_context(fresh_folder(tmp_path / "evaluation")) / "report").touch()
    assert {path.name for path in tmp_path.iterdir()} == {".batch", "evaluation"}
    assert (tmp_path / "evaluation" / "report").exists()


def test_a_discarded_folder_is_never_seen_in_part(tmp_path):
    write_folder(tmp_path, "scan")
    whole = state_of(tmp_path)
    with states_at_each_step(tmp_path) as states:
        discard(tmp_path / "out")
    assert all(part(state, "out") in (whole, {}) for state in states)
    assert not state_of(tmp_path)


def test_errors_name_the_result_and_a_full_disk_that_a_library_hides(tmp_path):
    target = tmp_path.resolve() / "out"
    with pytest.raises(TumSamError) as refusal, fresh_file(target) as path:
        raise TumSamError(f"{path} is wrong.")
    assert str(refusal.value) == f"{target} is wrong."
    with pytest.raises(TumSamError, match=r"Cannot write in .*: denied"), fresh_file(target) as path:
        raise PermissionError(13, "denied", str(path))
    with pytest.raises(OSError, match="No space") as failure, files_limited_to(1000), fresh_file(target):
        raise RuntimeError("unexpected pos 64 vs 0")
    assert explained(failure.value).cause.startswith(f"The disk is full at {target}.")
