"""The user's network, with its preprocessing before it and its outputs put in our order and range."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float32
from torch import Tensor, nn

from ..edge.errors import InputError, SonoedgeError
from ..edge.masks import Dropout
from .dropouts import PREPROCESSING, MaskedDropout, in_words, layer_names, sampling_mode

OUTPUTS = ("image", "mask")


@dataclass(frozen=True, eq=False)
class Network:
    model: nn.Module
    preprocess: Callable[[Tensor], Tensor] | None = None
    """From the front end's [1, channels, rows, columns] to the model's input."""
    outputs: tuple[str, ...] | None = None
    """What the model returns, in its order, if not image and mask. Other names are left out."""
    logits: tuple[str, ...] = ()
    """The outputs that still need a sigmoid."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Dropout rates in place of the model's own, by a pattern of the layer's name. The last match wins."""

    def __post_init__(self) -> None:
        if self.outputs and any(self.outputs.count(name) != 1 for name in OUTPUTS):
            raise InputError(f"--outputs must name image and mask once each; got {','.join(self.outputs)}.")
        if not set(self.logits) <= set(OUTPUTS):
            raise InputError(f"--logits takes image, mask or both; got {','.join(self.logits)}.")

    def _modules(self) -> nn.Module:
        return self.preprocess if isinstance(self.preprocess, nn.Module) else nn.Identity()

    def run(
        self,
        network_input: Tensor,
        masks: Sequence[Tensor] | None = None,
        on_start: Callable[[Callable[[], str]], None] | None = None,
    ) -> tuple[tuple[Tensor, Tensor], MaskedDropout]:
        """One pass, as image and probability [1, depth, width]. Without masks, nothing is dropped."""
        with sampling_mode(self.model), sampling_mode(self._modules()), layer_names(self.model) as in_model:
            stage = [PREPROCESSING]

            def layer() -> str:
                return stage[0] if stage else in_model()

            if on_start:
                on_start(layer)
            try:
                with MaskedDropout(layer, self.rates, masks) as dropout:
                    values = network_input.clone()
                    values = self.preprocess(values) if self.preprocess else values
                    stage.clear()
                    returned = self.model(values)
            except SonoedgeError:
                raise
            except Exception as error:  # The user's own code.
                cause = (str(error).splitlines() or [""])[0]
                raise InputError(
                    f"{in_words(layer())} failed on the front end's output {list(network_input.shape)}, "
                    f"with {type(error).__name__}: {cause.rstrip('.')}. Check --front-end and --preprocess."
                ) from error
            return self._arranged(returned), dropout

    def _arranged(self, returned: Any) -> tuple[Tensor, Tensor]:
        order = self.outputs or OUTPUTS
        if isinstance(returned, Mapping):
            named = set(OUTPUTS) <= set(returned) and self.outputs is None
            returned = [returned[name] for name in OUTPUTS] if named else list(returned.values())
        elif isinstance(returned, Tensor):
            returned = returned.split(1, dim=1) if returned.ndim == 4 else [returned]
        count = len(returned) if isinstance(returned, Sequence) else 0
        if count != len(order):
            raise InputError(
                f"the network returns {count} output(s), and --outputs names {len(order)} "
                f"({', '.join(order)}). It must return an image and a mask."
            )
        arranged = []
        for name in OUTPUTS:
            output = returned[order.index(name)]
            shape = list(output.shape) if isinstance(output, Tensor) else []
            if len(shape) < 2 or np.prod(shape[:-2]) != 1:
                raise InputError(f"the network's {name} must be [batch, 1, depth, width]; it is {shape}.")
            output = output.sigmoid() if name in self.logits else output
            arranged.append(output.reshape(1, *shape[-2:]))
        image, probability = arranged
        if image.shape != probability.shape:
            sizes = f"{list(image.shape[1:])} and {list(probability.shape[1:])}"
            raise InputError(f"the network's image and mask must have one size; they are {sizes}.")
        return image, probability

    def output_shape(self, network_input: np.ndarray) -> tuple[int, ...]:
        (image, _), _ = self.run(torch.from_numpy(network_input)[None])
        return tuple(image.shape[1:])

    def dropouts(self, network_input: np.ndarray) -> tuple[Dropout, ...]:
        _, dropout = self.run(torch.from_numpy(network_input)[None])
        if not dropout.found:
            raise InputError(
                f"{type(self.model).__name__} runs no dropout, so its passes would not differ and it has no "
                "uncertainty. If its dropout layers were built with rate 0, give the rate with --dropout."
            )
        if unmatched := [pattern for pattern in self.rates if pattern not in dropout.matched]:
            layers = ", ".join(each.layer for each in dropout.found)
            raise InputError(f"--dropout {unmatched[0]} matches no dropout. They are in: {layers}.")
        return tuple(dropout.found)

    def samples(
        self, network_input: np.ndarray, masks: Mapping[str, np.ndarray]
    ) -> Float32[np.ndarray, "2 passes depth width"]:
        """Images and probabilities from the untouched network, one eager pass for each set of masks."""
        values = torch.from_numpy(network_input)[None]
        passes = [
            torch.cat(self.run(values, [torch.from_numpy(mask)[None].float() for mask in one_pass])[0])
            for one_pass in zip(*masks.values(), strict=True)
        ]
        return torch.stack(passes, dim=1).float().numpy()
