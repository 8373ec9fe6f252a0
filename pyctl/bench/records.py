"""Turn JSON back into the dataclasses that it came from, checking each value's type."""

import dataclasses
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def restore(kind: type[T], data: Any) -> T:
    """Raises ValueError, naming the place. Keys that a later version added are ignored."""
    return typing.cast(T, _restore(kind, data, ""))


def _restore(kind: Any, data: Any, place: str) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # only `X | None` is used
        return None if data is None else _restore(parts[0], data, place)
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _restore_fields(kind, data, place)
    if origin is list and isinstance(data, list):
        return [_restore(parts[0], item, f"{place}[{n}]") for n, item in enumerate(data)]
    if origin is dict and isinstance(data, dict):
        return {key: _restore(parts[1], item, f"{place}.{key}") for key, item in data.items()}
    if kind is float and type(data) in (int, float) and 0 <= data < 1e18:
        return float(data)
    if kind is int and type(data) is float and data.is_integer():
        return int(data)
    if kind is not float and type(data) is kind:
        return data
    raise ValueError(f"{place.lstrip('.') or 'the top level'} has an unexpected value")


def _restore_fields(kind: Any, data: dict[str, Any], place: str) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        inner = f"{place}.{field.name}"
        if field.name in data:
            values[field.name] = _restore(field.type, data[field.name], inner)
        elif field.default is field.default_factory:  # both are MISSING
            raise ValueError(f"{inner.lstrip('.')} is missing")
    return kind(**values)
