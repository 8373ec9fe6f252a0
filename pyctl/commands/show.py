import click

from pyctl.classify import catalog
from pyctl.output import json_option, print_json


@click.command("show")
@click.argument("policy")
@click.option("--full", is_flag=True, help="Spell out every default and all that it extends.")
@json_option
def command(policy: str, full: bool, as_json: bool) -> None:
    """Print a policy as commented TOML that loads unchanged.

    POLICY is a built-in policy or a file. A file is always shown in full.

    \b
    Example:
      scxctl show trainer-boost > mine.toml
    """
    text = catalog.show(policy, full)
    if as_json:
        print_json(text)
    else:
        click.echo(text.toml.encode(), nl=False)  # TOML is UTF-8 in any locale
