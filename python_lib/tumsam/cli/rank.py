"""`tumsam rank`: the pairwise analysis of a table of comparisons."""

import argparse
from pathlib import Path

from tumsam.cli.arguments import add_output, positive_integer
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, filled


def register(commands: Commands) -> None:
    parser = add_command(commands, "rank", "Rank sources from a table of pairwise comparisons.", _run)
    parser.add_argument(
        "table",
        type=Path,
        metavar="COMPARISONS.csv",
        help="columns winner and loser; optionally patient, reader, lesion, winner_side, tie, repeat and count",
    )
    add_output(parser)
    add_ranking_arguments(parser)


def add_ranking_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--under-test",
        default="",
        metavar="SOURCE",
        help="the source that the report is about (default: the study's, or the first-ranked)",
    )
    group = parser.add_argument_group("Bradley-Terry model")
    group.add_argument(
        "--model",
        choices=("standard", "published"),
        default="standard",
        help="published: a reproduction of the TUM-SAM paper's coding, which understates preferences",
    )
    group.add_argument("--ridge", type=float, default=0.1, metavar="L", help="ridge penalty (default: %(default)s)")
    group.add_argument(
        "--resamples",
        type=positive_integer,
        default=2000,
        metavar="N",
        help="bootstrap resamples of patients (default: %(default)s)",
    )


def _run(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.report.study import report_table
    from tumsam.stats import RankingOptions

    table, output, options = arguments.table, arguments.output, filled(RankingOptions, arguments)
    console.say(report_table(table, output, options, arguments.overwrite, console.progress, arguments.under_test))
