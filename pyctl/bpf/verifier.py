"""Turn a failed load's log into a short error that points at the source."""

import errno
import os
import re
from pathlib import Path

from pyctl.bpf.host import RUN, make_run_folder
from pyctl.bpf.libbpf import BpfError
from scx_policies.errors import ScxError

_PROGRAM_LOG = r"prog '([^']*)': -- BEGIN PROG LOAD LOG --\n(.*)-- END PROG LOAD LOG --"
_SOURCE_LINE = r"; (.*?)(?: @ (\S+:\d+))?"  # kernels before 6.9 give no file and line
_TRACE_LINE = r"\d+: |from \d+ to \d+|; "
_STATISTICS = ("processed ", "verification time", "stack depth")


class VerifierError(ScxError):
    """The kernel's verifier rejected a program. `log` holds all that it said."""

    def __init__(self, cause: str, fix: str, log: str) -> None:
        super().__init__(cause, fix)
        self.log = log


def load_error(path: Path, code: int, log: str) -> ScxError:
    found = re.search(_PROGRAM_LOG, log, re.DOTALL)
    if not found:
        lines = [line.removeprefix("libbpf: ") for line in log.splitlines()]
        # An unknown struct_ops member or kfunc is named just before the closing summary.
        detail = [line for line in lines if not line.startswith("failed to load ")][-3:]
        return BpfError(f"load {path.name}", code, "" if code == errno.EPERM else "\n".join(detail))
    kept = _keep(path, log)
    return VerifierError(
        f"the kernel's verifier rejected {found[1]} in {path.name}\n{summarize(found[2])}",
        (f"The whole log is in {kept}. " if kept else "")
        + f"Mend the program. If it came with scxctl, report a bug on Linux {os.uname().release}.",
        log,
    )


def summarize(program_log: str) -> str:
    """The last source line that the verifier reached, and its complaint."""
    trace, _, essay = program_log.partition("\nVerification failed: ")  # 7.3 explains at length
    suggestion = essay.partition("\nSuggestion:\n")[2].partition("\n\n")[0].split()
    lines = [line for line in trace.splitlines() if line and not line.startswith(_STATISTICS)]
    traced = [index for index, line in enumerate(lines) if re.match(_TRACE_LINE, line)]
    complaint = (lines[traced[-1] + 1 :] if traced else lines)[-6:] or lines[-1:]
    sources = (re.fullmatch(_SOURCE_LINE, line) for line in reversed(lines))
    source = next((found for found in sources if found and not _is_line_zero(found)), None)
    place = [f"{source[2]}: {source[1]}" if source[2] else source[1]] if source else []
    advice = [" ".join(suggestion)] if suggestion else []
    return "\n".join(f"  {line}" for line in place + complaint + advice)


def _is_line_zero(source: re.Match[str]) -> bool:
    """The compiler gives line 0 to instructions that it merged from several lines."""
    return (source[2] or "").endswith(":0")


def _keep(path: Path, log: str) -> Path | None:
    kept = RUN / f"verifier-{path.name.partition('.')[0]}.log"
    try:
        make_run_folder()
        kept.touch(mode=0o600)  # the log can hold kernel addresses
        kept.write_text(log)
    except OSError:
        return None
    return kept
