"""Files under /run that tell ordinary users, who cannot reach the pins, what is loaded."""

import dataclasses
import json
import os

from pyctl.bpf import host
from pyctl.sched import records
from pyctl.sched.records import Phase, Record

_STATE = "state.json"
_EJECTIONS = "ejections.json"


def read() -> Record | None:
    return records.decode(_read(_STATE))


def post(record: Record, phase: Phase = "running") -> None:
    setup = dataclasses.replace(record.setup, policy=None, image=None)
    _write(_STATE, records.encode(dataclasses.replace(record, setup=setup, phase=phase)))


def withdraw() -> None:
    (host.RUN / _STATE).unlink(missing_ok=True)


def revision() -> float | None:
    """A cheap token that changes with each load and unload."""
    record = read()
    return record.since if record and record.phase == "running" else None


def ejections() -> set[int]:
    """The `enable_seq` of each attachment that has been seen ejected since boot."""
    try:
        return set(json.loads(_read(_EJECTIONS))["ejected"])
    except (ValueError, TypeError, KeyError):
        return set()


def count_ejection(record: Record) -> None:
    ejected = sorted(ejections() | {record.enable_seq})
    _write(_EJECTIONS, json.dumps({"format": records.FORMAT, "ejected": ejected}).encode())


def _read(name: str) -> bytes:
    try:
        return (host.RUN / name).read_bytes()
    except OSError:
        return b""


def _write(name: str, data: bytes) -> None:
    """In one step. Writers hold the lock, so they can share the draft's name."""
    if data != _read(name):
        draft = host.RUN / f"{name}.new"
        draft.write_bytes(data)
        draft.chmod(0o644)
        os.replace(draft, host.RUN / name)
