"""The environment and the files as a process sees them: in its container, and as its user."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pyctl.processes import environment_of
from scx_policies.topology import names_in, read_status

_MOST_LINKS = 40  # the kernel's limit
_CAP_DAC_OVERRIDE = 1 << 1


class NotAFile(OSError):
    """A pipe or a device. To read it could block, or take the job's data."""


@dataclass(frozen=True)
class View:
    """With no `pid` or `root`, the view of a command that we would start."""

    environ: Mapping[str, str]
    pid: int | None = None
    root: Path = Path("/")
    cwd: str = "."
    started_with: Mapping[str, str] | None = None  # given only if `environ` is the live one

    def read(self, path: str, limit: int) -> bytes:
        """Up to `limit` bytes. Raises the OSError that the process would meet."""
        with open(self.open(path), "rb") as file:
            return file.read(limit)

    def can_read(self, path: str) -> bool:
        try:
            os.close(self.open(path))
        except OSError:
            return False
        return True

    def open(self, path: str) -> int:
        """A descriptor for reading, which the caller closes."""
        if self.pid and (own := re.fullmatch("/(?:proc/self|dev)/fd/([0-9]+)", path)):
            return _open_regular(f"/proc/{self.pid}/fd/{own[1]}")
        if self.root == Path("/") or not path:
            return _open_regular(path)
        root = os.open(self.root, os.O_PATH)
        try:
            with _as_user_of(self.pid):
                return _open_regular(_resolve(os.path.join(self.cwd, path), root), root)
        finally:
            os.close(root)

    def open_files(self) -> dict[str, str]:
        """What the process has open: each target, with a path that leads to it."""
        files = {}
        for number in names_in(Path(f"/proc/{self.pid}/fd")) if self.pid else ():
            with contextlib.suppress(OSError):
                files[os.readlink(f"/proc/{self.pid}/fd/{number}")] = f"/proc/self/fd/{number}"
        return files


def view_of(pid: int, live_environ: Mapping[str, str] | None) -> View:
    """Raises PermissionError for another user's process, unless we are root."""
    proc = Path(f"/proc/{pid}")
    cwd = os.path.relpath(os.readlink(proc / "cwd"), os.readlink(proc / "root"))
    if live_environ is None:
        return View(environment_of(pid), pid, proc / "root", cwd)
    return View(live_environ, pid, proc / "root", cwd, environment_of(pid))


def _open_regular(path: str, folder: int | None = None) -> int:
    status = os.stat(path, dir_fd=folder)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode) and status.st_rdev != os.stat(os.devnull).st_rdev:
        raise NotAFile(errno.EINVAL, "it is a pipe or a device")
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder)


def _resolve(path: str, root: int) -> str:
    """`path` without links. The kernel would follow an absolute one out of the container."""
    done: list[str] = ["."]
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        part = pending.pop()
        if part == "..":
            done = done[:-1] or ["."]
        elif part not in ("", "."):
            here = "/".join([*done, part])
            if not stat.S_ISLNK(os.lstat(here, dir_fd=root).st_mode):
                done.append(part)
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(here, dir_fd=root)
            done = ["."] if target.startswith("/") else done
            pending += target.split("/")[::-1]
    return "/".join(done)


@contextlib.contextmanager
def _as_user_of(pid: int | None) -> Iterator[None]:
    """Root reads files that the job cannot and, on NFS, fails on some that it can."""
    status = read_status(pid) if pid and os.geteuid() == 0 else {}
    with contextlib.ExitStack() as undo:
        if status and not int(status["CapEff"], 16) & _CAP_DAC_OVERRIDE:
            groups, gid = os.getgroups(), os.getegid()
            with contextlib.suppress(OSError):  # root in a container may not change its user
                os.setgroups([int(group) for group in status["Groups"].split()])
                undo.callback(os.setgroups, groups)
                os.setegid(int(status["Gid"].split()[-1]))
                undo.callback(os.setegid, gid)
                os.seteuid(int(status["Uid"].split()[-1]))
                undo.callback(os.seteuid, 0)
        yield
