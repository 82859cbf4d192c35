"""How the files in version_1/ were written. It runs on commit 1c3d4d5 only, and they are never written again.

python write_version_1.py FOLDER
"""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sonoedge.calibration.calibrate import calibrate
from sonoedge.edge import Reconstructor
from sonoedge.edge.acquisition import RecordedFrame
from sonoedge.edge.front_ends.plan import input_shape
from sonoedge.edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from sonoedge.edge.recording import RecordingWriter
from sonoedge.export import export_bundle
from sonoedge.simulation.scenes import THESIS_ACQUISITION, Setup, simulate_like, simulate_scene
from sonoedge.streaming import codec

SHAPE, IMAGE_SHAPE = (256, 32), (32, 32)
RECIPE = """\
width = 2
steps = 12
passes = 2
[scenes]
kind = "thesis"
count = 4
[scenes.setup]
shape = [160, 16]
image_shape = [32, 16]
acquisition = {sampling_frequency_hz = 20.832e6, center_frequency_hz = 5.208e6, pitch_m = 0.3e-3}
"""
SONOEDGE = [sys.executable, "-m", "sonoedge.cli"]


class Tiny(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Conv2d(channels, 8, 1), torch.nn.Tanh(), torch.nn.Dropout())
        self.image, self.mask = torch.nn.Conv2d(8, 1, 3, padding=1), torch.nn.Conv2d(8, 1, 1)

    def forward(self, values):
        values = self.body(values)
        return self.image(values).sigmoid(), self.mask(values).sigmoid()


def write_recording(path, scenes):
    mixed = THESIS_ACQUISITION.model_copy(update={"demodulation_frequency_hz": 5.208e6})
    first, second = (each.frame for each in scenes[:2])
    rows = [
        replace(scenes[0], repeats=False),
        replace(scenes[1], repeats=False),
        RecordedFrame(second, repeats=True),
        RecordedFrame(replace(first, source="Universität")),
        RecordedFrame(replace(first, samples=np.zeros(SHAPE, np.int16))),
        RecordedFrame(replace(simulate_like(mixed, SHAPE, 0, is_complex=True), source=None)),
        RecordedFrame(replace(first, acquisition=first.acquisition.model_copy(update={"angle_rad": 0.1}))),
    ]
    with RecordingWriter(path) as writer:
        for index, row in enumerate(rows):
            writer.write(replace(row, frame=replace(row.frame, frame_id=10 + index, timestamp_ns=index + 1)))
    return replace(first, frame_id=10, timestamp_ns=1)


def write_bundles(out, scenes):
    trained_on = TrainedAcquisition(acquisition=THESIS_ACQUISITION, samples=SHAPE[0], elements=SHAPE[1])
    names = {}
    for spec in (
        FrontEndSpec(kind="focused", image_shape=IMAGE_SHAPE),
        FrontEndSpec(kind="iq", image_shape=IMAGE_SHAPE, trained_on=trained_on),
    ):
        torch.manual_seed(0)
        folder, network = out / spec.kind, Tiny(input_shape(spec)[0])
        bundle = export_bundle(network, folder, spec, examples=[scenes[0].frame], precision="float32")
        with Reconstructor(bundle) as reconstructor:
            bundle = bundle.save_calibration(calibrate(reconstructor, scenes, tolerance=0.4), folder)
        names[spec.kind] = bundle.name
        replay = (
            "replay",
            out / "recording.h5",
            "--bundle",
            folder,
            "--out",
            out / f"{spec.kind}-results.h5",
        )
        subprocess.run([*SONOEDGE, *replay], check=True)
    (out / "names.json").write_text(json.dumps(names) + "\n")


def write_messages(out, frame):
    import zmq

    frames_at, results_at = "ipc://frames", "ipc://results"
    serve = ("serve", "--bundle", out / "focused", "--frames", frames_at, "--results", results_at)
    with subprocess.Popen([*SONOEDGE, *serve]) as daemon:
        context = zmq.Context()
        scanner, display = context.socket(zmq.XPUB), context.socket(zmq.SUB)
        display.subscribe(b"")
        display.connect(results_at)
        display.recv_multipart()
        scanner.bind(frames_at)
        scanner.recv()
        scanner.send_multipart(rf := codec.encode_frame(frame))
        while (result := display.recv_multipart())[0] != b"result":
            pass
        messages = {"rf": rf, "result": result, "status": display.recv_multipart()}
        daemon.terminate()
    for name, parts in messages.items():
        np.savez_compressed(out / f"{name}-message.npz", *(np.frombuffer(part, np.uint8) for part in parts))


def write_run(out):
    (recipe := out / "recipe.toml").write_text(RECIPE)
    train = [*SONOEDGE, "train", "--recipe", recipe, "--out"]
    with subprocess.Popen([*train, out / "run"]) as process:
        while not (out / "run" / "checkpoint.pt").exists():
            time.sleep(0.001)
        process.kill()
    subprocess.run([*train, shutil.copytree(out / "run", "finished")], check=True)
    shutil.copy("finished/weights.safetensors", out / "finished-weights.safetensors")


if __name__ == "__main__":
    (out := Path(sys.argv[1]).resolve()).mkdir()
    setup = Setup(acquisition=THESIS_ACQUISITION, shape=SHAPE, image_shape=IMAGE_SHAPE)
    scenes = [replace(simulate_scene("thesis", seed, setup), clip=str(seed)) for seed in range(40)]
    frame = write_recording(out / "recording.h5", scenes)
    write_bundles(out, scenes)
    write_messages(out, frame)
    write_run(out)
