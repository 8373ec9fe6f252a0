"""Find the QEMU processes that one test started."""

import contextlib
from pathlib import Path


def qemus_with(boot_argument: str) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = path.read_bytes().split(b"\0")
            if b"qemu-system" in words[0] and boot_argument.encode() in b" ".join(words):
                found.append(int(path.parent.name))
    return found
