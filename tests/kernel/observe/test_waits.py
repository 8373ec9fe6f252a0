"""What the observer counts. Attaching is slow in a guest, so these share one session."""

import os
import threading
import time

import pytest

from pyctl.observe.observer import Observer
from pyctl.observe.report import report
from support import observed
from support.control import Child

pytestmark = pytest.mark.vm(cpus=1, icount=True)


@pytest.fixture(scope="module")
def session():
    with Observer("thread") as observer:
        yield observer


@pytest.fixture
def observer(session):
    session.read()
    return session


def nap(times):
    for _ in range(times):
        time.sleep(0.001)


def test_agrees_with_schedstat_and_runqlat(observer):
    observed.assert_agreement(observer)


def test_threads_that_came_and_went_are_counted(observer):
    def brief():
        observed.rename("brief")
        nap(3)

    for _ in range(20):
        thread = threading.Thread(target=brief)
        thread.start()
        thread.join()
    window = observer.read()
    found = [group for group in report(window, "thread").groups if group.tid != os.getpid()]
    assert sum(group.pid == os.getpid() and group.count >= 4 for group in found) == 20
    assert window.select(lambda source: source.comm == "brief").waits.count >= 60
    assert window.dropped == 0


def test_a_renamed_thread_changes_class(observer):
    def work():
        nap(20)
        observed.rename("trainer_main")
        nap(50)

    child = Child(work)
    child.result()
    window = observer.read()
    counts = window.grouped(lambda source: (source.tid, source.class_))
    assert 20 <= counts[child.pid, "other"].waits.count < 40
    assert 50 <= counts[child.pid, "critical"].waits.count < 70
    (thread,) = (group for group in report(window, "thread").groups if group.tid == child.pid)
    assert thread.count >= 70


def test_sleep_is_not_waiting(observer):
    with observed.process("sleeper", lambda: [time.sleep(0.7) for _ in range(9)]) as pid:
        window = observer.watch(2)
    waits = window.select(lambda source: source.tid == pid).waits
    assert waits.count >= 2
    assert waits.max_us < 100_000
    assert window.starved == ()


def test_a_cgroup_keeps_its_name_after_it_is_removed(observer):
    with observed.cgroup("short-lived") as folder, observed.process("napper") as pid:
        observed.join(folder, pid)
        observer.watch(0.05)
        time.sleep(0.1)
    groups = {group.name: group for group in report(observer.read(), "cgroup").groups}
    assert groups["/short-lived"].count > 20
