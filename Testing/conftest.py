import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tumsam.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TUMSAM_DATA")
    if not folder:
        pytest.skip("needs real scans: set TUMSAM_DATA to the folder that holds them")
    return Path(folder).resolve()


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
