"""Kernel bindings: a thin layer over the system's libbpf, with layouts taken from BTF."""

from pyctl.bpf import host
from pyctl.bpf.btf import Btf
from pyctl.bpf.handles import Link, Program
from pyctl.bpf.libbpf import BpfError, possible_cpus
from pyctl.bpf.maps import Map
from pyctl.bpf.objects import BpfObject, Globals, object_path
from pyctl.bpf.values import records, to_python
from pyctl.bpf.verifier import VerifierError

__all__ = [
    "BpfError",
    "BpfObject",
    "Btf",
    "Globals",
    "Link",
    "Map",
    "Program",
    "VerifierError",
    "host",
    "object_path",
    "possible_cpus",
    "records",
    "to_python",
]
