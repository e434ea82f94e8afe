"""Where the networks run, and at what precision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from tumsam.errors import TumSamError, setting
from tumsam.networks.kernels.memory import reusing_memory
from tumsam.notes import Note

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    full_precision: bool = False  # whether the user asked for it
    notes: list[Note] = field(default_factory=list, compare=False)  # what had to give way when memory ran out

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def cpu(self) -> "Hardware":
        return choose_hardware("cpu", self.full_precision)

    def autocast(self, training: bool = False) -> AbstractContextManager[Any]:
        """Compute in mixed precision. Training takes only bfloat16, since float16 would need loss scaling."""
        enabled = self.dtype == torch.bfloat16 or (self.dtype == torch.float16 and not training)
        return torch.autocast(self.device.type, self.dtype) if enabled else nullcontext()

    def attempt(self, run: Callable[[], Answer]) -> Answer | None:
        """Give what `run` returns, or None if the card ran out of memory. Its tensors are freed by then."""
        self.notes.clear()
        try:
            with reusing_memory():
                return run()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self.device.type == "cpu":
                raise MemoryError from error
        return None

    def in_batches(
        self, run: Callable[[Sequence[Item]], Sequence[Answer]], items: Sequence[Item], size: int
    ) -> Iterator[tuple[Item, Answer]]:
        """Yield each item with its answer. Batches are halved for as long as they do not fit in memory."""
        done, size = 0, max(size, 1)
        while batch := items[done : done + size]:
            try:
                answers = run(batch)
            except RuntimeError as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                size = len(batch) // 2
                self.notes.append(Note("device", f"{self.name} ran out of memory, so batches were made smaller."))
            else:
                yield from zip(batch, answers, strict=True)
                done += len(batch)


def choose_hardware(device: str = "auto", full_precision: bool = False) -> Hardware:
    """Choose CUDA, then MPS, then the CPU, with reduced precision where the hardware computes in it natively."""
    if device == "auto":
        chosen = next(torch.device(name) for name in ("cuda", "mps", "cpu") if _fault(name) is None)
    elif fault := _fault(device):
        raise TumSamError(
            f"Device {device!r} cannot be used: {fault}.",
            f"Use {setting('device', 'cpu')}, or run `tumsam doctor`.",
            "bad_device",
        )
    else:
        chosen = torch.device(device)
    return Hardware(chosen, torch.float32 if full_precision else _reduced_precision(chosen), full_precision)


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS, cuDNN, cuBLAS and the CPU's allocator raise a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or any(
        sign in str(error) for sign in ("out of memory", "ALLOC_FAILED", "DefaultCPUAllocator")
    )


def _fault(name: str) -> str | None:
    kind, _, index = name.partition(":")
    available = {"cpu": torch.cpu, "cuda": torch.cuda, "mps": torch.backends.mps}
    if kind not in available or (index and not index.isdecimal()):
        return "the choices are auto, cuda, cuda:N, mps and cpu"
    if not available[kind].is_available():
        return f"PyTorch {torch.__version__} finds no such device"
    try:
        # A build that lacks the card's kernels still lists the card, so compute something on it.
        volume = torch.ones(1, 1, 3, 3, 3, device=name)
        torch.conv_transpose3d(volume, volume).sum().item()
        # Some versions of macOS compute wide convolutions wrongly, without an error. These sums reach 216.
        wide = torch.arange(16**2 * 27.0).sin().view(16, 16, 3, 3, 3)
        there, here = (torch.conv3d(each, each, padding=1).cpu() for each in (wide.to(name), wide))
    except RuntimeError as error:
        return str(error).splitlines()[0].rstrip(".")
    return None if torch.allclose(there, here, atol=1) else "its 3-D convolutions give wrong numbers"


def _reduced_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "mps":
        return torch.float16
    # Older versions of PyTorch have only a private way to ask. A version with neither way computes in 32 bits.
    if hasattr(torch.cpu, "get_capabilities"):
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32
