"""Measurements, and their summary over rounds."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

FORMAT = 1


@dataclass(frozen=True)
class Sample:
    """One measurement. In the `switch` scenario a step is a round trip."""

    steps_per_s: float
    p50_ms: float | None = None
    p99_ms: float | None = None
    job_share: float | None = None  # of all the CPUs
    neighbour_share: float | None = None


@dataclass(frozen=True)
class Result:
    scenario: str
    arm: str
    rounds: list[Sample]
    failure: str | None = None  # why the scheduler did not last
    # Medians over the rounds:
    steps_per_s: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    job_share: float | None = None
    neighbour_share: float | None = None
    # Derived:
    spread: float | None = None  # (fastest round - slowest round) / median
    of_limit: float | None = None
    of_default: float | None = None
    round_trip_us: float | None = None


@dataclass(frozen=True)
class Machine:
    kernel: str
    cpus: int
    clock: str  # `host` or `guest`; with --vm `icount`, `kvm`, `parallel` or `serial`


@dataclass(frozen=True)
class Report:
    machine: Machine
    results: list[Result]

    @property
    def failed(self) -> bool:
        return any(result.failure for result in self.results)


def step_figures(
    ends: Sequence[float], start: float, stop: float, gave_up: float
) -> tuple[float, float, float]:
    """Steps/s, p50 and p99 in ms, over the whole steps that overlap `start` to `stop`.

    Whole steps avoid the rounding of a count. `ends` begins at or before `start`. If no step
    ended after `stop`, the time until `gave_up` counts as a step that never finished.
    """
    first = max(end for end in ends if end <= start)
    last = min((end for end in ends if end >= stop), default=gave_up)
    finished = [end for end in ends if first < end <= last]
    edges = [first, *finished] + ([] if last in finished else [last])
    times = sorted((after - before) * 1e3 for before, after in itertools.pairwise(edges))
    p50, p99 = (times[math.ceil(len(times) * share) - 1] for share in (0.5, 0.99))
    return len(finished) / (last - first), p50, p99


def summarise(
    scenario: str, samples: Mapping[str, list[Sample]], failures: Mapping[str, str]
) -> list[Result]:
    """A result for each arm. One that failed keeps its rounds, and has no figures."""
    medians = {arm: _medians(rounds) for arm, rounds in samples.items() if arm not in failures}
    speed = {arm: figures["steps_per_s"] for arm, figures in medians.items()}
    results = []
    for arm, rounds in samples.items():
        if arm in failures:
            results.append(Result(scenario, arm, rounds, failures[arm]))
            continue
        rates = [sample.steps_per_s for sample in rounds]
        derived = {
            "spread": _ratio(max(rates) - min(rates), speed[arm]) if len(rates) > 1 else None,
            "of_limit": _ratio(speed[arm], speed.get("limit")),
            "of_default": _ratio(speed[arm], speed.get("default")),
            "round_trip_us": _ratio(1e6, speed[arm]) if scenario == "switch" else None,
        }
        results.append(Result(scenario, arm, rounds, None, **medians[arm], **derived))
    return results


def _medians(rounds: list[Sample]) -> dict[str, float]:
    columns = {each.name: [getattr(row, each.name) for row in rounds] for each in fields(Sample)}
    return {name: statistics.median(row) for name, row in columns.items() if None not in row}


def _ratio(value: float, reference: float | None) -> float | None:
    return value / reference if reference else None
