"""Patterns for names and cgroup paths. `*` is the only special character."""

import os
from functools import lru_cache

COMM_BYTES = 15  # of a name that the kernel keeps


@lru_cache(maxsize=1 << 16)
def comm_matches(pattern: str, comm: bytes) -> bool:
    return any(name_matches(form, comm) for form in kept_forms(pattern))


@lru_cache(maxsize=1 << 16)
def cgroup_matches(pattern: str, path: str) -> bool:
    parts = [part for part in os.fsencode(path).split(b"/") if part]
    return path_matches(pattern_components(pattern), parts)


def name_matches(pattern: bytes, name: bytes) -> bool:
    first, *rest = pattern.split(b"*")
    if not rest:
        return name == pattern
    if not name.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:
        if (found := name.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return name.endswith(rest[-1], at)


def kept_forms(pattern: str) -> tuple[bytes, ...]:
    """What a name pattern becomes once names are cut to the length that the kernel keeps.

    The kernel cuts in the middle of a character; some libraries cut before it.
    """
    whole = pattern.encode()
    if len(whole.replace(b"*", b"")) <= COMM_BYTES:
        return (whole,)
    cut = whole[:COMM_BYTES]
    return tuple(dict.fromkeys([cut, cut.decode("utf-8", "ignore").encode()]))


def pattern_components(pattern: str) -> list[bytes]:
    return [part for part in pattern.encode().split(b"/") if part]


def path_matches(pattern: list[bytes], path: list[bytes], opaque: bytes | None = None) -> bool:
    """A component of `path` that equals `opaque` is matched by `**` alone."""
    reached = {0}  # how many of the path's components the pattern so far can have taken
    for part in pattern:
        if part == b"**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {
                at + 1
                for at in reached
                if at < len(path) and path[at] != opaque and name_matches(part, path[at])
            }
        if not reached:
            return False
    return len(path) in reached
