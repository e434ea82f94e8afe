"""CPU time and peak memory of `tumsam evaluate` on 10, 100 and 1,000 generated cases. Linux and macOS.

Usage: python Testing/benchmarks/batch_scaling.py [WORKERS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.generated_cohort import write_cohort

SIZES = (10, 100, 1000)


def measure(folder, cases, workers):
    """CPU seconds of all processes together, and the peak memory of the largest in MB."""
    manifest = folder / f"{cases}.csv"
    rows = (f"p{n},a/p{n:04}.nii.gz,good/p{n:04}.nii.gz\n" for n in range(cases))
    manifest.write_text("case,reference,candidate\n" + "".join(rows))
    command = ["-m", "tumsam", "evaluate", "--manifest", manifest, "-o", folder / f"out{cases}", "--workers", workers]
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_cohort(Path(scratch), max(SIZES), ("a", "good"), shape=(48, 64, 80))
        measured = [measure(folder, cases, sys.argv[1] if len(sys.argv) > 1 else "1") for cases in SIZES]
    for cases, (seconds, memory_mb) in zip(SIZES, measured, strict=True):
        each = f", {1000 * (seconds - measured[0][0]) / (cases - SIZES[0]):.0f} ms a case" if cases > SIZES[0] else ""
        print(f"{cases:5} cases: {seconds:5.1f} s of CPU, {memory_mb:.0f} MB{each}")
    time_ratio, memory_ratio = (large / small for small, large in zip(*measured[1:], strict=True))
    print(f"Ten times the cases: {time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory")
