"""scxctl bench: compare schedulers on simulated and real jobs."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import click

import scx_vm
from pyctl.bench import scenarios
from pyctl.bench.guest import Guest, run_in_guest
from pyctl.bench.plan import BASELINES, COMMAND, Plan
from pyctl.bench.render import print_report
from pyctl.bench.results import FORMAT
from pyctl.bench.sources import read_sources
from pyctl.commands.params import DURATION
from pyctl.output import json_option, plain, print_json
from scx_policies.errors import UsageError

mirror_option = click.option("--mirror", metavar="URL", help="Debian mirror [default: apt's].")
_PLAN_OPTIONS = [
    click.argument("names", nargs=-1, metavar="[SCENARIO]..."),
    click.option("-s", "--scheduler", "schedulers", multiple=True, metavar="NAME",
                 help="A policy, confined:POLICY, a .bpf.c or .bpf.o file, or none. May repeat."
                      "  [default: trainer-boost]"),
    click.option("--command", "commands", multiple=True, metavar="TEXT",
                 help="A shell command that runs a scheduler until Ctrl-C. May repeat."),
    click.option("--rounds", default=Plan.rounds, metavar="N", show_default=True),
    click.option("--duration", type=DURATION, default=Plan.seconds, show_default=True,
                 help="Of each measurement."),
    click.option("--set", "settings", multiple=True, metavar="KEY=N",
                 help="Change the simulated job, as in burst-us=20. May repeat."),
    click.option("--cpus", type=click.IntRange(1), metavar="N",
                 help="[default: all of the host's; in a guest, 1]"),
    click.option("--real-time", is_flag=True,
                 help="Use no instruction clock, even in a guest with one CPU."),
    click.option("--append", default="", metavar="TEXT", help="More boot arguments for a guest."),
    mirror_option,
]  # fmt: skip


def baselines_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    text = f"Some of {', '.join(BASELINES)}; all; or none.  [default: {default}]"
    return click.option(
        "-b", "--baselines", multiple=True, default=[default], metavar="LIST", help=text
    )


def plan_options(function: Callable[..., None]) -> Callable[..., None]:
    """Passes on `plan` in place of --baselines and the other options that describe one."""

    @functools.wraps(function)
    def planned(**options: Any) -> None:
        chosen = {key: options.pop(key) for key in ("baselines", "schedulers", "commands")}
        plan = Plan(
            list(options.pop("names") or ["core"]),
            _arms(**chosen),
            options.pop("rounds"),
            options.pop("duration"),
            scenarios.parse_settings(options.pop("settings")),
        )
        function(plan=plan, **options)

    return functools.reduce(lambda inner, add: add(inner), reversed(_PLAN_OPTIONS), planned)


def _arms(baselines: list[str], schedulers: list[str], commands: list[str]) -> list[str]:
    asked = {name.strip() for name in ",".join(baselines).split(",")}
    if unknown := sorted(asked - {*BASELINES, "all", "none", ""}):
        raise UsageError(
            f"there is no baseline {unknown[0][:40]!r}", f"Choose from: {', '.join(BASELINES)}."
        )
    trials = [*schedulers, *(COMMAND + text for text in commands)] or ["trainer-boost"]
    return [arm for arm in BASELINES if asked & {arm, "all"}] + [
        arm for arm in trials if arm != "none"
    ]


def guest_of(cpus: int | None, real_time: bool, append: str) -> Guest:
    return Guest(cpus or 1, not real_time and (cpus or 1) == 1, append)


def scenario_help() -> str:
    lines = [f"  {name:<15}{each.summary}" for name, each in scenarios.SCENARIOS.items()]
    lines += [
        f"  {group:<15}{names[0]} to {names[-1]}" for group, names in scenarios.GROUPS.items()
    ]
    return "\b\nScenarios, and groups of them (the default is core):\n" + "\n".join(lines)


@click.command(epilog=scenario_help())
@baselines_option("all")
@plan_options
@click.option("--vm", is_flag=True, help="Run in a QEMU guest, and leave this host as it is.")
@click.option("--kernel", help="The guest's: a series such as 6.18, an image, a .deb or a tree.")
@click.option("--force", is_flag=True, help="Load a scheduler that ignores this host's CPU limits.")
@json_option
def command(
    plan: Plan,
    cpus: int | None,
    real_time: bool,
    append: str,
    mirror: str | None,
    vm: bool,
    kernel: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Compare schedulers with the default, with hand tuning and with the limit.

    The limit is the same job with no neighbours. Without --vm this needs root, keeps the CPUs
    busy and changes the host's scheduler; it restores what ran before.

    \b
    Examples:
      scxctl bench --vm
      scxctl bench --vm neighbours switch -s mine.bpf.c -s trainer-boost -b limit,default
      sudo scxctl bench -s trainer-boost --command 'scx_layered f:layers.json'
    """
    if not vm and (kernel or append or mirror):
        raise UsageError("--kernel, --append and --mirror describe a guest", "Add --vm.")
    sources = read_sources(plan)
    if vm:
        guest = guest_of(cpus, real_time, append)
        report = run_in_guest(plan, sources, scx_vm.find_kernel(kernel, mirror), guest, mirror)
    else:
        from pyctl.bench.runner import run_here

        report = run_here(plan, sources, cpus, force=force)
    if as_json:
        print_json({"format": FORMAT, "plan": plan, **plain(report)})
    else:
        print_report(report)
    sys.exit(report.failed)
