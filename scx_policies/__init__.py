"""What a training script imports. It needs only the standard library, and no privilege."""

from typing import TYPE_CHECKING, Any

from scx_policies.callbacks import huggingface_callback, lightning_callback
from scx_policies.loader import marked
from scx_policies.naming import name_thread, named
from scx_policies.steps import step

if TYPE_CHECKING:
    from scx_policies.binding import bind_to_gpu

__all__ = [
    "bind_to_gpu",
    "huggingface_callback",
    "lightning_callback",
    "marked",
    "name_thread",
    "named",
    "step",
]


def __getattr__(name: str) -> Any:
    if name == "bind_to_gpu":  # imported on demand, since most scripts and commands never bind
        from scx_policies.binding import bind_to_gpu

        return bind_to_gpu
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
