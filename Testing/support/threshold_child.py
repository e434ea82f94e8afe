"""The real command, with its parser and its messages, and a threshold in place of the networks.

The "detector" chooses a behaviour: it can hang with a child of its own, fail, or crash.
"""

import json
import os
import subprocess
import sys
import time
from importlib import import_module

from tumsam.cli import main
from tumsam.errors import TumSamError, setting


def write_result(options):
    import numpy as np
    import SimpleITK as sitk

    from tumsam.imaging import Segment, identity_of, image_like, label_lesions, read_image, write_image
    from tumsam.imaging.choosing import choose
    from tumsam.imaging.files.seg_nrrd import write_layers
    from tumsam.imaging.selection import Selection
    from tumsam.imaging.structures import Structure
    from tumsam.imaging.suitability import header_faults

    scan = read_image(options.scan)
    labels, count = label_lesions(sitk.GetArrayFromImage(scan) > 500)
    found = sorted((labels == label for label in range(1, count + 1)), key=lambda mask: -mask.sum())
    tags = {"TumSam.Confidence": "0.5" if getattr(options, "outside", None) else "0.75"}
    if hasattr(options, "box"):
        masks = {"Lesion 1": outline(labels, options)}
    elif options.from_mask:
        masks = {}
        for given in choose(options.from_mask, scan, Selection(segments=("*",))).structures():
            for number, mask in enumerate(each for each in found if each[given.box][given.voxels].any()):
                masks[f"{given.segment.name} ({number + 1})" if number else given.segment.name] = mask
    else:
        if not options.insist:
            for fault in header_faults(identity_of(scan)):
                raise fault
        large = [mask for mask in found if mask.sum() >= options.min_diameter_mm]
        masks = {f"Lesion {number}": mask for number, mask in enumerate(large, 1)}
        masks |= {f"Small candidate {number}": mask for number, mask in enumerate(found[len(large) :], 1)}
        tags |= {"TumSam.Location": "left parietal", "TumSam.Probability": "0.9"}
    options.output.mkdir()
    for stem, noun in (("lesions", "Lesion"), ("small_candidates", "Small")):
        named = enumerate((name for name in masks if name.startswith(noun)), 1)
        structures = [Structure.of(Segment(name, label, tags=tags), masks[name]) for label, name in named]
        if structures or stem == "lesions":
            write_layers(structures, scan, options.output / f"{stem}.seg.nrrd")
    if getattr(options, "save_brain", False):
        write_image(image_like(np.ones(labels.shape, bool), scan), options.output / "brain.nii.gz")
    record = {"notes": [f"process {os.getpid()}"], "seen": identity_of(scan).to_json(), "scan": str(options.scan)}
    (options.output / "run.json").write_text(json.dumps(record))


def outline(labels, options):
    """What is bright in the box, and the bright pieces that were clicked, less the slice of each outside click."""
    import numpy as np

    mask = np.isin(labels, [labels[k, j, i] for i, j, k in options.inside or ()])
    if options.box:
        i0, j0, k0, i1, j1, k1 = options.box[0]
        mask[k0 : k1 + 1, j0 : j1 + 1, i0 : i1 + 1] = True
    mask[[k for _, _, k in options.outside or ()]] = False
    if not (mask & (labels > 0)).any():
        raise TumSamError("No lesion is there.")
    mask &= labels > 0
    if options.quick:  # rougher than the full answer
        mask[tuple(np.argwhere(mask)[-1])] = False
    return mask


def run(options, console):
    os.write(2, b"caf\xe9 is not UTF-8\n50%|#####")
    detector = getattr(options, "detector", None)
    if detector == "hang":
        grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        console.progress(f"{os.getpid()} {grandchild.pid} {options.scan}", 1, 2)
        time.sleep(600)
    if detector == "crash":
        os.write(2, b"\nlibcudnn is missing\n")
        os._exit(9)
    if detector == "fail":
        raise TumSamError(f"The model is damaged. Use {setting('refiner', 'none')}, or run `tumsam doctor`.")
    if hasattr(options, "scan"):
        write_result(options)
    console.say(str(os.getpid()))


if __name__ == "__main__":
    for command in ("segment", "prompt", "doctor"):
        import_module(f"tumsam.cli.{command}")._run = run
    sys.exit(main())
