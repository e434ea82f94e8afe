import os

import numpy as np
import SimpleITK as sitk

from support.small_brain import small_brain
from support.tiny_models import save_sam
from tumsam.engine import Engine
from tumsam.models import catalogue
from tumsam.networks.deepbet import Deepbet
from tumsam.networks.device import choose_hardware
from tumsam.networks.sam import refine
from tumsam.networks.store import ModelStore
from tumsam.prompting.prompter import Prompter
from tumsam.prompting.request import LesionPrompt, PromptOptions
from tumsam.scan import Scan
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions


def test_contour_refine_and_a_click_share_one_sam_until_its_file_changes(tmp_path, monkeypatch):
    save_sam(path := tmp_path / "sam.pth")
    loads, load = [], refine.load_sam
    monkeypatch.setattr(refine, "load_sam", lambda *arguments: loads.append(1) or load(*arguments))
    scan, truth = small_brain()
    mask = sitk.Cast(truth == 2, sitk.sitkUInt8)
    engine = Engine()
    Segmenter(SegmentOptions(refiner=str(path), strip="never"), engine).segment(scan)
    Prompter(PromptOptions(refiner=str(path)), engine).contour(scan, LesionPrompt(inside=[(19, 46, 21)]))
    refining = Segmenter(SegmentOptions(refiner=str(path), strip="never", min_diameter_mm=2), engine)
    refining.segment(scan, mask)
    assert len(loads) == 1
    os.utime(path, (0, 0))
    refining.segment(scan, mask)
    assert len(loads) == 2


def test_a_head_is_stripped_once_and_no_other_gets_its_mask(monkeypatch):
    asked = []
    monkeypatch.setattr(Deepbet, "brain_mask", lambda self, head, *_: asked.append(1) or head > 0)
    store, entry = ModelStore(choose_hardware("cpu")), catalogue.find("stripper", "deepbet")

    def brain_in(head, spacing_mm=(1, 1, 1)):
        return store.brain_mask(entry, Scan(sitk.GetImageFromArray(head)).digest, head, spacing_mm)

    head = np.zeros((4, 5, 6), np.float32)
    brain_in(head)[:] = True  # as given contours are added to it
    assert (brain_in(head.copy()).sum(), len(asked)) == (0, 1)
    head[1, 2, 3] = 1
    assert brain_in(head).sum() == 1
    brain_in(head, (2, 1, 1))
    assert len(asked) == 3
