"""Say what NCCL would do with a topology file, and how to mend it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pyctl.nccl import reader
from pyctl.nccl.reader import Element
from scx_policies.pci import parse_address
from scx_policies.text import counted

MAX_BYTES = 1 << 20  # the largest file that NCCL can hold is about 60 kB
_MOST_WARNINGS = 20

Outcome = Literal["read", "ignored", "rejected", "refused"]
EFFECTS: dict[Outcome, str] = {
    "read": "NCCL reads it",
    "ignored": "NCCL ignores it without a warning, so the job may run slower",
    "rejected": "NCCL rejects it, and fails to initialise",
    "refused": "too large to be a topology file, so not judged",
}


@dataclass(frozen=True)
class Problem:
    line: int | None
    message: str
    fix: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


@dataclass(frozen=True)
class Device:
    kind: Literal["gpu", "nic", "unstated"]
    address: str | None  # a NIC directly under a CPU has none
    node: int | None = None
    model: int | None = None


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    problems: list[Problem] = field(default_factory=list)  # why it is not read
    warnings: list[Problem] = field(default_factory=list)  # what is lost although it is
    devices: list[Device] = field(default_factory=list)

    def count(self, kind: str) -> int:
        return sum(device.kind == kind for device in self.devices)

    @property
    def contents(self) -> str:
        text = f"{counted(self.count('gpu'), 'GPU')}, {counted(self.count('nic'), 'NIC')}"
        if unstated := self.count("unstated"):
            text += f", {counted(unstated, 'device')} of no stated class"
        return text


def judge_file(path: str) -> Verdict:
    try:
        with open(path, "rb") as file:
            return judge(file.read(MAX_BYTES + 1))
    except OSError as error:
        return unopened(error)


def unopened(error: OSError) -> Verdict:
    fix = "Correct the path, or install the cloud vendor's file there."
    if isinstance(error, PermissionError):
        fix = "Let the job's user read the file and enter the folders above it."
    return Verdict("ignored", [Problem(None, f"it cannot be opened: {error.strerror}", fix)])


def judge(data: bytes) -> Verdict:
    if len(data) > MAX_BYTES:
        cause = f"it is larger than {MAX_BYTES >> 20} MiB"
        return Verdict("refused", [Problem(None, cause, "Check that this is a topology file.")])

    def problem(offset: int, cause: str, fix: str) -> Problem:
        return Problem(data.count(b"\n", 0, offset) + 1, cause, fix)

    try:
        top = reader.read(data.decode("latin-1"))
    except reader.Rejected as error:
        outcome: Outcome = "refused" if isinstance(error, reader.TooDeep) else "rejected"
        return Verdict(outcome, [problem(error.offset, error.cause, error.fix)])
    if not top.children:
        cause = "the file holds only comments" if data.strip() else "the file is empty"
        return Verdict("ignored", [problem(0, cause, "Copy the file again from its source.")])
    if all(root.skipped for root in top.children):
        root = top.children[0]
        cause = f"the root element is <{root.name}>, not <system>"
        fix = 'Make <system version="1"> the root. A <graphs> file belongs in NCCL_GRAPH_FILE.'
        return Verdict("ignored", [problem(root.offset, cause, fix)])
    warnings = [problem(*loss) for loss in itertools.islice(_losses(top), _MOST_WARNINGS)]
    cpus = [element for element, _ in _walk(top) if element.name == "cpu" and not element.skipped]
    devices = [device for cpu in cpus for pair in _walk(cpu) if (device := _device(*pair, cpu))]
    if not devices:
        warnings.append(Problem(None, "it describes no device", "List the GPUs and the NICs."))
    return Verdict("read", [], warnings, devices)


def _walk(parent: Element) -> Iterator[tuple[Element, Element]]:
    """Each element that NCCL looks at, with its parent."""
    for element in parent.children:
        yield element, parent
        if not element.skipped:
            yield from _walk(element)


def _device(element: Element, parent: Element, cpu: Element) -> Device | None:
    if element.skipped:
        return None
    node = _number(cpu, "numaid")
    if element.name == "nic" and parent is cpu:
        return Device("nic", None, node)
    if element.name != "pci":
        return None
    facts = element.attributes.get("busid", ""), node, _number(element, "device")
    pci_class = element.attributes.get("class", "")
    holds = {child.name for child in element.children}
    if pci_class.startswith("0x03") or "gpu" in holds:
        return Device("gpu", *facts)
    if pci_class.startswith("0x02") or "nic" in holds:
        return Device("nic", *facts)
    return None if pci_class or holds else Device("unstated", *facts)


def _number(element: Element, attribute: str) -> int | None:
    try:
        return int(element.attributes.get(attribute, ""), 0)
    except ValueError:
        return None


def _losses(top: Element) -> Iterator[tuple[int, str, str]]:
    addresses = set()
    quotes_named = False
    for element, parent in _walk(top):
        at, tag = element.offset, f"<{element.name}>"
        if element.skipped:
            where = f"inside <{parent.name}>" if parent.name else "at the top level"
            yield at, f"NCCL skips {tag} {where}, and all in it", "Check its spelling and place."
            continue
        if element.dropped:
            fix = f'Write at most {reader.MAX_ATTRIBUTES} as name="value", one space apart.'
            yield at, f"NCCL loses the attribute {element.dropped[0]} of {tag}", fix
        if element.single_quoted and not quotes_named:
            quotes_named = True
            yield at, "NCCL 2.26 and older misread single quotes", "Use double quotes."
        if element.name == "cpu" and "numaid" not in element.attributes:
            yield at, f"{tag} has no numaid, so NCCL fails if it uses a device there", "Add it."
        if element.name == "pci":
            address = element.attributes.get("busid", "")
            if address != (spelled := parse_address(address)):
                fix = f'Write busid="{spelled or "0000:3b:00.0"}", as sysfs spells addresses.'
                yield at, f'NCCL matches busid="{address}" to no device', fix
            elif address in addresses:
                yield at, f"{address} is listed twice, and NCCL uses the first", "Delete one."
            addresses.add(address)
