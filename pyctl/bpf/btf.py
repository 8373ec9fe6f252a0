"""Read types from BTF, so that a struct or a constant is declared once, in C."""

import ctypes
import enum
import functools
import struct
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from pyctl.bpf.libbpf import checked, lib, non_null
from pyctl.bpf.values import PADDING


class Kind(enum.IntEnum):
    INT = 1
    PTR = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNC = 12
    VAR = 14
    DATASEC = 15
    TYPE_TAG = 18
    ENUM64 = 19


_ALIASES = {Kind.TYPEDEF, Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG, Kind.VAR}
_UNSIGNED = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}
_SIGNED = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_HEADER = struct.Struct("III")
_INT_SIGNED, _INT_BOOL = 1 << 24, 4 << 24


class _Type(NamedTuple):
    name: str
    kind: int
    length: int
    flag: bool  # an enum is signed; a struct has bit fields
    size_or_type: int
    tail: int  # the address of what follows the header

    def entries(self, layout: str, count: int | None = None) -> list[tuple[int, ...]]:
        size = struct.calcsize(layout) * (self.length if count is None else count)
        return list(struct.iter_unpack(layout, ctypes.string_at(self.tail, size)))


class _Member(NamedTuple):
    name: str
    type_id: int
    offset: int
    is_bit_field: bool = False


def untyped(size: int) -> Any:
    """The layout of something of which only the size is known."""
    return _UNSIGNED.get(size) or ctypes.c_uint8 * size


