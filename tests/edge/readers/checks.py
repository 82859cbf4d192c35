import hdf5storage
import numpy as np
import pytest
import scipy.io

from sonoedge.edge.errors import InputError
from sonoedge.edge.front_ends.reference import compound, das_image
from sonoedge.edge.readers import open_recording

from . import point

DEPTHS = {"depth_m": (0.008, 0.016)}


def read(path, settings=None, **options):
    with open_recording(path, settings={**DEPTHS, **(settings or {})}, **options) as recording:
        frames = list(recording)
        assert len(frames) == len(recording)
        return frames


def notes(path, settings=None):
    with open_recording(path, settings=settings) as recording:
        return " ".join(recording.notes)


def refusal(path, settings=None, **options):
    with pytest.raises(InputError) as caught:
        read(path, settings, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def assert_sees_point(recorded, angles=None, z=point.Z_M):
    """Every angle by itself, and their compound, put the point where it is."""
    if angles is not None:
        assert [frame.acquisition.angle_rad for frame in recorded.angles] == pytest.approx(angles, abs=1e-6)
        assert recorded.frame is recorded.angles[np.abs(angles).argmin()]
    frames = recorded.angles or (recorded.frame,)
    _, x_m, z_m = das_image(recorded.frame)
    for image in [das_image(frame)[0] for frame in frames] + [compound(frames)]:
        rows, columns = np.nonzero(image > image.max() - 0.03)
        assert np.interp(rows.mean(), (0, 255), z_m) == pytest.approx(z, abs=0.04e-3)
        assert np.interp(columns.mean(), (0, 127), x_m) == pytest.approx(point.X_M, abs=0.16e-3)


def save_mat(path, variables, version="5"):
    """A list of dicts becomes a struct array, and a tuple a cell."""

    def convert(value):
        if isinstance(value, dict):
            return {name: convert(field) for name, field in value.items()}
        if isinstance(value, list):
            structs = np.empty((1, len(value)), [(name, object) for name in value[0]])
            for index, struct in enumerate(value):
                structs[0, index] = tuple(map(convert, struct.values()))
            return structs
        if isinstance(value, tuple):
            cell = np.empty((1, len(value)), object)
            for index, item in enumerate(value):
                cell[0, index] = item
            return cell
        return value if isinstance(value, str) else np.atleast_2d(value)

    if version == "5":
        scipy.io.savemat(path, convert(variables), do_compression=True)
    else:
        hdf5storage.savemat(path, convert(variables), store_python_metadata=False, truncate_existing=True)
    return path
