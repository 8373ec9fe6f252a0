"""The verdicts here are those of NCCL 2.30.7's own reader."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.cli import scxctl
from pyctl.nccl.verdict import MAX_BYTES, judge

FILE = b"""\
<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0" class="0x060400">
      <pci busid="0000:10:00.0" class="0x030200"><gpu dev="0"/></pci>
      <pci busid="0000:11:00.0" class="0x030200"/>
      <pci busid="0000:12:00.0" class="0x020700"><nic><net dev="0"/><net dev="1"/></nic></pci>
    </pci>
    <nic><net name="eth0"/></nic>
  </cpu>
</system>
"""


def edited(old, new):
    assert old in FILE
    return FILE.replace(old, new, 1)


def with_elements(count):
    return b'<system version="1"><cpu numaid="0">' + b"<nic/>" * (count - 2) + b"</cpu></system>"


READ = {
    "clean": FILE,
    "CRLF": FILE.replace(b"\n", b"\r\n"),
    "one line": FILE.replace(b"\n", b""),
    "a tab in a comment": b"<!-- a\tb <c> -->\n" + FILE,
    "an empty comment": b"<!---->" + FILE,
    "spaces in a tag": edited(b'"0x030200"/>', b'"0x030200"  />'),
    "a bare ampersand": edited(b"eth0", b"a&b"),
    "version 1.0": edited(b'"1"', b'"1.0"'),
}
BROKEN = {
    "tab indent": (edited(b"    <nic>", b"\t<nic>"), "rejected", 8, "tab"),
    "tab in a tag": (edited(b'.0" class', b'.0"\tclass'), "rejected", 3, "tab"),
    "trailing tab": (FILE + b"\t", "rejected", 11, "tab"),
    "BOM": (b"\xef\xbb\xbf" + FILE, "rejected", 1, "BOM"),
    "UTF-16": (FILE.decode().encode("utf-16"), "rejected", 1, "UTF-16"),
    "declaration": (b'<?xml version="1.0"?>\n' + FILE, "rejected", 1, "declaration"),
    "doctype": (b"<!DOCTYPE system>\n" + FILE, "rejected", 1, "declaration"),
    "cut in a tag": (FILE[:30], "rejected", 2, "ends in the middle"),
    "cut in a value": (FILE[:60], "rejected", 3, "ends inside"),
    "cut at a line": (edited(b"</system>\n", b""), "rejected", 9, "<system> is closed"),
    "wrapped tag": (edited(b'.0" class', b'.0"\n class'), "rejected", 3, "line break"),
    "spaced =": (edited(b'numaid="0"', b'numaid = "0"'), "rejected", 2, "space beside"),
    "curly quotes": (edited(b'"0"', "\u201c0\u201d".encode()), "rejected", 2, "quotes"),
    "version 2": (edited(b'"1"', b'"2"'), "rejected", 1, "version"),
    "wrong close": (edited(b"</cpu>", b"</pci>"), "rejected", 9, "</cpu> is due"),
    "open comment": (FILE + b"<!-- the end", "rejected", 11, "comment"),
    "256 elements": (with_elements(256), "rejected", 1, "255 elements"),
    "empty": (b"", "ignored", 1, "empty"),
    "blank": (b" \r\n", "ignored", 1, "empty"),
    "another root": (b"\n" + FILE.replace(b"system", b"graphs"), "ignored", 2, "<graphs>"),
    "deep": (b"<a>" * 100_000, "refused", 1, "nest"),
    "huge": (FILE + b" " * MAX_BYTES, "refused", None, "larger"),
}


@pytest.mark.parametrize("name", READ)
def test_what_nccl_reads(name):
    verdict = judge(READ[name])
    assert (verdict.outcome, verdict.contents, verdict.warnings) == ("read", "2 GPUs, 2 NICs", [])


def test_the_most_elements_that_nccl_holds():
    assert judge(with_elements(255)).outcome == "read"


@pytest.mark.parametrize("name", BROKEN)
def test_what_nccl_does_not_read(name):
    data, outcome, line, cause = BROKEN[name]
    verdict = judge(data)
    (problem,) = verdict.problems
    assert (verdict.outcome, problem.line) == (outcome, line)
    assert cause in problem.message and problem.fix


def test_every_truncation_is_rejected():
    assert {judge(FILE[:end]).outcome for end in range(1, len(FILE) - 1)} == {"rejected"}


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        (FILE.replace(b"cpu", b"CPU"), "line 2: NCCL skips <CPU>"),
        (edited(b"0000:11:00.0", b"00000000:11:00.0"), "line 5: NCCL matches busid"),
        (edited(b"0000:11", b"0000:10"), "line 5: 0000:10:00.0 is listed twice"),
        (edited(b'numaid="0"', b"numaid='0'"), "line 2: NCCL 2.26 and older"),
    ],
    ids=["misspelt", "long domain", "twice", "single quotes"],
)
def test_what_nccl_silently_loses(data, loss):
    verdict = judge(data)
    assert verdict.outcome == "read" and str(verdict.warnings[0]).startswith(loss)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(FILE)), st.integers(0, 9), st.binary(max_size=4))
def test_any_damage_gets_a_verdict_with_a_line_in_the_file(at, removed, inserted):
    data = FILE[:at] + inserted + FILE[at + removed :]
    verdict = judge(data)
    assert (verdict.outcome == "read") == (not verdict.problems)
    assert all(1 <= problem.line <= data.count(b"\n") + 1 for problem in verdict.problems)


def check(path, *flags):
    return CliRunner().invoke(scxctl, ["topo", "--check", str(path), *flags])


def test_the_command_reports_counts_and_problems(tmp_path):
    path = tmp_path / "topo.xml"
    missing = check(path)
    assert missing.exit_code == 1 and f"{path}: NCCL ignores it" in missing.stdout
    path.write_bytes(FILE)
    good = check(path, "--json")
    assert good.exit_code == 0
    assert json.loads(good.stdout).items() >= {"gpus": 2, "nics": 2, "problems": []}.items()
    path.write_bytes(BROKEN["tab indent"][0])
    bad = check(path, "--json")
    assert (bad.exit_code, json.loads(bad.stdout)["problems"][0]["line"]) == (1, 8)


def test_an_endless_file_is_refused():
    assert "larger than" in check("/dev/zero").stdout


def test_escape_codes_in_a_file_stay_text(tmp_path):
    (tmp_path / "topo.xml").write_bytes(b"<\x1b[2J/>")
    assert "<\\x1b[2J>" in check(tmp_path / "topo.xml").stdout
