import fcntl
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import termios

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.bundle import Bundle
from sonoedge.edge.errors import CheckFailed, InputError
from sonoedge.edge.front_ends import features
from sonoedge.edge.front_ends.reference import compound
from sonoedge.edge.readers import open_recording
from sonoedge.edge.recording import RecordingWriter
from sonoedge.simulation.acoustics import echoes
from sonoedge.simulation.scenes import THESIS_ACQUISITION, cyst_scene
from sonoedge.training.kept import alone_in
from sonoedge.training.network import thesis_network
from sonoedge.training.recipe import load_recipe
from sonoedge.training.team import Team

SCENES = """
[scenes]
kind = "thesis"
count = 20
[scenes.setup]
shape = [160, 16]
image_shape = [32, 16]
acquisition = {sampling_frequency_hz = 20.832e6, center_frequency_hz = 5.208e6, pitch_m = 0.3e-3}
"""
FLAGS = ("--sampling-frequency-hz", 20.832e6, "--center-frequency-hz", 5.208e6, "--pitch-m", 0.3e-3)
ANGLES_RAD = (-0.1, 0.0, 0.1)
STEERED = (*FLAGS, "--axes", "frames,angles,samples,elements", "--angle-rad", "-0.1,0,0.1")
STRAIGHT = (*FLAGS, "--axes", "frames,samples,elements")


def recipe(folder, scenes=SCENES, **settings):
    settings = {"width": 4, "steps": 3, "passes": 2} | settings
    lines = [f"{key} = {value!r}" for key, value in settings.items()]
    (path := folder / "small.toml").write_text("\n".join([*lines, scenes]))
    return path


