import json
import os
from dataclasses import dataclass

from pyctl.output import print_json, print_table


@dataclass
class Row:
    class_: str
    names: tuple[str, ...]


def test_json_is_valid_unicode_whatever_the_names(capsys):
    print_json(Row("a", (os.fsdecode(b"/caf\xe9"), "/café")))
    assert json.loads(capsys.readouterr().out) == {"class": "a", "names": ["/caf\\xe9", "/café"]}


def test_a_table_stays_aligned_and_holds_no_escape_codes(capsys):
    print_table(["NAME", ">N"], [["訓練", 1], ["\x1b[2J", 100]])
    assert capsys.readouterr().out.splitlines() == ["NAME       N", "訓練       1", "\\x1b[2J  100"]
