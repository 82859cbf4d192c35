"""Runs a network as Monte Carlo dropout does, but under masks that we choose."""

import fnmatch
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode

from ..edge.errors import InputError
from ..edge.masks import Dropout

_ELEMENT_WISE = (functional.dropout, torch.dropout)
_BY_CHANNEL = (functional.dropout1d, functional.dropout2d, functional.dropout3d, torch.feature_dropout)
_SIGNATURE = inspect.signature(functional.dropout)
PREPROCESSING, TOP = "preprocess", "forward"
"""The names given to code that runs outside every layer."""


def in_words(layer: str) -> str:
    return {PREPROCESSING: "the preprocessing", TOP: "the model's forward"}.get(layer, f"layer {layer}")


@contextmanager
def sampling_mode(model: nn.Module) -> Iterator[None]:
    """Training mode, as eval mode would lose `if self.training:` dropout; but norms keep their statistics."""
    before = {module: module.training for module in model.modules()}
    for module in before:
        module.training = not isinstance(module, _NormBase)
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in before.items():
            module.training = training


@contextmanager
def layer_names(model: nn.Module) -> Iterator[Callable[[], str]]:
    """A function that names the layer which is running at that moment."""
    running = [TOP]
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name:
                hooks.enter_context(module.register_forward_pre_hook(lambda *_, n=name: running.append(n)))
                hooks.enter_context(module.register_forward_hook(lambda *_: running.pop() and None))
        yield lambda: running[-1]


class MaskedDropout(TorchFunctionMode):
    """Replaces the n-th dropout that runs by the n-th mask. Without masks, it only notes the dropouts."""

    def __init__(
        self, layer: Callable[[], str], rates: Mapping[str, float], masks: Sequence[Tensor] | None = None
    ) -> None:
        super().__init__()
        self.layer, self.rates, self.masks = layer, rates, masks
        self.found: list[Dropout] = []
        self.matched: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (*_ELEMENT_WISE, *_BY_CHANNEL):
            return func(*args, **(kwargs or {}))
        keywords = {"training" if key == "train" else key: value for key, value in (kwargs or {}).items()}
        call = _SIGNATURE.bind(*args, **keywords)
        call.apply_defaults()
        values, rate, training, in_place = call.args
        for pattern, given in self.rates.items():
            if fnmatch.fnmatchcase(self.layer(), pattern):
                rate = given
                self.matched.add(pattern)
        if rate == 0 or not training:
            return values
        if values.ndim < 2 or values.shape[0] != 1 or not 0 < rate < 1:
            raise InputError(
                f"the dropout in {in_words(self.layer())} needs a rate under 1 and the batch as its "
                f"first axis; it has rate {rate:g} and input {list(values.shape)} at batch 1."
            )
        own = values.shape[1:] if func in _ELEMENT_WISE else (values.shape[1], *[1] * (values.ndim - 2))
        self.found.append(Dropout(layer=self.layer(), rate=rate, shape=tuple(own)))
        if self.masks is None:
            return values
        dropped = values * self.masks[len(self.found) - 1] * (1 / (1 - rate))
        return values.copy_(dropped) if in_place else dropped
