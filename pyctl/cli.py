"""The scxctl entry point. A command's module is imported only when that command runs."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import click

from scx_policies.errors import ScxError
from scx_policies.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each name is a module in pyctl.commands that defines `command`.
SECTIONS = {
    "Schedule": {
        "load": "Start a policy, or swap the running one.",
        "unload": "Go back to the default scheduler.",
        "status": "Show what schedules this host.",
        "ps": "List threads with their class and rule.",
        "list": "Name the built-in policies.",
        "show": "Print a policy as TOML.",
        "check": "Validate a policy file.",
        "service": "Keep a policy loaded with systemd.",
        "slurm": "Boost the Slurm jobs that opt in.",
    },
    "Measure": {
        "why": "Say what holds a trainer back.",
        "latency": "Show how long threads wait for a CPU.",
        "top": "Watch classes and waiting threads live.",
        "ab": "Measure whether a policy helps a live job.",
        "export": "Serve Prometheus metrics.",
    },
    "Place": {
        "run": "Run a command on its GPU's NUMA node.",
        "topo": "Draw the host, or check an NCCL topology file.",
        "doctor": "Check the host and a running job.",
    },
    "Experiment": {
        "vm": "Run commands on a sched_ext kernel in QEMU.",
        "bench": "Compare schedulers on simulated and real jobs.",
        "experiment": "Run, save and compare benchmark matrices.",
        "compile": "Compile a scheduler of your own.",
    },
    "Shell": {"completion": "Print the shell completion script."},
}
COMMANDS = [name for section in SECTIONS.values() for name in section]


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"pyctl.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<10}", text) for name, text in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """As click's own, but without importing every command to read its help."""
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=text)
            for commands in SECTIONS.values()
            for name, text in commands.items()
            if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ScxError as error:
            _report(error.cause, error.fix)
            ctx.exit(error.exit_status)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            _report(str(error), "Run `scxctl doctor` to check this host.")
            ctx.exit(1)


def _report(cause: str, fix: str) -> None:
    message = f"error: {cause}\nfix: {fix}" if fix else f"error: {cause}"
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="scx-policies")
def scxctl() -> None:
    """Run a trainer's threads first, and show what they wait for.

    \b
    Example:
      sudo scxctl load trainer-boost
    """


def main() -> None:
    scxctl(prog_name="scxctl")
