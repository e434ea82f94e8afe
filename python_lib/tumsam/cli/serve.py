"""`tumsam serve`: run one command or job after another in this process, so that models stay loaded."""

import argparse
import gc
import json
import sys
from dataclasses import asdict

from tumsam.cli.batch_arguments import report_problems
from tumsam.cli.console import Console, explain
from tumsam.cli.declaring import Commands
from tumsam.errors import TumSamError


def register(commands: Commands) -> None:
    summary = "Run commands and jobs that arrive on standard input as lines of JSON, keeping models loaded."
    commands.add_parser("serve", help=summary, description=summary).set_defaults(run=_run, progress="json")


def _run(arguments: argparse.Namespace, console: Console) -> int:
    from tumsam.cli.main import INTERRUPTED, build_parser, execute

    parser = build_parser()
    console.event("ready")
    for line in filter(bytes.strip, sys.stdin.buffer):
        try:
            options = _parsed(line, parser)
        except SystemExit as stop:  # argparse has printed why
            status = int(stop.code or 0)
        except Exception as error:
            console.fail(explain(error))
            status = 2
        else:
            status = execute(options, arguments.engine)
        console.event("finished", status=status)
        gc.collect(1)  # or a scan's arrays could outlive many later scans
        if status == INTERRUPTED:
            return status
    return 0


def _parsed(line: bytes, parser: argparse.ArgumentParser) -> argparse.Namespace:
    from tumsam.engine.request import job_in

    try:
        request = json.loads(line)
    except ValueError:
        request = None
    match request:
        case {"arguments": [*arguments]}:
            return parser.parse_args(list(map(str, arguments)))
        case {"job": _}:
            return argparse.Namespace(run=_run_job, job=job_in(request), progress="json", flags=())
    raise TumSamError('A request is one line of JSON, such as {"arguments": ["models", "list"]}.', code="bad_request")


def _run_job(arguments: argparse.Namespace, console: Console) -> int:
    message, notes, problems = arguments.job.outcome(arguments.engine.run(arguments.job, console.progress))
    console.event("result", message=message, notes=list(map(asdict, notes)))
    return report_problems(problems, "They are listed in the result's batch.csv.", console)
