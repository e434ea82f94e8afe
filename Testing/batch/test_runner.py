import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from dataclasses import replace

import psutil
import pytest

from support.batch_job import CopyJob, text_tasks
from tumsam.batch import BatchOptions, Task, folder_name, run_batch
from tumsam.batch.fingerprint import fingerprint
from tumsam.errors import TumSamError

OVERWRITE = BatchOptions(overwrite=True)


@pytest.fixture
def job(tmp_path):
    return CopyJob(tmp_path / "log")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".batch")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def script_for(cases, workers):
    return (
        "from pathlib import Path; from support.batch_job import *; from tumsam.batch import *;"
        f"tasks = [Task(case, dict(text=Path(case + '.txt'))) for case in {cases!r}];"
        f"run_batch(CopyJob(Path('log')), tasks, Path('out'), BatchOptions({workers}))"
    )


def run_apart(tmp_path, cases, workers):
    return subprocess.Popen(
        [sys.executable, "-c", script_for(cases, workers)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        # A test run in the background ignores Ctrl-C, and its children would inherit that.
        preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if os.name == "posix" else None,
    )


@pytest.mark.parametrize(("workers", "cases"), [(1, "abc"), (8, "a")])
def test_one_worker_or_one_case_needs_no_other_process(tmp_path, job, out, monkeypatch, workers, cases):
    monkeypatch.setattr(multiprocessing, "get_context", None)
    run_batch(job, text_tasks(tmp_path, **dict.fromkeys(cases, "x")), out, BatchOptions(workers))
    assert job.notes() == [(name, str(os.getpid())) for name in [*cases, "start"]]


def test_bad_cases_are_listed_and_leave_no_folder(tmp_path, job, out):
    tasks = [*text_tasks(tmp_path, a="bad", b="bug", c="fine"), Task("d", problem="No scan.")]
    tasks.append(Task("e", {"text": tmp_path / "gone"}))
    counts = []
    batch = run_batch(job, tasks, out, progress=lambda stage, done=0, total=0: counts.append((done, total)))
    assert batch.results == {"c": {"length": 4, "pair": [1, float("inf")]}}
    assert list(batch.problems) == ["a", "b", "d", "e"]
    assert "KeyError" in batch.problems["b"]
    assert "gone" in batch.problems["e"]
    assert visible(out) == ["batch.csv", "c"]
    assert "a,failed,This case is bad." in (out / "batch.csv").read_text()
    assert counts == [(done, 5) for done in range(1, 6)]


def test_a_second_run_redoes_only_what_failed(tmp_path, job, out):
    first = run_batch(job, text_tasks(tmp_path, a="one", b="bad"), out)
    tasks = text_tasks(tmp_path, a="one", b="two")
    second = run_batch(job, tasks, out)
    assert (second.resumed, second.problems, second.results["a"]) == (1, {}, first.results["a"])
    assert run_batch(job, tasks, out, OVERWRITE).resumed == 2
    assert job.noted() == ["a", "b", "b", "start", "start"]


def test_an_input_of_the_same_size_and_date_is_still_seen_to_change(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="one", b="two")
    run_batch(job, tasks, out)
    before = (tmp_path / "a.txt").stat()
    (tmp_path / "a.txt").write_text("uno")
    os.utime(tmp_path / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(TumSamError, match=r"1 earlier result.*such as a.*`overwrite`"):
        run_batch(job, tasks, out)
    assert run_batch(job, tasks, out, OVERWRITE).resumed == 1
    assert (out / "a/copy.txt").read_text() == "uno"
    assert not list((out / ".batch/outdated").iterdir())


def test_other_settings_or_weights_are_never_mixed_in_one_folder(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="one", b="two", weights="1")[:2]
    job = replace(job, model=tmp_path / "weights.txt")
    run_batch(job, tasks, out)
    with pytest.raises(TumSamError, match="2 earlier result"):
        run_batch(replace(job, ending="!"), tasks, out)
    job.model.write_text("2")
    assert run_batch(job, tasks[:1], out, OVERWRITE).resumed == 0
    assert visible(out) == ["a", "batch.csv"]


def test_an_old_result_does_not_pass_for_that_of_a_failed_run(tmp_path, job, out):
    run_batch(job, text_tasks(tmp_path, a="one"), out)
    assert run_batch(job, text_tasks(tmp_path, a="bad"), out, OVERWRITE).problems
    assert visible(out) == ["batch.csv"]
    assert (out / ".batch/outdated/a/copy.txt").read_text() == "one"


def test_a_result_that_lost_a_file_is_not_reused(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="one", b="two")
    run_batch(job, tasks, out)
    (out / "a/copy.txt").unlink()
    shutil.rmtree(out / "b")
    assert run_batch(job, tasks, out, OVERWRITE).resumed == 0


def test_the_users_own_files_are_never_replaced(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="one")
    with pytest.raises(TumSamError, match="holds other files"):
        run_batch(job, tasks, tmp_path, OVERWRITE)
    run_batch(job, tasks, out)
    (out / "a/corrected.seg.nrrd").write_text("mine")
    with pytest.raises(TumSamError, match=r"corrected\.seg\.nrrd there may be your own"):
        run_batch(replace(job, ending="!"), tasks, out, OVERWRITE)
    assert (out / "a/corrected.seg.nrrd").exists()


@pytest.mark.parametrize(
    ("header", "line"), [("a.mhd", "ElementDataFile = v.raw"), ("a.nhdr", "data file: v.raw"), ("DICOMDIR", "")]
)
def test_the_fingerprint_covers_folders_and_the_files_that_a_header_stands_for(tmp_path, header, line):
    (tmp_path / header).write_text(f"first\n{line}\n")
    seen = set()
    for voxels in "12":
        (tmp_path / "v.raw").write_text(voxels)
        seen |= {("header", fingerprint(tmp_path / header)), ("folder", fingerprint(tmp_path))}
    assert len(seen) == 4


def test_any_case_name_stays_inside_the_folder(tmp_path, job, out):
    (task,) = text_tasks(tmp_path, a="one")
    names = ["../up", "12/345", "..", "Müller 1"]
    assert not run_batch(job, [replace(task, case=name) for name in names], out).problems
    assert visible(out) == ["%2E%2E", "%2E.%2Fup", "12%2F345", "Müller 1", "batch.csv"]
    assert (folder_name("aux"), folder_name("auxin")) == ("%61ux", "auxin")
    with pytest.raises(TumSamError, match="Two cases are named a"):
        run_batch(job, [task, replace(task, case="A")], out)


@pytest.mark.parametrize("workers", [1, 2])
def test_what_would_fail_every_case_stops_the_batch(tmp_path, job, out, workers):
    tasks = text_tasks(tmp_path, a="full", b="full")
    with pytest.raises(TumSamError, match="model is missing"):
        run_batch(replace(job, model=tmp_path / "none"), tasks, out, BatchOptions(workers))
    with pytest.raises(OSError, match="No space"):
        run_batch(job, tasks, out, BatchOptions(workers))
    assert not multiprocessing.active_children()


def test_processes_give_the_same_results_and_start_once_each(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="bad", **{f"c{n}": "x" * n for n in range(12)})
    apart = run_batch(job, tasks, out, BatchOptions(2))
    assert job.noted().count("start") <= 2
    here = run_batch(job, tasks, tmp_path / "here")
    assert (list(apart.results.items()), apart.problems) == (list(here.results.items()), here.problems)


def test_a_killed_worker_costs_one_try_and_no_other_case(tmp_path, job, out):
    batch = run_batch(job, text_tasks(tmp_path, a="die once", b="die", c="x", d="y"), out, BatchOptions(2))
    assert list(batch.results) == ["a", "c", "d"]
    assert "worker died" in batch.problems["b"]
    assert [name for name in job.noted() if name != "start"] == ["a", "a", "b", "b", "c", "d"]
    assert visible(out) == ["a", "batch.csv", "c", "d"]


def test_a_killed_run_leaves_no_workers_and_resumes(tmp_path, job, out):
    tasks = text_tasks(tmp_path, a="one", b="two", c="wait")
    run = run_apart(tmp_path, "abc", workers=2)
    try:
        eventually(lambda: (out / "a").exists() and (out / "b").exists() and "c" in job.noted())
        with pytest.raises(TumSamError, match="Another run"):
            run_batch(job, tasks, out)
        children = psutil.Process(run.pid).children()
    finally:
        run.kill()
        run.wait()

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(ended, children)))
    assert not (out / "c").exists()
    (job.log / "go").touch()
    assert run_batch(job, tasks, out).resumed == 2
    assert [name for name in job.noted() if name != "start"] == ["a", "b", "c", "c"]
    assert visible(out) == ["a", "b", "batch.csv", "c"]


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_workers_that_are_busy(tmp_path, job, out):
    text_tasks(tmp_path, a="wait", b="wait")
    run = run_apart(tmp_path, "ab", workers=2)
    try:
        eventually(lambda: {"a", "b"} <= set(job.noted()))
        run.send_signal(signal.SIGINT)
        assert run.wait(60) != 0
    finally:
        run.kill()
    assert not any(psutil.pid_exists(int(pid)) for _, pid in job.notes())
    assert visible(out) == []


def test_workers_that_die_as_they_start_stop_the_batch(tmp_path):
    text_tasks(tmp_path, a="one", b="two")
    (script := tmp_path / "unguarded.py").write_text(
        script_for("ab", 2)
    )  # each worker imports it, and so runs it again
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "die as they start" in run.stderr


def test_a_case_that_kills_the_only_process_goes_last_next_time(tmp_path, out):
    text_tasks(tmp_path, a="die", b="two")
    for _ in range(2):
        assert run_apart(tmp_path, "ab", workers=1).wait() != 0
    assert (out / "b/copy.txt").read_text() == "two"


def test_what_a_case_leaves_in_a_cycle_is_freed_before_the_next(job, out, tmp_path, monkeypatch):
    alive = weakref.WeakSet()

    def work(self, task, folder, progress):
        def scan():
            return scan

        alive.add(scan)
        return len(alive)

    monkeypatch.setattr(CopyJob, "_copy", work)
    assert run_batch(job, text_tasks(tmp_path, a="", b="", c=""), out).results == {"a": 1, "b": 1, "c": 1}
