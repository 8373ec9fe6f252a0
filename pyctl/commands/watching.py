"""What the commands `latency`, `top` and `export` share."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    pids = click.option(
        "--pid",
        "pids",
        type=click.IntRange(min=1),
        metavar="PID",
        multiple=True,
        help="Only this process's threads. May repeat.",
    )
    cgroups = click.option(
        "--cgroup",
        "cgroups",
        metavar="GLOB",
        multiple=True,
        help="Only threads in matching cgroups and below. May repeat.",
    )
    return pids(cgroups(command))


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are the normal ways to end these commands."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
