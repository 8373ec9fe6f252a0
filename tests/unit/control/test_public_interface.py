"""docs/api.md lists all that is public."""

import dataclasses
import importlib
import re
from pathlib import Path

import click
import pytest

from pyctl import sched
from pyctl.cli import COMMANDS

PAGE = (Path(__file__).parents[3] / "docs/api.md").read_text()


def unlisted(names, text):
    return [name for name in names if not re.search(rf"`{name}\b", text)]


def section(title):
    return re.split(r"\n##+ ", PAGE.split(f"# {title}", 1)[1])[0]


@pytest.mark.parametrize("package", ["pyctl", "scx_policies", "scx_vm"])
def test_every_exported_name(package):
    assert unlisted(importlib.import_module(package).__all__, section(package)) == []


def test_every_command():
    names = []
    for name in COMMANDS:
        command = importlib.import_module(f"pyctl.commands.{name}").command
        is_group = isinstance(command, click.Group)
        names += [f"{name} {inner}" for inner in command.commands] if is_group else [name]
    assert unlisted(names, section("Commands")) == []


@pytest.mark.parametrize("result", [sched.Change, sched.Status])
def test_every_field_of_the_python_api(result):
    fields = [field.name for field in dataclasses.fields(result)]
    assert unlisted(fields, section(result.__name__)) == []
