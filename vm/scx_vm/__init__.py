"""Boot the host's own files on another kernel in QEMU."""

from scx_vm.errors import GuestLost, GuestTimeout
from scx_vm.image import Kernel
from scx_vm.kernels import find_kernel
from scx_vm.runner import Result, run
from scx_vm.shape import Shape

__all__ = ["GuestLost", "GuestTimeout", "Kernel", "Result", "Shape", "find_kernel", "run"]
