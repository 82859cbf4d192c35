"""The parts with no I/O: the drop policy, drift, staleness and the thermal reading."""

from dataclasses import replace

import numpy as np
import pytest

from sonoedge.edge.result import Result
from sonoedge.streaming.daemon.drift import DriftWatch
from sonoedge.streaming.daemon.mailbox import Mailbox
from sonoedge.streaming.daemon.tally import gpu_temperature_c
from sonoedge.streaming.viewing.staleness import Staleness


def test_the_newest_frame_wins_and_knows_the_dropped_one_before_it(frame):
    mailbox = Mailbox()
    for frame_id in (0, 1, 5, 0):
        mailbox.put(frame(frame_id), 0.0)
    mailbox.count_malformed()
    arrival = mailbox.take(0)
    assert (arrival.frame.frame_id, arrival.previous[-1].frame_id) == (0, 5)
    assert mailbox.take(0) is None
    counts = {"received": 4, "results": 0, "dropped": 3, "malformed": 1, "missed": 3, "pending": 1}
    assert dict(mailbox.counts()) == counts
    assert mailbox.finish() == (0, 3)
    assert dict(mailbox.counts()) == {**counts, "received": 5, "results": 1, "pending": 0}


def test_drift_is_a_lasting_shift_on_the_same_probe(frame):
    watch, rng, scan = DriftWatch(), np.random.default_rng(0), frame(0)

    def feed(mwur, count, scan=scan):
        for value in rng.normal(mwur, 0.0002, count):
            watch.add(scan, Result(0, 0, "uncertain", (), "cpu", "b", mwur=value, snr_db=30.0))
        return watch.report()

    assert not feed(0.020, 300)["mwur"].drifting
    assert not feed(0.021, 100)["mwur"].drifting
    assert not feed(0.050, 10)["mwur"].drifting
    report = feed(0.011, 100)
    assert (report["mwur"].baseline, report["mwur"].recent) == pytest.approx((0.020, 0.011), rel=0.01)
    assert {name: drift.drifting for name, drift in report.items()} == {"mwur": True, "snr_db": False}
    assert not feed(0.011, 100, replace(scan, source="another"))["mwur"].drifting


@pytest.mark.parametrize(("period_s", "allowed_s"), [(0.03, 0.4), (0.3, 0.9), (10, 2.0)])
def test_staleness_follows_the_pace_and_ignores_one_pause(period_s, allowed_s):
    staleness = Staleness()
    assert staleness.remaining_s(0) <= 0
    for now_s in (0, period_s, 2 * period_s, 3 * period_s, 100):
        staleness.note(now_s)
    assert staleness.remaining_s(100.1) == pytest.approx(allowed_s - 0.1)


@pytest.mark.parametrize(("reading", "celsius"), [("51500\n", 51.5), ("-256000\n", None), ("", None)])
def test_gpu_temperature(tmp_path, reading, celsius):
    for index, (kind, value) in enumerate([("cpu-thermal\n", "70000\n"), ("gpu-thermal\n", reading)]):
        (zone := tmp_path / f"thermal_zone{index}").mkdir()
        (zone / "type").write_text(kind)
        (zone / "temp").write_text(value)
    assert gpu_temperature_c(tmp_path) == celsius
