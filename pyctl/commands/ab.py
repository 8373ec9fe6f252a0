"""scxctl ab"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pyctl.commands.params import DURATION
from pyctl.output import json_option, print_json, print_table
from scx_policies.errors import UsageError
from scx_policies.text import printable

if TYPE_CHECKING:
    from pyctl.ab.report import AbReport


@click.command("ab")
@click.argument("policy")
@click.option("--pid", required=True, type=click.IntRange(min=1), help="The job, or its launcher.")
@click.option(
    "--baseline",
    default="default",
    show_default=True,
    metavar="POLICY",
    help="What to compare with. The same on both sides shows the job's own noise.",
)
@click.option("--cgroup", "cgroups", multiple=True, metavar="GLOB", help="Confine POLICY.")
@click.option(
    "--rounds",
    type=click.IntRange(2, 1000),
    default=8,
    show_default=True,
    help="Pairs of windows. More narrow the interval.",
)
@click.option(
    "--window", type=DURATION, help="A window's length.  [default: 10 steps, and at least 3s]"
)
@click.option(
    "--html",
    "page_path",
    type=click.Path(dir_okay=False, writable=True, readable=False, path_type=Path),
    help="Also write a page with plots.",
)
@click.option("--force", is_flag=True, help="Load a scheduler even if cpu.max would not hold.")
@json_option
def command(
    policy: str,
    pid: int,
    baseline: str,
    cgroups: tuple[str, ...],
    rounds: int,
    window: float | None,
    page_path: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Measure whether POLICY helps a live job, by alternating it with the default scheduler.

    POLICY is a built-in policy, a TOML file, a compiled .bpf.o, or `default`. The job should
    mark its steps with scx_policies.step(). What ran before is restored, also after Ctrl-C.

    \b
    Example:
      sudo scxctl ab trainer-boost --pid $(pgrep -of train.py) --html ab.html
    """
    from pyctl.ab.page import page
    from pyctl.ab.service import Plan, ab

    if page_path and not (page_path.exists() or os.access(f"{page_path.parent}/.", os.W_OK)):
        raise UsageError(f"cannot write {page_path}", "Give --html a file in a writable folder.")
    plan = Plan(policy, pid, baseline, cgroups, rounds, window, force)
    report = ab(plan, lambda progress: click.echo(progress, err=True))
    (print_json if as_json else _print_report)(report)
    if page_path:
        page_path.write_text(page(report), encoding="utf-8")


def _print_report(report: "AbReport") -> None:
    from pyctl.ab import wording

    def say(text: str) -> None:
        click.echo(printable(text))

    names = [f">{name}" for name in wording.side_names(report)]
    say(wording.headline(report))
    say(wording.method_line(report))
    click.echo()
    print_table(("", *names), wording.comparison_rows(report))
    click.echo()
    say(wording.neighbours_line(report))
    if report.neighbours:
        print_table(("CPUs used by", *names, "cgroup"), wording.neighbour_rows(report))
    click.echo()
    for note in report.notes:
        say(f"Note: {note}")
    say(f"Restored: {report.restored}.")
