"""`tumsam review`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tumsam.cli.arguments import add_answer, by_name
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_several, filled
from tumsam.errors import TumSamError
from tumsam.wording import millilitres

if TYPE_CHECKING:
    from tumsam.contouring.review import Verdicts


def register(commands: Commands) -> None:
    parser = add_command(commands, "review", "Accept or reject lesions and answer queries, or list them.", _run)
    parser.add_argument("result", type=Path, metavar="RESULT", help="a result of segment or follow, or a .seg.nrrd")
    parser.add_argument("--reviewer", default="", metavar="NAME", help="who decides; recorded with each decision")
    for verb in ("accept", "reject"):
        add_several(parser, f"--{verb}", "LESION", 'a name or number, or "*"')
    add_answer(parser)
    followed = parser.add_argument_group("in a result of `tumsam follow`")
    followed.add_argument("--patient", metavar="NAME", help="which patient, if there are several")
    followed.add_argument("--visit", metavar="DATE", help="which visit, as 2024-01-31 or 2024-01-31-ct")


def _run(arguments: argparse.Namespace, console: Console) -> None:
    from tumsam.anatomy import UNKNOWN_LOCATION
    from tumsam.contouring.review import Verdicts, review
    from tumsam.followup.record import MEMORY
    from tumsam.imaging.space.geometry import Grid
    from tumsam.imaging.tags import LOCATION_TAG

    verdicts = filled(Verdicts, arguments, answers=by_name(arguments.answer, "answers"))
    if (arguments.result / MEMORY).is_dir():
        _review_visit(arguments, verdicts, console)
        return
    if arguments.patient or arguments.visit:
        raise TumSamError(f"{arguments.result} is no result of `tumsam follow`. Leave out --patient and --visit.")
    state = review(arguments.result, verdicts)
    voxel_ml = Grid.of(state.grid).spacing_mm.prod() / 1000
    for each in state.structures:
        segment, volume = each.segment, millilitres(each.count * voxel_ml)
        place = segment.tags.get(LOCATION_TAG, "").removeprefix(UNKNOWN_LOCATION)
        facts = (place, segment.type or "type unknown", volume, segment.review())
        console.say(f"{segment.name}: {', '.join(filter(None, facts))}")
        for note in segment.without_scan_notes().notes:
            console.say(f"  {note.labelled()}")
    for note in state.notes:
        console.say(note.labelled())


def _review_visit(arguments: argparse.Namespace, verdicts: "Verdicts", console: Console) -> None:
    from tumsam.followup.review import review_visit

    course = review_visit(arguments.result, arguments.patient, arguments.visit, verdicts, console.progress)
    for visit in course.visits:
        console.say(visit.headline())
        for name, lesion in visit.lesions.items():
            console.say(f"  {name}: {lesion.status}{'' if lesion.reviewed else ', not accepted'}")
        for note in visit.queries:
            console.say(f"  {note.labelled()}")
