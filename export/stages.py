"""Preprocessing, model and postprocessing as one module, and the names by which messages call its layers."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn

Step = Callable[[Any], Any]
_TOP = "forward"
_IN_WORDS = {
    "preprocess": "the preprocessing",
    "postprocess": "the postprocessing",
    _TOP: "the model's forward",
}


class _Function(nn.Module):
    def __init__(self, function: Step) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: Any) -> Any:
        return self.function(values)


def in_stages(preprocess: Step | None, model: nn.Module, postprocess: Step | None) -> nn.Sequential:
    before, after = (nn.Identity() if step is None else _Function(step) for step in (preprocess, postprocess))
    return nn.Sequential(OrderedDict(preprocess=before, model=model, postprocess=after))


def layer_name(path: str) -> str:
    """From a module's path within the stages to the name that it has in the user's model."""
    stage, _, inner = path.partition(".")
    return (inner or _TOP) if stage in ("model", "") else stage


def in_words(layer: str) -> str:
    return _IN_WORDS.get(layer, f"layer {layer}")


@contextmanager
def running_layer(stages: nn.Module) -> Iterator[Callable[[], str]]:
    """A function that names the layer which is running, or the one that failed."""
    paths = [""]

    def enter(path: str, *_: object) -> None:
        paths.append(path)

    def leave(*_: object) -> None:
        paths.pop()

    with ExitStack() as hooks:
        for path, module in stages.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            hooks.enter_context(module.register_forward_hook(leave))
        yield lambda: layer_name(paths[-1])
