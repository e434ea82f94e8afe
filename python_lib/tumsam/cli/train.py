"""`tumsam train detector|refiner`."""

import argparse
from importlib import import_module
from pathlib import Path

from tumsam.cli.arguments import (
    add_aligned,
    add_detector_settings,
    add_device,
    add_labels_or_all,
    add_strip,
    positive_integer,
)
from tumsam.cli.console import Console
from tumsam.cli.declaring import Commands, Options, add_command, add_group, filled

_PRESETS = {
    "detector": {"compact": "a small network, some hours on a CPU", "full": "nnU-Net's own plans, for a GPU"},
    "refiner": {
        "light": "adapters and decoder on lesion crops",
        "paper": "all of SAM on whole slices, for a GPU",
        "guide": "only the small network that follows the boxes and clicks of `tumsam prompt`",
    },
}


def register(commands: Commands) -> None:
    kinds = add_group(commands, "train", "Train your own models, on brain MRI or on lung CT.", metavar="KIND")
    detector = _add(kinds, "detector", "Train an nnU-Net v2 detector on labelled scans.")
    detector.add_argument(
        "--base", dest="base_detector", metavar="NAME|PATH", help="an nnU-Net to go on from, such as starter"
    )
    add_detector_settings(detector, "base")
    refiner = _add(kinds, "refiner", "Fine-tune SAM on labelled scans.")
    refiner.add_argument(
        "--base", metavar="NAME|PATH", help="weights to start from (default: sam; for a guide, starter)"
    )
    refiner.add_argument("--detector", metavar="NAME|PATH", help="learn to correct this detector's own findings")
    refiner.add_argument(
        "--encoder-blocks", type=positive_integer, metavar="N", help="keep only the first N of the encoder's 12 blocks"
    )


def add_schedule(parser: Options) -> None:
    for name, what in (("--epochs", "epochs to train"), ("--steps-per-epoch", "steps in each")):
        parser.add_argument(name, type=positive_integer, metavar="N", help=f"{what} (default: the preset's)")


def _add(kinds: Commands, kind: str, summary: str) -> argparse.ArgumentParser:
    parser = add_command(kinds, kind, summary, _run)
    of_one_kind = ("base", "base_detector", "detector", "detector_labels", "encoder_blocks")
    parser.set_defaults(kind=kind, plain_trainer=False, **dict.fromkeys(of_one_kind))
    presets = _PRESETS[kind]
    parser.add_argument(
        "scans", type=Path, metavar="DATA", help="folder of cases, pattern with {case}, or CSV manifest"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="folder to create; repeat the command to resume"
    )
    parser.add_argument("--masks", type=Path, metavar="PATH", help="folder or pattern, if not beside the scans")
    parser.add_argument(
        "--negatives", type=Path, metavar="DATA", help="scans without a lesion; what a mask marks counts neither way"
    )
    add_labels_or_all(parser, "the values that are lesion")
    parser.add_argument("--segment", metavar="NAME", help="the segment that is lesion; * is a wildcard")
    parser.add_argument("--patient-pattern", metavar="REGEX", help="finds the patient's name in a case's name")
    parser.add_argument(
        "--preset",
        choices=presets,
        default=next(iter(presets)),
        help="; ".join(f"{name}: {what}" for name, what in presets.items()) + " (default: %(default)s)",
    )
    parser.add_argument("--generated-lesions", action="store_true", help="add small generated lesions to the scans")
    add_schedule(parser)
    split = parser.add_mutually_exclusive_group()
    split.add_argument("--validation-share", type=_share, default=0.2, help="of the patients (default: %(default)s)")
    split.add_argument(
        "--validation-patients", type=_names, default=(), metavar="NAME,...", help="validate on these patients"
    )
    parser.add_argument("--seed", type=seed, default=0, help="of the split and the training (default: 0)")
    add_aligned(parser)
    add_strip(parser)
    add_device(parser)
    card = parser.add_argument_group("for the model card")
    card.add_argument("--name", default="", help="default: the output folder's name")
    card.add_argument("--data-description", default="", metavar="TEXT", help="what the scans are, and whose")
    card.add_argument("--validation-note", default="", metavar="TEXT", help="shown with every result")
    card.add_argument("--terms", default="", metavar="TEXT", help="of use (default: those of the data)")
    card.add_argument("--public-cases", action="store_true", help="name the patients in its files, in place of codes")
    return parser


def _run(options: argparse.Namespace, console: Console) -> None:
    from tumsam.training.card import CARD_FILE
    from tumsam.training.data.labelled import find_labelled_scans
    from tumsam.training.data.negatives import find_negatives
    from tumsam.training.data.split import validated_among
    from tumsam.training.job import TrainingJob

    scans = find_labelled_scans(options.scans, options.masks, options.patient_pattern, options.labels)
    negatives = find_negatives(options.negatives, scans, options.patient_pattern) if options.negatives else ()
    for note in scans[0].notes:
        console.say(note.labelled())
    for noun, cases in (("scans", scans), ("negative scans", negatives))[: 1 + bool(negatives)]:
        console.say(f"{len(cases)} {noun} of {len({case.patient for case in cases})} patients.")
        for case in cases:
            console.say(f"  {case.name}, of patient {case.patient}: {', '.join(map(str, case.files.values()))}")
    base = options.base or ("starter" if options.preset == "guide" else "sam")
    train = getattr(import_module(f"tumsam.training.{options.kind}.train"), f"train_{options.kind}")
    entry = train(filled(TrainingJob, options, scans=scans, negatives=negatives, base=base), console.progress)
    card = entry.folder / CARD_FILE
    console.say(f"Trained {entry.title}. This is its card, {card}:\n\n{card.read_text(encoding='utf-8')}")
    console.say(f"The validation patients were {', '.join(validated_among(scans, entry))}.")
    use = "prompt SCAN --point I,J,K" if options.preset == "guide" else "segment SCAN"
    console.say(f'Use it with: tumsam {use} -o DIR --{options.kind} "{entry.folder.resolve()}"')


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
