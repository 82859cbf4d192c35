"""Lets a traced network read its own settings in Python, as in `if self.is_ready:` or `float(self.gain)`.

PyTorch traces with tensors that hold no values. So an eager run notes those that no input has a part in.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .outputs import tensors_in

_READS = ("__bool__", "__float__", "__index__", "__int__", "item", "numpy")


class NotedConstants(TorchFunctionMode):
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.values: list[Any] = []
        """What each reading gave, or None where that follows from the inputs."""
        # By storage, which views share. Holding the tensor keeps its address from being reused.
        self._varying = {each.untyped_storage().data_ptr(): each for each in inputs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        varies = any(
            each.untyped_storage().data_ptr() in self._varying for each in tensors_in((args, kwargs))
        )
        if func.__name__ in _READS:
            self.values.append(None if varies else result)
        elif func.__name__ == "tolist":  # While tracing, it takes each item in turn.
            self.values += [None if varies else each for each in args[0].flatten().tolist()]
        elif varies:
            written = tensors_in(args[0] if func.__name__ == "__setitem__" else result)
            self._varying |= {each.untyped_storage().data_ptr(): each for each in written}
        return result


class ReplayedConstants(TorchFunctionMode):
    def __init__(self, values: Iterable[Any]) -> None:
        super().__init__()
        self._values = iter(values)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_reading = func.__name__.removesuffix(".default") in _READS
        value = next(self._values, None) if is_reading else None
        return func(*args, **(kwargs or {})) if value is None else value
