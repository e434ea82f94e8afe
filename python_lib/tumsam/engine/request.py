"""A job as one line of JSON, such as {"job": "contour", "scan": "t1.nii.gz", "output": "draft"}."""

import json
import os
from dataclasses import asdict, is_dataclass
from pkgutil import resolve_name
from typing import Any

from tumsam.engine import EngineJob
from tumsam.errors import TumSamError
from tumsam.files.records import WrongValue, from_json

# By name, so that only the packages of the job that is asked for need to be installed.
_JOBS = {
    "contour": "tumsam.contouring.scan:ContourJob",
    "cohort": "tumsam.contouring.scan:CohortJob",
    "prompt": "tumsam.contouring.prompt:PromptJob",
    "targets": "tumsam.treatment.export:TargetJob",
    "follow": "tumsam.followup.run:FollowJob",
    "load": "tumsam.runtime.ahead:LoadJob",
    "read": "tumsam.runtime.ahead:ReadJob",
    "install": "tumsam.engine.install:InstallJob",
    "check": "tumsam.contouring.detector_check:CheckJob",
}


def request_for(job: EngineJob[Any]) -> str:
    assert is_dataclass(job)
    return json.dumps({"job": job.kind, **asdict(job)}, default=os.fspath)


def job_in(request: dict[str, Any]) -> EngineJob[Any]:
    """Build the job that a request describes. A setting that is unknown, or of the wrong type, is refused."""
    settings = dict(request)
    if (kind := str(settings.pop("job"))) not in _JOBS:
        raise TumSamError(f'There is no job "{kind}".', f"Choose from: {', '.join(_JOBS)}.", "bad_request")
    try:
        return from_json(settings, resolve_name(_JOBS[kind]), kind)
    except WrongValue as error:
        raise TumSamError(error.cause, "Correct the request.", "bad_request") from None
