"""A plan run on several kernels, saved with all that is needed to repeat it."""

import hashlib
import importlib.metadata
import json
import os
import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import scx_vm
from pyctl import compiler
from pyctl.bench import programs
from pyctl.bench.guest import Guest, run_in_guest
from pyctl.bench.plan import COMMAND, Plan
from pyctl.bench.records import restore
from pyctl.bench.results import FORMAT, Report
from pyctl.bench.sources import Source, read_sources
from pyctl.output import plain
from scx_policies.errors import UsageError
from scx_vm import host, qemu

LARGEST_FILE = 128 << 20


@dataclass(frozen=True)
class KernelRun:
    asked_for: str  # the value of --kernel; empty for the default one
    image_sha256: str
    report: Report


@dataclass(frozen=True)
class Experiment:
    format: int
    started: str
    plan: Plan
    guest: Guest
    tools: dict[str, str]  # the version or digest of all else that can move a figure
    runs: list[KernelRun]
    sources: dict[str, Source]

    @property
    def failed(self) -> bool:
        return any(run.report.failed for run in self.runs)


def run(
    plan: Plan,
    kernels: list[str],
    guest: Guest,
    mirror: str | None = None,
    sources: dict[str, Source] | None = None,
) -> Experiment:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    sources = read_sources(plan) if sources is None else sources
    tools = _tools(plan)
    found = {name: scx_vm.find_kernel(name or None, mirror) for name in kernels}
    runs = []
    for name, kernel in found.items():
        host.progress(f"Booting {kernel.release}")
        report = run_in_guest(plan, sources, kernel, guest, mirror)
        runs.append(KernelRun(name, _digest(kernel.image), report))
    return Experiment(FORMAT, started, plan, guest, tools, runs, sources)


def repeat(saved: Experiment, as_saved: bool, mirror: str | None = None) -> Experiment:
    """With today's files and kernels of the same names, or else with the saved ones."""
    names = [each.asked_for for each in saved.runs]
    if not as_saved:
        return run(saved.plan, names, saved.guest, mirror)
    exact = [
        name if name and Path(name).exists() else each.report.machine.kernel
        for name, each in zip(names, saved.runs, strict=True)
    ]
    again = run(saved.plan, exact, saved.guest, mirror, saved.sources)
    name_of = dict(zip(exact, names, strict=True))
    runs = [replace(each, asked_for=name_of[each.asked_for]) for each in again.runs]
    return replace(again, runs=runs)


def _tools(plan: Plan) -> dict[str, str]:
    tools = {
        "scxctl": importlib.metadata.version("scx-policies"),
        "workloads": programs.source_digest(),
        "qemu": host.output_of(qemu.program(), "--version").partition("\n")[0],
        "architecture": platform.machine(),
        "python": platform.python_version(),
    }
    if (engine := compiler.OBJECTS / "sched.bpf.o").exists():
        tools["engine"] = _digest(engine)
    if plan.needs_torch:
        plan.require_torch_if_needed()
        tools["torch"] = importlib.metadata.version("torch")
    return tools


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_writable(path: Path) -> None:
    """Fail before the run rather than after it."""
    if path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise UsageError(f"cannot write {path}", "Name a file in a folder that you can write to.")


def save(experiment: Experiment, path: Path) -> None:
    path.write_text(json.dumps(plain(experiment), indent=1) + "\n")


def read(path: Path) -> Experiment:
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise ValueError(f"it is larger than {LARGEST_FILE >> 20} MiB")
        return _checked(json.loads(text), path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise UsageError(
            f"{path} is not a saved experiment: {cause}",
            "Make one with `scxctl experiment run -o FILE`.",
        ) from None


def _checked(data: object, path: Path) -> Experiment:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, and this scxctl reads up to {FORMAT}",
            "Upgrade scx-policies.",
        )
    saved = restore(Experiment, data)
    if not saved.runs:
        raise ValueError("runs is empty")
    for arm in saved.plan.schedulers:
        source = saved.sources.get(arm)
        if not arm.startswith(COMMAND) and not (source and (source.policy or source.image)):
            raise ValueError(f"sources.{arm} is missing")
    for result in (result for each in saved.runs for result in each.report.results):
        if not result.failure and (not result.rounds or result.steps_per_s is None):
            raise ValueError(f"{result.arm} has no figures for {result.scenario}")
    return saved
