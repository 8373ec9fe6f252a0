"""Read the engine that runs, through its pins. It may come from another release."""

import functools
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pyctl.bpf import Btf, Globals, object_path
from pyctl.sched import pins
from pyctl.sched.records import Record
from scx_policies.text import decode_name

if TYPE_CHECKING:
    from scx_policies.policy import Policy

ENGINE = "sched"


def digest(image: bytes) -> str:
    return hashlib.sha256(image).hexdigest()


def is_this_release(record: Record) -> bool:
    return record.engine == _installed()[0]


class PinnedEngine:
    def __init__(self, record: Record) -> None:
        self.record = record
        # Our own copy of the types spares the service CAP_SYS_ADMIN.
        btf = _installed()[1] if is_this_release(record) else None
        self.maps, self.programs = pins.open_maps(btf), pins.open_programs(btf)

    @functools.cached_property
    def globals(self) -> Globals:
        return Globals(
            [self.maps[name].view()[0] for name in (".bss", ".data") if name in self.maps]
        )

    @property
    def btf(self) -> Btf:
        return self.maps[".bss"].btf

    @property
    def generation(self) -> int:
        return int(self.globals.generation)

    @property
    def policy(self) -> "Policy":
        from scx_policies.policy import parse_policy

        return parse_policy(self.record.setup.policy or "")

    def counters(self) -> list[list[int]]:
        """Each class slot's run time in ns and its preemptions, over all CPUs."""
        layout = self.btf.struct("cpu_counters")
        cpus = [layout.from_buffer_copy(state) for _, state in self.maps["cpu_states"].items()]
        runtimes = map(sum, zip(*(cpu.runtime_ns for cpu in cpus), strict=True))
        preemptions = map(sum, zip(*(cpu.preemptions for cpu in cpus), strict=True))
        return [list(pair) for pair in zip(runtimes, preemptions, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        vars(self).pop("globals", None)
        for handle in (*self.maps.values(), *self.programs.values()):
            handle.close()


def exit_reason(variables: Globals) -> str | None:
    """What `ops.exit` saved."""
    saved = variables.exit_record
    return ": ".join(decode_name(text) for text in (saved.reason, saved.message) if text) or None


def _installed() -> tuple[str, Btf]:
    path = object_path(ENGINE)
    return _read(path, os.stat(path).st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _read(path: Path, modified: int) -> tuple[str, Btf]:
    """`modified` is in the key because the package may be upgraded under a long-lived process."""
    return digest(path.read_bytes()), Btf.of_object(path)
