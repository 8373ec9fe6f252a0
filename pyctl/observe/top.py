"""One screenful of `scxctl top`, as data and as lines of 80 columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from pyctl.observe.draw import SPARK_SCALE, duration, sparkline
from pyctl.observe.jobs import Job
from pyctl.observe.render import regime_text
from pyctl.observe.report import Group, ThreadGroup, groups, thread_groups
from pyctl.observe.window import Starved, Window
from scx_policies.text import counted, printable

WIDTH = 80
_JOBS_SHOWN = 8

# Headings and widths; a negative width aligns to the left.
Columns = Sequence[tuple[str, int]]
_TIMES = (("P50", 7), ("P99", 7))
_SPARK = (SPARK_SCALE, -len(SPARK_SCALE))
_CLASSES = (("CLASS", -25), ("SHARE", 7), ("WAITS/S", 9), ("MAX", 7), *_TIMES, _SPARK)
_THREADS = (("TID", 7), ("THREAD", -15), ("CLASS", -13), ("CPU", 6), ("WAIT", 6), *_TIMES, _SPARK)
_JOBS = (("PID", 7), ("JOB", -15), ("STEPS/S", 9), ("STEP P50", 9), ("P90", 6), ("P99", 6))


@dataclass(frozen=True)
class Frame:
    scheduler: str
    policy: str
    cpus: int
    seconds: float
    dropped: int
    classes: list[Group]
    threads: list[ThreadGroup]  # the longest total wait first
    starved: list[Starved]
    jobs: list[Job]

    @classmethod
    def of(cls, window: Window, cpus: int, jobs: list[Job], limit: int) -> "Frame":
        return cls(
            window.regime.scheduler,
            window.regime.policy,
            cpus,
            round(window.seconds, 6),
            window.dropped,
            groups(window, "class"),
            thread_groups(window, limit),
            list(window.starved[:limit]),
            jobs,
        )


def lines(frame: Frame, *, ascii_only: bool = False) -> list[tuple[str, bool]]:
    """Each line, and whether it is a heading. Threads come last, for a short screen to cut."""

    def share(us: float, cpus: int = 1) -> float:
        return min(us / (frame.seconds * 1e6 * cpus), 1)

    def waits(group: Group) -> list[str]:
        times = [duration(us) if group.count else "-" for us in (group.p50_us, group.p99_us)]
        return [*times, sparkline(group.buckets, ascii_only=ascii_only)]

    def class_cells(group: Group) -> list[str]:
        cpu, rate = share(group.cpu_us, frame.cpus), group.count / frame.seconds
        longest = duration(group.max_us) if group.count else "-"
        return [group.name, f"{cpu:.1%}", f"{rate:.0f}", longest, *waits(group)]

    def thread_cells(thread: ThreadGroup) -> list[str]:
        shares = [f"{share(us):.0%}" for us in (thread.cpu_us, thread.total_us)]
        return [str(thread.tid), thread.comm, thread.class_, *shares, *waits(thread)]

    jobs = [_job_cells(job) for job in frame.jobs[:_JOBS_SHOWN]]
    if hidden := frame.jobs[_JOBS_SHOWN:]:
        jobs.append(["", f"and {len(hidden)} more"])
    starved = {thread.tid for thread in frame.starved}
    threads = [_starved_cells(thread) for thread in frame.starved]
    threads += [thread_cells(thread) for thread in frame.threads if thread.tid not in starved]
    counts = f"{counted(frame.cpus, 'CPU')}, {frame.dropped} dropped"
    regime = _fit(regime_text(frame.scheduler, frame.policy), len(counts) + 1 - WIDTH)
    return [
        (f"{regime} {counts}", False),
        *_table(_CLASSES, [class_cells(group) for group in frame.classes]),
        *(_table(_JOBS, jobs) if jobs else []),
        *_table(_THREADS, threads),
    ]


def _job_cells(job: Job) -> list[str]:
    steps = job.steps
    times = (steps.p50_ms, steps.p90_ms, steps.p99_ms)
    shown = ["-" if ms is None else duration(ms * 1000) for ms in times]
    return [str(job.pid), job.comm, f"{steps.per_second:.2f}", *shown]


def _starved_cells(thread: Starved) -> list[str]:
    note = f"stuck {duration(thread.waiting_us)}"
    return [str(thread.tid), thread.comm, thread.class_, "-", "-", "-", "-", note]


def _table(columns: Columns, rows: list[list[str]]) -> list[tuple[str, bool]]:
    def line(cells: Sequence[str]) -> str:
        widths = (width for _, width in columns)
        return " ".join(map(_fit, cells, widths)).rstrip()

    heading = line([title for title, _ in columns])
    return [("", False), (heading, True), *((line(row), False) for row in rows)]


def _fit(text: str, width: int) -> str:
    text, size = printable(text), abs(width)
    if cell_len(text) > size:
        return set_cell_size(text, size - 1) + "+"
    padding = " " * (size - cell_len(text))
    return text + padding if width < 0 else padding + text
