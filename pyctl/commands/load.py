"""scxctl load: start a policy, or swap the running one."""

import signal
import sys
import time

import click

from pyctl import sched
from pyctl.commands.params import DURATION
from pyctl.output import json_option, print_json, warn
from pyctl.sched.urgency import ahead_of_every_class
from scx_policies.errors import UsageError
from scx_policies.text import printable


@click.command()
@click.argument("source", metavar="POLICY")
@click.option(
    "--cgroup",
    "cgroups",
    multiple=True,
    metavar="GLOB",
    help="Classify only these cgroups and their descendants. May repeat.",
)
@click.option(
    "--uid",
    "uids",
    multiple=True,
    metavar="USER",
    help="Classify only this user's threads: a name, a uid or a range. May repeat.",
)
@click.option(
    "--for", "seconds", type=DURATION, help="Wait this long, then restore what ran before."
)
@click.option("--dry-run", is_flag=True, help="Show what the policy would catch; change nothing.")
@click.option("--force", is_flag=True, help="Load even where cpu.max limits would not hold.")
@json_option
def command(
    source: str,
    cgroups: tuple[str, ...],
    uids: tuple[str, ...],
    seconds: float | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Start a policy, or swap the running one in one step.

    POLICY is a built-in policy's name, a TOML file, or a scheduler of your own as a .bpf.o
    file. It stays in force after scxctl exits, until `scxctl unload` or a reboot.

    \b
    Example:
      sudo scxctl load trainer-boost --cgroup '/jobs/*' --for 10m
    """
    if not dry_run:
        click.get_current_context().with_resource(ahead_of_every_class())
    setup, policy = sched.resolve(source, cgroups, uids)
    if dry_run:
        if policy is None:
            raise UsageError("a scheduler of your own has no rules to try", "Leave out --dry-run.")
        from pyctl.classify import render, service

        (print_json if as_json else render.print_dry_run)(service.dry_run(policy))
        return

    def announce(change: "sched.Change") -> None:
        for warning in change.warnings:
            warn(warning)
        if as_json:
            print_json(change)
            return
        replaced = f" in place of {change.previous}" if change.previous else ""
        click.echo(printable(f"Loaded {change.policy}{replaced}."))
        if seconds:
            end = time.strftime("%a %H:%M:%S", time.localtime(time.time() + seconds))
            click.echo(f"Trying it until {end}. Ctrl-C ends the trial sooner.")

    if seconds is None:
        announce(sched.apply(setup, policy, force))
        return
    try:
        ended = sched.try_for(setup, seconds, force, announce)
    except KeyboardInterrupt:
        running = sched.status(details=False).policy or "The default scheduler"
        click.echo("\n" + printable(f"The trial is over. {running} runs."), err=True)
        sys.exit(128 + signal.SIGINT)
    for warning in ended.warnings:
        warn(warning)
    if not as_json and not ended.warnings:
        click.echo(printable(f"Restored {ended.policy or 'the default scheduler'}."))
