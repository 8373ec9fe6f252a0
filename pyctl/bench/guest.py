"""Run a plan in a QEMU guest. In the guest, this module reads a request and prints a reply."""

import json
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import scx_vm
from pyctl.bench import programs
from pyctl.bench.plan import Plan
from pyctl.bench.records import restore
from pyctl.bench.results import Machine, Report, Result
from pyctl.bench.sources import Source
from pyctl.output import plain
from scx_policies.errors import ScxError, UsageError

_SETTLE_SECONDS = 5  # a new guest's background work would skew the first samples
_BASE_TIMEOUT = 1800
_WORST_SLOWDOWN = 100  # host seconds for one second of the guest's


@dataclass(frozen=True)
class Guest:
    """The instruction clock, or else real time with the vCPUs in parallel."""

    cpus: int = 1
    icount: bool = True
    append: str = ""

    def __post_init__(self) -> None:
        if self.icount and self.cpus > 1:
            raise UsageError(
                "the instruction clock distorts latency between vCPUs",
                "Use one CPU, or real time.",
            )
        self.shape()

    def shape(self) -> scx_vm.Shape:
        parallel = self.cpus > 1
        return scx_vm.Shape(self.cpus, icount=self.icount, parallel=parallel, append=self.append)


@dataclass(frozen=True)
class _Request:
    plan: Plan
    sources: dict[str, Source]
    programs: str


@dataclass(frozen=True)
class _Reply:
    results: list[Result] = field(default_factory=list)
    cause: str = ""
    fix: str = ""


def run_in_guest(
    plan: Plan,
    sources: Mapping[str, Source],
    kernel: scx_vm.Kernel,
    guest: Guest,
    mirror: str | None = None,
) -> Report:
    plan.require_torch_if_needed()
    # Parallel emulation can crash when a scheduler attaches. Short boots are cheap to retry.
    names = list(filter(plan.arms_of, plan.scenarios))
    boots = [[name] for name in names] if guest.shape().parallel else [names]
    results = []
    with programs.built() as folder:
        for boot in boots:
            request = _Request(replace(plan, scenarios=boot), dict(sources), str(folder))
            samples = len(boot) * (len(plan.arms) + 1) * plan.rounds
            done = scx_vm.run(
                [sys.executable, "-P", "-m", __name__],
                kernel,
                guest.shape(),
                stdin=json.dumps(plain(request)).encode(),
                stderr=sys.stderr.buffer,
                timeout=_BASE_TIMEOUT + samples * (plan.seconds + 1) * _WORST_SLOWDOWN,
                mirror=mirror,
            )
            results += _results_of(done)
    return Report(Machine(kernel.release, guest.cpus, done.accelerator), results)


def _results_of(done: scx_vm.Result) -> list[Result]:
    if done.returncode:
        raise ScxError(f"the benchmark ended with status {done.returncode} in the guest")
    reply = restore(_Reply, json.loads(done.stdout))
    if reply.cause:
        raise ScxError(f"in the guest: {reply.cause}", reply.fix)
    return reply.results


def _serve() -> None:
    from pyctl.bench.runner import run_here

    request = restore(_Request, json.load(sys.stdin))
    time.sleep(_SETTLE_SECONDS)
    try:
        report = run_here(request.plan, request.sources, folder=Path(request.programs))
        reply = _Reply(report.results)
    except ScxError as error:
        reply = _Reply(cause=error.cause, fix=error.fix)
    print(json.dumps(plain(reply)))


if __name__ == "__main__":
    _serve()
