"""Joins what the user gives with what the file states, and says where each setting came from."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from ..acquisition import Acquisition
from ..errors import InputError
from ..limits import MAX_SOURCE_CHARACTERS
from ..schema import Schema, read_toml
from .channel_data import ChannelData, Setting
from .spectrum import estimate_center_hz

Axis = Literal["frames", "angles", "samples", "elements", "iq"]
_WORDS = {
    "sampling_frequency_hz": "a sampling frequency",
    "pitch_m": "the pitch",
    "sound_speed_m_s": "the speed of sound",
    "start_time_s": "a start time",
    "angle_rad": "the steering angles",
    "demodulation_frequency_hz": "the demodulation frequency of its IQ data",
    "center_frequency_hz": "a centre frequency",
}
# No linear array has its elements further apart than this.
_WIDEST_PITCH_WAVELENGTHS = 2.0


class Settings(Schema):
    """What the user says about a recording. It overrides the file."""

    sampling_frequency_hz: float | None = None
    center_frequency_hz: float | None = None
    pitch_m: float | None = None
    sound_speed_m_s: float | None = None
    start_time_s: tuple[float, ...] | None = Field(default=None, min_length=1)
    angle_rad: tuple[float, ...] | None = Field(default=None, min_length=1)
    demodulation_frequency_hz: float | None = None
    depth_m: tuple[float, float] | None = None
    one_way: bool | None = None
    axes: tuple[Axis, ...] | None = None
    variable: str | None = None
    source: str | None = Field(default=None, max_length=MAX_SOURCE_CHARACTERS)

    @field_validator("start_time_s", "angle_rad", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if np.isscalar(value) else value

    @field_validator("axes", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.lower().replace(",", " ").split() if isinstance(value, str) else value

    def overrides(self) -> dict[str, Setting]:
        values = {name: getattr(self, name) for name in (*_WORDS, "one_way")}
        return {name: Setting.of(value, "given") for name, value in values.items() if value is not None}


def read_settings(path: Path) -> dict[str, Any]:
    """A TOML file of settings, checked."""
    values = read_toml(path)
    lowered = {name.lower(): value for name, value in values.items()}
    if len(lowered) < len(values):
        raise InputError(f"{path} gives a setting twice, in different letter cases.")
    return Settings.parse(lowered, str(path)).model_dump(exclude_none=True)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def resolve(data: ChannelData, given: Settings) -> dict[str, Setting]:
    """Every setting of `Acquisition` but the depths."""
    found = {name: setting for name, setting in data.settings.items() if setting} | given.overrides()
    for name in ("sampling_frequency_hz", "center_frequency_hz", "pitch_m", "sound_speed_m_s"):
        if name in found and found[name].origin != "given" and not np.nan_to_num(found[name].values).any():
            del found[name]  # Files write 0 or NaN for unknown.
    if not data.shots.is_complex:
        if given.demodulation_frequency_hz:
            raise InputError(
                "a demodulation frequency was given, but the samples are real. "
                "If an axis holds I and Q, name it iq in --axes."
            )
        found["demodulation_frequency_hz"] = Setting.of(0, "the samples are RF")
    if "one_way" in found and found["one_way"].values[0]:
        found.setdefault("angle_rad", Setting.of(np.zeros(data.shots.angles), "nothing is transmitted"))
    defaults = ["sound_speed_m_s", "start_time_s"] + (["angle_rad"] if data.shots.angles == 1 else [])
    for name in defaults:
        found.setdefault(
            name, Setting.of(Acquisition.model_fields[name].default, "the default", assumed=True)
        )
    if missing := [name for name in _WORDS if name not in found and name != "center_frequency_hz"]:
        raise _missing(missing)
    for name, setting in found.items():
        if len(setting.values) not in (data.shots.angles, data.shots.angles if name == "angle_rad" else 1):
            raise InputError(
                f"{name} ({setting.origin}) has {len(setting.values)} values for {data.shots.angles} angles. "
                f"Check {flag(name)} and --axes."
            )
    if "center_frequency_hz" not in found:
        found["center_frequency_hz"] = _center_frequency(data, found)
    return {name: found[name] for name in Acquisition.model_fields if name in found}


def acquisitions(settings: dict[str, Setting], given: Settings) -> list[Acquisition]:
    """One for each angle."""
    return [
        _acquisition(settings, angle, given.depth_m) for angle in range(len(settings["angle_rad"].values))
    ]


def _acquisition(
    settings: dict[str, Setting], angle: int, depth_m: tuple[float, float] | None
) -> Acquisition:
    values = {name: setting.values[angle % len(setting.values)] for name, setting in settings.items()}
    try:
        return Acquisition.parse({**values, "depth_m": depth_m}, "settings")
    except InputError as error:
        text = str(error).removeprefix("settings: ")
        for name, setting in settings.items():
            where = (
                flag(name)
                if setting.origin == "given"
                else f"{setting.origin} (override it with {flag(name)})"
            )
            text = text.replace(f"{name}: ", f"{where}: ")
        raise InputError(text.replace("depth_m: ", "--depth-m ")) from None


def _missing(names: list[str], why: str = "") -> InputError:
    return InputError(
        f"the file does not give {' or '.join(_WORDS[name] for name in names)}{why}. "
        f"Pass {' and '.join(map(flag, names))}."
    )


def _center_frequency(data: ChannelData, found: dict[str, Setting]) -> Setting:
    if (mixing := found["demodulation_frequency_hz"]).values[0]:
        return Setting(mixing.values, "the demodulation frequency", assumed=True)
    # The other settings are checked first, so that a wrong unit there is not blamed on the estimate.
    known = _acquisition({**found, "center_frequency_hz": Setting.of(1e6, "")}, 0, None)
    estimate_hz = estimate_center_hz(data.shots.first_conditioned(), known.sampling_frequency_hz)
    if estimate_hz is None:
        raise _missing(["center_frequency_hz"], ", and its first frame is blank")
    alias_hz = known.sampling_frequency_hz - estimate_hz
    if known.pitch_m * alias_hz / known.sound_speed_m_s <= _WIDEST_PITCH_WAVELENGTHS:
        why = f", and its spectrum fits {estimate_hz:.3g} Hz as well as {alias_hz:.3g} Hz, band-pass sampled"
        raise _missing(["center_frequency_hz"], why)
    return Setting.of(estimate_hz, "estimated from the spectrum", assumed=True)
