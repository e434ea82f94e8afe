"""Which outputs of an nnU-Net model are the lesion, as its dataset.json names them."""

import re
from collections.abc import Collection

import numpy as np
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from tumsam.errors import TumSamError, setting

_NOT_TARGET = re.compile(r"edema|snfh|flair|whole|cavity|resection|\b(ed|wt|rc)\b")
_TARGET = re.compile(r"tumou?r|metasta|lesion|enhanc|necro|core|\b(mets?|bm|gtv|et|tc|netc?|ncr)\b")


def lesion_channels(labels: LabelManager, wanted: Collection[int], model: str) -> list[int]:
    """The channels for the label values `wanted`; with none, for the tumour without oedema or cavity."""
    values_of = {
        name: set(np.atleast_1d(value).astype(int).tolist())
        for name, value in labels.label_dict.items()
        if name not in ("background", "ignore")
    }
    values = set(wanted) or _target_values(values_of)
    outputs = labels.foreground_regions if labels.has_regions else labels.all_labels
    covered = [set(np.atleast_1d(output).astype(int).tolist()) for output in outputs]
    channels = [channel for channel, own in enumerate(covered) if own <= values and own != {0}]
    if not channels or set().union(*(covered[channel] for channel in channels)) != values:
        listing = "; ".join(f"{name}: {','.join(map(str, sorted(own)))}" for name, own in values_of.items())
        raise TumSamError(
            f"It is not clear which labels of {model} are the lesion. It has {listing}.",
            f"Say which labels count with {setting('detector_labels')}.",
            "bad_model",
        )
    return channels


def _target_values(values_of: dict[str, set[int]]) -> set[int]:
    if len(values_of) == 1:
        return next(iter(values_of.values()))
    values: set[int] = set()
    for name, own in values_of.items():
        words = re.sub(r"[\W_]+", " ", name.casefold())
        if not _NOT_TARGET.search(words):
            if not _TARGET.search(words):
                return set()
            values |= own
    return values
