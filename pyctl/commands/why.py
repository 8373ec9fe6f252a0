"""scxctl why"""

import click

from pyctl.commands.params import DURATION
from pyctl.output import json_option, print_json


@click.command("why")
@click.argument("pid", type=click.IntRange(min=1))
@click.option(
    "--duration",
    type=DURATION,
    default="10s",
    show_default=True,
    help="How long to watch. Cover several steps; Ctrl-C reports early.",
)
@json_option
def command(pid: int, duration: float, as_json: bool) -> None:
    """Say what holds a trainer back: a busy CPU, the GIL, input, pinned memory or a CPU limit.

    PID is a training process, or a launcher such as torchrun. This needs root, but neither
    sched_ext nor a change to the job.

    \b
    Example:
      sudo scxctl why $(pgrep -of train.py) --duration 20
    """
    from pyctl.why.render import print_report
    from pyctl.why.service import why

    (print_json if as_json else print_report)(why(pid, duration))
