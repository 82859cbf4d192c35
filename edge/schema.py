"""The base of every settings object that comes from a file or a message."""

import tomllib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, cast

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError


class Schema(BaseModel):
    """Immutable and hashable. An unknown key is refused, so that a misspelt one cannot become a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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
