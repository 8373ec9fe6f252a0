import click

from pyctl.classify.render import print_listing
from pyctl.classify.service import list_threads
from pyctl.output import json_option, print_json
from scx_policies.policy import load_policy


@click.command("ps")
@click.option(
    "--pid", "pids", type=int, multiple=True, metavar="PID", help="Only this process or thread."
)
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Only this class.")
@click.option(
    "--cgroup",
    "cgroups",
    multiple=True,
    metavar="GLOB",
    help="Only these cgroups and their descendants.",
)
@click.option("--policy", metavar="POLICY", help="Show what this policy would do. Needs no root.")
@json_option
def command(
    pids: tuple[int, ...],
    classes: tuple[str, ...],
    cgroups: tuple[str, ...],
    policy: str | None,
    as_json: bool,
) -> None:
    """List threads with their class and the rule that put them there.

    While no policy is loaded, it shows what trainer-boost would do. Filters may repeat.

    \b
    Example:
      sudo scxctl ps --class critical --class trainer
    """
    listing = list_threads(None if policy is None else load_policy(policy), pids, classes, cgroups)
    if as_json:
        print_json(listing)
    else:
        print_listing(listing)
