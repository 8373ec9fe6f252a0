"""Move between Python values and the ctypes objects that BTF describes."""

import ctypes
from typing import Any

PADDING = "_padding"  # the start of the name of a field that only fills a gap


def unwrap(value: Any) -> Any:
    """Scalars as ints and `char` arrays as bytes; structs and other arrays as they are."""
    return value if isinstance(value, ctypes.Structure | ctypes.Union) else _scalar_or_array(value)


def wrap(layout: Any, value: Any) -> Any:
    """`value` as an object of exactly this layout, ready to hand to the kernel."""
    if isinstance(value, layout):
        return value
    if isinstance(value, int):
        return layout(value)
    if isinstance(value, list | tuple):
        return layout(*value)
    raw, size = bytes(value), ctypes.sizeof(layout)
    if len(raw) > size or (len(raw) < size and not isinstance(value, bytes)):
        raise ValueError(f"{len(raw)} bytes do not fit {layout.__name__}, which has {size}")
    return layout.from_buffer_copy(raw.ljust(size, b"\0"))


def records(layout: Any, raw: bytes) -> Any:
    """An iterator's output as an array of structs."""
    return (layout * (len(raw) // ctypes.sizeof(layout))).from_buffer_copy(raw)


def to_python(value: Any) -> Any:
    """A copy made of dicts, lists, ints and bytes."""
    if isinstance(value, ctypes.Structure | ctypes.Union):
        names = [field[0] for field in value._fields_ if not field[0].startswith(PADDING)]
        return {name: to_python(getattr(value, name)) for name in names}
    value = _scalar_or_array(value)
    return [to_python(item) for item in value] if isinstance(value, ctypes.Array | list) else value


def _scalar_or_array(value: Any) -> Any:
    return getattr(value, "value", value)
