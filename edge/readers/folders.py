"""The files of a folder that hold data."""

from pathlib import Path

from natsort import natsorted, ns

from .containers import kind_of, reading

_DATA_SUFFIXES = (".h5", ".hdf5", ".uff", ".mat", ".npy", ".npz")
_PICTURE_SUFFIXES = (".png", ".tif", ".tiff")


def data_files(folder: Path, pictures: bool = False) -> tuple[list[Path], list[Path]]:
    """The data files in natural order, and the others. A damaged data file counts, so that it is refused."""
    data, others = [], []
    for path in natsorted(folder.iterdir(), key=lambda path: (path.stem, path.suffix), alg=ns.IGNORECASE):
        if path.name.startswith(".") or path.is_dir():
            continue
        suffixes = _DATA_SUFFIXES + (_PICTURE_SUFFIXES if pictures else ())
        with reading(path):
            # Office documents are zip archives too, so a .npz counts by its name alone.
            is_data = path.suffix.lower() in suffixes or kind_of(path) not in (None, "picture", "NumPy .npz")
        (data if is_data else others).append(path)
    return data, others
