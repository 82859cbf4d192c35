"""The user's network as they describe it, and one model of it as it is served."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..edge.errors import InputError, SonoedgeError
from .dropouts import MaskedDropout
from .outputs import OUTPUTS, Choice, arrange, check_choice, tensors_in
from .stages import in_stages, in_words, running_layer
from .switches import Switch, Trial, dropout_switches, switched


@dataclass(frozen=True, eq=False)
class Network:
    model: nn.Module | Sequence[nn.Module]
    """Several make an ensemble."""
    preprocess: Callable[[Tensor], Tensor] | None = None
    """From the front end's [1, channels, rows, columns] to the model's input."""
    outputs: Choice | None = None
    """Such as ("mask", "image"), ("image",) or {"image": "recon", "mask": "seg"}."""
    logits: tuple[str, ...] = ()
    """The outputs that still need a sigmoid."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Dropout rates in place of the model's own, by a pattern of the layer's name. The last match wins."""
    postprocess: Callable[[Any], Any] | None = None
    """From what the model returns to what `outputs` and `logits` describe."""

    def __post_init__(self) -> None:
        check_choice(self.outputs or OUTPUTS)
        if not set(self.logits) <= set(OUTPUTS).intersection(self.outputs or OUTPUTS):
            raise InputError(f"--logits takes the outputs image and mask; got {','.join(self.logits)}.")

    @property
    def models(self) -> list[nn.Module]:
        return [self.model] if isinstance(self.model, nn.Module) else list(self.model)

    @property
    def modules(self) -> list[nn.Module]:
        return self.models + [
            each for each in (self.preprocess, self.postprocess) if isinstance(each, nn.Module)
        ]


class LayerFailed(InputError):
    """The user's own code raised `__cause__`."""

    def __init__(self, layer: str, error: Exception, shape: Sequence[int]) -> None:
        cause = (str(error).splitlines() or [""])[0].rstrip(".")
        mend = "--postprocess" if layer == "postprocess" else "--front-end and --preprocess"
        super().__init__(
            f"{in_words(layer)} failed on the front end's output {list(shape)}, "
            f"with {type(error).__name__}: {cause}. Check {mend}."
        )
        self.layer = layer


class Member(nn.Module):
    """One model between its pre- and postprocessing, in eval mode but for its dropouts."""

    def __init__(self, network: Network, model: nn.Module, example: np.ndarray) -> None:
        super().__init__()
        self.network, self.stages = network, in_stages(network.preprocess, model, network.postprocess)
        self.example, self._matched = torch.from_numpy(example)[None], set[str]()
        self._switches: set[Switch] = set()
        image, _, self.outputs_in_words = self._pass(self.example, (), self._switches)[0]
        self.output_shape = tuple(image.shape[1:])
        self._switches = dropout_switches(self._trial)
        self.dropouts = tuple(self._pass(self.example, (), self._switches)[1].found)
        self._is_kept = [True] * len(self.dropouts)
        if unmatched := [pattern for pattern in network.rates if pattern not in self._matched]:
            layers = ", ".join(each.layer for each in self.dropouts) or "no layer"
            raise InputError(f"--dropout {unmatched[0]} matches no dropout. They are in: {layers}.")

    def keep_dropouts(self, is_kept: list[bool]) -> None:
        """The others, as in a head that only training uses, take no mask from now on."""
        self.dropouts, self._is_kept = tuple(compress(self.dropouts, is_kept)), is_kept

    @contextmanager
    def _running(self, masks: Any, is_on: Callable[[Switch], bool]) -> Iterator[MaskedDropout]:
        with running_layer(self.stages) as layer:
            dropout = MaskedDropout(layer, self.network.rates, masks)
            try:
                with switched(is_on), dropout:
                    yield dropout
            except SonoedgeError:
                raise
            except Exception as error:
                raise LayerFailed(layer(), error, self.example.shape) from error
            finally:
                self._matched |= dropout.matched

    @torch.no_grad()
    def _trial(self, is_on: Callable[[Switch], bool], first_dropping: int | None) -> Trial:
        read, returned = [], None

        def noted(switch: Switch) -> bool:
            read.append(switch)
            return is_on(switch)

        masks = () if first_dropping is None else chain(repeat(None, first_dropping), repeat(torch.zeros(())))
        # A branch for training may update statistics, draw noise, or fail for want of a target.
        state = [(each, each.clone()) for each in chain(self.parameters(), self.buffers())]
        with torch.random.fork_rng(devices=[]), suppress(LayerFailed), self._running(masks, noted) as dropout:
            torch.default_generator.manual_seed(0)
            returned = self.stages[:2](self.example.clone())
        for tensor, before in state:
            tensor.data.copy_(before)
        outputs = [each.detach().to(torch.complex64).numpy().tobytes() for each in tensors_in(returned)]
        return Trial(read, dropout.found, dropout.steps, outputs)  # pyright: ignore[reportPossiblyUnboundVariable]

    @torch.no_grad()
    def _pass(
        self, network_input: Tensor, masks: Sequence[Tensor | None], on: set[Switch]
    ) -> tuple[tuple[Tensor, Tensor, str], MaskedDropout]:
        with self._running(masks, on.__contains__) as dropout:
            returned = self.stages(network_input.clone())
        return arrange(returned, self.network.outputs, self.network.logits), dropout

    def forward(self, network_input: Tensor, *masks: Tensor) -> tuple[Tensor, Tensor]:
        """One pass, as image and probability [1, depth, width]. Without masks, this is plain eval mode."""
        given = iter(masks)
        in_order = [next(given, None) if is_kept else None for is_kept in self._is_kept]
        return self._pass(network_input, in_order, self._switches if masks else set())[0][:2]
