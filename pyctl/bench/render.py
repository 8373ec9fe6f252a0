"""A report as tables."""

import click

from pyctl.bench.comparison import Comparison
from pyctl.bench.results import Machine, Report, Result
from pyctl.output import print_table
from scx_policies.text import counted, printable

_CLOCKS = {
    "host": "this host",
    "guest": "inside a QEMU guest",
    "kvm": "a KVM guest",
    "icount": "emulated on the instruction clock",
    "parallel": "emulated in real time, so noisy",
    "serial": "emulated in real time, so noisy",
}


def describe(machine: Machine) -> str:
    where = _CLOCKS.get(machine.clock, machine.clock)
    return printable(f"Linux {machine.kernel}, {counted(machine.cpus, 'CPU')}, {where}")


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def print_report(report: Report) -> None:
    click.echo(describe(report.machine))
    if jobs := [result for result in report.results if result.scenario != "switch"]:
        click.echo()
        print_table(
            ["SCENARIO", "ARM", ">STEPS/S", ">SPREAD", ">OF LIMIT", ">P99 MS", ">NEIGHBOURS"],
            map(_job_row, jobs),
        )
    if switches := [result for result in report.results if result.scenario == "switch"]:
        click.echo()
        print_table(
            ["SCENARIO", "ARM", ">ROUND TRIP US", ">SPREAD", ">TIMES DEFAULT"],
            map(_switch_row, switches),
        )
    for result in report.results:
        if result.failure:
            click.echo(printable(f"{result.arm} failed in {result.scenario}: {result.failure}"))


def _job_row(result: Result) -> list[str]:
    return [
        result.scenario,
        result.arm,
        "failed" if result.failure else figure(result.steps_per_s, ".1f"),
        figure(result.spread, ".1%"),
        figure(result.of_limit, ".2f"),
        figure(result.p99_ms, ".1f"),
        figure(result.neighbour_share, ".1%"),
    ]


def _switch_row(result: Result) -> list[str]:
    return [
        result.scenario,
        result.arm,
        "failed" if result.failure else figure(result.round_trip_us, ".2f"),
        figure(result.spread, ".1%"),
        figure(1 / result.of_default if result.of_default else None, ".3f"),
    ]


def print_comparison(comparison: Comparison) -> None:
    print_table(
        ["KERNEL", "SCENARIO", "ARM", ">OLD STEPS/S", ">NEW STEPS/S", ">CHANGE", "VERDICT"],
        (
            [
                *[each.kernel, each.scenario, each.arm],
                *[figure(rate, ".1f") for rate in (each.old_steps_per_s, each.new_steps_per_s)],
                *[figure(each.change, "+.2%"), each.verdict],
            ]
            for each in comparison.changes
        ),
    )
    notes = {"Changed": comparison.differences, "In one run only": comparison.unmatched}
    for title, items in notes.items():
        if items:
            click.echo(printable(f"{title}: {', '.join(items)}"))
    if any(each.verdict == "noisy" for each in comparison.changes):
        click.echo("Where it says noisy, the rounds differ too much: raise --duration.")
    outcome = "A regression" if comparison.regressed else "No regression"
    click.echo(f"{outcome} beyond {comparison.threshold * 100:g}%.")
