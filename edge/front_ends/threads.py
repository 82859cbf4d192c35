"""Shares a compiled loop among the cores.

Numba's own thread pools either spin, which starves the network that runs next, or may not be entered
from two threads at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba

_THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 8)  # pyright: ignore[reportAttributeAccessIssue]


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="front-end")


_start_pool()
# A forked child, such as a data loader's worker, inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_start_pool)


def split_among_threads(kernel: Callable[..., None], count: int, *arguments: object) -> None:
    """Call `kernel(start, stop, *arguments)` on parts of range(count). It must release the GIL."""
    edges = [count * part // _THREADS for part in range(_THREADS + 1)]
    others = [_pool.submit(kernel, *edges[part : part + 2], *arguments) for part in range(1, _THREADS)]
    kernel(*edges[:2], *arguments)
    for other in others:
        other.result()
