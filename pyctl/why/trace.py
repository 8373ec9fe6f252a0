"""Run bpf/why.bpf.c on a job's ranks and read what it measured."""

import os
import re
import time
from collections.abc import Iterator
from typing import Any

from pyctl import cgroups
from pyctl.bpf import BpfObject
from pyctl.jobs import Rank
from pyctl.processes import ProcessTree, status_of
from pyctl.symbols import Symbol, find_symbols
from pyctl.why.measurement import Holder, Measurement, Pinning, Times
from scx_policies.errors import ScxError
from scx_policies.text import decode_name

PINNING_CALLS = ("cudaHostAlloc", "cudaHostRegister", "hipHostMalloc", "hipHostRegister")
_RUNTIME = "_PyRuntime"
_SLICES = 30
_POLL_S = 0.5


class Trace:
    """Call `start`, `wait`, `stop` and then `read`, while `probes` is open."""

    def __init__(self, probes: BpfObject, ranks: list[Rank], duration: float) -> None:
        self._probes, self._ranks, self._duration = probes, ranks, duration
        self._unknown: dict[int, dict[str, str]] = {rank.pid: {} for rank in ranks}
        self._untimed: set[int] = set()
        self._slice_ns = probes.globals.slice_ns = max(int(duration * 1e9 / _SLICES), 1)
        probes.load()
        tree = ProcessTree()
        # A rank that descends from another comes later, and so keeps its own processes.
        for rank in sorted(ranks, key=lambda rank: len(list(tree.ancestors(rank.pid)))):
            symbols = find_symbols(rank.pid, (_RUNTIME, *PINNING_CALLS))
            self._seed(rank, tree, [symbol for symbol in symbols if symbol.name == _RUNTIME])
            self._probe_pinning(rank.pid, [s for s in symbols if s.name in PINNING_CALLS])
        for name in probes.program_names:
            if name.startswith("on_"):
                probes.attach(name)

    def start(self) -> None:
        self._probes.programs["begin"].iterate()

    def wait(self) -> None:
        """Until the time is up, every trainer has ended, or the user presses Ctrl-C."""
        deadline = time.monotonic() + self._duration
        try:
            while (left := deadline - time.monotonic()) > 0 and any(
                r.is_alive() for r in self._ranks
            ):
                time.sleep(min(left, _POLL_S))
        except KeyboardInterrupt:
            pass

    def stop(self) -> None:
        self._probes.programs["finish"].iterate()

    @property
    def seconds(self) -> float:
        return float(self._probes.globals.stopped_at - self._probes.globals.started_at) / 1e9

    @property
    def dropped(self) -> int:
        return int(self._probes.globals.dropped)

    def read(self) -> dict[int, Measurement]:
        """By the pid of each rank whose trainer was seen."""
        self._roles, self._parts, self._holders = map(self._names, ("role", "part", "holder"))
        times, holders = list(self._times()), list(self._held())
        found = {
            pid: Measurement(
                times=[item for rank, item in times if rank == pid],
                holders=[item for rank, item in holders if rank == pid],
                pinning=None if "pinned-memory" in unknown else self._pinning(pid),
                unknown=unknown,
            )
            for pid, unknown in self._unknown.items()
        }
        return {pid: seen for pid, seen in found.items() if seen.having("trainer")}

    def _seed(self, rank: Rank, tree: ProcessTree, runtimes: list[Symbol]) -> None:
        seeds = self._probes.maps["seeds"]
        seed = seeds.Value()
        seed.rank, seed.trainer = rank.pid, rank.trainer.tid
        if runtimes:
            addresses = runtimes[0].addresses
            seed.runtime_start, seed.runtime_end = addresses.start, addresses.stop
        else:
            self._unknown[rank.pid]["gil"] = f"no library in the process exports {_RUNTIME}"
        for process in tree.family(rank.pid)[: seeds.max_entries // len(self._ranks)]:
            seeds[process.pid] = seed

    def _probe_pinning(self, pid: int, calls: list[Symbol]) -> None:
        if not calls:
            self._unknown[pid]["pinned-memory"] = "no library in the process exports cudaHostAlloc"
        if return_probes_kill(os.uname().release) and status_of(pid).get("Seccomp", "0") != "0":
            self._untimed.add(pid)
        try:
            for call in calls:
                place = call.file, call.offset or 0, pid
                if pid not in self._untimed:
                    self._probes.attach_uprobe("leave_pinning", *place, ret=True)
                self._probes.attach_uprobe("enter_pinning", *place)
        except (ScxError, OSError):
            self._unknown[pid]["pinned-memory"] = f"the kernel refused a uprobe on {call.name}"

    def _names(self, enum: str) -> dict[int, str]:
        values = self._probes.btf.enum(enum).items()
        return {value: name.partition("_")[2].lower() for name, value in values if "_" in name}

    def _times(self) -> Iterator[tuple[int, Times]]:
        for _, thread in self._probes.maps["threads"].items():
            leader = thread.tid == thread.pid
            yield thread.seed.rank, self._as_times(thread, thread.totals, thread.tid, leader)
        for key, totals in self._probes.maps["ended"].items():
            yield key.rank, self._as_times(key, totals, None, key.leader)

    def _as_times(self, who: Any, totals: Any, tid: int | None, leader: bool) -> Times:
        return Times(
            role=self._roles[who.role],
            comm=decode_name(who.comm),
            parts={name: totals.ns[part] / 1e9 for part, name in self._parts.items()},
            held_by={name: totals.held_ns[kind] / 1e9 for kind, name in self._holders.items()},
            tid=tid,
            threads=totals.threads,
            leader=bool(leader),
            awaited=bool(who.awaited),
            wants_gil=bool(who.wants_gil),
            pinning=totals.pinning_ns / 1e9,
        )

    def _held(self) -> Iterator[tuple[int, Holder]]:
        tree = cgroups.find_tree()
        paths = {one.id: decode_name(os.fsencode(one.path)) for one in tree.walk()} if tree else {}
        for key, ns in self._probes.maps["holders"].items():
            waiter, own_job = self._roles[key.waiter], self._holders[key.holder] != "neighbour"
            comm, cgroup = decode_name(key.comm), paths.get(key.cgroup)
            yield key.rank, Holder(waiter, comm, cgroup, own_job, ns / 1e9)

    def _pinning(self, pid: int) -> Pinning:
        calls, ns = [0] * max(round(self.seconds * 1e9 / self._slice_ns), 1), 0
        for key, pinning in self._probes.maps["pinnings"].items():
            if key.rank == pid:
                calls[min(key.slice, len(calls) - 1)] += pinning.calls
                ns += pinning.ns
        return Pinning(calls, None if pid in self._untimed else ns / 1e9)


def return_probes_kill(release: str) -> bool:
    """From Linux 6.11 a return probe makes a system call that a seccomp filter may punish.

    6.14 exempts that call. So do late 6.12 and 6.13 releases, but a vendor's number does not say.
    """
    version = tuple(map(int, re.findall(r"\d+", release)[:3]))
    return (6, 11) <= version < (6, 14) and not (6, 12, 117) <= version < (6, 13)
