"""Our folder in bpffs, which keeps the scheduler alive with no process behind it.

link            the sched_ext attachment: pinned last, so a load that dies leaves nothing running
record-N        the Record of generation N; there are two only during a swap
maps/ programs/ hooks/
                the object's maps, the programs that we run, and its other attachments
"""

import os
import stat
from pathlib import Path

from pyctl.bpf import BpfObject, Btf, Link, Map, Program, host
from pyctl.bpf.maps import pin_bytes, pinned_bytes
from pyctl.sched import records
from pyctl.sched.records import Record
from scx_policies.errors import ScxError
from scx_policies.topology import names_in, numbered_in

FOLDER = host.BPFFS / "scxctl"
LINK = FOLDER / "link"
_RUN_ON_DEMAND = ("syscall", "iter")


def check_folder() -> ScxError | None:
    """bpffs is writable by everyone unless its mount says otherwise."""
    try:
        found = FOLDER.lstat()
    except FileNotFoundError:
        return None
    except PermissionError:
        return ScxError(f"{host.BPFFS} is closed to this user", "Run it with sudo.")
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        return ScxError(
            f"{FOLDER} is not a folder of this user's: it belongs to uid {found.st_uid}",
            "Run it as that user if they loaded the scheduler. If not, remove it.",
        )
    return None


def pin_object(loaded: BpfObject) -> None:
    """Pin every map, or its timers would stop with us, and attach the tracing programs."""
    for folder in (FOLDER, FOLDER / "maps", FOLDER / "programs", FOLDER / "hooks"):
        folder.mkdir(mode=0o700)
    for name in loaded.maps.keys() - loaded.struct_ops.keys():
        loaded.maps[name].pin(FOLDER / "maps" / _pin_name(name))
    for name, program in loaded.programs.items():
        section = loaded.section_of(name)
        if section.startswith(_RUN_ON_DEMAND):
            program.pin(FOLDER / "programs" / name)
        elif "/" in section and not section.startswith("struct_ops"):
            loaded.attach(name).pin(FOLDER / "hooks" / name)


def open_maps(btf: Btf | None) -> dict[str, Map]:
    paths = {name.replace("-", "."): FOLDER / "maps" / name for name in names_in(FOLDER / "maps")}
    return {name: Map.open_pin(path, btf) for name, path in paths.items()}


def open_programs(btf: Btf | None) -> dict[str, Program]:
    folder = FOLDER / "programs"
    return {name: Program.open_pin(folder / name, btf) for name in names_in(folder)}


def generations() -> list[int]:
    return numbered_in(FOLDER, "record-")


def read_record(generation: int) -> Record | None:
    return records.decode(pinned_bytes(_record_path(generation)))


def add_record(record: Record) -> None:
    pin_bytes(_record_path(record.generation), records.encode(record))


def keep_only_record(generation: int) -> None:
    for other in set(generations()) - {generation}:
        _record_path(other).unlink()


def link_is_held() -> bool:
    """True from the load until `detach`, whether or not the kernel has ejected the scheduler."""
    try:
        with Link.open_pin(LINK) as link:
            return link.holds_struct_ops
    except FileNotFoundError:
        return False


def detach() -> None:
    """Unlinking the pin would do this too, but later, perhaps under the next scheduler."""
    if LINK.exists():
        with Link.open_pin(LINK) as link:
            link.detach()


def remove_all() -> None:
    """Whatever is there, so that it also clears what another version pinned."""
    for folder, _, names in os.walk(FOLDER, topdown=False):
        for name in names:
            os.unlink(os.path.join(folder, name))
        os.rmdir(folder)


def _record_path(generation: int) -> Path:
    return FOLDER / f"record-{generation}"


def _pin_name(map_name: str) -> str:
    return map_name.replace(".", "-")  # bpffs allows no dots, and `.bss` has one
