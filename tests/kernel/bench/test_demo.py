import re
import subprocess
import sys
from pathlib import Path

import pytest

from pyctl.bench import programs

DEMO = Path(__file__).parents[3] / "examples/demo.py"
MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


@pytest.mark.vm(cpus=1, icount=True, once=True, timeout=1800)
def test_the_boost_speeds_up_a_real_job_and_shortens_its_waits():
    with programs.built() as folder:
        shown = subprocess.check_output([sys.executable, DEMO, "--in-guest", folder], text=True)
    print(shown)
    before, after = map(float, re.findall(r": ([\d.]+) steps/s", shown))
    slow, fast = (
        float(n) * MICROSECONDS[unit] for n, unit in re.findall(r"p99 ([\d.]+)(\w+)", shown)
    )
    assert after > 3 * before
    assert fast < slow / 3
    assert shown.count("distribution") == 2
    assert "figures are emulated" in shown
