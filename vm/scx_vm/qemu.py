"""QEMU's command line."""

import platform
from pathlib import Path

from scx_vm import host
from scx_vm.shape import Shape

_KERNEL_ARGUMENTS = [
    "quiet loglevel=5",
    "panic=-1 oops=panic",  # with -no-reboot, a crash ends QEMU at once
    "nokaslr norandmaps",  # gdb finds symbols, runs repeat, and QEMU translates code once
    # The rest shortens an emulated boot.
    "mitigations=off cryptomgr.notests audit=0 no_timer_check tsc=reliable init_on_alloc=0",
]
# An Intel model, because QEMU's emulated AMD ones cannot describe SMT.
_EMULATED_CPU = {"amd64": "Haswell-v4,-erms,check=off", "arm64": "cortex-a72"}
_MACHINE = {"amd64": "q35,sata=off,smbus=off,usb=off", "arm64": "virt,gic-version=max"}
_SERIAL = {"amd64": "ttyS0", "arm64": "ttyAMA0"}
_PACKAGE = {"amd64": "qemu-system-x86", "arm64": "qemu-system-arm"}


def program() -> str:
    return host.require(f"qemu-system-{platform.machine()}", _PACKAGE[host.arch()])


def accelerator(shape: Shape) -> str:
    """How a guest of this shape runs on this host: `kvm`, `icount`, `parallel` or `serial`."""
    if shape.icount:
        return "icount"
    if host.kvm_works():
        return "kvm"
    return "parallel" if shape.parallel else "serial"


def machine(shape: Shape, image: Path, initramfs: str) -> list[str]:
    arch, mode = host.arch(), accelerator(shape)
    cores = shape.cpu_slots // shape.nodes // shape.smt
    # Recent kernels ignore an emulator's empty CPU sockets, so spare CPUs are present but offline.
    spare = f"maxcpus={shape.cpus}" if shape.cpu_slots > shape.cpus else ""
    arguments = [f"console={_SERIAL[arch]}", *_KERNEL_ARGUMENTS, spare, shape.append]
    return [
        *["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"],
        *["-machine", _MACHINE[arch], "-m", f"{shape.memory}M"],
        *["-cpu", "host" if mode == "kvm" else _EMULATED_CPU[arch]],
        *{
            "kvm": ["-accel", "kvm"],
            "parallel": ["-accel", "tcg,thread=multi"],
            "serial": ["-accel", "tcg,thread=single"],
            "icount": ["-accel", "tcg,thread=single", "-icount", "shift=0,sleep=off"],
        }[mode],
        *["-smp", f"{shape.cpu_slots},sockets={shape.nodes},cores={cores},threads={shape.smt}"],
        *["-kernel", str(image), "-initrd", initramfs, "-append", " ".join(arguments)],
        *_numa(shape),
        *_gpus(shape),
        *["-device", "virtio-serial-pci,bus=pcie.0,max_ports=5"],
    ]


def _numa(shape: Shape) -> list[str]:
    if shape.all_nodes == 1 and not shape.gpus:
        return []
    options = []
    share, rest = divmod(shape.memory, shape.all_nodes)
    for node in range(shape.all_nodes):
        size = share + (rest if node == 0 else 0)
        options += ["-object", f"memory-backend-ram,id=ram{node},size={size}M"]
        options += ["-numa", f"node,nodeid={node},memdev=ram{node}"]
    for node in range(shape.nodes):
        options += ["-numa", f"cpu,node-id={node},socket-id={node}"]
    return options


def _gpus(shape: Shape) -> list[str]:
    """Display adapters at 0000:21:00.0, 0000:29:00.0 and so on, each under its own host bridge."""
    options = []
    for index, node in enumerate(shape.gpus):
        bus = 0x20 + 8 * index
        options += ["-device", f"pxb-pcie,id=pxb{index},bus=pcie.0,bus_nr={bus},numa_node={node}"]
        options += ["-device", f"pcie-root-port,id=port{index},bus=pxb{index},chassis={index + 1}"]
        options += ["-device", f"bochs-display,bus=port{index},romfile="]
    return options


def share(tag: str, folder: Path, writable: bool) -> list[str]:
    path = str(folder).replace(",", ",,")
    access = "off" if writable else "on"
    return [
        "-fsdev",
        f"local,id={tag},path={path},security_model=none,multidevs=remap,readonly={access}",
        *["-device", f"virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}"],
    ]


def stream(name: str, descriptor: int) -> list[str]:
    """Connect a socket to the kernel's console, or to the guest's port of that name."""
    chardev = ["-chardev", f"socket,id={name},fd={descriptor}"]
    if name == "console":
        return [*chardev, "-serial", "chardev:console"]
    return [*chardev, "-device", f"virtserialport,chardev={name},name={name}"]


def terminal() -> list[str]:
    """Connect QEMU's own terminal to the guest's /dev/hvc0, Ctrl-C included."""
    return ["-chardev", "stdio,id=tty,signal=off", "-device", "virtconsole,chardev=tty"]


def debugger(port: int) -> list[str]:
    return ["-S", "-gdb", f"tcp:127.0.0.1:{port}"]
