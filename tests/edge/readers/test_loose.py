import h5py
import numpy as np
import pymust
import pytest

from sonoedge.edge.front_ends.reference import das_image
from sonoedge.edge.readers import open_recording, read_settings

from . import point
from .checks import assert_sees_point, notes, read, refusal, save_mat
from .point import ANGLES, F0, FS, PITCH, SETTINGS, C

PARAM = {"fs": np.int32(FS), "fc": np.uint32(F0), "pitch": PITCH, "c": np.uint16(C)}
both_versions = pytest.mark.parametrize("version", ["5", "7.3"])


def save_npy(folder, array):
    np.save(folder / "a.npy", array)
    return folder / "a.npy"


def speckled():
    """The point, over enough noise that rounding to whole numbers does not show."""
    return (8 * point.rf() + np.random.default_rng(0).normal(0, 200, (480, 64))).round()


@pytest.mark.parametrize(
    "store",
    [
        lambda rf: rf.astype(">i2"),
        lambda rf: rf.astype(np.int32),
        lambda rf: np.asfortranarray(rf.astype(">f8")),
        lambda rf: rf * 1e-26,
        lambda rf: (rf + 32768).astype(np.uint16),
        lambda rf: rf.T,
        lambda rf: rf[None, :, :, None],
    ],
)
def test_the_picture_does_not_depend_on_how_samples_are_stored(tmp_path, store):
    expected = das_image(read(save_npy(tmp_path, speckled()), SETTINGS)[0].frame)[0]
    frame = read(save_npy(tmp_path, store(speckled())), SETTINGS)[0].frame
    assert frame.samples.dtype in (np.int16, np.float32)
    assert frame.samples.flags.c_contiguous
    np.testing.assert_allclose(das_image(frame)[0], expected, atol=2e-3)


@pytest.mark.parametrize("offset", [0, 32768])
def test_blank_rows_at_either_end(tmp_path, offset):
    expected = das_image(read(save_npy(tmp_path, speckled()), SETTINGS)[0].frame)[0]
    padded = np.pad((speckled() + offset).astype(np.uint16 if offset else np.int16), ((40, 200), (0, 0)))
    frame = read(save_npy(tmp_path, padded), {**SETTINGS, "start_time_s": -40 / FS})[0].frame
    assert np.abs(das_image(frame)[0] - expected).mean() < 0.01


@pytest.mark.parametrize("elements", [64, 192, 256])
def test_steered_and_band_pass_sampled(tmp_path, elements):
    path = save_npy(tmp_path, point.rf(0.1, fs=4 * F0 / 3, samples=400, elements=elements))
    settings = {**SETTINGS, "sampling_frequency_hz": 4 * F0 / 3, "angle_rad": 0.1}
    assert_sees_point(read(path, settings)[0])
    del settings["center_frequency_hz"]
    assert "band-pass sampled. Pass --center-frequency-hz" in refusal(path, settings)


@pytest.mark.parametrize("tone_hz", [FS / 2, FS / 4 + 1.3e6, 8.123e6, 0.31e6])
@pytest.mark.parametrize("share", [0.08, 0.8])
def test_a_steady_tone_does_not_move_the_estimated_frequency(tmp_path, tone_hz, share):
    echoes = sum(point.rf(z=z) for z in (0.005, 0.0087, 0.012))
    tone = np.cos(2 * np.pi * tone_hz / FS * np.arange(480))[:, None]
    tone *= np.sqrt(share / (1 - share)) * echoes.std() / tone.std()
    (recorded,) = read(save_npy(tmp_path, echoes + tone), {**SETTINGS, "center_frequency_hz": None})
    assert recorded.frame.acquisition.center_frequency_hz == pytest.approx(F0, rel=0.02)


def scene(seed=0):
    """[samples, 128 elements] from 40 scatterers."""
    x, z = np.random.default_rng(seed).uniform((-0.019, 0.004), (0.019, 0.017), (40, 2)).T[..., None]
    path_m = np.hypot(x - point.element_x(128), z)
    lag = np.arange(480)[:, None, None] / FS - (z + path_m) / C
    return (np.exp(-((lag * F0).clip(-9, 9) ** 2)) * np.cos(2 * np.pi * F0 * lag) * (z / path_m) ** 4).sum(
        axis=1
    )


def test_banks_of_elements(tmp_path):
    rf = scene().astype(np.float32)
    in_blocks, in_turns = rf.reshape(480, 4, 32), rf.reshape(480, 32, 4)
    path = save_npy(tmp_path, in_blocks.transpose(2, 0, 1))
    for settings in (SETTINGS, {**SETTINGS, "angle_rad": 0}):
        assert refusal(path, settings).endswith("Pass --axes elements,samples,elements.")
    for array, axes in (
        (in_blocks.transpose(2, 0, 1), "elements,samples,elements"),
        (in_blocks.transpose(1, 0, 2), "elements,samples,elements"),
        (in_turns.transpose(1, 0, 2), "elements,samples,elements"),
        (np.array([in_blocks] * 2), "frames,samples,elements,elements"),
    ):
        np.testing.assert_array_equal(
            read(save_npy(tmp_path, array), SETTINGS, axes=axes)[-1].frame.samples, rf
        )
    path = save_mat(tmp_path / "a.mat", {"RF": in_blocks.swapaxes(1, 2), **PARAM, "Nelements": 128})
    np.testing.assert_array_equal(read(path)[0].frame.samples, rf)
    assert "Only elements" in refusal(path, axes="samples,samples,elements")


