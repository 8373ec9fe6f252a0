import pytest

from pyctl.bench.render import print_report
from pyctl.bench.results import Machine, Report, Sample, step_figures, summarise


@pytest.mark.parametrize("start", [0.0, 0.1, 0.29])
def test_a_steady_rate_is_exact_wherever_the_window_falls(start):
    ends = [0.3 * step for step in range(10)]
    assert step_figures(ends, start, start + 1, 9) == pytest.approx((1 / 0.3, 300, 300))


def test_steps_outside_the_window_do_not_count():
    assert step_figures([0, 5, 6, 7, 8, 20], 5.5, 7.5, 21) == pytest.approx((1, 1000, 1000))


def test_a_stall_at_the_end_lowers_the_rate_and_shows_in_p99():
    assert step_figures([0, 1, 2], 0, 3, 10) == pytest.approx((0.2, 1000, 8000))


def test_a_starved_job_makes_no_steps():
    assert step_figures([0], 1, 2, 7) == (0, 7000, 7000)


def test_p99_is_the_slowest_but_one_of_a_hundred():
    ends = [*range(99), 101, 151]
    assert step_figures(ends, 0, 150, 152)[1:] == (1000, 3000)


def test_a_summary_holds_medians_spread_and_ratios():
    rates = {"limit": [200, 200, 200], "default": [50, 50, 50], "mine": [90, 110, 100]}
    samples = {
        arm: [Sample(rate, p99_ms=1000 / rate) for rate in row] for arm, row in rates.items()
    }
    mine = summarise("gil", samples, {})[-1]
    assert (mine.steps_per_s, mine.p99_ms, mine.spread) == (100, 10, 0.2)
    assert (mine.of_limit, mine.of_default, mine.neighbour_share) == (0.5, 2, None)


def test_one_round_has_no_spread():
    assert summarise("gil", {"mine": [Sample(5)]}, {})[0].spread is None


def test_the_tables_show_figures_failures_and_that_they_are_emulated(capsys):
    evil = "command:x\x1b[2J"
    jobs = {"limit": [Sample(100, 9, 9)], "fair": [Sample(25, 9, 41, 0.2, 0.8)], evil: []}
    results = summarise("gil", jobs, {evil: "stalled\x07"})
    results += summarise("switch", {"default": [Sample(50_000)], "fair": [Sample(40_000)]}, {})
    print_report(Report(Machine("7.3", 1, "icount"), results))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "Linux 7.3, 1 CPU, emulated on the instruction clock"
    assert "gil fair 25.0 - 0.25 41.0 80.0%" in lines
    assert "switch fair 25.00 - 1.250" in lines
    assert lines[-1] == r"command:x\x1b[2J failed in gil: stalled\x07"
