"""Run a plan on the machine that we are on, and put back what scheduled it before."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pyctl import sched
from pyctl.bench import arena, jobs, measure, programs, scenarios, schedulers
from pyctl.bench.plan import Plan
from pyctl.bench.results import Machine, Report, Result, Sample, summarise
from pyctl.bench.sources import Source
from pyctl.bpf import host
from pyctl.sched.locking import exclusive
from scx_policies.errors import ScxError, UsageError
from scx_vm.host import progress

Sampler = Callable[[str, str], Sample]  # takes a scenario and an arm


def run_here(
    plan: Plan,
    sources: Mapping[str, Source],
    cpu_count: int | None = None,
    folder: Path | None = None,
    force: bool = False,
) -> Report:
    """Use the first `cpu_count` of our CPUs, and the programs in `folder` if one is given."""
    cpus = _choose_cpus(cpu_count)
    _check_host(plan)
    results = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(exclusive("bench", 0, "is running a benchmark"))
        folder = folder or stack.enter_context(programs.built())
        stack.enter_context(sched.preserved())
        if host.running_scheduler():
            sched.unload()
        rate = jobs.calibrate(folder)
        load_of = functools.partial(scenarios.load_of, settings=plan.settings)
        for load, names in itertools.groupby(filter(plan.arms_of, plan.scenarios), load_of):
            with _sampler(load, plan.seconds, cpus, folder, rate) as sample:
                for name in names:
                    results += _run_scenario(name, plan, sources, sample, force)
    clock = "guest" if Path("/run/scx-vm").exists() else "host"
    return Report(Machine(os.uname().release, len(cpus), clock), results)


def _choose_cpus(count: int | None) -> list[int]:
    allowed = sorted(os.sched_getaffinity(0))
    if count and count > len(allowed):
        raise UsageError(f"only {len(allowed)} CPUs are available", "Ask for fewer, or add --vm.")
    return allowed[:count]


def _check_host(plan: Plan) -> None:
    if plan.schedulers and (problem := host.check_sched_ext()):
        raise ScxError(problem.cause, "Run the benchmark in a guest: scxctl bench --vm")
    if os.geteuid():
        raise ScxError("benchmarking this host needs root", "Run it with sudo, or add --vm.")
    if plan.schedulers:
        host.require_scheduling()
    if (now := sched.status(details=False)).state == "foreign":
        raise host.another_scheduler(now.scheduler or "unknown")
    plan.require_torch_if_needed()


@contextlib.contextmanager
def _sampler(
    load: scenarios.Load, seconds: float, cpus: Sequence[int], folder: Path, rate: str
) -> Iterator[Sampler]:
    if load.job == "pipe":
        yield lambda name, arm: measure.round_trips(folder, cpus[0], seconds)
        return
    with (
        arena.opened(cpus) as ground,
        ground.weights() if load.impostors else contextlib.nullcontext(),
        jobs.started(load, ground, folder, rate) as job,
    ):
        stage = measure.Stage(ground, job)
        yield lambda name, arm: stage.sample(arm, seconds, scenarios.SCENARIOS[name].quiet)


def _run_scenario(
    name: str, plan: Plan, sources: Mapping[str, Source], sample: Sampler, force: bool
) -> list[Result]:
    """The arms take turns within each round, so that a drift of the machine hits them alike."""
    samples: dict[str, list[Sample]] = {arm: [] for arm in plan.arms_of(name)}
    failures: dict[str, str] = {}
    for number in range(1, plan.rounds + 1):
        progress(f"{name}: round {number} of {plan.rounds}")
        for arm in [arm for arm in samples if arm not in failures]:
            try:
                with schedulers.in_force(arm, sources.get(arm), force):
                    taken = sample(name, arm)
                samples[arm].append(taken)
            except schedulers.SchedulerLost as lost:
                failures[arm] = lost.cause
    return summarise(name, samples, failures)
