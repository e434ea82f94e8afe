"""`tumsam follow`."""

import argparse
from pathlib import Path

from tumsam.cli.arguments import add_aligned, add_device, add_output, add_strip, label_values
from tumsam.cli.batch_arguments import add_batch_arguments, batch_options, finish_batch
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_repeatable, filled


def register(commands: Commands) -> None:
    parser = add_command(commands, "follow", "Follow lesions from visit to visit, and assess them by RANO-BM.", _run)
    parser.add_argument("table", type=Path, metavar="VISITS.csv", help="a table with patient, date, scan and mask")
    add_output(parser, what="folder to create, or to add visits to")
    given = parser.add_argument_group("visits with a mask")
    add_repeatable(given, "--segment", "NAME", "which segments are lesions; * is a wildcard")
    given.add_argument("--labels", type=label_values, default=(), metavar="1,3", help="which values are lesions")
    add_aligned(parser)
    models = parser.add_argument_group("visits without a mask (see `tumsam segment`)")
    for kind in ("detector", "refiner", "stripper"):
        models.add_argument(f"--{kind}", metavar="NAME|PATH")
    models.add_argument("--insist", action="store_true", help="detect though the header shows an unsuitable scan")
    add_strip(parser)
    add_device(parser)
    add_batch_arguments(parser)


def _run(arguments: argparse.Namespace, console: Console) -> int:
    from tumsam.followup.run import FollowJob
    from tumsam.followup.terms import CAUTIONS
    from tumsam.segmentation.choice import SegmentOptions

    options, batch = filled(SegmentOptions, arguments), batch_options(arguments)
    job = filled(FollowJob, arguments, options=options, segments=tuple(arguments.segment), batch=batch)
    result = arguments.engine.run(job, console.progress)
    status = 0
    if len(result.courses) > 1 or result.batch.problems:
        status = finish_batch(result.batch, console)
    else:
        for visit in result.courses[0].visits:
            console.say(visit.headline())
            shown = [each for each in visit.notes if each.code in ("left_out", *CAUTIONS)]
            for note in (*(each for each in visit.queries if each.is_open), *shown):
                console.say(f"  {note.labelled()}")
        console.say(f"Best response: {result.courses[0].best.label}")
        for note in result.batch.notes:
            console.say(note.labelled())
    if any(query.is_open for course in result.courses for query in course.queries):
        console.say(f"To answer: tumsam review {arguments.output} --reviewer NAME --visit DATE --answer CODE=yes")
    console.say(f"The report is {arguments.output / 'report.html'}")
    return status
