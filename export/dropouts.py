"""Runs a network as Monte Carlo dropout does, but under masks that we choose."""

import fnmatch
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, redispatch_function

from ..edge.errors import InputError
from ..edge.masks import Dropout
from .stages import in_words

_ELEMENT_WISE = (functional.dropout, torch.dropout, torch.dropout_)
_BY_CHANNEL = (
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    torch.feature_dropout,
    torch.feature_dropout_,
)
_IN_PLACE = (torch.dropout_, torch.feature_dropout_)
_ALPHA = (functional.alpha_dropout, functional.feature_alpha_dropout)
# With any other number of axes, these two take the first for the channels.
_AXES_WITH_BATCH = {functional.dropout1d: 3, functional.dropout3d: 5}
_SIGNATURE = inspect.signature(functional.dropout)


class MaskedDropout(TorchFunctionMode):
    """Replaces the n-th dropout that runs by the n-th mask. One without a mask is only noted."""

    def __init__(
        self, layer: Callable[[], str], rates: Mapping[str, float], masks: Sequence[Tensor | None] = ()
    ) -> None:
        super().__init__()
        self._layer, self._rates, self._masks = layer, rates, iter(masks)
        self.found: list[Dropout] = []
        self.matched: set[str] = set()
        """The patterns of `rates` that named a dropout."""
        self.steps: list[Callable[..., Any]] = []
        """The other functions that made a tensor, in their order."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (*_ELEMENT_WISE, *_BY_CHANNEL, *_ALPHA):
            keywords = {"training" if key == "train" else key: value for key, value in kwargs.items()}
            call = _SIGNATURE.bind(*args, **keywords)
            call.apply_defaults()
            return self._dropout(func, *call.args)
        if func is functional.multi_head_attention_forward:
            with self:  # Its own dropout would otherwise be hidden from us.
                return redispatch_function(func, types, args, kwargs)
        result = (self._attend if func is functional.scaled_dot_product_attention else func)(*args, **kwargs)
        if isinstance(result, Tensor):
            self.steps.append(func)
        return result

    def _rate(self, own: float) -> float:
        matching = [pattern for pattern in self._rates if fnmatch.fnmatchcase(self._layer(), pattern)]
        self.matched.update(matching)
        return self._rates[matching[-1]] if matching else own

    def _next_mask(self, rate: float, shape: tuple[int, ...]) -> Tensor | None:
        if not 0 < rate < 1:
            raise InputError(
                f"the dropout in {in_words(self._layer())} needs a rate under 1; it has {rate:g}."
            )
        own = shape[1:] if shape[:1] == (1,) else shape  # Attention and windows move or merge the batch axis.
        self.found.append(Dropout(layer=self._layer(), rate=rate, shape=own))
        mask = next(self._masks, None)
        return mask if mask is None or own != shape else mask.squeeze(0)

    def _dropout(self, func: Any, values: Tensor, rate: float, training: bool, in_place: bool) -> Tensor:
        rate, shape = self._rate(rate), tuple(values.shape)
        if rate == 0 or not training:
            return values
        if func in _ALPHA:
            raise InputError(
                f"{in_words(self._layer())} is an alpha dropout, which no mask stands for. "
                f"Switch it off with --dropout '{self._layer()}=0'."
            )
        if func in _BY_CHANNEL:
            kept = 2 if _AXES_WITH_BATCH.get(func, values.ndim) == values.ndim else 1
            shape = (*shape[:kept], *[1] * (values.ndim - kept))
        if (mask := self._next_mask(rate, shape)) is None:
            return values
        dropped = values * mask * (1 / (1 - rate))
        return values.copy_(dropped) if in_place or func in _IN_PLACE else dropped

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """`scaled_dot_product_attention`, written out where a mask must reach its weights."""
        rate = self._rate(dropout_p) if dropout_p else 0
        mask = self._next_mask(rate, (*query.shape[:-1], key.shape[-2])) if rate else None
        if mask is None:
            return functional.scaled_dot_product_attention(
                query, key, value, attn_mask, 0, is_causal, scale=scale, enable_gqa=enable_gqa
            )
        if enable_gqa:
            key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
        scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None:
            is_boolean = attn_mask.dtype == torch.bool
            scores = scores.masked_fill(~attn_mask, -math.inf) if is_boolean else scores + attn_mask
        return scores.softmax(-1) * mask * (1 / (1 - rate)) @ value
