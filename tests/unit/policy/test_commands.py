"""list, show, check, and ps as far as it needs no kernel support."""

import json
import os
import re
import threading
from pathlib import Path

import pytest

import scx_policies
from pyctl.classify import render, service
from scx_policies.policy import builtin_names, load_policy, parse_policy, tables
from support.control import scxctl

EXAMPLES = sorted((Path(__file__).parents[3] / "examples/policies").glob("*.toml"))
HOSTILE = b'\x1b[2J\n\xff"x'


@pytest.fixture
def named_thread():
    done, ready = threading.Event(), threading.Event()

    def wait():
        scx_policies.name_thread(os.fsdecode(HOSTILE))
        ready.set()
        done.wait()

    thread = threading.Thread(target=wait)
    thread.start()
    ready.wait()
    yield thread.native_id
    done.set()
    thread.join()


def test_list_gives_a_line_to_each_built_in():
    lines = scxctl("list").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [
        "fair",
        "trainer-boost",
        "trainer-isolate",
        "trainer-shared",
    ]
    assert all(
        policy["description"] for policy in json.loads(scxctl("list", "--json").stdout)["policies"]
    )


@pytest.mark.parametrize("flags", [[], ["--full"]])
@pytest.mark.parametrize(
    "name", [*builtin_names(), *map(str, EXAMPLES)], ids=lambda n: Path(n).stem
)
def test_what_show_prints_is_commented_and_loads_unchanged(tmp_path, name, flags):
    saved = tmp_path / "saved.toml"
    saved.write_text(scxctl("show", name, *flags).stdout)
    assert "# " in saved.read_text()
    assert load_policy(saved) == load_policy(name)
    assert scxctl("check", "--strict", saved).exit_code == 0


def test_check_names_the_file_line_and_key(tmp_path):
    file = tmp_path / "p.toml"
    file.write_text('[[class]]\nname = "rest"\npreemt = true\n')
    result = scxctl("check", file)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == f"error: {file}:3: preemt: unknown key\nfix: Did you mean `preempt`?\n"
    result = scxctl("check", "--json", file)
    [problem] = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["line"], problem["key"]) == (2, 3, "preemt")


@pytest.mark.parametrize("name", ["missing.toml", "/", "/dev/zero", "/proc/self/exe", ""])
def test_check_refuses_what_is_no_policy(name):
    result = scxctl("check", name)
    assert result.exit_code == 2 and "fix: " in result.stderr


def test_a_warning_fails_only_a_strict_check(tmp_path):
    file = tmp_path / "p.toml"
    file.write_text('class = [{ name = "a", match = { comm = "job?" } }, { name = "rest" }]')
    assert f"warning: {file}:1: comm: " in scxctl("check", file).stderr
    assert [scxctl("check", *flags, file).exit_code for flags in ([], ["--strict"])] == [0, 1]


def test_ps_keeps_a_hostile_name_as_text(named_thread):
    words = ["ps", "--policy", "fair", "--pid", named_thread]
    [thread] = json.loads(scxctl(*words, "--json").stdout)["threads"]
    assert (thread["pid"], thread["class"]) == (os.getpid(), "all")
    assert thread["comm"] == '\x1b[2J\n\\xff"x'
    _, row = scxctl(*words).stdout.splitlines()
    assert row.isprintable()


def test_ps_explains_a_filter_that_cannot_match():
    result = scxctl("ps", "--policy", "trainer-boost", "--class", "critcal")
    assert result.exit_code == 2 and "`critical`" in result.stderr
    result = scxctl("ps", "--policy", "fair", "--pid", 1 << 23)
    assert result.exit_code == 1 and "no process" in result.stderr


def test_a_dry_run_shows_which_rules_catch_nothing(named_thread, capsys):
    policy = parse_policy(r"""class = [
        { name = "a", match = [{ comm = "no such name" }, { comm = "\u001b[2J*" }] },
        { name = "rest" },
    ]""")
    result = service.dry_run(policy)
    assert [rule.threads for rule in result.rules] == [0, 1]
    assert service.classes_of(os.getpid(), policy)[named_thread] == "a"
    render.print_dry_run(result)
    printed = capsys.readouterr().out
    assert '"no such name" }\n     catches nothing' in printed and "\x1b" not in printed


def test_the_manual_shows_the_examples_as_they_are_and_every_key():
    manual = (EXAMPLES[0].parents[2] / "docs/policies.md").read_text()
    shown = [parse_policy(text) for text in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    assert all(load_policy(example) in shown for example in EXAMPLES)
    keys = {*tables.POLICY, *tables.CLASS, *tables.RULE} - {"class", "confine"}
    assert [key for key in keys if f"`{key}`" not in manual] == []
