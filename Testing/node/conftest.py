from contextlib import ExitStack
from socketserver import BaseServer

import pytest

from support.hospital import Planning, ward_of, write_settings
from support.stand_ins import standing_in


@pytest.fixture(autouse=True)
def _servers_that_stop_at_once(monkeypatch):
    """A server looks only twice a second whether it is to stop, and these tests stop some hundreds."""
    monkeypatch.setattr(BaseServer.serve_forever, "__defaults__", (0.02,))


@pytest.fixture
def planning():
    (destination := Planning()).start()
    yield destination
    destination.stop()


@pytest.fixture
def start(tmp_path, planning):
    """Start a node with some settings, and with a threshold in place of the networks. An earlier one is stopped."""
    with standing_in(), ExitStack() as stack:

        def started(**settings):
            stack.close()
            return stack.enter_context(ward_of(write_settings(tmp_path, planning.port, **settings)))

        started.stop = stack.close
        yield started
