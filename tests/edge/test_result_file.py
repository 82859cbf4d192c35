import signal
import subprocess
import sys
from dataclasses import fields

import h5py
import numpy as np
import pytest

from sonoedge.edge.errors import InputError
from sonoedge.edge.result import ARRAYS, SCORES, Reason, Result
from sonoedge.edge.result_file import ResultWriter, read_results

REJECTED = Result(3, 4, "rejected", (Reason("blank", 'Nothing "é" here.'),), "cpu", "b@1")


def full(frame_id, shape=(6, 4)):
    rng = np.random.default_rng(frame_id)
    arrays = {name: (2 * rng.random(shape)).astype(dtype) for name, dtype in ARRAYS.items()}
    scores = {name: rng.random() for name in SCORES}
    return Result(
        frame_id,
        2**62 + 1,
        "trusted",
        (),
        "cpu",
        "b@1",
        (-1.0, 1.0),
        (0.0, 2.0),
        ("lab",),
        **scores,
        **arrays,
    )


def write(path, results):
    with ResultWriter(path, about={"recording": "a.mat"}) as writer:
        for result in results:
            writer.write(result, latency_ms=1.5)
    return path


def test_every_field_comes_back(tmp_path):
    results = [REJECTED, *map(full, range(300)), REJECTED]
    with read_results(write(tmp_path / "r.h5", results)) as rows:
        assert rows.about == {"recording": "a.mat"}
        assert (rows[-1].latency_ms, rows[299].result.frame_id) == (1.5, 298)
        for row, result in zip(rows, results, strict=True):
            for field in fields(Result):
                np.testing.assert_equal(getattr(row.result, field.name), getattr(result, field.name))


@pytest.mark.parametrize("second", [full(1), REJECTED])
def test_plain_h5py_sees_one_row_per_frame_and_nan_for_null(tmp_path, second):
    with h5py.File(write(tmp_path / "r.h5", [REJECTED, second])) as file:
        assert {len(dataset) for dataset in file.values()} == {2}
        assert {"frame_id", "image", "mask", "uncertainty", "mwur", "confidence", "x_m", "z_m"} <= set(file)
        assert file["verdict"][0] == b"rejected"
        assert all(np.isnan(file[name][0]).all() for name in ("mwur", "image", "x_m"))
        assert file.attrs["version"] == 2


def test_a_folder_reads_as_one_file(tmp_path):
    for name, ids in (("2.h5", [0, 1]), ("9.h5", []), ("10.h5", [2])):
        write(tmp_path / name, map(full, ids))
    with read_results(tmp_path) as rows:
        assert rows.column("frame_id").tolist() == [row.result.frame_id for row in rows] == [0, 1, 2]
        np.testing.assert_array_equal(rows[2].result.image, full(2).image)


def test_flushed_rows_survive_a_kill(tmp_path):
    script = """
import os, runpy, sys
test = runpy.run_path(sys.argv[1])
writer = test["ResultWriter"](sys.argv[2])
for n in range(200):
    writer.write(test["full"](n))
    if n == 99:
        writer.flush()
os.kill(os.getpid(), 9)
"""
    assert (
        subprocess.run([sys.executable, "-c", script, __file__, tmp_path / "r.h5"]).returncode
        == -signal.SIGKILL
    )
    with read_results(tmp_path / "r.h5") as rows:
        assert len(list(rows)) == 100
        np.testing.assert_array_equal(rows[99].result.image, full(99).image)


def test_every_finished_row_survives_a_file_size_limit(tmp_path):
    script = """
import resource, runpy, sys
test = runpy.run_path(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 10**6,) * 2)
try:
    with test["ResultWriter"](sys.argv[2], image_shape=(256, 128)) as writer:
        for n in range(100):
            writer.write(test["full"](n, (256, 128)))
except OSError as error:
    print(n, error.strerror)
"""
    said = subprocess.check_output([sys.executable, "-c", script, __file__, tmp_path / "r.h5"], text=True)
    assert said == "5 File too large\n"
    with read_results(tmp_path / "r.h5") as rows:
        np.testing.assert_equal(
            [vars(row.result) for row in rows], [vars(full(n, (256, 128))) for n in range(5)]
        )


def test_refusals(tmp_path):
    path = write(tmp_path / "r.h5", [full(0)])
    with pytest.raises(FileExistsError):
        ResultWriter(path)
    with pytest.raises(InputError, match="pictures"):
        write(tmp_path / "mixed.h5", [full(0), full(1, (8, 4))])
    with read_results(tmp_path / "mixed.h5") as rows:
        assert len(rows) == 1
    with h5py.File(path, "a") as file:
        file.attrs["version"] = 3
    with pytest.raises(InputError, match="version 3"):
        read_results(path)
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="truncated"):
        read_results(tmp_path / "cut.h5")


def test_memory_does_not_grow_with_the_rows(tmp_path):
    # In a fresh process, where no memory that other tests freed can hide the growth.
    script = """
import sys, numpy, psutil
from sonoedge.edge.result import ARRAYS, Result
from sonoedge.edge.result_file import ResultWriter
result = Result(0, 0, "uncertain", (), "cpu", "b@1", **dict.fromkeys(ARRAYS, numpy.zeros((2, 2))))
with ResultWriter(sys.argv[1]) as writer:
    for _ in range(2):
        for _ in range(10_000):
            writer.write(result)
        print(psutil.Process().memory_info().rss)
"""
    half_way, at_end = map(
        int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "r.h5"]).split()
    )
    assert at_end - half_way < 1e6
