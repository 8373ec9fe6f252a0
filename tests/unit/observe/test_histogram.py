import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.observe.draw import SPARK_SCALE, distribution, duration, sparkline
from pyctl.observe.histogram import BUCKETS, Histogram, bucket_of, octaves

quick = settings(derandomize=True, max_examples=200, deadline=None)
# From a quarter of a microsecond, which no context switch beats, to four minutes.
times = st.lists(st.floats(8, 37.8).map(lambda power: int(2**power)), min_size=1)


@quick
@given(times, st.sampled_from([1, 50, 90, 99, 100]))
def test_percentiles_are_within_a_sixteenth(samples, percent):
    true_ns = sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
    assert Histogram.of(samples).percentile(percent) == pytest.approx(true_ns / 1000, rel=0.064)


@quick
@given(st.integers(0, 2**38))
def test_a_time_lies_inside_its_bucket(ns):
    (bucket,) = Histogram.of([ns]).buckets()
    assert bucket.low_us <= ns / 1000 < bucket.high_us


@quick
@given(times, times)
def test_histograms_add(some, more):
    assert Histogram.of(some) + Histogram.of(more) == Histogram.of(some + more)


def test_the_last_bucket_has_no_end():
    assert bucket_of(2**63) == BUCKETS - 1


def test_octaves_split_where_bcc_does():
    histogram = Histogram.of([0, 1999, 2000, 3999, 4000, 1_023_999, 1_024_000])
    assert octaves(histogram.buckets()) == {0: 2, 1: 2, 2: 1, 9: 1, 10: 1}


def test_distribution_is_laid_out_like_runqlat():
    assert distribution(Histogram.of([500, 5000, 6000]).buckets()).split("\n") == [
        "     usecs               : count    distribution",
        "         0 -> 1          : 1        |********************                    |",
        "         2 -> 3          : 0        |                                        |",
        "         4 -> 7          : 2        |****************************************|",
    ]


def test_sparkline_shows_one_outlier_under_its_label():
    line = sparkline(Histogram.of([1000] * 10_000 + [1_100_000]).buckets())
    assert {at: mark for at, mark in enumerate(line) if mark != " "} == {
        SPARK_SCALE.index("1us"): "█",
        SPARK_SCALE.index("1ms"): "▁",
    }


@pytest.mark.parametrize(
    ("us", "text"),
    [(0.256, "0.26us"), (12.34, "12.3us"), (999.7, "1ms"), (2.5e6, "2.5s"), (4e9, "4000s")],
)
def test_duration(us, text):
    assert duration(us) == text
