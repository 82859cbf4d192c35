import numpy as np
import pytest

from . import point
from .checks import assert_sees_point, notes, read, refusal, save_mat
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


def every(structs, **fields):
    for struct in structs:
        struct.update(fields)


def sequence(acquisitions, channels=64, mode="NS200BW"):
    """One frame of (angle, elements heard, extra delay in samples), each with a TX of its own."""
    variables, step = workspace(mode), 2 if mode == "NS200BWI" else 1
    rows, start_s = ROWS // step, (2 * START_DEPTH - PEAK - 2 * LENS_MM * 1e-3 * F0 / C) / F0
    columns = np.arange(64) % channels
    buffer = np.random.default_rng(0).integers(-900, 900, (len(acquisitions), rows, channels), np.int16)
    transmits, receives = [], []
    for n, (angle, heard, late) in enumerate(acquisitions):
        buffer[n][:, columns[heard]] = point.rf(angle, start_s - point.lead(angle) - late / FS)[::step, heard]
        delays = (point.delays(angle) + late / FS) * F0
        transmits.append({**variables["TX"][0], "Steer": np.array([angle, 0]), "Delay": delays})
        span = {"startSample": n * rows + 1.0, "endSample": (n + 1.0) * rows}
        receives.append({**variables["Receive"][0], "Apod": heard * 1.0, **span})
    variables["Trans"]["ConnectorES"] = columns + 1.0
    events = [{"tx": n + 1.0, "rcv": n + 1.0} for n in range(len(acquisitions))]
    return variables | {
        "RcvData": (np.vstack(buffer),),
        "TX": transmits,
        "Receive": receives,
        "Event": events,
    }


INDEX = np.arange(64)
ALL, LEFT, RIGHT = INDEX >= 0, INDEX < 32, INDEX >= 32


@pytest.mark.parametrize(
    ("acquisitions", "channels", "mode"),
    [
        ([(a, half, 0) for a in ANGLES for half in (LEFT, RIGHT)], 64, "NS200BW"),
        ([(a, half, 0) for half in (RIGHT, LEFT) for a in ANGLES], 32, "NS200BW"),
        ([(a, part == INDEX % 4, 0) for a in ANGLES for part in range(4)], 64, "NS200BW"),
        ([(a, part, 0) for a in ANGLES for part in (INDEX < 40, INDEX > 24)], 64, "NS200BW"),
        ([(a, ALL, late) for a in ANGLES for late in (1, 0)], 64, "NS200BWI"),
        ([(a, half, late) for a in ANGLES for half in (LEFT, RIGHT) for late in (0, 1)], 32, "NS200BWI"),
    ],
)
def test_parts_of_a_wave_give_the_samples_of_the_whole(tmp_path, acquisitions, channels, mode):
    late = int(mode == "NS200BWI")
    (whole,) = read(save_mat(tmp_path / "a.mat", sequence([(a, ALL, late) for a in ANGLES])))
    (joined,) = read(save_mat(tmp_path / "b.mat", sequence(acquisitions, channels, mode)))
    assert_sees_point(joined, ANGLES)
    for ours, theirs in zip(joined.angles, whole.angles, strict=True):
        np.testing.assert_allclose(ours.samples, theirs.samples, atol=1)


def test_interleaving_needs_a_delay_between_the_two(tmp_path):
    repeated = sequence([(a, ALL, 0) for a in ANGLES for _ in range(2)], mode="NS200BWI")
    assert "no pairs" in refusal(save_mat(tmp_path / "a.mat", repeated))


def test_the_speed_slider_changes_the_medium_but_not_the_units(tmp_path):
    """The script was written for a speed 5% too high, so its wavelengths are longer and its angles wider."""
    variables = workspace(units="wavelengths")
    variables["Resource"]["Parameters"] = {"speedOfSound": C / 0.95, "speedCorrectionFactor": 0.95}
    variables["Trans"]["ElementPos"] *= 0.95
    del variables["Trans"]["spacingMm"]
    for transmit in variables["TX"]:
        transmit["Steer"] = np.arcsin(np.sin(transmit["Steer"]) / 0.95)
    path = save_mat(tmp_path / "a.mat", variables)
    recorded = read(path)[0]
    assert_sees_point(recorded, ANGLES)
    assert (recorded.frame.acquisition.sound_speed_m_s, recorded.frame.acquisition.pitch_m) == pytest.approx(
        (C, PITCH)
    )
    assert not notes(path)


def test_delays_set_by_hand_overrule_steer(tmp_path):
    variables = workspace()
    every(variables["TX"], Steer=np.zeros(2))
    path = save_mat(tmp_path / "a.mat", variables)
    assert_sees_point(read(path)[0], ANGLES)
    assert "TX/Delay steers to" in notes(path)


@pytest.mark.parametrize(
    ("sent_mhz", "mixing_mhz", "expected_mhz"),
    [(5, 5.2, 5), (3.5, 7, 7), (2.5, 5, 5), (5, 15.625, 5), (3, 5, 3), (7.8, 7.8, 7.8)],
)
def test_the_band_of_the_echoes(tmp_path, sent_mhz, mixing_mhz, expected_mhz):
    variables = workspace()
    variables["TW"]["Parameters"] = np.array([sent_mhz, 0.67, 2, 1])
    every(variables["Receive"], demodFrequency=mixing_mhz)
    acquisition = read(save_mat(tmp_path / "a.mat", variables))[0].frame.acquisition
    assert acquisition.center_frequency_hz == pytest.approx(1e6 * expected_mhz)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda w: every(w["Receive"], Apod=LEFT * 1.0), "leaves 32 of 64 elements silent"),
        (lambda w: every(w["Receive"], Apod=np.hamming(64)), "weights the elements unevenly"),
        (lambda w: w["TX"][0].update(Apod=-np.ones(64)), "inverts some of the pulses"),
        (lambda w: w["TW"].update(type="envelope"), "not compressed"),
        (lambda w: w.pop("TW"), "TW/peak is missing"),
        (lambda w: [event.update(tx=0.0) for event in w["Event"][2::3]], "left out 1 Receive"),
    ],
)
def test_notes(tmp_path, change, said):
    variables = workspace()
    change(variables)
    assert said in notes(save_mat(tmp_path / "a.mat", variables))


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
        (lambda w: every(w["Receive"], sampleMode="NS200BWI"), "NS200BWI"),
        (lambda w: every(w["Receive"], sampleMode="BS25BW"), "BS25BW"),
        (lambda w: w["Receive"][1].update(decimSampleRate=10.0), "decimSampleRate changes"),
        (lambda w: w["Receive"][1].update(Apod=np.arange(64) // 32), "aperture that moves"),
        (lambda w: w["Receive"][1].update(mode=1.0, startSample=1.0), "different waves added"),
        (lambda w: w["Event"][4].update(tx=1.0), "other transmits in frame 2"),
        (lambda w: every(w["TX"], Apod=np.zeros(64)), "fire no element"),
        (lambda w: every(w["TX"], Apod=np.tile([1, -1], 32)), "opposite signs"),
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
