"""The real engine, with a threshold in place of the networks. Run as a script, it is the `tumsam` command.

The stand-ins work on the scan's own voxels, so that a test knows each contour exactly. A few blocks in noise are no
brain, so their place in the template is made up too. The detector's name can make a job hang, fail or crash.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from tumsam.cli import main
from tumsam.contouring.scan import ContourJob
from tumsam.errors import TumSamError
from tumsam.imaging import bounding_box, label_lesions
from tumsam.networks.arrays import Patch, upright
from tumsam.networks.protocols import Redrawn
from tumsam.notes import Note
from tumsam.prompting.clicks import prompted_parts
from tumsam.prompting.marked_scan import Outline


class Threshold:
    """A detector, its judge and a refiner."""

    def __init__(self):
        self.checksums = {}

    def probability(self, volume, progress):
        return np.float32(0.75) * bright(volume.values)

    def judged(self, candidates, context):
        return [replace(candidate, score=0.9) for candidate in candidates]

    def refine(self, z_scores, lesions, entry, progress):
        labels, redrawn = label_lesions(bright(z_scores.values))[0], {}
        for place, lesion in enumerate(lesions):
            if (whole := np.isin(labels, labels[lesion.region][lesion.values > 0.5]) & (labels > 0)).any():
                box = bounding_box(whole)
                redrawn[place] = Redrawn(Patch(whole[box].astype(np.float32), box, labels.shape), 0.5)
        return redrawn


def bright(values):
    """Over 500 of the blocks' 900, whatever the scale. Nothing stands out in plain noise."""
    share = (values - values.min()) / np.ptp(values)
    return (share > 5 / 9) & (np.median(share) < 0.3)


def outline(guide, marked, quick):
    """The bright pieces in the box and under the inside clicks, less the slice of each outside click."""
    marks, lattice = marked.marks, marked.lattice
    mask = prompted_parts(upright(marked.scan)[0] > 500, lattice, marks)
    mask[lattice.voxels_at(marks.outside_mm)[:, 0]] = False
    if quick and mask.any():  # rougher than the full answer
        mask[tuple(np.argwhere(mask)[-1])] = False
    return Outline(mask.astype(np.float32), lattice, "guide", 0.5 if len(marks.outside_mm) else 0.75)


def misbehaving(job, engine, progress, perform=ContourJob.perform):
    os.write(2, b"caf\xe9 is not UTF-8\n50%|#####")
    match job.settings.options.detector:
        case "hang":
            grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            progress(f"{os.getpid()} {grandchild.pid} {job.scan}", 1, 2)
            time.sleep(600)
        case "crash":
            os.write(2, b"\nlibcudnn is missing\n")
            os._exit(9)
        case "fail":
            raise TumSamError("The model is damaged.", "Run `tumsam doctor`.")
    options = replace(job.settings.options, min_diameter_mm=5)  # so that the blocks' speck is a candidate
    return perform(replace(job, settings=replace(job.settings, options=options)), engine, progress)


@contextmanager
def standing_in():
    stand_ins = {
        "cli.doctor._run": lambda options, console: console.say("All is well."),
        "models.catalogue.check_installed": lambda entry: None,
        "networks.store.ModelStore.load": lambda *_: Threshold(),
        "segmentation.detection.load_judge": lambda entry: Threshold(),
        "segmentation.brain.find_brain": lambda values, *_: (np.ones(values.shape, bool), False),
        "segmentation.prepared.PreparedScan.working": property(lambda prepared: prepared.native),
        "segmentation.prepared.PreparedScan.placement": None,
        "segmentation.assemble.location_of": lambda *_: "left parietal",
        "segmentation.pipeline.limits_of": lambda _: [Note("device", f"process {os.getpid()}")],
        "prompting.prompter.first_outline": outline,
        "prompting.prompter.redrawn_outline": lambda model, entry, first, *_: first,
        "engine.Engine.placement": lambda *_: None,
        "contouring.scan.ContourJob.perform": misbehaving,
    }
    with ExitStack() as patches:
        for name, stand_in in stand_ins.items():
            patches.enter_context(patch(f"tumsam.{name}", stand_in))
        yield


if __name__ == "__main__":
    with standing_in():
        sys.exit(main())
