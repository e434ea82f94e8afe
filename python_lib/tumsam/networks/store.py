"""The loaded models. Contouring, refining and prompting share them, so that an engine loads each one once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tumsam.kept import Kept
from tumsam.models.entry import Entry
from tumsam.networks.registry import Network, network_of
from tumsam.notes import Note
from tumsam.progress import Progress, silent

if TYPE_CHECKING:
    from tumsam.networks.device import Hardware

Answer = TypeVar("Answer")


class ModelStore:
    """Keeps the last model of each role, for as long as the same weights are asked for."""

    def __init__(self, hardware: "Hardware") -> None:
        self.hardware = hardware
        self._kept = Kept()

    def load(self, entry: Entry, progress: Progress = silent, network: Network | None = None) -> Any:
        """Give the entry's model, which follows the protocol of its role. `network` asks for another, as its guide."""
        network = network or network_of(entry)
        model = f"{__package__}.{network.model}"
        return self._kept(network.role, _version_of(entry), lambda: resolve_name(model)(entry, self.hardware, progress))

    def brain_mask(
        self, stripper: Entry, digest: str, head: np.ndarray, spacing_mm: Sequence[float], progress: Progress = silent
    ) -> np.ndarray:
        """Find the brain in the head of the scan with this digest. The last mask is kept, for Refine after Contour."""
        key = _version_of(stripper), digest, head.shape, tuple(spacing_mm)
        return self._kept("brain", key, lambda: self.load(stripper).brain_mask(head, spacing_mm, progress)).copy()

    def run(self, work: Callable[["ModelStore"], Answer]) -> Answer:
        """Do the work with these models or, if the graphics card runs out of memory, with a store on the CPU."""
        if (answer := self.hardware.attempt(lambda: work(self))) is not None:
            return answer

        def on_cpu(store: ModelStore) -> Answer:
            store.hardware.notes.append(Note("device", f"{self.hardware.name} ran out of memory, so the CPU was used."))
            return work(store)

        return self._on_cpu.run(on_cpu)

    @cached_property
    def _on_cpu(self) -> "ModelStore":
        return ModelStore(self.hardware.cpu())


def _version_of(entry: Entry) -> object:
    # Weights without a known checksum may have been trained again in the same place.
    return entry.weights_key(), [file.stat().st_mtime_ns for file in entry.unverified_files()]


def open_store(device: str = "auto", full_precision: bool = False) -> ModelStore:
    """Start PyTorch, and give an empty store."""
    from tumsam.networks.device import choose_hardware

    return ModelStore(choose_hardware(device, full_precision))
