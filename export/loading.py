"""The user's code and weights. The code is run because they name it; nothing in a weights file ever is."""

import importlib
import importlib.util
import pickle
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ..edge.errors import InputError
from .file_kinds import refuse_foreign
from .legacy_checkpoint import load_legacy, stand_in
from .onnx_file import OnnxFile


def load_object(where: str) -> Any:
    """`FILE.py:NAME`, or `package.module:NAME`."""
    source, _, name = where.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{where} must be FILE.py:NAME, where NAME is a class or function in that file.")
    path = Path(source)
    if path.suffix == ".py" and not path.is_file():
        raise InputError(f"there is no file {path}.")
    module = _user_code(
        source, lambda: _import_file(path) if path.suffix == ".py" else importlib.import_module(source)
    )
    if not callable(found := getattr(module, name, None)):
        raise InputError(f"{source} has no class or function named {name}.")
    return found


def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.resolve().parent))  # As when it is run, so that it finds the files beside it.
    spec = importlib.util.spec_from_file_location(f"sonoedge_user_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _user_code(what: str, call: Callable[[], Any], mend: str = "") -> Any:
    try:
        return call()
    except (Exception, SystemExit) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{what} failed with {type(error).__name__}: {cause}. {mend}".strip()) from error


def load_model(where: str, arguments: Mapping[str, Any]) -> nn.Module:
    made = load_object(where)
    if not isinstance(made, nn.Module):
        made = _user_code(where, lambda: made(**arguments), "Give its arguments with --model-arg NAME=VALUE.")
    if not isinstance(made, nn.Module):
        raise InputError(f"{where} must give a torch.nn.Module, and gave {type(made).__name__}.")
    return (made.module if isinstance(made, nn.DataParallel) else made).cpu().float()


def load_models(
    sources: Sequence[str],
    arguments: Mapping[str, Any],
    weights: Sequence[Path],
    key: str | None,
    report: Callable[[str], None],
) -> list[nn.Module]:
    """One for each ONNX file among `sources`, or else one for each file of `weights`."""
    files = [Path(source) for source in sources if source.lower().endswith(".onnx") or Path(source).is_file()]
    for path in files:
        refuse_foreign(path, suffixes=path.suffix.lower() != ".onnx")
        if path.suffix.lower() != ".onnx":
            raise InputError(
                f"--model takes FILE.py:NAME or an ONNX file, not {path}. A checkpoint is --weights."
            )
    if len(files) == len(sources):
        if weights or arguments or key:
            raise InputError("an ONNX file holds its own weights, and takes no --weights or --model-arg.")
        report(f"network: {', '.join(sources)}")
        return list(map(OnnxFile, files))
    if len(sources) > 1 or not weights:
        raise InputError("give one --model FILE.py:NAME, and one --weights for each member of it.")
    models = [load_model(sources[0], arguments) for _ in weights]
    parameters = [id(each) for model in models for each in model.parameters()]
    if len(set(parameters)) < len(parameters):
        raise InputError(
            f"an ensemble needs separate models, and {sources[0]} gives the same layers each time."
        )
    for model, path in zip(models, weights, strict=True):
        wrapping, count = load_weights(model, path, key), sum(each.numel() for each in model.parameters())
        under = f", found under {wrapping}" if wrapping else ""
        report(f"network: {type(model).__name__}, {count:,} weights from {path}{under}")
    return models


def load_step(where: str) -> Callable[[Any], Any]:
    """Pre- or postprocessing: a function, a module, or a class of modules."""
    found = load_object(where)
    return _user_code(where, found) if isinstance(found, type) else found


def _read(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    if not zipfile.is_zipfile(path):
        return load_legacy(path)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(stand_in(name), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _tensors(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, inner in value.items() if isinstance(value, Mapping) else ():
        name = f"{prefix}{key}".replace("_orig_mod.", "")  # torch.compile's wrapping
        yield from [(name, inner)] if isinstance(inner, Tensor) else _tensors(inner, f"{name}.")


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> str:
    """Load strictly from the wrapping that holds exactly the model's tensors, and return its name."""
    refuse_foreign(path)
    mend = "Save model.state_dict() with torch.save, or as safetensors."
    try:
        tensors = dict(_tensors(_read(path)))
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        KeyError,
        ValueError,
        IndexError,
    ):
        raise InputError(
            f"{path} is damaged, or cannot be read without running code from it. {mend}"
        ) from None
    if not tensors:
        raise InputError(
            f"{path} holds no state dict. A whole pickled model is code, and is not loaded. {mend}"
        )
    wanted = model.state_dict()
    prefixes = {
        name.removesuffix(own) for name in tensors for own in wanted if f".{name}".endswith(f".{own}")
    }
    options = {
        prefix: {
            name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
        }
        for prefix in ([key.rstrip(".") + "."] if key else sorted(prefixes) or [""])
    }
    exact = [prefix for prefix, state in options.items() if state.keys() == wanted.keys()]
    if any(
        not torch.equal(options[prefix][name], options[exact[0]][name]) for prefix in exact for name in wanted
    ):
        raise InputError(
            f"{path} holds several sets of weights. Choose with --weights-key: {', '.join(exact)}"
        )
    prefix = exact[0] if exact else max(options, key=lambda each: len(options[each].keys() & wanted.keys()))
    state = options[prefix]
    problems = {
        "are missing": [name for name in wanted if name not in state],
        "are not in the model": [name for name in state if name not in wanted],
        "have another shape": [
            name for name in wanted if name in state and state[name].shape != wanted[name].shape
        ],
    }
    if found := [
        f"{len(names)} tensors {what}, such as {names[0]}" for what, names in problems.items() if names
    ]:
        raise InputError(
            f"{path} does not fit {type(model).__name__}: {'; '.join(found)}. Check --model-arg."
        )
    model.load_state_dict(state)
    return prefix
