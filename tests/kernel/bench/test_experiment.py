"""These run on the host, and each command boots a guest of its own."""

import json

from pyctl import compiler
from support.control import scxctl

ENQUEUE = "\tu64 vtime = p->scx.dsq_vtime;\n"
# 440 instructions in each of a round trip's two wake-ups, which is 5% of its 17 us.
DELAY = r"""u64 n = 0; asm volatile(".rept 440\n%0 += 1\n.endr" : "+r"(n));"""


def test_figures_repeat_and_a_scheduler_made_five_percent_slower_is_flagged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = compiler.EXAMPLE.read_text()
    for name in ("kept.bpf.c", "slowed.bpf.c"):
        (tmp_path / name).write_text(example)
    words = "run switch -b default -s kept.bpf.c -s slowed.bpf.c --rounds 1 --duration 1 -o a.json"
    first = scxctl("experiment", *words.split())
    assert first.exit_code == 0, first.stderr

    (tmp_path / "slowed.bpf.c").write_text(example.replace(ENQUEUE, ENQUEUE + DELAY))
    second = scxctl("experiment", "repeat", "a.json", "--bisect", "--json")
    assert second.exit_code == 1, second.stderr
    judged = json.loads(second.stdout)
    default, kept, slowed = judged["changes"]
    assert max(abs(default["change"]), abs(kept["change"])) < 0.01
    assert (slowed["verdict"], -0.08 < slowed["change"] < -0.03) == ("slower", True)
    assert [name for name in judged["differences"] if ".bpf" in name] == ["slowed.bpf.c"]
