import json
import os
import re
import subprocess
import sys

import pytest

from support.extension import MODULES, ROOT, installed_layout

# Slicer 5.12 bundles none of these, so the modules must not need them.
NOT_BUNDLED = ("torch", "matplotlib", "sklearn", "jinja2", "filelock", "psutil", "safetensors", "huggingface_hub")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return installed_layout(tmp_path_factory.mktemp("build"))


def files_in(folder, base):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(base).as_posix() for path in found if not path.name.startswith((".", "CMakeLists"))}


def test_cmake_installs_exactly_the_files_on_disk(installed):
    expected = files_in(ROOT / "Resources" / "Scripts", ROOT) | {"tumsam/pyproject.toml", "tumsam/LICENSE"}
    for part in (*MODULES, "python_lib"):
        expected |= files_in(ROOT / part, ROOT / part)
    assert files_in(installed, installed) == expected
    assert {path.stem for path in installed.glob("*.py")} == set(MODULES), "Slicer takes each for a module"
    assert sum(path.stat().st_size for path in installed.rglob("*")) < 100e6


def test_the_installed_modules_need_only_what_slicer_bundles(installed, tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys({NOT_BUNDLED}))
import BlindCompareLib.coordinator, BlindCompareLib.logic, BlindCompareLib.reader
import importlib, pathlib
for file in pathlib.Path({str(installed)!r}).glob("TumSamSlicerLib/*/*presenter.py"):
    importlib.import_module(f"TumSamSlicerLib.{{file.parent.name}}.{{file.stem}}")
assert "TumSamSlicerLib.setup.presenter" in sys.modules
import tumsam.phantom, tumsam.study.coordinator.create
from tumsam.runtime.requirements import name_of, requirements
print(tumsam.__file__, *map(name_of, requirements("contouring")), sep="\\n")
"""
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    library, *packages = done.stdout.splitlines()
    assert library.startswith(str(installed))
    assert {"torch", "jinja2"} <= set(packages)


def test_the_index_entry_and_the_pictures_agree_with_cmake():
    cmake = (ROOT / "CMakeLists.txt").read_text(encoding="utf-8")
    name = re.search(r"project\((\w+)", cmake)[1]
    entry = json.loads((ROOT / "Resources" / f"{name}.json").read_bytes())
    repository = re.fullmatch(r"https://github.com/([^/]+/Slicer[^/]+)\.git", entry["scm_url"])[1]
    assert entry["build_dependencies"] == []
    # As the Extensions Index reads them: literally.
    addresses = " ".join(re.findall(r'set\(EXTENSION_(?:ICONURL|SCREENSHOTURLS) "([^"]+)"\)', cmake)).split()
    pictures = [each.removeprefix(f"https://raw.githubusercontent.com/{repository}/main/") for each in addresses]
    assert [(ROOT / each).is_file() for each in pictures] == [True] * 3
