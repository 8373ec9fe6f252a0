"""What the benchmark runs. Counts of ranks, neighbours and impostors are for each CPU."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from scx_policies.errors import UsageError


@dataclass(frozen=True)
class Load:
    """A job and the crowd around it. The keys of JOB_SHAPE apply to the simulated job only."""

    job: Literal["simulated", "ddp", "pipe"] = "simulated"
    neighbours: int = 4
    impostors: int = 0  # hogs named trainer_main, in a sibling cgroup of equal weight
    workers: int = 2
    launches: int = 8  # in each of the two passes
    burst_us: int = 300
    device_us: int = 200
    batch_us: int = 1500
    gil_us: int = 0
    spin: int = 0


@dataclass(frozen=True)
class Scenario:
    summary: str
    load: Load
    quiet: bool = False  # the crowd stays frozen, so that it can share a job with a crowded one


JOB_SHAPE = {
    "workers": range(1, 65),
    "launches": range(1, 10_001),
    "burst_us": range(1, 100_001),
    "device_us": range(100_001),
    "batch_us": range(1_000_001),
    "gil_us": range(100_001),
    "spin": range(2),
}
SETTINGS = {"neighbours": range(257), "impostors": range(257), **JOB_SHAPE}

_CORE = {
    "neighbours": Scenario("4 hogs beside the job", Load()),
    "loaders": Scenario(
        "no hogs; the job's 4 workers compete with it", Load(neighbours=0, workers=4, batch_us=3000)
    ),
    "gil": Scenario("a logging thread takes the trainer's lock", Load(gil_us=1000)),
    "spinning": Scenario("the job busy-waits, beside a thread that polls", Load(spin=1)),
    "input-bound": Scenario("the job waits for its workers", Load(workers=4, batch_us=20000)),
    "switch": Scenario("a pipe round trip on one CPU", Load("pipe", neighbours=0)),
}
_SHAPES = {
    "short-bursts": Scenario("bursts of 20 us", Load(burst_us=20)),
    "long-bursts": Scenario("bursts of 5 ms", Load(burst_us=5000)),
    "no-waits": Scenario("no waits for the device", Load(device_us=0)),
    "one-worker": Scenario("1 worker", Load(workers=1)),
    "eight-workers": Scenario("8 workers", Load(workers=8)),
    "crowd": Scenario("32 hogs", Load(neighbours=32)),
}
_REAL = {
    "ddp-crowded": Scenario("two torchrun ranks over gloo, beside 4 hogs", Load("ddp")),
    "ddp-quiet": Scenario("the same job with no hogs", Load("ddp"), quiet=True),
}
SCENARIOS = {
    **_CORE,
    **_SHAPES,
    "impostors": Scenario("20 hogs named trainer_main in another cgroup", Load(impostors=20)),
    **_REAL,
}
GROUPS = {"core": list(_CORE), "shapes": list(_SHAPES), "ddp": list(_REAL), "all": list(SCENARIOS)}


def expand(names: Iterable[str]) -> list[str]:
    """The scenarios that these names and groups stand for, each once, in the order above."""
    chosen: set[str] = set()
    for name in names:
        if name not in SCENARIOS and name not in GROUPS:
            close = difflib.get_close_matches(name, [*SCENARIOS, *GROUPS], n=1)
            raise UsageError(
                f"there is no scenario {name[:40]!r}",
                f"Did you mean {close[0]}?" if close else "See `scxctl bench --help`.",
            )
        chosen.update(GROUPS.get(name, [name]))
    return [name for name in SCENARIOS if name in chosen]


def parse_settings(assignments: Iterable[str]) -> dict[str, int]:
    """Read words such as `burst-us=20`."""
    settings = {}
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.partition("="))
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise UsageError(f"{assignment[:40]!r} does not set a whole number", "Try burst-us=20.")
        settings[key.replace("-", "_")] = int(value)
    return settings


def check_settings(settings: Mapping[str, int]) -> None:
    for key, value in settings.items():
        if key not in SETTINGS:
            choices = ", ".join(SETTINGS).replace("_", "-")
            raise UsageError(f"there is no setting {key[:40]!r}", f"Choose from: {choices}.")
        if value not in (allowed := SETTINGS[key]):
            raise UsageError(f"{key.replace('_', '-')} must be from {allowed[0]} to {allowed[-1]}")


def load_of(name: str, settings: Mapping[str, Any]) -> Load:
    return replace(SCENARIOS[name].load, **settings)
