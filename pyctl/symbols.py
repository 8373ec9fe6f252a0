"""Find exported symbols in a running process, also one in a container.

A trainer maps a hundred libraries or more, all of them the job's own files. So this reads only
their two dynamic tables, within fixed limits, and skips whatever is not a 64-bit ELF file.
"""

import os
import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from pyctl.processes import mapped_files, open_regular

MAX_TABLE_BYTES = 64 << 20  # libtorch_cpu's names take 5 MB
_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<6s26xQQ8xHxxH2x")  # where the segments and sections are, and how many
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, file offset, address, size in the file
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, file offset, size, linked section
_SYMBOL = struct.Struct("<I2xHQQ")  # name, section, address, size
_PT_LOAD, _SHT_DYNSYM = 1, 11
_MOST_SPELLINGS = 64  # places in the string table that end in a wanted name


@dataclass(frozen=True)
class Symbol:
    name: str
    file: str  # a path that leads to the library from outside the process
    offset: int | None  # in that file; None for zero-filled data
    addresses: range  # in the process


def find_symbols(pid: int, names: Collection[str]) -> list[Symbol]:
    """Every definition of these names, in the order of the process's mappings."""
    found: list[Symbol] = []
    for path, mapping in mapped_files(pid, code_only=True).items():
        # map_files also reaches a library that was replaced on disk, but needs CAP_SYS_ADMIN.
        for route in (f"map_files/{mapping.start:x}-{mapping.stop:x}", f"root{path}"):
            try:
                with open_regular(f"/proc/{pid}/{route}") as file:
                    found += _exported(file, f"/proc/{pid}/{route}", mapping.start, names)
                break
            except (OSError, OverflowError, LookupError, struct.error):
                continue
    return found


def _exported(file: BinaryIO, path: str, base: int, names: Collection[str]) -> Iterator[Symbol]:
    def read(offset: int, size: int) -> bytes:
        return os.pread(file.fileno(), size if size <= MAX_TABLE_BYTES else 0, offset)

    magic, segments_at, sections_at, segment_count, section_count = _HEADER.unpack(read(0, 64))
    if magic != _ELF64_LITTLE_ENDIAN:
        return
    sections = list(_SECTION.iter_unpack(read(sections_at, section_count * _SECTION.size)))
    _, table_at, table_size, link = [s for s in sections if s[0] == _SHT_DYNSYM][0]  # noqa: RUF015
    wanted = _name_offsets(read(*sections[link][1:3]), names)
    if not wanted:
        return
    segments = _SEGMENT.iter_unpack(read(segments_at, segment_count * _SEGMENT.size))
    loaded = [segment[1:] for segment in segments if segment[0] == _PT_LOAD]
    bias = base - (loaded[0][1] - loaded[0][0])
    for name_at, section, address, size in _SYMBOL.iter_unpack(read(table_at, table_size)):
        if section and (name := wanted.pop(name_at, None)):
            offsets = (at + address - start for at, start, n in loaded if 0 <= address - start < n)
            start = bias + address
            if 0 < start <= start + size < 2**64:
                yield Symbol(name, path, next(offsets, None), range(start, start + size))


def _name_offsets(strings: bytes, names: Collection[str]) -> dict[int, str]:
    """A linker may store a name as the tail of a longer one."""
    offsets: dict[int, str] = {}
    for name in names:
        places = re.finditer(re.escape(name.encode() + b"\0"), strings)
        offsets |= {at.start(): name for at, _ in zip(places, range(_MOST_SPELLINGS), strict=False)}
    return offsets
