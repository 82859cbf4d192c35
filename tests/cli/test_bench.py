import json
import subprocess
import sys

import numpy as np
import pytest

from sonoedge.benchmarks.bench.network import (
    EAGER,
    SINGLE,
    WHOLE,
    Contenders,
    whole_at_batch,
    without_dropout,
)
from sonoedge.benchmarks.bench.stages import frames_like_known, plan_of, time_stages
from sonoedge.edge import Bundle, Frame, Reconstructor
from sonoedge.edge.bundle import NETWORK
from sonoedge.edge.errors import CheckFailed
from sonoedge.edge.graph.network import Graph


def test_bench_times_every_stage_and_peer_through_a_real_daemon():
    flags = [
        "--json",
        "--frames",
        "2",
        "--seconds",
        "0",
        "--backend",
        "cpu",
        "--masks",
        "fixed",
        "--threads",
        "1",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "sonoedge.cli", "bench", *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert {"front end", "front end and network", "socket to socket"} < report["stages"].keys()
    assert all(0 < each["p50_ms"] <= each["p99_ms"] for each in report["stages"].values())
    assert report["network_ms"].keys() == {"ours", WHOLE, SINGLE, EAGER}
    assert report["bundle"] == Bundle.load().name and report["daemon_memory_mb"] > 50


def test_the_textbook_peer_does_all_the_work_and_gets_our_result():
    bundle = Bundle.load()
    graph, frames = Graph.from_onnx(bundle.read(NETWORK)), frames_like_known(bundle, 2)
    assert not np.array_equal(frames[0].samples, frames[1].samples)
    whole = whole_at_batch(graph, bundle.manifest.passes)
    assert {whole.shapes[node.output][0] for node in whole.nodes if node.op == "Conv"} == {
        bundle.manifest.passes
    }
    values = plan_of(bundle, frames[0]).run(frames[0].samples).network_input
    with Contenders(bundle.manifest, "cpu", 1) as contenders:
        ours, theirs = contenders.ours(graph, "float32")(values), contenders.textbook(whole)(values)
        plain = contenders.textbook(without_dropout(graph))(values)
    for index in range(3):
        assert np.abs(ours[index] - theirs[index]).max() < 1e-4
    assert not plain[2].any()


def test_a_rejected_frame_fails_the_run():
    with Reconstructor(backend="cpu", threads=1) as reconstructor:
        known = reconstructor.bundle.known_frames()[0].frame
        with pytest.raises(CheckFailed, match="rejected"):
            time_stages(reconstructor, [Frame(0 * known.samples, known.acquisition)], 1)
