import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.bench import experiment
from pyctl.bench.comparison import compare
from pyctl.cli import scxctl
from pyctl.output import plain
from scx_policies.errors import ScxError, UsageError
from support.experiments import kernel_run, saved

GOOD = saved(kernel_run([99, 100, 101]))


def invoke(*words):
    return CliRunner().invoke(scxctl, ["experiment", *map(str, words)])


@pytest.fixture
def good(tmp_path):
    experiment.save(GOOD, tmp_path / "good.json")
    return tmp_path / "good.json"


@pytest.mark.parametrize(
    ("new", "verdict", "status"),
    [
        (kernel_run([99, 99, 99]), "same", 0),
        (kernel_run([94, 95, 96]), "slower", 1),
        (kernel_run([0, 0, 0]), "slower", 1),
        (kernel_run([104, 105, 106]), "faster", 0),
        (kernel_run([80, 95, 110]), "noisy", 0),
        (kernel_run([100], failure="stalled"), "failed", 1),
    ],
)
def test_only_a_clear_loss_or_a_failure_is_a_regression(good, tmp_path, new, verdict, status):
    experiment.save(saved(new), tmp_path / "new.json")
    text = invoke("compare", good, tmp_path / "new.json")
    data = json.loads(invoke("compare", good, tmp_path / "new.json", "--json").stdout)
    assert (text.exit_code, text.stdout.splitlines()[1].split()[-1]) == (status, verdict)
    assert (data["regressed"], data["changes"][0]["verdict"]) == (bool(status), verdict)


def test_the_threshold_is_a_percentage(good, tmp_path):
    experiment.save(saved(kernel_run([95])), new := tmp_path / "new.json")
    statuses = [
        invoke("compare", good, new, "--threshold", t).exit_code for t in ("4%", "6", "nan")
    ]
    assert statuses == [1, 0, 2]


def test_lone_kernels_are_compared_whatever_their_names_and_what_changed_is_said():
    judged = compare(GOOD, saved(kernel_run([90], "7.3"), policy="name = 'edited'"), 0.02)
    assert (judged.regressed, judged.differences) == (True, ["mine", "kernel 7.3"])


def test_several_kernels_are_matched_by_name():
    old = saved(kernel_run([100], "6.16"), kernel_run([100], "6.18"), kernel_run([50], "7.3"))
    judged = compare(old, saved(kernel_run([50], "7.3"), kernel_run([100], "6.18")), 0.02)
    assert [change.verdict for change in judged.changes] == ["same", "same"]
    assert judged.unmatched == ["6.16 gil mine"]


def test_experiments_that_cannot_be_compared_are_refused():
    with pytest.raises(UsageError, match=r"differ in CPUs \(1 and 2\)"):
        compare(GOOD, saved(kernel_run([100], cpus=2)), 0.02)
    with pytest.raises(UsageError, match="in common"):
        compare(GOOD, saved(kernel_run([1], "a"), kernel_run([1], "b")), 0.02)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_experiment_reads_back_also_after_an_editor(good, encoding):
    text = good.read_text().replace('"rounds": 3', '"rounds": 3.0')
    good.write_bytes(text.replace("\n", " \r\n").encode(encoding))
    assert experiment.read(good) == GOOD


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expecting value"),
        ("[]", "the top level"),
        ("[" * 100_000, "nested too deeply"),
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1}', "started is missing"),
        (json.dumps(plain(GOOD)).replace(": 99,", ": NaN,"), r"rounds\[0\].steps_per_s"),
        (json.dumps(plain(GOOD) | {"sources": {}}), "sources.mine is missing"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_refused_with_the_cause(good, text, message):
    good.write_text(text)
    with pytest.raises(UsageError, match=message):
        experiment.read(good)


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), st.sampled_from([None, True, -1, 0, 1e30, "", "x", [], [[]], {}, {"x": 1}]))
def test_no_damage_to_a_file_gives_a_traceback(tmp_path_factory, data, value):
    damaged = plain(GOOD)
    parent, key = data.draw(st.sampled_from(list(places(damaged))))
    parent[key] = value
    (path := tmp_path_factory.getbasetemp() / "damaged.json").write_text(json.dumps(damaged))
    result = invoke("compare", path, path)
    assert result.exit_code == 0 or (result.exit_code == 2 and "error: " in result.stderr)


def test_exit_statuses_suit_git_bisect(good, tmp_path, monkeypatch):
    def status(outcome, file=good):
        def repeat(*_):
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        monkeypatch.setattr(experiment, "repeat", repeat)
        return [invoke("repeat", file, *flag).exit_code for flag in ([], ["--bisect"])]

    assert status(GOOD) == [0, 0]
    assert status(saved(kernel_run([95]))) == [1, 1]
    assert status(ScxError("mine.bpf.c does not compile")) == [1, 125]
    assert status(UsageError("there is no file mine.bpf.c")) == [2, 125]
    assert status(GOOD, tmp_path / "missing.json") == [2, 128]


def test_an_output_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    result = invoke("run", "-o", tmp_path / "absent/out.json")
    assert (result.exit_code, "cannot write" in result.stderr) == (2, True)
