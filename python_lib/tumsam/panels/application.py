"""What only the Slicer application has: the Python that it hands its work to, its views, and headless scripts."""

import os
import sys
import traceback
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tumsam.runtime.child import Python, relay

PYTHON_VARIABLE = "TUMSAM_PYTHON"
_PYTHON_SETTING = "TumSam/Python"


def packages_folder() -> Path:
    """The folder of private packages. It lies outside Slicer's own, so that it outlives an update."""
    if chosen := os.environ.get("TUMSAM_PACKAGES"):
        return Path(chosen)
    import qt

    return Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)) / "TumSam" / "packages"


def chosen_executable() -> str:
    """The Python program that the user chose, or an empty string for Slicer's own."""
    import slicer

    return os.environ.get(PYTHON_VARIABLE) or slicer.app.userSettings().value(_PYTHON_SETTING) or ""


def choose_executable(executable: str) -> None:
    import slicer

    os.environ.pop(PYTHON_VARIABLE, None)
    slicer.app.userSettings().setValue(_PYTHON_SETTING, executable)


def chosen_python() -> Python:
    import slicer

    if executable := chosen_executable():
        # Each chosen Python has private packages only if the user installed them for it, so none hides its own.
        folder = packages_folder() / f"for-{zlib.crc32(executable.encode()):08x}"
        return Python(executable, folder, slicer.util.startupEnvironment())
    return Python(sys.executable, packages_folder())


def drop_queued_jumps(views: Iterable[object]) -> None:
    """Keep views where they are. The slider of a new one has queued a jump to offset 0."""
    import qt
    import slicer

    for view in views if (manager := slicer.app.layoutManager()) else ():
        qt.QCoreApplication.removePostedEvents(manager.viewWidget(view).controllerWidget(), qt.QEvent.MetaCall)


def run_headless(*command: str, install: bool = False) -> None:
    """Run a `tumsam` command with the script's arguments, then leave Slicer with the command's exit status."""
    import slicer

    status = 1
    try:
        python = chosen_python()
        arguments = [*command, "--progress", "log", *(each for each in sys.argv[1:] if each != "--")]
        if install:
            arguments, python = [*arguments, "--install-into", str(python.packages)], replace(python, packages=None)
        # On Windows Slicer has no console that a child could inherit, so its output is passed on line by line.
        status = relay(python.command(arguments), python.environment, partial(print, flush=True))
    except OSError as error:
        print(f"tumsam: Cannot start {error.filename}: {error.strerror}. Check {PYTHON_VARIABLE}.", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        slicer.util.exit(status if status >= 0 else 128 - status)  # Slicer would otherwise run on for ever
