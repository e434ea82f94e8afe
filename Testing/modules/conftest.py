"""A real MRML scene from the slicer-core wheel, and real renderers. There is no Qt here, and no imitation of it."""

import atexit
import os
import shutil
import subprocess
import sys

import pytest

from support.mrml import application_logic, presenter_on_bright_blocks
from support.rendering import Rendered
from tumsam.runtime.jobs import Worker


@pytest.fixture
def application():
    with application_logic() as application:
        yield application


@pytest.fixture
def scene(application):
    return application.GetMRMLScene()


@pytest.fixture(scope="session")
def worker():
    worker = Worker()
    yield worker
    worker.stop()


@pytest.fixture
def presenter(scene, worker):
    return presenter_on_bright_blocks(scene, worker, ask=pytest.fail)


@pytest.fixture
def workspace(presenter):
    return presenter.workspace


@pytest.fixture(scope="session")
def screen():
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        if not shutil.which("Xvfb"):
            pytest.skip("needs a display or Xvfb")
        server = subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True)
        atexit.register(server.terminate)  # X ends a client whose server goes first
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"


@pytest.fixture
def render(screen, application):
    views = {}

    def pixels(node_id):
        if node_id not in views:
            views[node_id] = Rendered(application, application.GetMRMLScene().GetNodeByID(node_id))
        return views[node_id].pixels()

    yield pixels
    for view in views.values():
        view.close()
