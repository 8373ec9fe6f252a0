"""Start a command beside its GPU. It takes this process's place, so nothing stands between."""

import errno
import os
import shlex
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pyctl.processes import environment_of
from scx_policies.binding import GPU_VARIABLE, read_allowance
from scx_policies.errors import ScxError
from scx_policies.gpus import ROOT
from scx_policies.launchers import launcher_in
from scx_policies.placement import Placement, devices_by_rank, plan
from scx_policies.topology import format_cpu_list, read_nodes


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    gpu: str | None = None
    split: bool = False
    strict_memory: bool = False


class CannotRun(ScxError):
    exit_status = 126  # as in a shell


class NoSuchCommand(ScxError):
    exit_status = 127


def place(request: Request, root: Path = ROOT) -> Placement:
    launcher = launcher_in(request.command)
    split = request.split and not launcher
    placement = plan(request.gpu, os.environ, read_allowance(), split, root)
    if launcher and placement.cpus:
        nodes = {device.node for device in devices_by_rank(request.gpu, os.environ, root)}
        if len(nodes) > 1:
            return Placement(
                note=f"every rank that {launcher} starts would land on one node (let it start "
                "scxctl instead, as in `torchrun --no-python scxctl run -- python train.py`)"
            )
    return placement


def numactl_line(request: Request, placement: Placement, root: Path = ROOT) -> str:
    """The shell command that binds alike; the bare command if there is nothing to bind."""
    if not placement.cpus:
        return shlex.join(request.command)
    cpus = f"--physcpubind={format_cpu_list(placement.cpus)}"
    if (placement.node, frozenset(placement.cpus)) in read_nodes(root / "sys").items():
        cpus = f"--cpunodebind={placement.node}"
    memory = f"--{'membind' if request.strict_memory else 'preferred'}={placement.memory_node}"
    return shlex.join(["numactl", cpus, memory, "--", *request.command])


def execute(request: Request) -> NoReturn:
    program, *arguments = request.command
    environ = _environment(request)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        if not program:
            raise FileNotFoundError
        os.execvpe(program, [program, *arguments], environ)
    except (FileNotFoundError, NotADirectoryError):
        if shutil.which(program):
            cause = f"the interpreter that {program} names is missing"
            raise NoSuchCommand(cause, "Check its #! line, which must not end in CRLF.") from None
        raise NoSuchCommand(f"{program}: command not found", "Check its name and PATH.") from None
    except OSError as error:
        if error.errno == errno.ENOEXEC and (script := shutil.which(program)):  # it has no #! line
            os.execve("/bin/sh", ["sh", script, *arguments], environ)
        fix = "Make it executable, or name its interpreter: scxctl run -- python FILE"
        raise CannotRun(f"cannot run {program}: {error.strerror}", fix) from None


def _environment(request: Request) -> dict[str, str]:
    environ = {"NCCL_SET_THREAD_NAME": "1", **os.environ}
    if request.gpu is not None:
        environ[GPU_VARIABLE] = request.gpu
    # In the C locale, Python sets LC_CTYPE for itself as it starts.
    if at_start := environment_of(os.getpid()):
        environ.pop("LC_CTYPE", None)
        if "LC_CTYPE" in at_start:
            environ["LC_CTYPE"] = at_start["LC_CTYPE"]
    return environ
