"""Training jobs, each with one fault. As a script, it forks the job named on each input line.

A job is a generator that yields after each step, and is announced after a few of them.
"""

import ctypes
import itertools
import json
import mmap
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import time

import scx_policies

JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def compute(ms):
    until = time.thread_time() + ms / 1000
    while time.thread_time() < until:
        sum(range(200))


def thread(name, target):
    def run():
        scx_policies.name_thread(name)
        target()

    threading.Thread(target=run, daemon=True).start()


@job
def steady(cpu_ms=1, gpu_ms=3):
    scx_policies.name_thread()
    while True:
        compute(float(cpu_ms))
        time.sleep(float(gpu_ms) / 1000)
        scx_policies.step()
        yield


@job
def plain(gpu_ms=3):
    """Knows nothing of the shim."""
    while True:
        compute(1)
        yield time.sleep(float(gpu_ms) / 1000)


@job
def stuck():
    yield from range(3)
    threading.Event().wait()


@job
def logging_thread():
    thread("logger", lambda: compute(1e9))
    yield from steady(0.2, 1)


@job
def backward_beside_logging():
    """The trainer only waits for an autograd thread, and that one for the GIL."""
    work, done = queue.SimpleQueue(), queue.SimpleQueue()

    def backward():
        while work.get():
            for _ in range(5):
                time.sleep(0.0002)
            done.put(True)

    thread("pt_autograd_0", backward)
    thread("logger", lambda: compute(1e9))
    while True:
        work.put(True)
        yield done.get()


@job
def data_parallel():
    while True:
        replicas = [threading.Thread(target=compute, args=(8,)) for _ in range(4)]
        for replica in replicas:
            replica.start()
        for replica in replicas:
            replica.join()
        yield


def worker(prepare):
    """Starts a data worker, and returns the pipe that its batches arrive on."""
    batches, out = os.pipe()
    if not os.fork():
        scx_policies.name_thread("pt_data_worker")
        while True:
            prepare()
            os.write(out, b"x")
    return batches


@job
def piped(ms=8, sleep=False):
    batches = worker(lambda: time.sleep(float(ms) / 1000) if sleep else compute(float(ms)))
    for _ in scx_policies.marked(iter(lambda: os.read(batches, 1), b"")):
        yield


@job
def rare_batches():
    """Waits for a batch a second at a time, as a DataLoader does for five."""
    delays = itertools.chain([0, 0, 0], itertools.repeat(3.2))
    batches = worker(lambda: time.sleep(next(delays)))
    while True:
        while not select.select([batches], [], [], 1.0)[0]:
            pass
        yield os.read(batches, 1)


@job
def sleeping_beside_worker():
    """Timers wake the trainer while a worker is on the CPU, but it never waits for that worker."""
    worker(lambda: compute(1e9))
    os.nice(-20)
    yield from steady(0.1, 10)


@job
def pinning(library, call="cudaHostAlloc", seconds=1e9, on_pin_thread=False):
    cudart, block = ctypes.CDLL(library), ctypes.c_void_p()
    batches, until = queue.Queue(1), time.monotonic() + float(seconds)

    def pin():
        if time.monotonic() < until:
            getattr(cudart, call)(ctypes.byref(block), 16, 0)

    if on_pin_thread:
        thread("pt_data_pin", lambda: [batches.put(pin()) for _ in itertools.count()])
    for _ in steady(0.2, 1):
        yield batches.get() if on_pin_thread else pin()


@job
def launcher(*ranks):
    """Starts a process for each job, as torchrun does."""
    for number, name in enumerate(ranks):
        command = [sys.executable, __file__, *name.split()]
        environment = os.environ | {"RANK": str(number)}
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE).stdout.readline()
    yield from stuck()


@job
def pytorch(cpu_ms=0, disk="", gpu_ms=20):
    """A model with a DataLoader. Each batch costs its worker `cpu_ms`, and a read from `disk`."""
    import torch

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            device = disk and os.open(disk, os.O_RDONLY | os.O_DIRECT)
            while True:
                compute(float(cpu_ms))
                if device:
                    os.readv(device, [mmap.mmap(-1, 4096)])
                yield torch.ones(4, 8)

    model = torch.nn.Linear(8, 1)
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=2)
    for batch in scx_policies.marked(loader):
        model(batch).sum().backward()
        yield time.sleep(float(gpu_ms) / 1000)


def run(name, *arguments):
    for index, _ in enumerate(JOBS[name](*arguments)):
        if index == 2:
            print(os.getpid(), flush=True)


def serve():
    for line in sys.stdin:
        words = json.loads(line)
        if words[0] == "pytorch":
            import torch

            torch.set_num_threads(1)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if not os.fork():
            os.setpgid(0, 0)  # a session would get a share of its own from the scheduler
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                run(*words)
            except Exception as error:
                print(repr(error), flush=True)
            os._exit(0)


if __name__ == "__main__":
    run(*sys.argv[1:]) if sys.argv[1:] else serve()