def test_frames_are_not_offered_as_elements(tmp_path):
    still = np.dstack([scene()[:, :32]] * 20) + np.random.default_rng(0).normal(0, 0.01, (480, 32, 20))
    said = refusal(save_npy(tmp_path, still), SETTINGS)
    assert said.endswith("Pass --axes samples,elements,frames or --axes samples,elements,angles.")


def test_must_fields_that_change_the_picture(tmp_path):
    def saved(rf, **fields):
        return save_mat(tmp_path / "a.mat", {"RF": rf, "param": {**PARAM, **fields}})

    assert_sees_point(read(saved(point.rf(one_way=True), passive=True, TXdelay=np.zeros(64)))[0])
    reversed_order = {"elements": point.positions()[::2, ::-1], "TXdelay": point.delays(0.15)[:, ::-1]}
    assert_sees_point(read(saved(point.rf(0.15, -point.lead(0.15))[:, ::-1], **reversed_order))[0])
    assert_sees_point(read(saved(point.rf(), pitch=np.empty(0), width=0.27e-3, kerf=0.03e-3))[0])
    assert "RXdelay" in refusal(saved(point.rf(), RXdelay=point.delays(0.1)))
    assert "fires only 40" in notes(saved(point.rf(), TXapodization=np.arange(64) < 40))
    assert "param/lensCorrection is not applied" in notes(saved(point.rf(), lensCorrection=2.5))
    assert "not applied" not in notes(saved(point.rf(), lensCorrection=0, RXdelay=np.zeros(64), decim=1))


def test_one_way(tmp_path):
    assert_sees_point(read(save_npy(tmp_path, point.rf(one_way=True)), {**SETTINGS, "one_way": True})[0])


def test_iq_as_complex_or_as_pairs(tmp_path):
    settings = {**SETTINGS, "sampling_frequency_hz": FS / 2}
    mixed = point.iq(samples=300)
    assert "--demodulation-frequency-hz" in refusal(save_npy(tmp_path, mixed), settings)
    settings["demodulation_frequency_hz"] = F0
    assert_sees_point(read(save_npy(tmp_path, mixed), settings)[0])
    pairs = save_npy(tmp_path, np.stack([mixed.real, mixed.imag], -1))
    assert_sees_point(read(pairs, settings, axes="samples,elements,iq")[0])
    assert "name it iq" in refusal(pairs, settings, axes="samples,elements,frames")


def test_a_third_axis_is_frames_or_angles_only_when_something_says_so(tmp_path):
    starts = (1e-6, 0, -1e-6)
    path = save_npy(tmp_path, point.shots(starts))
    assert "--axes frames,samples,elements or --axes angles,samples,elements" in refusal(path, SETTINGS)
    assert len(read(path, SETTINGS, axes="frames,samples,elements")) == 3
    assert "--angle-rad" in refusal(path, SETTINGS, axes="angles,samples,elements")
    assert "2 values for 3 angles" in refusal(
        path, {**SETTINGS, "angle_rad": (0, 0.1)}, axes="angles,samples,elements"
    )
    (recorded,) = read(path, {**SETTINGS, "angle_rad": ANGLES, "start_time_s": starts})
    assert_sees_point(recorded, ANGLES)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"sampling_frequency_hz": None, "pitch_m": None}, "Pass --sampling-frequency-hz and --pitch-m"),
        ({"center_frequency_hz": 5.2}, "--center-frequency-hz: 5.2 is outside"),
        ({"sampling_frequency_hz": 20, "center_frequency_hz": None}, "Is it in MHz?"),
        ({"pitch_m": 0.3}, "Is it in mm?"),
        ({"angle_rad": 12}, "Is it in degrees?"),
        ({"depth_m": (5, 40)}, "--depth-m"),
        ({"start_time": 0}, "start_time: unknown key"),
        ({"axes": "samples,channels"}, "'elements'"),
        ({"axes": "samples,elements,angles,frames"}, "names 4 axes"),
    ],
)
def test_missing_and_mistaken_settings_are_named(tmp_path, changes, said):
    assert said in refusal(save_npy(tmp_path, point.rf()), {**SETTINGS, **changes})


def test_every_assumption_is_told(tmp_path):
    path = save_npy(tmp_path, point.rf())
    notes = " ".join(open_recording(path, settings={"sampling_frequency_hz": FS, "pitch_m": PITCH}).notes)
    for flag in ("--axes", "--center-frequency-hz", "--sound-speed-m-s", "--start-time-s", "--angle-rad"):
        assert flag in notes
    settings = {**SETTINGS, "start_time_s": 0, "angle_rad": 0}
    assert open_recording(path, settings=settings, axes="samples,elements").notes == []


