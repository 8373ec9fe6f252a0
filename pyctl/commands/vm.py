"""scxctl vm: run commands on a sched_ext kernel in QEMU."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import scx_vm
from pyctl.commands.params import DURATION
from pyctl.output import json_option, print_json, print_table
from scx_policies.errors import UsageError
from scx_vm import build, qemu, store


def _mebibytes(ctx: click.Context, param: click.Parameter, value: str) -> int:
    found = re.fullmatch(r"(\d{1,7}) *(?:([MG])(?:I?B)?)?", value.strip().upper())
    if not found:
        raise click.BadParameter(f"{value!r} is not a size; try 512M or 4G")
    return int(found[1]) * (1024 if found[2] == "G" else 1)


def _number(name: str, default: int, text: str) -> Any:
    return click.option(name, default=default, metavar="N", show_default=bool(default), help=text)


_mirror_option = click.option("--mirror", metavar="URL", help="Debian mirror [default: apt's].")
_GUEST_OPTIONS = [
    click.option("--kernel", help="A series such as 6.18, an image, a .deb or a build tree."),
    _mirror_option,
    click.option("--cpus", type=int, metavar="N", help="CPUs [default: 2; with --icount, 1]."),
    _number("--smt", 1, "Threads per core."),
    _number("--nodes", 1, "NUMA nodes with CPUs, each with its own last-level cache."),
    _number("--cpuless-nodes", 0, "Further nodes that hold only memory."),
    _number("--possible-cpus", 0, "CPUs, counting those that start offline."),
    click.option("--gpu", "gpus", type=int, multiple=True, metavar="NODE",
                 help="Add a PCI device on NODE, as a stand-in for a GPU. May repeat."),
    click.option("--memory", default="2G", show_default=True, metavar="SIZE", callback=_mebibytes,
                 help="Memory, such as 512M or 4G."),
    click.option("--icount", is_flag=True, help="Count one instruction as 1 ns: figures repeat."),
    click.option("--parallel", is_flag=True, help="Emulate each vCPU on its own host thread."),
    click.option("--systemd", is_flag=True, help="Run systemd as process 1."),
    click.option("--append", default="", metavar="TEXT", help="More kernel boot arguments."),
    click.option("--output", type=click.Path(file_okay=False, path_type=Path),
                 help="A host folder that the guest may write to, at the same path."),
    click.option("--console", type=click.File("wb", lazy=False),
                 help="Save the kernel's console in this file."),
    click.option("--timeout", type=DURATION, help="Stop the guest after this long."),
    click.option("--gdb", is_flag=True, help="Wait for a debugger before booting."),
    click.option("--gdb-port", type=click.IntRange(1, 65535), default=1234, metavar="PORT",
                 show_default=True, help="Where --gdb listens, on 127.0.0.1."),
]  # fmt: skip


def _guest_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_GUEST_OPTIONS):
        function = option(function)
    return function


def _boot(words: list[str], gdb: bool, gdb_port: int, **options: Any) -> None:
    if options["cpus"] is None:
        options["cpus"] = max(1 if options["icount"] else 2, options["smt"] * options["nodes"])
    shape = scx_vm.Shape(**{f.name: options.pop(f.name) for f in dataclasses.fields(scx_vm.Shape)})
    qemu.program()
    kernel = scx_vm.find_kernel(options.pop("kernel"), options["mirror"])
    if gdb:
        symbols = f" {kernel.symbols}" if kernel.symbols else ""
        click.echo(f"Waiting for: gdb{symbols} -ex 'target remote 127.0.0.1:{gdb_port}'", err=True)
    result = scx_vm.run(
        words,
        kernel,
        shape,
        stdout=sys.stdout.buffer,
        stderr=sys.stderr.buffer,
        gdb_port=gdb_port if gdb else None,
        **options,
    )
    sys.exit(result.returncode)


def _readable_stdin() -> bytes | int:
    """A background job that reads its terminal is stopped, so it gets no input."""
    try:
        return b"" if sys.stdin is None or os.tcgetpgrp(0) != os.getpgrp() else 0
    except OSError:
        return 0


@click.group()
def command() -> None:
    """Boot this host's own files on a sched_ext kernel in QEMU.

    \b
    Example:
      scxctl vm run -- sh -c 'scxctl load trainer-boost && scxctl status'
    """


@command.command(context_settings={"allow_interspersed_args": False})
@_guest_options
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def run(words: tuple[str, ...], **options: Any) -> None:
    """Run a command as root in a guest, and pass on its output and exit status.

    The guest sees the host's files. What it writes is lost when it ends, except under --output.

    \b
    Example:
      scxctl vm run --kernel 7.3 --cpus 4 --nodes 2 -- lscpu
    """
    _boot(list(words), stdin=_readable_stdin(), **options)


@command.command()
@_guest_options
def shell(**options: Any) -> None:
    """Open a root shell in a guest. Leaving the shell ends the guest.

    \b
    Example:
      scxctl vm shell --kernel 6.18 --output results
    """
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError("a shell needs a terminal", "In a script, use `scxctl vm run -- COMMAND`.")
    _boot([os.environ.get("SHELL") or "/bin/sh"], terminal=True, **options)


@command.command()
@click.option("--fetch", multiple=True, metavar="SERIES", help="Download it, unless cached.")
@click.option("--remove", multiple=True, metavar="NAME", help="Remove this kernel or series.")
@click.option("--prune", is_flag=True, help="Remove older point releases and unpacked .debs.")
@_mirror_option
@json_option
def kernels(
    fetch: tuple[str, ...], remove: tuple[str, ...], prune: bool, mirror: str | None, as_json: bool
) -> None:
    """List the cached kernels, or change the cache.

    \b
    Example:
      scxctl vm kernels --fetch 7.3 --prune
    """
    removed = store.remove(list(remove)) if remove else []
    for series in fetch:
        scx_vm.find_kernel(series, mirror)
    if prune:
        removed += store.remove(store.superseded())
    cached = store.cached_kernels()
    if as_json:
        print_json({"kernels": cached, "removed": removed})
        return
    for name in removed:
        click.echo(f"Removed {name}")
    print_table(
        ["KERNEL", "SCHED_EXT", ">SIZE"],
        [[k.name, "yes" if k.sched_ext else "no", f"{k.size_bytes >> 20} MiB"] for k in cached],
    )


@command.command("build")
@click.argument("source", type=click.Path(file_okay=False, path_type=Path))
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path),
              help="Where the objects go [default: SOURCE/scx-vm-build].")  # fmt: skip
@click.option("--config", "fragments", multiple=True,
              type=click.Path(exists=True, dir_okay=False, path_type=Path),
              help="A fragment to apply after ours. May repeat.")  # fmt: skip
@click.option("-j", "--jobs", type=click.IntRange(1), help="Compilers at once [default: CPUs].")
@_mirror_option
def build_kernel(source: Path, mirror: str | None, **options: Any) -> None:
    """Build a small sched_ext kernel, and cache it.

    SOURCE is a source tree, or a series whose source Debian has.

    \b
    Example:
      scxctl vm build ~/linux --config lockdep.config
      scxctl vm build 6.12
    """
    with build.source_tree(source, mirror) as tree:
        kernel = build.build(tree, **options)
    click.echo(f"Built {kernel.release}. Boot it: scxctl vm shell --kernel {kernel.release}")
