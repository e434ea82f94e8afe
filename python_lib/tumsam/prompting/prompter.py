"""From a scan and a prompt to one lesion."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import SimpleITK as sitk

from tumsam.engine import Engine
from tumsam.imaging import Segment, label_lesions
from tumsam.imaging.structure_types import GTV, Origin
from tumsam.networks.arrays import Region
from tumsam.networks.registry import GUIDE
from tumsam.networks.store import ModelStore
from tumsam.notes import Note, NoteCode
from tumsam.progress import Progress, silent, timed
from tumsam.prompting.clicks import settle
from tumsam.prompting.guided import first_outline
from tumsam.prompting.marked_scan import MarkedScan, Outline, mark_scan
from tumsam.prompting.propagated import Propagator
from tumsam.prompting.redrawn import redrawn_outline
from tumsam.prompting.request import LesionPrompt, PromptOptions, choose_models, named_model
from tumsam.scan import Scan
from tumsam.segmentation.assemble import location_of, measure
from tumsam.segmentation.chest import LUNG_CT
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.limits import header_notes
from tumsam.segmentation.result import Lesion, LesionGroup, Provenance, Segmentation

_SURE, _SURE_IN_LUNG = 0.85, 0.8
_LARGEST_NODULE_MM = 30  # in larger lung tumours, the confidence has shown no relation to Dice
_CUT_SHARE = 0.6  # of the widest cross-section; a lesion that ends by itself tapers


class Prompter:
    """Contours one lesion from a box or clicks. Models are loaded when first needed, and kept for the next prompt."""

    def __init__(self, options: PromptOptions | None = None, engine: Engine | None = None) -> None:
        self.options, self._engine = options or PromptOptions(), engine or Engine()
        self._store = self._engine.models(self.options.device, self.options.full_precision)

    def contour(self, scan: Scan | sitk.Image, prompt: LesionPrompt, progress: Progress = silent) -> Segmentation:
        """Contour the prompted lesion. To correct a contour, repeat its whole prompt with more clicks."""
        return self._store.run(lambda store: self._contour(store, Scan.of(scan), prompt, progress))

    def _contour(self, store: ModelStore, scan: Scan, prompt: LesionPrompt, progress: Progress) -> Segmentation:
        options, hardware, seconds = self.options, store.hardware, dict[str, float]()
        marked = mark_scan(scan, prompt, options.window, named_model(options).scan_kind == LUNG_CT.name)
        entry, owner = choose_models(options, marked.kind, marked.in_lung)
        with timed(seconds, "load_models", "Loading the models", progress):
            guide = store.load(owner, progress, GUIDE) if owner else None
            model = store.load(entry, progress) if entry.weight or not guide else None
        with timed(seconds, "outline", "Following the lesion", progress):
            outline = (
                first_outline(guide, marked, options.quick)
                if guide
                else Propagator(store.load(entry), entry).outline(marked, progress)
            )
            if guide and model:
                outline = redrawn_outline(model, entry, outline, marked, progress)
        with timed(seconds, "assemble", "Measuring the lesion", progress):
            mask, region = settle(outline, marked, options.fill_cores)
            shape, structure = measure(mask, region, scan.image)
        if is_mass := marked.in_lung and shape.diameter_mm > _LARGEST_NODULE_MM:
            outline = replace(outline, confidence=None)
        lender = f"{owner.name}/" if owner and owner.folder != entry.folder else ""
        files = dict(model.checksums if model else {})
        files |= {lender + name: checksum for name, checksum in guide.checksums.items()} if guide else {}
        provenance = Provenance(
            refiner=replace(entry, files=files),
            device=hardware.name,
            precision=hardware.precision,
            window=marked.window,
            seconds=seconds,
        )
        shared = {name: value for name, value in asdict(options).items() if name not in ("window", "quick")}
        settings = SegmentOptions(**shared, strip="never", min_diameter_mm=0)
        segment = Segment("Lesion 1", 1, terminology=marked.kind.terminology, origin=Origin.SEMIAUTOMATIC, roi_type=GTV)
        lesion = Lesion(shape, replace(structure, segment=segment), outline.confidence, outline.contoured_by)
        if marked.kind.has_skull and not options.quick:
            lesion = replace(
                lesion, location=location_of(structure, scan.image, marked.kind, self._engine.placement(scan))
            )
        notes = [*header_notes(scan, marked.kind, insist=True, detecting=False), *dict.fromkeys(hardware.notes)]
        notes += [Note(code, text, of_scan=False) for code, text in _doubts(outline, mask, region, marked, is_mass)]
        notes.append(replace(provenance.note(), of_scan=False))
        found, set_aside = LesionGroup(scan.image, [lesion]), LesionGroup(scan.image, [])
        return Segmentation(scan.image, marked.kind, found, set_aside, settings, provenance, notes)


def _doubts(
    outline: Outline, mask: np.ndarray, region: Region, marked: MarkedScan, is_mass: bool
) -> Iterator[tuple[NoteCode, str]]:
    if is_mass:
        yield "uncertain", "The model cannot tell how good its contour of so large a lung tumour is. Check every slice."
    elif outline.disputed or (outline.confidence or 1) < (_SURE_IN_LUNG if marked.in_lung else _SURE):
        yield "uncertain", "This contour is uncertain. Check every slice, and correct it with clicks or a close box."
    if (pieces := label_lesions(mask)[1]) > 1:
        yield "separate_parts", f"The contour is in {pieces} separate pieces, which are measured as one lesion."
    if marked.marks.box_mm is None:
        return
    for axis, (part, length) in enumerate(zip(region, marked.lattice.shape, strict=True)):
        areas = np.moveaxis(mask, axis, 0).sum((1, 2))
        if max(areas[0] * (part.start > 0), areas[-1] * (part.stop < length)) > _CUT_SHARE * areas.max():
            yield (
                "cut_by_box",
                "The contour lies flat against a side of the box. If the lesion goes on there, enlarge the box.",
            )
            return
