"""The benchmark's C programs. The wheel holds them built; on another architecture, or in a
checkout whose sources have changed, they are compiled for the length of a run."""

import contextlib
import hashlib
import importlib.util
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scx_policies.errors import ScxError

SOURCES = Path(__file__).with_name("workloads")
NAMES = ("trainsim", "hogs", "pingpong")


def source_digest() -> str:
    sources = sorted(path for path in SOURCES.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def shipped_folder() -> Path:
    return SOURCES.parents[1] / "objects" / f"bench-{platform.machine()}-{source_digest()}"


def build(folder: Path) -> None:
    """Compile every program into `folder` with the first compiler that can."""
    folder.mkdir(parents=True, exist_ok=True)
    complaint = "no C compiler is installed"
    for compiler in _compilers():
        for name in NAMES:
            command = [*compiler, "-O2", "-s", "-pthread", "-o", folder / name]
            done = subprocess.run([*command, SOURCES / f"{name}.c"], capture_output=True, text=True)
            if done.returncode:
                complaint = done.stderr.strip()[-500:]
                break
        else:
            return
    raise ScxError(
        f"cannot build the benchmark's programs for {platform.machine()}: {complaint}",
        "Install gcc and libc6-dev, or run: pip install 'scx-policies[compiler]'",
    )


def _compilers() -> list[list[str | Path]]:
    """Static builds come first, since they run on hosts with an older C library."""
    installed = [path for name in ("cc", "clang") if (path := shutil.which(name))]
    found: list[list[str | Path]] = [[path, "-static"] for path in installed]
    if importlib.util.find_spec("ziglang"):
        target = f"{platform.machine()}-linux-musl"
        found.append([sys.executable, "-m", "ziglang", "cc", "-target", target])
    return found + [[path] for path in installed]


def _complete(folder: Path) -> bool:
    return all(shutil.which(folder / name) for name in NAMES)


@contextlib.contextmanager
def built() -> Iterator[Path]:
    """A folder that holds the programs."""
    if _complete(shipped := shipped_folder()):
        yield shipped
        return
    with tempfile.TemporaryDirectory(prefix="scxctl-bench-") as scratch:
        build(Path(scratch))
        yield Path(scratch)


if __name__ == "__main__":  # for a checkout whose workloads were edited
    if not _complete(shipped_folder()):
        build(shipped_folder())
