"""BPF maps, with keys and values typed by BTF."""

import ctypes
import errno
import mmap
from functools import cached_property
from pathlib import Path
from typing import Any

from pyctl.bpf.btf import Btf, untyped
from pyctl.bpf.handles import Handle
from pyctl.bpf.libbpf import ENOTSUPP, checked, lib, options, possible_cpus
from pyctl.bpf.values import unwrap, wrap

_PER_CPU = {5, 6, 10, 21}  # enum bpf_map_type
_ARRAY, _PER_CPU_ARRAY, _ARRAY_OF_MAPS = 2, 6, 12
_BATCH_BYTES = 1 << 20
_SMALLEST_BATCH = 64  # a batch must hold a whole hash bucket


class _CreateOptions(ctypes.Structure):
    _fields_ = (
        ("sz", ctypes.c_size_t),
        ("btf", ctypes.c_uint32 * 4),
        ("inner_map_fd", ctypes.c_uint32),
    )


class Map(Handle):
    """Reads return copies. A per-CPU map's value is a list with an item for each possible CPU."""

    def __init__(self, fd: int, btf: Btf | None = None) -> None:
        super().__init__(fd, btf)
        info = self._info("I4xIII4x16s24xIII")
        self._type, self._key_size, self._value_size = info[:3]
        self.max_entries: int = info[3]
        self.name: str = info[4].rstrip(b"\0").decode()
        self._btf_id, self._key_type, self._value_type = info[5:]

    @property
    def btf(self) -> Btf:
        self._btf = self._btf or Btf.of_id(self._btf_id)
        return self._btf

    @cached_property
    def Key(self) -> Any:
        return self.btf.layout(self._key_type) if self._key_type else untyped(self._key_size)

    @cached_property
    def Value(self) -> Any:
        return self.btf.layout(self._value_type) if self._value_type else untyped(self._value_size)

    def __getitem__(self, key: Any) -> Any:
        buffer = ctypes.create_string_buffer(self._slot_size)
        result = lib().bpf_map_lookup_elem(self.fd, self._key(key), buffer)
        if result == -errno.ENOENT:
            raise KeyError(key)
        checked(result, f"read the map {self.name}")
        return self._decode(buffer, 0)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def __setitem__(self, key: Any, value: Any) -> None:
        values = value if self._type in _PER_CPU else [value]
        raw = b"".join(bytes(wrap(self.Value, one)).ljust(self._stride, b"\0") for one in values)
        if len(raw) != self._slot_size:
            raise ValueError(f"the map {self.name} takes one value for each possible CPU")
        result = lib().bpf_map_update_elem(self.fd, self._key(key), raw, 0)
        checked(result, f"write the map {self.name}")

    def delete(self, key: Any) -> None:
        """A key that is not there is no error."""
        result = lib().bpf_map_delete_elem(self.fd, self._key(key))
        if result != -errno.ENOENT:
            checked(result, f"delete from the map {self.name}")

    def clear(self) -> None:
        """Empty a hash map, or zero an array."""
        zero = [b""] * possible_cpus() if self._type in _PER_CPU else b""
        for key in self.keys():
            if self._type in (_ARRAY, _PER_CPU_ARRAY):
                self[key] = zero
            else:
                self.delete(key)

    def keys(self) -> list[Any]:
        seen: dict[bytes, None] = {}  # a walk starts again when its current key is deleted
        key, following = None, ctypes.create_string_buffer(self._key_size)
        while (result := lib().bpf_map_get_next_key(self.fd, key, following)) != -errno.ENOENT:
            checked(result, f"list the map {self.name}")
            key = following.raw
            seen[key] = None
        return [unwrap(self.Key.from_buffer_copy(raw)) for raw in seen]

    def items(self) -> list[tuple[Any, Any]]:
        size = min(self.max_entries, max(_SMALLEST_BATCH, _BATCH_BYTES // self._slot_size))
        keys = ctypes.create_string_buffer(size * self._key_size)
        values = ctypes.create_string_buffer(size * self._slot_size)
        position, start = ctypes.create_string_buffer(max(8, self._key_size)), None
        items: list[tuple[Any, Any]] = []
        while True:
            count = ctypes.c_uint32(size)
            result = lib().bpf_map_lookup_batch(
                self.fd, start, position, keys, values, ctypes.byref(count), None
            )
            if result == -ENOTSUPP:
                pairs = ((key, self.get(key)) for key in self.keys())
                return [pair for pair in pairs if pair[1] is not None]
            if result != -errno.ENOENT:
                checked(result, f"read the map {self.name}")
            for index in range(count.value):
                key = unwrap(self.Key.from_buffer_copy(keys, index * self._key_size))
                items.append((key, self._decode(values, index * self._slot_size)))
            if result:
                return items
            start = position

    def view(self) -> Any:
        """A BPF_F_MMAPABLE array, live. The map stays in the kernel while the view exists."""
        if self.max_entries > 1 and self._value_size % 8:
            raise ValueError(f"the values of {self.name} must be a multiple of 8 bytes long")
        layout = self.Value * self.max_entries
        return layout.from_buffer(mmap.mmap(self.fd, ctypes.sizeof(layout)))

    @cached_property
    def _stride(self) -> int:
        return int(-(-self._value_size // 8) * 8 if self._type in _PER_CPU else self._value_size)

    @cached_property
    def _slot_size(self) -> int:
        return self._stride * (possible_cpus() if self._type in _PER_CPU else 1)

    def _key(self, key: Any) -> bytes:
        return bytes(wrap(self.Key, key))

    def _decode(self, buffer: Any, start: int) -> Any:
        offsets = range(start, start + self._slot_size, self._stride)
        values = [unwrap(self.Value.from_buffer_copy(buffer, offset)) for offset in offsets]
        return values if self._type in _PER_CPU else values[0]


def pin_bytes(path: Path, data: bytes) -> None:
    """bpffs holds no plain files, so the bytes go in a map. The pin appears whole or not at all."""
    with _create(_ARRAY, "scxctl_bytes", len(data)) as holder:
        holder[0] = data
        holder.pin(path)


def pinned_bytes(path: Path) -> bytes:
    with Map.open_pin(path) as holder:
        return bytes(wrap(holder.Value, holder[0]))


def wait_for_running_programs() -> None:
    """Return once every non-sleepable program that is running now has finished.

    Updating a map of maps makes the kernel wait so. membarrier(2) would fail under nohz_full.
    """
    with (
        _create(_ARRAY, "scxctl_inner", 4) as inner,
        _create(_ARRAY_OF_MAPS, "scxctl_outer", 4, inner.fd) as outer,
    ):
        outer[0] = inner.fd


def _create(kind: int, name: str, value_size: int, inner_fd: int = 0) -> Map:
    request = ctypes.byref(options(_CreateOptions, inner_map_fd=inner_fd))
    fd = lib().bpf_map_create(kind, name.encode(), 4, value_size, 1, request)
    return Map(checked(fd, "create a map"))
