"""What to measure. An arm is one way to schedule a scenario, named as the user names it."""

import importlib.util
from dataclasses import dataclass, field

from pyctl.bench import scenarios
from scx_policies.errors import ScxError, UsageError

BASELINES = ("limit", "default", "nice", "nice-job", "idle", "fifo")
COMMAND = "command:"  # followed by a shell command that starts a scheduler
CONFINED = "confined:"  # followed by a policy, to load with --cgroup naming the job's
MOST_ROUNDS = 1000
SHORTEST_SECONDS, LONGEST_SECONDS = 0.1, 3600


@dataclass(frozen=True)
class Plan:
    scenarios: list[str]
    arms: list[str]
    rounds: int = 3
    seconds: float = 3
    settings: dict[str, int] = field(default_factory=dict)  # changes to every scenario's load

    def __post_init__(self) -> None:
        object.__setattr__(self, "scenarios", scenarios.expand(self.scenarios))
        object.__setattr__(self, "arms", list(dict.fromkeys(self.arms)))
        scenarios.check_settings(self.settings)
        if not any(map(self.arms_of, self.scenarios)):
            raise UsageError("there is nothing to measure", "Name a scheduler, or `-b default`.")
        if not all(arm.removeprefix(COMMAND).removeprefix(CONFINED).strip() for arm in self.arms):
            raise UsageError("a scheduler's name or command is empty")
        if not 1 <= self.rounds <= MOST_ROUNDS:
            raise UsageError(f"the rounds must number from 1 to {MOST_ROUNDS}")
        if not SHORTEST_SECONDS <= self.seconds <= LONGEST_SECONDS:
            raise UsageError(f"a measurement takes from {SHORTEST_SECONDS} to {LONGEST_SECONDS} s")

    def arms_of(self, scenario: str) -> list[str]:
        """The arms that mean something in this scenario."""
        load = scenarios.load_of(scenario, self.settings)
        if load.job == "pipe":
            return [arm for arm in self.arms if arm == "default" or arm not in BASELINES]
        crowded = load.neighbours and not scenarios.SCENARIOS[scenario].quiet
        return [arm for arm in self.arms if crowded or arm != "idle"]

    @property
    def schedulers(self) -> list[str]:
        """The arms that attach a sched_ext scheduler."""
        return [arm for arm in self.arms if arm not in BASELINES]

    @property
    def needs_torch(self) -> bool:
        return any(scenarios.SCENARIOS[name].load.job == "ddp" for name in self.scenarios)

    def require_torch_if_needed(self) -> None:
        if self.needs_torch and not importlib.util.find_spec("torch"):
            raise ScxError(
                "the ddp scenarios need PyTorch", "Run: pip install 'scx-policies[torch]'"
            )
