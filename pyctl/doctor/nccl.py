"""Will NCCL get a topology file that it can use, and a whole network plugin?"""

import os
from pathlib import Path

from pyctl.doctor.check import Check, Level
from pyctl.nccl.plugin import Finder, Plugin
from pyctl.nccl.settings import DEFAULT_TOPOLOGY, Lookup, Setting, look_up
from pyctl.place.view import NotAFile, View
from scx_policies.topology import SYSFS, read_attribute

TOPOLOGY, PLUGIN = "nccl-topology", "nccl-plugin"
_VARIABLE = "NCCL_TOPO_FILE"
_GENERATED = "/memfd:ofi_nccl_topo"  # where aws-ofi-nccl writes the file that it makes up


def check_nccl(view: View, sysfs: Path = SYSFS) -> list[Check]:
    lookup = look_up(_VARIABLE, view)
    finder = Finder(view)
    plugin = finder.plugin()
    # The plugin brings its own topology file only if nothing else names one.
    files = _files_for_host(plugin, sysfs) if plugin and not lookup.settings else []
    if not lookup.settings and plugin and (path := _set_by_plugin(files, view, sysfs)):
        lookup.settings.append(Setting(path, f"the network plugin {plugin.path}"))
    return [_check_topology(lookup, view, sysfs), _check_plugin(finder, plugin, files, view)]


def _files_for_host(plugin: Plugin, sysfs: Path) -> list[str]:
    """On EC2, p4d.24xlarge uses p4d-24xl-topo.xml. Elsewhere we cannot tell which it wants."""
    if not (instance := _ec2_instance(sysfs)):
        return plugin.topology_files
    stem = instance.removesuffix("arge")
    names = {f"{stem}-topo.xml", f"{stem.replace('.', '-')}-topo.xml"}
    return [path for path in plugin.topology_files if os.path.basename(path) in names]


def _ec2_instance(sysfs: Path) -> str:
    on_ec2 = read_attribute(sysfs / "class/dmi/id/sys_vendor") == "Amazon EC2"
    return read_attribute(sysfs / "class/dmi/id/product_name") if on_ec2 else ""


def _set_by_plugin(files: list[str], view: View, sysfs: Path) -> str | None:
    if files and _ec2_instance(sysfs):
        return files[0]
    return next((path for name, path in view.open_files().items() if _GENERATED in name), None)


def _check_topology(lookup: Lookup, view: View, sysfs: Path) -> Check:
    if lookup.settings:
        setting, *hidden = lookup.settings
        origin = f"set by {setting.source}"
        if other := next((other for other in hidden if other.value != setting.value), None):
            origin += f", which overrides {other.value} from {other.source}"
        if not setting.value:
            message = f"{_VARIABLE} is empty ({origin}), so NCCL reads no topology file"
            return Check(
                TOPOLOGY, "fail" if other else "warn", message, "Unset it, or name a file."
            )
        return _check_file(setting.value, origin, view, sysfs)
    if lookup.miswritten:
        message = f"NCCL passes over {lookup.miswritten[0]}, which means to set {_VARIABLE}"
        fix = f"Write {_VARIABLE}=/the/path with no spaces, quotes, `export` or byte order mark."
        return Check(TOPOLOGY, "warn", message, fix)
    try:
        view.read(DEFAULT_TOPOLOGY, 0)
    except FileNotFoundError:
        if view.pid and view.started_with is None:
            message = "the job started with no topology file, and we cannot see if it has set one"
            return Check(TOPOLOGY, "unknown", message, "Run this as root.")
        message = "no topology file is set, so NCCL detects the layout itself"
        return Check(TOPOLOGY, "ok", f"{message} (most cloud GPU machines need their vendor's)")
    except OSError:
        pass  # reported below
    return _check_file(DEFAULT_TOPOLOGY, "NCCL's default", view, sysfs)


def _check_file(path: str, origin: str, view: View, sysfs: Path) -> Check:
    # Imported here so that `run` pays for the reader only when there is a file.
    from pyctl.nccl import machine, verdict

    def finding(level: Level, text: str, fix: str = "") -> Check:
        return Check(TOPOLOGY, level, f"topology file {path} ({origin}): {text}", fix)

    try:
        judged = verdict.judge(view.read(path, verdict.MAX_BYTES + 1))
    except NotAFile as error:
        return finding("unknown", f"not read, as {error.strerror}", "Name an ordinary file.")
    except OSError as error:
        judged = verdict.unopened(error)
        if path != path.strip("\"' \t") or path.startswith(("~", "$")):
            fix = "NCCL takes quotes, spaces, ~ and $ as part of the name: write the bare path."
            return finding("fail", f"{judged.problems[0]}; {verdict.EFFECTS['ignored']}", fix)
    if judged.problems:
        problem = judged.problems[0]
        return finding("fail", f"{problem}; {verdict.EFFECTS[judged.outcome]}", problem.fix)
    if not (sysfs / "bus/pci").is_dir():
        text = "NCCL reads it, but there is no PCI bus in sight to compare it with"
        return finding("unknown", text, "Run this where /sys/bus/pci is visible.")
    mismatch = machine.compare(judged.devices, sysfs)
    fix = "Use the vendor's file for this machine type; `scxctl topo` shows what is here."
    if mismatch and mismatch.another_machine:
        return finding("fail", f"it describes another machine: {mismatch.cause}", fix)
    if mismatch:
        return finding("warn", mismatch.cause, fix)
    if judged.warnings:
        return finding("warn", str(judged.warnings[0]), judged.warnings[0].fix)
    return finding("ok", f"NCCL reads it, and this host has its {judged.contents}")


def _check_plugin(finder: Finder, plugin: Plugin | None, files: list[str], view: View) -> Check:
    if plugin is None:
        if finder.setting and finder.names():
            value, source = finder.setting.value, finder.setting.source
            message = f"the network plugin {value} (set by {source}) is not on the library path"
            return Check(PLUGIN, "warn", message, "Add its folder to LD_LIBRARY_PATH.")
        return Check(PLUGIN, "ok", "no network plugin; NCCL uses InfiniBand or sockets")
    name = f"the network plugin {plugin.path}"
    fix = "Install the plugin whole and put its lib folder on LD_LIBRARY_PATH, rather than copy it."
    if files and not any(map(view.can_read, files)):
        message = f"{name} looks for its topology files in {os.path.dirname(files[0])}, in vain"
        return Check(PLUGIN, "warn", message, f"{fix} Or set {_VARIABLE}.")
    try:
        if missing := finder.missing_libraries(plugin):
            return Check(PLUGIN, "warn", f"{name} cannot load without {', '.join(missing)}", fix)
    except ValueError as error:
        return Check(PLUGIN, "warn", f"{name} is not a shared library ({error})", fix)
    return Check(PLUGIN, "ok", f"{name} has the files that it needs")
