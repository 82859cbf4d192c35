"""Publishes a .npy array of [frames, samples, elements] as a scanner would. Needs only pyzmq and NumPy.

usage: python send_frames.py FRAMES.npy [ENDPOINT [ANGLE_RAD ...]]

With angles, the array is [frames, transmits, samples, elements]. Every tenth frame then goes out whole, as an
audit, and of the others only the least steered transmit.
"""

import json
import sys
import time

import numpy as np
import zmq

ACQUISITION = {"sampling_frequency_hz": 20.832e6, "center_frequency_hz": 5.208e6, "pitch_m": 0.3e-3}
FRAMES_PER_S = 10
FRAMES_PER_AUDIT = 10

frames = np.load(sys.argv[1], mmap_mode="r")
angles = [float(text) for text in sys.argv[3:]]
if frames.shape[1:-2] != ((len(angles),) if angles else ()):
    sys.exit(f"{sys.argv[1]} is {frames.shape}, which does not fit {len(angles)} angles.\n{__doc__}")
with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
    socket.linger = 5000
    socket.bind(sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5555")
    socket.recv()  # the daemon's subscription; frames sent before it would be lost
    for frame_id, samples in enumerate(frames):
        steering = {"angle_rad": angles} if angles else {}
        if angles and frame_id % FRAMES_PER_AUDIT:
            least = np.abs(angles).argmin()
            samples, steering = samples[least], {"angle_rad": angles[least]}
        header = {
            "version": 1,
            "frame_id": frame_id,
            "timestamp_ns": time.time_ns(),
            "shape": samples.shape,
            "dtype": "float32",
            "source": "my-scanner",
            "acquisition": ACQUISITION | steering,
        }
        socket.send_multipart([b"rf", json.dumps(header).encode(), samples.astype("<f4").tobytes()])
        time.sleep(1 / FRAMES_PER_S)
