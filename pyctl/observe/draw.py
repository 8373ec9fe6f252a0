"""Histograms and times as text."""

import math
from collections.abc import Iterable

from pyctl.observe.histogram import Bucket, octaves

_STARS = 40
_LEVELS = " ▁▂▃▄▅▆▇█"
_ASCII_LEVELS = " .:-=+*#@"
SPARK_SCALE = "1us  1ms  1s"  # a sparkline's heading: each cell spans a factor of four


def duration(us: float) -> str:
    """Three digits and a unit, in six columns at most."""
    if us < 1:
        return f"{us:.2f}us"
    for unit, size in (("us", 1), ("ms", 1e3), ("s", 1e6)):
        if us < 999.5 * size:
            return f"{us / size:.3g}{unit}"
    return f"{us / 1e6:.0f}s"


def distribution(buckets: Iterable[Bucket]) -> str:
    """Rows of stars by power of two, laid out as bcc's runqlat does."""
    counts = octaves(buckets)
    if not counts:
        return ""
    lines = [f"{'usecs':>10}{'':15}: count    distribution"]
    for octave in range(max(counts) + 1):
        low, high = 2**octave if octave else 0, 2 ** (octave + 1) - 1
        stars = "*" * (_STARS * counts[octave] // max(counts.values()))
        lines.append(f"{low:>10} -> {high:<10} : {counts[octave]:<8} |{stars:<{_STARS}}|")
    return "\n".join(lines)


def sparkline(buckets: Iterable[Bucket], *, ascii_only: bool = False) -> str:
    """The histogram in one line under SPARK_SCALE. A cell that holds anything shows."""
    levels = _ASCII_LEVELS if ascii_only else _LEVELS
    cells = [0] * len(SPARK_SCALE)
    for octave, count in octaves(buckets).items():
        cells[min(octave // 2, len(cells) - 1)] += count
    tallest = max(*cells, 1)
    return "".join(levels[math.ceil(count * (len(levels) - 1) / tallest)] for count in cells)
