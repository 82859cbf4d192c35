"""What a file is, when it was given as a model or as weights and is neither."""

import zipfile
from pathlib import Path

from ..edge.errors import InputError

_CONVERT = "Convert the network to ONNX with its Dropout nodes, and give that as --model."
_SOURCE = "Give the network's class as --model and its state dict as --weights."
_BY_START = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    b"\x89HDF": f"an HDF5 file, as Keras saves. {_CONVERT}",
    b"MATLAB": f"a MATLAB file. {_CONVERT}",
    b"ftrt": f"a TensorRT engine, which has no dropout left. {_SOURCE}",
    b"\x93NUMPY": f"a NumPy array. {_SOURCE}",
}
_BY_MEMBER = {
    "constants.pkl": f"a TorchScript archive, whose dropouts we cannot reach. {_SOURCE}",
    "archive_format": f"a torch.export archive. {_SOURCE}",
    "model.weights.h5": f"a Keras model. {_CONVERT}",
}
_BY_SUFFIX = {
    ".onnx": "an ONNX file. Give it as --model, without --weights.",
    ".pb": f"a TensorFlow graph. {_CONVERT}",
    ".tflite": f"a TensorFlow Lite model, which has no dropout left. {_CONVERT}",
    ".xml": f"an OpenVINO model, which has no dropout left. {_SOURCE}",
    ".npz": f"a NumPy archive. {_SOURCE}",
}


def refuse_foreign(path: Path, *, suffixes: bool = True) -> None:
    """Raises if the file is of a kind that we know and do not take."""
    with path.open("rb") as file:
        start = file.read(32)
    kinds = [kind for magic, kind in _BY_START.items() if start.startswith(magic)]
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
        kinds += [kind for name, kind in _BY_MEMBER.items() if name in names]
    if suffixes and path.suffix.lower() in _BY_SUFFIX:
        kinds.append(_BY_SUFFIX[path.suffix.lower()])
    if kinds:
        raise InputError(f"{path} is {kinds[0]}")
