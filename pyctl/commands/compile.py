"""scxctl compile"""

from collections.abc import Callable
from pathlib import Path

import click

from pyctl import compiler
from pyctl.output import json_option, print_json
from scx_policies.text import printable


def _printing(text: Callable[[], str]) -> Callable[[click.Context, click.Parameter, bool], None]:
    def callback(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given and not context.resilient_parsing:
            click.echo(text())
            context.exit()

    return callback


@click.command("compile")
@click.argument("source", metavar="FILE.bpf.c", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The object. [default: FILE.bpf.o]"
)
@click.option("-D", "macros", metavar="NAME[=VALUE]", multiple=True, help="Define a macro.")
@click.option(
    "--example",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_printing(lambda: compiler.EXAMPLE.read_text().rstrip()),
    help="Print a commented scheduler to start from.",
)
@click.option(
    "--headers",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_printing(lambda: str(compiler.HEADERS)),
    help="Print the folder of the headers that it includes.",
)
@json_option
def command(source: Path, output: Path | None, macros: tuple[str, ...], as_json: bool) -> None:
    """Compile a sched_ext scheduler into an object that `scxctl load` attaches.

    \b
    Example:
      scxctl compile --example > mine.bpf.c
      scxctl compile mine.bpf.c
      scxctl vm run -- sh -c 'scxctl load ./mine.bpf.o && scxctl status'
    """
    built = compiler.compile_scheduler(source, output, macros)
    if as_json:
        print_json({"source": source, "object": built})
    else:
        click.echo(f"compiled {printable(str(built))}")
