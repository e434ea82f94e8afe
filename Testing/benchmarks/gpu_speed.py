"""Everything that needs a CUDA card: its tests, then the warm time and peak memory for one patient.

python Testing/benchmarks/gpu_speed.py [--no-tests] [SCAN ...]

An engine keeps its last scan and that scan's brain, and the card keeps its plans for arrays of each size. So every
generated head is a new one of another size, and the given scans take turns with those heads. The process may use no
more of the card than a 6 GB one has free.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from tumsam.contouring.scan import ContourJob, ContourSettings
from tumsam.engine import Engine
from tumsam.imaging import write_image
from tumsam.phantom import generate_head
from tumsam.segmentation.result import SegmentOptions

FREE_BYTES, TARGET_SECONDS, RUNS = 5e9, 0.5, 5  # the display and CUDA itself take the sixth gigabyte


def write_head(seed, folder):
    head, _ = generate_head(seed)
    head.SetSpacing(np.multiply(head.GetSpacing(), np.random.default_rng(seed).uniform(0.93, 1.07, 3)).tolist())
    write_image(head, path := folder / f"head{seed}.nii.gz")
    return path


def contour(engine, scan, output, device, mode=None):
    """Give the seconds from file to files, and the run's record."""
    started = time.perf_counter()
    engine.run(ContourJob(scan, output, ContourSettings(options=SegmentOptions(device=device, mode=mode))))
    return time.perf_counter() - started, json.loads((output / "run.json").read_text())


def report(name, runs):
    seconds, records = zip(*runs, strict=True)
    warm = statistics.median(seconds)
    stages = {key: statistics.median(each["seconds"].get(key, 0) for each in records) for key in records[0]["seconds"]}
    print(f"{name}: a median of {warm:.2f} s from file to files, which is {warm / TARGET_SECONDS:.2f} of the target")
    print("  Each run, with its lesions:", *(f"{took:.2f} s ({record['lesions']})" for took, record in runs))
    print(" ", stages, *records[-1]["notes"], flush=True)


def measure(scans, folder, device):
    engine, outputs = Engine(), (folder / f"result{number}" for number in range(1000))
    first, *heads = (write_head(seed, folder) for seed in range(1 + RUNS))
    seconds, record = contour(engine, first, next(outputs), device)
    print(
        f"{record['device']}, {record['precision']}, {torch.get_num_threads()} threads: {seconds:.1f} s for the first"
    )
    rounds = [[contour(engine, scan, next(outputs), device) for scan in (head, *scans)] for head in heads]
    for name, runs in zip(["Generated heads", *scans], zip(*rounds, strict=True), strict=True):
        report(name, runs)
    if device == "cuda":
        print(f"Peak memory on the card: {torch.cuda.max_memory_reserved() / 1e9:.2f} GB")
        whole = [contour(engine, head, next(outputs), device, "whole-slice") for head in (first, *heads[:3])]
        report("Generated heads, with --mode whole-slice", whole[1:])
        print(f"Peak memory on the card: {torch.cuda.max_memory_reserved() / 1e9:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="*")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="cpu times the same runs without it")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        return "PyTorch finds no CUDA card. `tumsam doctor` says why."
    tests = Path(__file__).parents[1] / "segmentation/test_gpu.py"
    status = 0 if options.no_tests else subprocess.call([sys.executable, "-m", "pytest", "-q", tests])
    if options.device == "cuda":
        torch.cuda.set_per_process_memory_fraction(min(FREE_BYTES / torch.cuda.mem_get_info()[1], 1.0))
    with tempfile.TemporaryDirectory() as name:
        measure(options.scans, Path(name), options.device)
    return status


if __name__ == "__main__":
    sys.exit(main())
