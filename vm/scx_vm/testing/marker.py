"""What `@pytest.mark.vm(...)` asks for."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import pytest

from scx_policies.errors import UsageError
from scx_vm.shape import Shape

_SHAPE_KEYS = [field.name for field in dataclasses.fields(Shape)]
KEYS = [*_SHAPE_KEYS, "kernel", "once", "alone", "timeout"]


@dataclass(frozen=True)
class Wish:
    shape: Shape
    kernels: list[str]  # "" stands for the harness's default
    alone: bool
    timeout: float


def wish_of(item: pytest.Item) -> Wish | None:
    """Markers add up, and the one nearest to the test wins. None for a test of the host."""
    markers = list(item.iter_markers("vm"))
    if not markers:
        return None
    keys = {key: value for mark in reversed(markers) for key, value in mark.kwargs.items()}
    try:
        if any(mark.args for mark in markers) or not set(keys) <= set(KEYS):
            raise UsageError(f"it takes only the keywords {', '.join(KEYS)}")
        return _wish(keys, item.config)
    except (UsageError, TypeError, ValueError) as error:
        raise pytest.UsageError(f"{item.nodeid}: bad vm marker: {error}") from None


def _wish(keys: dict[str, Any], config: pytest.Config) -> Wish:
    pinned = keys.get("kernel")
    if pinned is None:
        kernels = chosen_kernels(config)
    else:
        kernels = list(pinned) if isinstance(pinned, list | tuple) else [pinned]
        if not kernels or not all(isinstance(name, str) for name in kernels):
            raise UsageError('name a kernel with a string, as in kernel="6.18"')
    return Wish(
        Shape(**{key: keys[key] for key in _SHAPE_KEYS if key in keys}),
        kernels[:1] if keys.get("once") else kernels,
        bool(keys.get("alone")),
        float(keys.get("timeout") or config.getoption("vm_timeout")),
    )


def chosen_kernels(config: pytest.Config) -> list[str]:
    lists = config.getoption("vm_kernel") or config.getini("vm_kernels")
    names = (name.strip() for each in lists for name in each.split(","))
    return list(dict.fromkeys(filter(None, names))) or [""]


def kernel_of(item: pytest.Item, wish: Wish) -> str:
    named = _kernel_in_id(item)
    return named if named in wish.kernels else wish.kernels[0]


def is_surplus(item: pytest.Item, wish: Wish) -> bool:
    """A marker on one parameter is seen only after the test was copied for each kernel."""
    named, chosen = _kernel_in_id(item), chosen_kernels(item.config)
    return bool(named) and named not in wish.kernels and set(wish.kernels) <= set(chosen)


def _kernel_in_id(item: pytest.Item) -> str:
    return str(item.callspec.params.get("_vm_kernel", "")) if hasattr(item, "callspec") else ""
