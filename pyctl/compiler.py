"""Compile BPF C against our headers.

`python -m pyctl.compiler [NAME...]` rebuilds a checkout's stale objects. The wheel's build hook
loads this file too, so it imports no third-party package.
"""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scx_policies.errors import ScxError, UsageError

_PACKAGE = Path(__file__).resolve().parent
_SHIPPED = _PACKAGE / "kit"  # a wheel's copy of the headers and the example
SOURCES = _SHIPPED if _SHIPPED.is_dir() else _PACKAGE.parent / "bpf"
HEADERS = SOURCES / "include"
EXAMPLE = SOURCES / "example.bpf.c"
OBJECTS = _PACKAGE / "objects"

_OLDEST_CLANG = 14  # the first with BTF type tags
_FLAGS = ["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-nostdinc", "-Wall"]


@functools.cache
def installed_clang() -> str | None:
    """A clang on the PATH that is new enough and can target BPF."""
    for name in ("clang", *(f"clang-{version}" for version in range(30, _OLDEST_CLANG - 1, -1))):
        if path := shutil.which(name):
            probe = [path, "-target", "bpfel", "-mcpu=v3", "-c", "-xc", "-", "-o", os.devnull]
            test = f'_Static_assert(__clang_major__ >= {_OLDEST_CLANG}, "");'.encode()
            if subprocess.run(probe, input=test, capture_output=True).returncode == 0:
                return path
    return None


def _clang() -> list[str]:
    if path := installed_clang():
        return [path]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "clang"]
    raise ScxError(
        f"there is no BPF compiler: clang {_OLDEST_CLANG} or later was not found",
        "Install clang, or run `pip install 'scx-policies[compiler]'`.",
    )


def compile_file(source: Path, target: Path, flags: Sequence[str] = ()) -> None:
    """Replace `target` in one step, or leave it alone. clang's messages go to standard error."""
    folder = source.absolute().parent
    # Relative paths keep the build machine's folders out of the objects that we ship.
    headers = HEADERS.relative_to(folder) if folder == SOURCES else HEADERS
    command = [*_clang(), *_FLAGS, "-fdebug-compilation-dir=.", f"-I{headers}", *flags]
    with tempfile.TemporaryDirectory(dir=target.absolute().parent, prefix=".") as scratch:
        built = Path(scratch, "object")
        command += ["-c", f"./{source.name}", "-o", str(built)]  # `./`: a name may start with -
        if subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL).returncode:
            raise ScxError(f"{source} does not compile", "Mend the first error above.")
        built.replace(target)


def compile_scheduler(source: Path, target: Path | None, macros: Sequence[str] = ()) -> Path:
    """Compile a user's file, by default beside itself."""
    if not source.is_file() or source.suffix != ".c":
        problem = "is not a .c file" if source.exists() else "does not exist"
        fix = "To start one, run `scxctl compile --example > mine.bpf.c`."
        raise UsageError(f"{source} {problem}", fix)
    target = target or source.with_suffix(".o")
    if target.suffix != ".o" or target.is_dir():
        raise UsageError(f"{target} cannot be the object", "Name a file that ends in .o.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ScxError(f"cannot write to {target.parent}", "Name a writable place with --output.")
    for macro in macros:
        if not macro.partition("=")[0].isidentifier():
            raise UsageError(
                f"{macro!r} does not define a macro", "Write -D NAME or -D NAME=VALUE."
            )
    compile_file(source, target, [f"-D{macro}" for macro in macros])
    return target


def _inputs(source: Path) -> set[Path]:
    """`source` and every header that it includes, however indirectly."""
    found, unread = {source}, [source]
    while unread:
        file = unread.pop()
        for name in re.findall(r'^#include "(.+?)"', file.read_text("utf-8"), re.MULTILINE):
            headers = {(folder / name).resolve() for folder in (file.parent, SOURCES, HEADERS)}
            unread += [header for header in headers - found if header.is_file()]
            found.update(unread)
    return found


def build(name: str, folder: Path = OBJECTS) -> Path:
    """The object of bpf/NAME.bpf.c in `folder`, compiled if it is missing or stale."""
    source, target = SOURCES / f"{name}.bpf.c", folder / f"{name}.bpf.o"
    if not source.is_file():
        raise UsageError(f"there is no {source}", f"Choose from: {', '.join(names())}.")
    changed = max(file.stat().st_mtime_ns for file in _inputs(source))
    if not target.exists() or target.stat().st_mtime_ns != changed:
        folder.mkdir(exist_ok=True)
        compile_file(source, target, ["-I."])
        os.utime(target, ns=(changed, changed))  # so an edit made meanwhile counts as stale
    return target


def names() -> list[str]:
    return sorted(source.name.removesuffix(".bpf.c") for source in SOURCES.glob("*.bpf.c"))


def _main() -> int:
    status = 0
    for name in sys.argv[1:] or names():
        try:
            build(name)
        except ScxError as error:
            print(f"error: {error}", file=sys.stderr)
            status = error.exit_status
    return status


if __name__ == "__main__":
    sys.exit(_main())
