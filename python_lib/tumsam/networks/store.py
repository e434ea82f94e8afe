"""The loaded models. Contouring, refining and prompting share them, so that an engine loads each one once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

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
        self._loaded: dict[str, tuple[Any, Any]] = {}
        self._last_brain: tuple[object, np.ndarray] | None = None

    def load(self, entry: Entry, progress: Progress = silent, network: Network | None = None) -> Any:
        """Give the entry's model, which follows the protocol of its role. `network` asks for another, as its guide."""
        network = network or network_of(entry)
        # Weights without a known checksum may have been trained again in the same place.
        key = entry.weights_key(), [file.stat().st_mtime_ns for file in entry.unverified_files()]
        if network.role not in self._loaded or self._loaded[network.role][0] != key:
            self._loaded.pop(network.role, None)  # frees its memory first
            model = resolve_name(f"{__package__}.{network.model}")(entry, self.hardware, progress)
            self._loaded[network.role] = key, model
        return self._loaded[network.role][1]

    def brain_mask(
        self, stripper: Entry, digest: str, head: np.ndarray, spacing_mm: Sequence[float], progress: Progress = silent
    ) -> np.ndarray:
        """Find the brain in the head of the scan with this digest. The last mask is kept, for Refine after Contour."""
        model = self.load(stripper)
        key = self._loaded[network_of(stripper).role][0], digest, head.shape, tuple(spacing_mm)
        if not self._last_brain or self._last_brain[0] != key:
            self._last_brain = key, model.brain_mask(head, spacing_mm, progress)
        return self._last_brain[1].copy()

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


def open_store(device: str = "auto", full_precision: bool = False) -> ModelStore:
    """Start PyTorch, and give an empty store."""
    from tumsam.networks.device import choose_hardware

    return ModelStore(choose_hardware(device, full_precision))
