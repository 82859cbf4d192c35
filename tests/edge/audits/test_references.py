import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat
from scipy.signal import hilbert

from sonoedge.edge import Frame, open_recording
from sonoedge.edge.audits.references import judged_compound
from sonoedge.edge.audits.scenes import Scenes, signature
from sonoedge.edge.front_ends.beamforming import image_depth_m
from sonoedge.edge.front_ends.reference import compound
from sonoedge.edge.front_ends.spec import FrontEndSpec
from sonoedge.simulation.acoustics import Physics, echoes
from sonoedge.simulation.scenes import THESIS_ACQUISITION, region_of
from sonoedge.simulation.tissue import even_tissue

SHAPE, PERIOD_S = (640, 64), 1 / THESIS_ACQUISITION.center_frequency_hz
FIVE_DEG = np.array([-12, -6, 0, 6, 12])
LEAD_S = np.abs(np.sin(np.radians(FIVE_DEG))) * 31.5 * 0.3e-3 / 1540


def acquire(degrees, seed=0, start_s=0.0, slid_m=0.0, sunk_m=0.0):
    """Even tissue. The probe's shift and the start time may differ from angle to angle."""
    region = region_of(THESIS_ACQUISITION, SHAPE)
    tissue = even_tissue(
        np.random.default_rng(seed), replace(region, half_width_m=0.02, recorded_far_m=0.03), ()
    )
    frames = []
    for angle, start, slid, sunk in np.broadcast(np.radians(degrees), start_s, slid_m, sunk_m):
        settings = THESIS_ACQUISITION.model_copy(
            update={"angle_rad": float(angle), "start_time_s": float(start)}
        )
        moved = replace(tissue.scatterers, x_m=tissue.scatterers.x_m + slid, z_m=tissue.scatterers.z_m + sunk)
        frames.append(Frame(echoes(moved, settings, SHAPE, Physics(5e6), [angle])[0], settings))
    return frames


def judge(angles):
    z_m = image_depth_m(angles[len(angles) // 2].acquisition, SHAPE[0])
    return judged_compound(angles, FrontEndSpec(kind="focused"), "even", z_m)


def codes(angles):
    reference = judge(angles)
    assert (reference.image is None) == bool(reference.reasons)
    return [reason.code for reason in reference.reasons]


@pytest.fixture(scope="module")
def healthy():
    return acquire(FIVE_DEG)


def test_even_tissue_is_as_bright_as_under_one_angle_whatever_the_span():
    def blocks_db(image):
        return 60 * image[16:].reshape(4, 60, 4, 32).mean(axis=(1, 3))

    levels = []
    for angles in (acquire(np.arange(-16, 17, 4), seed) for seed in range(2)):
        images = (compound(angles), compound(angles[2:7]), compound(angles, lighting="plain"))
        levels.append([blocks_db(image - compound(angles[4:5])) for image in images])
    wide, narrow, plain = np.mean(levels, axis=0)
    assert max(np.abs(wide).max(), np.abs(narrow).max(), np.ptp(wide), np.abs(wide - narrow).max()) < 1
    assert plain.min() < -4


def test_healthy_angles_focus_at_their_own_speed(healthy):
    reference = judge(healthy)
    assert reference.reasons == () and np.array_equal(reference.image, compound(healthy))
    assert 0.6 < reference.angle_coherence < 0.75
    assert reference.focusing_sound_speed_m_s == pytest.approx(1540, rel=0.007)


@pytest.mark.parametrize("factor", [0.95, 1.05])
@pytest.mark.parametrize("name", ["sound_speed_m_s", "pitch_m", "sampling_frequency_hz"])
def test_a_misstated_setting_comes_with_its_true_value(healthy, restated, name, factor):
    (reason,) = judge(restated(healthy, **{name: lambda true: factor * true})).reasons
    assert reason.code == "out_of_focus"
    offered = float(re.search(rf"{name} = ([-+.e\d]*\d)", reason.text)[1])
    assert offered == pytest.approx(getattr(THESIS_ACQUISITION, name), rel=0.012)


@pytest.mark.parametrize("periods", [-20, 20])
def test_a_misstated_start_comes_with_its_true_value(healthy, restated, periods):
    (reason,) = judge(restated(healthy, start_time_s=lambda true: true + periods * PERIOD_S)).reasons
    assert abs(float(re.search(r"start_time_s = (\S+)", reason.text)[1])) < 3 * PERIOD_S


def test_what_spoils_a_compound_is_named(healthy):
    assert codes([replace(each, samples=each.samples[:, ::-1]) for each in healthy]) == ["out_of_focus"]
    assert codes(acquire(FIVE_DEG, sunk_m=np.arange(5) * 5e-5)) == ["out_of_focus"]
    assert codes(acquire(FIVE_DEG / 8)) == ["narrow_span"]
    assert codes(healthy[1:3]) == ["too_few_angles"]
    first, *others = healthy
    for gain, code in ((0, "blank"), (np.nan, "non_finite"), (0.1, "uneven_angles")):
        assert codes([replace(first, samples=gain * first.samples), *others]) == [code]


@pytest.mark.parametrize(
    ("start_s", "stored", "note"),
    [
        (0.0, {}, None),
        (-LEAD_S, {}, "when the first element fires"),
        (4e-6 - LEAD_S, {"t0": 4e-6, "angles_deg": -FIVE_DEG}, "fires and the angles' signs reversed"),
        (LEAD_S * np.sign(FIVE_DEG), {}, "when the highest element fires"),
        (2e-6, {"t0": -2e-6}, "start time's sign reversed"),
        (-2e-6, {"t0": 2e-6}, "start time's sign reversed"),
        (-LEAD_S, {"fdemod": 5e6}, "fires and the sign of Q reversed"),
    ],
)
def test_a_file_is_read_under_the_convention_that_makes_its_angles_agree(tmp_path, start_s, stored, note):
    true = acquire(FIVE_DEG, start_s=start_s)
    rf = np.dstack([frame.samples for frame in true])
    if "fdemod" in stored:
        rf = (
            hilbert(rf, axis=0) * np.exp(-2j * np.pi * 5e6 * np.arange(640) / 20.832e6)[:, None, None]
        ).conj()
    header = {"fs": 20.832e6, "f0": 5.208e6, "pitch": 0.3e-3, "angles_deg": FIVE_DEG}
    savemat(tmp_path / "a.mat", {"rf": rf, **header, **stored})
    recording = open_recording(tmp_path / "a.mat")
    (read,) = recording
    for name in ("angle_rad", "start_time_s"):
        got, wanted = ([getattr(each.acquisition, name) for each in angles] for angles in (read.angles, true))
        assert got == pytest.approx(wanted, abs=1e-10)
    assert np.abs(judge(read.angles).image - compound(true)).mean() < 0.003
    assert [note in each for each in recording.notes if "agree only" in each] == ([True] if note else [])


def test_scenes_are_told_by_their_content(healthy):
    rng, scenes, straight = np.random.default_rng(0), Scenes(), healthy[2]

    def number(frame):
        return scenes.number(signature(compound([frame])))

    noisy = straight.samples + rng.normal(0, 0.2 * straight.samples.std(), SHAPE)
    assert [number(straight), number(replace(straight, samples=1000 * noisy))] == [0, 0]
    assert [number(acquire([0], slid_m=slid_m)[0]) for slid_m in (0.2e-3, 1e-3, 8e-3)] == [0, 0, 1]
    assert [number(acquire([0], seed)[0]) for seed in (1, 2, 1)] == [2, 3, 2]
