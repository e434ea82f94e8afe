"""CPU time and peak memory from creation to report, at the papers' sizes and at ten times those.

The images are small and generated, so that the study's own bookkeeping shows. Every trial is loaded and answered
through `open_reading`. Each size runs in a process of its own. Needs Linux or macOS.

Usage: python Testing/benchmarks/study_scale.py
"""

import resource
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from tumsam import open_reading
from tumsam.report.study import report_study

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.simulated_studies import SOURCES, make_study, write_cases


def measure(design, times):
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        if design == "pairwise":
            write_cases(folder, 20 * times, lesions=4)
            options = {}
        else:
            options = {"sources": SOURCES[:3], "ending": ".png"}
            write_cases(folder, 500 * times, lesions=1, **options)
            options["readers"] = {"validator": ""}
        marks = [time.process_time()]
        study, key = make_study(folder, design=design, **options)
        marks.append(time.process_time())
        for bundle in (study / "readers").iterdir():
            reading = open_reading(bundle)
            while trial := reading.next_trial():
                reading.answer(trial, str(random.choice(reading.task.choices)))
        marks.append(time.process_time())
        report_study(study, folder / "result")
        marks.append(time.process_time())
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return sum(len(one.views) for one in key.assignments), np.array([*np.diff(marks), peak_mb])


if __name__ == "__main__":
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for design in ("pairwise", "rating"):
            results = [pool.apply(measure, (design, times)) for times in (1, 10)]
            for trials, (create, read, analyse, peak_mb) in results:
                print(
                    f"{design}, {trials:,} trials: create {create:.1f} s, read {read:.1f} s, analyse {analyse:.1f} s, "
                    f"peak {peak_mb:.0f} MB"
                )
            print(
                "  ten times the work costs", ", ".join(f"{x:.1f}" for x in results[1][1] / results[0][1]), flush=True
            )
