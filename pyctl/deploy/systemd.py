"""Install and remove the systemd unit."""

import dataclasses
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pyctl.bpf import host
from pyctl.deploy import files
from scx_policies.errors import ScxError
from scx_policies.policy import Policy, builtin_names, load_policy, to_toml

UNIT = Path("/etc/systemd/system/scxctl.service")
POLICY_FILE = Path("/etc/scxctl/policy.toml")
_BOOTED = Path("/run/systemd/system")
_HEADING = "# The policy of scxctl.service. After a change: systemctl reload scxctl\n"


@dataclasses.dataclass(frozen=True)
class Installed:
    policy: str
    policy_file: Path
    unit: Path
    started: bool


def install(source: str, cgroups: Sequence[str], uids: Sequence[str], start: bool) -> Installed:
    """If the service does not take the new files, the old ones are put back."""
    policy = load_policy(source).confined(cgroups, uids)
    if not shutil.which("systemctl") or (start and not _BOOTED.is_dir()):
        raise ScxError(
            "systemd is not running here",
            "In an image that will boot it, add --no-start. Elsewhere, use `scxctl load`.",
        )
    if start:
        host.require_scheduling()
    wanted = {POLICY_FILE: policy_text(policy, source), UNIT: unit_text()}
    before = {path: path.read_text() for path in wanted if path.exists()}
    for path, text in wanted.items():
        files.put(path, text)
    if start:
        try:
            _start(same_unit=before.get(UNIT) == wanted[UNIT])
        except ScxError:
            for path in wanted:
                files.put(path, before[path]) if path in before else path.unlink()
            _systemctl("daemon-reload")
            raise
    _systemctl("enable", UNIT.name)
    return Installed(policy.name, POLICY_FILE, UNIT, start)


def uninstall() -> bool:
    """False if it was not installed. The policy file stays, since people edit it."""
    if not UNIT.exists():
        return False
    if _BOOTED.is_dir():
        _systemctl("stop", UNIT.name)
    _systemctl("disable", UNIT.name)
    UNIT.unlink()
    if _BOOTED.is_dir():
        _systemctl("daemon-reload")
    return True


def policy_text(policy: Policy, source: str) -> str:
    """A built-in policy is extended, not copied, so that it follows upgrades."""
    if source in builtin_names():
        rest = to_toml(dataclasses.replace(policy, classes=()))
        return f'{_HEADING}extends = "{source}"\n{rest}'
    return _HEADING + to_toml(policy)


def unit_text() -> str:
    libraries = files.library_path()
    return files.template(
        UNIT.name,
        ENVIRONMENT=_quoted(f"LD_LIBRARY_PATH={libraries}") if libraries else "",
        SCXCTL=" ".join([_quoted(files.SCXCTL[0]), *files.SCXCTL[1:]]),
        POLICY=str(POLICY_FILE),
    )


def _start(same_unit: bool) -> None:
    _systemctl("daemon-reload")
    _systemctl("reload-or-restart" if same_unit else "restart", UNIT.name)


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped.replace("%", "%%")}"'


def _systemctl(*arguments: str) -> None:
    command = ["systemctl", "--no-ask-password", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ScxError(
            f"`systemctl {' '.join(arguments)}` failed: {done.stderr.strip()}",
            "Run it as root, and read the cause with `journalctl -t scxctl -n 20`.",
        )
