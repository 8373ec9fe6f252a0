"""PCI devices, as sysfs describes them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from scx_policies.topology import SYSFS, names_in, read_attribute

DEVICES = "bus/pci/devices"
NVIDIA = 0x10DE
AMD = 0x1002
NETWORK, DISPLAY, ACCELERATOR = 0x02, 0x03, 0x12
# Old ATI chips that serve as management displays. Today's are ASPEED's and Matrox's.
_MANAGEMENT_DISPLAYS = {(AMD, 0x4752), (AMD, 0x515E), (AMD, 0x5159)}


@dataclass(frozen=True)
class PciDevice:
    address: str
    base_class: int
    vendor: int
    model: int
    node: int | None  # None where the firmware does not say

    @property
    def is_gpu(self) -> bool:
        return (
            self.base_class in (DISPLAY, ACCELERATOR)
            and self.vendor in (NVIDIA, AMD)
            and (self.vendor, self.model) not in _MANAGEMENT_DISPLAYS
        )


def parse_address(text: str) -> str | None:
    """An address as sysfs spells it. NVML prints a longer domain, and lspci often none."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else None


def read_device(address: str, sysfs: Path = SYSFS) -> PciDevice | None:
    def number(name: str, default: int = 0) -> int:
        return int(read_attribute(sysfs / DEVICES / address / name) or str(default), 0)

    if (class_code := number("class", -1)) < 0:
        return None
    node = number("numa_node", -1)
    return PciDevice(
        address, class_code >> 16, number("vendor"), number("device"), node if node >= 0 else None
    )


def read_devices(*base_classes: int, sysfs: Path = SYSFS) -> list[PciDevice]:
    """The devices of these classes, in address order."""
    found = []
    for address in sorted(names_in(sysfs / DEVICES), key=lambda name: (len(name), name)):
        # A two-socket server has hundreds of functions: read one file of those we do not want.
        class_code = int(read_attribute(sysfs / DEVICES / address / "class") or "0", 0)
        if class_code >> 16 in base_classes and (device := read_device(address, sysfs)):
            found.append(device)
    return found


def read_gpu_devices(sysfs: Path = SYSFS) -> list[PciDevice]:
    """Every GPU on the bus, whether or not this process may use it."""
    return [device for device in read_devices(DISPLAY, ACCELERATOR, sysfs=sysfs) if device.is_gpu]


def driver_of(address: str, sysfs: Path = SYSFS) -> str:
    try:
        return Path(os.readlink(sysfs / DEVICES / address / "driver")).name
    except OSError:
        return ""
