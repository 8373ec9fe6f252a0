"""scxctl status: show what schedules this host."""

import time

import click

from pyctl import sched
from pyctl.bpf import host
from pyctl.output import json_option, print_json, print_table
from scx_policies.text import printable

_MOST_CGROUPS = 20


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show what schedules this host: off, running, ejected or foreign.

    Any user may ask. Root also sees each class's figures since the load, and the cgroups that
    have been held to their CPU limit.

    \b
    Example:
      scxctl status --json
    """
    status = sched.status()
    if as_json:
        print_json(status)
        return
    for label, text in _facts(status).items():
        if text:
            click.echo(f"{label + ':':<11}{printable(text)}")
    if status.classes:
        click.echo()
        print_table(
            ["CLASS", ">THREADS", ">CPU TIME", ">CPU SHARE", ">PREEMPTIONS"],
            [
                [c.name, c.threads, f"{c.cpu_us / 1e6:.2f}s", f"{c.cpu_share:.1%}", c.preemptions]
                for c in status.classes
            ],
        )
    if status.throttled:
        click.echo()
        _print_throttled(status.throttled)


def _print_throttled(limits: list["sched.Limit"]) -> None:
    print_table(
        ["THROTTLED CGROUP", ">LIMIT", ">IN ALL", "NOW"],
        [
            [
                t.cgroup,
                f"{t.cpus:.3g} CPU",
                f"{t.throttled_us / 1e6:.2f}s",
                "yes" if t.binding else "no",
            ]
            for t in limits[:_MOST_CGROUPS]
        ],
    )
    if len(limits) > _MOST_CGROUPS:
        click.echo(f"and {len(limits) - _MOST_CGROUPS} more; --json lists them all")


def _facts(status: "sched.Status") -> dict[str, str | None]:
    unable = host.check_sched_ext()
    meaning = {
        "off": f" ({unable.cause if unable else 'the default scheduler runs'})",
        "ejected": " (the default scheduler runs; `scxctl load` or `unload` clears this)",
    }
    return {
        "state": status.state + meaning.get(status.state, ""),
        "policy": status.policy,
        "reason": status.reason,
        "loaded": _clock(status.since),
        "trial": _trial(status.trial_ends) if status.trial_ends else None,
        "cgroups": ", ".join(status.cgroups),
        "uids": ", ".join(status.uids),
        "ejections": f"{status.ejections} since boot" if status.ejections else None,
    }


def _trial(ends: float) -> str:
    overdue = ends < time.time() - 60
    return f"until {_clock(ends)}" + ("; its scxctl was killed, so it goes on" if overdue else "")


def _clock(moment: float | None) -> str | None:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment)) if moment else None
