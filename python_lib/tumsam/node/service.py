"""The running node: one thread for the engine's work, one for each destination, and one for a watched folder."""

import gc
import logging
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.files.staging import held
from tumsam.node import sending
from tumsam.node.ahead import work_ahead
from tumsam.node.drafting import make_draft, make_targets, options_of
from tumsam.node.filing import file_study
from tumsam.node.folder import NodeFolder
from tumsam.node.following import follow, follow_reviews
from tumsam.node.inbox import Inbox
from tumsam.node.listening import listening
from tumsam.node.planning import replan
from tumsam.node.retention import DAY_SECONDS, delete_expired, shown_since
from tumsam.node.settings import Destination, NodeSettings
from tumsam.node.state import Job, reason_of
from tumsam.node.watching import watcher
from tumsam.segmentation.choice import choose_models
from tumsam.segmentation.pipeline import Segmenter
from tumsam.treatment import TargetOptions

_STEPS = {"draft": make_draft, "targets": make_targets, "follow": follow}  # the most urgent first
_NOTHING_TO_DO = ("no_lesion", "all_treated", "first_visit")
_FOR_A_PERSON = ("open_query", "wrong_frame", "all_treated")  # their remedies are settings that a node lacks
_LOOK_SECONDS, _LONGEST_PAUSE_SECONDS, _TIDY_SECONDS = 0.1, 30, 3600
_log = logging.getLogger(__name__)


