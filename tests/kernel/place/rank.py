"""A rank that reports where its threads and its pages are: rank.py FOLDER [torch | bind GPU...]"""

import ctypes
import json
import mmap
import os
import re
import subprocess
import sys
import threading
from pathlib import Path


def touch(cpus=None):
    """The nodes of fresh pages that a new thread touches, after moving to `cpus`."""
    pages = mmap.mmap(-1, 2 << 20)

    def work():
        if cpus:
            os.sched_setaffinity(0, cpus)
        pages.write(b"x" * len(pages))
        os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    return nodes_in(f"^{address:x} .*")


def nodes_in(pattern):
    lines = re.findall(pattern, Path("/proc/self/numa_maps").read_text(), re.MULTILINE)
    return sorted({int(node) for node in re.findall(r" N(\d+)=", " ".join(lines))})


def train():
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    model(torch.ones(8, 64)).sum().backward()
    return model


def main(folder, mode="", *gpus):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    for gpu in gpus:
        import scx_policies

        scx_policies.bind_to_gpu(gpu)
    _model = train() if mode == "torch" else None
    affinities = [sorted(os.sched_getaffinity(int(tid))) for tid in os.listdir("/proc/self/task")]
    shown = subprocess.check_output(["numactl", "--show"], text=True)
    report = {
        "affinities": affinities,
        "heap": nodes_in(".* heap .*"),
        "touched": touch(),
        "touched_from_afar": touch(set(range(os.cpu_count())) - os.sched_getaffinity(0)),
        "numactl": {key: value.strip() for key, value in re.findall("(.*):(.*)", shown)},
    }
    rank = os.environ.get("LOCAL_RANK") or os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0")
    Path(folder, f"{rank}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
