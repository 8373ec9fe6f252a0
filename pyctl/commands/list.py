import click

from pyctl.classify import catalog
from pyctl.output import json_option, print_json, print_table


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """Name the built-in policies.

    \b
    Example:
      scxctl list
    """
    found = catalog.list_builtin()
    if as_json:
        print_json(found)
    else:
        print_table(["POLICY", "WHAT IT DOES"], [(p.name, p.description) for p in found.policies])
