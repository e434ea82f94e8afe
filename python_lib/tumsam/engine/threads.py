"""Work that goes on beside the main work. NumPy, SciPy and zlib let other threads run while they compute."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do some work in another thread during the block. It has ended when the block has, and its error is raised."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work)
        yield
    outcome.result()
