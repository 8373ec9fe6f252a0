"""What the classifier costs, leaves behind and does under swaps, storms and extreme input."""

import time

import pytest

from scx_policies.policy import load_policy, model, parse_policy
from support.classifier import running_classifier
from support.control import wait_until

pytestmark = pytest.mark.vm

BOOST = load_policy("trainer-boost")
SLURM = "/system.slice/slurmstepd.scope"
POD = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0f4b7c1e_5a2d_4e8b.slice"
CONTAINER = "4f" * 32


def catching(*rules):
    classes = [f'[[class]]\nname = "c{i}"\nmatch = [{rule}]\n' for i, rule in enumerate(rules)]
    return parse_policy("".join(classes) + '[[class]]\nname = "rest"')


def test_the_paths_of_real_launchers(classifier, stage):
    paths = {
        "/system.slice/slurmstepd.scope/*/step_0/**": f"{SLURM}/job_7/step_0/user/task_0",
        "/kubepods.slice/**/*-pod0f4b*.slice/cri-*": f"{POD}/cri-containerd-{CONTAINER}.scope",
        "/kubepods/*/pod*/*": f"/kubepods/burstable/pod0f4b7c1e/{CONTAINER}",
        "/sys/fs/cgroup/system.slice/docker-*.scope/": f"/system.slice/docker-{CONTAINER}.scope",
        "/работа/*": "/работа/訓練",
        "/deep/**": "/deep" + f"/{'x' * 250}" * 12,
    }
    classifier.install(catching(*(f'{{ cgroup = "{pattern}" }}' for pattern in paths)))
    puppet = stage.start()
    found = [
        classifier.classes(puppet.move(path))[0] for path in [*paths.values(), "/system.slice"]
    ]
    assert found == classifier.policy.class_names


def test_names_longer_than_the_kernel_keeps(classifier, stage):
    names = ["checkpoint_writer_thread", "загрузчик_данных"]
    classifier.install(catching(*(f'{{ comm = "{name}" }}' for name in names)))
    puppet = stage.start()
    taken = [*names, "загрузч", "checkpoint_wri"]
    assert [classifier.classes(puppet.name(name))[0] for name in taken] == [
        "c0",
        "c1",
        "c1",
        "rest",
    ]


@pytest.mark.vm(once=True)
def test_the_largest_policy_fits(classifier, stage):
    rules = ['{ comm = "long_é_name_0_é_end", has_thread = "x" }']
    for index in range(model.MAX_RULES - 2):
        rules.append(f'{{ comm = ["{index:014}é_a", "{index + 5000:014}é_b"] }}')
    classifier.install(catching(",".join(rules), '{ comm = "last" }'))
    puppet = stage.start()
    assert classifier.classes(puppet.name(f"{6000:014}é_b")) == ["c0"]
    assert classifier.classes(puppet.name("last")) == ["c1"]


def test_storms_elsewhere_do_not_rerun_a_threads_rules(classifier, stage):
    classifier.install(BOOST)
    trainer = stage.start().name("trainer_main")
    bystanders = [trainer.thread().wake_every(2000), stage.start().wake_every(2000)]
    stage.start().storm("trainer_main")
    with_children = stage.start()
    with_children.fork()
    with_children.storm("pt_data_worker")
    wait_until(lambda: classifier.loaded.globals.cls_lineage_epoch)
    classifier.follow(*bystanders)
    before = classifier.loaded.globals.cls_lineage_epoch
    wait_until(lambda: classifier.loaded.globals.cls_lineage_epoch > before + 100, 120)
    wait_until(lambda: all(classifier.log(one).switches > 50 for one in bystanders), 120)
    assert [classifier.log(one).rule_runs <= 2 for one in bystanders] == [True, True]


def test_a_steady_thread_takes_the_fast_path(classifier, stage):
    classifier.install(BOOST)
    trainer = stage.start().name("trainer_main")
    steady = trainer.thread().wake_every(1000)
    classifier.follow(steady)
    while classifier.log(steady).switches < 100:
        trainer.name("trainer_main")  # as a job does at each step
    assert classifier.log(steady).slow_paths <= 2


@pytest.mark.parametrize("swaps", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_no_swap_shows_a_class_that_neither_policy_gives(classifier, stage, swaps):
    """Every answer rests on a relation, which half a policy or a late count would break."""
    policies = [
        catching('{ comm = "a" }', '{ same_process_as = "c0" }', '{ descends_from = "c0" }'),
        catching(
            '{ descends_from = "c2" }',
            '{ comm = "unused" }',
            '{ comm = "a" }',
            '{ has_thread = "a" }',
        ),
    ]
    if classifier.loaded.globals.generation % 2 == 0:
        classifier.install(policies[1])
    classifier.install(policies[0])
    main = stage.start()
    cause = main.thread().name("a")
    watched = [cause.thread().name("b").wake_every(500), main.spawn("child").wake_every(500)]
    classifier.follow(*watched)
    for swap in range(1, swaps + 1):
        classifier.install(policies[swap % 2])
        time.sleep(0.003)
    given = [list(classifier.log(puppet).classes) for puppet in watched]
    assert given == [[1 << 1, 1 << 3], [1 << 2, 1 << 0]]


def test_events_that_a_hook_missed_are_made_up_for(classifier, stage):
    classifier.install(BOOST)
    main = stage.start()
    with classifier.missing("cls_on_fork"):
        loop = main.thread()
    with classifier.missing("cls_on_rename"):
        loop.name("trainer_main")
    assert classifier.classes(loop) == ["critical"]
    assert classifier.classes(main) == ["trainer"]
    with classifier.missing("cls_on_exit"):
        loop.exit()
    wait_until(lambda: classifier.classes(main) == ["other"])


def test_nothing_is_kept_of_threads_that_have_gone(classifier, stage):
    classifier.install(BOOST)
    storms = [stage.start().storm(name) for name in ("trainer_main", "pt_data_worker")]
    first = stage.start().pid
    wait_until(lambda: stage.start().pid > first + 200, 120)
    for storm in storms:
        storm.exit()
    wait_until(lambda: not classifier.maps["cls_processes"].keys())
    wait_until(lambda: len(classifier.maps["cls_threads"].keys()) == len(classifier.scan()))


@pytest.mark.slow
@pytest.mark.vm(kernel="6.1")
def test_it_works_on_a_kernel_without_sched_ext(stage):
    with running_classifier() as classifier:
        classifier.install(BOOST.confined(["/job"]))
        main = stage.start(cgroup="/job/step")
        worker = main.fork().name("pt_data_worker")
        threads = main, main.thread(), worker.spawn("ffmpeg"), stage.reaper
        assert classifier.classes(*threads) == ["critical", "trainer", "feeder", "other"]
