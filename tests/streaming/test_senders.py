"""The senders in examples/, run as they are."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from sonoedge.edge.reconstructor import Reconstructor
from sonoedge.streaming.codec import decode_frame

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_sender_gives_the_same_picture_as_the_frame_itself(rig, start, bundles, frame, language):
    samples = frame(0).samples
    np.save(rig.folder / "frames.npy", samples[None])
    command = [sys.executable, EXAMPLES / "send_frames.py", rig.folder / "frames.npy"]
    if language == "c":
        if not (shutil.which("cc") and Path("/usr/include/zmq.h").exists()):
            pytest.skip("needs a C compiler and libzmq's headers")
        command = [rig.folder / "send_frames", *map(str, samples.shape)]
        flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-lzmq"]
        subprocess.run(["cc", "-o", command[0], EXAMPLES / "send_frames.c", *flags], check=True)
    service = start().connect()
    subprocess.run([*command, service.frames], input=samples.tobytes(), check=True, timeout=rig.patience_s)
    with Reconstructor(bundles / "first", backend="cpu") as reconstructor:
        expected = reconstructor.reconstruct(frame(0))
    np.testing.assert_allclose(service.receive().result.image, expected.image, atol=1e-6)


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")
@pytest.mark.parametrize(("mode", "units"), [("NS200BW", "wavelengths"), ("BS100BW", "mm")])
def test_the_verasonics_function_packs_one_acquisition(tmp_path, mode, units):
    # A sample's value is 100 x its row + its element; channel 4 is unused.
    connector = np.array([3, 1, 5, 2])
    buffer = np.zeros((30, 5), np.int16)
    buffer[:, connector - 1] = 100 * np.arange(1, 31)[:, None] + np.arange(4)
    is_iq = mode == "BS100BW"
    probe = {"name": "L7", "type": 0.0, "frequency": 5.0, "spacingMm": 0.3, "units": units}
    timing = {
        "decimSampleRate": 20.0,
        "quadDecim": 2.0 if is_iq else 1.0,
        "demodFrequency": 5.0,
        "startDepth": 10.0,
    }
    workspace = {
        "RData": buffer,
        "Trans": {
            **probe,
            "ConnectorES": connector[:, None] * 1.0,
            "lensCorrection": 0.6 if units == "mm" else 2.0,
        },
        "Resource": {"Parameters": {"speedOfSound": 1500.0}},
        "receive": {**timing, "startSample": 11.0, "endSample": 16.0, "sampleMode": mode, "Apod": np.ones(4)},
        "tx": {"focus": 0.0, "Steer": [0.1, 0.0], "Delay": [0.0, 1.0, 2.0, 3.0]},
        "tw": {"peak": 1.0},
    }
    scipy.io.savemat(tmp_path / "workspace.mat", workspace)
    script = """load workspace.mat; [header, payload] = sonoedge_pack(RData, Trans, Resource, receive, tx, tw);
        header.frame_id = 3; header.timestamp_ns = 1.8e18; disp(jsonencode(header));
        file = fopen('payload', 'w'); fwrite(file, payload, 'int8'); fclose(file);
        tx.focus = 50; try, sonoedge_pack(RData, Trans, Resource, receive, tx, tw); catch e, disp(e.message); end"""
    command = ["octave-cli", "--norc", "--path", EXAMPLES, "--eval", script]
    header, refusal = subprocess.check_output(command, cwd=tmp_path, timeout=120).splitlines()
    frame = decode_frame([b"rf", header, (tmp_path / "payload").read_bytes()])

    rows = 100 * np.arange(11, 17)[:, None] + np.arange(4)
    np.testing.assert_array_equal(frame.samples, rows[0::2] - 1j * rows[1::2] if is_iq else rows)
    assert json.loads(header)["acquisition"] == pytest.approx(
        {
            "sampling_frequency_hz": 5e6 if is_iq else 20e6,
            "center_frequency_hz": 5e6,
            "pitch_m": 3e-4,
            "sound_speed_m_s": 1500,
            "angle_rad": 0.1,
            "start_time_s": 2.7e-6,  # 20 - 1.5 - 1 - 4 periods of 0.2 us
            **({"demodulation_frequency_hz": 5e6} if is_iq else {}),
        }
    )
    assert frame.source == "verasonics-L7" and b"plane waves" in refusal