class Node:
    """Only keys and codes are logged, since any message may hold a sender's text."""

    def __init__(self, settings: NodeSettings, engine: Engine) -> None:
        self.settings, self.engine, self.folder = settings, engine, NodeFolder(settings.folder)
        self.stopping, self._state = threading.Event(), self.folder.state
        self._due, self._pauses = dict[str, float](), dict[str, float]()
        TargetOptions(margin_mm=settings.margin_mm)  # refuses a wrong margin
        self._models = choose_models(options_of(settings), detect=True)
        if settings.watch and not settings.watch.is_dir():
            raise TumSamError(f"{settings.watch} is not a folder.", "Create it, or change 'watch'.")

    @contextmanager
    def running(self) -> Iterator[int]:
        """Receive and send, and give the port. The caller's thread does the work, by `work`."""
        settings, folder = self.settings, self.folder
        folder.path.mkdir(0o770, parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(held(folder.path, f"Another node is running on {folder.path}. Stop it first."))
            folder.prepare([each.title for each in settings.destinations], settings.margin_mm)
            self._inbox = Inbox(folder, settings)
            port = stack.enter_context(listening(settings, self._inbox, self._refused)) if settings.senders else 0
            loops: list[tuple[str, Callable[[], None], float]]
            loops = [(f"to_{each.title}", partial(self._send, each), _LOOK_SECONDS) for each in settings.destinations]
            if settings.watch:
                look = watcher(settings.watch, settings.max_image_mb, self._inbox, self._state)
                loops.append(("watch", look, min(settings.quiet_seconds / 3, 5)))
            for loop in loops:
                (thread := threading.Thread(target=self._repeat, args=loop, daemon=True)).start()
                stack.callback(thread.join, 5)
            stack.callback(self.stopping.set)
            yield port

    def work(self) -> None:
        """Load the models, and work until `stopping` is set."""
        Segmenter(options_of(self.settings), self.engine).load(self._models)
        gc.freeze()  # each search for cycles would go through the libraries' objects, and stop every thread meanwhile
        self._repeat("work", self.step, _LOOK_SECONDS)

    def _repeat(self, name: str, step: Callable[[], object], pause_seconds: float) -> None:
        while not self.stopping.wait(pause_seconds):
            self._outliving(name, step)

    def step(self) -> None:
        """Delete what has expired, file what is complete, and do the most urgent job."""
        # A kill or a full disk may have come between a job and what follows from it.
        for (patient,) in self._state.read("SELECT patient FROM unplanned"):
            self._outliving(patient, partial(replan, patient, self.folder))
        if self._once_in("reviews", self.settings.quiet_seconds):
            self._outliving("following", partial(follow_reviews, self.folder, shown_since(self.settings)))
        if self._once_in("retention", min(_TIDY_SECONDS, max(self.settings.keep_days * DAY_SECONDS / 10, 1))):
            self._outliving("deleting", partial(delete_expired, self.folder, self.settings))
        for study in self._inbox.complete_studies():
            self._outliving(study.name, partial(file_study, study, self.folder, self.settings.rules))
        waiting = self._state.jobs("state = 'waiting' AND kind IN ('draft', 'targets', 'follow')")
        for job in sorted(waiting, key=lambda job: list(_STEPS).index(job.kind)):
            if self._is_due(job.name) and not self._is_receiving(job):
                self._state.write("REPLACE INTO unplanned VALUES (?)", job.patient)
                with self._ending(job), self._state.trying(job.name):
                    _STEPS[job.kind](job, self.folder, self.settings, self.engine)
                replan(job.patient, self.folder)
                gc.collect()  # or a scan's arrays could outlive many later scans
                return
        if pausing := self._inbox.pausing_study():
            work_ahead(pausing, self.folder, self.settings, self.engine)
        elif not waiting and not any(self.folder.arriving.glob("*/")):
            shutil.rmtree(self.folder.ahead, ignore_errors=True)

    def _send(self, to: Destination) -> None:
        for job, title, source in sending.parcels_in(self.folder) if self._is_due(f"link_{to.title}") else ():
            if title != to.title or self.stopping.is_set():
                continue
            if job.state == "done" or (job.state == "failed" and job.at < shown_since(self.settings)):
                sending.drop_parcel(job, self.folder)
            elif source and source.state == "replaced":
                self._state.forget("send", job.name)
                sending.drop_parcel(job, self.folder)
            elif job.state == "waiting" and self._may_go(source):
                with self._ending(job._replace(message=f"It is stored at {title}."), f"link_{title}"):
                    sending.deliver(job, to, self.folder, self.settings, partial(self._may_go, source))
                if not self._is_due(f"link_{title}"):
                    return

    def _may_go(self, source: Job | None) -> bool:
        """Tell whether what a job has made still stands. The order matters: images are filed before they are gone."""
        if source and not self._is_receiving(source):
            return bool(self._state.jobs("kind = ? AND name = ? AND state = 'done'", source.kind, source.name))
        return not source

    def _is_receiving(self, job: Job) -> bool:
        """Tell whether more images of a job's studies are on their way, which may make it wrong."""
        scans = self._state.received("name IN (?, ?)", job.scan, job.ct)
        return any(self._inbox.is_receiving(each.identity.study) for each in scans)

    @contextmanager
    def _ending(self, job: Job, pause_of: str = "") -> Iterator[None]:
        """Record how a job ends. A full disk and a destination that is down leave it waiting.

        Its time is that of its start, since it has not seen a review that was saved after that.
        """
        ended = job.ended("done", message=job.message * (job.kind == "send"))
        try:
            yield
            self._pauses.pop(pause_of or job.name, None)
        except Exception as error:
            if (why := reason_of(error)).code in _FOR_A_PERSON:
                why = TumSamError(why.cause, "Make the targets from Slicer's Worklist.", why.code)
            if why.code in ("disk_full", sending.NOT_NOW):
                self._pause(pause_of or job.name)
                ended = job
            else:
                ended = ended._replace(state="skipped" if why.code in _NOTHING_TO_DO else "failed")
            ended = ended._replace(code=why.code, message=str(why))
        self._state.put(ended)
        _log.info("%s=%s state=%s code=%s", job.kind, job.name, ended.state, ended.code)

    def _outliving(self, name: str, step: Callable[[], object]) -> None:
        """Do one part of the work. If it fails, show that, and pause that part alone."""
        if not self._is_due(name):
            return
        try:
            step()
            if self._pauses.pop(name, None):
                self._state.forget("refusal", name)
        except Exception as error:
            self._pause(name)
            self._refused((why := reason_of(error)).code, f"{why} The node goes on trying.", name)

    def _refused(self, code: str, message: str, name: str = "") -> None:
        if self._once_in(f"refusal_{code}", 1):  # so that a flood fills neither log nor disk
            _log.warning("refusal=%s code=%s", name or code, code)
            with suppress(TumSamError):  # on a full disk, the log must do
                self._state.put(Job("refusal", name or code).ended("failed", code, message))

    def _pause(self, name: str) -> None:
        self._pauses[name] = min(2 * self._pauses.get(name, 0.5), _LONGEST_PAUSE_SECONDS)
        self._due[name] = time.monotonic() + self._pauses[name]

    def _once_in(self, name: str, seconds: float) -> bool:
        if is_due := self._is_due(name):
            self._due[name] = time.monotonic() + seconds
        return is_due

    def _is_due(self, name: str) -> bool:
        return self._due.get(name, -math.inf) <= time.monotonic()
