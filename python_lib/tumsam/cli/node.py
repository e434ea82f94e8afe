"""`tumsam node`."""

import argparse
import logging
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "node", "Receive DICOM, contour it and send drafts on, until stopped.", _run)
    parser.add_argument("settings", type=Path, metavar="NODE.toml", help="the node's settings")
    parser.add_argument("--status", action="store_true", help="only show the queue, the failures and what was skipped")
    parser.add_argument("--retry", action="store_true", help="only put what failed back into the queue")


def _run(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.node.service import Node
    from tumsam.node.settings import read_settings
    from tumsam.node.status import retry_failed, status_lines

    settings = read_settings(arguments.settings)
    if arguments.retry:
        retry_failed(settings)
    if arguments.status or arguments.retry:
        console.say("\n".join(status_lines(settings)))
        return
    node = Node(settings, arguments.engine)
    _log_without_names()
    with suppress(KeyboardInterrupt), node.running():
        listens = [f"listens on {settings.address}, port {settings.port}"] if settings.senders else []
        console.say(f"{settings.title} {' and '.join(listens + [f'watches {settings.watch}'] * bool(settings.watch))}.")
        node.work()
    console.say("The node has stopped. It will go on where it left off.")


def _log_without_names() -> None:
    """Log our own codes to standard error, and none of the libraries' warnings and errors, which quote headers."""
    log = logging.getLogger("tumsam")
    (handler := logging.StreamHandler(sys.stderr)).setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    for name in ("pydicom", "pynetdicom"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.showwarning = lambda *_, **__: None
    threading.excepthook = lambda failure: log.error("thread_error=%s", failure.exc_type.__name__)
