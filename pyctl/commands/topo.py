"""scxctl topo"""

import os
import sys
from collections.abc import Iterator

import click

from pyctl.nccl.verdict import EFFECTS, Verdict, judge_file
from pyctl.output import json_option, print_json
from pyctl.place.layout import Node, read_layout
from scx_policies.text import counted, printable
from scx_policies.topology import format_cpu_list


@click.command("topo")
@click.option(
    "--check",
    "path",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Judge an NCCL topology file as NCCL would. Exits 1 if NCCL would ignore or reject it.",
)
@json_option
def command(path: str | None, as_json: bool) -> None:
    """Draw the host's NUMA nodes with their cores, GPUs and NICs.

    \b
    Examples:
      scxctl topo
      scxctl topo --check "$NCCL_TOPO_FILE"
    """
    if path is not None:
        verdict = judge_file(path)
        (_print_verdict_json if as_json else _print_verdict)(path, verdict)
        sys.exit(verdict.outcome != "read")
    nodes = read_layout(os.environ)
    if as_json:
        print_json({"nodes": nodes})
    else:
        click.echo(draw(nodes))


def draw(nodes: list[Node]) -> str:
    tee, corner = ("├─", "└─") if sys.stdout.encoding.lower() == "utf-8" else ("|-", "`-")
    lines = []
    for node in nodes:
        title = "node unknown" if node.id is None else f"node {node.id}"
        if node.memory_bytes is not None:
            title += f"  {node.memory_bytes / 2**30:.1f} GiB"
        *others, last = _branches(node)
        lines += [title, *(f"{tee} {branch}" for branch in others), f"{corner} {last}"]
    return "\n".join(printable(line.rstrip()) for line in lines)


def _branches(node: Node) -> Iterator[str]:
    if not node.caches and node.id is not None:
        yield "no CPUs"
    for cores in node.caches:
        cpus = format_cpu_list(cpu for core in cores for cpu in core)
        yield f"{counted(len(cores), 'core')}  CPUs {cpus}"
    for gpu in node.gpus:
        index = "-" if gpu.index is None else gpu.index
        yield f"GPU {index}  {gpu.address}  {gpu.name}  {gpu.uuid or ''}"
    for nic in node.nics:
        yield f"NIC    {nic.address}  {' '.join(nic.interfaces)}"
    for address in node.displays:
        yield f"other  {address}  a display adapter, not a GPU"


def _print_verdict(path: str, verdict: Verdict) -> None:
    lines = [f"{path}: {EFFECTS[verdict.outcome]}"]
    if verdict.outcome == "read":
        lines[0] += f": {verdict.contents}"
    for label, problems in (("error", verdict.problems), ("warning", verdict.warnings)):
        for problem in problems:
            lines += [f"{label}: {problem}", f"fix: {problem.fix}"]
    click.echo("\n".join(map(printable, lines)))


def _print_verdict_json(path: str, verdict: Verdict) -> None:
    print_json(
        {
            "file": printable(path),
            "outcome": verdict.outcome,
            "effect": EFFECTS[verdict.outcome],
            "gpus": verdict.count("gpu"),
            "nics": verdict.count("nic"),
            "unstated": verdict.count("unstated"),
            "problems": verdict.problems,
            "warnings": verdict.warnings,
        }
    )
