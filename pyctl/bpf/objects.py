"""Open, configure, load and attach a compiled BPF object."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from pyctl.bpf import verifier
from pyctl.bpf.btf import Btf
from pyctl.bpf.handles import Link, Program
from pyctl.bpf.libbpf import captured_warnings, checked, lib, non_null, options
from pyctl.bpf.maps import Map
from scx_policies.errors import ScxError

OBJECTS = Path(__file__).parent.parent / "objects"
_SECTIONS = (".rodata", ".data", ".bss")
_STRUCT_OPS = 26  # enum bpf_map_type
_WITH_LINK = 1 << 13  # BPF_F_LINK


class _OpenOptions(ctypes.Structure):
    _fields_ = (("sz", ctypes.c_size_t), ("object_name", ctypes.c_char_p))


class _UprobeOptions(ctypes.Structure):
    _fields_ = (
        ("sz", ctypes.c_size_t),
        ("ref_ctr_offset", ctypes.c_size_t),
        ("bpf_cookie", ctypes.c_uint64),
        ("retprobe", ctypes.c_bool),
        ("func_name", ctypes.c_char_p),
    )


def object_path(name: str) -> Path:
    """One of the objects that ship in the package."""
    path = OBJECTS / f"{name}.bpf.o"
    if not path.is_file():
        raise ScxError(
            f"{path} is missing",
            "Install scx-policies again. In a checkout, run `python -m pyctl.compiler`.",
        )
    return path


class Globals:
    """An object's global variables, as attributes."""

    def __init__(self, sections: list[Any]) -> None:
        vars(self)["_sections"] = sections

    def __contains__(self, name: str) -> bool:
        return any(hasattr(section, name) for section in self._sections)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._section_of(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._section_of(name), name, value)

    def _section_of(self, name: str) -> Any:
        for section in self._sections:
            if hasattr(section, name):
                return section
        raise AttributeError(f"the BPF object has no global {name}")


