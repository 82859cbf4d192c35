import os
import re
import resource
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from sonoedge.edge.readers import open_recording
from sonoedge.edge.result import Result
from sonoedge.edge.result_file import read_results
from sonoedge.streaming import ResultMessage
from sonoedge.streaming.daemon.config import RecordingConfig
from sonoedge.streaming.daemon.mailbox import Arrival
from sonoedge.streaming.recorder import feeder as recorder
from sonoedge.streaming.recorder.folder import NUMBER, Archive

RECORD = "recording.folder = 'recordings'"
OLD_RUN, RUN = (f"{time}-{'a' * 32}" for time in ("20300101T000000Z", "19700101T000000Z"))


def add(target, frame, verdict):
    result = Result(frame.frame_id, 0, verdict, (), "cpu", "b", das=np.zeros((4, 4), np.float32))
    target.add(Arrival(frame, None, 0.0), ResultMessage(result, "run", frame.frame_id, 0, 1.0))


def test_after_kill_9_the_recording_replays_to_the_same_verdicts(rig, start, bundles, frame):
    service = start(RECORD, faulty=True).connect().start_scanner()
    # Two scenes in random order, far too fast: the frame recorded before is seldom the one received before.
    for index, scene in enumerate(np.random.default_rng(0).integers(2, size=300).tolist()):
        service.scanner.send(replace(frame(scene, "slow"), frame_id=index))
        time.sleep(0.005)
    status = service.status(lambda s: s.received == 300 and s.recording.recorded == s.results)
    live = [service.receive().result for _ in range(status.results)]
    (run,) = (rig.folder / "recordings").iterdir()
    replay = ["replay", run / "rf", "--bundle", bundles / "first", "--backend", "cpu"]
    assert rig.run(*replay, "--against", run / "results").returncode == 0
    live += [service.serve(frame(index)).result for index in range(300, 310)]
    rig.kill(service.process)

    assert all(path.stat().st_mode & 0o077 == 0 for path in [run.parent, run, *run.rglob("*")])
    done = rig.run(*replay, "--out", "again.h5")
    assert done.returncode == 0, done.stderr
    with read_results(rig.folder / "again.h5") as replayed, read_results(run / "results") as saved:
        assert min(len(replayed), len(saved)) >= status.results and status.dropped
        for result, *rows in zip(live, replayed, saved, strict=False):
            for row in rows:
                np.testing.assert_equal(vars(row.result), vars(result))
    assert {"frozen_stream" in str(result.reasons) for result in live[: status.results]} == {True, False}
    with open_recording(run / "rf") as recording:
        assert len({recorded.clip for recorded in recording}) == 1 < len(list((run / "rf").iterdir()))


def test_a_full_disk_or_a_dead_recorder_never_stops_the_stream(rig, start, bundles, frame):
    service = start(RECORD).connect().start_scanner()
    (archiver,) = psutil.Process(service.process.pid).children()
    unlimited = archiver.rlimit(resource.RLIMIT_FSIZE)
    archiver.rlimit(
        resource.RLIMIT_FSIZE, (1000, unlimited[1])
    )  # writes now fail part-way, as on a full disk
    service.serve(frame(0))
    status = service.status(lambda status: status.problems)
    assert (status.recording.recorded, status.recording.lost) == (
        0,
        1,
    ) and "cannot record" in status.problems[0]
    assert not [path for path in (rig.folder / "recordings").rglob("*") if path.is_file()]

    archiver.rlimit(resource.RLIMIT_FSIZE, unlimited)
    service.serve(frame(1))
    assert service.status(lambda status: status.recording.recorded).problems == ()
    archiver.suspend()
    for index in range(100, 105):
        service.serve(frame(index))
    archiver.kill()
    service.serve(frame(2))
    status = service.status(
        lambda status: status.results == 8 and "recording stopped" in str(status.problems)
    )
    assert (status.recording.recorded, status.recording.lost) == (1, 7)

    assert service.reload()
    service.serve(frame(3))
    service.configure(bundles / "second", RECORD)
    assert service.reload()
    service.serve(frame(4))
    (archiver,) = psutil.Process(service.process.pid).children()
    service.process.terminate()
    rig.until(lambda: not archiver.is_running() or archiver.status() == psutil.STATUS_ZOMBIE)
    (run,) = (rig.folder / "recordings").iterdir()
    with open_recording(run / "rf") as recording:
        assert [recorded.frame.frame_id for recorded in recording] == [1, 3, 4]


