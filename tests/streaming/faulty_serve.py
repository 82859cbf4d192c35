"""The real command line, with faults injected around the real reconstructor. A frame's source picks one."""

import os
import time
from pathlib import Path

from sonoedge.cli.main import main
from sonoedge.edge import backends
from sonoedge.edge.reconstructor import Reconstructor

real_init, real_reconstruct = Reconstructor.__init__, Reconstructor.reconstruct


def init(self, *args, **kwargs):
    while Path("hold-the-build").exists():
        time.sleep(0.02)
    real_init(self, *args, **kwargs)


def reconstruct(self, frame, *others):
    if frame.source == "throw":
        raise RuntimeError("the GPU fell off the bus")
    if frame.source == "hang":
        Path("hanging").touch()
        time.sleep(3600)
    if frame.source == "slow":
        time.sleep(0.05)
    return real_reconstruct(self, frame, *others)


Reconstructor.__init__, Reconstructor.reconstruct = init, reconstruct
if "PRETEND_GPU" in os.environ:
    backends.gpu_present = lambda: True
main()
