"""Ways to lose a guest, as opposed to a command that fails inside one."""

from scx_policies.errors import ScxError

_TAIL_LINES = 25


class GuestLost(ScxError):
    """The guest crashed or stopped early. `console` is what its kernel printed."""

    def __init__(self, what: str, console: str, fix: str = "") -> None:
        lines = console.splitlines()[-_TAIL_LINES:]
        tail = "".join(f"\n  {line}" for line in lines)
        super().__init__(f"{what}; its console ends with:{tail}" if lines else what, fix)
        self.what = what
        self.console = console


class GuestTimeout(GuestLost):
    """The guest was still running when its time was up."""


class EmulatorFault(GuestLost):
    """Parallel emulation tripped over the kernel patching its own code. Worth another try."""
