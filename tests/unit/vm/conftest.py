import lzma
import struct
import subprocess

import pytest

from scx_vm.image import BOOT_DRIVERS


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCX_VM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def install(tmp_path):
    """Lay out a made-up kernel as Debian does, with 9p as a module that needs another."""

    def lay_out(release, sched_ext=True, lacking=()):
        root = tmp_path / f"root-{release}"
        settings = dict.fromkeys(BOOT_DRIVERS, "y") | {"9P_FS": "m"}
        settings |= {"SCHED_CLASS_EXT": "y"} if sched_ext else {}
        image = bytearray(0x400)
        image[0x202:0x206] = b"HdrS"
        struct.pack_into("<H", image, 0x20E, 0x200)
        modules = f"lib/modules/{release}/kernel/fs"
        files = {
            f"boot/vmlinuz-{release}": image + f"{release} (builder)".encode(),
            f"boot/config-{release}": "".join(
                f"CONFIG_{name}={value}\n"
                for name, value in settings.items()
                if name not in lacking
            ).encode(),
            f"{modules}/9p/9p.ko.xz": lzma.compress(b"9p\0depends=netfs\0"),
            f"{modules}/netfs/netfs.ko": b"netfs\0depends=\0",
        }
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root

    return lay_out


@pytest.fixture
def package(install, tmp_path):
    def pack(release, **options):
        root = install(release, **options)
        (root / "DEBIAN").mkdir(mode=0o755)
        (root / "DEBIAN/control").write_text("Package: linux\nVersion: 1\nArchitecture: all\n")
        path = tmp_path / f"linux-image-{release}_1_all.deb"
        subprocess.run(["dpkg-deb", "--build", root, path], check=True, capture_output=True)
        return path

    return pack
