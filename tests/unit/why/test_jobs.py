"""Finding the trainers of real processes, and the symbols that they export."""

import ctypes
import mmap
import os
import random

import pytest

from pyctl import symbols
from pyctl.jobs import find_ranks
from scx_policies.errors import ScxError
from support.scripts import script
from support.standins import cudart

WORKER = 'child(lambda: name_thread("pt_data_worker"))'


def trainers(pid):
    return [(rank.trainer.tid, rank.recognised_by) for rank in find_ranks(pid)]


def test_threads_and_children_that_inherit_the_name_are_not_trainers():
    with script("name_thread(); child(lambda: None); thread(lambda: None); ready()") as job:
        assert trainers(job.pid) == [(job.pid, "name")]


@pytest.mark.parametrize(("action", "sign"), [("name_thread", "name"), ("step", "step marks")])
def test_the_trainer_need_not_be_the_main_thread(action, sign):
    with script(f"ready(thread({action}))") as job:
        assert trainers(job.pid) == [(job.numbers[0], sign)]


def test_a_job_that_names_nothing_is_known_by_autograd():
    with script('thread(lambda: name_thread("pt_autograd_0")); ready()') as job:
        assert trainers(job.pid) == [(job.pid, "autograd threads")]
        assert [thread.comm for thread in find_ranks(job.pid)[0].autograd] == ["pt_autograd_0"]


def test_a_workers_pid_leads_to_its_trainer():
    with script(f"ready({WORKER}, {WORKER})") as job:
        assert trainers(job.numbers[0]) == [(job.pid, "data workers")]
        assert sorted(find_ranks(job.pid)[0].workers) == sorted(job.numbers)


def test_workers_of_a_fork_server_belong_to_the_trainer():
    source = """
        import multiprocessing
        context = multiprocessing.get_context("forkserver")
        pool = context.Pool(1, name_thread, ["pt_data_worker"])
        ready(pool.apply(os.getpid))
    """
    with script(source) as job:
        assert [(rank.pid, rank.workers) for rank in find_ranks(job.pid)] == [
            (job.pid, job.numbers)
        ]


def test_a_thread_id_is_taken_as_the_trainer():
    with script("ready(thread(lambda: None))") as job:
        assert trainers(job.numbers[0]) == [(job.numbers[0], None)]


def test_forked_ranks_are_found_under_their_launcher():
    with script("ready(child(name_thread), child(name_thread), child(lambda: None))") as job:
        assert [rank.pid for rank in find_ranks(job.pid)] == sorted(job.numbers[:2])


@pytest.mark.parametrize("first_rank_does", ["pass", "import scx_policies as s; s.name_thread()"])
def test_ranks_are_known_by_their_environment(first_rank_does):
    source = f"""
        import subprocess
        def rank(number, action):
            command = [sys.executable, "-c", action + "; print(flush=True); input()"]
            process = subprocess.Popen(command, env=os.environ | dict(RANK=number), stdout=-1)
            process.stdout.readline()
            return process.pid
        ready(rank("1", "pass"), rank("0", {first_rank_does!r}))
    """
    with script(source, prefix=["env", "SLURM_PROCID=0"]) as job:
        ranks = [(rank.number, rank.pid) for rank in find_ranks(job.pid)]
        assert ranks == [(0, job.numbers[1]), (1, job.numbers[0])]


def test_a_shell_stands_for_the_python_under_it():
    with script("ready(os.getpid())", prefix=["sh", "-c", '"$@"; true', "sh"]) as job:
        assert trainers(job.pid) == [(job.numbers[0], None)] != [(job.pid, None)]


def test_a_name_with_brackets_and_bad_bytes_is_read_whole():
    with script(r'name_thread("a) R 1 (\n\udcff"); ready()') as job:
        assert find_ranks(job.pid)[0].trainer.comm == "a) R 1 (\n\\xff"


def test_a_pid_that_is_not_there():
    with pytest.raises(ScxError, match="no process 4194305"):
        find_ranks(4194305)


def test_symbols_lie_where_the_loader_put_them():
    library = ctypes.CDLL(cudart())
    found = symbols.find_symbols(os.getpid(), ["_PyRuntime", "cudaHostAlloc", "nonsense"])
    assert {symbol.name: symbol.addresses.start for symbol in found} == {
        "_PyRuntime": ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime")),
        "cudaHostAlloc": ctypes.cast(library.cudaHostAlloc, ctypes.c_void_p).value,
    }
    call = next(symbol for symbol in found if symbol.name == "cudaHostAlloc")
    code = ctypes.string_at(call.addresses.start, len(call.addresses))
    assert cudart().read_bytes()[call.offset :].startswith(code)


def test_a_damaged_library_is_skipped(tmp_path):
    image, chance = cudart().read_bytes(), random.Random(1)
    header_and_sections = [*range(400), *range(len(image) - 2000, len(image))]
    mappings = []
    for number in range(100):
        damaged = bytearray(image[: chance.choice([30, len(image), len(image), len(image)])])
        for place in chance.sample(header_and_sections, 150):
            damaged[place % len(damaged)] = chance.choice([0, 11, 255])
        with (tmp_path / f"{number}.so").open("w+b", buffering=0) as file:
            file.write(damaged)
            mappings.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC))
    found = symbols.find_symbols(os.getpid(), ["_PyRuntime", "cudaHostAlloc"])
    assert "_PyRuntime" in {symbol.name for symbol in found}
