import json
import os

import pytest
from rich.cells import cell_len

from pyctl.observe.render import print_report
from pyctl.observe.report import GROUPINGS, report
from pyctl.observe.top import Frame, lines
from pyctl.output import print_json
from support.control import scxctl
from support.windows import HOSTILE, WINDOW, job


def test_classes_keep_the_policys_order_even_when_empty():
    groups = report(WINDOW, "class").groups
    assert [(g.name, g.count) for g in groups] == [("critical", 100), ("feeder", 0), ("other", 104)]


def test_a_renamed_thread_is_one_group_under_its_usual_name():
    hostile, trainer, _ = report(WINDOW, "thread").groups
    assert (trainer.name, trainer.class_, trainer.count) == ("trainer_main/10", "critical", 101)
    assert hostile.total_us > trainer.total_us


@pytest.mark.parametrize("by", GROUPINGS)
def test_text_holds_no_control_character_and_shows_what_was_dropped(by, capsys):
    print_report(report(WINDOW, by), limit=16)
    printed = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() for line in printed)
    assert "7 dropped" in printed[0]
    assert printed[-2].startswith('  \\x1b[2J"\\n')
    assert printed[-2].endswith("for 2.5s")


def test_limit_says_what_it_hides(capsys):
    print_report(report(WINDOW, "comm"), limit=1)
    printed = capsys.readouterr().out
    assert printed.count("comm = ") == 1
    assert "3 more waited less" in printed


def test_json_has_the_promised_fields_and_names_come_back_whole(capsys):
    print_json(report(WINDOW, "comm"))
    printed = capsys.readouterr().out
    assert printed.strip().isprintable()
    group = json.loads(printed)["groups"][0]
    assert {"name", "count", "total_us", "p50_us", "p99_us", "max_us", "buckets"} <= group.keys()
    assert group["name"] == HOSTILE
    assert group["buckets"] == [{"low_us": 7680, "high_us": 8192, "count": 100}]


def test_top_fits_80_columns_whatever_the_names():
    frame = Frame.of(WINDOW, 2, [job(pid, HOSTILE) for pid in range(1, 11)], limit=20)
    shown = [line for line, _ in lines(frame)]
    assert all(line.isprintable() and cell_len(line) <= 80 for line in shown)
    rows = {line.split()[0]: line.split() for line in shown if line}
    assert shown[0].endswith("2 CPUs, 7 dropped")
    assert rows["critical"][:6] == ["critical", "25.0%", "50", "3ms", "5.25us", "2.94ms"]
    assert rows["10"][:5] == ["10", "trainer_main", "critical", "50%", "0%"]
    assert rows["1"][-4:] == ["25.00", "40ms", "40ms", "90ms"]
    assert rows["40"][-2:] == ["stuck", "2.5s"]
    assert rows["and"] == ["and", "2", "more"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["latency", "--by", "cpu"], 2, "is not one of"),
        (["latency", "--duration", "0"], 2, "is not a time"),
        (["latency", "--pid", 2**22 + 1], 1, "there is no process"),
        (["top", "--pid", os.getpid(), "--cgroup", "../x"], 2, "is not a cgroup's path"),
        (["export", "--listen", "::1"], 2, "[HOST:]PORT"),
        (["export", "--listen", "70000"], 2, "[HOST:]PORT"),
    ],
    ids=["by", "duration", "pid", "cgroup", "host", "port"],
)
def test_bad_input_is_refused_before_anything_is_loaded(words, status, message):
    result = scxctl(*words)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
