"""The statistics of `scxctl ab`, its page, and what it refuses."""

import random
import re
from collections import Counter
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from pyctl.ab.page import page
from pyctl.ab.service import random_orders
from pyctl.ab.statistics import relative_change, steps_between, t_quantile
from pyctl.ab.summary import Run, Sample, summarise
from pyctl.cli import scxctl
from pyctl.observe.histogram import Histogram

SECOND = 10**9


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.706), (2, 4.303), (7, 2.365), (999, 1.962)])
def test_t_matches_the_tables(degrees, t):
    assert t_quantile(degrees) == pytest.approx(t, abs=0.002)


@pytest.mark.parametrize("gain", [0, 3])
def test_the_interval_covers_the_truth_95_times_in_100(gain):
    chance, covered = random.Random(gain), 0
    for _ in range(1000):
        drift = [10 + index for index in range(6)]
        before = [level * chance.gauss(1, 0.1) for level in drift]
        after = [level * (1 + gain) * chance.gauss(1, 0.1) for level in drift]
        change = relative_change(before, after)
        covered += change.low <= gain <= change.high
    assert 925 <= covered <= 975


def test_the_order_is_random_and_balanced():
    runs = [tuple(order[0] for order in random_orders(8)) for _ in range(20)]
    assert {firsts.count("baseline") for firsts in runs} == {4}
    assert len(set(runs)) > 1


def test_a_step_across_an_edge_counts_in_part():
    assert steps_between([0, 10, 20, 30], 5, 28) == pytest.approx(2.3)


def test_a_stall_is_not_hidden():
    assert steps_between([0, 1, 2, 3], 0, 100) == 3


def run(baseline_ms, candidate_ms, name="trainer-boost", comm="hog"):
    samples, ends = [], [0]
    for index, side in enumerate(["baseline", "candidate", "candidate", "baseline"] * 2):
        step_ms, hog_ns = (baseline_ms, SECOND) if side == "baseline" else (candidate_ms, 10**8)
        if step_ms:
            ends += range(
                index * SECOND + step_ms * 10**6, (index + 1) * SECOND + 1, step_ms * 10**6
            )
        waits = Histogram.of([step_ms * 1000] * step_ms)
        hogs = Counter({(comm, f"/{comm}"): hog_ns})
        samples.append(Sample(side, index * SECOND, (index + 1) * SECOND, waits, 0, hogs))
    names = {"baseline": "default", "candidate": name}
    return summarise(Run(7, names, samples, ends if baseline_ms else [], "default", []))


@pytest.mark.parametrize(
    ("times_ms", "verdict"),
    [
        ((40, 10), "faster"),
        ((10, 40), "slower"),
        ((10, 10), "no measurable difference"),
        ((0, 0), "unknown"),
    ],
)
def test_the_verdict(times_ms, verdict):
    report = run(*times_ms)
    assert report.verdict == verdict
    assert verdict in re.search("<h1>.*</h1>", page(report))[0]


def test_the_figures():
    report = run(40, 10)
    assert report.step_rate_change.estimate == pytest.approx(3)
    assert (report.baseline.steps.p99_ms, report.candidate.steps.per_second) == (40, 100)
    assert report.neighbour_cpu_change.estimate == pytest.approx(-0.9)
    assert not report.notes


def test_windows_of_few_steps_get_a_note():
    assert "--window" in run(500, 250).notes[0]


def test_the_page_is_self_contained_and_names_stay_text():
    tags, name = Counter(), '<img src="x">\x1b'
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(text := page(run(40, 10, name, name)))
    assert (tags["svg"], tags["circle"]) == (2, 4 * 25 + 4 * 100)
    assert not {"img", "script", "link", "src", "href"} & set(tags)
    assert "&lt;img src=&quot;x&quot;&gt;\\x1b" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trainer-bost"], "trainer-boost"),
        (["fair", "--html", "/nonexistent/ab.html"], "cannot write"),
        (["fair", "--rounds", "1"], "--rounds"),
        (["default", "--cgroup", "/jobs"], "cannot be confined"),
    ],
)
def test_bad_usage_is_refused_before_anything_changes(arguments, words):
    result = CliRunner().invoke(scxctl, ["ab", "--pid", "1", *arguments])
    assert result.exit_code == 2
    assert words in result.stderr
