"""scxctl service"""

import click

from pyctl.deploy import systemd
from pyctl.output import json_option, print_json
from scx_policies.text import printable


@click.group("service")
def command() -> None:
    """Load a policy at boot, and again if the kernel ejects it.

    \b
    Example:
      sudo scxctl service install trainer-shared
    """


@command.command()
@click.argument("policy")
@click.option("--cgroup", "cgroups", metavar="GLOB", multiple=True, help="As for `scxctl load`.")
@click.option("--uid", "uids", metavar="USER", multiple=True, help="As for `scxctl load`.")
@click.option("--no-start", is_flag=True, help="Start at the next boot; for building images.")
@json_option
def install(
    policy: str, cgroups: tuple[str, ...], uids: tuple[str, ...], no_start: bool, as_json: bool
) -> None:
    """Install, enable and start scxctl.service.

    POLICY, a built-in one or a file, is saved as /etc/scxctl/policy.toml.

    \b
    Example:
      sudo scxctl service install trainer-boost --cgroup '/kubepods.slice'
    """
    done = systemd.install(policy, cgroups, uids, start=not no_start)
    if as_json:
        print_json(done)
        return
    when = "now and at every boot" if done.started else "from the next boot"
    click.echo(f"{done.unit.name} keeps {printable(done.policy)} loaded, {when}.")
    click.echo(f"To change it, edit {done.policy_file} and run `systemctl reload scxctl`.")


@command.command()
def uninstall() -> None:
    """Stop and remove scxctl.service. Its policy file stays.

    \b
    Example:
      sudo scxctl service uninstall
    """
    click.echo(
        f"{systemd.UNIT.name} {'is removed' if systemd.uninstall() else 'is not installed'}."
    )


@command.command()
def run() -> None:
    """Load the installed policy and watch it. The unit runs this.

    \b
    Example:
      sudo scxctl service run
    """
    from pyctl.deploy.watcher import Watcher

    Watcher(systemd.POLICY_FILE).run()
