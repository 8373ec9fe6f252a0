"""A bootable kernel, and what can be read from its files."""

import gzip
import lzma
import re
import struct
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path

from scx_policies.errors import ScxError
from scx_vm import host

# What it takes to reach the host's files, each as a module or built in.
BOOT_DRIVERS = {
    "VIRTIO_PCI": "virtio_pci",
    "VIRTIO_CONSOLE": "virtio_console",
    "NET_9P_VIRTIO": "9pnet_virtio",
    "9P_FS": "9p",
    "OVERLAY_FS": "overlay",
}


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    config: Path | None = None
    modules: Path | None = None  # a folder with .ko files somewhere below it
    symbols: Path | None = None  # a vmlinux for gdb

    def setting(self, option: str) -> str | None:
        """`y`, `m` or `n`; None if the kernel came without its configuration."""
        if self.config is None:
            return None
        found = re.search(rf"^CONFIG_{option}=(.)", self.config.read_text(errors="replace"), re.M)
        return found[1] if found else "n"

    @property
    def has_sched_ext(self) -> bool:
        return self.setting("SCHED_CLASS_EXT") == "y"

    def boot_modules(self) -> list[bytes]:
        """The modules that booting needs, decompressed, each after those it depends on."""
        settings = {option: self.setting(option) for option in BOOT_DRIVERS}
        if lacking := [f"CONFIG_{option}" for option, value in settings.items() if value == "n"]:
            raise ScxError(
                f"kernel {self.release} cannot boot on the host's files without"
                f" {', '.join(lacking)}",
                "Use Debian's generic flavour, or build one with `scxctl vm build`.",
            )
        files = {} if set(settings.values()) == {"y"} else self._module_files()
        ordered: dict[str, bytes] = {}

        def add(name: str) -> None:
            if name not in files:
                raise ScxError(
                    f"kernel {self.release} came without its module {name}",
                    "Keep its modules package beside it, or build one with `scxctl vm build`.",
                )
            content = decompress(files[name].read_bytes())
            depends = re.search(rb"\0depends=([\w,-]+)", content)
            for other in depends[1].decode().replace("-", "_").split(",") if depends else []:
                if other not in ordered:
                    add(other)
            ordered[name] = content

        for option, name in BOOT_DRIVERS.items():
            if settings[option] == "m" or (settings[option] is None and name in files):
                add(name)
        return list(ordered.values())

    def _module_files(self) -> dict[str, Path]:
        if self.modules is None:
            return {}
        base = self.modules / "kernel" if (self.modules / "kernel/fs").is_dir() else self.modules
        folders = ["drivers/virtio", "drivers/char", "net/9p", "fs"]
        return {
            path.name.partition(".")[0].replace("-", "_"): path
            for folder in folders
            for path in (base / folder).rglob("*.ko*")
            if re.fullmatch(r"[\w-]+\.ko(\.(xz|gz|zst))?", path.name)
        }


def decompress(data: bytes) -> bytes:
    """Data in no format known here comes back as it is."""
    if data.startswith(b"\xfd7zXZ"):
        return lzma.LZMADecompressor().decompress(data)
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        command = [host.require("zstd", "zstd"), "-dc"]
        return subprocess.run(command, input=data, capture_output=True).stdout
    return data


def elf_inside(image: bytes) -> bytes | None:
    """The vmlinux in an x86 bzImage. Emulating the kernel's own decompressor takes seconds."""
    if not _is_bzimage(image):
        return None
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length]
    try:
        # Every format but gzip has the unpacked size appended.
        elf = decompress(payload if payload.startswith(b"\x1f\x8b") else payload[:-4])
    except (ScxError, lzma.LZMAError, zlib.error, OSError, EOFError):
        return None
    return elf if elf.startswith(b"\x7fELF") else None


def release_of(path: Path) -> str:
    """The release that an image names, else the file's own name."""
    with path.open("rb") as file:
        head = file.read(0x10200)
    if _is_bzimage(head):
        start = struct.unpack_from("<H", head, 0x20E)[0] + 0x200
        if found := re.match(rb"[\w.+~-]+", head[start:]):
            return found[0].decode()
    elif not (head.startswith((b"\x7fELF", b"\x1f\x8b", b"MZ")) or head[56:60] == b"ARMd"):
        raise ScxError(
            f"{path} is not a kernel image", "Give a bzImage, an Image, a vmlinux or a .deb."
        )
    return path.name.removeprefix("vmlinuz-")


def _is_bzimage(head: bytes) -> bool:
    return head[0x202:0x206] == b"HdrS" and len(head) > 0x250
