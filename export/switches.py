"""`eval()` with only the dropouts on.

One `forward` may read `self.training` once to drop values and again to choose its outputs, so no setting of
the modules' flags will do. Each place in the code that reads the flag is a switch of its own.
"""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from torch import nn

from ..edge.errors import InputError
from ..edge.masks import Dropout
from .stages import in_words


class Switch(NamedTuple):
    file: str
    function: str
    position: tuple[int | None, ...]
    """First and last line, and first and last column."""


class Trial(NamedTuple):
    """What a network did under some switches."""

    switches: list[Switch]
    dropouts: list[Dropout]
    steps: list[Callable[..., object]]
    outputs: list[bytes]

    def does_all_of(self, other: "Trial") -> bool:
        # Equal outputs alone would miss a clamp that this frame does not reach.
        own = iter(self.steps)
        return self.outputs == other.outputs and all(step in own for step in other.steps)


@contextmanager
def evaluating(models: Iterable[nn.Module]) -> Iterator[None]:
    """Calls `eval()`, which a model may override, and undoes it afterwards."""
    before = {module: module.training for model in models for module in model.modules()}
    for model in models:
        model.eval()
    try:
        yield
    finally:
        for model in models:
            model.train(before[model])
        for module, training in before.items():
            module.training = training


@contextmanager
def switched(is_on: Callable[[Switch], bool]) -> Iterator[None]:
    """On this thread, `is_on` answers each reading of a module's `training`. Norms always read False."""
    thread = threading.get_ident()

    def read(module: nn.Module) -> bool:
        if threading.get_ident() != thread:
            return vars(module)["training"]
        if hasattr(module, "track_running_stats"):
            return False
        frame = inspect.currentframe()
        assert frame and frame.f_back
        reader = frame.f_back
        position = next(islice(reader.f_code.co_positions(), reader.f_lasti // 2, None))
        return is_on(Switch(reader.f_code.co_filename, reader.f_code.co_qualname, position))

    def write(module: nn.Module, training: bool) -> None:
        vars(module)["training"] = training

    nn.Module.training = property(read, write)  # pyright: ignore[reportAttributeAccessIssue]
    try:
        yield
    finally:
        del nn.Module.training


def dropout_switches(run: Callable[[Callable[[Switch], bool], int | None], Trial]) -> set[Switch]:
    """The switches that add dropouts and change nothing else.

    `run` drops nothing, unless it is given a number: then the dropouts from that one on drop everything.
    """
    on: set[Switch] = set()
    evaluated = best = run(on.__contains__, None)
    waiting = list(dict.fromkeys(best.switches))
    while waiting:
        # Switches that only this one leads to, as in `if self.training: x = self.dropout(x)`, go on with it.
        switch = waiting.pop(0)
        off = set(best.switches) - on - {switch}

        def is_on(other: Switch, off: set[Switch] = off) -> bool:
            return other not in off

        trial = run(is_on, None)
        if not (gained := Counter(trial.dropouts) - Counter(best.dropouts)):
            continue
        if trial.does_all_of(evaluated):
            on, best = set(trial.switches) - off, trial
            waiting = [each for each in dict.fromkeys(best.switches) if each in off]
            continue
        # A head that only training uses may have dropouts of its own. They leave the true outputs alone.
        beside = b"".join(run(is_on, len(best.dropouts)).outputs)
        if trial.dropouts[: len(best.dropouts)] != best.dropouts or any(
            output not in beside for output in evaluated.outputs
        ):
            layer = next(iter(gained)).layer
            raise InputError(
                f"`training` in line {switch.position[0]} of {switch.file} turns on a dropout in "
                f"{in_words(layer)}, and also changes what eval() computes. Give the dropout an `if` of its "
                f"own, or leave it out with --dropout '{layer}=0'."
            )
    return on
