"""Help and completion, for every command."""

import os
import subprocess
import sys
import sysconfig

import click
import pytest

from pyctl.cli import COMMANDS, scxctl


def helps(command, context):
    yield context.command_path, command.get_help(context)
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from helps(child, click.Context(child, context, name))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_shows_an_example_of_its_command(name):
    root = click.Context(scxctl, info_name="scxctl")
    command = scxctl.get_command(root, name)
    for path, text in helps(command, click.Context(command, root, name)):
        assert path in text.partition("Example")[2], text


def test_the_top_help_imports_no_command_and_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "pyctl", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert "click" in imported
    heavy = ("pyctl.commands", "pyctl.bpf", "scx_vm", "rich", "torch", "prometheus", "tomllib")
    assert [name for name in imported if name.startswith(heavy)] == []
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize(
    ("typed", "offered"), [("la", "latency"), ("vm sh", "shell"), ("vm run --ic", "--icount")]
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(scxctl completion bash)"
        COMP_WORDS=(scxctl {typed}) COMP_CWORD={len(typed.split())}
        _scxctl_completion scxctl
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True)
    assert output.split() == [offered]
