"""Where NCCL takes a setting from: the environment, the user's file, then the host's."""

import os
from dataclasses import dataclass

from pyctl.place.view import View

DEFAULT_TOPOLOGY = "/var/run/nvidia-topologyd/virtualTopology.xml"
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Setting:
    value: str
    source: str


@dataclass(frozen=True)
class Lookup:
    settings: list[Setting]  # the first is in effect, and hides the rest
    miswritten: list[str]  # lines that mean to set it, but that NCCL passes over


def look_up(name: str, view: View) -> Lookup:
    found = Lookup([], [])
    at_start = view.environ if view.started_with is None else view.started_with
    if name in view.environ and name in at_start:
        found.settings.append(Setting(at_start[name], "the environment"))
    for path in dict.fromkeys(_conf_files(view)):
        try:
            text = os.fsdecode(view.read(path, _MAX_BYTES))
        except OSError:
            continue
        for number, line in enumerate(text.split("\n"), start=1):
            key, equals, value = line.removesuffix("\r").partition("=")
            source = f"line {number} of {path}"
            if equals and key == name:
                found.settings.append(Setting(value.partition("\0")[0], source))
            elif equals and key.lstrip("\ufeff").split() in ([name], ["export", name]):
                found.miswritten.append(source)
    # NCCL itself copies its files' settings into the environment.
    if name in view.environ and view.environ[name] not in (s.value for s in found.settings[:1]):
        found.settings.insert(0, Setting(view.environ[name], "the job's script or a plugin"))
    return found


def _conf_files(view: View) -> list[str]:
    home = view.environ.get("HOME")
    users = view.environ.get("NCCL_CONF_FILE") or (home and f"{home}/.nccl.conf")
    return [users, "/etc/nccl.conf"] if users else ["/etc/nccl.conf"]
