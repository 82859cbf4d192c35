"""A bundle: the folder that holds one exported network and all that is needed to serve it."""

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, model_validator
from pydantic_core import to_json

from .acquisition import Acquisition, Frame
from .calibration import Calibration
from .choices import MAX_PASSES, MIN_PASSES, Lighting, Precision, SpreadKind
from .errors import InputError
from .front_ends.spec import FrontEndSpec
from .masks import Dropout
from .outputs import whole
from .schema import Schema, stable_values

VERSION = 2
SHIPPED = Path(__file__).parent / "shipped" / "focused"
MANIFEST, NETWORK, KNOWN_FRAMES, CALIBRATION = (
    "manifest.json",
    "network.onnx",
    "known.npz",
    "calibration.json",
)


class Spread(Schema):
    """How the passes become the uncertainty map. The divisor is T - ddof."""

    HASHED_IN_VERSION_1 = ("kind", "ddof")

    kind: SpreadKind = "std"
    ddof: Literal[0, 1] = 0


class Parity(Schema):
    """The largest differences from a reference, over some frames."""

    frames: int
    mwur: float
    """As a fraction of the reference's."""
    image_mae: float
    probability_mae: float


class Manifest(Schema):
    version: int = VERSION
    name: str
    front_end: FrontEndSpec
    lighting: Lighting = "plain"
    """Of the references that its error is measured against. Version 1 has no such key."""
    passes: int = Field(ge=MIN_PASSES, le=MAX_PASSES)
    seed: int = Field(ge=0, lt=2**64)
    spread: Spread = Spread()
    dropouts: tuple[Dropout, ...]
    members: int = Field(default=1, ge=1)
    """The models of an ensemble. One run of the graph makes one pass of each."""
    parity: dict[Precision, Parity] = Field(default_factory=dict)
    """The precisions that export accepted, with what it measured."""
    seed_parity: Parity | None = None
    keeps_seed: bool = False
    """MWUR moves too much with the seed for any other masks to be used."""
    int8_ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)
    """SHA-256 by file name."""

    @model_validator(mode="after")
    def _passes_differ(self) -> "Manifest":
        if self.passes % self.members:
            raise ValueError(f"{self.members} members cannot share {self.passes} passes evenly")
        if not self.dropouts and self.passes != self.members:
            raise ValueError(f"without dropout, {self.members} members make {self.members} passes")
        return self

    @property
    def rounds(self) -> int:
        """How often the graph runs, each time under other masks."""
        return self.passes // self.members


@dataclass(frozen=True, eq=False)
class KnownFrame:
    """A simulated frame, and what the original PyTorch network made of it under the fixed masks."""

    frame: Frame
    image: Float[np.ndarray, "depth width"]
    probability: Float[np.ndarray, "depth width"]
    das: Float[np.ndarray, "depth width"]
    mwur: float


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Bundle:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        stored = manifest.model_dump_json(exclude_unset=True)
        self.name = f"{manifest.name}@{sha256(stored.encode())[:8]}"
        self.calibration: Calibration | None = None

    @classmethod
    def load(cls, path: Path | str | None = None) -> "Bundle":
        """The bundle in this folder, by default the shipped one, with every file checked against its hash."""
        path = SHIPPED if path is None else Path(path)
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path} is not a bundle: it has no {MANIFEST}. `sonoedge export` makes one.")
        try:
            values = json.loads((path / MANIFEST).read_bytes())
        except ValueError as error:
            raise InputError(f"{path / MANIFEST} is damaged ({error}). Copy the bundle again.") from None
        if isinstance(values, dict) and (version := values.get("version")) not in (1, VERSION):
            raise InputError(
                f"{path} is a version {version} bundle, and this sonoedge reads up to version {VERSION}."
            )
        bundle = cls(path, Manifest.parse(values, str(path / MANIFEST)))
        bundle.read(NETWORK)
        bundle.read(KNOWN_FRAMES)
        if CALIBRATION in bundle.manifest.files:
            calibration = Calibration.parse(json.loads(bundle.read(CALIBRATION)), str(path / CALIBRATION))
            bundle._check_belongs(calibration)
            bundle.calibration = calibration
        return bundle

    @property
    def fingerprint(self) -> str:
        """Stands for all that a calibration depends on. Precision is no part of it."""
        manifest = self.manifest
        names = ["front_end", "passes", "seed", "spread", "dropouts"]
        if not manifest.keeps_seed:
            names.remove("seed")
        values = {name: stable_values(getattr(manifest, name)) for name in names}
        return sha256(manifest.files[NETWORK].encode() + to_json(values))

    def read(self, name: str) -> bytes:
        file = self.path / name
        if not file.is_file() or sha256(content := file.read_bytes()) != self.manifest.files.get(name):
            raise InputError(
                f"{file} is missing, damaged or was changed after export. Copy the bundle again."
            )
        return content

    def known_frames(self) -> list[KnownFrame]:
        with np.load(io.BytesIO(self.read(KNOWN_FRAMES)), allow_pickle=False) as stored:
            return [
                KnownFrame(
                    Frame(stored[f"samples_{i}"], Acquisition.model_validate_json(acquisition)),
                    *stored[f"pictures_{i}"].astype(np.float32),
                    mwur=float(stored["mwur"][i]),
                )
                for i, acquisition in enumerate(stored["acquisition"].tolist())
            ]

    def save_calibration(self, calibration: Calibration, out: Path) -> "Bundle":
        """Write this bundle with `calibration` to `out`, which may be its own folder."""
        self._check_belongs(calibration)
        files = {name: self.read(name) for name in (NETWORK, KNOWN_FRAMES)}
        files[CALIBRATION] = calibration.model_dump_json(indent=1).encode()
        with staged(out) as folder:
            write_bundle(folder, self.manifest, files)
        return Bundle.load(out)

    def _check_belongs(self, calibration: Calibration) -> None:
        if (calibration.fingerprint, calibration.lighting) != (self.fingerprint, self.manifest.lighting):
            raise InputError(
                "the calibration was made for other weights, dropout rates, passes or front end than "
                f"those of {self.manifest.name}. Run `sonoedge calibrate` on this bundle."
            )


def pack_known_frames(known: Sequence[KnownFrame]) -> bytes:
    arrays = {
        "acquisition": np.array([each.frame.acquisition.model_dump_json() for each in known]),
        "mwur": np.array([each.mwur for each in known]),
    }
    for i, each in enumerate(known):
        arrays[f"samples_{i}"] = each.frame.samples
        arrays[f"pictures_{i}"] = np.array([each.image, each.probability, each.das], np.float16)
    np.savez_compressed(content := io.BytesIO(), **arrays)  # pyright: ignore[reportArgumentType]
    return content.getvalue()


def write_bundle(folder: Path, manifest: Manifest, files: dict[str, bytes]) -> Bundle:
    for name, content in files.items():
        (folder / name).write_bytes(content)
    hashes = {name: sha256(files[name]) for name in sorted(files)}
    manifest = manifest.model_copy(update={"version": VERSION, "files": hashes})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return Bundle.load(folder)


def check_replaceable(out: Path) -> None:
    """Only a bundle may be replaced, and only one that holds no files of the user's."""
    ours = {MANIFEST, NETWORK, KNOWN_FRAMES, CALIBRATION}
    if out.exists() and (not out.is_dir() or not {file.name for file in out.iterdir()} <= ours):
        raise InputError(f"{out} exists and holds files that are no part of a bundle. Choose another folder.")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` if the block succeeds, so that a failure leaves the old bundle whole."""
    check_replaceable(out)
    with whole(out) as folder:
        folder.mkdir()
        yield folder
