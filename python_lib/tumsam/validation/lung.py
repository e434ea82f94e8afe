"""Run the lung benchmark into a folder of results."""

from collections.abc import Callable
from pathlib import Path

from tumsam.files.output import check_replaceable, fresh_folder
from tumsam.lung.benchmark import Benchmark, run_benchmark
from tumsam.lung.options import BenchmarkOptions
from tumsam.progress import Progress, silent
from tumsam.report.lung import BENCHMARK_FILES, write_benchmark

RESULTS = "results"


def benchmark_to_folder(
    source: Path,
    output: Path,
    options: BenchmarkOptions | None = None,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda message: None,
) -> Benchmark:
    """Run the lung benchmark and write its report. Earlier results are replaced; models and predictions stay."""
    check_replaceable(output / RESULTS, True, BENCHMARK_FILES)
    benchmark = run_benchmark(source, output, options, progress, say)
    if benchmark.evaluation:
        with fresh_folder(output / RESULTS, overwrite=True, owned=BENCHMARK_FILES) as folder:
            write_benchmark(benchmark, benchmark.evaluation, folder, progress)
    return benchmark
