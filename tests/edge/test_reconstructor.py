"""The shipped bundle, from RF to verdict."""

from dataclasses import replace

import numpy as np
import pytest

from sonoedge.calibration.metrics import dice, mae
from sonoedge.edge import Frame, Reconstructor, open_recording
from sonoedge.simulation import faults
from sonoedge.simulation.acoustics import Scatterers
from sonoedge.simulation.scanner import simulated_clip
from sonoedge.simulation.scenes import (
    COMPOUND_ANGLES_RAD,
    THESIS_ACQUISITION,
    cyst_scene,
    region_of,
    simulate_like,
    simulate_scene,
)
from sonoedge.simulation.tissue import Phantom, even_tissue

FAULTS = [
    (faults.noise_only, 0, "no_echo"),
    (faults.noise_only, 1, "incoherent_channels"),
    (faults.add_noise, 6, "low_snr"),
    (faults.dead_elements, 0.06, "dead_elements"),
    (faults.dead_elements, 0.25, "dead_elements"),
    (faults.clipping, 0.01, "clipping"),
    (faults.misstated("center_frequency_hz"), 0.5, "spectrum_mismatch"),
    (faults.shuffled_channels, 8, "channel_order"),
    (faults.shuffled_channels, 1000, "incoherent_channels"),
]


@pytest.fixture(scope="module")
def reconstruct():
    with Reconstructor() as reconstructor:
        yield reconstructor.reconstruct


@pytest.fixture(scope="module")
def frame():
    return next(simulated_clip(1))


def codes(result):
    return [reason.code for reason in result.reasons]


def test_a_clean_simulated_frame_is_trusted(reconstruct, frame):
    result = reconstruct(frame)
    assert (result.verdict, result.reasons, result.calibrated_on) == ("trusted", (), ("sonoedge-simulator",))
    assert result.confidence >= 0.95
    assert 0 < result.mwur_normalised < 1
    assert result.mwur == pytest.approx(np.median(result.uncertainty * (0.5 + result.conservative_mask)))
    assert np.all(result.conservative_mask >= result.mask)
    assert result.interval_half_width.shape == result.image.shape == (256, 128)


def test_unseen_scenes_beat_das_and_their_cysts_are_found(reconstruct):
    scenes = [simulate_scene("tissue", (77, index)) for index in range(10)]
    pairs = [(reconstruct(scene.frame), scene) for scene in scenes]
    network, das = np.mean([[mae(r.image, s.target), mae(r.das, s.target)] for r, s in pairs], axis=0)
    assert network < 0.55 * das
    # One of these scenes loses its cyst in noise, and is `low_snr`. docs/model.md counts such misses.
    overlaps = [
        dice(r.mask, s.target_mask) for r, s in pairs if r.verdict == "trusted" and s.target_mask.any()
    ]
    assert len(overlaps) >= 3 and min(overlaps) > 0.93


def test_wires_keep_their_place_and_level_and_no_cyst_is_invented(reconstruct):
    rng, shape = np.random.default_rng(0), (900, 128)
    tissue = even_tissue(rng, region_of(THESIS_ACQUISITION, shape), ()).scatterers
    wires = np.array([(-10e-3, 10e-3, 15), (0.15e-3, 18e-3, 40), (8e-3, 26e-3, 100)])
    joined = Scatterers(*np.hstack([[tissue.x_m, tissue.z_m, tissue.amplitude], wires.T]))
    scene = replace(cyst_scene(rng, THESIS_ACQUISITION, shape), phantom=Phantom(joined, ()))
    recorded = scene.record(rng, COMPOUND_ANGLES_RAD)
    result = reconstruct(recorded.frame)
    assert not result.mask.any()
    x_m, z_m = np.meshgrid(np.linspace(*result.x_m, 128), np.linspace(*result.z_m, 256))
    for wire_x_m, wire_z_m, _ in wires:
        distance_m = np.hypot(x_m - wire_x_m, z_m - wire_z_m)
        ours, wanted = result.image[distance_m < 2e-3], recorded.target[distance_m < 2e-3]
        assert distance_m[distance_m < 2e-3][ours.argmax()] < 0.25e-3
        assert ours.max() == pytest.approx(wanted.max(), abs=2 / 60)
    assert (result.image >= 1).sum() <= 3


@pytest.mark.parametrize(
    ("gain", "offset"), [(0.01, 0), (100, 0), (1e-25, 0), (1, 20000), (1, np.arange(128) * 50)]
)
def test_gain_and_offset_change_nothing(reconstruct, frame, gain, offset):
    wanted = reconstruct(frame)
    got = reconstruct(replace(frame, samples=(frame.samples * float(gain) + offset).astype(np.float32)))
    assert got.verdict == wanted.verdict
    assert mae(got.image, wanted.image) < 1e-3
    assert got.mwur == pytest.approx(wanted.mwur, rel=0.01)


