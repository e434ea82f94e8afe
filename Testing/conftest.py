import gc
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from support.downloads import weights_or_skip
from tumsam.cli import main

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ.setdefault("OMP_NUM_THREADS", "1")

gc.set_threshold(100_000)  # as the command sets it

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TUMSAM_DATA")
    if not folder:
        pytest.skip("needs real scans: set TUMSAM_DATA to the folder that holds them")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def sam_weights():
    """SAM's published weights, which are downloaded on first use."""
    return weights_or_skip("sam")


@pytest.fixture(scope="session", autouse=True)
def _no_histories_of_the_user(tmp_path_factory):
    """For the fixtures that several tests share."""
    os.environ["TUMSAM_HISTORIES"] = str(tmp_path_factory.mktemp("histories"))


@pytest.fixture(scope="module", autouse=True)
def _short_searches_for_cycles():
    """The libraries hold a million objects. The node, pynetdicom and Hypothesis would search them again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def users_folders(tmp_path_factory):
    """These lie apart, since pytest lists all its own folders each time that it makes one."""
    return tmp_path_factory.mktemp("users")


@pytest.fixture(autouse=True)
def _own_folders(users_folders, monkeypatch):
    for variable in ("TUMSAM_HISTORIES", "TUMSAM_MODELS"):
        monkeypatch.setenv(variable, tempfile.mkdtemp(dir=users_folders))


@pytest.fixture
def command(capfd):
    """Run `tumsam` in this process, and give its exit status and all that it printed."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
