"""The GPUs that a job can use, numbered as CUDA or ROCm numbers them.

`root` is the folder that holds `sys`, `proc` and `dev`.
"""

import contextlib
import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scx_policies import pci
from scx_policies.topology import names_in, numbered_in, read_facts

ROOT = Path("/")
_NVIDIA_GPUS = "proc/driver/nvidia/gpus"
_KFD_NODES = "sys/class/kfd/kfd/topology/nodes"
_NOT_FOR_COMPUTE = {"vfio-pci", "pci-stub", "nouveau", "radeon"}


@dataclass(frozen=True)
class Gpu:
    device: pci.PciDevice
    name: str = ""
    uuids: tuple[str, ...] = ()  # its own, then those of its MIG instances
    device_file: str = ""


def list_gpus(root: Path = ROOT) -> list[Gpu]:
    """Before `CUDA_VISIBLE_DEVICES` applies. NVML can only speak for this process's own root."""
    return (
        (_from_nvml() if root == ROOT else [])
        or _from_nvidia_driver(root)
        or _from_bus(root, pci.NVIDIA)
        or _from_amd_driver(root)
        or _from_bus(root, pci.AMD)
    )


def visible_gpus(gpus: list[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """What the job calls cuda:0, cuda:1 and so on."""
    variables = ["CUDA_VISIBLE_DEVICES"]
    if gpus and gpus[0].device.vendor == pci.AMD:
        hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else variables[0]
        variables = ["ROCR_VISIBLE_DEVICES", hip]  # the second selects among the first's
    for variable in variables:
        if variable in environ:
            gpus = _select(gpus, environ[variable])
    return gpus


def order_is_known(gpus: list[Gpu], environ: Mapping[str, str]) -> bool:
    """Unless told otherwise CUDA puts the fastest model first, by a rule of its own."""
    models = {gpu.device.model for gpu in gpus if gpu.device.vendor == pci.NVIDIA}
    return (
        len(models) <= 1
        or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-"))
    )


def find_by_uuid(gpus: list[Gpu], prefix: str) -> Gpu | None:
    """The one GPU whose UUID starts so."""
    if prefix.startswith("MIG-GPU-"):  # the older form, MIG-GPU-UUID/instance/instance
        prefix = prefix.removeprefix("MIG-").partition("/")[0]
    prefix = prefix.lower()
    found = [gpu for gpu in gpus if any(uuid.lower().startswith(prefix) for uuid in gpu.uuids)]
    return found[0] if len(found) == 1 else None


def _select(gpus: list[Gpu], setting: str) -> list[Gpu]:
    """As in CUDA, a bad entry ends the list and a repeated one empties it."""
    chosen: dict[int | str, Gpu] = {}
    for entry in map(str.strip, setting.split(",")):
        number = re.match(r"\+?[0-9]{1,9}", entry)
        key = int(number[0]) if number else entry
        if isinstance(key, int):
            gpu = gpus[key] if key < len(gpus) else None
        else:
            gpu = find_by_uuid(gpus, key) if key.startswith(("GPU-", "MIG-")) else None
        if gpu is None:
            break
        if key in chosen:
            return []
        chosen[key] = gpu
    return list(chosen.values())


def _from_nvml() -> list[Gpu]:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        return []
    gpus = []
    with contextlib.suppress(nvml.NVMLError):  # no driver
        nvml.nvmlInit()
        try:
            for index in range(nvml.nvmlDeviceGetCount()):
                with contextlib.suppress(nvml.NVMLError):  # withheld from this job, or lost
                    gpus.append(_describe(nvml, nvml.nvmlDeviceGetHandleByIndex(index)))
        finally:
            nvml.nvmlShutdown()
    return gpus


def _describe(nvml: Any, handle: Any) -> Gpu:
    info = nvml.nvmlDeviceGetPciInfo(handle)
    address = f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"
    unlisted = pci.PciDevice(address, pci.DISPLAY, pci.NVIDIA, info.pciDeviceId >> 16, None)
    uuids = [nvml.nvmlDeviceGetUUID(handle)]
    with contextlib.suppress(nvml.NVMLError):  # a model without MIG
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(nvml.NVMLError):  # an empty slot
                instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                uuids.append(nvml.nvmlDeviceGetUUID(instance))
    name = os.fsdecode(nvml.nvmlDeviceGetName(handle))  # bytes in older releases
    return Gpu(pci.read_device(address) or unlisted, name, tuple(map(os.fsdecode, uuids)))


def _from_nvidia_driver(root: Path) -> list[Gpu]:
    gpus = []
    for address in sorted(names_in(root / _NVIDIA_GPUS), key=lambda name: (len(name), name)):
        facts = read_facts(root / _NVIDIA_GPUS / address / "information")
        device = pci.read_device(address, root / "sys")
        if device and facts.get("GPU Excluded") != "Yes":
            uuids = tuple(facts.get("GPU UUID", "").split())
            file = f"/dev/nvidia{facts.get('Device Minor')}"
            gpus.append(Gpu(device, facts.get("Model", ""), uuids, file))
    return _permitted(gpus, root)


def _from_amd_driver(root: Path) -> list[Gpu]:
    """ROCm numbers GPUs in the driver's order, which need not be the bus's."""
    gpus = []
    for node in numbered_in(root / _KFD_NODES):
        facts = read_facts(root / _KFD_NODES / f"{node}/properties", " ")
        if facts.get("simd_count", "0") == "0":  # a CPU, or withheld from this job
            continue
        bus, function = divmod(int(facts["location_id"]), 256)
        slot = f"{int(facts.get('domain', 0)):04x}:{bus:02x}:{function >> 3:02x}"
        # The partitions of one GPU appear as further functions, which the bus does not have.
        for address in (f"{slot}.{function & 7}", f"{slot}.0"):
            if (device := pci.read_device(address, root / "sys")) and device.is_gpu:
                uuid = f"GPU-{int(facts.get('unique_id', 0)):016x}"
                file = f"/dev/dri/renderD{facts.get('drm_render_minor')}"
                gpus.append(Gpu(device, "", (uuid,), file))
                break
    return _permitted(gpus, root)


def _from_bus(root: Path, vendor: int) -> list[Gpu]:
    return [
        Gpu(device)
        for device in pci.read_gpu_devices(root / "sys")
        if device.vendor == vendor
        and pci.driver_of(device.address, root / "sys") not in _NOT_FOR_COMPUTE
    ]


def _permitted(gpus: list[Gpu], root: Path) -> list[Gpu]:
    """Containers and Slurm withhold device files, and the runtime numbers only what is left.

    With no device file at all, keep every GPU: NVIDIA's are made on first use.
    """
    return [gpu for gpu in gpus if os.access(root / gpu.device_file[1:], os.R_OK)] or gpus
