"""Audits through a real daemon: earning, restarting, recording, and using the recording."""

import json
import signal
import urllib.request
from dataclasses import replace

import h5py
import numpy as np
import psutil
import pytest

from sonoedge.edge import SonoedgeError, open_recording
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.front_ends.reference import compound
from sonoedge.edge.recording import RecordingWriter
from sonoedge.streaming.wire import codec


def audit(service, angles, frame_id):
    service.scanner.send([replace(frame, frame_id=frame_id) for frame in angles])
    result, found = service.receive().result, service.subscriber.receive_audit(service.rig.patience_s)
    assert result.frame_id == found.frame_id == frame_id
    return result, found


def test_a_scanner_earns_trust_keeps_it_over_a_restart_and_its_recording_serves(
    rig, start, audited_scenes, restated
):
    port = rig.port()
    service = (
        start(f"metrics_port = {port}\n[recording]\nfolder = 'kept'", bundle=None).connect().start_scanner()
    )
    rows = [audit(service, angles, index) for index, angles in enumerate(audited_scenes[:36])]
    assert [found.scenes for _, found in rows] == list(range(1, 37))
    verdicts = [result.verdict for result, _ in rows]
    assert "trusted" not in verdicts[:29] and verdicts[29:].count("trusted") >= 5
    result, found = rows[-1]
    np.testing.assert_allclose(found.reference, compound(audited_scenes[35]), atol=1e-4)
    assert [found.error, found.das_error] == pytest.approx(
        [np.abs(each - found.reference).mean() for each in (result.image, result.das)]
    )
    assert service.status(lambda status: status.audits.done == 36).audits.latest.error == found.error
    assert f"{found.error:.4f} measured" in rig.run("status", "--results", service.results).stdout
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        assert f"sonoedge_audit_error {found.error}" in page.read().decode()

    plain = replace(audited_scenes[20][2], frame_id=36)
    assert service.serve(plain).result.verdict == "trusted"
    service.process.send_signal(signal.SIGTERM)
    assert service.process.wait(30) == 0
    (first_run,) = (rig.folder / "kept").iterdir()

    service = start("[recording]\nfolder = 'kept'", bundle=None).connect().start_scanner()
    assert service.serve(plain).result.verdict == "trusted"
    late = restated(audited_scenes[40], start_time_s=lambda true: true + 20 / 5.208e6)
    assert audit(service, late, 37)[1].error is None
    assert [
        reason.code for reason in service.serve(replace(audited_scenes[21][2], frame_id=38)).result.reasons
    ] == ["out_of_focus"]
    service.status(lambda status: status.recording.recorded == 3)

    # This run begins with trust that only the run before it can explain.
    (second_run,) = set((rig.folder / "kept").iterdir()) - {first_run}
    for run in (first_run, second_run):
        done = rig.run("replay", run / "rf", "--against", run / "results", "--out", f"{run.name}.h5")
        assert done.returncode == 0 and "0 of" in done.stdout, done.stderr
    with h5py.File(rig.folder / f"{first_run.name}.h5") as replayed:
        assert replayed["error"][:36] == pytest.approx([found.error for _, found in rows], abs=1e-5)
        assert np.isnan(replayed["error"][36]) and np.isnan(replayed["reference"][36]).all()
    assert "out_of_focus" in rig.run("inspect", second_run / "rf").stdout
    done = rig.run("calibrate", first_run / "rf", "--out", "calibrated")
    assert "36 frames of 36 scenes" in done.stdout, done.stderr


def test_send_plays_audits_and_a_killed_auditor_stops_nothing(rig, start, audited_scenes):
    with RecordingWriter(rig.folder / "scan.h5") as writer:
        for angles in audited_scenes[:4]:
            writer.write(RecordedFrame(angles[2], angles=angles))
    assert np.array_equal(
        next(iter(open_recording(rig.folder / "scan.h5"))).angles[4].samples, audited_scenes[0][4].samples
    )
    service = start().connect()
    rig.run("send", "scan.h5", "--to", service.frames, "--fps", "2", "--audit-every", "2")
    status = service.status(lambda status: status.audits.done + status.audits.skipped == 2)
    assert status.received >= 3

    (helper,) = psutil.Process(service.process.pid).children()
    helper.kill()
    service.start_scanner()
    for angles in audited_scenes[4:6]:
        service.scanner.send(angles)
        service.status(
            lambda now, angles=angles: now.audits.done + now.audits.skipped == angles[0].frame_id - 1
        )
    assert service.status().audits.skipped == status.audits.skipped + 1


def test_angles_travel_as_the_protocol_says(audited_scenes, restated):
    angles = audited_scenes[0]
    topic, header, samples = codec.encode_frame(angles)
    values = json.loads(header)
    assert values["shape"] == [5, 480, 48] and len(values["acquisition"]["angle_rad"]) == 5
    assert bytes(samples) == b"".join(frame.samples.tobytes() for frame in angles)

    def decode(**settings):
        changed = {**values, "acquisition": values["acquisition"] | settings}
        return codec.decode_angles([topic, json.dumps(changed).encode(), samples])

    assert [each.acquisition for each in decode(start_time_s=0)] == [each.acquisition for each in angles]
    for wrong in (
        {"angle_rad": 0},
        {"angle_rad": [0, 0.1]},
        {"start_time_s": [0]},
        {"angle_rad": [0, 1, 2, 3, 4]},
    ):
        with pytest.raises(SonoedgeError, match="angle_rad"):
            decode(**wrong)
    with pytest.raises(SonoedgeError, match="may differ only"):
        codec.encode_frame([angles[0], *restated(angles[1:], pitch_m=lambda true: 2 * true)])
