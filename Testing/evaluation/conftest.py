import csv
import json

import pytest


@pytest.fixture
def evaluate(command, tmp_path, monkeypatch):
    """Run `tumsam evaluate` in a scratch folder, and read back what it wrote. Drawing is slow, so it is optional."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, report=False):
        with monkeypatch.context() as patch:
            if not report:
                patch.setattr("tumsam.validation.cohort.write_report", lambda *_: None)
            result = command("evaluate", *arguments, "-o", "out", "--overwrite", "--workers", 1)
        out = tmp_path / "out"
        if result.status in (0, 3, 4):
            result.summary = json.loads((out / "summary.json").read_text("utf-8"), parse_constant=pytest.fail)
            result.table = lambda name: list(csv.DictReader((out / name).read_text("utf-8").splitlines()))
            result.html = (out / "report.html").read_text("utf-8") if report else ""
        return result

    return run
