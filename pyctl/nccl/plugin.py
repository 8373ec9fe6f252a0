"""NCCL's network plugin, and the files that must come with it.

The plugin is only ever read, never loaded.
"""

import os
import re
import struct
from dataclasses import dataclass
from functools import cached_property

from pyctl.nccl.settings import look_up
from pyctl.place.view import View
from pyctl.processes import mapped_files

_MAX_BYTES = 64 << 20  # names lie near the start; what follows is debugging information
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_LOADED_BY_FRAMEWORK = ("libcud", "libnv", "libnccl", "librccl", "libamdhip", "libhsa")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29


@dataclass(frozen=True)
class Plugin:
    path: str
    image: bytes
    loaded: bool

    @cached_property
    def topology_files(self) -> list[str]:
        """aws-ofi-nccl has its files' folder compiled in, so a copy still looks for them there."""
        folders = [text for text in self._strings_ending(b"/xml") if text.startswith("/")]
        names = self._strings_ending(b"-topo.xml")
        return sorted({os.path.join(folder, name) for folder in folders[:1] for name in names})

    def _strings_ending(self, suffix: bytes) -> list[str]:
        ends = (found.end() - 1 for found in re.finditer(re.escape(suffix) + b"\0", self.image))
        texts = (re.split(b"[^ -~]", self.image[max(end - 1024, 0) : end])[-1] for end in ends)
        return [text.decode() for text in texts if b"%" not in text]


class Finder:
    """Searches for libraries as the job's dynamic loader would."""

    def __init__(self, view: View) -> None:
        self._view = view
        settings = look_up("NCCL_NET_PLUGIN", view).settings
        self.setting = settings[0] if settings else None
        # A conda environment's programs search its lib folder with no variable to say so.
        self._conda = [f"{prefix}/lib"] if (prefix := view.environ.get("CONDA_PREFIX")) else []

    def plugin(self) -> Plugin | None:
        names = self.names()
        mapped = mapped_files(self._view.pid) if self._view.pid else {}
        stems = ("libnccl-net", "librccl-net", *map(os.path.basename, names))
        loaded = [path for path in mapped if os.path.basename(path).startswith(stems)]
        for name in loaded + names:
            if path := self._find(name, self._conda):
                return Plugin(path, self._view.read(path, _MAX_BYTES), name in loaded)
        return None

    def names(self) -> list[str]:
        """What NCCL tries to open, in order."""
        if self.setting is None:
            return ["libnccl-net.so", "librccl-net.so"]
        if self.setting.value.lower() == "none":
            return []
        names = []
        for name in filter(None, self.setting.value.split(",")):
            whole = "/" in name or (name.startswith("lib") and name.endswith(".so"))
            names += [name] if whole else [name, f"libnccl-net-{name}.so", f"librccl-net-{name}.so"]
        return names

    def missing_libraries(self, plugin: Plugin) -> list[str]:
        """Raises ValueError if the plugin is not a shared library."""
        if plugin.loaded:
            return []
        needed, search_path = _read_dynamic_section(plugin.image)
        origin = os.path.dirname(plugin.path)
        folders = [re.sub(r"\$\{?ORIGIN\}?", lambda _: origin, part) for part in search_path]
        wanted = (name for name in needed if not name.startswith(_LOADED_BY_FRAMEWORK))
        return [name for name in wanted if not self._find(name, folders + self._conda)]

    def _find(self, name: str, own_folders: list[str]) -> str | None:
        if "/" in name:
            return name if self._view.can_read(name) else None
        folders = [*self._view.environ.get("LD_LIBRARY_PATH", "").split(":"), *own_folders]
        paths = [os.path.join(folder, name) for folder in folders if folder]
        paths += [path for path in self._cached if path.endswith(f"/{name}")]
        paths += [f"{folder}/{name}" for folder in _SYSTEM_FOLDERS]
        return next(filter(self._view.can_read, paths), None)

    @cached_property
    def _cached(self) -> list[str]:
        try:
            cache = self._view.read("/etc/ld.so.cache", _MAX_BYTES)
        except OSError:
            return []
        return [os.fsdecode(path) for path in re.findall(b"(?<=\0)/[^\0]+", cache)]


def _read_dynamic_section(image: bytes) -> tuple[list[str], list[str]]:
    """The libraries that a 64-bit ELF file needs, and the folders where it looks for them."""
    if not image.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("no ELF header")
    try:
        table, size, count = struct.unpack_from("<32xQ14xHH", image)
        segments = [struct.unpack_from("<I4xQQ8xQ", image, table + n * size) for n in range(count)]
        dynamic = next(image[at : at + n] for kind, at, _, n in segments if kind == _PT_DYNAMIC)
        entries = list(struct.iter_unpack("<qQ", dynamic))
        address = dict(entries)[_DT_STRTAB]
        strings = next(
            at + address - start
            for kind, at, start, length in segments
            if kind == _PT_LOAD and start <= address < start + length
        )
    except (struct.error, StopIteration, KeyError, OverflowError):
        raise ValueError("cut short") from None

    def texts(*tags: int) -> list[str]:
        starts = [strings + value for tag, value in entries if tag in tags]
        return [os.fsdecode(image[start : start + 4096].partition(b"\0")[0]) for start in starts]

    return texts(_DT_NEEDED), ":".join(texts(_DT_RPATH, _DT_RUNPATH)).split(":")
