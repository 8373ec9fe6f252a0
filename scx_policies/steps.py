"""Mark the end of each training step where `scxctl` can read it.

The marks go into a ring in an anonymous memory file, which root opens through /proc/PID/fd. That
works across a container's namespaces, and the file vanishes with the process. A lock on a byte
range far past its end announces it: /proc/locks then lists every marking process on the host.
"""

import os
from _thread import get_native_id
from time import monotonic_ns

FILE_NAME = "scx_policies.steps"
LOCK_START = 0x5343_5853_5445  # the locked range ends at LOCK_START + the file's descriptor

# The file is an array of signed 64-bit words: a header, then the ring of CLOCK_MONOTONIC times.
FORMAT = 1
FORMAT_WORD, THREAD_WORD, COUNT_WORD, FIRST_MARK_WORD = range(4)
RING_MARKS = 8192
FILE_BYTES = 8 * (FIRST_MARK_WORD + RING_MARKS)

_words: memoryview | None = None
_descriptor: int | None = None


def step() -> None:
    """Mark the end of a step. Makes no system call after the first time, and never fails."""
    words = _words or _start()
    now = monotonic_ns()
    count = words[COUNT_WORD]
    words[FIRST_MARK_WORD + count % RING_MARKS] = now
    words[COUNT_WORD] = count + 1


def _start() -> memoryview:
    global _words
    try:
        _words = _publish()
    except (OSError, AttributeError, ImportError, ValueError):  # not Linux, a sandbox or a limit
        _words = memoryview(bytearray(FILE_BYTES)).cast("q")
    return _words


def _publish() -> memoryview:
    import fcntl
    import mmap

    global _descriptor
    _descriptor = descriptor = os.memfd_create(FILE_NAME)
    os.pwrite(descriptor, bytes(FILE_BYTES), 0)  # fails now, rather than by SIGBUS in a step
    words = memoryview(mmap.mmap(descriptor, FILE_BYTES)).cast("q")
    words[FORMAT_WORD] = FORMAT
    words[THREAD_WORD] = get_native_id()
    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, descriptor + 1, LOCK_START)
    return words


def _forget_parents_ring() -> None:
    global _words, _descriptor
    descriptor, _words, _descriptor = _descriptor, None, None
    if descriptor is None:
        return
    try:
        if FILE_NAME in os.readlink(f"/proc/self/fd/{descriptor}"):  # the number may be reused
            os.close(descriptor)
    except OSError:
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_ring)
