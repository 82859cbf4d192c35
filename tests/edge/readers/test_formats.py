"""UFF and zea files are written by their owners' code; the others follow the published layouts."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import pyuff_ustb as uff

from sonoedge.edge.readers import open_recording

from . import point
from .checks import assert_sees_point, notes, read, refusal
from .point import ANGLES, F0, FS, PITCH, C

ZEA = Path(__file__).parent / "zea_files"
SCAN = "tracks/track_0/scan"
STARTS = np.array([1e-6, -2e-6, 3e-6])


def write_hdf5(path, datasets):
    with h5py.File(path, "a") as file:
        for name, value in datasets.items():
            file.pop(name, None)
            if value is not None:
                file[name] = value
    return path


def write_uff(path, data, angles=ANGLES, name="channel_data", distance=np.inf, probe=None, **fields):
    """`data` is [frames, angles, samples, elements]; the first sample of wave n is at STARTS[n]."""
    wavefront = {np.inf: uff.Wavefront.plane, 0: uff.Wavefront.photoacoustic}.get(
        distance, uff.Wavefront.spherical
    )
    waves = [
        uff.Wave(
            wavefront=wavefront,
            source=uff.Point(distance=distance, azimuth=angle, elevation=0.0),
            delay=t0 - 2.03e-6,
        )
        for angle, t0 in zip(angles, STARTS, strict=False)
    ]
    probe = probe or uff.LinearArray(N=64, pitch=PITCH, element_width=2e-4, element_height=5e-3)
    fields = {"sampling_frequency": FS, "modulation_frequency": 0.0, **fields}
    uff.ChannelData(
        initial_time=2.03e-6,
        sound_speed=C,
        sequence=waves if len(waves) > 1 else waves[0],
        probe=probe,
        data=data.transpose(2, 3, 1, 0),
        **fields,
    ).write(str(path), name, ignore_missing_compulsory_fields=True)
    return path


def test_uff_with_a_delay_per_wave_a_free_name_and_no_centre_frequency(tmp_path):
    data = np.array([point.shots(STARTS, z=z) for z in (0.012, 0.013)], np.float32)
    path = write_uff(tmp_path / "no suffix", data, name="scan_7")
    first, second = read(path)
    assert_sees_point(first, ANGLES)
    assert_sees_point(second, ANGLES, z=0.013)
    assert first.frame.acquisition.center_frequency_hz == pytest.approx(F0, rel=0.02)
    assert "estimated from the spectrum" in open_recording(path).notes[0]


def test_uff_iq_follows_the_contracts_mixing_clock(tmp_path):
    data = point.shots(STARTS, kind=point.iq, clock=2.03e-6)[None].astype(np.complex64)
    (recorded,) = read(
        write_uff(tmp_path / "a.uff", data, sampling_frequency=FS / 2, modulation_frequency=F0)
    )
    assert_sees_point(recorded, ANGLES)
    np.testing.assert_allclose(recorded.frame.samples, point.iq(ANGLES[1], STARTS[1]), atol=0.01)


def test_uff_with_a_lone_wave_and_many_frames(tmp_path):
    frames = read(write_uff(tmp_path / "a.uff", np.tile(point.rf(0.1, STARTS[0]), (4, 1, 1, 1)), [0.1]))
    assert [recorded.frame.frame_id for recorded in frames] == [0, 1, 2, 3]
    assert frames[3].angles == ()
    assert_sees_point(frames[3])


def test_uff_with_two_acquisitions_asks_which(tmp_path):
    for name, z in (("before", 0.012), ("after", 0.013)):
        path = write_uff(tmp_path / "a.uff", point.shots(STARTS, z=z)[None], name=name)
    assert "--variable" in refusal(path)
    assert_sees_point(read(path, {"variable": "after"})[0], z=0.013)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"distance": 0.03}, "focused transmits"),
        ({"distance": -0.01}, "diverging waves"),
        (
            {
                "probe": uff.CurvilinearArray(
                    N=64, pitch=PITCH, radius=0.05, element_width=2e-4, element_height=5e-3
                )
            },
            "curved array",
        ),
    ],
)
def test_uff_refuses_by_name(tmp_path, options, named):
    assert named in refusal(write_uff(tmp_path / "a.uff", point.shots(STARTS)[None], **options))


@pytest.mark.parametrize("flag", [1.0, np.ones(1), np.ones((1, 1), np.float32), 1])
def test_uff_array_of_channel_data_as_matlab_marks_it(tmp_path, flag):
    for number, z in enumerate((0.012, 0.013), 1):
        path = write_uff(tmp_path / "a.uff", point.shots(STARTS, z=z)[None], name=f"scans_000{number}")
    with h5py.File(path, "a") as file:
        file.create_group("scans").attrs.update({"class": np.bytes_("uff.channel_data"), "array": flag})
        for name in ("scans_0001", "scans_0002"):
            file.move(name, f"scans/{name}")
    assert "one of scans/scans_0001, scans/scans_0002" in refusal(path)
    for name in ("scans_0002", "/scans/scans_0002"):
        assert_sees_point(read(path, {"variable": name})[0], ANGLES, z=0.013)


def test_uff_probe_away_from_the_origin(tmp_path):
    late_s = (4e-3 * np.sin(ANGLES) + 1e-3 * np.cos(ANGLES)) / C
    geometry = np.vstack([point.positions() + np.array([[4e-3], [0], [1e-3]]), np.zeros((4, 64))])
    path = write_uff(tmp_path / "a.uff", point.shots(STARTS - late_s)[None])
    assert_sees_point(read(write_hdf5(path, {"channel_data/probe/geometry": geometry}))[0], ANGLES)


def test_uff_names_what_it_does_not_apply(tmp_path):
    path = write_uff(tmp_path / "a.uff", point.shots(STARTS)[None], modulation_frequency=F0)
    wave = "channel_data/sequence/sequence_0001"
    said = notes(write_hdf5(path, {f"{wave}/sound_speed": 1450.0, f"{wave}/event": 3}))
    assert all(name in said for name in ("modulation_frequency", "sound_speed of 1450", "event"))
    assert "source/elevation" in refusal(write_hdf5(path, {f"{wave}/source/elevation": 0.1}))


def test_uff_photoacoustic(tmp_path):
    data = point.rf(t0=STARTS[0], one_way=True)[None, None]
    assert_sees_point(read(write_uff(tmp_path / "a.uff", data, [0.0], distance=0.0))[0])


def test_uff_without_channel_data(tmp_path):
    uff.Point(distance=1.0, azimuth=0.0, elevation=0.0).write(str(tmp_path / "a.uff"), "point")
    assert "uff.point, but no channel data" in refusal(tmp_path / "a.uff")


@pytest.mark.parametrize("name", ["rf.hdf5", "iq.hdf5", "old.hdf5"])
def test_zea(name):
    first, *rest = read(ZEA / name)
    assert_sees_point(first, ANGLES)
    assert np.iscomplexobj(first.frame.samples) == (name == "iq.hdf5")
    if name == "rf.hdf5":
        assert_sees_point(rest[0], ANGLES, z=0.013)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"probe/type": "phased"}, "phased array"),
        (
            {"probe/probe_geometry": point.positions().T + np.outer(point.element_x() ** 2, [0, 0, -10])},
            "curved array",
        ),
        ({"tracks/track_0/scan/focus_distances": np.full(3, 0.02)}, "focused transmits"),
        (
            {"tracks/track_0/scan/t0_delays": np.tile(point.element_x() ** 2 / 0.02 / C, (3, 1))},
            "diverging waves",
        ),
        ({"tracks/track_0/scan/tx_apodizations": np.eye(3, 64)}, "small part of the array"),
        (
            {"tracks/track_0/scan/rx_aperture_indices": (np.arange(64) + np.arange(3)[:, None]) % 64},
            "aperture that moves",
        ),
        ({f"{SCAN}/azimuth_angles": np.full(3, 0.1)}, "out of the image's plane"),
        ({f"{SCAN}/tx_apodizations": np.tile([1, -1], (3, 32))}, "opposite signs"),
        ({"tracks/track_0/data/raw_data": None}, "no channel data"),
    ],
)
def test_zea_refuses_by_name(tmp_path, changes, named):
    assert named in refusal(write_hdf5(shutil.copy(ZEA / "rf.hdf5", tmp_path), changes))


def write_zea(folder, late_s=0.0, **changes):
    """Every echo comes `late_s` later than the delays say. Bare names are those of the scan."""
    plain = {
        "tracks/track_0/data/raw_data": point.shots(-late_s)[None, ..., None],
        f"{SCAN}/t0_delays": point.delays(),
        f"{SCAN}/initial_times": point.lead(),
        f"{SCAN}/waveforms_two_way": None,
    }
    changes = {name if "/" in name else f"{SCAN}/{name}": value for name, value in changes.items()}
    return write_hdf5(write_hdf5(shutil.copy(ZEA / "rf.hdf5", folder), plain), changes)


@pytest.mark.parametrize(
    ("lens", "note"),
    [
        ({"probe/lens_thickness": 0.54e-3, "probe/lens_sound_speed": 900.0}, None),
        ({"lens_correction": 0.6e-6 * F0}, None),
        ({"probe/lens_thickness": 0.6e-3}, "for want of a lens_sound_speed"),
    ],
)
def test_zea_lens_is_passed_twice(tmp_path, lens, note):
    path = write_zea(tmp_path, late_s=1.2e-6, **lens)
    assert_sees_point(read(path)[0], ANGLES)
    assert note in notes(path) if note else not notes(path)


@pytest.mark.parametrize(("sent", "expected"), [(F0 / 2, F0), ([F0 / 2] * 3, F0), (0.96 * F0, 0.96 * F0)])
def test_zea_harmonics_are_filtered_where_they_are_heard(tmp_path, sent, expected):
    path = write_zea(tmp_path, center_frequency=sent, demodulation_frequency=F0)
    assert read(path)[0].frame.acquisition.center_frequency_hz == expected


def test_zea_delays_overrule_the_angles(tmp_path):
    path = write_zea(tmp_path, polar_angles=-ANGLES)
    assert_sees_point(read(path)[0], ANGLES)
    assert "t0_delays steers to -0.2, 0.02, 0.15" in notes(path)


def test_zea_gives_each_transmit_its_own_waveform(tmp_path):
    lags_s = np.arange(1000) / 250e6 - np.array([[0.6e-6], [1.6e-6]])
    pulses = np.exp(-((lags_s * F0) ** 2)) * np.cos(2 * np.pi * F0 * lags_s)
    group = {f"{SCAN}/waveforms_two_way/waveform_00{n}": pulse for n, pulse in enumerate(pulses)}
    path = write_zea(tmp_path, np.array([1.6e-6, 0.6e-6, 1.6e-6]), tx_waveform_indices=[1, 0, 1], **group)
    assert_sees_point(read(path)[0], ANGLES)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"tx_apodizations": np.ones((3, 64)) * [[1], [-1], [1]]}, "inverts some of the pulses"),
        ({"tx_apodizations": np.tile(np.arange(64) < 40, (3, 1))}, "fires only 40 of 64"),
        ({"waveforms_two_way": np.tile(np.cos(np.arange(2000) / 8), (3, 1))}, "not compressed"),
        ({"t0_delays": np.zeros((3, 64))}, "is all 0"),
    ],
)
def test_zea_notes_by_name(tmp_path, changes, said):
    assert said in notes(write_zea(tmp_path, **changes))


def test_elements_listed_from_right_to_left_are_put_in_order(tmp_path):
    changes = {
        "probe/probe_geometry": point.positions().T[::-1],
        f"{SCAN}/t0_delays": point.delays()[:, ::-1],
        f"{SCAN}/initial_times": point.lead(),
        f"{SCAN}/waveforms_two_way": None,
        "tracks/track_0/data/raw_data": point.shots()[None, :, :, ::-1, None],
    }
    assert_sees_point(read(write_hdf5(shutil.copy(ZEA / "rf.hdf5", tmp_path), changes))[0], ANGLES)


@pytest.mark.parametrize("is_iq", [False, True])
def test_picmus(tmp_path, is_iq):
    data = point.shots(2.03e-6, kind=point.iq, clock=2.03e-6) if is_iq else point.shots(2.03e-6, fs=20.832e6)
    datasets = {
        "data/real": data.real.transpose(0, 2, 1),
        "data/imag": data.imag.transpose(0, 2, 1),
        "angles": ANGLES,
        "probe_geometry": point.positions(),
        "sampling_frequency": [FS / 2 if is_iq else 20.832e6],
        "sound_speed": [C],
        "initial_time": [2.03e-6],
        "modulation_frequency": [F0 * is_iq],
    }
    path = write_hdf5(
        tmp_path / "a.hdf5", {f"US/US_DATASET0000/{k}": np.float32(v) for k, v in datasets.items()}
    )
    with h5py.File(path, "a") as file:
        for name, values, value in (
            ("signal_format", {"RF": 0, "IQ": 1}, is_iq),
            ("subtype", {"STA": 0, "CPW": 1}, 1),
        ):
            file["US/US_DATASET0000"].attrs.create(name, [int(value)], dtype=h5py.enum_dtype(values, "i4"))
    (recorded,) = read(path)
    assert_sees_point(recorded, ANGLES)
    assert recorded.frame.acquisition.center_frequency_hz == (F0 if is_iq else 5.208e6)


def test_picmus_frames_from_a_probe_off_the_origin(tmp_path):
    starts_s = -4e-3 * np.sin(ANGLES) / C
    datasets = {
        "data/real": np.array([point.shots(starts_s, z=z) for z in (0.012, 0.013)]).swapaxes(2, 3),
        "probe_geometry": point.positions() + np.array([[4e-3], [0], [0]]),
        **{"angles": ANGLES, "sampling_frequency": FS, "sound_speed": C, "initial_time": 0.0},
    }
    path = write_hdf5(tmp_path / "a.hdf5", {f"US/US_DATASET0000/{k}": v for k, v in datasets.items()})
    assert_sees_point(read(path)[1], ANGLES, z=0.013)


def test_picmus_scan_file(tmp_path):
    path = write_hdf5(tmp_path / "scan.hdf5", {"US/US_DATASET0000/x_axis": np.zeros(9)})
    assert "no channel data" in refusal(path)


def cubdl(site):
    """The site's datasets, for the start time that its row of the challenge's loader implies."""
    angles = np.radians([-16, 0, 16]) if site == "INS" else ANGLES
    elements = 128 if site == "TSH" else 64
    lead = point.lead(angles, elements)
    t0 = {"TSH": -lead, "MYO": -lead, "EUT": -lead - 10 / F0, "INS": STARTS - lead}.get(site, STARTS)
    data = point.shots(t0, angles, elements=elements).transpose(0, 2, 1)
    directions = np.array([angles, np.zeros(3)])
    placed = {
        "element_positions": point.positions() + np.array([[0.01], [0], [0]]),
        "start_time": STARTS[None],
    }
    own = {
        "TSH": {"angles": angles, "channel_data": data.transpose(1, 0, 2).reshape(128, -1)},
        "MYO": {"angles": angles},
        "UFL": {
            "angles": np.degrees(angles),
            "channel_data_t0": t0,
            "channel_data_sampling_frequency": FS,
            "sampling_frequency": FS / 4,
        },
        "EUT": {**placed, "transmit_direction": directions.T},
        "INS": {**placed, "transmit_direction": directions * 0},
        "OSL": {**placed, "transmit_direction": directions},
        "JHU": {"angles": angles, "element_positions": point.element_x(), "time_zero": t0},
    }[site]
    return {
        "channel_data": data,
        "modulation_frequency": [F0],
        "sampling_frequency": [FS],
        "sound_speed": [C],
        **own,
    }, angles


@pytest.mark.parametrize("site", ["TSH", "MYO", "UFL", "EUT", "INS", "OSL", "JHU"])
def test_cubdl(tmp_path, site):
    datasets, angles = cubdl(site)
    path = write_hdf5(tmp_path / f"{site}004.hdf5", datasets)
    if site == "UFL":
        assert read(path)[0].frame.acquisition.pitch_m == 0.245e-3
    assert_sees_point(read(path, {"pitch_m": PITCH} if site == "UFL" else None)[0], angles)


def test_cubdl_renamed_or_focused(tmp_path):
    assert_sees_point(read(write_hdf5(tmp_path / "breast.h5", cubdl("JHU")[0]))[0], ANGLES)
    assert "Restore its prefix" in refusal(write_hdf5(tmp_path / "cyst.h5", cubdl("EUT")[0]))
    focused = {**cubdl("OSL")[0], "transmit_focus": np.full(3, 0.03)}
    assert "focused transmits" in refusal(write_hdf5(tmp_path / "OSL001.hdf5", focused))


@pytest.mark.parametrize("axis", [0, 1])
def test_ipasc(tmp_path, axis):
    depths = np.array([[0.011, 0.012], [0.013, 0.014]])  # [measurements, wavelengths]
    series = np.array([[point.rf(z=z, one_way=True) for z in row] for row in depths]).T
    datasets = {
        "binary_time_series_data": series,
        "meta_data/ad_sampling_rate": FS,
        "meta_data/speed_of_sound": "None",
    }
    for element, position in enumerate(np.roll(point.positions(), axis, axis=0).T):
        datasets[f"meta_data_device/detectors/detection_element_{element}/detector_position"] = position
    path = write_hdf5(tmp_path / "a.hdf5", datasets)
    np.save(tmp_path / "concentration.npy", np.full((4, 16, 8), 0.25))
    frames = read(path, {"sound_speed_m_s": C}, target_masks=tmp_path / "concentration.npy")
    for recorded, z in zip(frames, depths.ravel(), strict=True):
        assert_sees_point(recorded, z=z)
    assert frames[0].target_mask[0, 0] == 0.25
    assert read(path)[0].frame.acquisition.sound_speed_m_s == 1540
    more = {
        "speed_of_sound": np.linspace(1480, 1520, 8).reshape(2, 2, 2),
        "element_dependent_gain": np.arange(64),
    }
    write_hdf5(path, {f"meta_data/{name}": value for name, value in more.items()})
    assert_sees_point(read(path)[1])
    assert "mean of the map" in notes(path) and "element_dependent_gain" in notes(path)


def test_pybf_frames_come_in_numeric_order(tmp_path):
    datasets = {
        "data/f_sampling": [[FS]],
        "data/tx_mode/PW_3_12": ANGLES[None],
        "trans_params/f_central": [[[int(F0)]]],
        "trans_params/x_pitch": [PITCH],
        "hardware_params/start_time": 3e-6,
        "hardware_params/correction_time": 1e-6,
    }
    for frame in range(1, 12):
        for shot, samples in enumerate(point.shots(2e-6 - point.lead()), 1):
            datasets[f"data/rf_data/frame_{frame}/shot_{shot}"] = samples.T * frame
    frames = read(write_hdf5(tmp_path / "a.hdf5", datasets), {"sound_speed_m_s": C})
    assert [round(each.frame.samples.max() / 1000) for each in frames] == list(range(1, 12))
    assert_sees_point(frames[10], ANGLES)
    assert "PyBF takes -0.20944, 0, 0.20944 from its name" in notes(tmp_path / "a.hdf5")
    assert "x_num_of_elements" in refusal(
        write_hdf5(tmp_path / "a.hdf5", {"trans_params/x_num_of_elements": 96})
    )
