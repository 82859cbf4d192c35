"""The senders in examples/, run as they are."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from sonoedge.edge.readers import open_recording
from sonoedge.edge.reconstructor import Reconstructor
from sonoedge.streaming.wire.codec import decode_angles, decode_frame
from sonoedge.streaming.wire.subscription import Subscription

EXAMPLES = Path(__file__).parents[2] / "examples"


def sender(language, folder, frames):
    """The command up to its endpoint. The C sender takes `frames` on its standard input."""
    if language == "python":
        np.save(folder / "frames.npy", frames)
        return [sys.executable, EXAMPLES / "send_frames.py", folder / "frames.npy"]
    if not (shutil.which("cc") and Path("/usr/include/zmq.h").exists()):
        pytest.skip("needs a C compiler and libzmq's headers")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-lzmq"]
    subprocess.run(["cc", "-o", folder / "send_frames", EXAMPLES / "send_frames.c", *flags], check=True)
    return [folder / "send_frames", *map(str, frames.shape[-2:])]


def listen(rig):
    endpoint, received = rig.endpoint(), []
    subscription = Subscription(endpoint, None, [b"rf"], received.append)
    subscription.start()
    rig.stack.callback(subscription.close)
    return endpoint, received


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_sender_with_angles_sends_all_of_every_tenth_frame(rig, language):
    frames = np.arange(11 * 3 * 6 * 4, dtype=np.int16).reshape(11, 3, 6, 4)
    endpoint, received = listen(rig)
    command = [*sender(language, rig.folder, frames), endpoint, "-.1", "+0.125", "0.02"]
    subprocess.run(command, input=frames.tobytes(), check=True, timeout=rig.patience_s)
    rig.until(lambda: len(received) == len(frames))
    for frame_id, angles in enumerate(map(decode_angles, received)):
        sent = slice(None) if frame_id in (0, 10) else slice(2, 3)
        np.testing.assert_array_equal([angle.samples for angle in angles], frames[frame_id, sent])
        assert [angle.acquisition.angle_rad for angle in angles] == [-0.1, 0.125, 0.02][sent]
        assert angles[0].frame_id == frame_id


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_sender_gives_the_same_picture_as_the_frame_itself(rig, start, bundles, frame, language):
    samples = frame(0).samples
    command = sender(language, rig.folder, samples[None])
    service = start().connect()
    subprocess.run([*command, service.frames], input=samples.tobytes(), check=True, timeout=rig.patience_s)
    with Reconstructor(bundles / "first", backend="cpu") as reconstructor:
        expected = reconstructor.reconstruct(frame(0))
    np.testing.assert_allclose(service.receive().result.image, expected.image, atol=1e-6)


# A Verasonics workspace with two acquisitions to a frame, of which the second is the least steered.
# A sample's value is 100 x its row + its element, and channel 4 is unused.
WORKSPACE = """
Trans = struct('name', 'L7', 'type', 0, 'frequency', 5, 'spacingMm', 0.3, 'ConnectorES', [3; 1; 5; 2], ...
               'units', 'wavelengths', 'lensCorrection', 2);
Resource.Parameters.speedOfSound = 1500;
RData = zeros(30, 5, 'int16');
RData(:, Trans.ConnectorES) = 100 * (1:30)' + (0:3);
TW.peak = 1;
TX = struct('waveform', 1, 'focus', 0, 'Steer', {[-0.2 0], [0.1 0]}, 'Delay', 0:3);
Receive = struct('startSample', {1, 11}, 'endSample', {6, 16}, 'startDepth', 10, 'Apod', ones(1, 4), ...
                 'sampleMode', 'NS200BW', 'decimSampleRate', 20, 'quadDecim', 1, 'demodFrequency', 5, ...
                 'bufnum', 1, 'framenum', 1, 'mode', 0);
Event = struct('tx', {1, 2, 0}, 'rcv', {1, 2, 0});
"""
ROWS = 100 * np.arange(11, 17)[:, None] + np.arange(4)
SETTINGS = {
    "sampling_frequency_hz": 20e6,
    "center_frequency_hz": 5e6,
    "pitch_m": 3e-4,
    "sound_speed_m_s": 1500,
    "angle_rad": 0.1,
    "start_time_s": 2.7e-6,  # 20 - 1.5 - 1 - 4 periods of 0.2 us
}
OCTAVE = ["octave-cli", "--norc", "--path", EXAMPLES, "--eval"]
JEROMQ = Path("/usr/share/java/jeromq.jar")
needs_octave = pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")


@needs_octave
@pytest.mark.parametrize("is_iq", [False, True])
def test_the_verasonics_function_packs_one_acquisition(tmp_path, is_iq):
    as_iq = """Receive(2).sampleMode = 'BS100BW'; Receive(2).quadDecim = 2;
        Trans.units = 'mm'; Trans.lensCorrection = 0.6;"""
    script = """pack = @(tx) sonoedge_pack(RData, Trans, Resource, Receive(2), tx, TW);
        [header, payload] = pack(TX(2));
        header.frame_id = 3; header.timestamp_ns = 1.8e18; disp(jsonencode(header));
        file = fopen('payload', 'w'); fwrite(file, payload, 'int8'); fclose(file);
        try, pack(setfield(TX(2), 'focus', 50)); catch refusal, disp(refusal.message); end"""
    output = subprocess.check_output([*OCTAVE, WORKSPACE + is_iq * as_iq + script], cwd=tmp_path, timeout=120)
    header, refusal = output.splitlines()
    frame = decode_frame([b"rf", header, (tmp_path / "payload").read_bytes()])
    np.testing.assert_array_equal(frame.samples, ROWS[0::2] - 1j * ROWS[1::2] if is_iq else ROWS)
    iq_settings = {"sampling_frequency_hz": 5e6, "demodulation_frequency_hz": 5e6} if is_iq else {}
    assert json.loads(header)["acquisition"] == pytest.approx({**SETTINGS, **iq_settings})
    assert frame.source == "verasonics-L7" and b"plane waves" in refusal


# Four plane waves out of order, of which one comes twice, and a shorter acquisition for Doppler.
STEERED = """
angles = [0.1, -0.1, 0.02, 0.1, 0.2];
TX = repmat(TX(1), 1, 5);
Receive = repmat(Receive(1), 1, 5);
for n = 1:5
    TX(n).Steer = [angles(n), 0];
    TX(n).Delay = sin(angles(n)) * (0:3) - min(0, 3 * sin(angles(n)));
    Receive(n).startSample = 6 * n - 5;
    Receive(n).endSample = 6 * n - 2 * (n == 5);
