"""Tests in the real application, which SLICER_EXECUTABLE names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.extension import MODULES, ROOT


@pytest.fixture
def application(tmp_path):
    """Run a script in Slicer, with settings of its own and with this Python for the heavy work."""
    executable = os.environ.get("SLICER_EXECUTABLE")
    if not executable:
        pytest.skip("needs the 3D Slicer application: set SLICER_EXECUTABLE to its path")
    display = []
    if sys.platform == "linux" and shutil.which("xvfb-run"):
        display = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x1000x24"]
    environment = {"TUMSAM_PYTHON": sys.executable, **os.environ, "XDG_CONFIG_HOME": str(tmp_path / "settings")}
    environment.pop("PYTHONPATH", None)  # a checkout there would hide the installed library

    def run(script, *arguments, window=True, modules=tuple(ROOT / name for name in MODULES)):
        script = Path(__file__).parent / "scripts" / script
        command = [*display, executable, "--no-splash", "--ignore-slicerrc"]
        command += ["--testing"] if window else ["--no-main-window"]
        command += ["--additional-module-paths", *modules] if modules else []
        command += ["--python-script", script, *(["--", *arguments] if arguments else [])]
        done = subprocess.run(
            list(map(str, command)),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=1800,
        )
        print(done.stdout)
        return done

    return run
