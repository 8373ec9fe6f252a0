"""pyctl.bpf against a real kernel."""

import os
from pathlib import Path

import pytest

from pyctl.bpf import BpfError, BpfObject, Btf, Map, Program, host, records
from support import objects

pytestmark = pytest.mark.vm(once=True)
BINDINGS = objects.compiled(Path(objects.__file__).with_name("bindings.bpf.c"))


@pytest.fixture
def loaded():
    with BpfObject(BINDINGS) as opened:
        opened.globals.factor = 3
        opened.resize("table", 50_000)
        opened.load()
        yield opened


def test_python_and_the_program_see_the_same_bytes(loaded):
    table = loaded.maps["table"]
    table[9] = table.Value(wide=10, negative=-2)
    loaded.globals.offset += 1
    request = loaded.btf.struct("request")(key=9)

    assert loaded.programs["answer"].run(request) == -2
    assert request.answer == 10 * 3 + 8
    seen = loaded.globals.filled
    assert (seen.name, seen.wide, seen.negative, seen.flag, seen.size) == (
        b"abc",
        1 << 40,
        -5,
        True,
        3,
    )


def test_a_map_is_listed_whole_across_batches(loaded, monkeypatch):
    monkeypatch.setattr("pyctl.bpf.maps._BATCH_BYTES", 1)
    table = loaded.maps["table"]
    for key in range(200):
        table[key] = table.Value(wide=key)
    table.delete(7)

    assert sorted((key, value.wide) for key, value in table.items()) == [
        (key, key) for key in range(200) if key != 7
    ]
    table.clear()
    assert table.keys() == []
    assert table.get(1) is None


def test_per_cpu_values(loaded):
    counts = loaded.maps["per_cpu"]
    counts[1] = [10, 20]
    loaded.programs["count_here"].run_on(1)

    assert counts.items() == [(0, [0, 0]), (1, [10, 21])]
    with pytest.raises(BpfError):
        loaded.programs["count_here"].run_on(5)


def test_pins_carry_their_own_types(loaded):
    loaded.maps["table"][1] = loaded.maps["table"].Value(name=b"kept")
    loaded.maps["table"].pin(host.BPFFS / "table")
    loaded.programs["list_tids"].pin(host.BPFFS / "list")
    loaded.close()

    with Map.open_pin(host.BPFFS / "table") as table, Program.open_pin(host.BPFFS / "list") as tids:
        assert table[1].name == b"kept"
        listed = records(tids.btf.struct("request"), tids.iterate())
        assert {1, os.getpid()} <= {record.key for record in listed}
    with pytest.raises(FileNotFoundError):
        Map.open_pin(host.BPFFS / "absent")


def test_a_uprobe_counts_until_its_link_is_closed(loaded):
    libc = next(word for word in Path("/proc/self/maps").read_text().split() if "/libc.so" in word)
    with loaded.attach_uprobe("on_call", libc, symbol="getppid", pid=os.getpid()):
        os.getppid(), os.getppid()
    os.getppid()

    assert loaded.globals.calls == 2


def test_the_kernels_types():
    kernel = Btf.kernel()

    assert kernel.enum("scx_dsq_id_flags")["SCX_DSQ_LOCAL"] == 1 << 63 | 2
    assert kernel.has_member("task_struct", "scx")
    assert kernel.has_member("sk_buff", "next")  # within an anonymous union
    assert not kernel.has_member("task_struct", "absent")
    assert kernel.has_function("scx_bpf_create_dsq")