class BpfObject:
    """Closing it drops every map, program and link that has not been pinned."""

    def __init__(self, source: str | Path, image: bytes | None = None) -> None:
        """`source` is a path or the name of one of our objects. `image` replaces its bytes."""
        self.path = object_path(source) if isinstance(source, str) else source
        self.image = self.path.read_bytes() if image is None else image
        buffer = self._buffer = ctypes.create_string_buffer(self.image)  # libbpf keeps pointers
        self.maps: dict[str, Map] = {}  # these two are filled by load()
        self.programs: dict[str, Program] = {}
        self._links: list[Link] = []
        self._attached: dict[str, Link] = {}
        prefix = re.sub(r"\W", "_", self.path.name.partition(".")[0], flags=re.ASCII)
        request = options(_OpenOptions, object_name=prefix.encode())
        with captured_warnings() as warnings:
            opened = lib().bpf_object__open_mem(buffer, len(self.image), ctypes.byref(request))
            self._pointer: int | None = non_null(opened, f"open {self.path}", warnings)
        self._maps = {_map_name(found): found for found in self._each(lib().bpf_object__next_map)}
        self._programs = {
            lib().bpf_program__name(found).decode(): found
            for found in self._each(lib().bpf_object__next_program)
        }
        self.map_names, self.program_names = list(self._maps), list(self._programs)
        self._sections: dict[str, Any] = {}
        types = lib().bpf_object__btf(self._pointer)
        if not types:
            self.close()
            raise ScxError(
                f"{self.path} has no BTF", "Compile it with -g, as `scxctl compile` does."
            )
        self.btf = Btf.copy_of(types)
        for name in _SECTIONS:
            if name in self._maps and (layout := self.btf.section(name)):
                self._sections[name] = layout.from_buffer_copy(
                    ctypes.string_at(*self._initial(name))
                )

    @property
    def globals(self) -> Globals:
        """Initial values before `load`; live ones after it, when constants no longer change."""
        return Globals(list(self._sections.values()))

    @property
    def struct_ops(self) -> dict[str, bool]:
        """Each struct_ops map, and whether it attaches through a link, which can be pinned."""
        return {
            name: bool(lib().bpf_map__map_flags(found) & _WITH_LINK)
            for name, found in self._maps.items()
            if lib().bpf_map__type(found) == _STRUCT_OPS
        }

    def section_of(self, program: str) -> str:
        return str(lib().bpf_program__section_name(self._programs[program]), "utf-8", "replace")

    def resize(self, name: str, entries: int) -> None:
        checked(lib().bpf_map__set_max_entries(self._maps[name], entries), f"resize {name}")

    def reuse(self, name: str, existing: Map) -> None:
        checked(lib().bpf_map__reuse_fd(self._maps[name], existing.fd), f"share the map {name}")

    def autoload(self, program: str, enabled: bool) -> None:
        result = lib().bpf_program__set_autoload(self._programs[program], enabled)
        checked(result, f"switch {program} on or off")

    def drop_callback(self, program: str) -> None:
        """Leave out a struct_ops program. Before 1.4 libbpf cannot, and the program stays."""
        for name in self.struct_ops:
            size = ctypes.c_size_t()
            if address := lib().bpf_map__initial_value(self._maps[name], ctypes.byref(size)):
                count = size.value // ctypes.sizeof(ctypes.c_void_p)
                members = (ctypes.c_void_p * count).from_address(address)
                members[list(members).index(self._programs[program])] = None
                self.autoload(program, False)

    def load(self) -> None:
        for name, section in self._sections.items():
            address, size = self._initial(name)
            ctypes.memmove(address, bytes(section), min(size, ctypes.sizeof(section)))
        with captured_warnings() as warnings:
            result = lib().bpf_object__load(self._pointer)
        if result < 0:
            raise verifier.load_error(self.path, -result, "".join(warnings))
        for name, found in self._maps.items():
            if (fd := lib().bpf_map__fd(found)) >= 0:
                self.maps[name] = Map(os.dup(fd), self.btf)
        for name, found in self._programs.items():
            if (fd := lib().bpf_program__fd(found)) >= 0:
                self.programs[name] = Program(os.dup(fd), self.btf)
        for name in self._sections.keys() - {".rodata"}:
            try:
                self._sections[name] = self.maps[name].view()[0]
            except OSError:  # a section that holds only static variables cannot be mapped
                del self._sections[name]

    def attach(self, program: str) -> Link:
        """Attach where the program's SEC() says, unless it is attached already."""
        link = self._attached.get(program)
        if link is None or link.fd < 0:
            link = self._attach(program, lib().bpf_program__attach, self._programs[program])
        self._attached[program] = link
        return link

    def attach_uprobe(
        self,
        program: str,
        path: str | Path,
        offset: int = 0,
        pid: int = -1,
        ret: bool = False,
        symbol: str | None = None,
    ) -> Link:
        """`offset` counts from `symbol`, or without one from the start of the file."""
        request = options(_UprobeOptions, retprobe=ret, func_name=symbol and symbol.encode())
        arguments = self._programs[program], pid, os.fsencode(path), offset, ctypes.byref(request)
        return self._attach(program, lib().bpf_program__attach_uprobe_opts, *arguments)

    def attach_struct_ops(self, name: str) -> Link:
        return self._attach(name, lib().bpf_map__attach_struct_ops, self._maps[name])

    def close(self) -> None:
        for handle in (*reversed(self._links), *self.programs.values(), *self.maps.values()):
            handle.close()
        lib().bpf_object__close(self._pointer)
        self._pointer, self._sections, self._maps, self._programs = None, {}, {}, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _attach(self, name: str, function: Callable[..., int | None], *arguments: Any) -> Link:
        with captured_warnings() as warnings:
            link = Link.adopt(non_null(function(*arguments), f"attach {name}", warnings))
            self._links.append(link)
        return link

    def _each(self, following: Callable[..., int | None]) -> Iterator[int]:
        current = None
        while current := following(self._pointer, current):
            yield current

    def _initial(self, section: str) -> tuple[int, int]:
        """Where libbpf keeps a section's initial bytes, and how many there are."""
        size = ctypes.c_size_t()
        address = lib().bpf_map__initial_value(self._maps[section], ctypes.byref(size))
        return non_null(address, f"read {section}"), size.value


def _map_name(pointer: int) -> str:
    """libbpf puts the object's name before a section's: `sched.bss` is `.bss` here."""
    name: str = lib().bpf_map__name(pointer).decode()
    return name[name.find(".") :] if lib().bpf_map__is_internal(pointer) and "." in name else name
