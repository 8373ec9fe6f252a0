"""Check and normalise single values, whether from a policy file or the command line."""

import re
from collections.abc import Iterable

from scx_policies.errors import UsageError
from scx_policies.policy.globs import COMM_BYTES
from scx_policies.topology import parse_cpu_list

MAX_LABEL_BYTES = 63
MAX_PATTERN = 1024
MAX_UID = 2**32 - 2
_MOUNT = ["sys", "fs", "cgroup"]


class Invalid(UsageError):
    """A bad value. Whoever knows where it stood adds that."""


def shown(value: object) -> str:
    """A value for a message: short, and spelled roughly as in TOML."""
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > 64:
        return "a huge number"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return '"' + text.replace("\n", r"\n") + '"' if isinstance(value, str) else text


def suggest(word: str, choices: Iterable[str]) -> str:
    import difflib

    known = list(choices)
    close = difflib.get_close_matches(word[:100].lower(), known, n=1)
    close = close or [choice for choice in known if word and word.lower() in choice]
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(known)}."


def text(value: object) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{shown(value)} is not a string", "Put the text in double quotes.")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise Invalid(f"{shown(value)} is not true or false", "Write true or false, unquoted.")
    return value


def label(value: object) -> str:
    """The name of a policy or a class."""
    name = text(value).strip()
    if not name or not name.isprintable() or len(name.encode()) > MAX_LABEL_BYTES:
        raise Invalid(
            f"{shown(value)} cannot be a name", f"Use 1 to {MAX_LABEL_BYTES} bytes of visible text."
        )
    return name


def slice_us(value: object) -> int:
    if type(value) is not int or not 100 <= value <= 100_000:
        raise Invalid(
            f"{shown(value)} is not a whole number from 100 to 100000",
            "Give microseconds: `slice_us = 5000` is 5 ms.",
        )
    return value


def percent(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0.1 <= value <= 100:
        raise Invalid(
            f"{shown(value)} is not a number from 0.1 to 100",
            "Give a percentage without quotes or sign: 25 is a quarter.",
        )
    return float(value)


def cpu_set(value: object) -> frozenset[int]:
    parts = value if isinstance(value, list) else [value]
    fix = 'Write a CPU list, such as "0-3,8".'
    if len(parts) > 8192 or not all(type(part) in (int, str) for part in parts):
        raise Invalid(f"{shown(value)} is not a list of CPUs", fix)
    try:
        cpus = parse_cpu_list(",".join(map(str, parts)))
    except ValueError as error:
        raise Invalid(str(error), fix) from None
    if not cpus:
        raise Invalid("the list of CPUs is empty", fix)
    return cpus


def uid_range(value: object) -> tuple[int, int]:
    fix = 'Give a number, a range such as "1000-1999", or the name of a user of this host.'
    if type(value) is int:
        low = high = value
    elif not isinstance(value, str):
        raise Invalid(f"{shown(value)} is not a user", fix)
    elif found := re.fullmatch(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?", value):
        low, high = int(found[1]), int(found[2] or found[1])
    else:
        import pwd

        try:
            low = high = pwd.getpwnam(value.strip()).pw_uid
        except (KeyError, ValueError):
            raise Invalid(f"there is no user {shown(value)}", fix) from None
    if not 0 <= low <= high <= MAX_UID:
        raise Invalid(f"{shown(value)} is not a uid or a rising range of them", fix)
    return low, high


def name_pattern(value: object) -> str:
    pattern = re.sub(r"\*+", "*", _pattern(value))
    raw = pattern.encode()
    if len(raw.replace(b"*", b"")) > COMM_BYTES and b"*" in raw[:COMM_BYTES]:
        raise Invalid(
            f"{shown(value)} needs a name longer than the {COMM_BYTES} bytes that the kernel keeps",
            f"Match the start of the name only; `scxctl ps` shows the {COMM_BYTES} bytes.",
        )
    return pattern


def cgroup_pattern(value: object) -> str:
    """From the root of the cgroup tree, with one slash before each component."""
    written = _pattern(value).strip().removeprefix("0::")  # as /proc/PID/cgroup has it
    parts = [part for part in written.split("/") if part not in ("", ".")]
    if not written or ".." in parts:
        raise Invalid(
            f"{shown(value)} is not a cgroup's path",
            "Give the whole path, as `scxctl ps` shows it.",
        )
    if parts[:3] == _MOUNT:
        parts = parts[3:]
        if parts[:3] == _MOUNT:
            raise Invalid(f"{shown(value)} names the mount twice", "Remove /sys/fs/cgroup.")
    return "/" + "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in parts)


def _pattern(value: object) -> str:
    pattern = text(value)
    if not pattern:
        raise Invalid("the pattern is empty", 'Write "*" to match any name, or remove the key.')
    if re.search("[\0\n\ud800-\udfff]", pattern):
        raise Invalid(
            f"{shown(value)} holds a line break, a NUL or a byte that is not UTF-8",
            "Match that part with `*`.",
        )
    if len(pattern.encode()) > MAX_PATTERN:
        raise Invalid(f"{shown(value)} is longer than {MAX_PATTERN} bytes", "Shorten it with `*`.")
    return pattern