@both_versions
def test_a_steered_wave_simulated_by_pymust(tmp_path, version):
    param = pymust.getparam("L11-5v")
    param.Nelements, param.fs, param.c = 64, 4 * param.fc, C
    delays = pymust.txdelay(param, 0.15)
    rf, _ = pymust.simus(np.array([[point.X_M]]), np.array([[point.Z_M]]), np.ones((1, 1)), delays, param)
    fields = {
        name: float(getattr(param, name))
        for name in ("fs", "fc", "pitch", "c", "Nelements", "radius", "focus")
    }
    (recorded,) = read(
        save_mat(tmp_path / "a.mat", {"RF": rf, "param": {**fields, "TXdelay": delays}}, version)
    )
    assert recorded.frame.acquisition.angle_rad == pytest.approx(0.15, abs=1e-5)
    assert_sees_point(recorded)


@both_versions
def test_must_iq_frames(tmp_path, version):
    param = {**PARAM, "fs": FS / 2, "t0": 2.03e-6, "TXdelay": np.zeros(64)}
    variables = {"IQ": np.dstack([point.iq(t0=2.03e-6, clock=2.03e-6)] * 64), "PARAM": param}
    frames = read(save_mat(tmp_path / "a.mat", variables, version))
    assert len(frames) == 64
    np.testing.assert_allclose(frames[63].frame.samples, point.iq(t0=2.03e-6), atol=0.01)
    assert_sees_point(frames[63])


@both_versions
def test_loose_names_in_any_case(tmp_path, version):
    header = {
        "Fs": FS,
        "F0": F0,
        "Pitch": PITCH,
        "SoundSpeed": C,
        "Angles_deg": np.degrees(ANGLES),
        "probe": "L7",
    }
    variables = {"Raw_Data": point.shots().transpose(1, 2, 0), "h": header, "bmode": np.ones((256, 128))}
    assert_sees_point(read(save_mat(tmp_path / "a.mat", variables, version))[0], ANGLES)


def test_numbered_arrays_take_their_own_settings(tmp_path):
    variables = {
        "RF1": point.rf(),
        "param1": PARAM,
        "RF2": point.rf(fs=25e6),
        "param2": {**PARAM, "fs": 25e6},
    }
    path = save_mat(tmp_path / "a.mat", variables)
    assert "RF1 (480, 64), RF2 (480, 64). Pass --variable" in refusal(path)
    assert_sees_point(read(path, {"variable": "rf2"})[0])


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"param": {**PARAM, "radius": 0.05}}, "curved array"),
        ({"param": {**PARAM, "TXdelay": 1e-5 - point.element_x() ** 2 / 0.04 / C}}, "focused transmits"),
        ({"param": {**PARAM, "fc": 5.2}}, "param/fc (override it with --center-frequency-hz): 5.2"),
        ({"param": PARAM, "fs": 1e7}, "disagree. Pass --sampling-frequency-hz"),
        ({"param": {**PARAM, "angle": 10.0}}, "Is it in degrees?"),
        ({"param": {**PARAM, "t0": -5e-6}}, "sign may be reversed. Pass --start-time-s 5e-06"),
        ({"RF": np.zeros(5), "img": np.ones((256, 128))}, "no channel data"),
    ],
)
def test_mat_refusals(tmp_path, variables, said):
    noise = np.random.default_rng(0).normal(size=(480, 64))
    assert said in refusal(save_mat(tmp_path / "a.mat", {"RF": noise, **variables}))


def test_angles_stored_with_the_opposite_sign(tmp_path):
    variables = {"RF": point.shots().transpose(1, 2, 0), "h": {**PARAM, "angles": -ANGLES}}
    (recorded,) = read(save_mat(tmp_path / "a.mat", variables))
    assert [frame.acquisition.angle_rad for frame in recorded.angles] == pytest.approx(ANGLES)
    assert_sees_point(recorded)


def test_a_record_that_really_starts_early(tmp_path):
    assert_sees_point(
        read(save_mat(tmp_path / "a.mat", {"rf_data": point.rf(t0=-3e-6), **PARAM, "t0": -3e-6}))[0]
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    frames = np.array([point.rf(z=z) for z in (0.012, 0.013)])
    save(tmp_path / "a.npz", extra=np.array({"pickled": 1}), probe="L7", scan=frames, angle_rad=0, **SETTINGS)
    assert_sees_point(read(tmp_path / "a.npz")[1], z=0.013)


def test_hdf5_with_settings_in_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(FS=FS, pitch=PITCH, operator="Zoë")
        file.create_dataset("scan/echoes", data=point.rf()).attrs.update(fc=int(F0), c=C)
        file["gone"] = h5py.SoftLink("/nowhere")
    assert_sees_point(read(tmp_path / "a.h5")[0])


def test_settings_as_windows_saves_them(tmp_path):
    path = tmp_path / "réglages de la sonde.toml"
    path.write_bytes('\ufeffPitch_M = 3e-4\r\nangle_rad = [0, 0.1]\r\nsource = "sonde é"\r\n'.encode())
    assert read_settings(path) == {"pitch_m": 3e-4, "angle_rad": (0, 0.1), "source": "sonde é"}
