"""BPF objects and C programs that only tests need."""

import hashlib
import subprocess
from pathlib import Path

from pyctl import compiler

BUILT = Path(__file__).parents[2] / "build/test-objects"


def compiled(source: Path, *macros: str) -> Path:
    """Call this at import: the host compiles, and guests, where clang is slow, find it done."""
    inputs = [source, *sorted(compiler.HEADERS.glob("*.h"))]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs)) + repr(macros).encode())
    target = BUILT / digest.hexdigest()[:16] / source.with_suffix(".o").name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        compiler.compile_file(source, target, [f"-D{macro}" for macro in macros])
    return target


def program(source: Path, *flags: str) -> Path:
    """A C program, built at import for the same reason."""
    target = BUILT / hashlib.sha256(source.read_bytes()).hexdigest()[:16] / source.stem
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-O2", "-Wall", "-pthread", *flags, "-o", target, source], check=True)
    return target
