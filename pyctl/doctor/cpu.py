"""Does the job have the CPUs that it tries to use?"""

from collections.abc import Mapping

from pyctl.doctor.activity import Activity
from pyctl.doctor.check import Check
from scx_policies.text import counted
from scx_policies.topology import format_cpu_list

THREADS, LIMIT = "job-threads", "job-cpu-limit"
_POOL_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_FEWER = "Lower OMP_NUM_THREADS (or torch.set_num_threads) and num_workers"


def check_pools(environ: Mapping[str, str], cpus: frozenset[int]) -> Check | None:
    """A thread pool that is larger than a rank's CPUs, whether or not it is at work now."""
    for variable in _POOL_VARIABLES:
        size = environ.get(variable, "").partition(",")[0].strip()
        if size.isascii() and size.isdigit() and len(size) < 10 and 0 < len(cpus) < int(size):
            message = f"{variable} asks for {size} compute threads on {_named(cpus)}"
            return Check(THREADS, "warn", message, f"Set {variable} to {len(cpus)} or less.")
    return None


def check_threads(activity: Activity) -> Check:
    """Ranks that share CPUs count together."""
    everywhere = frozenset[int]().union(*activity.runnable)
    for cpus in sorted({*activity.runnable, everywhere}, key=len):
        wanting = round(sum(n for allowed, n in activity.runnable.items() if allowed <= cpus))
        if wanting > len(cpus):
            message = f"{wanting} threads compute at once on {_named(cpus)}"
            return Check(THREADS, "warn", message, f"{_FEWER}, or give the job more CPUs.")
    busy = counted(round(sum(activity.runnable.values())), "busy thread")
    return Check(THREADS, "ok", f"{busy}, no more than the allowed CPUs")


def check_limit(activity: Activity) -> Check:
    if activity.limits is None:
        message = "cannot see the job's CPU limit: it is not in this cgroup v2 tree"
        return Check(LIMIT, "unknown", message, "Run this on the host, with cgroup v2.")
    if not activity.limits:
        return Check(LIMIT, "ok", "no CPU limit applies")
    use = min(activity.limits, key=lambda use: (not use.throttled, use.limit.cpus))
    name = f"the limit of {use.limit.cpus:g} CPUs on {use.limit.path}"
    if not use.throttled:
        return Check(LIMIT, "ok", f"{name} does not bind now ({use.used_cpus:.2f} used)")
    fix = f"Raise cpu.max there (limits.cpu in Kubernetes, --cpus in Docker). {_FEWER} to fit."
    return Check(LIMIT, "warn", f"{name} throttles the job ({use.used_cpus:.2f} used)", fix)


def _named(cpus: frozenset[int]) -> str:
    return f"{counted(len(cpus), 'allowed CPU')} ({format_cpu_list(cpus)})"
