"""Give the calling thread the name that a policy looks for."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

TRAINER_NAME = "trainer_main"
_PR_SET_NAME = 15
_PR_GET_NAME = 16


def name_thread(name: str = TRAINER_NAME) -> None:
    """Name the calling thread. The kernel keeps 15 bytes. Does nothing where it cannot."""
    # Set it even if unchanged: a thread that only inherited the name thereby claims it.
    _set_name(_encode(name))


def named(name: str = TRAINER_NAME) -> "contextlib._GeneratorContextManager[None]":
    """Name the calling thread for a `with` block or a decorated function, then restore it."""
    return _named(_encode(name))


@contextlib.contextmanager
def _named(name: bytes) -> Iterator[None]:
    previous = _get_name()
    _set_name(name)
    try:
        yield
    finally:
        if previous is not None:
            _set_name(previous)


def _encode(name: str) -> bytes:
    if not isinstance(name, str):
        hint = "; as a decorator, write @named()" if callable(name) else ""
        raise TypeError(f"a thread's name is a str, not {type(name).__name__}{hint}")
    if not name or "\0" in name:
        raise ValueError("a thread's name cannot be empty or hold a NUL character")
    return name.encode("utf-8", "surrogateescape")


def _set_name(name: bytes) -> None:
    if prctl := _prctl():
        prctl(_PR_SET_NAME, name, None, None, None)


def _get_name() -> bytes | None:
    if not (prctl := _prctl()):
        return None
    import ctypes

    name = ctypes.create_string_buffer(16)
    return name.value if prctl(_PR_GET_NAME, name, None, None, None) == 0 else None


@functools.cache
def _prctl() -> Callable[..., int] | None:
    if sys.platform != "linux":
        return None
    try:
        import ctypes

        # PyDLL keeps the GIL. Giving it up could cost the trainer 5 ms beside a busy thread.
        return ctypes.PyDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return None
