"""Each storm sets a crowd to one way in which sched_ext schedulers have been broken."""

import contextlib
import ctypes
import itertools
import mmap
import os
import random
import re
import struct
import time
from pathlib import Path

from pyctl.bpf import Map
from pyctl.sched import pins
from stress.health import LONG

NAMES = [
    b"trainer_main",
    b"pt_autograd_0",
    b"pt_data_worker",
    b"NCCL Progress 0",
    b"\xff\x1b",
    b"x",
]
SCHEDULER_STRESSORS = (
    "affinity clone eventfd exit-group fork futex hrtimers msg mutex nanosleep nice poll pthread "
    "race-sched resched schedpolicy sem session sleep switch vfork wait yield zombie"
)
CLONE_NEWCGROUP, CLONE_NEWPID = 0x02000000, 0x20000000
libc = ctypes.CDLL(None, use_errno=True)
STORMS = []


def storm(function):
    STORMS.append(function)
    return function


def spin():
    pass


def nap():
    time.sleep(0.02)


def in_child(work):
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        work()
    finally:
        os._exit(0)


def bystanders(crowd):
    """The threads that are the easiest to starve: last class, and no choice of CPU."""
    for cpu in crowd.cpus:
        crowd.repeat(nap, "sleeper", cpu)
    crowd.repeat(spin, "hog", crowd.cpus[0])
    crowd.hogs(1, "nice_hog", prepare=lambda: os.nice(19))


@storm
def strict_priority_and_kworkers(crowd):
    def run_a_kworker_on_each_cpu():
        Path("/proc/sys/vm/stat_refresh").write_text("1")

    bystanders(crowd)
    crowd.repeat(run_a_kworker_on_each_cpu)
    crowd.hogs((50 if LONG else 8) * len(crowd.cpus), "trainer_main")


@storm
def yield_loops(crowd):
    bystanders(crowd)
    for cpu, name in itertools.product(crowd.cpus, ("trainer_main", "NCCL Progress 0")):
        crowd.repeat(os.sched_yield, name, cpu)


@storm
def real_time_hog(crowd):
    """Before Linux 7.0 no sched_ext scheduler outlives a real-time thread that never sleeps."""
    relentless = int(os.uname().release.partition(".")[0]) >= 7

    def burst():
        end = time.monotonic() + 1
        while time.monotonic() < end:
            pass
        if not relentless:
            time.sleep(0.2)

    def real_time():
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))

    bystanders(crowd)
    crowd.repeat(spin, "trainer_main")
    crowd.repeat(burst, cpu=crowd.cpus[-1], prepare=real_time)


@storm
def affinity_changes(crowd):
    movers = crowd.cgroup("movers")

    def some_cpus():
        return random.sample(crowd.cpus, random.randint(1, len(crowd.cpus)))

    def move_them():
        with contextlib.suppress(OSError):  # the mask may miss the cpuset or the online CPUs
            for tid in crowd.members(movers):
                os.sched_setaffinity(tid, some_cpus())
        with contextlib.suppress(OSError):
            (movers / "cpuset.cpus").write_text(",".join(map(str, some_cpus())))

    for name, step in itertools.product(("trainer_main", "worker"), (spin, nap, os.sched_yield)):
        crowd.repeat(step, name, cgroup=movers)
    crowd.repeat(move_them, "trainer_main")


@storm
def migration_disabled(crowd):
    """A seccomp filter runs with migration disabled, so a long one is often preempted there."""

    def add_long_filter():
        load_argument, allow = (0x20, 0, 0, 16), (0x06, 0, 0, 0x7FFF0000)
        code = [struct.pack("HBBI", *line) for line in [load_argument] * 4000 + [allow]]
        buffer = ctypes.create_string_buffer(b"".join(code))
        program = struct.pack("HP", len(code), ctypes.addressof(buffer))
        assert libc.prctl(22, 2, program, 0, 0) == 0  # PR_SET_SECCOMP, SECCOMP_MODE_FILTER

    models = Path("/sys/kernel/debug/sched/preempt")
    if models.exists():
        crowd.set(models, "full", re.search(r"\((\w+)\)", models.read_text())[1])
    affinity_changes(crowd)
    for _ in range(2 * len(crowd.cpus)):
        crowd.repeat(os.getppid, cgroup=crowd.root / "movers", prepare=add_long_filter)


@storm
def wake_ups_on_idle_cpus(crowd):
    """One token goes round. Nothing else runs, so a single missed kick stops it."""
    seats = list(itertools.product(("trainer_main", "worker"), [*crowd.cpus, None]))
    pipes = [os.pipe() for _ in seats]
    for descriptor in itertools.chain(*pipes):
        crowd.undo.callback(os.close, descriptor)
    for index, (name, cpu) in enumerate(seats):

        def pass_the_token(index=index):
            os.write(pipes[index - 1][1], os.read(pipes[index][0], 1))

        crowd.repeat(pass_the_token, name, cpu)
    os.write(pipes[0][1], b"!")


@storm
def cpu_hotplug(crowd):
    switches = [Path(f"/sys/devices/system/cpu/cpu{cpu}/online") for cpu in crowd.cpus[1:]]

    def unplug_and_plug():
        chosen = random.sample(switches, random.randint(1, len(switches)))
        for state in "01":
            for switch in chosen:
                switch.write_text(state)
            time.sleep(0.05)

    for switch in switches:
        crowd.set(switch, "1", "1")
    for name, step in itertools.product(("trainer_main", "worker"), (spin, nap)):
        crowd.repeat(step, name, crowd.cpus[-1])
    crowd.repeat(unplug_and_plug, "trainer_main")