def weights(run_folder):
    return load_file(run_folder / "weights.safetensors")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Five scenes under three angles; and the straight angle alone, with small targets and masks."""
    folder, shape = tmp_path_factory.mktemp("files"), (400, 64)
    scenes = [cyst_scene(np.random.default_rng(seed), THESIS_ACQUISITION, shape) for seed in range(5)]
    rf = [echoes(s.phantom.scatterers, THESIS_ACQUISITION, shape, s.physics, ANGLES_RAD) for s in scenes]
    np.save(folder / "angles.npy", rf)
    np.save(folder / "straight.npy", np.array(rf)[:, 1])
    np.save(folder / "targets.npy", np.full((5, 32, 16), 0.8))
    np.save(folder / "other.npy", np.full((5, 32, 16), 0.2))
    np.save(folder / "masks.npy", np.ones((5, 32, 16), np.uint8))
    return folder


@pytest.mark.parametrize("settings", [{"spread_reward": 0.4}, {"optimiser": "adam", "loss": "mae+mwur"}])
def test_a_killed_run_ends_where_an_unbroken_one_does(run, spawn, tmp_path, settings):
    command = ("train", "--recipe", recipe(tmp_path, steps=40, **settings), "--out")
    checkpoint, (screen, terminal) = tmp_path / "killed" / "checkpoint.pt", pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    process = spawn(*command, checkpoint.parent, until=checkpoint.exists, stderr=terminal)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "training:" in os.read(screen, 2**16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert 0 < torch.load(checkpoint)["step"] < 40

    run(*command, checkpoint.parent)
    run(*command, tmp_path / "unbroken")
    torch.testing.assert_close(weights(checkpoint.parent), weights(tmp_path / "unbroken"), rtol=0, atol=0)


def test_a_finished_run_keeps_its_bundle_and_calibration(run, tmp_path):
    out = tmp_path / "run"
    command = ("train", "--recipe", recipe(tmp_path), "--out", out)
    run(*command)
    bundle = Bundle.load(out / "bundle")
    ours = {"fingerprint": bundle.fingerprint, "lighting": bundle.manifest.lighting}
    calibration = Bundle.load().calibration.model_copy(update=ours)
    bundle.save_calibration(calibration, bundle.path)
    for name in ("checkpoint.pt", "examples.npy"):  # as one does to win room
        (out / name).unlink()
    before = {path: path.read_bytes() for path in (out / "weights.safetensors", *bundle.path.iterdir())}
    assert "keeps its calibration" in run(*command)
    assert {path: path.read_bytes() for path in before} == before
    (out / "examples.npy").unlink()
    recipe(tmp_path, steps=4)
    with pytest.raises(InputError, match="another recipe"):
        run(*command)


def test_it_learns_from_targets_and_reports_on_frames_held_out(run, rows_of, files, tmp_path):
    small = recipe(tmp_path, "", steps=60, learning_rate=0.02, split=[0.6, 0.0, 0.4], network="thesis")
    command = ("train", files / "straight.npy", *STRAIGHT, "--recipe", small, "--out", tmp_path / "run")
    masks = ("--target-masks", files / "masks.npy")
    [row] = rows_of(run(*command, "--targets", files / "targets.npy", *masks))
    assert (row["held out"], row["frames"], row["flat image"]) == ("test", "2", "0.0000")
    assert float(row["MAE"].split()[0]) < 0.05 < float(row["DAS"])
    assert float(row["Dice"].split()[0]) > 0.95
    assert len(np.load(tmp_path / "run" / "examples.npy")) == 3
    assert Bundle.load(tmp_path / "run" / "bundle").manifest.front_end.image_shape == (32, 16)

    for change in (("other.npy", *masks), ("targets.npy", *masks, "--sound-speed-m-s", 1480)):
        with pytest.raises(InputError, match="another recipe, start or data"):
            run(*command, "--targets", files / change[0], *change[1:])


def test_the_shipped_model_is_fine_tuned_on_several_angles(run, rows_of, files, tmp_path):
    settings = load_recipe("fine-tune").model_dump(mode="json", exclude_none=True)
    short = recipe(tmp_path, "", **settings | {"steps": 12, "batch": 1, "passes": 2})
    out = tmp_path / "run"
    after, before = rows_of(
        run("train", files / "angles.npy", *STEERED, "--from", "--recipe", short, "--out", out)
    )
    assert float(after["MAE"].split()[0]) < float(before["MAE"].split()[0]) < 0.1

    given = THESIS_ACQUISITION.model_dump() | {"angle_rad": ANGLES_RAD}
    first = next(iter(open_recording(files / "angles.npy", settings=given, axes=STEERED[-3])))
    examples = np.load(out / "examples.npy")
    np.testing.assert_allclose(examples["target"][0], compound(first.angles), atol=1e-3)
    assert set(np.unique(examples["mask"])) == {0, 1}, "the start's own masks keep that branch alive"


def test_a_live_recording_serves_for_tuning_and_then_not_for_calibrating(
    run, audited_scenes, restated, tmp_path
):
    blurred = restated(audited_scenes[3], pitch_m=lambda true: 1.1 * true)
    with RecordingWriter(tmp_path / "live.h5") as writer:
        for angles in (*audited_scenes[:3], blurred):
            writer.write(RecordedFrame(angles[1]))
            writer.write(RecordedFrame(angles[2], angles=tuple(angles)))
    small = recipe(tmp_path, "", width=16, steps=1, batch=1)
    printed = run(
        "train", tmp_path / "live.h5", "--from", "shipped", "--recipe", small, "--out", tmp_path / "run"
    )
    assert "1 frames are left out" in printed and "sound_speed_m_s" in printed
    targets = np.load(tmp_path / "run" / "examples.npy")["target"]
    np.testing.assert_allclose(targets, [compound(angles) for angles in audited_scenes[:3]], atol=1e-3)
    with pytest.raises(InputError, match="3 trained_on"):
        run(
            "calibrate",
            tmp_path / "live.h5",
            "--bundle",
            tmp_path / "run" / "bundle",
            "--out",
            tmp_path / "never",
        )


def test_two_processes_under_torchrun_do_the_work_of_one(run, files, tmp_path):
    # With fixed norm statistics and a dropout that drops nothing, dividing a batch changes only rounding.
    small = recipe(tmp_path, "", dropout=[0.0, 0.5, 1e-9], optimiser="adam", loss="mae", network="thesis")
    torch.manual_seed(0)
    save_file(thesis_network(4, features.CHANNELS).state_dict(), start := tmp_path / "start.safetensors")
    np.save(tmp_path / "masks.npy", np.random.default_rng(0).random((5, 32, 16)) > 0.5)
    command = ("train", files / "straight.npy", *STRAIGHT, "--recipe", small, "--from", start)
    command += ("--targets", files / "targets.npy", "--target-masks", tmp_path / "masks.npy", "--out")
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d")
    launcher += ("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "sonoedge.cli")
    done = subprocess.run(
        [*launcher, *map(str, command), tmp_path / "two"],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    run(*command, tmp_path / "one")
    # The other branch has real dropout, which each process draws for itself.
    one, two = (weights(tmp_path / name)["mask_head.weight"] for name in ("one", "two"))
    moved = (one - load_file(start)["mask_head.weight"]).abs().max()
    assert (one - two).abs().max() < 0.01 * moved


def test_the_two_processes_see_different_frames():
    assert [list(range(4))[Team(rank, 2).share(4)] for rank in range(2)] == [[0, 2], [1, 3]]
    with pytest.raises(InputError, match="does not divide among 3"):
        Team(0, 3).share(4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stpes": 3}, "stpes: unknown key"),
        ({"epochs": 3}, "either steps or epochs"),
        ({"split": [80, 10, 10]}, "add up to 1"),
        ({"front_end": "iq"}, "needs the `focused` front end"),
        ({"dropout": [0.0, 0.0, 0.5]}, "c or r above 0"),
        ({"loss": "mwur", "spread_reward": 0.4}, "belong to the `focused` loss"),
        ({"scenes": ""}, "Name the recordings"),
    ],
)
def test_a_bad_recipe_is_named(run, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run("train", "--recipe", recipe(tmp_path, **settings), "--out", tmp_path / "run")


def test_bad_data_is_named(run, files, tmp_path):
    def refused(message, rf, *flags, **settings):
        small = recipe(tmp_path, "", **settings)
        with pytest.raises(InputError, match=message):
            run("train", rf, *STRAIGHT, *flags, "--recipe", small, "--out", tmp_path / "run")

    straight, targets = files / "straight.npy", ("--targets", files / "targets.npy")
    refused("No frame has a reference. Pass --targets", straight)
    refused("one column for each of the 64 elements", straight, *targets, front_end="iq", network="thesis")
    refused("does not hold the recipe's network", straight, *targets, "--from", "shipped")
    refused("is not `shipped`", straight, *targets, "--from", files / "angles.npy")
    shutil.copy(straight, tmp_path / "damaged.safetensors")
    refused("is damaged", straight, *targets, "--from", tmp_path / "damaged.safetensors")
    np.save(tmp_path / "odd.npy", np.zeros((5, 30, 16)))
    refused("multiples of 16", straight, "--targets", tmp_path / "odd.npy")
    rf = np.load(straight)
    rf[3, 7, 7] = np.nan
    np.save(tmp_path / "nan.npy", rf)
    refused("Frame 3 .* not finite", tmp_path / "nan.npy", *targets)


def test_a_folder_that_is_not_this_runs_is_left_alone(run, tmp_path):
    small = recipe(tmp_path, learning_rate=1e30, steps=20)
    with pytest.raises(InputError, match="not empty"):
        run("train", "--recipe", small, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [small]
    with alone_in(tmp_path / "run"), pytest.raises(InputError, match="Another run is at work"):
        run("train", "--recipe", small, "--out", tmp_path / "run")
    with pytest.raises(CheckFailed, match="Lower the recipe's learning_rate"):
        run("train", "--recipe", small, "--out", tmp_path / "run")
    with pytest.raises(InputError, match="another recipe"):
        run("train", "--recipe", recipe(tmp_path), "--out", tmp_path / "run")
