"""Print a WhyReport for a terminal of 80 columns."""

import dataclasses
import textwrap

import click

from pyctl.marks import StepStats
from pyctl.observe.draw import duration
from pyctl.output import print_table, warn
from pyctl.why.report import Finding, RankReport, ThreadReport, WhyReport
from scx_policies.text import counted, printable

_PARTS = (">RUNNING", ">CPU WAIT", ">GIL", ">INPUT", ">THROTTLED", ">OTHER SLEEP")


def print_report(report: WhyReport) -> None:
    focus = next(rank for rank in report.ranks if rank.pid == report.pid)
    click.echo(f"Verdict: {click.style(report.verdict, bold=True)}")
    job = f"pid {focus.pid}" if len(report.ranks) == 1 else counted(len(report.ranks), "rank")
    _say(f"Watched {job} for {report.seconds:.1f} s. Scheduler: {report.scheduler}.")
    if len(report.ranks) > 1:
        _print_ranks(report, focus)
    if focus.steps:
        _say(f"Steps: {_describe_steps(focus.steps)}")
    click.echo()
    print_table(("THREAD", *_PARTS), map(_row, focus.threads))
    for finding in focus.findings:
        _print_finding(finding)
    if focus.notes or focus.unknown:
        click.echo()
    for note in focus.notes:
        _say(f"Note: {note}")
    for what, reason in focus.unknown.items():
        _say(f"Unknown: {what}, since {reason}.")
    if report.dropped:
        warn(f"{report.dropped} threads or samples were dropped, so the evidence is incomplete")


def _print_ranks(report: WhyReport, focus: RankReport) -> None:
    click.echo()
    header = (">RANK", ">PID", "VERDICT", ">STEPS/S", ">RUNNING", ">LOST", "")
    print_table(header, (_rank_row(rank, report) for rank in report.ranks))
    click.echo()
    name = f"pid {focus.pid}" if focus.rank is None else f"rank {focus.rank} (pid {focus.pid})"
    if report.straggler and report.straggler.pid == focus.pid:
        _say(f"The straggler is {name}: {report.straggler.reason}.")
        return
    if report.straggler:
        _say(f"The straggler is pid {report.straggler.pid}: {report.straggler.reason}.")
    _say(f"{'' if report.straggler else 'No rank lags the others. '}What follows is of {name}.")


def _rank_row(rank: RankReport, report: WhyReport) -> tuple[object, ...]:
    trainer = rank.threads[0]
    return (
        "?" if rank.rank is None else rank.rank,
        rank.pid,
        rank.verdict,
        f"{rank.steps.per_second:.3g}" if rank.steps else "unknown",
        f"{trainer.split.running / trainer.seconds:.0%}",
        f"{rank.lost:.0%}",
        "<- straggler" if report.straggler and report.straggler.pid == rank.pid else "",
    )


def _row(thread: ThreadReport) -> tuple[str, ...]:
    parts = dataclasses.astuple(thread.split)
    return thread.comm, *("unknown" if s is None else f"{s / thread.seconds:.0%}" for s in parts)


def _describe_steps(steps: StepStats) -> str:
    times = {"p50": steps.p50_ms, "p90": steps.p90_ms, "p99": steps.p99_ms, "max": steps.max_ms}
    known = [f"{name} {duration(ms * 1000)}" for name, ms in times.items() if ms is not None]
    return ", ".join([f"{steps.per_second:.1f}/s", *known])


def _print_finding(finding: Finding) -> None:
    cost = "" if finding.share is None else f": costs {finding.share:.0%} of the trainer's time"
    click.echo(f"\n{click.style(finding.cause, bold=True)}{cost}")
    for line in finding.evidence:
        _say(line, indent="  ")
    _say(f"What to do: {finding.advice}", indent="  ")


def _say(text: str, indent: str = "") -> None:
    wrapper = textwrap.TextWrapper(80, indent, indent + "  ", break_on_hyphens=False)
    wrapper.break_long_words = False  # a cgroup path stays whole, for copying
    click.echo(wrapper.fill(printable(text)))