class Btf:
    def __init__(self, pointer: int) -> None:
        self._pointer = pointer
        self._layouts: dict[int, Any] = {}
        weakref.finalize(self, lib().btf__free, pointer)

    @staticmethod
    @functools.cache
    def kernel() -> "Btf":
        return Btf(non_null(lib().btf__load_vmlinux_btf(), "read the kernel's BTF"))

    @staticmethod
    def of_id(btf_id: int) -> "Btf":
        """What a loaded object gave to the kernel. Needs CAP_SYS_ADMIN."""
        return Btf(non_null(lib().btf__load_from_kernel_by_id(btf_id), "read a pin's types"))

    @staticmethod
    def of_object(source: str | Path) -> "Btf":
        from pyctl.bpf.objects import BpfObject  # only an opened object has its globals placed

        with BpfObject(source) as opened:
            return opened.btf

    @staticmethod
    def copy_of(pointer: int) -> "Btf":
        size = ctypes.c_uint32()
        raw = lib().btf__raw_data(pointer, ctypes.byref(size))
        return Btf(non_null(lib().btf__new(raw, size), "read the object's types"))

    def struct(self, name: str) -> Any:
        """The ctypes type of a struct, union or typedef. Bit fields are left out."""
        return self.layout(self._require(name, Kind.STRUCT, Kind.UNION, Kind.TYPEDEF))

    def section(self, name: str) -> Any:
        """The globals of a section such as `.bss`, as one struct; None if there are none."""
        type_id = self._find(name, Kind.DATASEC)
        return self.layout(type_id) if type_id else None

    def sizeof(self, name: str) -> int:
        return ctypes.sizeof(self.struct(name))

    def enum(self, name: str) -> dict[str, int]:
        return self._enumerators(self._type(self._require(name, Kind.ENUM, Kind.ENUM64)))

    @functools.cached_property
    def constants(self) -> dict[str, int]:
        """Every enumerator. Slow for the kernel's BTF: ask `enum` there."""
        types = map(self._type, range(1, lib().btf__type_cnt(self._pointer)))
        enums = (found for found in types if found.kind in (Kind.ENUM, Kind.ENUM64))
        return {name: value for found in enums for name, value in self._enumerators(found).items()}

    def has_function(self, name: str) -> bool:
        return bool(self._find(name, Kind.FUNC))

    def has_member(self, struct_name: str, member: str) -> bool:
        type_id = self._find(struct_name, Kind.STRUCT, Kind.UNION)
        return bool(type_id) and member in self._member_names(type_id)

    def name_of(self, type_id: int) -> str:
        return self._type(type_id).name

    def layout(self, type_id: int) -> Any:
        if type_id not in self._layouts:
            self._layouts[type_id] = self._build(type_id)
        return self._layouts[type_id]

    def _build(self, type_id: int) -> Any:
        found = self._type(type_id)
        if found.kind in _ALIASES:
            return self.layout(found.size_or_type)
        if found.kind == Kind.ARRAY:
            [(element, _, length)] = found.entries("III", 1)
            is_text = self._resolved(element).name == "char"
            return (ctypes.c_char if is_text else self.layout(element)) * length
        if found.kind in (Kind.STRUCT, Kind.UNION, Kind.DATASEC):
            return self._composite(found)
        size = checked(lib().btf__resolve_size(self._pointer, type_id), "size a type")
        encoding = found.entries("I", 1)[0][0] if found.kind == Kind.INT else 0
        if encoding & _INT_BOOL:
            return ctypes.c_bool
        return (
            _SIGNED[size] if (encoding & _INT_SIGNED or found.flag) and size <= 8 else untyped(size)
        )

    def _composite(self, found: _Type) -> Any:
        """Every gap is spelled out, so ctypes' own idea of alignment does not matter."""
        is_union = found.kind == Kind.UNION
        fields: list[tuple[str, Any]] = []
        anonymous, end = [], 0
        for member in sorted(self._members(found), key=lambda member: member.offset):
            if member.is_bit_field:
                continue
            if member.offset > end:
                fields.append((f"{PADDING}{end}", ctypes.c_uint8 * (member.offset - end)))
            name, layout = member.name, self.layout(member.type_id)
            if not name:
                anonymous.append(name := f"_anonymous{len(fields)}")
            fields.append((name, layout))
            end = 0 if is_union else member.offset + ctypes.sizeof(layout)
        if found.size_or_type > end:
            fields.append((PADDING, ctypes.c_uint8 * (found.size_or_type - end)))
        # Without __slots__, a misspelt field would be accepted and never reach the kernel.
        body = {"__slots__": (), "_layout_": "ms", "_pack_": 1, "_anonymous_": anonymous}
        base = ctypes.Union if is_union else ctypes.Structure
        return type(found.name or "anonymous", (base,), body | {"_fields_": fields})

    def _members(self, found: _Type) -> list[_Member]:
        if found.kind == Kind.DATASEC:
            return [_Member(self.name_of(var), var, at) for var, at, _ in found.entries("III")]
        return [
            _Member(
                self._text(name), type_id, (bits & 0xFFFFFF) // 8, found.flag and bits >> 24 > 0
            )
            for name, type_id, bits in found.entries("III")
        ]

    def _member_names(self, type_id: int) -> set[str]:
        found = self._resolved(type_id)
        names: set[str] = set()
        for member in self._members(found) if found.kind in (Kind.STRUCT, Kind.UNION) else ():
            names |= {member.name} if member.name else self._member_names(member.type_id)
        return names

    def _enumerators(self, found: _Type) -> dict[str, int]:
        if found.kind == Kind.ENUM:
            pairs = found.entries("Ii" if found.flag else "II")
        else:
            halves = found.entries("IIi" if found.flag else "III")
            pairs = [(name, high << 32 | low) for name, low, high in halves]
        return {self._text(name): value for name, value in pairs}

    def _find(self, name: str, *kinds: Kind) -> int:
        ids = (lib().btf__find_by_name_kind(self._pointer, name.encode(), kind) for kind in kinds)
        return next((type_id for type_id in ids if type_id > 0), 0)

    def _require(self, name: str, *kinds: Kind) -> int:
        if type_id := self._find(name, *kinds):
            return type_id
        raise KeyError(f"no {kinds[0].name.lower()} {name} in this BTF")

    def _type(self, type_id: int) -> _Type:
        address = non_null(lib().btf__type_by_id(self._pointer, type_id), "look up a type")
        name, info, size_or_type = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
        kind, count, flag = info >> 24 & 0x1F, info & 0xFFFF, bool(info >> 31)
        return _Type(self._text(name), kind, count, flag, size_or_type, address + _HEADER.size)

    def _resolved(self, type_id: int) -> _Type:
        found = self._type(type_id)
        return self._resolved(found.size_or_type) if found.kind in _ALIASES else found

    def _text(self, offset: int) -> str:
        return str(lib().btf__name_by_offset(self._pointer, offset), "utf-8", "backslashreplace")
