"""Alternate two schedulers on a live job, then put back what ran before."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyctl.ab.job import Job, JobEnded
from pyctl.ab.report import AbReport, SideName
from pyctl.ab.summary import SIDES, Run, Sample, summarise
from pyctl.ab.switch import DEFAULT, Switch, borrowed, name_of, resolve
from pyctl.bpf import host
from pyctl.observe.observer import Observer
from pyctl.observe.window import Window
from pyctl.sched.records import Setup

LEAST_ROUNDS = 2
_SHORTEST_WINDOW_S = 3.0
_STEPS_IN_A_WINDOW = 10
_SETTLING = 0.2  # of a window, unmeasured after each switch, for queues to drain or fill


@dataclass(frozen=True)
class Plan:
    candidate: str  # a policy, a scheduler's object file, or "default"
    pid: int
    baseline: str = DEFAULT
    cgroups: Sequence[str] = ()  # confine the candidate
    rounds: int = 8
    window: float | None = None  # None: long enough for ten steps
    force: bool = False


def ab(plan: Plan, say: Callable[[str], None] = lambda progress: None) -> AbReport:
    """Ctrl-C, or the end of the job, gives a report of the rounds that were completed."""
    setups = {
        "baseline": resolve(plan.baseline),
        "candidate": resolve(plan.candidate, plan.cgroups),
    }
    host.require_scheduling()
    job = Job(plan.pid)
    seconds = plan.window or max(_SHORTEST_WINDOW_S, _STEPS_IN_A_WINDOW * job.step_seconds())
    total = 2 * plan.rounds * seconds * (1 + _SETTLING)
    say(f"Measuring {plan.rounds} rounds of two {seconds:.1f} s windows; about {total:.0f} s.")
    notes = []
    if job.paced_by is None:
        notes.append("The job marks no steps. Add scx_policies.step() to learn the step rate.")
        say(notes[0])

    samples: list[Sample] = []
    with Observer(by="thread") as observer, borrowed(plan.force) as switch:
        try:
            for order in random_orders(plan.rounds):
                samples += _round(order, setups, seconds, job, switch, observer)
        except (KeyboardInterrupt, JobEnded) as stop:
            if len(samples) < 2 * LEAST_ROUNDS:
                raise
            cause = "The job ended" if isinstance(stop, JobEnded) else "Interrupted"
            notes.append(f"{cause} after {len(samples) // 2} of {plan.rounds} rounds.")
    job.gather_steps()
    if job.missed_steps:
        notes.append("Steps came faster than they could be read. Use a shorter --window.")
    names = {side: name_of(setup) for side, setup in setups.items()}
    step_ends = [] if job.missed_steps else job.step_ends_ns
    restored = name_of(switch.before)
    return summarise(Run(plan.pid, names, samples, step_ends, restored, notes + switch.warnings))


def random_orders(rounds: int) -> list[Sequence[SideName]]:
    """Each side goes first equally often, so that a steady drift favours neither."""
    either: list[Sequence[SideName]] = [SIDES, SIDES[::-1]]
    orders = either * (rounds // 2) + random.sample(either, rounds % 2)
    return random.sample(orders, rounds)


def _round(
    order: Sequence[SideName],
    setups: dict[str, Setup | None],
    seconds: float,
    job: Job,
    switch: Switch,
    observer: Observer,
) -> list[Sample]:
    samples, parts = [], math.ceil(seconds)  # read each second, before the ring of marks fills
    for side in order:
        switch.to(setups[side])
        job.find_processes()
        job.gather_steps()
        time.sleep(seconds * _SETTLING)
        # The observer's window begins as its read does, however long that read then takes.
        start_ns, window = time.monotonic_ns(), Window()
        observer.read()
        for part in range(1, parts + 1):
            window += observer.read_at(start_ns / 1e9 + seconds * part / parts)
            job.gather_steps()
        stop_ns = start_ns + round(window.seconds * 1e9)
        switch.check()
        job.find_processes()
        waits, job_ns, neighbours = job.divide(window)
        samples.append(Sample(side, start_ns, stop_ns, waits, job_ns, neighbours))
    return samples
