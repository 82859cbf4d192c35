"""What a daemon beside a scanner meets, with real processes on loopback."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
import zmq

from sonoedge.edge.backends import gpu_present
from sonoedge.edge.backends.cuda.cache import cached
from sonoedge.streaming import ResultSubscriber
from sonoedge.streaming.daemon.intake import LOG_BURST, LOG_PERIOD_S
from sonoedge.streaming.wire import codec


class Manager:
    """systemd's end of the notify protocol."""

    def __init__(self, rig, address):
        self.socket = rig.stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.socket.bind(address.replace("@", "\0"))
        self.socket.settimeout(rig.patience_s)
        self.env = {"NOTIFY_SOCKET": address}

    def read_until(self, wanted):
        lines = []
        while not any(line.startswith(wanted) for line in lines):
            lines += self.socket.recv(4096).decode().splitlines()
        return lines

    def drain(self):
        lines = []
        self.socket.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                lines += self.socket.recv(4096).decode().splitlines()
        self.socket.settimeout(60)
        return lines


def test_a_scanner_that_starts_late_stops_restarts_and_changes(start, frame):
    service = start().connect()
    assert not service.status().scanner_connected
    messages = [service.start_scanner().serve(frame(500)), service.serve(frame(501))]
    service.scanner.close()
    service.status(lambda status: not status.scanner_connected)

    wide = frame(2, pitch_m=2e-4)
    wide = replace(wide, samples=np.hstack([wide.samples, frame(3).samples]))
    service.start_scanner()
    messages += [service.serve(each) for each in (frame(0), frame(1, depth_m=(0.003, 0.008)), wide)]
    assert [message.sequence for message in messages] == list(range(5))
    assert len({message.run_id for message in messages}) == 1
    assert all(message.result.image is not None for message in messages)
    assert messages[3].result.z_m == pytest.approx((0.003, 0.008))
    assert messages[4].result.x_m == pytest.approx((-31.5 * 2e-4, 31.5 * 2e-4))
    status = service.status(lambda status: status.received == 5)
    assert (status.missed, status.malformed, status.dropped) == (0, 0, 0)


def test_ten_times_the_load_stays_fresh_and_accounted_for(start, frame):
    service = start(faulty=True).connect().start_scanner()
    frames = [frame(index, "slow") for index in range(400)]
    for each in frames:  # 5 ms apart, at 50 ms each
        service.scanner.send(each)
        time.sleep(0.005)
    status = service.status(lambda status: status.received == 400)
    messages = [service.receive() for _ in range(status.results)]
    assert status.results + status.dropped == 400 and status.dropped > status.results
    assert [message.sequence for message in messages] == list(range(status.results))
    assert (messages[-1].result.frame_id, messages[-1].dropped) == (399, status.dropped)
    # In a queue, a frame would wait for many others. Here it waits for part of one.
    assert status.stage_latency_ms["wait"].p50 < status.stage_latency_ms["reconstruct"].p50


