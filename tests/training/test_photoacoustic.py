import json
import socket
from dataclasses import replace

import numpy as np
import pytest

from sonoedge.edge.acquisition import Acquisition, Frame
from sonoedge.edge.errors import InputError
from sonoedge.edge.front_ends.reference import das_image
from sonoedge.edge.readers import open_recording
from sonoedge.edge.reconstructor import Reconstructor
from sonoedge.edge.result_file import read_results
from sonoedge.simulation.acoustics import Physics, Scatterers, echoes
from sonoedge.simulation.scenes import SETUPS, THESIS_ACQUISITION, simulate_scene
from sonoedge.streaming import FramePublisher, ResultSubscriber
from sonoedge.streaming.wire.codec import decode_frame, encode_frame

ONE_WAY, SHAPE = SETUPS["photoacoustic"].acquisition, (790, 128)
X_M, Z_M = 4e-3, 21e-3
ARRIVAL_S = np.hypot(ONE_WAY.element_x_m(128) - X_M, Z_M) / 1540


def test_a_source_is_heard_after_one_way():
    source = Scatterers(np.array([X_M]), np.array([Z_M]), np.ones(1))
    [rf] = echoes(source, ONE_WAY, SHAPE, Physics(5.208e6), [0.0])
    np.testing.assert_allclose(rf.argmax(axis=0), ARRIVAL_S * 31.25e6, atol=0.6)


def test_a_source_is_shown_where_it_is():
    periods = (np.arange(790)[:, None] / 31.25e6 - ARRIVAL_S) * 5.208e6
    image, x_m, z_m = das_image(
        Frame(np.cos(2 * np.pi * periods) * np.exp(-(periods**2)), ONE_WAY), (256, 256)
    )
    row, column = np.unravel_index(image.argmax(), image.shape)
    found = (np.linspace(*x_m, 256)[column], np.linspace(*z_m, 256)[row])
    assert found == pytest.approx((X_M, Z_M), abs=0.15e-3)


def test_the_truth_lies_where_the_sound_comes_from():
    scene = simulate_scene("photoacoustic", 4)
    assert scene.frame.samples.shape == SHAPE and scene.target.shape == scene.target_mask.shape == (256, 256)
    das, vessels = das_image(scene.frame, (256, 256))[0], scene.target_mask > 0.4
    shifts = [(down, right) for down in (-4, 0, 4) for right in (-4, 0, 4)]
    assert max(shifts, key=lambda shift: das[np.roll(vessels, shift, (0, 1))].mean()) == (0, 0)


def test_a_scene_whose_only_vessel_misses_the_image_is_drawn_again():
    scene = simulate_scene("photoacoustic", (1, 496))
    assert scene.frame.samples.any() and 0.5 < scene.target_mask.max() <= 1


def test_echo_frames_travel_as_before():
    for acquisition in (THESIS_ACQUISITION, ONE_WAY):
        parts = encode_frame(Frame(np.zeros((4, 4), np.int16), acquisition))
        assert ("one_way" in json.loads(parts[1])["acquisition"]) == acquisition.one_way
        assert decode_frame(parts).acquisition == acquisition
    with pytest.raises(InputError, match="angle_rad must be 0"):
        Acquisition.parse(ONE_WAY.model_dump() | {"angle_rad": 0.1}, "rf")


def test_train_export_serve_and_replay(run, spawn, tmp_path):
    scenes, bundle = tmp_path / "scenes.h5", tmp_path / "run" / "bundle"
    (tmp_path / "small.toml").write_text("width = 4\nsteps = 2\nbatch = 1\npasses = 2")
    run("simulate", "--scenes", "photoacoustic", "--count", 2, "--out", scenes)
    run("train", scenes, "--recipe", tmp_path / "small.toml", "--out", bundle.parent)
    concentration = np.load(bundle.parent / "examples.npy")["mask"]
    assert ((concentration > 0.1) & (concentration < 0.9)).any()

    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        frames, results = (f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    frame = next(iter(open_recording(scenes))).frame
    echo = replace(frame, acquisition=THESIS_ACQUISITION)
    with FramePublisher(frames) as scanner, ResultSubscriber(results) as subscriber:
        spawn("serve", "--bundle", bundle, "--backend", "cpu", "--frames", frames, "--results", results)
        run("replay", scenes, "--bundle", bundle, "--backend", "cpu", "--out", tmp_path / "results.h5")
        assert subscriber.next_status(300)
        scanner.wait_for_subscriber(300)
        scanner.send(frame)
        served = subscriber.receive(300).result
        scanner.send(echo)
        refused = subscriber.receive(300).result
    with read_results(tmp_path / "results.h5") as replayed:
        assert served.image.shape == served.probability.shape == (256, 256)
        np.testing.assert_allclose(served.image, replayed[0].result.image, atol=1e-3)
        assert served.mwur == pytest.approx(replayed[0].result.mwur, rel=1e-3)
    assert [reason.code for reason in served.reasons] == ["not_calibrated_for_source"]
    assert refused.verdict == "rejected" and "The frame is pulse-echo" in refused.reasons[0].text

    with Reconstructor() as shipped:
        refused = shipped.reconstruct(frame)
    assert refused.verdict == "rejected" and "The frame is photoacoustic" in refused.reasons[0].text
