import socket
from dataclasses import replace
from pathlib import Path

import pytest

from support.batch_job import CopyJob, text_tasks
from support.generated_cohort import write_cohort
from tumsam.batch import BatchOptions, run_batch
from tumsam.errors import TumSamError

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def address():
    import dask

    with (
        # The scheduler gives up at the first death, on every task that the worker held.
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=100,
            env={"PYTHONPATH": str(Path(__file__).parents[1])},
        ) as cluster,
    ):
        yield cluster.scheduler_address


def test_each_worker_starts_once_and_a_second_run_resumes(tmp_path, address):
    job, options = CopyJob(tmp_path / "log"), BatchOptions(scheduler=address)
    tasks = text_tasks(tmp_path, bad="bad", **{f"c{n}": "x" * n for n in range(10)})
    batch = run_batch(job, tasks, tmp_path / "out", options)
    assert job.noted().count("start") <= 2
    assert len(job.noted()) - job.noted().count("start") == len(tasks)
    here = run_batch(job, tasks, tmp_path / "here")
    assert (list(batch.results.items()), batch.problems) == (list(here.results.items()), here.problems)
    assert run_batch(job, tasks, tmp_path / "out", options).resumed == 10
    with pytest.raises(TumSamError, match="model is missing"):
        run_batch(replace(job, model=tmp_path / "none"), tasks, tmp_path / "other", options)


def test_a_killed_worker_loses_no_other_case(tmp_path, address):
    tasks = text_tasks(tmp_path, a="die once", b="die", **{f"c{n}": "x" for n in range(6)})
    batch = run_batch(CopyJob(tmp_path / "log"), tasks, tmp_path / "out", BatchOptions(scheduler=address))
    assert list(batch.problems) == ["b"]
    assert "worker died" in batch.problems["b"]
    assert (tmp_path / "out/a/copy.txt").read_text() == "die once"


def test_evaluate_gives_the_same_files_here_in_processes_and_on_a_cluster(tmp_path, address, command):
    write_cohort(tmp_path, 4, ("a", "good"))
    arguments = ("evaluate", "--reference", tmp_path / "a", "--candidate", tmp_path / "good", "-o")
    written = []
    for number, where in enumerate((("--workers", 1), ("--workers", 2), ("--scheduler", address))):
        assert command(*arguments, tmp_path / f"out{number}", *where).status == 0
        written.append({path.name: path.read_bytes() for path in (tmp_path / f"out{number}").iterdir()})
    assert written[0] == written[1] == written[2]


def test_an_address_without_a_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tumsam.batch.cluster._CONNECT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        options = BatchOptions(scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(TumSamError, match="Cannot reach a Dask scheduler at tcp"):
            run_batch(CopyJob(tmp_path / "log"), text_tasks(tmp_path, a="x"), tmp_path / "out", options)
