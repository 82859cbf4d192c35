"""Frames through real processes, against replay and against the protocol page."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.errors import InputError
from sonoedge.edge.reconstructor import Reconstructor
from sonoedge.edge.recording import RecordingWriter
from sonoedge.edge.result import ARRAYS, SCORES
from sonoedge.edge.result_file import read_results
from sonoedge.streaming import FramePublisher, ResultSubscriber, Status

PROTOCOL = Path(__file__).parents[2] / "docs" / "protocol.md"


def test_send_through_serve_equals_replay_on_real_recordings(rig, start, recordings):
    service = start(bundle=None).connect()
    for name, count in (("calf_muscle_pybf.hdf5", 2), ("rotating_disc_must.mat", 32)):
        file = recordings / name
        flags = ["--axes", "samples,elements,frames"] if file.suffix == ".mat" else []
        replayed = rig.run("replay", file, "--backend", "cpu", "--out", f"{count}.h5", *flags)
        assert replayed.returncode == 0, replayed.stderr
        # The pace that drops nothing depends on the machine, so it is found.
        for fps in (8, 2, 0.5):
            before = service.status()
            assert rig.run("send", file, "--to", service.frames, "--fps", fps, *flags).returncode == 0
            after = service.status(lambda status, total=before.received + count: status.received == total)
            live = [service.receive().result for _ in range(after.results - before.results)]
            if len(live) == count:
                break
        with read_results(rig.folder / f"{count}.h5") as rows:
            for row, result in zip(rows, live, strict=True):
                assert result.verdict == "uncertain" and result.mwur > 0
                np.testing.assert_equal(
                    vars(result), {**vars(row.result), "timestamp_ns": result.timestamp_ns}
                )


def test_the_protocol_page_is_enough_for_a_bare_client(rig, start):
    service, page = start(), PROTOCOL.read_text()
    (client,) = re.findall(r"```python\n(import json.*?)```", page, re.DOTALL)
    assert "sonoedge" not in client
    client = client.replace("tcp://127.0.0.1:5555", service.frames).replace(
        "tcp://127.0.0.1:5556", service.results
    )
    client += "print(json.dumps([result, status, {n: [a.shape, float(a.max())] for n, a in arrays.items()}]))"
    output = subprocess.check_output([sys.executable, "-c", client], text=True, timeout=rig.patience_s)
    result, status, arrays = json.loads(output.splitlines()[-1])
    assert (result["frame_id"], result["sequence"], result["verdict"]) == (7, 0, "uncertain")
    assert result["mwur"] > 0 and result["confidence"] is None
    assert result["x_m"] == pytest.approx([-63.5 * 3e-4, 63.5 * 3e-4])
    assert all(arrays[name][0] == [128, 128] and 0 <= arrays[name][1] <= 1 for name in ARRAYS)
    assert {*result, *status, *arrays, *SCORES} <= set(re.findall(r"`(\w+)`", page))


def test_verdicts_status_and_metrics(rig, start, frame):
    port = rig.port()
    service = start(f"metrics_port = {port}").connect().start_scanner()
    assert "backend cpu" in service.log
    good = frame(0)
    frames = [
        replace(good, timestamp_ns=1_800_000_000_123_456_789),
        replace(good, frame_id=1),
        replace(good, frame_id=2, samples=np.zeros_like(good.samples)),
        replace(good, frame_id=3, samples=good.samples * np.float32("nan")),
        replace(good, frame_id=9, samples=good.samples[:1, :1]),
    ]
    results = [service.serve(each).result for each in frames]
    assert results[0].timestamp_ns == frames[0].timestamp_ns
    assert [result.verdict for result in results] == ["uncertain"] * 2 + ["rejected"] * 3
    assert ["frozen_stream" in str(result.reasons) for result in results[:2]] == [False, True]
    assert all(result.reasons and result.image is None and result.mwur is None for result in results[2:])
    last = service.serve(frame(10)).result
    service.status(lambda status: status.results == 6)

    status = Status.model_validate_json(rig.run("status", "--config", service.config, "--json").stdout)
    assert (status.received, status.missed, status.backend, status.scanner_connected) == (6, 5, "cpu", True)
    assert status.verdicts == {"trusted": 0, "uncertain": 3, "rejected": 3}
    assert status.drift["mwur"].recent == pytest.approx(results[0].mwur)
    healthy, idle = (
        rig.run("status", "--results", service.results, *more) for more in ([], ["--max-idle-s", 0])
    )
    assert (healthy.returncode, idle.returncode) == (0, 1) and "6 received = 6 results" in healthy.stdout

    families = text_string_to_metric_families(urlopen(f"http://127.0.0.1:{port}/metrics").read().decode())
    metrics = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert metrics["sonoedge_frames_received_total",] == metrics["sonoedge_stage_seconds_count", "total"] == 6
    assert metrics["sonoedge_results_total", "rejected"] == 3
    assert metrics["sonoedge_reasons_total", "frozen_stream"] == 1
    assert metrics["sonoedge_mwur",] == last.mwur
    assert ("sonoedge_confidence",) not in metrics

    doctor = rig.run("doctor", "--config", service.config)
    assert (
        doctor.returncode == 0
        and "daemon is serving" in doctor.stdout
        and "publisher answers" in doctor.stdout
    )
    second = rig.run("serve", "--config", service.config)
    assert second.returncode == 2 and "already in use" in second.stderr


def test_send_waits_for_a_late_daemon_and_flushes(rig, start, frame):
    with RecordingWriter(rig.folder / "scan.h5") as writer:
        for index in range(200):
            writer.write(RecordedFrame(frame(index)))
    service = start()
    assert rig.run("send", "scan.h5", "--to", service.frames, "--fps", "inf").returncode == 0
    status = service.connect().status(lambda status: status.received == 200)
    assert status.results + status.dropped == 200 and status.missed == 0

    alone = rig.run("send", "scan.h5", "--to", rig.endpoint(), "--wait-s", 0.1)
    assert alone.returncode == 1 and "no daemon came" in alone.stderr


def test_fresh_masks_follow_the_frame_id_as_in_python(start, bundles, frame):
    service = start("masks = 'fresh'").connect().start_scanner()
    frames = [replace(frame(0), frame_id=frame_id) for frame_id in (3, 4)]
    live = [service.serve(each).result.mwur for each in frames]
    with Reconstructor(bundles / "first", backend="cpu", masks="fresh") as reconstructor:
        assert live == [reconstructor.reconstruct(each).mwur for each in frames]
    assert live[0] != live[1]


def test_status_fails_when_nothing_answers(rig):
    done = rig.run("status", "--results", rig.endpoint(), "--timeout-s", 0.1)
    assert done.returncode == 1 and "no status from" in done.stderr


def test_an_ipc_path_cannot_be_taken_from_its_owner(tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('i')}/s"
    with FramePublisher(endpoint), pytest.raises(InputError, match="already in use"):
        FramePublisher(endpoint)
    with FramePublisher(endpoint) as publisher, ResultSubscriber(endpoint):
        assert not publisher.wait_for_subscriber(0.2), "a subscriber to other topics is no daemon"
