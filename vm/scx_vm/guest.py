"""One running guest: a QEMU process and the streams of the command inside it."""

import contextlib
import os
import select
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from scx_policies.errors import ScxError, UsageError
from scx_vm import host, initramfs, qemu
from scx_vm.errors import EmulatorFault, GuestLost, GuestTimeout
from scx_vm.image import Kernel
from scx_vm.shape import Shape

CHUNK = 65536
_CONSOLE_LIMIT = 1 << 20
_STATUS_DIGITS = 3
_BOOT_SECONDS = 900  # ends a kernel that hangs early, when the caller set no limit


class MarkedStream:
    """Bytes that end with a marker and an exit status."""

    def __init__(self, marker: bytes) -> None:
        self._marker = marker
        self._held = b""
        self.status: int | None = None

    def feed(self, data: bytes) -> bytes:
        """Return what is certainly the command's own output."""
        data = self._held + data
        end = data.find(self._marker)
        if end < 0:
            starts = range(max(0, len(data) - len(self._marker)), len(data) + 1)
            end = next(start for start in starts if self._marker.startswith(data[start:]))
        self._held = data[end:]
        if len(self._held) >= len(self._marker) + _STATUS_DIGITS:
            self.status = int(self._held[len(self._marker) :][:_STATUS_DIGITS])
        return data[:end]


def _receive(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, CHUNK)
    except ConnectionResetError:  # QEMU ended with input unread
        return b""


class Guest:
    """Boots at once. Leaving the `with` block, or the death of this thread, ends QEMU."""

    def __init__(
        self,
        command: Sequence[str | Path],
        kernel: Kernel,
        shape: Shape,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        output: Path | None = None,
        mirror: str | None = None,
        terminal: bool = False,
        gdb_port: int | None = None,
    ) -> None:
        if not command:
            raise UsageError("there is no command to run")
        marker = b"\xff" + os.urandom(16)
        job = initramfs.Job(
            command=[str(word) for word in command],
            environment=os.environ if env is None else env,
            workdir=(cwd or Path.cwd()).resolve(),
            output=output.resolve() if output else None,
            systemd=shape.systemd,
            terminal=terminal,
            end_marker=marker,
        )
        options = qemu.share("host", Path("/"), writable=False)
        if job.output:
            job.output.mkdir(parents=True, exist_ok=True)
            options += qemu.share("output", job.output, writable=True)
        if terminal:
            options += qemu.terminal()
        if gdb_port:
            options += qemu.debugger(gdb_port)
        self._shape = shape
        self._boot_limit = None if gdb_port else _BOOT_SECONDS
        self._console = bytearray()
        self._outputs = {name: MarkedStream(marker) for name in ("stdout", "stderr")}
        self._start(kernel, initramfs.build(kernel, job, mirror), options, terminal)

    def _start(self, kernel: Kernel, archive: bytes, options: list[str], terminal: bool) -> None:
        # Nothing here has a name on disk, so even `kill -9` leaves nothing behind.
        with contextlib.ExitStack() as handed_over:
            initrd = handed_over.enter_context(open(os.memfd_create("initramfs"), "wb"))
            initrd.write(archive)
            initrd.flush()
            command = [host.require("setpriv", "util-linux"), "--pdeathsig", "KILL", qemu.program()]
            command += qemu.machine(self._shape, kernel.image, f"/proc/self/fd/{initrd.fileno()}")
            descriptors = [initrd.fileno()]
            self._sockets: dict[str, socket.socket] = {}
            for name in ("console", "stdin", "stdout", "stderr"):
                self._sockets[name], theirs = socket.socketpair()
                descriptors.append(handed_over.enter_context(theirs).fileno())
                command += qemu.stream(name, theirs.fileno())
            self._complaints = open(os.memfd_create("qemu-stderr"), "w+")  # noqa: SIM115
            self._qemu = subprocess.Popen(
                command + options,
                stdin=None if terminal else subprocess.DEVNULL,
                stdout=None if terminal else subprocess.DEVNULL,
                stderr=self._complaints,
                pass_fds=descriptors,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._complaints.close()
        for each in self._sockets.values():
            each.close()

    def stop(self) -> None:
        self._qemu.terminate()  # lets QEMU restore the terminal
        try:
            self._qemu.wait(2)
        except subprocess.TimeoutExpired:
            self._qemu.kill()
            self._qemu.wait()

    @property
    def console(self) -> str:
        return self._console.decode(errors="replace").replace("\r", "")

    @property
    def status(self) -> int | None:
        """The command's exit status, once all of its output has been read."""
        statuses = [stream.status for stream in self._outputs.values()]
        return None if None in statuses else statuses[0]

    def write(self, data: bytes) -> None:
        """Send to the command's standard input; empty data closes it. May block."""
        with contextlib.suppress(OSError):  # `read` reports a guest that is gone
            for start in range(0, len(data) or 1, CHUNK):
                chunk = data[start : start + CHUNK]
                self._sockets["stdin"].sendall(b"%d\n%s" % (len(chunk), chunk))

    def read(self, timeout: float | None = None) -> Iterator[tuple[str, bytes]]:
        """Yield ("stdout" or "stderr" or "console", data) until the command has ended."""
        started = time.monotonic()
        names = {self._sockets[name].fileno(): name for name in self._sockets}
        poller = select.poll()
        for descriptor in names:
            poller.register(descriptor, select.POLLIN)
        while self.status is None:
            if not names:
                raise self._loss()
            limit = timeout or self._boot_limit
            left = None if limit is None else limit - (time.monotonic() - started)
            if left is not None and left <= 0:
                what = f"the guest timed out after {limit:g} s"
                raise GuestTimeout(what, self.console, "Allow more time, or look for a hang.")
            for descriptor, _ in poller.poll(None if left is None else min(left, 3600) * 1000):
                name, data = names[descriptor], _receive(descriptor)
                if not data:
                    poller.unregister(descriptor)
                    del names[descriptor]
                elif name == "stdin":  # the guest's greeting
                    self._boot_limit = None
                elif name == "console":
                    self._console += data
                    del self._console[:-_CONSOLE_LIMIT]
                    yield name, data
                elif data := self._outputs[name].feed(data):
                    yield name, data

    def _loss(self) -> ScxError:
        status, console = self._qemu.wait(), self.console
        if status > 0:
            self._complaints.seek(0)
            return ScxError(f"QEMU failed: {self._complaints.read().strip()}")
        if status < 0:
            return GuestLost(f"QEMU was killed by signal {-status}", console)
        if "int3: " in console and qemu.accelerator(self._shape) == "parallel":
            what = "the guest crashed with `Oops: int3`, a fault of QEMU's parallel emulation"
            return EmulatorFault(what, console, "Run it again, or without --parallel.")
        _, panicked, reason = console.partition("Kernel panic - not syncing: ")
        if panicked:
            return GuestLost(f"the guest crashed ({reason.partition(chr(10))[0]})", console)
        return GuestLost("the guest stopped before its command ended", console)
