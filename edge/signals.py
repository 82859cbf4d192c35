"""How a command ends when it is told to: by unwinding, and never in the middle of a write."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDINGS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def unwind_on_signals() -> None:
    """By default SIGTERM and SIGHUP skip every `finally`, and leave temporary files and children behind."""
    for number in ENDINGS:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has chosen otherwise
            signal.signal(number, _unwind)


def _unwind(number: int, _: object) -> None:
    # A closing terminal sends its signal twice, and the second must not cut the cleaning short.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Ctrl-C, SIGTERM and SIGHUP gather in the list, and the first takes effect when the block has ended."""
    received: list[int] = []
    earlier = {}
    if threading.current_thread() is threading.main_thread():  # handlers interrupt no other
        for number in ENDINGS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
