"""Keeping large temporary arrays from being paged in anew each time."""

import functools

import numpy as np


@functools.cache
def reuse_freed_memory() -> None:
    """Allocate and free one untouched block, which costs nothing.

    glibc hands freed memory back to the system once it exceeds twice the largest block freed so
    far, up to 32 MB. A run of temporaries of a few MB would spend half its time in page faults.
    """
    np.empty(31 * 2**20, np.uint8)


reuse_freed_memory()  # on import, or a memory profile would charge the block to the first fit
