"""Everything that needs a CUDA card: its tests, then the warm time and peak memory for one patient.

python Testing/benchmarks/gpu_speed.py [SCAN]

Without a scan it takes the generated head. The process may use no more of the card than a 6 GB one has free.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from tumsam.contouring.scan import ContourJob, ContourSettings
from tumsam.engine import Engine
from tumsam.imaging import write_image
from tumsam.phantom import generate_head
from tumsam.segmentation.result import SegmentOptions

FREE_BYTES, TARGET_SECONDS, RUNS = 5e9, 2, 5  # the display and CUDA itself take the sixth gigabyte


def main(scan=None):
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA card. `tumsam doctor` says why."
    status = subprocess.call(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "segmentation/test_gpu.py"]
    )
    torch.cuda.set_per_process_memory_fraction(min(FREE_BYTES / torch.cuda.mem_get_info()[1], 1.0))
    with tempfile.TemporaryDirectory() as name:
        result = Path(name, "result")
        if scan is None:
            write_image(generate_head()[0], scan := Path(name, "head.nii.gz"))
        for mode in ("crops", "whole-slice"):
            settings, engine, seconds = ContourSettings(options=SegmentOptions(device="cuda", mode=mode)), Engine(), []
            torch.cuda.reset_peak_memory_stats()
            for _ in range(1 + RUNS):
                started = time.perf_counter()
                engine.run(ContourJob(Path(scan), result, settings, overwrite=True))
                seconds.append(time.perf_counter() - started)
            run, warm = json.loads((result / "run.json").read_text()), statistics.median(seconds[1:])
            print(f"{run['device']}, {run['precision']}, {mode}: {seconds[0]:.1f} s for the first run")
            print(f"  Warm, from file to files: {warm:.2f} s, which is {warm / TARGET_SECONDS:.2f} of the target")
            print(f"  Peak memory on the card: {torch.cuda.max_memory_reserved() / 1e9:.2f} GB")
            print(" ", run["seconds"], *run["notes"])
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
