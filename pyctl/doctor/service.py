"""Every check, in the order in which they are shown."""

import os

from pyctl.doctor.check import Check
from pyctl.doctor.host import check_gpus, check_scheduling
from pyctl.doctor.job import check_job
from pyctl.doctor.nccl import check_nccl
from pyctl.jobs import find_ranks
from pyctl.place.view import View


def diagnose(pid: int | None = None, gpu: str | None = None) -> list[Check]:
    """With `pid`, NCCL's settings are that job's and not the caller's."""
    of_job = check_nccl(View(os.environ)) if pid is None else check_job(find_ranks(pid), gpu)
    return [*check_scheduling(), check_gpus(), *of_job]
