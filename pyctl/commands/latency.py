"""scxctl latency"""

import dataclasses
import math

import click

from pyctl.commands.params import DURATION
from pyctl.commands.watching import filter_options, until_stopped
from pyctl.observe.report import GROUPINGS, report
from pyctl.observe.window import Window
from pyctl.output import json_option, print_json

_DEFAULT_SECONDS = 5


@click.command()
@click.option(
    "--duration",
    type=DURATION,
    help="How long to watch.  [default: 5s; with --interval, until Ctrl-C]",
)
@click.option("--interval", type=DURATION, help="Report each stretch of this length by itself.")
@click.option("--by", type=click.Choice(GROUPINGS), default="class", show_default=True)
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=16,
    show_default=True,
    help="The most names, cgroups or threads to draw. JSON holds them all.",
)
@json_option
def command(
    duration: float | None,
    interval: float | None,
    by: str,
    pids: tuple[int, ...],
    cgroups: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """Show how long threads wait for a CPU, after wake-ups and preemptions alike.

    It works under any scheduler. Classes are those of the running policy, or else those of
    trainer-boost. Ctrl-C ends it early, with a report.

    \b
    Examples:
      sudo scxctl latency --duration 10
      sudo scxctl latency --by thread --pid 4242 --interval 2
    """
    from pyctl.observe.observer import Observer
    from pyctl.observe.render import print_report, warn_if_confined
    from pyctl.observe.service import windows

    duration = duration or (math.inf if interval else _DEFAULT_SECONDS)
    whole, parts = Window(), []
    with Observer(by, pids, cgroups) as observer, until_stopped():
        warn_if_confined()
        for window in windows(observer, duration, interval or duration):
            if as_json:
                whole += window
                parts += [report(window, by)] if interval else []
            else:
                print_report(report(window, by), limit)
                click.echo(nl=bool(interval))
    if as_json:
        print_json(dataclasses.replace(report(whole, by), intervals=parts))
