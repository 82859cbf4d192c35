"""The daemon's settings; systemd/sonoedge.toml explains each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import AfterValidator, Field

from ...edge.choices import DEFAULT_FRAMES, DEFAULT_RESULTS, BackendName, MaskMode, Precision
from ...edge.errors import InputError
from ...edge.schema import Schema, read_toml
from ..wire.curve import CurveKeys
from ..wire.endpoints import checked_endpoint, is_local


def _endpoint(value: str) -> str:
    try:
        return checked_endpoint(value)
    except InputError as error:
        raise ValueError(error) from None


_Endpoint = Annotated[str, AfterValidator(_endpoint)]


class KeyFiles(Schema):
    secret_key: Path
    peer_keys: tuple[Path, ...] = Field(min_length=1)

    def load(self) -> CurveKeys:
        return CurveKeys.load(self.secret_key, self.peer_keys)

    def under(self, folder: Path) -> "KeyFiles":
        return KeyFiles(
            secret_key=_under(folder, self.secret_key),
            peer_keys=tuple(_under(folder, path) for path in self.peer_keys),
        )


class RecordingConfig(Schema):
    folder: Path
    quota_gb: float = Field(default=10.0, gt=0, strict=True)
    keep: Literal["all", "untrusted"] = "all"
    ring_frames: int = Field(default=30, ge=0, le=10_000, strict=True)

    def under(self, folder: Path) -> "RecordingConfig":
        return self.model_copy(update={"folder": _under(folder, self.folder)})


class Config(Schema):
    version: Literal[1] = 1
    bundle: Path | None = None
    backend: BackendName = "auto"
    precision: Precision | None = None
    masks: MaskMode = "fixed"
    threads: int | None = Field(default=None, ge=1, le=1024, strict=True)
    frames: _Endpoint = DEFAULT_FRAMES
    results: _Endpoint = DEFAULT_RESULTS
    metrics_port: int | None = Field(default=None, ge=1, le=65535, strict=True)
    hang_timeout_s: float = Field(default=30.0, ge=1, strict=True)
    frames_curve: KeyFiles | None = None
    results_curve: KeyFiles | None = None
    recording: RecordingConfig | None = None
    state: Path | None = None

    @property
    def audits_folder(self) -> Path:
        """systemd names each service's own state folder in STATE_DIRECTORY."""
        of_service = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
        return (
            Path(self.state or of_service or platformdirs.user_state_path("sonoedge")).absolute() / "audits"
        )


def load_config(path: Path | None, flags: Mapping[str, object] | None = None) -> Config:
    """The file's settings, with paths counted from its folder, under the flags that are not None."""
    config = Config()
    if path is not None:
        config, folder = Config.parse(read_toml(path), str(path)), path.absolute().parent
        sections = {name: getattr(config, name) for name in ("frames_curve", "results_curve", "recording")}
        anchored = {name: section.under(folder) for name, section in sections.items() if section}
        paths = {
            name: _under(folder, given) for name in ("bundle", "state") if (given := getattr(config, name))
        }
        config = config.model_copy(update=anchored | paths)
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    config = Config.parse({**dict(config), **given}, "command line")
    if config.frames == config.results:
        raise InputError(f"frames and results are both {config.frames}. Give each its own endpoint.")
    if not is_local(config.results) and config.results_curve is None:
        raise InputError(
            f"results on {config.results} would be open to the network. Keep them on 127.0.0.1, or make keys "
            "with `sonoedge keys` and list the allowed clients under [results_curve] in the config file."
        )
    return config


def _under(folder: Path, path: Path) -> Path:
    return folder / path.expanduser()
