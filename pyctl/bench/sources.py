"""The schedulers of a plan as plain data, which can travel to a guest or into a saved run."""

import base64
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pyctl import compiler, sched
from pyctl.bench.arena import TENANT
from pyctl.bench.plan import COMMAND, CONFINED, Plan
from scx_policies.errors import UsageError


@dataclass(frozen=True)
class Source:
    name: str
    policy: str | None = None  # complete TOML
    image: str | None = None  # a BPF object, in base64

    def setup(self) -> sched.Setup:
        try:
            image = base64.b64decode(self.image) if self.image else None
        except ValueError:
            raise UsageError(f"the saved copy of {self.name} is damaged") from None
        return sched.Setup(self.name, self.policy, image)


def read_sources(plan: Plan) -> dict[str, Source]:
    """Check, compile and read every scheduler that is not a command, before anything runs."""
    return {arm: _read(arm) for arm in plan.schedulers if not arm.startswith(COMMAND)}


def _read(arm: str) -> Source:
    name = arm.removeprefix(CONFINED)
    if arm != name and name.endswith((".c", ".o")):
        raise UsageError(f"only a policy can be confined, and {name} is not one")
    with tempfile.TemporaryDirectory() as scratch:
        if name.endswith(".c"):
            target = Path(scratch, Path(name).with_suffix(".o").name)
            name = str(compiler.compile_scheduler(Path(name), target))
        setup, _ = sched.resolve(name, [TENANT] if arm.startswith(CONFINED) else [])
    image = base64.b64encode(setup.image).decode() if setup.image else None
    return Source(setup.name, setup.policy, image)
