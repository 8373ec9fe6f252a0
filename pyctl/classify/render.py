"""Print what the classifier's services return."""

from collections.abc import Iterable

import click

from pyctl.classify.service import OUTSIDE, DryRun, Listing
from pyctl.output import print_table, warn
from scx_policies.policy.lint import Problem
from scx_policies.text import counted, printable


def print_listing(listing: Listing) -> None:
    """Rules are long, so the table gives their numbers and a key follows it."""
    if not listing.in_force:
        note = f"These are the classes that {listing.policy} would give; it is not in force."
        click.echo(printable(note), err=True)
    rows = [
        (t.tid, t.pid, t.comm, t.class_, t.rule_number or _unmatched(t.rule), t.cgroup)
        for t in listing.threads
    ]
    print_table([">TID", ">PID", "COMM", "CLASS", "RULE", "CGROUP"], rows)
    if used := {(t.class_, t.rule_number, t.rule) for t in listing.threads if t.rule_number}:
        click.echo()
        print_table(["CLASS", "RULE", "MATCHES"], sorted(used))


def print_dry_run(result: DryRun) -> None:
    print_warnings(result.problems)
    lines = [f"{result.policy} would classify {counted(len(result.threads), 'thread')}:"]
    for name, size in result.classes.items():
        lines += ["", f"{name}: {counted(size, 'thread')}"]
        for rule in (rule for rule in result.rules if rule.class_ == name):
            caught = f"{counted(rule.threads, 'thread')}: {', '.join(rule.examples)}"
            lines.append(f"  {rule.number}. {rule.rule}")
            lines.append(f"     catches {caught if rule.threads else 'nothing'}")
    if result.outside:
        lines.append(f"  {result.outside} of them {OUTSIDE}")
    click.echo("\n".join(map(printable, lines)))


def print_warnings(problems: Iterable[Problem]) -> None:
    for problem in problems:
        warn(f"{problem}. {problem.fix}")


def _unmatched(reason: str) -> str:
    return "outside" if reason == OUTSIDE else "-"
