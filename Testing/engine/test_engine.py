import io
import json
import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.scans import voxels, write_series
from support.small_brain import small_brain
from tumsam.batch import BatchOptions
from tumsam.contouring.detector_check import CheckJob
from tumsam.contouring.folder import ResultFiles
from tumsam.contouring.prompt import PromptJob
from tumsam.contouring.scan import CohortJob, ContourJob, ContourSettings
from tumsam.engine import Engine, EngineJob
from tumsam.engine.install import InstallJob
from tumsam.engine.request import job_in, request_for
from tumsam.errors import TumSamError
from tumsam.followup.record import Run
from tumsam.followup.run import FollowJob
from tumsam.imaging import image_like, write_image
from tumsam.networks import guide
from tumsam.prompting.request import LesionPrompt, PromptOptions
from tumsam.segmentation.choice import SegmentOptions
from tumsam.treatment import TargetJob, TargetOptions

A, B = Path("Émile's scan"), Path("out")
CLICK = LesionPrompt(inside=[(19, 46, 21)])
OPTIONS = SegmentOptions(refiner="none", mode="crops", strip="never", min_diameter_mm=2, detector_labels=(1, 3))


@pytest.mark.parametrize(
    "job",
    [
        ContourJob(A, B, ContourSettings(options=OPTIONS, series="5", export=("seg",)), A, overwrite=True),
        CohortJob(A, B, batch=BatchOptions(workers=2)),
        PromptJob(A, B, LesionPrompt(box=np.arange(6), outside=[(1, 2, 3)]), PromptOptions(window=(-1.5, 2))),
        FollowJob(A, B, OPTIONS, segments=("GTV*",), labels=(1,)),
        TargetJob(A, A, B, TargetOptions(segments=("GTV",), labels=(1,), ct=A, margin_mm=1)),
        InstallJob("aurora", A),
        CheckJob(OPTIONS),
    ],
    ids=lambda job: job.kind,
)
def test_a_job_arrives_as_it_was_sent(job):
    assert job_in(json.loads(request_for(job))) == job


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"job": "contours"}, 'no job "contours"'),
        ({"overwrite": "no"}, 'contour.overwrite cannot be "no"'),
        ({"scan": None}, "contour.scan cannot be null"),
        ({"settings": {"options": {"strip": "Never"}}}, '"Never" is no way to strip'),
        ({"settings": {"options": {"mode": "slices"}}}, "contour.settings.options.mode cannot be"),
        ({"settings": {"export": "seg"}}, "export cannot be"),
        ({"settings": {"mask_labels": [True]}}, "mask_labels cannot be true"),
        ({"insist": True}, "contour.insist is no setting"),
        ({"kind": "prompt"}, "contour.kind is no setting"),
        ({"job": "prompt"}, "lacks prompt"),
    ],
)
def test_a_wrong_request_is_refused_by_name(more, words):
    with pytest.raises(TumSamError, match=words) as refusal:
        job_in({"job": "contour", "scan": "a", "output": "b", **more})
    assert refusal.value.code == "bad_request"


def test_a_stored_follow_up_gives_its_job():
    arguments = ["--strip=never", "--segment=GTV=1", "--segment=Met*", "--refiner=none", "--labels=1,3", "--insist"]
    options = SegmentOptions(strip="never", refiner="none", insist=True)
    assert FollowJob.again(Run(A, arguments), B) == FollowJob(A, B, options, ("GTV=1", "Met*"), (1, 3))
    assert FollowJob.again(Run(A, []), B) == FollowJob(A, B)


def test_serve_runs_jobs_and_gives_their_notes_and_the_codes_of_their_errors(command, tmp_path, monkeypatch):
    scan = small_brain()[0]
    scan = image_like(voxels(scan).astype(np.int16), scan)
    dicom = write_series(scan, tmp_path / "Smith", PatientID="ID4711", PatientName="Smith^Ann", EchoTime=100)
    prompt = PromptJob(dicom, tmp_path / "Smith out", CLICK, PromptOptions(quick=True), ResultFiles(cropped=True))
    lines = [request_for(ContourJob(dicom, tmp_path / "out")), '{"job": 1}', request_for(prompt), request_for(prompt)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    monkeypatch.setenv("TUMSAM_LOG", str(tmp_path / "log"))
    events = [json.loads(line) for line in command("serve").out.splitlines()]

    def all_of(kind, key):
        return [event[key] for event in events if event["event"] == kind]

    assert all_of("finished", "status") == [1, 2, 0, 1]
    assert all_of("error", "code") == ["other_sequence", "bad_request", "exists"]
    assert f"{all_of('error', 'cause')[0]} {all_of('error', 'remedy')[0]}" == all_of("error", "plain")[0]
    (notes,) = all_of("result", "notes")
    assert (notes[0]["code"], notes[0]["question"], notes[-1]["code"]) == ("other_sequence", "", "models")
    log = (tmp_path / "log").read_text()
    for words in ("job=contour started", 'stage="Reading the scan"', "code=other_sequence", "outcome=done"):
        assert words in log
    assert ("Smith" in log, "ID4711" in log, log.count("started")) == (False, False, 3)
    assert not logging.getLogger("tumsam").handlers


def test_the_log_holds_neither_a_date_nor_the_words_of_an_unexpected_error(caplog):
    class Failing(EngineJob):
        kind = "failing"

        def perform(self, engine, progress):
            progress("Registering 2024-01-31")
            raise KeyError("Smith")

    with caplog.at_level(logging.INFO), pytest.raises(KeyError):
        Engine().run(Failing())
    assert caplog.messages[1].endswith('stage="Registering"')
    assert caplog.messages[2].endswith("outcome=failed code=unexpected error=KeyError")


def test_a_log_that_cannot_be_written_is_one_message(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TUMSAM_LOG", str(tmp_path / "no folder" / "log"))
    done = command("models", "list")
    assert (done.status, "Check the path" in done.err) == (1, True)


def test_two_engines_at_work_together_keep_their_own_models_and_scans(tmp_path, monkeypatch):
    loads, load = [], guide.load_guide
    monkeypatch.setattr(guide, "load_guide", lambda entry: loads.append(1) or load(entry))
    for seed in (0, 1):
        write_image(small_brain(seed=seed)[0], tmp_path / f"{seed}.nrrd")

    def clicks(seed):
        engine, options = Engine(), PromptOptions(quick=True, full_precision=bool(seed))
        job = PromptJob(
            tmp_path / f"{seed}.nrrd", tmp_path / str(seed), CLICK, options, ResultFiles(cropped=True), True
        )
        return [
            (result.found.lesions[0].confidence, result.provenance.precision) for result in map(engine.run, [job] * 3)
        ]

    alone = list(map(clicks, (0, 1)))
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(clicks, (0, 1))) == alone
    assert (len(set(alone[0] + alone[1])), len(loads)) == (2, 4)


def test_an_engine_goes_to_a_worker_without_its_models():
    engine = Engine()
    store = engine.models("cpu")
    assert engine.models("cpu") is store is not pickle.loads(pickle.dumps(engine)).models("cpu")
