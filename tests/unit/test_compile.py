import json
import os
import re

import pytest
from click.testing import CliRunner

from pyctl import compiler
from pyctl.cli import scxctl

TINY = '#include "base.h"\n#include "value.h"\nint answer = VALUE;\n'


def compile_(*arguments):
    return CliRunner().invoke(scxctl, ["compile", *arguments], catch_exceptions=False)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "saved",
    [lambda text: text, lambda text: "\ufeff" + text.replace("\n", " \r\n")],
    ids=["clean", "as Windows saves it"],
)
def test_the_example_is_short_and_compiles_without_a_warning(tmp_path, capfd, saved):
    example = compile_("--example").stdout
    assert len(example.splitlines()) < 100
    (tmp_path / "-my own.bpf.c").write_bytes(saved(example).encode())
    result = compile_("--json", "--", "-my own.bpf.c")
    assert json.loads(result.stdout)["object"] == "-my own.bpf.o"
    assert b".struct_ops.link" in (tmp_path / "-my own.bpf.o").read_bytes()
    assert capfd.readouterr().err == ""


def test_the_headers_are_where_the_command_says():
    assert "scx.h" in os.listdir(compile_("--headers").stdout.strip())


def test_a_macro_reaches_the_compiler(tmp_path):
    (tmp_path / "a.c").write_text("char text[] = WORD;")
    assert compile_("a.c", "-D", 'WORD="marzipan"', "-o", "b.o").exit_code == 0
    assert b"marzipan" in (tmp_path / "b.o").read_bytes()


def test_an_error_names_its_line_and_keeps_the_old_object(tmp_path, capfd):
    (tmp_path / "a.bpf.c").write_text("int fine;\nint broken = nothing;\n")
    (tmp_path / "a.bpf.o").write_text("old")
    result = compile_("a.bpf.c")
    assert (result.exit_code, "does not compile" in result.stderr) == (1, True)
    assert "a.bpf.c:2:" in capfd.readouterr().err
    assert (tmp_path / "a.bpf.o").read_text() == "old"
    assert sorted(os.listdir()) == ["a.bpf.c", "a.bpf.o"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.c"], 2, "does not exist"),
        (["."], 2, "is not a .c file"),
        (["a.c", "-o", "a.c"], 2, "cannot be the object"),
        (["a.c", "-o", "nowhere/a.o"], 1, "cannot write to nowhere"),
        (["a.c", "-D", ""], 2, "does not define a macro"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, status, message):
    (tmp_path / "a.c").write_text("int fine;")
    result = compile_(*arguments)
    assert (result.exit_code, message in result.stderr) == (status, True)
    assert (tmp_path / "a.c").read_text() == "int fine;"


def test_no_compiler_is_explained(tmp_path, monkeypatch):
    (tmp_path / "a.c").write_text("int fine;")
    monkeypatch.setattr(compiler, "installed_clang", lambda: None)
    monkeypatch.setattr(compiler.importlib.util, "find_spec", lambda name: None)
    assert "scx-policies[compiler]" in compile_("a.c").stderr


def test_an_object_is_rebuilt_only_when_a_header_of_its_own_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    monkeypatch.setattr(compiler, "HEADERS", tmp_path / "include")
    (tmp_path / "include").mkdir()
    files = {"tiny.bpf.c": TINY, "include/base.h": "", "value.h": "#define VALUE 1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    first = compiler.build("tiny", tmp_path).stat()
    (tmp_path / "unrelated.h").write_text("")
    assert compiler.build("tiny", tmp_path).stat().st_ino == first.st_ino
    before = (tmp_path / "tiny.bpf.o").read_bytes()
    (tmp_path / "value.h").write_text("#define VALUE 2")
    assert compiler.build("tiny", tmp_path).read_bytes() != before


def test_a_shipped_object_has_its_source_lines_and_no_folder_of_this_machine(tmp_path):
    image = compiler.build("example", tmp_path).read_bytes()
    assert b"scx_bpf_dsq_move_to_local(QUEUE);" in image
    assert not re.search(rb"\0/\w+/", image)
