"""What was loaded, as it is stored. Readers ignore fields that they do not know."""

import binascii
import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1
Phase = Literal["starting", "running", "swapping", "stopping"]


@dataclass(frozen=True)
class Setup:
    """All that it takes to load the same thing again, even after its file has changed."""

    name: str
    policy: str | None = field(default=None, repr=False)  # as TOML, with its confinement
    image: bytes | None = field(default=None, repr=False)  # or else, someone's own scheduler
    cgroups: tuple[str, ...] = ()
    uids: tuple[str, ...] = ()
    trial_ends: float | None = None  # Unix time


@dataclass(frozen=True)
class Record:
    """One load. `scheduler` and `enable_seq` tell its attachment from any other in sysfs."""

    setup: Setup
    since: float = 0  # Unix time
    scheduler: str = ""
    enable_seq: int = 0
    engine: str | None = None  # the digest of our engine's object
    generation: int = 0
    baseline: dict[str, list[int]] = field(default_factory=dict)  # each class's counters then
    phase: Phase = "running"
    reason: str | None = None  # of its ejection


def encode(record: Record) -> bytes:
    fields = dataclasses.asdict(record)
    if record.setup.image is not None:
        fields["setup"]["image"] = binascii.b2a_base64(record.setup.image).decode()
    return json.dumps({"format": FORMAT, **fields}).encode()


def decode(raw: bytes) -> Record | None:
    """None for anything damaged, so that a bad record never blocks an unload."""
    try:
        fields = _known(Record, json.loads(raw))
        setup = _known(Setup, fields.pop("setup"))
        if setup.get("image") is not None:
            setup["image"] = binascii.a2b_base64(setup["image"])
        setup |= {key: tuple(value) for key, value in setup.items() if isinstance(value, list)}
        return Record(Setup(**setup), **fields)
    except (ValueError, TypeError, KeyError):
        return None


def _known(kind: type, fields: Any) -> dict[str, Any]:
    return {
        known.name: fields[known.name] for known in dataclasses.fields(kind) if known.name in fields
    }
