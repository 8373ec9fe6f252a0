"""Confine a policy to the Slurm jobs that opted in.

The hook keeps one file for each such job. `sync` derives the scheduler's state from all of them,
under the host's lock, so the order in which overlapping jobs start and end does not matter.
"""

import contextlib
import json
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from pyctl import sched
from pyctl.bpf import host
from pyctl.cgroups import require_tree
from pyctl.deploy import files
from pyctl.deploy.slurm_cgroups import job_cgroups
from scx_policies.errors import ScxError
from scx_policies.policy import builtin_names, load_policy
from scx_policies.topology import numbered_in

OPT_IN = "scx-boost"
HOOK = Path("/etc/slurm/scxctl-hook")
JOBS = host.RUN / "slurm"
# No such cgroup exists. In the confinement, it tells our loads from an operator's.
SIGNATURE = "/scxctl-slurm"
_FORMAT = 1
_PATIENCE_S = 1800  # other prologs may run before the job does
_FIRST_POLL_S, _LAST_POLL_S = 0.2, 5.0


@dataclass(frozen=True)
class Boosted:
    policy: str | None
    jobs: dict[int, str]  # each one's cgroup
    warnings: list[str] = field(default_factory=list)


def install(policy: str, hook: Path) -> list[str]:
    """Write the hook, and return the lines that slurm.conf needs."""
    load_policy(policy)
    hook, libraries = hook.absolute(), files.library_path()
    text = files.template(
        "slurm-hook.sh",
        ENVIRONMENT=shlex.quote(f"LD_LIBRARY_PATH={libraries}") if libraries else "",
        SCXCTL=shlex.join(files.SCXCTL),
        POLICY=shlex.quote(policy if policy in builtin_names() else str(Path(policy).absolute())),
        JOBS=shlex.quote(str(JOBS)),
        WORD=OPT_IN,
    )
    files.put(hook, text, 0o755)
    return [f"Prolog={hook}", f"Epilog={hook}", "PrologFlags=Contain"]


def wait_for(job: int) -> None:
    """Return once the job has a cgroup, or has ended. Slurm makes it only after the prolog."""
    deadline, pause = time.monotonic() + _PATIENCE_S, _FIRST_POLL_S
    while (JOBS / str(job)).exists() and job not in job_cgroups():
        if time.monotonic() > deadline:
            (JOBS / str(job)).unlink(missing_ok=True)
            raise ScxError(
                f"job {job} is not boosted: none of its tasks appeared in a cgroup of its own",
                "Set ProctrackType=proctrack/cgroup and PrologFlags=Contain, with cgroup v2.",
            )
        time.sleep(pause)
        pause = min(pause * 1.5, _LAST_POLL_S)


def sync(policy: str) -> Boosted:
    """Boost exactly the noted jobs. With none, return to the default scheduler."""
    host.require_scheduling()
    with sched.lock():
        jobs, status = _noted_jobs(), sched.status(details=False)
        ours = status.state in ("running", "ejected") and SIGNATURE in status.cgroups
        if not jobs:
            if ours:
                sched.unload()
            ejected = ours and status.state == "ejected"
            return Boosted(None, {}, [f"it had been ejected: {status.reason}"] if ejected else [])
        if status.state == "running" and not ours:
            raise ScxError(
                f"{status.policy} was loaded by hand or by the service, and stays as it is",
                "Unload it to let Slurm choose the jobs.",
            )
        change = sched.load(load_policy(policy), cgroups=[SIGNATURE, *jobs.values()])
        return Boosted(change.policy, jobs, change.warnings)


def _noted_jobs() -> dict[int, str]:
    running, tree, jobs = job_cgroups(), require_tree(), {}
    for job in numbered_in(JOBS):
        note = JOBS / str(job)
        # The epilog may remove a note at any moment, and it must not come back.
        with contextlib.suppress(FileNotFoundError), note.open("r+") as file:
            if job in running:
                file.write(json.dumps({"format": _FORMAT, "cgroup": running[job]}))
                file.truncate()
                jobs[job] = running[job]
            elif cgroup := _cgroup_in(file.read()):
                if tree.directory(cgroup).is_dir():
                    jobs[job] = cgroup
                else:
                    note.unlink()  # its epilog never ran
    return jobs


def _cgroup_in(note: str) -> str | None:
    """The prolog leaves a note empty."""
    try:
        return str(json.loads(note)["cgroup"])
    except (ValueError, TypeError, KeyError):
        return None
