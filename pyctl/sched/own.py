"""Take in a scheduler that someone compiled themselves."""

import os
from pathlib import Path

from pyctl.bpf import BpfError, BpfObject
from pyctl.sched.records import Setup
from scx_policies.errors import UsageError

MAX_OBJECT_BYTES = 16 << 20
_ELF = b"\x7fELF"
_COMPILE = "Make one with `scxctl compile FILE.bpf.c`."


def is_object(source: str | os.PathLike[str]) -> bool:
    """By its name alone, so that a policy can come from a pipe."""
    if os.fspath(source).endswith(".c"):
        raise UsageError(f"{source} is C source, and `load` needs an object", _COMPILE)
    return os.fspath(source).endswith(".o")


def read(path: Path) -> Setup:
    try:
        with path.open("rb") as stream:
            image = stream.read(MAX_OBJECT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", _COMPILE) from None
    if len(image) > MAX_OBJECT_BYTES:
        raise UsageError(
            f"{path} is larger than the limit of {MAX_OBJECT_BYTES >> 20} MiB", _COMPILE
        )
    if not image.startswith(_ELF):
        raise UsageError(f"{path} is not a BPF object", _COMPILE)
    return Setup(path.name, image=image)


def open_object(setup: Setup) -> BpfObject:
    try:
        opened = BpfObject(Path(setup.name), setup.image)
    except BpfError as error:
        raise UsageError(error.cause, _COMPILE) from None
    if list(opened.struct_ops.values()) != [True]:
        opened.close()
        raise UsageError(
            f'{setup.name} must define exactly one scheduler, in SEC(".struct_ops.link")',
            "End its source with one SCX_OPS_DEFINE(...), as the example scheduler does.",
        )
    return opened
