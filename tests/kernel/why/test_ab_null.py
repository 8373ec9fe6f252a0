"""With nothing to find, `scxctl ab` finds nothing, on a guest with real timing noise."""

import pytest

from pyctl.ab.service import Plan, ab


@pytest.mark.slow
@pytest.mark.vm(once=True, timeout=1200)
def test_the_same_scheduler_on_both_sides(start, hogs):
    """A true 95% interval fails this in one run of 63."""
    pid = start("steady", 2, 2)
    hogs(3)
    reports = [ab(Plan("default", pid, rounds=5, window=0.4)) for _ in range(20)]
    print(*(report.step_rate_change for report in reports), sep="\n")
    assert sum(report.verdict == "no measurable difference" for report in reports) >= 17
