"""Turn a rank's measured times into the share of its time that each cause costs.

A wait for another thread is passed on. If the trainer waits for workers that spend two thirds of
their time queued behind neighbours, two thirds of that wait are contention and not input.
"""

from dataclasses import dataclass
from typing import Literal

from pyctl.why.measurement import Measurement, Pinning, Throttle, Times, total

Trend = Literal["none", "warm-up", "lasting"]
_SATURATED = 0.9


@dataclass(frozen=True)
class Queueing:
    """A thread's wait for a CPU, by cause. What is left over, it waited for an idle CPU to wake."""

    throttled: float
    neighbours: float
    own_job: float
    gil: float  # behind a thread that it also takes turns with at the GIL


def queueing(times: Times, throttle: Throttle | None) -> Queueing:
    idle, own = times.held("nobody"), times.held("job", "gil_rival")
    neighbours = max(times.of("queued") - idle - own, 0)
    throttled = 0.0
    if throttle:
        # In a period whose quota runs out, the job would have got no more CPU without neighbours.
        throttled = min(idle + neighbours * throttle.periods, throttle.seconds * times.threads)
        neighbours -= max(throttled - idle, 0)
    gil = min(times.held("gil_rival"), times.of("gil"))
    return Queueing(throttled, neighbours, own - gil, gil)


def shares(seen: Measurement) -> dict[str, float]:
    """The trainer's losses plus the worst autograd thread's, since the two take turns."""
    losses = _losses(seen.trainer, seen)
    autograd = [_losses(thread, seen) for thread in seen.having("autograd")]
    for cause in losses:
        losses[cause] += max((lost[cause] for lost in autograd), default=0)
    if seen.throttle and seen.throttle.used_cpus >= _SATURATED * seen.throttle.limit_cpus:
        # It gets all that its limit allows, so an emptier host would give it no more.
        losses["throttled"] += losses.pop("cpu-contention")
    if seen.pinning and pinning_trend(seen.pinning) == "lasting":
        losses["pinned-memory"] = seen.pinning.seconds or 0
    return {cause: min(lost / seen.trainer.seconds, 1) for cause, lost in losses.items()}


def input_wait(thread: Times, seen: Measurement) -> float:
    if thread.role != "trainer":
        return thread.of("input")
    workers = loaders(seen)
    if not workers:  # it reads its own data
        return thread.of("input", "disk")
    busy = total(workers, "running", "queued", "disk") > sum(t.seconds for t in workers) / 2
    one_long_wait = thread.of("unfinished") > thread.seconds / 2
    return thread.of("input") + (thread.of("unfinished") if busy and one_long_wait else 0)


def loaders(seen: Measurement) -> list[Times]:
    """The threads that prepare batches: each worker's main thread, else those in the process."""
    return [times for times in seen.having("worker") if times.leader] or seen.having("feeder")


def gil_rivals(seen: Measurement) -> list[Times]:
    """One that keeps the GIL for the whole window is never seen to want it, but it runs."""
    others = seen.having("autograd", "feeder", "sibling")
    rivals = [t for t in others if t.wants_gil] or [t for t in others if t.of("running")]
    return sorted(rivals, key=lambda times: -times.of("running"))


def pinning_trend(pinning: Pinning) -> Trend:
    """Warm-up dies away: the window's last third has under a third of the first's calls."""
    third = max(len(pinning.calls) // 3, 1)
    first, last = sum(pinning.calls[:third]), sum(pinning.calls[-third:])
    if not any(pinning.calls):
        return "none"
    return "lasting" if last and 3 * last >= first else "warm-up"


def _losses(thread: Times, seen: Measurement) -> dict[str, float]:
    queued = queueing(thread, seen.throttle)
    losses = {
        "cpu-contention": queued.neighbours + queued.own_job,
        "throttled": queued.throttled,
        "gil": queued.gil,
        "input": 0,
    }

    def pass_on(wait: float, to: list[Times], abreast: float, keeps: str | None) -> None:
        """`abreast` of the threads in `to` have work to do all through the wait."""
        parts = ("running", "queued", "disk") + (() if keeps == "gil" else ("gil",))
        busy = max(total(to, *parts), wait * abreast)
        if not wait or not busy:
            return
        queues = [queueing(times, seen.throttle) for times in to]
        passed = {
            "cpu-contention": sum(queue.neighbours for queue in queues),
            "throttled": sum(queue.throttled for queue in queues),
            "gil": 0 if keeps == "gil" else total(to, "gil") + sum(q.gil for q in queues),
        }
        if keeps:
            losses[keeps] += wait
        for cause, seconds in passed.items():
            losses[cause] += wait * seconds / busy
            if keeps:
                losses[keeps] -= wait * seconds / busy

    pinning = sum(times.pinning for times in seen.having("feeder"))
    suppliers = max(sum(times.seconds for times in loaders(seen)) / seen.trainer.seconds, 1)
    for_input = max(input_wait(thread, seen) - pinning, 0)
    pass_on(for_input, seen.having("worker", "feeder"), suppliers, keeps="input")
    pass_on(thread.of("gil"), gil_rivals(seen), 1, keeps="gil")
    if thread.role == "trainer":
        awaited = [times for times in seen.having("sibling") if times.awaited]
        pass_on(thread.of("sibling"), awaited, 1, keeps=None)
    return losses
