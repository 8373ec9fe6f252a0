"""The functions of libbpf.so.1 that we call, all present since 1.0, and their failures."""

import contextlib
import ctypes
import errno
import functools
import os
import signal
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from scx_policies.errors import ScxError

INSTALL = "Install libbpf 1.3 or later: `apt install libbpf1` or `dnf install libbpf`."
STOP_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
ENOTSUPP = 524  # internal to the kernel, which leaks it
_WARNING = 0

# name: (result, arguments...)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "libbpf_major_version": (c_uint32,),
    "libbpf_minor_version": (c_uint32,),
    "libbpf_num_possible_cpus": (c_int,),
    "libbpf_set_print": (c_void_p, c_void_p),
    "bpf_object__open_mem": (c_void_p, c_void_p, c_size_t, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__btf": (c_void_p, c_void_p),
    "bpf_object__next_map": (c_void_p, c_void_p, c_void_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_map__name": (c_char_p, c_void_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__type": (c_int, c_void_p),
    "bpf_map__map_flags": (c_uint32, c_void_p),
    "bpf_map__is_internal": (c_bool, c_void_p),
    "bpf_map__initial_value": (c_void_p, c_void_p, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__reuse_fd": (c_int, c_void_p, c_int),
    "bpf_map__attach_struct_ops": (c_void_p, c_void_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_program__section_name": (c_char_p, c_void_p),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_uprobe_opts": (c_void_p, c_void_p, c_int, c_char_p, c_size_t, c_void_p),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_link_create": (c_int, c_int, c_int, c_int, c_void_p),
    "bpf_link_detach": (c_int, c_int),
    "bpf_iter_create": (c_int, c_int),
    "bpf_obj_pin": (c_int, c_int, c_char_p),
    "bpf_obj_get": (c_int, c_char_p),
    "bpf_obj_get_info_by_fd": (c_int, c_int, c_void_p, c_void_p),
    "bpf_prog_test_run_opts": (c_int, c_int, c_void_p),
    "bpf_map_create": (c_int, c_int, c_char_p, c_uint32, c_uint32, c_uint32, c_void_p),
    "bpf_map_lookup_elem": (c_int, c_int, c_void_p, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_void_p, c_void_p, c_uint64),
    "bpf_map_delete_elem": (c_int, c_int, c_void_p),
    "bpf_map_get_next_key": (c_int, c_int, c_void_p, c_void_p),
    "bpf_map_lookup_batch": (c_int, c_int, *[c_void_p] * 6),
    "btf__new": (c_void_p, c_void_p, c_uint32),
    "btf__free": (None, c_void_p),
    "btf__raw_data": (c_void_p, c_void_p, c_void_p),
    "btf__load_vmlinux_btf": (c_void_p,),
    "btf__load_from_kernel_by_id": (c_void_p, c_uint32),
    "btf__type_cnt": (c_uint32, c_void_p),
    "btf__type_by_id": (c_void_p, c_void_p, c_uint32),
    "btf__name_by_offset": (c_char_p, c_void_p, c_uint32),
    "btf__find_by_name_kind": (c_int, c_void_p, c_char_p, c_uint32),
    "btf__resolve_size": (c_int64, c_void_p, c_uint32),
}
_Printer = ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)


class BpfError(ScxError):
    """libbpf or the kernel refused a request."""

    def __init__(self, action: str, code: int, detail: str = "") -> None:
        reason = "Not supported" if code == ENOTSUPP else os.strerror(code)
        fix = "Run `scxctl doctor` to check this host."
        if code in (errno.EPERM, errno.EACCES):
            fix = "Run it as the host's root: not in a container, and with no kernel lockdown."
        super().__init__(f"cannot {action}: {reason}" + (f"\n{detail}" if detail else ""), fix)
        self.errno = code


@functools.cache
def lib() -> Any:
    try:
        library = ctypes.CDLL("libbpf.so.1", use_errno=True)
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise ScxError(f"libbpf is missing or broken: {error}", INSTALL) from None
    library.libbpf_set_print(None)
    return library


def checked(result: int, action: str) -> int:
    """For functions that return a negative error number."""
    if result < 0:
        raise BpfError(action, -result)
    return result


def non_null(pointer: int | None, action: str, warnings: list[str] | None = None) -> int:
    """For functions that return NULL and set errno."""
    if not pointer:
        raise BpfError(action, ctypes.get_errno(), warnings[0].strip() if warnings else "")
    return pointer


def options(layout: type[ctypes.Structure], **fields: Any) -> Any:
    """One of libbpf's `opts` structs, which start with their own size."""
    return layout(ctypes.sizeof(layout), **fields)


def possible_cpus() -> int:
    return checked(lib().libbpf_num_possible_cpus(), "count the possible CPUs")


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and its like until the block ends."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def captured_warnings() -> Iterator[list[str]]:
    """Collect what libbpf would have printed. The verifier's log arrives this way."""
    libc = ctypes.CDLL(None)
    warnings: list[str] = []

    def collect(level: int, template: int, va_list: int) -> int:
        if level == _WARNING:
            text = c_char_p()
            if libc.vasprintf(ctypes.byref(text), c_void_p(template), c_void_p(va_list)) >= 0:
                warnings.append((text.value or b"").decode("utf-8", "backslashreplace"))
                libc.free(text)
        return 0

    printer = _Printer(collect)
    with uninterrupted():  # ctypes drops a KeyboardInterrupt that is raised inside a callback
        lib().libbpf_set_print(printer)
        try:
            yield warnings
        finally:
            lib().libbpf_set_print(None)
