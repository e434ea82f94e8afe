"""tumsam consensus"""

import argparse
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from tumsam.cli.arguments import add_aligned, add_output, add_series, chosen_labels
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, add_command, add_repeatable
from tumsam.errors import TumSamError


def register(commands: Commands) -> None:
    parser = add_command(commands, "consensus", "Combine several raters' masks with STAPLE.", _run)
    parser.add_argument("masks", type=Path, nargs="+", metavar="MASK", help="one for each rater, in any format")
    add_output(parser, "OUT", "the mask to write: .nii.gz, .nii, .nrrd, .mha, .seg.nrrd or .png")
    parser.add_argument(
        "--like", type=Path, metavar="SCAN", help="the grid to use (default: the first mask's, widened)"
    )
    add_series(parser)
    add_aligned(parser)
    parser.add_argument(
        "--labels", type=chosen_labels, metavar="1,3", help="label values of each mask to merge, or 'all'"
    )
    add_repeatable(parser, "--segment", "NAME", 'of each mask: a name, or a pattern such as "GTV*"')
    parser.add_argument("--probability", type=Path, metavar="FILE", help="also write the probability map")
    parser.add_argument("--table", type=Path, metavar="CSV", help="also write the raters' figures")


def _run(options: argparse.Namespace, console: Console) -> None:
    from tumsam.cohorts.consensus import consensus_of_files
    from tumsam.files.output import fresh_file, write_csv
    from tumsam.imaging import write_image
    from tumsam.imaging.masks import read_contoured_image
    from tumsam.imaging.selection import Selection
    from tumsam.report.numbers import number

    outputs = [options.output, options.probability, options.table]
    _check_names(list(filter(None, outputs)), list(filter(None, [*options.masks, options.like])))
    with ExitStack() as stack:
        mask, probability, table = (
            path and stack.enter_context(fresh_file(path, overwrite=options.overwrite)) for path in outputs
        )
        like = read_contoured_image(options.like, options.series, options.masks) if options.like else None
        labels, segments = options.labels or (), tuple(options.segment)
        selection = Selection(labels, segments, aligned=options.aligned, every_label=options.labels == ())
        found = consensus_of_files(options.masks, like, selection)
        found.write_mask(mask)
        if probability:
            write_image(found.probability, probability)
        if table:
            rows = list(map(asdict, found.raters))
            write_csv(table, list(rows[0]), rows)
    lines = [f"Wrote {options.output}: {found.consensus.mask.sum()} voxel(s)."]
    lines.append("sensitivity  specificity   Dice  Dice to the others  mask")
    lines += [
        f"{number(rater.sensitivity, 4):>11}  {number(rater.specificity, 6):>11}  {number(rater.dice, 3):>5}  "
        f"{number(rater.dice_leave_one_out, 3):>18}  {rater.mask}"
        for rater in found.raters
    ]
    console.say("\n".join([*lines, *(str(note) for note in found.choice_notes if note.code == "left_out")]))


def _check_names(outputs: list[Path], inputs: list[Path]) -> None:
    from tumsam.files.output import spare_inputs
    from tumsam.imaging.scans import WRITABLE_ENDINGS

    for output in outputs:
        spare_inputs(output, inputs)
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise TumSamError("Two outputs have the same name. Give each its own.")
    if not outputs[0].name.lower().endswith(WRITABLE_ENDINGS):
        raise TumSamError(
            f"Cannot tell what format to give {outputs[0]}. End its name in .seg.nrrd, {', '.join(WRITABLE_ENDINGS)}; "
            "`tumsam convert` then makes DICOM of it."
        )
