import click

from pyctl.classify import catalog
from pyctl.classify.render import print_warnings
from pyctl.output import json_option, print_json
from scx_policies.errors import UsageError
from scx_policies.text import counted


@click.command("check")
@click.argument("file")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a warning.")
@json_option
@click.pass_context
def command(ctx: click.Context, file: str, strict: bool, as_json: bool) -> None:
    """Validate a policy file, and warn of rules that cannot match.

    It needs neither root nor sched_ext. A bad policy gives exit status 2.

    \b
    Example:
      scxctl check mine.toml
    """
    result = catalog.check(file)
    if as_json:
        print_json(result)
    elif result.valid:
        print_warnings(result.problems)
        rules = counted(result.rules, "rule")
        click.echo(f"{result.policy} is valid: {rules}; classes {', '.join(result.classes)}")
    else:
        raise UsageError(str(result.problems[0]), result.problems[0].fix)
    ctx.exit(int(strict and bool(result.problems)) if result.valid else UsageError.exit_status)