@pytest.mark.parametrize(("fault", "strength", "code"), FAULTS)
def test_faults_are_named_and_get_a_picture_but_no_bound(reconstruct, frame, fault, strength, code):
    result = reconstruct(fault(frame, strength, np.random.default_rng(1)))
    assert (result.verdict, codes(result)) == ("uncertain", [code])
    assert result.das.shape == result.image.shape
    assert result.mwur > 0
    assert result.error_bound is result.confidence is None


def test_broken_elements_are_listed(reconstruct, frame):
    samples = frame.samples.copy()
    samples[:, 40:72] //= 30
    samples[:, 0], samples[:, 100] = 0, 32767
    samples[:, 110] = np.random.default_rng(0).integers(-30000, 30000, len(samples))
    assert "Elements 0, 40-71, 100, 110 " in reconstruct(replace(frame, samples=samples)).reasons[0].text


def test_a_frozen_stream_is_uncertain_and_still_reconstructed(reconstruct, frame):
    frozen = reconstruct(frame, previous=replace(frame, samples=frame.samples.copy(), frame_id=9))
    assert (frozen.verdict, codes(frozen)) == ("uncertain", ["frozen_stream"])
    assert np.array_equal(frozen.image, reconstruct(frame).image)


def test_a_disguised_repeat_is_frozen_and_a_still_probe_is_not(reconstruct, frame):
    rng, shape = np.random.default_rng(0), frame.samples.shape

    def noisy():
        samples = frame.samples + rng.normal(0, 1.5, shape).round().astype(np.int16)
        samples[-200:] = 0
        return samples

    def is_frozen(samples, *earlier):
        result = reconstruct(
            replace(frame, samples=samples), [replace(frame, samples=each) for each in earlier]
        )
        return "frozen_stream" in codes(result)

    first, second = noisy(), noisy()
    stamped, stale = first.copy(), np.vstack([second[:900], first[900:]])
    stamped[0, 0] += 99
    assert not is_frozen(noisy(), first, second)
    assert is_frozen(first, first, second) and is_frozen(stamped, first) and is_frozen(stale, first)
    assert is_frozen(*(first + rng.integers(-1, 2, shape, np.int16) for _ in range(2)))
    assert is_frozen(stamped / 7, first / 7)


@pytest.mark.parametrize("source", [None, "another-scanner"])
def test_other_sources_get_no_bound(reconstruct, frame, source):
    result = reconstruct(replace(frame, source=source))
    assert (result.verdict, codes(result)) == ("uncertain", ["not_calibrated_for_source"])
    assert result.error_bound is result.confidence is result.interval_half_width is None


def test_settings_beyond_the_calibration_are_named(reconstruct):
    result = reconstruct(simulate_like(THESIS_ACQUISITION, (900, 48), seed=0))
    assert codes(result) == ["outside_calibrated_range"]
    assert "elements is 48" in result.reasons[0].text


@pytest.mark.parametrize(
    ("samples", "settings", "code"),
    [
        (np.zeros((500, 64), np.int16), {}, "blank"),
        (np.tile(np.arange(64, dtype=np.float32) / 7, (500, 1)), {}, "blank"),
        (np.where(np.eye(500, 64), np.nan, 1), {}, "non_finite"),
        (np.where(np.eye(500, 64), 1e300, 1), {}, "non_finite"),
        (np.eye(4, 64), {}, "unsupported_settings"),
        (np.ones(500), {}, "unsupported_settings"),
        (np.eye(500, 64, dtype=np.complex64), {}, "unsupported_settings"),
        (np.eye(500, 64), {"demodulation_frequency_hz": 5e6}, "unsupported_settings"),
        (np.eye(500, 64), {"depth_m": (0.1, 0.2)}, "unsupported_settings"),
        (np.eye(500, 64), {"sampling_frequency_hz": 10.416e6}, "unsupported_settings"),
    ],
)
def test_unusable_frames_are_rejected(reconstruct, samples, settings, code):
    result = reconstruct(Frame(samples, THESIS_ACQUISITION.model_copy(update=settings), frame_id=7))
    assert (result.verdict, codes(result), result.frame_id) == ("rejected", [code], 7)
    assert result.image is result.mwur is None


@pytest.mark.parametrize(
    "name", ["calf_muscle_pybf.hdf5", "rotating_disc_must.mat", "field2_points_pybf.hdf5"]
)
def test_public_recordings_are_healthy_until_a_fault_is_added(reconstruct, recordings, name):
    frames = [recorded.frame for recorded in open_recording(recordings / name)]
    for result in map(reconstruct, frames):
        assert codes(result) == ["not_calibrated_for_source"]
        assert result.mask.mean() <= 0.005
    for fault, strength, code in FAULTS:
        found = codes(reconstruct(fault(frames[0], strength, np.random.default_rng(1))))
        assert code in found
