"""trainer-boost finds the trainer, whether a job starts before the load or after it."""

import pytest

from pyctl.classify import service
from scx_policies.policy import load_policy
from support.classifier import running_classifier

pytestmark = pytest.mark.vm

BOOST = load_policy("trainer-boost")


def cast(stage):
    """Several jobs and their neighbours: each role's thread, and the class that it should get."""
    roles = {}

    def add(class_, **puppets):
        roles.update({role: (puppet, class_) for role, puppet in puppets.items()})

    launcher = stage.start().name("pt_elastic")
    launcher.thread().name("monitor")
    named = launcher.spawn("python")
    early = named.thread()
    named.name("trainer_main")
    worker = named.fork().name("pt_data_worker")
    autograd = named.thread().name("pt_autograd_0")
    add("critical", named=named, autograd=autograd)
    add("trainer", launcher=launcher, logger=early, openmp=named.thread())
    add("trainer", backward_pool=autograd.thread(), pin=named.thread().name("pt_data_pin"))
    add("trainer", nccl=named.thread().name("NCCL Progress 0"))
    add("feeder", worker=worker, queue=worker.thread().name("QueueFeeder"))
    add("feeder", decoder=worker.spawn("ffmpeg", copy=True))
    add("other", checkpoint_writer=named.fork(), launchers_hog=launcher.fork().name("hog"))

    in_a_thread = stage.start()
    in_a_thread.thread().name("pt_autograd_0")
    add("critical", loop=in_a_thread.thread().name("trainer_main"))
    add("trainer", idle_main=in_a_thread)
    add("feeder", dali=in_a_thread.thread().name("[DALI][TP]Execu"))

    by_autograd, by_workers, by_server = stage.start(), stage.start(), stage.start()
    by_autograd.thread().name("pt_autograd_3")
    by_workers.fork().name("pt_data_worker")
    by_server.spawn("python").fork().name("pt_data_worker")
    add("critical", by_autograd=by_autograd, by_workers=by_workers, by_server=by_server)
    add("trainer", unnamed_pool=by_workers.thread(), server_pool=by_server.thread())
    add("other", sibling_of_workers=by_workers.fork().name("neighbour"))

    starter, shell = stage.reaper.spawn("starter", copy=True), stage.start("bash")
    starter.spawn("python").name("pt_data_worker")
    shell.fork().name("pt_data_worker")
    add("other", starter=starter, shell=shell, reaper=stage.reaper)

    torchrun = stage.start()
    rank = torchrun.spawn("python")
    rank.fork().name("pt_data_worker")
    rank.thread()  # a DataLoader starts its threads after its workers
    add("critical", rank=rank)
    add("other", parent_of_rank=torchrun)
    return {role: pair[0] for role, pair in roles.items()}, {
        role: pair[1] for role, pair in roles.items()
    }


def test_jobs_that_start_after_the_load(classifier, stage):
    classifier.install(BOOST)
    puppets, expected = cast(stage)
    assert dict(zip(puppets, classifier.classes(*puppets.values()), strict=True)) == expected


def test_jobs_that_start_before_the_load_and_the_dry_run(stage):
    puppets, expected = cast(stage)
    predicted = {thread.tid: thread.class_ for thread in service.dry_run(BOOST).threads}
    assert {role: predicted[puppet.tid] for role, puppet in puppets.items()} == expected
    with running_classifier() as late:
        late.install(BOOST)
        assert dict(zip(puppets, late.classes(*puppets.values()), strict=True)) == expected


def test_a_thread_can_claim_the_name_that_it_was_born_with(classifier, stage):
    classifier.install(BOOST)
    rank = stage.start().name("trainer_main").fork()
    assert classifier.classes(rank) == ["other"]
    assert classifier.classes(rank.name("trainer_main")) == ["critical"]


def test_a_process_name_reaches_threads_that_sleep(classifier, stage):
    classifier.install(BOOST)
    main = stage.start()
    helper = main.thread().name("helper")
    assert classifier.classes(helper) == ["other"]
    main.name("pt_data_worker")
    assert classifier.classes(helper) == ["feeder"]
    main.name("python")
    assert classifier.classes(helper) == ["other"]


def test_relations_lapse_with_their_cause(classifier, stage):
    classifier.install(BOOST)
    main = stage.start()
    loop = main.thread().name("trainer_main")
    assert classifier.classes(main) == ["trainer"]
    assert classifier.classes(main, loop.name("resting")) == ["other", "other"]
    assert classifier.classes(main, loop.name("trainer_main")) == ["trainer", "critical"]
    loop.exit()
    assert classifier.classes(main) == ["other"]

    first, second = (main.fork().name("pt_data_worker") for _ in range(2))
    wrapper = second.spawn("wrapper")
    decoder = wrapper.spawn("ffmpeg")
    first.exit()
    assert classifier.classes(main, decoder) == ["critical", "feeder"]
    wrapper.exit()
    assert classifier.classes(main, decoder) == ["critical", "other"]
    second.exit()
    assert classifier.classes(main) == ["other"]


def test_confinement_binds_names_and_relations(classifier, stage):
    classifier.install(BOOST.confined(cgroups=["/sys/fs/cgroup/jobs/*/"], uids=["1000-1999"]))
    main = stage.start(cgroup="/elsewhere").uid(1000)
    autograd = main.thread().name("pt_autograd_0")
    assert classifier.classes(main, autograd) == ["other", "other"]
    main.move("/jobs/7/step_0")  # both threads sleep through this
    assert classifier.classes(main, autograd) == ["critical", "critical"]
    assert classifier.classes(main, autograd.uid(2000)) == ["other", "other"]

    worker = main.fork().name("pt_data_worker")
    assert classifier.classes(main, worker) == ["critical", "feeder"]
    assert classifier.classes(main, worker.move("/jobs")) == ["other", "other"]
