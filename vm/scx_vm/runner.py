"""Run one command in a fresh guest."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from scx_vm import host, qemu
from scx_vm.errors import EmulatorFault
from scx_vm.guest import CHUNK, Guest
from scx_vm.image import Kernel
from scx_vm.kernels import find_kernel
from scx_vm.shape import Shape

ATTEMPTS = 4  # of a run that parallel emulation itself crashes


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: bytes
    stderr: bytes
    console: str
    release: str
    accelerator: str


class _Input:
    """Feeds a guest from bytes or a descriptor, and after a retry feeds the next one."""

    def __init__(self, source: bytes | int) -> None:
        self._source = source
        self._guest: Guest | None = None
        self._ended = False
        self.repeatable = True

    def attach(self, guest: Guest) -> None:
        first, self._guest = self._guest is None, guest
        if isinstance(self._source, bytes) or self._ended:
            threading.Thread(target=self._send_all, args=[guest], daemon=True).start()
        elif first:
            threading.Thread(target=self._relay, daemon=True).start()

    def _send_all(self, guest: Guest) -> None:
        if self._source and isinstance(self._source, bytes):
            guest.write(self._source)
        guest.write(b"")

    def _relay(self) -> None:
        assert self._guest and isinstance(self._source, int)
        while not self._ended:
            try:
                data = os.read(self._source, CHUNK)
            except OSError:
                data = b""
            self._ended = not data
            self.repeatable &= not data
            self._guest.write(data)


def run(
    command: Sequence[str | Path],
    kernel: Kernel | str | Path | None = None,
    shape: Shape | None = None,
    *,
    stdin: bytes | int = b"",
    stdout: BinaryIO | None = None,
    stderr: BinaryIO | None = None,
    console: BinaryIO | None = None,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    output: Path | None = None,
    mirror: str | None = None,
    terminal: bool = False,
    gdb_port: int | None = None,
) -> Result:
    """Run `command` as root on the host's files. Raises GuestLost on a crash or a time-out.

    `stdin` is data or a file descriptor. A stream with no file given is kept in the result.
    Only `output` is writable for the host to see. A run that hits an EmulatorFault starts
    again, unless it has already read from a descriptor or written to `stdout`.
    """
    qemu.program()  # fail before a long download
    shape = shape or Shape()
    kernel = kernel if isinstance(kernel, Kernel) else find_kernel(kernel, mirror)
    files = {"stdout": stdout, "stderr": stderr, "console": console}
    source = _Input(stdin)
    attempt = 1
    while True:
        kept = {name: bytearray() for name in files}
        printed = False
        with Guest(
            command, kernel, shape,
            env=env, cwd=cwd, output=output, mirror=mirror, terminal=terminal, gdb_port=gdb_port,
        ) as guest:  # fmt: skip
            source.attach(guest)
            try:
                for name, data in guest.read(timeout):
                    if file := files[name]:
                        _write_all(file, data)
                        printed |= name == "stdout"
                    elif name != "console":
                        kept[name] += data
            except EmulatorFault as fault:
                if printed or not source.repeatable or attempt == ATTEMPTS:
                    raise
                host.progress(f"Starting again: {fault.what}")
                attempt += 1
                continue
            assert guest.status is not None
            return Result(
                guest.status,
                bytes(kept["stdout"]),
                bytes(kept["stderr"]),
                guest.console,
                kernel.release,
                qemu.accelerator(shape),
            )


def _write_all(file: BinaryIO, data: bytes) -> None:
    while data:  # an unbuffered file may take only a part
        data = data[file.write(data) or 0 :]
    file.flush()
