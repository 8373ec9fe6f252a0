"""One finding."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warn", "fail", "unknown"]


@dataclass(frozen=True)
class Check:
    id: str
    level: Level
    message: str
    fix: str = ""  # empty only when the level is ok
