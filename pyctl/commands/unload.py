"""scxctl unload: go back to the default scheduler."""

import click

from pyctl import sched
from pyctl.output import json_option, print_json, warn
from pyctl.sched.urgency import ahead_of_every_class
from scx_policies.text import printable


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Go back to the default scheduler. Succeeds if nothing was loaded.

    \b
    Example:
      sudo scxctl unload
    """
    with ahead_of_every_class():
        change = sched.unload()
    for warning in change.warnings:
        warn(warning)
    if as_json:
        print_json(change)
    elif change.previous:
        click.echo(printable(f"Unloaded {change.previous}. The default scheduler is back."))
    else:
        click.echo("Nothing to unload.")
