"""Option types that several commands share."""

import re
from typing import Any

import click

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 365 * 86400


class _Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in recent click
    name = "duration"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(ms|s|m|h|d)?", str(value).strip())
        seconds = float(found[1]) * _UNITS[found[2] or "s"] if found else 0
        if not 0 < seconds <= _LONGEST:
            self.fail(f"{value!r} is not a time above zero and within a year; try 5, 30s or 10m")
        return seconds


DURATION = _Duration()
