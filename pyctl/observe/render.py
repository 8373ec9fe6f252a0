"""Latency reports as text."""

import click

from pyctl.observe import scope
from pyctl.observe.draw import distribution, duration
from pyctl.observe.report import Group, LatencyReport, ThreadGroup
from pyctl.output import warn
from scx_policies.text import counted, printable


def warn_if_confined() -> None:
    if scope.in_pid_namespace():
        warn("only the threads of this pid namespace are seen; run on the host to see all")


def regime_text(scheduler: str, policy: str) -> str:
    if scheduler == policy:
        return printable(f"scheduler: {scheduler}")
    return printable(f"scheduler: {scheduler}, classes as in {policy}")


def print_report(report: LatencyReport, limit: int) -> None:
    click.echo(
        f"Waits for a CPU over {report.seconds:.1f} s, {report.dropped} dropped "
        f"({regime_text(report.scheduler, report.policy)})"
    )
    shown = report.groups if report.by == "class" else report.groups[:limit]
    idle = [group.name for group in shown if not group.count and not group.cpu_us]
    for group in (group for group in shown if group.name not in idle):
        click.echo(f"\n{printable(_title(group, report.by))}\n{_summary(group)}")
        if group.count:
            click.echo(distribution(group.buckets))
    if idle:
        click.echo(f"\nNo thread ran in: {printable(', '.join(idle))}")
    if not report.groups:
        click.echo("\nNo thread ran that matches.")
    if hidden := len(report.groups) - len(shown):
        click.echo(f"\n{hidden} more waited less; raise --limit to see them.")
    if report.starved:
        click.echo(f"\nStill waiting, so not counted above: {len(report.starved)}")
    for thread in report.starved[:limit]:
        name = f"{thread.comm}/{thread.tid} (class {thread.class_})"
        click.echo(f"  {printable(name)} for {duration(thread.waiting_us)}")


def _title(group: Group, by: str) -> str:
    if isinstance(group, ThreadGroup):
        return f"thread = {group.name} (pid {group.pid}, class {group.class_})"
    return f"{by} = {group.name}"


def _summary(group: Group) -> str:
    ran = f"ran {duration(group.cpu_us)}"
    if not group.count:
        return f"no waits, {ran}"
    return (
        f"{counted(group.count, 'wait')}, total {duration(group.total_us)}, "
        f"p50 {duration(group.p50_us)}, p99 {duration(group.p99_us)}, "
        f"max {duration(group.max_us)}, {ran}"
    )
