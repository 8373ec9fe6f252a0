"""What `make demo` runs: train.py beside CPU hogs in a guest, without and with trainer-boost.

Arguments go to `scxctl vm run`, as in: python examples/demo.py --kernel 7.3
"""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from pyctl.bench import programs
from pyctl.marks import StepMeter
from pyctl.observe import draw
from pyctl.observe.observer import Observer

TRAIN = Path(__file__).with_name("train.py")
HOGS = 8
STEPS = 100  # in each measurement
SCXCTL = [sys.executable, "-m", "pyctl"]


def say(text: str = "") -> None:
    print(text, flush=True)


def scxctl(*words: str) -> None:
    say(f"\n$ scxctl {' '.join(words)}")
    if status := subprocess.call([*SCXCTL, *words]):
        sys.exit(status)


def start(*command: str | Path) -> subprocess.Popen[bytes]:
    """As an ordinary process, whatever our own priority."""
    return subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0)),
    )


def step_rate(job: subprocess.Popen[bytes], steps: int) -> float:
    meter, started, seen = StepMeter([job.pid]), time.monotonic(), 0
    while seen < steps:
        time.sleep(0.5)
        if job.poll() is not None:
            sys.exit("error: the training job ended early")
        seen += sum(each.count for each in meter.sample().values())
    return seen / (time.monotonic() - started)


def show(title: str, job: subprocess.Popen[bytes]) -> float:
    step_rate(job, 5)  # let it settle
    with Observer(by="thread", pids=[job.pid]) as observer:
        observer.read()
        rate = step_rate(job, STEPS)
        waits = observer.read().select(lambda source: source.tid == job.pid).waits
    p50, p99 = (draw.duration(waits.percentile(rank)) for rank in (50, 99))
    say(f"\n{title}: {rate:.1f} steps/s")
    say(f"trainer_main waited for a CPU {waits.count} times: p50 {p50}, p99 {p99}")
    say(draw.distribution(waits.buckets()))
    return rate


def in_guest(folder: Path) -> None:
    # The guest's one CPU is about to be full, and the commands below should not queue for it.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    say(f"Linux {os.uname().release}: a PyTorch job beside {HOGS} CPU hogs, on one emulated CPU.")
    say("Importing torch takes an emulator a minute or two.")
    # torch would warn that the job has more workers than the guest has CPUs.
    running = [job := start(sys.executable, "-Wignore:This DataLoader", TRAIN, "--epochs=9999")]
    try:
        step_rate(job, 5)
        running.append(start(folder / "hogs", str(HOGS), "neighbour"))
        before = show("Default scheduler", job)
        scxctl("load", "trainer-boost")
        after = show("trainer-boost", job)
        scxctl("unload")
    finally:
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    say(f"\n{before:.1f} -> {after:.1f} steps/s: {after / before:.1f} times as fast.")
    say("These figures are emulated (one instruction counts as 1 ns), and no GPU is involved.")
    say("To measure a real job on a real host: sudo scxctl ab trainer-boost --pid PID")


def boot(options: list[str]) -> int:
    if not importlib.util.find_spec("torch"):
        sys.exit("error: the demo needs PyTorch\nfix: pip install 'scx-policies[torch]'")
    with programs.built() as folder:
        inside = [sys.executable, __file__, "--in-guest", folder]
        guest = ["vm", "run", "--icount", "--timeout", "30m", *options]
        return subprocess.call([*SCXCTL, *guest, "--", *inside], stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in-guest"]:
        in_guest(Path(sys.argv[2]))
    else:
        sys.exit(boot(sys.argv[1:]))
