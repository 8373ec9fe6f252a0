"""The effect of each class setting that one CPU can show. test_placement.py has the others."""

import pytest

pytestmark = [pytest.mark.vm(cpus=1, icount=True), pytest.mark.vm(once=True)]


def setting(class_, lines):
    return f'[[class]]\nname = "{class_}"\n{lines}\n'


@pytest.mark.parametrize("slice_us", [500, 5_000, 40_000])
def test_slice(crowd, use, slice_us):
    use(changes=setting("other", f"slice_us = {slice_us}"))
    hogs = crowd.add("hog", 2)
    crowd.settle()
    turns = hogs.turns()
    crowd.settle(0.6)
    assert 0.6 < (hogs.turns() - turns) * slice_us / 600_000 < 1.6


def test_without_preempt_a_waker_waits_for_the_slice(crowd, use):
    crowd.add("hog", 2)
    trainer = crowd.add("trainer_main", work=(1000, 200))
    crowd.shares(seconds=0.2)
    preempting = trainer.mean_delay_ms()
    use(changes=setting("critical", "preempt = false"))
    crowd.shares(seconds=0.2)
    assert preempting < 0.2
    assert 2 < trainer.mean_delay_ms() < 10


def test_min_share(crowd, use):
    use(changes=setting("other", "min_share = 30") + setting("feeder", "min_share = 20"))
    groups = crowd.add("trainer_main", 3), crowd.add("pt_data_worker"), crowd.add("hog", 2)
    assert crowd.shares(*groups) == pytest.approx([0.5, 0.2, 0.3], abs=0.03)


def test_max_share_holds_beside_hogs_and_on_an_idle_cpu(crowd, use):
    use(changes=setting("critical", "max_share = 30"))
    trainers = crowd.add("trainer_main", 2)
    assert crowd.shares(trainers) == pytest.approx([0.3], abs=0.03)
    assert crowd.shares(trainers, crowd.add("hog")) == pytest.approx([0.3, 0.7], abs=0.03)


def test_fair_ignores_names(crowd, use):
    use("fair")
    shares = crowd.shares(crowd.add("trainer_main"), crowd.add("hog", 3), seconds=0.5)
    assert shares == pytest.approx([0.25, 0.75], abs=0.04)
