"""Find the cgroups of Slurm jobs by where their processes are. Releases name them differently.

JOB / STEP / x      holds the step's slurmstepd
JOB / STEP / y / z  holds a task that it started
"""

import os
import re
from pathlib import Path, PurePosixPath

from pyctl.cgroups import PROC, cgroup_of
from pyctl.processes import ProcessTree, command_of, status_of

_DAEMON = "slurmstepd"


def job_cgroups(proc: Path = PROC) -> dict[int, str]:
    """By job id, for the jobs that have a task running."""
    processes = ProcessTree(proc).processes
    daemons = {pid: _job_of(pid, proc) for pid in processes if processes[pid].comm == _DAEMON}
    found = {}
    for task in processes.values():
        if job := daemons.get(task.parent):
            paths = cgroup_of(task.parent, proc), cgroup_of(task.pid, proc)
            if paths[0] and paths[1] and (cgroup := _around(paths[0], paths[1])):
                found[job] = cgroup
    return found


def _job_of(pid: int, proc: Path) -> int | None:
    """Anyone can take the daemon's name and title, but not its user and its program."""
    try:
        program = os.readlink(proc / f"{pid}/exe")
    except OSError:
        return None
    genuine = Path(program).name.startswith(_DAEMON)  # Debian's is slurmstepd-wlm
    if not genuine or status_of(pid, proc).get("Uid", "").split()[:1] != ["0"]:
        return None
    title = re.match(rf"{_DAEMON}: \[(\d+)\.", " ".join(command_of(pid, proc)))
    return int(title[1]) if title else None


def _around(daemon: str, task: str) -> str | None:
    """None unless both are in place: as it starts and ends, slurmstepd is outside the job."""
    step = PurePosixPath(daemon).parent
    in_place = task != daemon and step in list(PurePosixPath(task).parents)[:2]
    return str(step.parent) if in_place and step.parent.name else None
