"""Trust from audits, on real frames through the shipped network."""

from dataclasses import replace

import numpy as np
import pytest

from sonoedge.calibration.calibrate import calibrate
from sonoedge.edge import Bundle, Reconstructor, SonoedgeError
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.audits.ledger import MOST_PROBES, Ledger
from sonoedge.edge.audits.references import Reference, judged_compound
from sonoedge.edge.audits.scenes import signature
from sonoedge.edge.result import Reason
from sonoedge.edge.verdict import judged

BLURRED = Reference(reasons=(Reason("out_of_focus", "Try another speed."),))


@pytest.fixture(scope="module")
def reconstructor():
    with Reconstructor(backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def measured(reconstructor, audited_scenes):
    """Each scene's frame, result and reference."""
    manifest, rows = reconstructor.bundle.manifest, []
    for angles in audited_scenes:
        result = reconstructor.reconstruct(angles[2])
        rows.append(
            (angles[2], result, judged_compound(angles, manifest.front_end, manifest.lighting, result.z_m))
        )
    return rows


@pytest.fixture(scope="module")
def recorded(audited_scenes):
    return [RecordedFrame(angles[2], "one long clip", angles) for angles in audited_scenes[:30]]


class Stream:
    def __init__(self, bundle, rows=(), folder=None):
        self.bundle, self.ledger = bundle, Ledger(bundle, folder)
        self.verdicts = [self.audit(*row) for row in rows]

    def judge(self, frame, result, _=None, now_s=0):
        return judged(result, frame, [], self.bundle.calibration, self.ledger.standing(frame, now_s))

    def audit(self, frame, result, reference):
        verdict = self.judge(frame, result)
        self.ledger.add(frame, verdict, reference, 0)
        return verdict


def codes(result):
    return [reason.code for reason in result.reasons]


def twice_as_wrong(frame, result, reference):
    return frame, replace(result, image=2 * result.image - reference.image), reference


def test_29_scenes_earn_trust_and_bounds_that_hold(reconstructor, measured):
    verdicts = Stream(reconstructor.bundle, measured).verdicts
    assert {each.verdict for each in verdicts[:29]} == {"uncertain"}
    assert "12 of 29 scenes: keep moving the probe" in verdicts[12].reasons[0].text
    errors = [np.abs(result.image - reference.image).mean() for _, result, reference in measured]
    within = [
        error <= each.error_bound
        for error, each in zip(errors, verdicts, strict=True)
        if each.verdict == "trusted"
    ]
    assert len(within) >= 26 and np.mean(within) >= 0.85


def test_a_still_probe_a_faulty_frame_and_a_nameless_source_earn_nothing(reconstructor, measured):
    assert "1 of 29" in Stream(reconstructor.bundle, 40 * measured[:1]).verdicts[-1].reasons[0].text
    nameless = [(replace(frame, source=None), *rest) for frame, *rest in measured[:35]]
    assert codes(Stream(reconstructor.bundle, nameless).verdicts[-1]) == ["not_calibrated_for_source"]
    frame, result, reference = measured[0]
    clipped = replace(result, reasons=(Reason("clipping", ""),))
    audit = Ledger(reconstructor.bundle).add(frame, clipped, reference, 0)
    assert audit.scenes == 0 and audit.error > 0


def test_trust_follows_small_changes_and_lapses_without_audits(reconstructor, measured, restated):
    stream, (frame, result, _) = Stream(reconstructor.bundle, measured), measured[40]
    assert stream.judge(frame, result, now_s=59).verdict == "trusted"
    assert codes(stream.judge(frame, result, now_s=61)) == ["audits_stopped"]

    def verdict(**changes):
        (changed,) = restated([frame], **changes)
        return codes(stream.judge(changed, reconstructor.reconstruct(changed)))

    assert verdict(sound_speed_m_s=lambda _: 1545.0) == verdict(depth_m=lambda _: (0.001, 0.016)) == []
    assert verdict(sound_speed_m_s=lambda _: 1620.0) == ["outside_calibrated_range"]
    assert verdict(pitch_m=lambda _: 0.25e-3) == ["not_calibrated_for_source"]


def test_out_of_focus_holds_until_two_audits_pass(reconstructor, measured):
    stream, row = Stream(reconstructor.bundle, measured), measured[40]
    stream.audit(*row[:2], BLURRED)
    after = [stream.audit(*row) for _ in range(3)]
    assert list(map(codes, after)) == [["out_of_focus"], ["out_of_focus"], []]
    assert after[0].error_bound is None


@pytest.mark.parametrize("is_still", [False, True])
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_a_network_twice_as_wrong_loses_any_trust(
    reconstructor, measured, recorded, tmp_path, is_calibrated, is_still
):
    bundle = reconstructor.bundle
    if is_calibrated:
        bundle = bundle.save_calibration(calibrate(reconstructor, recorded), tmp_path / "bundle")
        assert set(bundle.calibration.sources) == {"sonoedge-simulator", "new"}
        shipped = Bundle.load().calibration.sources["sonoedge-simulator"]
        assert bundle.calibration.sources["sonoedge-simulator"] == shipped
    stream = Stream(bundle, [] if is_calibrated else measured[:35])
    assert stream.judge(*measured[20]).verdict == "trusted"
    worse = [
        stream.audit(*twice_as_wrong(*row)) for row in (20 * measured[35:36] if is_still else measured[35:55])
    ]
    assert all(codes(each) == ["bound_broken"] for each in worse[5:])


def test_what_was_learnt_outlasts_the_ledger_and_belongs_to_its_bundle(reconstructor, measured, tmp_path):
    bundle = reconstructor.bundle
    Stream(bundle, measured[:33], tmp_path).ledger.save()
    resumed, unbroken = Stream(bundle, measured[33:], tmp_path), Stream(bundle, measured)
    assert [each.error_bound for each in resumed.verdicts] == [
        each.error_bound for each in unbroken.verdicts[33:]
    ]
    (file,) = tmp_path.rglob("*.npz")
    assert file.stat().st_size < measured[0][1].image.nbytes
    other = Bundle(bundle.path, bundle.manifest.model_copy(update={"passes": 8}))
    assert Ledger(other, tmp_path).accounts == {}
    file.write_bytes(file.read_bytes()[:999])
    assert Ledger(bundle, tmp_path).accounts == {}


def test_memory_and_disk_are_bounded(reconstructor, measured, tmp_path):
    frame, *rest = measured[0]
    rows = [(replace(frame, source=f"../{index}"), *rest) for index in range(MOST_PROBES + 5)]
    ledger = Stream(reconstructor.bundle, rows, tmp_path / "state").ledger
    assert len(ledger.accounts) == len(list(tmp_path.glob("state/*/*.npz"))) == MOST_PROBES


def test_calibrate_refuses_trust_that_means_nothing(reconstructor, measured, recorded):
    with pytest.raises(SonoedgeError, match=r"flat grey picture would meet a tolerance of 0\.2"):
        calibrate(reconstructor, recorded, tolerance=0.2)
    trained_on = np.array([signature(reference.image.astype(np.float16)) for *_, reference in measured[:3]])
    with pytest.raises(SonoedgeError, match=r"there are 2 in 2 .* 3 trained_on"):
        calibrate(reconstructor, recorded[:5], trained_on=trained_on)

    rng = np.random.default_rng(0)

    def again(each):
        angles = [replace(f, samples=f.samples + rng.normal(0, 100, f.samples.shape)) for f in each.angles]
        return RecordedFrame(angles[2], str(rng.random()), tuple(angles))

    with pytest.raises(SonoedgeError, match="there are 2 in 6 usable frames"):
        calibrate(reconstructor, map(again, 3 * recorded[:2]))
