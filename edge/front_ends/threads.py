"""Shares a compiled loop among the cores.

Numba's own thread pools either spin, which starves the network that runs next, or may not be entered
from two threads at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from numba.core import config

_THREADS: int = min(config.NUMBA_NUM_THREADS, 8)  # pyright: ignore[reportAttributeAccessIssue]


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One for each process: a forked child inherits a pool but none of its threads."""
    return ThreadPoolExecutor(_THREADS, thread_name_prefix=f"front-end-{process_id}")


def split_among_threads(kernel: Callable[..., None], count: int, *arguments: object) -> None:
    """Call `kernel(start, stop, *arguments)` on parts of range(count). It must release the GIL."""
    edges = [count * part // _THREADS for part in range(_THREADS + 1)]
    others = [
        _pool(os.getpid()).submit(kernel, *edges[part : part + 2], *arguments) for part in range(1, _THREADS)
    ]
    kernel(*edges[:2], *arguments)
    for other in others:
        other.result()
