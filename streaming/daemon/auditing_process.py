"""The process that auditor.py starts and feeds. It holds the ledger."""

import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

from ...edge.acquisition import least_steered
from ...edge.audits.ledger import Ledger
from ...edge.audits.references import judged_compound
from ...edge.audits.standing import probe_of


def _give_way() -> None:
    """A core that runs an idle task counts as free, so the stream's threads take it at once.

    Even at full load the stream leaves gaps, since parts of a frame's work use one core only.
    """
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    else:
        os.nice(19)


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    pipe = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):  # the daemon has stopped
        bundle, folder = pipe.recv()
        ledger, manifest = Ledger(bundle, folder), bundle.manifest
        try:
            while True:
                empty, result = pipe.recv()
                like = empty[0].samples
                shots = (
                    np.frombuffer(pipe.recv_bytes(), like.dtype).reshape(-1, like.shape[1]) for _ in empty
                )
                angles = [replace(frame, samples=shot) for frame, shot in zip(empty, shots, strict=True)]
                reference = judged_compound(angles, manifest.front_end, manifest.lighting, result.z_m)
                audit = ledger.add(frame := least_steered(angles), result, reference, time.time())
                account = ledger.accounts[probe_of(frame)]
                pipe.send((audit, account.standing, account.measured_s))
                _give_way()  # Not before the first audit, which may have to compile the kernels.
        finally:
            ledger.save()


if __name__ == "__main__":
    main()
