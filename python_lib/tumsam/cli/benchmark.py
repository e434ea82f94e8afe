"""`tumsam benchmark lung`."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from tumsam.cli.arguments import add_device, label_values, positive_integer, split_name
from tumsam.cli.batch_arguments import report_problems
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_group, filled
from tumsam.cli.train import add_schedule, seed
from tumsam.errors import TumSamError

if TYPE_CHECKING:
    from tumsam.lung.benchmark import Benchmark
    from tumsam.lung.options import SavedPredictions

_REGIMES = ("standard", "few-shot", "box", "click")


def register(commands: Commands) -> None:
    benchmarks = add_group(commands, "benchmark", "Run a published benchmark.", metavar="NAME")
    summary = "Score lung tumour contours on CT by the protocol of Mulero Ayllon et al. (2025)."
    parser = add_command(benchmarks, "lung", summary, _run)
    parser.epilog = "The exit status is 3 if a prediction is missing or failed; it is then scored 0."
    add = parser.add_argument
    add(
        "data", type=Path, metavar="DATA", help="NSCLC-Radiomics or Task06_Lung; or a folder, manifest or scan of yours"
    )
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="repeat the command to resume in it")
    add(
        "--regime",
        type=_regimes,
        action="extend",
        metavar="NAME,...",
        help=f"of {', '.join(_REGIMES)}; none only preprocesses and splits (default: all, or none with predictions)",
    )
    add_device(parser)
    add("--workers", type=positive_integer, default=1, metavar="N", help="processes to preprocess and score in")

    add = parser.add_argument_group("the split, which DIR keeps").add_argument
    add("--split", metavar="FILE|none", help="a split.json, or a CSV with the columns case and set; none tests all")
    add("--seed", type=seed, help="of the split and the trainings (default: 0)")

    add = parser.add_argument_group("another model's saved masks: a folder, or a pattern with {case}").add_argument
    for name, what in (("--predictions", "made from the scan alone"), ("--prompted-predictions", "made from prompts")):
        add(name, action="append", default=[], metavar="[NAME=]PATH", help=f"{what}; repeatable")
    add("--prediction-labels", action="append", default=[], metavar="[NAME=]2", help="their values that are tumour")
    add("--prediction-segment", metavar="NAME", help="their structure that is the tumour, if not GTV-1 or the only one")

    add = parser.add_argument_group("box and click").add_argument
    add("--refiner", metavar="NAME|PATH", help="the model that is prompted (default: as for `tumsam prompt`)")

    training = parser.add_argument_group("standard and few-shot")
    add = training.add_argument
    add("--shots", type=_shots, default=(), metavar="N,...", help="patients to learn from, as 5,25%% (default: 10)")
    add("--preset", choices=("compact", "full"), help="as for `tumsam train detector` (default: compact)")
    add("--train-refiner", nargs="?", const="sam", metavar="BASE", help="also fine-tune SAM, to follow each detector")
    add_schedule(training)

    add = parser.add_argument_group("the reference").add_argument
    add("--masks", type=Path, metavar="PATH", help="for your own data, if they are not beside the scans")
    add("--segment", metavar="NAME", help="the structure that is the tumour; * is a wildcard (default: GTV-1)")
    add("--labels", type=label_values, default=(), metavar="2", help="the values that are tumour, if there are several")


def _run(arguments: argparse.Namespace, console: Console) -> int:
    from tumsam.lung.benchmark import PREPARED, SPLIT_FILE
    from tumsam.lung.options import BenchmarkOptions
    from tumsam.lung.plan import asked_regimes
    from tumsam.lung.structures import Wanted
    from tumsam.report.evaluation import REPORT
    from tumsam.validation.lung import RESULTS, benchmark_to_folder

    test_all, output = arguments.split == "none", arguments.output
    options = filled(
        BenchmarkOptions,
        arguments,
        reference=Wanted(arguments.segment, arguments.labels),
        split=Path(arguments.split) if arguments.split and not test_all else None,
        test_all=test_all,
        regimes=arguments.regime and tuple(name for name in _REGIMES if name in arguments.regime),
        predictions=_predictions(arguments),
        preset=arguments.preset or "compact",
    )
    _check_used(arguments, asked_regimes(options))
    benchmark = benchmark_to_folder(arguments.data, output, options, console.progress, console.say)
    if not benchmark.evaluation:
        console.say(f"The preprocessed cases are in {output / PREPARED}, and the split is {output / SPLIT_FILE}")
        return 0
    console.say("\n".join([*_headlines(benchmark), f"Report: {output / RESULTS / REPORT}"]))
    return report_problems(list(map(str, benchmark.evaluation.problems)), "Each was scored 0.", console)


def _check_used(arguments: argparse.Namespace, regimes: tuple[str, ...]) -> None:
    trained = dict.fromkeys(("preset", "epochs", "steps_per_epoch", "train_refiner"), ("standard", "few-shot"))
    for name, users in (trained | {"shots": ("few-shot",), "refiner": ("box", "click")}).items():
        if getattr(arguments, name) and not set(users) & set(regimes):
            option = f"--{name.replace('_', '-')}"
            raise TumSamError(
                f"{option} is for the {' or '.join(users)} regime. Add that to --regime, or drop {option}."
            )


def _predictions(arguments: argparse.Namespace) -> tuple["SavedPredictions", ...]:
    from tumsam.files.names import name_of_case
    from tumsam.lung.options import SavedPredictions
    from tumsam.lung.structures import Wanted

    try:
        labels = {name.casefold(): label_values(text) for name, text in map(split_name, arguments.prediction_labels)}
    except argparse.ArgumentTypeError as error:
        raise TumSamError(f"--prediction-labels: {error}.") from error
    found = []
    for prompted, texts in ((False, arguments.predictions), (True, arguments.prompted_predictions)):
        for name, text in (("", text) if Path(text).exists() else split_name(text) for text in texts):
            if not text:
                raise TumSamError("Predictions have no path. Write NAME=PATH, with no space round the equals sign.")
            name = name or name_of_case(Path(text.partition("{case}")[0]))
            wanted = Wanted(arguments.prediction_segment, labels.get(name.casefold(), labels.get("", ())))
            found.append(SavedPredictions(name, Path(text).expanduser(), prompted, wanted))
    if unknown := set(labels) - {"", *(saved.name.casefold() for saved in found)}:
        raise TumSamError(f"No predictions are named {min(unknown)!r}. Name them with --predictions NAME=PATH.")
    return tuple(found)


def _headlines(benchmark: "Benchmark") -> list[str]:
    from tumsam.report.numbers import interval

    lines = [f"Means over {len(benchmark.test)} test cases, with 95% intervals."] * (len(benchmark.test) > 1)
    width = max(len(method.predictions.name) for method in benchmark.methods)
    for prompted, heading in ((False, "Automatic"), (True, "Prompted (told where each tumour is)")):
        methods = [method for method in benchmark.methods if method.predictions.prompted == prompted]
        lines += [heading] * bool(methods)
        for method in methods:
            scores = f"Dice {interval(method.dice, 3)}  IoU {interval(method.iou, 3)}"
            missing = f"  {method.missing} missing, scored 0" if method.missing else ""
            prompts = sum(len(case.prompts) for case in benchmark.test)
            refused = f"  {method.refused} of {prompts} prompts refused" if method.predictions.refused else ""
            lines.append(f"  {method.predictions.name:{width}}  {scores}{missing}{refused}")
    return lines


def _regimes(text: str) -> list[str]:
    names = text.casefold().replace(",", " ").split()
    if not names or not set(names) <= {*_REGIMES, "none"}:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list from {', '.join(_REGIMES)} and none")
    return names


def _shots(text: str) -> tuple[str, ...]:
    shots = tuple(text.replace(",", " ").split())
    if not shots or not all(re.fullmatch(r"[0-9]+|[0-9]+(\.[0-9]+)?%", each) for each in shots):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers of patients or shares, such as 5,25%")
    return shots
