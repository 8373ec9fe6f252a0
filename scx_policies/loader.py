"""The one-line hook for any training loop: wrap what it iterates over."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar, cast

from scx_policies.naming import name_thread
from scx_policies.steps import step

Loader = TypeVar("Loader", bound=Iterable[Any])


def marked(loader: Loader, *, every: int = 1) -> Loader:
    """`loader`, but the thread that iterates over it is named and each batch marks a step.

    A step ends when the loop asks for the next batch. With gradient accumulation, set `every` to
    the number of batches in a step. The result passes for the loader, in `isinstance` too.
    """
    if not isinstance(every, int) or every < 1:
        raise ValueError(f"every={every!r} is not a number of batches, 1 or more")
    if isinstance(loader, _Marked):
        return cast(Loader, marked(loader.__wrapped__, every=every))
    if isinstance(loader, Iterator):
        return cast(Loader, _batches(loader, every))
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise TypeError(f"marked() takes a DataLoader or an iterable, not {type(loader).__name__}")
    return cast(Loader, (_SizedMarked if isinstance(loader, Sized) else _Marked)(loader, every))


def _batches(batches: Iterator[Any], every: int) -> Iterator[Any]:
    name_thread()
    taken = 0
    while True:
        try:
            yield next(batches)  # no variable holds the batch, so the loop can free its memory
        except StopIteration:
            break
        taken += 1
        if taken % every == 0:
            step()
    if taken % every:  # an epoch's last, shorter step
        step()


class _Marked:
    """Frameworks reach through a loader for its sampler, dataset and state, so forward it all."""

    __slots__ = ("__wrapped__", "_batches_per_step")
    __wrapped__: Any
    _batches_per_step: int

    def __init__(self, loader: Any, every: int) -> None:
        object.__setattr__(self, "__wrapped__", loader)
        object.__setattr__(self, "_batches_per_step", every)

    def __iter__(self) -> Iterator[Any]:
        return _batches(iter(self.__wrapped__), self._batches_per_step)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # torchtnt and Composer reshuffle between epochs only if isinstance(loader, DataLoader).
        return self.__wrapped__.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__, self._batches_per_step)

    def __repr__(self) -> str:
        return f"marked({self.__wrapped__!r})"


class _SizedMarked(_Marked):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self.__wrapped__)
