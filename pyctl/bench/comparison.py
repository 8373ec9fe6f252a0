"""Judge one saved experiment against an earlier one."""

from dataclasses import dataclass

from pyctl.bench.experiment import Experiment, KernelRun
from pyctl.bench.results import Result
from scx_policies.errors import UsageError

DEFAULT_THRESHOLD = 0.02  # twice what the instruction clock's runs may differ by


@dataclass(frozen=True)
class Change:
    kernel: str
    scenario: str
    arm: str
    old_steps_per_s: float | None
    new_steps_per_s: float | None
    change: float | None  # -0.05 is 5% slower
    verdict: str  # same, faster, slower, noisy, failed or fixed


@dataclass(frozen=True)
class Comparison:
    regressed: bool
    threshold: float
    changes: list[Change]
    differences: list[str]  # what was not the same in the two experiments
    unmatched: list[str]  # results that only one of them has


def compare(old: Experiment, new: Experiment, threshold: float) -> Comparison:
    _require_same_method(old, new)
    one_each = len(old.runs) == len(new.runs) == 1  # then they match, whatever their names
    before, after = _by_key(old, one_each), _by_key(new, one_each)
    changes = [
        _change(run.report.machine.kernel, before[key][1], result, threshold)
        for key, (run, result) in after.items()
        if key in before
    ]
    if not changes:
        raise UsageError(
            "the two experiments have no kernel, scenario and arm in common",
            "Make the second with `scxctl experiment repeat`.",
        )
    differences = _differences(old, new) + sorted(
        {
            f"kernel {after[key][0].report.machine.kernel}"
            for key in before.keys() & after.keys()
            if before[key][0].image_sha256 != after[key][0].image_sha256
        }
    )
    unmatched = sorted(" ".join(key).strip() for key in before.keys() ^ after.keys())
    regressed = any(change.verdict in ("slower", "failed") for change in changes)
    return Comparison(regressed, threshold, changes, differences, unmatched)


def _require_same_method(old: Experiment, new: Experiment) -> None:
    def method(experiment: Experiment) -> dict[str, object]:
        machine = experiment.runs[0].report.machine
        return {"CPUs": machine.cpus, "clock": machine.clock, "--set": experiment.plan.settings}

    for key, value in method(old).items():
        if value != (other := method(new)[key]):
            raise UsageError(
                f"the experiments cannot be compared: they differ in {key} ({value} and {other})",
                "Make the second with `scxctl experiment repeat`.",
            )


def _by_key(
    experiment: Experiment, any_kernel: bool
) -> dict[tuple[str, str, str], tuple[KernelRun, Result]]:
    return {
        ("" if any_kernel else run.asked_for, result.scenario, result.arm): (run, result)
        for run in experiment.runs
        for result in run.report.results
    }


def _change(kernel: str, old: Result, new: Result, threshold: float) -> Change:
    was, now = old.steps_per_s, new.steps_per_s
    change = now / was - 1 if was and now is not None else None
    verdict = _verdict(old, new, threshold)
    return Change(kernel, new.scenario, new.arm, was, now, change, verdict)


def _verdict(old: Result, new: Result, threshold: float) -> str:
    """A change counts if it is larger than the threshold, and than both spreads together."""
    was, now = old.steps_per_s, new.steps_per_s
    if now is None:
        return "same" if was is None else "failed"
    if was is None:
        return "fixed"
    if abs(now - was) <= threshold * was:
        return "same"
    if abs(now - was) <= was * (old.spread or 0) + now * (new.spread or 0):
        return "noisy"
    return "faster" if now > was else "slower"


def _differences(old: Experiment, new: Experiment) -> list[str]:
    def parts(experiment: Experiment) -> dict[str, object]:
        return {
            **experiment.sources,
            **experiment.tools,
            "boot arguments": experiment.guest.append,
            "duration": experiment.plan.seconds,
        }

    before, after = parts(old), parts(new)
    return [name for name, value in after.items() if before.get(name, value) != value]
