import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("TumSamSlicer", "BlindCompare")


def installed_layout(folder):
    """The folder of modules that users get, as the project's CMake files make it."""
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    macros = Path(__file__).parent / "slicer_cmake"
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, f"-DSlicer_DIR={macros}"], check=True)
    return folder / "lib" / "Slicer" / "qt-scripted-modules"
