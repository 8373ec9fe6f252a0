"""Naming threads, and wrapping a loader."""

import copy
import pickle
import subprocess
import sys
import weakref
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import scx_policies
from scx_policies import loader, marked, name_thread, named, naming


def comm():
    return Path("/proc/thread-self/comm").read_bytes()[:-1]


@pytest.fixture(autouse=True)
def own_name():
    with named("before"):
        yield


@pytest.fixture
def events(monkeypatch):
    seen = []
    monkeypatch.setattr(loader, "step", lambda: seen.append("step"))
    return seen


def test_the_import_loads_nothing_heavy():
    script = "import sys, scx_policies; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "click", "ctypes", "pyctl", "scx_policies.binding"} & set(modules)


def test_every_public_name_exists():
    assert all(callable(getattr(scx_policies, name)) for name in scx_policies.__all__)
    assert not hasattr(scx_policies, "nonsense")


def test_only_the_calling_thread_is_named():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: (name_thread(), name_thread(), comm())[2]).result() == (
            b"trainer_main"
        )
    assert comm() == b"before"


def test_named_nests_and_restores_after_an_error():
    with pytest.raises(KeyError), named():
        with named("a name of more than 15 bytes"):
            assert comm() == b"a name of more "
        assert comm() == b"trainer_main"
        raise KeyError
    assert comm() == b"before"


def test_named_decorates_a_function_that_recurses():
    @named("deep")
    def descend(depth):
        return descend(depth - 1) if depth else comm()

    assert (descend(2), descend(0), comm()) == (b"deep", b"deep", b"before")


def test_a_name_cut_within_a_character_is_restored_exactly():
    name_thread("é" * 8)
    cut = comm()
    with named():
        pass
    assert comm() == cut == ("é" * 8).encode()[:15]


@pytest.mark.parametrize("function", [name_thread, named])
@pytest.mark.parametrize(("name", "words"), [("", "empty"), ("a\0b", "NUL"), (comm, r"@named\(\)")])
def test_a_bad_name_is_refused(function, name, words):
    with pytest.raises((TypeError, ValueError), match=words):
        function(name)


def test_naming_does_nothing_on_another_system(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(naming, "_prctl", naming._prctl.__wrapped__)
        name_thread()
        with named():
            assert comm() == b"before"


def test_a_step_ends_when_the_next_batch_is_asked_for(events):
    batches = marked(["a", "b"])
    assert comm() == b"before"
    for _ in range(2):
        events.extend(batches)
    assert events == ["a", "step", "b", "step"] * 2
    assert comm() == b"trainer_main"


def test_accumulated_batches_make_one_step(events):
    events.extend(marked(marked("abcde"), every=2))
    assert events == ["a", "b", "step", "c", "d", "step", "e", "step"]


def test_an_iterator_stays_an_iterator_and_keeps_no_batch(events):
    batches = marked(set() for _ in range(2))
    batch = weakref.ref(next(batches))
    assert batch() is None


class Stream:
    batch_size = 4

    def __iter__(self):
        return iter([1, 2])


def test_the_wrapper_passes_for_the_loader(events):
    stream = Stream()
    wrapped = marked(stream)
    wrapped.batch_size += 1
    assert (isinstance(wrapped, Stream), stream.batch_size) == (True, 5)
    assert not isinstance(wrapped, Sized)
    assert len(marked([1, 2, 3])) == 3
    for twin in (pickle.loads(pickle.dumps(wrapped)), copy.deepcopy(wrapped)):
        assert list(twin) == [1, 2]
    assert len(events) == 4


@pytest.mark.parametrize(("arguments", "error"), [((3, 1), TypeError), (([], 0), ValueError)])
def test_what_cannot_be_wrapped_is_refused(arguments, error):
    with pytest.raises(error):
        marked(arguments[0], every=arguments[1])
