"""scxctl run"""

import contextlib
import os
from typing import Any

import click

from pyctl.doctor.check import Check
from pyctl.doctor.nccl import check_nccl
from pyctl.output import json_option, plain, print_json
from pyctl.place import launch
from pyctl.place.view import View
from scx_policies import binding
from scx_policies.errors import ScxError
from scx_policies.launchers import local_rank
from scx_policies.placement import Placement
from scx_policies.text import printable
from scx_policies.topology import format_cpu_list


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--gpu",
    metavar="INDEX|UUID|ADDRESS",
    help="This rank's GPU or any PCI device, or a comma-separated list with one for each local "
    "rank. By default the local rank picks from CUDA_VISIBLE_DEVICES.",
)
@click.option("--split", is_flag=True, help="Divide a node's cores among the ranks on it.")
@click.option("--strict-memory", is_flag=True, help="Never take memory from another node.")
@click.option("--strict", is_flag=True, help="Refuse to start if the NCCL check finds anything.")
@click.option("--dry-run", is_flag=True, help="Print the plan and its numactl line; run nothing.")
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(strict: bool, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Run COMMAND with its CPUs and memory on its GPU's NUMA node.

    It also asks NCCL to name its threads, and checks NCCL's topology file first. It needs
    neither root nor sched_ext.

    \b
    Examples:
      torchrun --nproc-per-node 8 --no-python scxctl run -- python train.py
      srun scxctl run --split -- python train.py
      scxctl run --gpu 3 --dry-run -- python train.py
    """
    if as_json and not dry_run:
        raise click.UsageError("--json needs --dry-run: standard output belongs to the command")
    request = launch.Request(**options)
    placement = launch.place(request)
    problems = [check for check in check_nccl(View(os.environ)) if check.level in ("warn", "fail")]
    rank = local_rank(os.environ)
    if as_json:
        numactl = launch.numactl_line(request, placement)
        print_json({**plain(placement), "numactl": numactl, "checks": problems})
    if problems and strict:
        raise _refusal(problems)
    if as_json:
        return
    for problem in problems if rank.speaks_for_job else ():
        _say(f"warning: {problem.message}")
        _say(f"fix: {problem.fix}")
    if dry_run:
        _print_plan(request, placement)
        return
    if remark := binding.remark(binding.apply(placement, request.strict_memory), rank):
        _say(f"scxctl: {remark}")
    launch.execute(request)


def _refusal(problems: list[Check]) -> ScxError:
    causes = "\n".join(printable(problem.message) for problem in problems)
    return ScxError(causes, " ".join([*(problem.fix for problem in problems), "Or drop --strict."]))


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # a full or closed log must not keep the job from starting
        click.echo(printable(line), err=True)


def _print_plan(request: launch.Request, placement: Placement) -> None:
    node = "an unknown node" if placement.node is None else f"node {placement.node}"
    lines = [f"GPU     {placement.gpu}, on {node}"] if placement.gpu else []
    if placement.cpus:
        policy = "only" if request.strict_memory else "preferred"
        lines.append(f"CPUs    {format_cpu_list(placement.cpus)}")
        lines.append(f"memory  node {placement.memory_node} {policy}")
    else:
        lines.append(f"unbound: {placement.note}")
    click.echo("\n".join(map(printable, [*lines, launch.numactl_line(request, placement)])))
