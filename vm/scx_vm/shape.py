"""The machine that a guest sees."""

from dataclasses import dataclass

from scx_policies.errors import UsageError

_MOST_CPUS = 255  # more need an interrupt controller that QEMU does not emulate
_MOST_NODES = 16
_MOST_GPUS = 16
_LEAST_MEMORY = 256


@dataclass(frozen=True)
class Shape:
    """Each node with CPUs is one socket with one last-level cache."""

    cpus: int = 2
    smt: int = 1
    nodes: int = 1
    cpuless_nodes: int = 0  # further nodes that hold only memory
    possible_cpus: int = 0  # counting those that start offline; 0 means `cpus`
    gpus: tuple[int, ...] = ()  # the node of each stand-in GPU, in PCI order
    memory: int = 2048  # MiB
    icount: bool = False
    parallel: bool = False
    systemd: bool = False
    append: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "gpus", tuple(self.gpus))
        if min(self.cpus, self.smt, self.nodes) < 1 or self.cpuless_nodes < 0:
            raise UsageError("a guest needs at least one CPU, one thread per core and one node")
        if self.cpu_slots > _MOST_CPUS or self.all_nodes > _MOST_NODES:
            raise UsageError(f"a guest has at most {_MOST_CPUS} CPUs and {_MOST_NODES} nodes")
        if self.cpu_slots < self.cpus:
            raise UsageError(f"{self.cpus} CPUs do not fit in {self.cpu_slots} possible ones")
        if self.cpu_slots % (self.nodes * self.smt):
            raise UsageError(
                f"{self.cpu_slots} CPUs do not divide into {self.nodes} nodes"
                f" with {self.smt} threads per core",
                f"Ask for a multiple of {self.nodes * self.smt} CPUs.",
            )
        if len(self.gpus) > _MOST_GPUS or not set(self.gpus) <= set(range(self.all_nodes)):
            raise UsageError(
                f"a guest takes up to {_MOST_GPUS} GPUs, on nodes 0 to {self.all_nodes - 1}"
            )
        if self.memory < _LEAST_MEMORY:
            raise UsageError(f"a guest needs at least {_LEAST_MEMORY} MiB of memory")
        if self.icount and self.parallel:
            raise UsageError(
                "the instruction clock cannot run vCPUs in parallel", "Choose one of the two."
            )

    @property
    def cpu_slots(self) -> int:
        return self.possible_cpus or self.cpus

    @property
    def all_nodes(self) -> int:
        return self.nodes + self.cpuless_nodes
