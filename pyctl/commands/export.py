"""scxctl export"""

import re
from importlib import resources

import click

from pyctl.commands.watching import until_stopped

_LOOPBACK = "127.0.0.1"
_PORT = 9737


def _address(ctx: click.Context, param: click.Parameter, text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:(?:\[([^\[\]]+)\]|([^:\[\]]*)):)?([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise click.BadParameter(
            f"{text!r} is not [HOST:]PORT; try {_PORT}, 0.0.0.0:{_PORT} or [::1]:{_PORT}"
        )
    return found[1] or found[2] or _LOOPBACK, int(found[3])


@click.command()
@click.option(
    "--listen",
    default=f"{_LOOPBACK}:{_PORT}",
    show_default=True,
    metavar="[HOST:]PORT",
    callback=_address,
    help="Where to serve. Without a host, on loopback only.",
)
@click.option("--rules", is_flag=True, help="Print Prometheus alert rules, and serve nothing.")
def command(listen: tuple[str, int], rules: bool) -> None:
    """Serve Prometheus metrics: waits and CPU time by class, the scheduler's state, step rates.

    \b
    Examples:
      sudo scxctl export --listen 0.0.0.0:9737
      scxctl export --rules > /etc/prometheus/scx-alerts.yml
    """
    if rules:
        click.echo(resources.files("pyctl.observe").joinpath("alerts.yml").read_text(), nl=False)
        return

    from pyctl.observe.exporter import export
    from pyctl.observe.render import warn_if_confined

    host, port = listen
    shown = f"[{host}]" if ":" in host else host
    warn_if_confined()
    with until_stopped():
        export(host, port, lambda bound: click.echo(f"Serving http://{shown}:{bound}/metrics"))
