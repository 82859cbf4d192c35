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

# A tenth of a busy core: audits must go on under full load, or trust would lapse.
_NICENESS = 10


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    os.nice(_NICENESS)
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
        finally:
            ledger.save()


if __name__ == "__main__":
    main()
