"""Which of the things that a network returns are the image and the mask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from ..edge.errors import InputError

OUTPUTS = ("image", "mask")
Choice = Sequence[str] | Mapping[str, str]
"""A name for each thing returned, in their order; or the key or position of the image and of the mask."""


def check_choice(choice: Choice) -> None:
    names = list(choice)
    unknown = isinstance(choice, Mapping) and not set(names) <= set(OUTPUTS)
    if unknown or names.count("image") != 1 or names.count("mask") > 1:
        raise InputError(f"--outputs must name image once, and mask at most once; got {','.join(names)}.")


def _by_key(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return {str(key): value for key, value in returned.items()}
    if isinstance(returned, list | tuple):
        keys = getattr(returned, "_fields", map(str, range(len(returned))))
        return dict(zip(keys, returned, strict=True))
    return vars(returned) if is_dataclass(returned) else {}


def tensors_in(returned: Any) -> Iterator[Tensor]:
    if isinstance(returned, Tensor):
        yield returned
    for inner in _by_key(returned).values():
        yield from tensors_in(inner)


def _parts(returned: Any) -> tuple[str, dict[str, Any]]:
    """What the parts are called, and the parts. Those of a lone tensor are its channels."""
    parts = _by_key(returned) or {"0": returned}
    only, *others = parts.values()
    if not others and isinstance(only, Tensor) and only.ndim == 4 and only.shape[1] > 1:
        return "channel", {str(index): only[:, index : index + 1] for index in range(only.shape[1])}
    return "output", parts


def _keys(choice: Choice | None, kind: str, keys: list[str]) -> Mapping[str, str]:
    if isinstance(choice, Mapping):
        if missing := [key for key in choice.values() if key not in keys]:
            raise InputError(
                f"--outputs names {missing[0]}, and the network's {kind}s are {', '.join(keys)}."
            )
        return choice
    order = list(choice or OUTPUTS)
    wanted = [name for name in OUTPUTS if name in order]
    if set(wanted) <= set(keys):
        return {name: name for name in wanted}
    contradicted = any(key in OUTPUTS and key != name for key, name in zip(keys, order, strict=False))
    if len(keys) > 1 and keys[0] != "0" and (choice is None or contradicted):
        raise InputError(
            f"the network returns {', '.join(keys)}. Say which is which, with --outputs image=KEY,mask=KEY."
        )
    if len(keys) != len(order):
        raise InputError(
            f"the network returns {len(keys)} {kind}(s), and --outputs names {len(order)} ({', '.join(order)}). "
            "Pass --outputs image for an image alone, choose by position as in --outputs image=0,mask=2, or "
            "combine them with --postprocess."
        )
    return {name: keys[order.index(name)] for name in wanted}


def arrange(returned: Any, choice: Choice | None, logits: Sequence[str]) -> tuple[Tensor, Tensor, str]:
    """The image and the probability, each [1, depth, width], and in words what they were made of."""
    kind, parts = _parts(returned)
    arranged, words = {}, {"image": "", "mask": "no mask"}
    for name, key in _keys(choice, kind, list(parts)).items():
        output, words[name] = parts[key], f"{name} from {kind} {key}"
        shape = list(output.shape) if isinstance(output, Tensor) else []
        if len(shape) < 2 or math.prod(shape[:-2]) != 1:
            raise InputError(
                f"the network's {name} must be [batch, 1, depth, width]; it is {shape or type(output).__name__}. "
                "Reduce it to one channel with --postprocess."
            )
        if name in logits:
            output, words[name] = output.sigmoid(), f"{words[name]} (sigmoid added)"
        arranged[name] = output.float().reshape(1, *shape[-2:])
    image = arranged["image"]
    probability = arranged["mask"] if "mask" in arranged else torch.zeros(image.shape)
    if image.shape != probability.shape:
        sizes = f"{list(image.shape[1:])} and {list(probability.shape[1:])}"
        raise InputError(f"the network's image and mask must have one size; they are {sizes}.")
    return image, probability, ", ".join(words.values())
