"""An evaluation in a few lines of text."""

from tumsam.errors import setting
from tumsam.evaluation import Evaluation
from tumsam.evaluation.files import brats_means
from tumsam.evaluation.performance import Performance
from tumsam.metrics.brats import RELEASE
from tumsam.report.numbers import interval, number
from tumsam.wording import listed


def headlines(evaluation: Evaluation) -> list[str]:
    """Give the verdicts, and then each tested source's main figures."""
    main, whole = evaluation.main, evaluation.description.whole
    unit = "pixels" if evaluation.cases_in_pixels else "mm"
    lines = [level.sentence for level in evaluation.expert_level.values()]
    lines.append(
        f"{main.reference.name}: {whole.lesions} lesion(s) in {whole.cases} case(s) of {whole.patients} patient(s)."
    )
    if main.sources and main.cases < whole.cases:
        lines.append(f"{whole.cases - main.cases} of the cases are in datasets without candidates, and only described.")
    lines += map(str, evaluation.notes)
    for source, cases in evaluation.left_out.items():
        lines.append(f"Left out of {source}: {listed((f'{names} in {case}' for case, names in cases.items()), 4)}.")
    if (specks := evaluation.description.specks) and not evaluation.options.min_diameter_mm:
        lines.append(f"Lesions under 5 {unit}: {specks}. They count too; {setting('min_diameter', 5)} leaves them out.")
    brats = brats_means(evaluation)
    for name, one in (main.candidates or main.raters).items():
        lines.append(
            name if main.candidates else f"{name} (part of the reference; the report has leave-one-out figures)"
        )
        lines += [f"  made by          {models}" for models in evaluation.models.get(name, ())]
        lines += _figures(one, f"{unit}, {evaluation.options.hd95}")
        if name in brats:
            scores = (number(brats[name].get(f"lesionwise_{key}_mean_tc"), 3) for key in ("dsc", "hd95", "nsd"))
            lines.append("  BraTS-MET        tumour core: Dice {}, HD95 {}, NSD {} ({})".format(*scores, RELEASE))
    if main.candidates and main.reference.method == "union":
        ratios = ", ".join(number(one.volume_ratio.estimate) for one in main.raters.values())
        lines.append(f"A union is larger than any one rater's contour: the raters' own volume ratios are {ratios}.")
    if main.sources:
        lines.append("Brackets hold 95% intervals.")
    if evaluation.changes:
        lines.append(repr(evaluation.changes))
    return lines


def _figures(one: Performance, hd95_unit: str) -> list[str]:
    without = f", without the {one.missed} missed" if one.missed else ""
    return [
        f"  sensitivity      {interval(one.sensitivity, 1, as_percent=True)}; {one.missed} of {one.lesions} missed",
        f"  false positives  {interval(one.false_positives_per_scan)} per scan",
        f"  Dice             {interval(one.dice)}{without}; with misses as 0, {interval(one.dice_with_misses)}",
        f"  HD95             {interval(one.hd95_mm)} {hd95_unit}{without}",
        f"  volume           {interval(one.volume_ratio)} times the reference's{without}",
    ]
