"""The base of every settings object that comes from a file or a message."""

import tomllib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from .errors import InputError


class Schema(BaseModel):
    """Immutable and hashable. An unknown key is refused, so that a misspelt one cannot become a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    HASHED_IN_VERSION_1: ClassVar[tuple[str, ...]] = ()
    """The fields that `stable_json` always holds, in their order. Stored hashes rest on it: never change it."""

    def stable_json(self) -> bytes:
        """What a stored hash is taken of. A field that came later counts only once it leaves its default."""
        return to_json(stable_values(self))

    @classmethod
    def parse(cls, values: Any, origin: str) -> Self:
        """Validate `values`, or raise one line that names `origin` and each bad key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [
                ".".join(map(str, problem["loc"]))
                + (": " if problem["loc"] else "")
                + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"])
                for problem in error.errors()
            ]
            raise InputError(f"{origin}: {'; '.join(problems).replace('Value error, ', '')}") from None


def stable_values(value: Any) -> Any:
    if isinstance(value, tuple):
        return [stable_values(each) for each in value]
    if not isinstance(value, Schema):
        return value
    first = value.HASHED_IN_VERSION_1
    later = [
        name
        for name, field in sorted(type(value).model_fields.items())
        if name not in first and getattr(value, name) != field.default
    ]
    return {name: stable_values(getattr(value, name)) for name in (*first, *later)}


def once_per_settings[Planner: Callable[..., Any]](planner: Planner) -> Planner:
    """Keeps the plans of the latest settings. Unlike a bare `lru_cache`, it keeps the signature too."""
    return cast(Planner, lru_cache(maxsize=16)(planner))


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file's contents, with or without the byte-order mark that Windows editors add."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
