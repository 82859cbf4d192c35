"""All that is learnt from a stream's audits, for the daemon and for replay alike."""

import io
import json
import logging
import os
import zipfile
from pathlib import Path

import numpy as np

from ..acquisition import Frame
from ..bundle import Bundle, sha256
from ..errors import InputError
from ..outputs import write_whole
from ..result import Result
from ..verdict import rf_faults_of
from .account import Account
from .audit import Audit
from .references import Reference
from .standing import Probe, Standing, probe_of

log = logging.getLogger(__name__)

VERSION = 1
MOST_PROBES = 32
# Spares a board's flash. Up to _ALWAYS_SAVED_SCENES, and when trust changes, every audit is saved at once.
_SAVE_EVERY_S = 10.0
_ALWAYS_SAVED_SCENES = 60


class Ledger:
    """With a `folder`, it goes on from what was learnt there of this bundle, and keeps it there."""

    def __init__(self, bundle: Bundle, folder: Path | None = None) -> None:
        self._bundle = bundle
        self._folder = folder and folder / f"{bundle.fingerprint[:16]}-{bundle.manifest.lighting}"
        self.accounts: dict[Probe, Account] = {}
        self._unsaved: set[Probe] = set()
        self._saved_s = -np.inf
        for path in sorted(self._folder.glob("*.npz"), key=os.path.getmtime) if self._folder else ():
            self._load(path)

    def standing(self, frame: Frame, now_s: float) -> Standing:
        if (account := self.accounts.get(probe_of(frame))) is None:
            return Standing(bundle=self._bundle.name)
        return account.standing.after(abs(now_s - account.measured_s))

    def add(self, frame: Frame, result: Result, reference: Reference, now_s: float) -> Audit:
        """A frame with a fault of the RF is measured, and teaches nothing: such frames get no bound."""
        probe = probe_of(frame)
        account = self.accounts[probe] = self.accounts.pop(probe, None) or Account(self._bundle, frame.source)
        if len(self.accounts) > MOST_PROBES:
            self._forget(next(iter(self.accounts)))
        if not rf_faults_of(result):
            before = account.standing
            account.add(frame, result, reference, now_s)
            self._unsaved.add(probe)
            is_early = before.scenes < account.standing.scenes <= _ALWAYS_SAVED_SCENES
            trust_changed = bool(before.objection) != bool(account.standing.objection)
            if is_early or trust_changed or abs(now_s - self._saved_s) >= _SAVE_EVERY_S:
                self.save()
                self._saved_s = now_s
        return Audit(
            frame.frame_id,
            frame.source,
            reference.error_of(result.image),
            reference.error_of(result.das),
            result.error_bound,
            reference.angle_coherence,
            reference.focusing_sound_speed_m_s,
            reference.reasons,
            account.standing.scenes,
            reference.image,
        )

    def save(self) -> None:
        while self._unsaved:
            probe = self._unsaved.pop()
            if (path := self._path(probe)) is None:
                continue
            values, arrays = self.accounts[probe].stored()
            header = json.dumps({"version": VERSION, "probe": probe, "account": values})
            np.savez(
                content := io.BytesIO(),
                header=np.frombuffer(header.encode(), np.uint8),
                allow_pickle=False,
                **arrays,
            )
            try:
                write_whole(path, content.getvalue())
            except (OSError, InputError) as error:
                log.error("what the audits showed will not outlast this run: %s", error)

    def _path(self, probe: Probe) -> Path | None:
        """A source's name is the scanner's text, so it is kept out of the file's name."""
        return self._folder and self._folder / f"{sha256(json.dumps(probe).encode())[:16]}.npz"

    def _forget(self, probe: Probe) -> None:
        del self.accounts[probe]
        self._unsaved.discard(probe)
        if path := self._path(probe):
            path.unlink(missing_ok=True)

    def _load(self, path: Path) -> None:
        try:
            with np.load(path) as stored:
                header = json.loads(stored["header"].tobytes())
                if header["version"] != VERSION:
                    raise ValueError(f"it is of version {header['version']}")
                probe = tuple(header["probe"])
                self.accounts[probe] = Account.restored(
                    self._bundle, probe[0], header["account"], dict(stored)
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            log.warning("%s cannot be read, so its source earns trust anew: %s", path, error)
