"""scxctl top"""

import math
import os

import click

from pyctl.commands.params import DURATION
from pyctl.commands.watching import filter_options, until_stopped
from pyctl.output import json_option, print_json

_STEP_SPAN_SECONDS = 10


@click.command()
@click.option("--interval", type=DURATION, default=2, help="Time per frame.  [default: 2s]")
@click.option("--duration", type=DURATION, help="Stop after this long.  [default: at q or Ctrl-C]")
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    help="The most threads to list.  [default: as many as fit; 20 in a pipe]",
)
@json_option
def command(
    interval: float,
    duration: float | None,
    pids: tuple[int, ...],
    cgroups: tuple[str, ...],
    limit: int | None,
    as_json: bool,
) -> None:
    """Watch classes, jobs' steps and the threads that wait most for a CPU.

    In a pipe it prints one frame after another as plain text. --json prints a single frame, of
    --duration or else of one interval.

    \b
    Examples:
      sudo scxctl top
      sudo scxctl top --interval 10 --duration 1h > top.log
    """
    from pyctl.observe import screen
    from pyctl.observe.jobs import RecentSteps
    from pyctl.observe.observer import Observer
    from pyctl.observe.render import warn_if_confined
    from pyctl.observe.service import windows
    from pyctl.observe.top import Frame, lines
    from pyctl.observe.window import Window

    if as_json:
        interval = duration = duration or interval
    live = not as_json and screen.is_available()

    def frame_of(window: Window) -> Frame:
        steps.sample()
        jobs = [job for job in steps.jobs() if observer.scope.covers_process(job.pid)]
        rows = limit or (os.get_terminal_size().lines if live else 0) or 20
        return Frame.of(window, os.sysconf("SC_NPROCESSORS_ONLN"), jobs, rows)

    with Observer("thread", pids, cgroups) as observer, until_stopped():
        warn_if_confined()
        steps = RecentSteps(_STEP_SPAN_SECONDS)
        frames = map(frame_of, windows(observer, duration or math.inf, interval))
        if live:
            screen.show(frames)
        elif as_json:
            print_json(next(frames))
        else:
            for frame in frames:
                text = "".join(f"{line}\n" for line, _ in lines(frame, ascii_only=True))
                click.echo(text)
