"""What a coordinator should know about a plan before anyone reads."""

from itertools import combinations

import numpy as np

from tumsam.study.coordinator.blinding import check_shapes, shape_finding, weakest
from tumsam.study.coordinator.key import COORDINATOR_FOLDER, Key
from tumsam.study.design.evening import Movement
from tumsam.study.design.stopping import fewest_patients
from tumsam.wording import counted

_SKIPPED_CASES_SHOWN = 10


def describe_plan(key: Key) -> str:
    cases, patients = ({getattr(item, name) for item in key.items} for name in ("case", "patient"))
    lesions = f"{counted(len(key.items), 'lesion')} in " if key.task.unit == "lesion" else ""
    article = "An" if key.task.design == "origin" else "A"
    lines = [
        f"{article} {key.task.design} study of {counted(len(key.sources), 'source')}: {lesions}"
        f"{counted(len(cases), 'image')} of {counted(len(patients), 'patient')}."
    ]
    for one in key.assignments:
        repeats = sum(view.repeat for view in one.views)
        hidden = f"; never sees {', '.join(one.hidden)}" if one.hidden else "; sees every source"
        with_repeats = f" with {counted(repeats, 'repeat')}" if repeats else ""
        lines.append(f"  {one.reader}: {counted(len(one.views), 'trial')}{with_repeats}{hidden}")
    if key.stop_early:
        lines.append(
            f"Every trial holds {key.under_test}. Ask at any time whether the study may stop, which takes at least "
            f"{fewest_patients(key.margin)} patients."
        )
    if key.faces_removed is None:
        lines.append("Faces were kept, so a scan of a head may identify its patient.")
    elif key.faces_removed:
        lines.append(f"The face was removed from {key.faces_removed} of {counted(len(cases), 'image')}.")
    else:
        lines.append("No image was found to show a face.")
    if key.small_lesions:
        lines.append(f"Left out: {counted(key.small_lesions, 'lesion')} under {key.min_diameter_mm:g} mm.")
    if key.partial_lesions:
        fate = "Rated only for the sources that drew them" if key.task.design == "rating" else "Left out"
        lines.append(
            f"{fate}: {counted(len(key.partial_lesions), 'lesion')} that not every source found, listed in "
            f"{COORDINATOR_FOLDER}/not_found_by_all.csv."
        )
    if identical := sum(identical_pairs(key).values()):
        lines.append(f"Left out: {counted(identical, 'pair')} of identical contours, which leave nothing to choose.")
    skipped = list(key.skipped_cases.items())
    lines += [f"Left out: case {case}, which has {lack}." for case, lack in skipped[:_SKIPPED_CASES_SHOWN]]
    if len(skipped) > _SKIPPED_CASES_SHOWN:
        lines.append(f"Left out: {counted(len(skipped) - _SKIPPED_CASES_SHOWN, 'more case')} without all files.")
    lines.append("Style was evened out. At most, that moved a contour:" if key.even_style else "Style is as drawn.")
    lines += [
        f"  of {source} to Dice {most.dice:.3f}, its outline by {most.hd95_mm:.1f} mm (HD95) and its centre by "
        f"{most.centre_mm:.2f} mm"
        for source, most in furthest_moved(key).items()
    ]
    lines.append(shape_finding(weakest(check_shapes(key), key.under_test)))
    return "\n".join(lines + [f"Warning: {warning}" for warning in key.warnings])


def furthest_moved(key: Key) -> dict[str, Movement]:
    """Give the worst that evening out did to any contour of each source."""
    moved = {name: np.array([item.moved[name] for item in key.items if name in item.moved]) for name in key.sources}
    return {
        name: Movement(float(own[:, 0].min()), *own[:, 1:].max(axis=0).tolist())
        for name, own in moved.items()
        if own.size
    }


def identical_pairs(key: Key) -> dict[frozenset[str], int]:
    """For each pair of sources in a pairwise study, the items on which the two drew the same voxels."""
    pairs = combinations(key.sources, 2) if key.task.design == "pairwise" else ()
    return {frozenset(pair): sum(item.identical(*pair) for item in key.items) for pair in pairs}


def design_warnings(key: Key) -> list[str]:
    warnings = [habit.warning(key.task.unit) for pair in check_shapes(key) for habit in pair.habits]
    shown: set[str] = set()
    for one in key.assignments:
        sources = {source for view in one.views for source in view.sources}
        shown |= sources
        if len(sources) == 1:
            warnings.append(f"Reader {one.reader!r} sees one source only, so is not blind to who drew the contours.")
        if copies := sum(len(item.copies_of(one.hidden)) for item in key.items):
            warnings.append(
                f"Reader {one.reader!r} is not shown {counted(copies, 'contour')} of other sources with exactly the "
                "voxels of their own. If one source was edited from another, they may recognise near copies too."
            )
    if key.stop_early:
        warnings += _too_rarely_met(key)
    remedy = "Check its masks, and that some reader did not draw it."
    return warnings + [f"No reader sees source {name!r}. {remedy}" for name in key.sources if name not in shown]


def _too_rarely_met(key: Key) -> list[str]:
    """Warn of opponents who are met in so few patients that even winning every trial would show nothing."""
    views = [view for one in key.assignments for view in one.views]
    least = fewest_patients(key.margin)
    met = {name: len({key.items[view.item].patient for view in views if name in view.sources}) for name in key.sources}
    rare = [f"{name!r} in {count}" for name, count in met.items() if count < least and name != key.under_test]
    if not rare:
        return []
    return [
        f"This study can show nothing: to stop early, {key.under_test} must meet each source in at least {least} "
        f"patients, but it meets {', '.join(rare)}. Add patients, or remove 'stop_early'."
    ]
