"""Whether a topology file describes this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyctl.nccl.verdict import Device
from scx_policies import pci
from scx_policies.text import counted
from scx_policies.topology import read_nodes

_CLASSES = {"gpu": (pci.DISPLAY, pci.ACCELERATOR), "nic": (pci.NETWORK,)}
_NOUNS = {"gpu": "GPU", "nic": "NIC", "unstated": "device"}


@dataclass(frozen=True)
class Mismatch:
    cause: str
    another_machine: bool  # else this one, with parts left out or moved


def compare(devices: Sequence[Device], sysfs: Path) -> Mismatch | None:
    """Bridges do not count: vendors make up their addresses."""
    listed = {device: _find(device, sysfs) for device in devices if device.address is not None}
    found = {device: real for device, real in listed.items() if real}
    for device, real in found.items():
        if device.kind == "gpu" and real.is_gpu and device.model not in (None, real.model):
            cause = f"its GPU at {real.address} is model {device.model:04x}, not {real.model:04x}"
            return Mismatch(cause, True)
    for kind, noun in _NOUNS.items():
        of_kind = [device for device in listed if device.kind == kind]
        if absent := [str(device.address) for device in of_kind if device not in found]:
            cause = f"this host lacks {len(absent)} of its {counted(len(of_kind), noun)}"
            # Clouds rent the same machine with fewer NICs.
            decisive = kind == "gpu" or not found or (kind == "unstated" and len(absent) > 1)
            return Mismatch(f"{cause} ({_some(absent)})", decisive)
    gpus = pci.read_gpu_devices(sysfs)
    unlisted = [gpu.address for gpu in gpus if gpu not in found.values()]
    if 0 < len(unlisted) < len(gpus):  # a file of NICs alone leaves every GPU to NCCL
        cause = f"it leaves out {len(unlisted)} of this host's {len(gpus)} GPUs"
        return Mismatch(f"{cause} ({_some(unlisted)})", False)
    return _misplaced(found) if len(read_nodes(sysfs)) > 1 else None


def _find(device: Device, sysfs: Path) -> pci.PciDevice | None:
    address = pci.parse_address(device.address or "")
    real = pci.read_device(address, sysfs) if address else None
    classes = _CLASSES.get(device.kind, (*_CLASSES["gpu"], *_CLASSES["nic"]))
    return real if real and real.base_class in classes else None


def _misplaced(found: dict[Device, pci.PciDevice]) -> Mismatch | None:
    """Only a doubt, since a file may be there to correct the firmware."""
    for device, real in found.items():
        if None not in (device.node, real.node) and device.node != real.node:
            cause = f"it puts {real.address} on node {device.node}, the firmware on {real.node}"
            return Mismatch(cause, False)
    return None


def _some(addresses: list[str]) -> str:
    return ", ".join(addresses[:2]) + (", ..." if len(addresses) > 2 else "")
