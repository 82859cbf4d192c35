import numpy as np
import pytest

from . import point
from .checks import assert_sees_point, read, refusal, save_mat
from .point import ANGLES, F0, FS, PITCH, C

START_DEPTH, PEAK, LENS_MM, ROWS = 12.0, 3.5, 0.6, 480
DEPTHS_M = (0.012, 0.013, 0.014)


def workspace(mode="NS200BW", units="mm", rounds=1, elements=64):
    """Three frames in a ring whose oldest is the third, on scrambled channels, with the TX out of order."""
    per_unit_m = 1e-3 if units == "mm" else C / F0
    starts = (2 * START_DEPTH - PEAK - 2 * LENS_MM * 1e-3 * F0 / C) / F0 - point.lead()
    connector = np.random.default_rng(0).permutation(80)[:64]
    buffer = np.zeros((3 * rounds * ROWS + 100, 80, 3), np.int16)
    for slot, z in zip((2, 0, 1), DEPTHS_M, strict=True):
        shots = point.shots(starts, z=z)
        if mode == "BS100BW":
            mixed = point.shots(starts, kind=point.iq)
            shots = np.stack([mixed.real, -mixed.imag], axis=2).reshape(3, ROWS, 64)
        buffer[: 3 * rounds * ROWS, connector, slot] = np.tile(shots.reshape(-1, 64), (rounds, 1))
    receive = {"startDepth": START_DEPTH, "decimSampleRate": FS / 1e6, "quadDecim": 1.0, "sampleMode": mode}
    receive |= {"demodFrequency": F0 / 1e6, "bufnum": 1.0, "mode": 0.0, "Apod": np.ones(64), "aperture": 9.0}
    shots = [(frame, shot) for frame in range(3) for shot in range(3 * rounds)]
    if elements > 64:
        connector = connector[(np.arange(elements) - 8) % 64]
    return {
        "RcvData": (buffer,),
        "Trans": {
            "name": "L7-4",
            "type": 0.0,
            "units": units,
            "frequency": F0 / 1e6,
            "spacingMm": PITCH * 1e3,
            "lensCorrection": LENS_MM * 1e-3 / per_unit_m,
            "ElementPos": point.positions(elements).T / per_unit_m,
            "ConnectorES": connector[:, None] + 1.0,
        },
        "Resource": {"Parameters": {"speedOfSound": C}, "RcvBuffer": {"lastFrame": 2.0}},
        "TW": {"peak": PEAK},
        "TX": [
            {
                "waveform": 1.0,
                "focus": 0.0,
                "Steer": np.array([angle, 0]),
                "Apod": np.ones(64),
                "Delay": point.delays(angle) * F0,
            }
            for angle in ANGLES[::-1]
        ],
        "Receive": [
            {
                **receive,
                "framenum": frame + 1.0,
                "startSample": shot * ROWS + 1.0,
                "endSample": (shot + 1.0) * ROWS,
            }
            for frame, shot in shots
        ],
        "Event": [{"tx": 3.0 - shot % 3, "rcv": n + 1.0} for n, (_, shot) in enumerate(shots)]
        + [{"tx": 0.0, "rcv": 0.0}],
    }


@pytest.mark.parametrize(("version", "units"), [("5", "mm"), ("7.3", "wavelengths")])
def test_frames_come_oldest_first_with_the_point_in_place(tmp_path, version, units):
    frames = read(save_mat(tmp_path / "a.mat", workspace(units=units), version))
    for recorded, z in zip(frames, DEPTHS_M, strict=True):
        assert_sees_point(recorded, ANGLES, z)


def test_interleaved_iq(tmp_path):
    recorded = read(save_mat(tmp_path / "a.mat", workspace("BS100BW")))[0]
    assert recorded.frame.samples.shape == (ROWS // 2, 64)
    assert_sees_point(recorded, ANGLES)


def test_each_round_of_angles_in_a_super_frame_is_a_frame(tmp_path):
    path = save_mat(tmp_path / "a.mat", workspace(rounds=2))
    frames = read(path)
    assert len(frames) == 6
    assert_sees_point(frames[3], ANGLES, DEPTHS_M[1])
    np.testing.assert_array_equal(read(path, all_angles=False)[3].frame.samples, frames[3].frame.samples)


def test_multiplexed_probe_with_a_fixed_aperture(tmp_path):
    assert_sees_point(read(save_mat(tmp_path / "a.mat", workspace(elements=96)))[0], ANGLES)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda w: w["Trans"].update(name="P4-2v"), "phased array"),
        (lambda w: w["Trans"].update(name="C5-2v", type=1.0), "curved array"),
        (lambda w: w["TX"][1].update(focus=80.0), "focused transmits"),
        (lambda w: w.pop("RcvData"), "no channel data"),
        (lambda w: w.pop("Event"), "Event is missing"),
        (lambda w: w.update(RcvData=(w["RcvData"][0][:900],)), "smaller than Receive"),
        (lambda w: w.update(RcvData=w["RcvData"] * 2), "--variable"),
    ],
)
def test_refusals(tmp_path, change, named):
    variables = workspace()
    change(variables)
    assert named in refusal(save_mat(tmp_path / "a.mat", variables))
