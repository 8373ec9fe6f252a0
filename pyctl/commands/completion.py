"""scxctl completion: print the script that makes Tab work."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for a shell. Load it from the shell's start-up file.

    \b
    Example:
      eval "$(scxctl completion bash)"
      scxctl completion fish > ~/.config/fish/completions/scxctl.fish
    """
    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(ctx.find_root().command, {}, "scxctl", "_SCXCTL_COMPLETE").source())
