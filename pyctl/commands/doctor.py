"""scxctl doctor"""

import sys

import click

from pyctl.doctor.service import diagnose
from pyctl.output import json_option, print_json
from scx_policies.text import printable

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "unknown": "cyan"}


@click.command("doctor")
@click.option(
    "--pid",
    type=click.IntRange(min=1),
    metavar="PID",
    help="Check this trainer too, or each rank under this launcher.",
)
@click.option(
    "--gpu",
    metavar="INDEX|UUID|ADDRESS",
    help="The job's GPU, or one for each local rank, where it cannot be found.",
)
@json_option
def command(pid: int | None, gpu: str | None, as_json: bool) -> None:
    """Check the host, and a running job, for faults that silently slow training.

    Every finding comes with its fix. Exits 1 if any check fails.

    \b
    Examples:
      scxctl doctor
      sudo scxctl doctor --pid "$(pgrep -o torchrun)"
    """
    if gpu is not None and pid is None:
        raise click.UsageError("--gpu names the GPU of the job that --pid gives")
    checks = diagnose(pid, gpu)
    if as_json:
        print_json({"checks": checks})
    else:
        width = max(len(check.id) for check in checks)
        for check in checks:
            level = click.style(f"{check.level:<7}", fg=_COLOURS[check.level])
            click.echo(f"{level}  {check.id:<{width}}  {printable(check.message)}")
            if check.fix:
                click.echo(f"{'':<7}  {'':<{width}}  fix: {printable(check.fix)}")
    sys.exit(int(any(check.level == "fail" for check in checks)))
