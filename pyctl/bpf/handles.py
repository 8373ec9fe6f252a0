"""Programs and links: kernel objects that live while a descriptor or a pin refers to them."""

import ctypes
import errno
import os
import struct
from ctypes import c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, Self

from pyctl.bpf.btf import Btf
from pyctl.bpf.libbpf import checked, lib, options

_RUN_ON_CPU = 1  # BPF_F_TEST_RUN_ON_CPU
_TRACE_ITER = 28  # enum bpf_attach_type
_PARENTS_FIRST = 2  # enum bpf_cgroup_iter_order


class _RunOptions(ctypes.Structure):
    _fields_ = (
        ("sz", c_size_t),
        ("data", c_void_p * 2),
        ("data_sizes", c_uint32 * 2),
        ("ctx_in", c_void_p),
        ("ctx_out", c_void_p),
        ("ctx_size_in", c_uint32),
        ("ctx_size_out", c_uint32),
        ("retval", ctypes.c_int32),
        ("repeat_and_duration", c_uint32 * 2),
        ("flags", c_uint32),
        ("cpu", c_uint32),
    )


class _LinkOptions(ctypes.Structure):
    _fields_ = (
        ("sz", c_size_t),
        ("flags", c_uint32),
        ("iter_info", ctypes.c_char_p),
        ("iter_info_len", c_uint32),
    )


class Handle:
    """Owns one descriptor."""

    def __init__(self, fd: int, btf: Btf | None = None) -> None:
        self.fd = fd
        self._btf = btf

    @classmethod
    def open_pin(cls, path: Path, btf: Btf | None = None) -> Self:
        """With `btf`, which must be the pinned object's own, CAP_SYS_ADMIN is not needed."""
        fd = lib().bpf_obj_get(os.fsencode(path))
        if fd == -errno.ENOENT:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return cls(checked(fd, f"open {path}"), btf)

    @property
    def id(self) -> int:
        return int(self._info("4xI")[0])

    def pin(self, path: Path) -> None:
        checked(lib().bpf_obj_pin(self.fd, os.fsencode(path)), f"pin {path}")

    def close(self) -> None:
        if self.fd >= 0:
            self._release()
            self.fd = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _release(self) -> None:
        os.close(self.fd)

    def _info(self, layout: str) -> tuple[Any, ...]:
        """The start of the kernel's bpf_map_info, bpf_prog_info or bpf_link_info."""
        info = ctypes.create_string_buffer(struct.calcsize(layout))
        size = ctypes.byref(c_uint32(len(info)))
        checked(lib().bpf_obj_get_info_by_fd(self.fd, info, size), "inspect a BPF object")
        return struct.unpack(layout, info.raw)


class Link(Handle):
    """An attachment. It ends when the last descriptor and the last pin have gone."""

    _pointer: int | None = None

    @classmethod
    def adopt(cls, pointer: int) -> Self:
        """Take over libbpf's `struct bpf_link`."""
        link = cls(lib().bpf_link__fd(pointer))
        link._pointer = pointer
        return link

    @property
    def holds_struct_ops(self) -> bool:
        """For a struct_ops link: false after `detach`, but still true after an ejection."""
        return bool(self._info("16xI")[0])

    def detach(self) -> None:
        """End the attachment now, whoever else refers to it."""
        checked(lib().bpf_link_detach(self.fd), "detach a link")

    def _release(self) -> None:
        if self._pointer:
            lib().bpf_link__destroy(self._pointer)
        else:
            super()._release()


class Program(Handle):
    @property
    def btf(self) -> Btf:
        self._btf = self._btf or Btf.of_id(self._info("128xI")[0])
        return self._btf

    def run(self, ctx: Any = None) -> int:
        """Run a `SEC("syscall")` program. What it writes to `ctx` is seen here."""
        request = options(_RunOptions)
        if ctx is not None:
            request.ctx_in, request.ctx_size_in = ctypes.addressof(ctx), ctypes.sizeof(ctx)
        return self._run(request)

    def run_on(self, cpu: int) -> int:
        """Run a `SEC("raw_tp")` program on that CPU. An offline one gives ENXIO."""
        return self._run(options(_RunOptions, flags=_RUN_ON_CPU, cpu=cpu))

    def iterate(self, cgroups: bool = False) -> bytes:
        """All that an iterator writes. An `iter/cgroup` needs `cgroups`; parents come first."""
        request = options(_LinkOptions)
        if cgroups:
            start = struct.pack("IIQ", _PARENTS_FIRST, 0, 0)
            request.iter_info, request.iter_info_len = start, len(start)
        fd = lib().bpf_link_create(self.fd, 0, _TRACE_ITER, ctypes.byref(request))
        with (
            Link(checked(fd, "attach an iterator")) as link,
            Handle(checked(lib().bpf_iter_create(link.fd), "start an iterator")) as stream,
        ):
            chunks: list[bytes] = []
            while not chunks or chunks[-1]:
                try:
                    chunks.append(os.read(stream.fd, 1 << 16))
                except BlockingIOError:  # it passed a million objects without writing
                    continue
            return b"".join(chunks)

    def _run(self, request: Any) -> int:
        checked(lib().bpf_prog_test_run_opts(self.fd, ctypes.byref(request)), "run a BPF program")
        return int(request.retval)
