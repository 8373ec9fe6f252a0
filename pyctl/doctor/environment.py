"""A process's environment as it is now. /proc shows only the one that it started with."""

import contextlib
import os
import struct

from pyctl.symbols import find_symbols

_POINTER = struct.Struct("P")
_MOST_VARIABLES = 65536
_LONGEST_READ = 8192  # the variables that matter here are paths


def live_environment(pid: int) -> dict[str, str] | None:
    """Read from the C library's `environ`. None without the right to debug the process."""
    with (
        contextlib.suppress(OSError, OverflowError, struct.error),
        open(f"/proc/{pid}/mem", "rb", buffering=0) as memory,
    ):
        # Where the program has its own copy of the symbol, the library's stays null.
        for symbol in find_symbols(pid, ["__environ"]):
            if table := _pointer(memory.fileno(), symbol.addresses.start):
                return _read_table(memory.fileno(), table)
    return None


def _read_table(memory: int, table: int) -> dict[str, str]:
    environ: dict[str, str] = {}
    for index in range(_MOST_VARIABLES):
        if not (entry := _pointer(memory, table + index * _POINTER.size)):
            break
        text = os.pread(memory, _LONGEST_READ, entry).partition(b"\0")[0]
        name, _, value = os.fsdecode(text).partition("=")
        environ.setdefault(name, value)
    return environ


def _pointer(memory: int, address: int) -> int:
    return int(_POINTER.unpack(os.pread(memory, _POINTER.size, address))[0])