def test_a_stalled_subscriber_costs_the_others_nothing(rig, start, frame):
    service = start().connect().start_scanner()
    code = "import zmq, sys; s = zmq.Context().socket(zmq.SUB); s.rcvhwm = 1; s.subscribe(''); s.connect(sys.argv[1]); s.recv(); print(flush=True); input()"  # noqa: E501
    stalled = rig.spawn(
        [sys.executable, "-c", code, service.results], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    stalled.stdout.readline()
    stalled.send_signal(signal.SIGSTOP)
    other, idle = (rig.stack.enter_context(ResultSubscriber(service.results, backlog=n)) for n in (256, 8))
    assert other.next_status(rig.patience_s) and idle.next_status(rig.patience_s)

    memory = []
    for index in range(500):
        assert service.serve(frame(index)).sequence == other.receive(rig.patience_s).sequence == index
        if index in (199, 499):
            memory.append(psutil.Process(service.process.pid).memory_info().rss)
    # Those 300 results are 88 MB.
    assert memory[1] - memory[0] < 15e6
    rig.until(lambda: idle.next_status(rig.patience_s).results == 500)
    assert idle.newest(0).sequence == 499 and idle.receive(0) is None


def test_malformed_messages_are_counted_and_the_next_frame_is_served(rig, start, frame):
    service, began_s = start().connect(), time.monotonic()
    context = rig.stack.enter_context(zmq.Context())
    scanner = rig.stack.enter_context(context.socket(zmq.XPUB))
    scanner.linger, scanner.sndhwm, scanner.rcvtimeo = 0, 0, 1000 * rig.patience_s
    scanner.bind(service.frames)
    assert scanner.recv() == b"\x01rf"
    topic, header, samples = codec.encode_frame(frame(0))

    def changed(**changes):
        return [topic, json.dumps({**json.loads(header), **changes}).encode(), samples]

    bad = [
        changed(acquisition={"forged\nERROR \x1b[2J" + "x" * 5000: 1}),
        [topic],
        [topic, header, samples[:100]],
        [topic, b"SECRET-SAMPLES" * 50, header],
        [topic, header, *[b"x"] * 1000],
        changed(shape=[2**40, 2**40]),
    ] * 50
    for parts in [*bad, codec.encode_frame(frame(1))]:
        scanner.send_multipart(parts)
    assert service.receive().result.frame_id == 1

    scanner.send_multipart([topic, header, bytes(codec.MAX_ARRAY_BYTES + 1000)], copy=False)
    assert [scanner.recv(), scanner.recv()] == [b"\x00rf", b"\x01rf"]
    scanner.send_multipart(codec.encode_frame(frame(2)))
    assert service.receive().result.frame_id == 2

    status = service.status(lambda status: status.results == 2)
    assert (status.received, status.malformed) == (303, 301) and "larger than" in status.last_malformed
    ready, *lines = (line for line in service.log.splitlines() if "INFO scanner" not in line)
    assert "ready" in ready and 0 < len(lines) <= LOG_BURST * (
        1 + (time.monotonic() - began_s) // LOG_PERIOD_S
    )
    assert all("malformed" in line and len(line) < 600 and line.isprintable() for line in lines)
    assert "SECRET" not in service.log


def test_settings_that_are_legal_but_absurd_get_an_answer(start, frame):
    service = start().connect().start_scanner()
    extremes = {
        "sampling_frequency_hz": (1e5, 2e9),
        "center_frequency_hz": (1e5, 2e8),
        "pitch_m": (1e-5, 5e-3),
        "sound_speed_m_s": (300.0, 7000.0),
        "start_time_s": (-1e-3, 1e-3),
        "angle_rad": (-0.8, 0.8),
        "demodulation_frequency_hz": (2e8,),
        "depth_m": ((0.0, 1e-12), (0.49, 0.5), (0.0, 0.5)),
    }
    changes = [{name: value} for name, values in extremes.items() for value in values]
    rng = np.random.default_rng(0)
    for first, second in rng.integers(len(changes), size=(30, 2)):
        changes.append({**changes[first], **changes[second]})
    for index, change in enumerate(changes):
        assert service.serve(frame(index, **change)).result.verdict != "trusted"
    assert service.serve(frame(99)).result.image is not None


def test_a_long_build_then_ready_then_a_backend_that_throws(rig, start, frame, tmp_path_factory):
    (hold := rig.folder / "hold-the-build").touch()
    manager = Manager(rig, f"{tmp_path_factory.mktemp('n')}/s")
    service = start(faulty=True, env=manager.env)
    for _ in range(3):
        assert not {"READY=1", "WATCHDOG=1"} & set(manager.read_until("EXTEND_TIMEOUT_USEC=60000000"))
    hold.unlink()
    assert any("backend cpu" in line for line in manager.read_until("READY=1"))
    for _ in range(3):  # with no frames at all
        manager.read_until("WATCHDOG=1")

    service.start_scanner().scanner.send(frame(0, "throw"))
    assert service.process.wait(rig.patience_s) == 1
    assert "backend cpu failed: the GPU fell off the bus" in service.log


def test_a_hung_backend_starves_the_watchdog_and_ends_the_process(rig, start, frame):
    manager = Manager(rig, f"@sonoedge-test-{time.time_ns()}")
    service = start("hang_timeout_s = 4", faulty=True, env=manager.env).connect()
    manager.drain()
    manager.read_until("WATCHDOG=1")
    service.start_scanner().scanner.send(frame(0, "hang"))
    rig.until((rig.folder / "hanging").exists)
    manager.drain()
    service.status(lambda status: "one frame has taken" in str(status.problems))
    assert service.process.wait(rig.patience_s) == 1
    assert manager.drain() == ["STOPPING=1"] and "hung for 4 s" in service.log


@pytest.mark.parametrize("moment", ["building", "hung"])
def test_sigterm_ends_it_within_two_seconds(rig, start, frame, moment):
    manager = Manager(rig, f"@sonoedge-test-{time.time_ns()}")
    if moment == "building":
        (rig.folder / "hold-the-build").touch()
    service = start(f"metrics_port = {rig.port()}\nrecording.folder = 'r'", faulty=True, env=manager.env)
    manager.read_until("EXTEND_TIMEOUT_USEC")
    if moment == "hung":
        service.start_scanner().scanner.send(frame(0, "hang"))
        rig.until((rig.folder / "hanging").exists)
    service.process.terminate()
    assert service.process.wait(2) == 0


def test_sighup_swaps_between_frames_and_a_bad_config_changes_nothing(rig, start, bundles, frame):
    service = start().connect().start_scanner()
    messages = [service.serve(frame(0))]
    service.configure(bundles / "second")
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(service.reload)
        while not taken.done() or messages[-1].result.bundle.startswith("first"):
            messages.append(service.serve(frame(len(messages))))
    assert [message.sequence for message in messages] == list(range(len(messages)))
    assert messages[-1].result.image.shape == (64, 32)

    corrupt = shutil.copytree(bundles / "first", rig.folder / "corrupt")
    (corrupt / "network.onnx").write_bytes(b"\0" * 100)
    taken_port = rig.stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    for bundle, config, cause in (
        (bundles / "first", "treads = 1", "treads: unknown key"),
        (corrupt, "", "network.onnx"),
        (bundles / "first", f"metrics_port = {taken_port}", "cannot serve metrics"),
        (bundles / "first", "recording.folder = 'daemon.log/x'", "cannot record"),
    ):
        service.configure(bundle, config)
        assert not service.reload() and cause in service.log
        assert service.serve(frame(1000)).result.bundle.startswith("second")
    unhealthy = rig.run("status", "--results", service.results)
    assert unhealthy.returncode == 1 and "reload failed" in unhealthy.stderr

    service.frames, service.results = rig.endpoint(), rig.endpoint()
    service.configure(bundles / "first")
    assert service.reload()
    moved = service.connect().start_scanner().serve(frame(0))
    assert moved.result.bundle.startswith("first") and moved.run_id == messages[0].run_id
    assert service.status().problems == ()
    service.process.terminate()
    assert service.process.wait(2) == 0 and "Traceback" not in service.log


def test_a_corrupt_bundle_is_never_ready(rig, start, bundles):
    corrupt = shutil.copytree(bundles / "first", rig.folder / "corrupt")
    (corrupt / "known.npz").write_bytes((corrupt / "known.npz").read_bytes()[:-9])
    service = start(bundle=corrupt)
    assert service.process.wait(rig.patience_s) == 2
    assert service.log.startswith("error: ") and "known.npz" in service.log and "ready" not in service.log


@pytest.mark.parametrize(
    "damage", [lambda stored: stored[:-1], lambda stored: stored[:-1] + b"?", lambda _: b""]
)
def test_a_corrupt_cached_engine_is_built_again(tmp_path, damage):
    """The cache alone, since no engine can be loaded without a GPU."""
    path = tmp_path / "network.engine"
    assert cached(path, lambda: b"first") == cached(path, lambda: b"unasked") == b"first"
    path.write_bytes(damage(path.read_bytes()))
    assert cached(path, lambda: b"second") == cached(path, lambda: b"unasked") == b"second"


@pytest.mark.skipif(gpu_present(), reason="needs a machine on which no GPU backend opens")
def test_the_cpu_is_taken_unasked_only_where_there_is_no_gpu(rig, bundles):
    flags = ["--bundle", bundles / "first", "--frames", rig.endpoint(), "--results", rig.endpoint()]
    asked = rig.run("serve", *flags, "--backend", "tensorrt")
    assert asked.returncode == 2 and "ready" not in asked.stderr

    launcher = [sys.executable, __file__.replace("test_survival", "faulty_serve"), "serve", *flags]
    unusable = rig.spawn(["env", "PRETEND_GPU=1", *launcher], stderr=subprocess.PIPE, text=True)
    assert unusable.stderr.readline().startswith("error: ") and unusable.wait(rig.patience_s) == 2
    assert "on backend cpu" in rig.spawn(launcher, stderr=subprocess.PIPE, text=True).stderr.readline()
