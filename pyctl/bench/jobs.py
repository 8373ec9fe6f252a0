"""Start a scenario's processes, and follow the steps of its job."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pyctl.bench import programs
from pyctl.bench.arena import IMPOSTORS, JOB, NEIGHBOURS, Arena
from pyctl.bench.scenarios import JOB_SHAPE, Load
from scx_policies.errors import ScxError
from scx_vm.host import output_of

_START_PATIENCE = 1800  # an emulator takes minutes to import torch
_POLL_SECONDS = 0.1
_FIRST_STEPS = 5  # DistributedDataParallel rebuilds its buckets in the second
# torchrun, forking its ranks once the slow imports are done, so that those happen once.
_TORCHRUN = "import torch._dynamo, torch.distributed.run as torchrun; torchrun.main()"


class Job:
    """A process that prints the time at which each of its steps ends."""

    def __init__(self, process: subprocess.Popen[bytes], marks: IO[bytes], log: IO[bytes]) -> None:
        self._process, self._marks, self._log = process, marks, log
        self._offset = 0

    def new_ends(self) -> list[float]:
        """The ends of steps since the last call, in seconds of `time.monotonic()`."""
        if self._process.poll() is not None:
            raise ScxError(f"the benchmark's job ended early:\n{last_lines(self._log)}")
        lines, newline, _ = _read_from(self._marks, self._offset).rpartition(b"\n")
        self._offset += len(lines + newline)
        return [int(line) / 1e9 for line in lines.split() if line.isdigit()]

    def wait_for(self, steps: int, patience: float) -> list[float]:
        """Like `new_ends`, once there are this many or `patience` seconds have passed."""
        deadline = time.monotonic() + patience
        ends = self.new_ends()
        while len(ends) < steps and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            ends += self.new_ends()
        return ends


def _read_from(file: IO[bytes], offset: int) -> bytes:
    """Reads without moving the position, which the writer shares."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size - offset, offset)


def last_lines(log: IO[bytes]) -> str:
    lines = _read_from(log, 0).decode(errors="replace").strip().splitlines()
    return "\n".join(lines[-15:]) or "(it printed nothing)"


def calibrate(folder: Path) -> str:
    """How many iterations of work this machine does in a microsecond."""
    return output_of(folder / "trainsim", "--calibrate").strip()


def _simulated(load: Load, ranks: int, folder: Path, rate: str) -> list[str | Path]:
    command: list[str | Path] = [folder / "trainsim", "--rate", rate, "--ranks", str(ranks)]
    for key in JOB_SHAPE:
        command += [f"--{key.replace('_', '-')}", str(getattr(load, key))]
    return command


def _ddp() -> list[str | Path]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [
        *[sys.executable, "-P", "-c", _TORCHRUN, "--nproc-per-node=2", "--start-method=fork"],
        *["--master-addr=127.0.0.1", f"--master-port={port}"],
        *["--run-path", str(programs.SOURCES / "ddp.py")],
    ]


@contextlib.contextmanager
def started(load: Load, arena: Arena, folder: Path, rate: str) -> Iterator[Job]:
    """The job, past its first steps, and its crowd. All of them are left frozen."""
    command = _ddp() if load.job == "ddp" else _simulated(load, len(arena.cpus), folder, rate)
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryFile() as marks, tempfile.TemporaryFile() as log:
        arena.run_only(JOB)
        job = Job(arena.start(JOB, command, marks, log, env), marks, log)
        if not job.wait_for(_FIRST_STEPS, _START_PATIENCE):
            raise ScxError(f"the benchmark's job makes no steps:\n{last_lines(log)}")
        crowd = {NEIGHBOURS: ("neighbour", load.neighbours)}
        crowd[IMPOSTORS] = ("trainer_main", load.impostors)
        for group, (name, count) in crowd.items():
            if count:
                arena.run_only(group)
                _start_hogs(arena, group, [folder / "hogs", str(count * len(arena.cpus)), name])
        arena.run_only()
        yield job


def _start_hogs(arena: Arena, group: str, command: list[str | Path]) -> None:
    hogs = arena.start(group, command, subprocess.PIPE)
    if not (hogs.stdout and hogs.stdout.readline()):
        raise ScxError(f"cannot start {command[1]} hogs", "Use fewer CPUs, with --cpus.")
