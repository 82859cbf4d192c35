"""`replay` and `inspect`, as a user runs them."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from PIL import Image

from sonoedge.cli.main import sonoedge
from sonoedge.edge import Acquisition, Frame, Reconstructor
from sonoedge.edge.bundle import SHIPPED
from sonoedge.edge.errors import CheckFailed, InputError
from sonoedge.edge.result_file import read_results
from sonoedge.simulation.scenes import simulate_like

ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)
FLAGS = ["--sampling-frequency-hz", "20e6", "--center-frequency-hz", "5e6", "--pitch-m", "3e-4"]
AXES = ["--axes", "frames,samples,elements"]


@pytest.fixture(scope="module")
def frames():
    """Two scenes, the second frozen, then a blank."""
    first, second = (simulate_like(ACQUISITION, (512, 64), seed).samples for seed in (0, 1))
    return np.array([first, second, second, 0 * first])


@pytest.fixture
def scan(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", frames)
    return ["scan.npy", *FLAGS, *AXES]


def run(*arguments):
    outcome = CliRunner().invoke(sonoedge, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


def test_replay_gives_the_reconstructors_results_and_every_picture(scan, frames):
    output = run(
        "replay",
        *scan,
        "--out",
        "r.h5",
        "--png",
        "r.png",
        "--gif",
        "r.gif",
        "--dicom",
        "r.dcm",
        "--fps",
        "25",
    )
    with Reconstructor() as reconstructor, read_results("r.h5") as rows:
        direct = reconstructor.reconstruct(Frame(frames[1], ACQUISITION))
        np.testing.assert_array_equal(rows[1].result.image, direct.image)
        assert rows[1].result.mwur == direct.mwur
        frozen = [any(reason.code == "frozen_stream" for reason in row.result.reasons) for row in rows]
        assert frozen == [False, False, True, False]
        assert rows.column("verdict").tolist() == ["uncertain"] * 3 + ["rejected"]
        assert "--sound-speed-m-s" in rows.about["notes"]
    assert "3 uncertain, 1 rejected" in output
    with Image.open("r.gif") as gif, Image.open("r.png") as png:
        assert (gif.n_frames, gif.size) == (4, png.size)
    cine = pydicom.dcmread("r.dcm")
    assert (cine.NumberOfFrames, cine.FrameTime) == (4, 40)


def test_report_needs_no_result_file(scan, tmp_path):
    np.save("truth.npy", np.full((4, 256, 128), 0.5))
    run("replay", *scan, "--report", "r.html", "--targets", "truth.npy")
    assert "MAE" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.html", "scan.npy", "truth.npy"]


def test_against_passes_a_rerun_and_fails_a_change(scan):
    run("replay", *scan, "--out", "old.h5", "--masks", "fresh")
    run("replay", *scan, "--against", "old.h5", "--masks", "fresh")
    with read_results("old.h5") as rows:
        assert rows[1].result.mwur != rows[2].result.mwur
    with pytest.raises(CheckFailed):
        run("replay", *scan, "--against", "old.h5", "--sound-speed-m-s", "1400")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--out", "old.h5"], "--overwrite"),
        (["--out", "scan.npy", "--overwrite"], "also an input"),
        (["--out", "truth.npy", "--targets", "truth.npy", "--overwrite"], "also an input"),
        (["--out", "old.h5", "--against", "old.h5", "--overwrite"], "also an input"),
        (["--out", "new", "--gif", "new"], "another output"),
        (["--out", "absent/r.h5"], "no folder"),
        (["--out", "old.h5", "--overwrite", "--pitch-m", "0.3"], "Is it in mm"),
        (["--out", "new.h5", "--against", "old.h5"], "result file"),
        (["--report", "s.toml", "--settings", "s.toml", "--overwrite"], "also an input"),
        (["--png", ".", "--overwrite"], "holds the input"),
        (["--png", "old.h5", "--overwrite"], "in the way"),
        (["--out", "old.h5", "--overwrite", "--targets", "small.npy"], "must be"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(scan, tmp_path, arguments, said):
    (tmp_path / "old.h5").write_text("precious")
    np.save("truth.npy", np.zeros((4, 256, 128), np.uint8))
    np.save("small.npy", np.zeros((4, 8, 8), np.uint8))
    (tmp_path / "s.toml").write_text("sound_speed_m_s = 1480")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=said):
        run("replay", *scan, *arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_replay_keeps_its_frames(scan, frames, tmp_path, ending):
    np.save("scan.npy", np.tile(frames[:2], (400, 1, 1)))
    out = tmp_path / "r.h5"
    command = [sys.executable, "-m", "sonoedge.cli", "replay", *scan, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 180
        while (
            not (out.exists() and out.stat().st_size > 2e6)
            and process.poll() is None
            and time.monotonic() < deadline
        ):
            time.sleep(0.02)
        process.send_signal(ending)
        errors = process.communicate(timeout=60)[1]
    with read_results(out) as rows:
        assert 0 < len(rows) < 800
        assert all(np.isfinite(row.result.image).all() for row in rows)
        if ending == signal.SIGINT:
            assert process.returncode == 130
            assert f"holds the {len(rows)} finished frames" in errors


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay", "scan.npy", "--against", "in", "--out", "in/scan.npy"],
        ["replay", "scan.npy", "--targets", "in", "--png", "in"],
        ["replay", "scan.npy", "--target-masks", "in:mask", "--png", "in/new.png"],
        ["replay", "scan.npy", "--bundle", "bundle", "--gif", "bundle/manifest.json"],
        ["inspect", "in", "--preview", "in/scan.npy"],
    ],
)
def test_no_output_goes_into_an_input_folder(scan, tmp_path, arguments):
    (tmp_path / "in").mkdir()
    shutil.copy("scan.npy", "in")
    shutil.copytree(SHIPPED, "bundle")
    with pytest.raises(InputError, match="input"):
        run(*arguments, *scan[1:], "--overwrite")


def test_a_failed_write_keeps_the_old_outputs_and_the_finished_frames(scan, tmp_path):
    for name in ("r.h5", "r.html", "r.unfinished.h5"):
        (tmp_path / name).write_text("precious")
    arguments = ["replay", *scan, "--out", "r.h5", "--report", "r.html", "--overwrite"]
    done = subprocess.run(
        [sys.executable, "-m", "sonoedge.cli", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_400_000,) * 2),
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "error: r.h5 cannot be written: File too large. "
        "r.unfinished-2.h5 holds the 2 finished frames. r.h5 is unchanged.",
    )
    assert {(tmp_path / name).read_text() for name in ("r.h5", "r.html", "r.unfinished.h5")} == {"precious"}

    run("replay", *scan, "--out", "r.h5", "--overwrite")
    with read_results("r.unfinished-2.h5") as kept, read_results("r.h5") as rows:
        assert (len(kept), len(rows), len(os.listdir())) == (2, 4, 5)
        np.testing.assert_array_equal(kept[1].result.image, rows[1].result.image)


def test_sigterm_during_a_gif_leaves_no_pictures_behind(scan, frames, tmp_path):
    np.save("scan.npy", np.tile(frames[:2], (5, 1, 1)))
    (tmp_path / "a.gif").write_text("precious")
    (tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "sonoedge.cli", "replay", *scan, "--gif", "a.gif", "--overwrite"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path / "temporary")}) as process:
        while not any(tmp_path.glob(".*/a.gif")) and process.poll() is None:
            time.sleep(0.005)
        assert any(tmp_path.glob("temporary/*/results.h5"))
        process.terminate()
        assert process.wait(60) == 143
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.gif", "scan.npy", "temporary"]
    assert (tmp_path / "a.gif").read_text() == "precious"


def test_inspect_says_where_each_setting_came_from(frames, tmp_path):
    np.savez(tmp_path / "a.npz", rf=frames[:2], fs=20e6, pitch=1e-4, angle=0)
    (tmp_path / "s.toml").write_text("pitch_m = 2e-4\nsound_speed_m_s = 1480\n")
    files = [str(tmp_path / name) for name in ("a.npz", "s.toml", "das.png")]
    output = run("inspect", files[0], "--settings", files[1], "--pitch-m", "3e-4", "--preview", files[2])
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in output.splitlines()}
    assert lines["frames"] == "2"
    assert lines["sampling_frequency_hz"] == "2e+07 (fs)"
    assert (lines["pitch_m"], lines["sound_speed_m_s"]) == ("0.0003 (given)", "1480 (given)")
    assert "estimated from the spectrum" in lines["center_frequency_hz"]
    with Image.open(files[2]) as preview:
        assert np.asarray(preview).std() > 20
