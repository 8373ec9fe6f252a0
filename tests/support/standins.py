"""A library with the CUDA runtime's symbols, for hosts without a GPU."""

from pathlib import Path

from support.objects import program


def cudart():
    """Call this at import, so that the host compiles it and guests find it done."""
    return program(Path(__file__).with_name("cudart.c"), "-shared", "-fPIC", "-O0")
