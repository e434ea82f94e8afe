import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.tiny_models import edit_json
from tumsam.models import catalogue


class Publisher:
    """A server on this machine, and a copy of the catalogue whose every URL points at it."""

    def __init__(self, root):
        self.folder, self.requests, self.cut_short = root / "served", [], False
        self.folder.mkdir()
        self.bundled = shutil.copytree(catalogue.BUNDLED, root / "bundled")
        publisher = self

        class Handler(SimpleHTTPRequestHandler):
            def log_message(self, *_):
                publisher.requests.append(self.path)

            def copyfile(self, source, target):
                target.write(source.read(1000 if publisher.cut_short else -1))

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=self.folder))
        for entry in catalogue.published():
            if entry.url:
                self.change(entry.name, url=f"http://127.0.0.1:{self.server.server_port}/{entry.published_file}")

    def change(self, name, **fields):
        edit_json(next(self.bundled.glob(f"*/{name}/model.json")), lambda entry: entry.update(fields))

    def publish(self, name, write, **fields):
        """`write` makes the file, and the catalogue gets its checksum."""
        write(path := self.folder / catalogue.find_published(name).published_file)
        self.change(name, checksum=f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}", **fields)
        return path


@pytest.fixture
def publisher(tmp_path_factory, monkeypatch):
    publisher = Publisher(tmp_path_factory.mktemp("publisher"))
    monkeypatch.setattr(catalogue, "BUNDLED", publisher.bundled)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=publisher.server.serve_forever, args=(0.01,), daemon=True).start()
    yield publisher
    publisher.server.shutdown()
    publisher.server.server_close()