def test_the_ring_saves_the_frames_around_those_not_trusted(rig, frame):
    ring = recorder.Recorder(RecordingConfig(folder=rig.folder, keep="untrusted", ring_frames=2), RUN)
    for index in range(30):
        add(ring, frame(index), {1: "rejected", 10: "uncertain", 13: "uncertain"}.get(index, "trusted"))
    ring.close()
    rig.until(lambda: not ring.alive)
    assert (ring.status().recorded, ring.status().lost) == (12, 0)
    with open_recording(rig.folder / RUN / "rf") as recording:
        assert [recorded.frame.frame_id for recorded in recording] == [0, 1, 2, 3, *range(8, 16)]


def test_a_stalled_disk_loses_counted_frames_and_holds_nobody_up(rig, frame, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", 200_000)
    before = set(psutil.Process().children())
    stalled = recorder.Recorder(RecordingConfig(folder=rig.folder), RUN)
    (archiver,) = set(psutil.Process().children()) - before
    rig.stack.callback(stalled.close)
    archiver.send_signal(signal.SIGSTOP)
    for index in range(100):
        add(stalled, frame(index), "trusted")
    status = stalled.status()
    archiver.send_signal(signal.SIGCONT)
    assert status.lost > 50 and "does not keep up" in status.error
    rig.until(lambda: stalled.status().recorded == 100 - status.lost)


def test_the_quota_deletes_the_oldest_of_our_files_and_no_others(tmp_path, monkeypatch):
    contents = (memoryview(bytes(600)), memoryview(bytes(400)))
    Archive(tmp_path, OLD_RUN, 10**6).save(0, contents)
    theirs = [tmp_path / "study" / "rf" / "000000000000.h5", tmp_path / RUN / "rf" / "notes.h5"]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(5000))
    archive = Archive(tmp_path, RUN, 3500)
    for sequence in range(5):
        archive.save(sequence, contents)
    kept = [tmp_path / RUN / kind / f"{n:012d}.h5" for kind in ("rf", "results") for n in (2, 3, 4)]
    assert set(tmp_path.rglob("*.h5")) == {*kept, *theirs} and not (tmp_path / OLD_RUN).exists()
    with pytest.raises(OSError, match="quota_gb"):
        archive.save(5, (memoryview(bytes(4000)), contents[1]))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**11, free=10**8))
    with pytest.raises(OSError, match="disk is full"):
        Archive(tmp_path, RUN, 10**6).save(5, contents)
    assert all(path.exists() for path in kept)


def test_the_quota_deletes_the_earlier_run_whatever_the_clock_said(tmp_path):
    contents = (memoryview(bytes(600)), memoryview(bytes(400)))
    later = RUN.replace("a", "b")
    for run in (OLD_RUN, RUN, later):
        Archive(tmp_path, run, 2500).save(0, contents)
    assert {run.name for run in tmp_path.iterdir()} == {RUN, later}


def test_a_folder_serves_one_daemon_and_a_stop_leaves_a_stalled_disks_frames_to_be_saved(
    rig, start, bundles, frame
):
    service = start(RECORD).connect().start_scanner()
    service.configure(bundles / "first", f"{RECORD}\nrecording.quota_gb = 5.0")
    assert service.reload()
    second = rig.run("serve", "--config", service.config, "--results", rig.endpoint())
    assert second.returncode == 2 and "another daemon records in" in second.stderr

    # The process reads this file as it saves, and a pipe in its place holds it there as a disk would.
    run = Path(service.status().recording.folder)
    run.mkdir()
    os.mkfifo(run / NUMBER)
    for index in range(21):
        service.serve(frame(index))
        time.sleep(0.03)
    os.killpg(service.process.pid, signal.SIGTERM)
    assert service.process.wait(rig.patience_s) == 0
    assert "WARNING recording: 0 frames saved, 0 lost, 21 left" in service.log
    with (run / NUMBER).open("w") as stall:
        (run / NUMBER).unlink()
        stall.write("1")
    rig.until(lambda: any(run.glob("rf/*.h5")) and len(open_recording(run / "rf")) == 21)


def test_frames_that_a_stop_strands_are_an_error(rig, start, frame):
    service = start(RECORD).connect().start_scanner()
    (archiver,) = psutil.Process(service.process.pid).children()
    archiver.suspend()
    for index in range(21):
        service.serve(frame(index))
    service.process.terminate()
    assert service.process.wait(rig.patience_s) == 1
    stranded = int(re.search(r"error: (\d+) frames were not recorded", service.log)[1])
    archiver.resume()
    rig.until(lambda: not archiver.is_running() or archiver.status() == psutil.STATUS_ZOMBIE)
    assert sum(len(open_recording(rf)) for rf in rig.folder.glob("recordings/*/rf")) == 21 - stranded