end
Event = struct('tx', num2cell(1:5), 'rcv', num2cell(1:5));
"""


@needs_octave
@pytest.mark.parametrize(
    "changes",
    [
        "Receive = rmfield(Receive, 'quadDecim'); Trans.units = 'mm'; Trans.lensCorrection = 0.6;",
        "[Receive.sampleMode] = deal('BS100BW'); [Receive.demodFrequency] = deal(10);",
    ],
)
def test_a_packed_audit_is_what_the_reader_makes_of_the_workspace(tmp_path, changes):
    script = """Resource.Parameters.speedCorrectionFactor = 0.95; Receive = Receive(1:3); Event = Event(1:3);
        save('-v7', 'workspace.mat');
        [header, payload] = sonoedge_pack(RData, Trans, Resource, Receive, TX(1:3), TW([1, 1, 1]));
        header.frame_id = 3; header.timestamp_ns = 0; disp(jsonencode(header));
        file = fopen('payload', 'w'); fwrite(file, payload, 'int8'); fclose(file);"""
    header = subprocess.check_output(
        [*OCTAVE, WORKSPACE + STEERED + changes + script], cwd=tmp_path, timeout=120
    )
    sent = decode_angles([b"rf", header, (tmp_path / "payload").read_bytes()])
    (recorded,) = open_recording(tmp_path / "workspace.mat")
    for ours, read in zip(sent, recorded.angles, strict=True):
        np.testing.assert_array_equal(ours.samples, read.samples)
        assert ours.acquisition.model_dump() == pytest.approx(read.acquisition.model_dump())
    assert len(sent) == 3 and sent[0].acquisition.sound_speed_m_s == 1425


# Stands in for JeroMQ, and writes each part of each message to a numbered file.
SOCKET = """
function keep(part, varargin)
    file = fopen(sprintf('part%03d', numel(glob('part*'))), 'w'); fwrite(file, part, 'int8'); fclose(file);
end
function context = javaObject(name)
    socket = struct('setSndHWM', @(n) 0, 'bind', @(endpoint) 0, 'sendMore', @keep, 'send', @keep);
    context.createSocket = @(kind) socket;
end
function now_ms = javaMethod(varargin), now_ms = 0; end
"""


@needs_octave
@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ("", [1, 3, 1]),
        ("sonoedgeAuditSeconds = 0;", [3, 3, 3]),
        ("sonoedgeAuditSeconds = Inf;", [1, 1, 1]),
        ("sonoedgeAuditSeconds = 0; Event(2).rcv = 0;", [1, 1, 1]),
    ],
)
def test_the_verasonics_function_audits_three_angles_now_and_then(tmp_path, changes, counts):
    script = "sonoedge_send(RData); pause(1); sonoedge_send(RData); sonoedge_send(RData);"
    subprocess.run(
        [*OCTAVE, SOCKET + WORKSPACE + STEERED + changes + script], cwd=tmp_path, check=True, timeout=120
    )
    parts = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    messages = [decode_angles(parts[start : start + 3]) for start in range(0, len(parts), 3)]
    assert [len(angles) for angles in messages] == counts
    for angles in messages:
        sent = [(round(angle.acquisition.angle_rad, 9), angle.samples[0, 0]) for angle in angles]
        assert sent in ([(0.02, 1300)], [(-0.1, 700), (0.02, 1300), (0.1, 100)])


@needs_octave
@pytest.mark.skipif(not (JEROMQ.exists() and shutil.which("java")), reason="needs Java and JeroMQ")
def test_the_verasonics_function_publishes_through_jeromq(rig):
    endpoint, received = listen(rig)
    script = f"""javaaddpath('{JEROMQ}'); sonoedgeEndpoint = '{endpoint}';
        while true, sonoedge_send(RData); pause(0.05); end"""
    java_home = Path(shutil.which("java")).resolve().parents[1]
    octave = rig.spawn(["env", f"JAVA_HOME={java_home}", *OCTAVE, WORKSPACE + script])
    rig.until(lambda: len(received) > 1 or octave.poll() is not None)
    first, second = map(decode_frame, received[:2])
    np.testing.assert_array_equal(first.samples, ROWS)
    assert first.acquisition.model_dump(include=SETTINGS) == pytest.approx(SETTINGS)
    assert second.frame_id == first.frame_id + 1 and abs(first.timestamp_ns - time.time_ns()) < 1e12
