"""Spares the garbage collector the search through objects that stay until the command ends."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """No cycle that exists at the end of the block is ever freed, so use it once and early."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