@storm
def suspend(crowd):
    """As far as the freezer, which is where sched_ext steps aside. Devices stay awake."""

    def suspend_and_resume():
        Path("/sys/power/state").write_text("freeze")
        time.sleep(0.5)

    crowd.set("/sys/power/pm_test", "freezer", "none")
    crowd.set("/sys/power/sync_on_suspend", "0", "1")
    crowd.set("/sys/module/suspend/parameters/pm_test_delay", "0", "5")
    bystanders(crowd)
    crowd.hogs(4, "trainer_main")
    crowd.repeat(suspend_and_resume, "trainer_main")


@storm
def cpu_limits(crowd):
    changing = crowd.cgroup("changing")
    inner = crowd.cgroup("changing/inner")

    def change_limit_and_controller():
        quota = random.choice(["max", 1000, 20000, 400000])
        (changing / "cpu.max").write_text(f"{quota} {random.choice([10000, 100000])}")
        (changing / "cgroup.subtree_control").write_text(random.choice(["+cpu", "-cpu"]))
        nap()

    bystanders(crowd)
    crowd.hogs(100, "trainer_main", cgroup=crowd.cgroup("tight"))
    crowd.hogs(4, "trainer_main", cgroup=inner)
    (crowd.root / "tight/cpu.max").write_text("1000 100000")
    crowd.repeat(change_limit_and_controller, "trainer_main")


@storm
def cgroup_churn(crowd):
    nomads = [crowd.repeat(step, "trainer_main") for step in (spin, nap)]
    numbers = itertools.count()

    def make_enter_and_remove():
        path = [crowd.cgroup(f"job_{next(numbers)}", cpu_weight=str(random.randint(1, 10000)))]
        for _ in range(random.randint(0, 8)):
            (path[-1] / "cgroup.subtree_control").write_text("+cpu")
            path.append(path[-1] / ("step_" + "x" * random.randint(1, 200)))
            path[-1].mkdir()
        (random.choice(path) / "cpu.max").write_text("50000 100000")
        for cgroup in (path[-1], crowd.home):
            for pid in nomads:
                (cgroup / "cgroup.procs").write_text(str(pid))
            nap()
        for cgroup in reversed(path):
            cgroup.rmdir()

    crowd.repeat(make_enter_and_remove, "trainer_main")


@storm
def forks_execs_and_namespaces(crowd):
    program = crowd.folder / "pt_data_worker"
    program.symlink_to("/bin/true")

    def spawn():
        os.waitpid(os.posix_spawn(program, [program], {}), 0)

    def spawn_in_a_container():
        in_child(lambda: libc.unshare(CLONE_NEWCGROUP | CLONE_NEWPID) or spawn())

    for name, step in itertools.product(("trainer_main", "worker"), (spawn, spawn_in_a_container)):
        crowd.repeat(step, name)
    crowd.command("stress-ng", "--quiet", "--fork", 1, "--pthread", 1, "--pthread-max", 50)


@storm
def renames(crowd):
    def rename():
        libc.prctl(15, random.choice(NAMES), 0, 0, 0)  # PR_SET_NAME

    def rename_and_nap():
        rename()
        time.sleep(0.001)

    bystanders(crowd)
    for step in (rename, rename_and_nap) * len(crowd.cpus):
        crowd.repeat(step)


@storm
def stress_ng(crowd):
    bystanders(crowd)
    stressors = (f"--{name}=1" for name in SCHEDULER_STRESSORS.split())
    bounds = ["--clone-max=50", "--zombie-max=50", "--pthread-max=50", "--sleep-max=50"]
    crowd.command("stress-ng", "--quiet", *stressors, *bounds)


@storm
def memory_pressure(crowd):
    """Until the OOM killer strikes: in a cgroup, and in the long form on the whole machine."""

    def exhaust(cgroup):
        (cgroup / "cgroup.procs").write_text("0")
        Path("/proc/self/oom_score_adj").write_text("1000")
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        hoard = []
        while True:
            hoard.append(mmap.mmap(-1, 8 << 20, flags))

    for cgroup in [crowd.cgroup("small", memory_max="16M"), *([crowd.home] if LONG else [])]:
        crowd.repeat(lambda cgroup=cgroup: in_child(lambda: exhaust(cgroup)), "pt_data_worker")
    crowd.repeat(lambda: in_child(spin), "trainer_main")
    crowd.repeat(nap)


@storm
def failed_map_lookups(crowd):
    """Takes tasks' entries out of the engine's maps, as if allocating them had failed."""
    maps = [crowd.undo.enter_context(Map.open_pin(pin)) for pin in pins.FOLDER.glob("maps/*")]
    per_task = [each for each in maps if not each.max_entries and each.Key is ctypes.c_int32]
    assert per_task
    victims = itertools.product(("trainer_main", "worker"), (spin, nap, os.sched_yield))
    handles = [os.pidfd_open(crowd.repeat(step, name)) for name, step in victims]
    for handle in handles:
        crowd.undo.callback(os.close, handle)

    def forget_a_task():
        random.choice(per_task).delete(random.choice(handles))
        nap()

    crowd.repeat(forget_a_task, "trainer_main")


@storm
def many_at_once(crowd):
    """Its share leaves a spawner 0.3% of a CPU here, and emulated, one spawn needs 300 ms."""
    crowd.through_children = True
    for each in (affinity_changes, cgroup_churn, forks_execs_and_namespaces, cpu_hotplug):
        each(crowd)
