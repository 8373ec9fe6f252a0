"""Saved experiments with figures of a test's choosing."""

from pyctl.bench.experiment import Experiment, KernelRun
from pyctl.bench.guest import Guest
from pyctl.bench.plan import Plan
from pyctl.bench.results import FORMAT, Machine, Report, Sample, summarise
from pyctl.bench.sources import Source


def kernel_run(rates, kernel="6.18", cpus=1, failure=None):
    """The arm `mine` in the scenario `gil`, with one round for each rate."""
    samples = {"mine": [Sample(rate, 9.0, 9.5, 0.6, 0.4) for rate in rates]}
    results = summarise("gil", samples, {"mine": failure} if failure else {})
    return KernelRun(
        kernel, f"digest of {kernel}", Report(Machine(kernel, cpus, "icount"), results)
    )


def saved(*runs, policy="name = 'mine'"):
    plan, sources = Plan(["gil"], ["mine"]), {"mine": Source("mine", policy=policy)}
    return Experiment(FORMAT, "2026-01-01T00:00:00+00:00", plan, Guest(), {}, list(runs), sources)
