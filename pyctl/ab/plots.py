"""The page's two charts, as SVG. They hold numbers only; page.css gives each side its colour."""

import math
from collections import Counter
from dataclasses import dataclass

from pyctl.ab.report import AbReport
from pyctl.observe.draw import duration
from pyctl.observe.histogram import octaves

_WIDTH, _HEIGHT = 760, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, _WIDTH - 24, 12, _HEIGHT - 44


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def latency_chart(report: AbReport) -> str:
    """Each side's share of waits, by power of two."""
    sides = {
        "baseline": octaves(report.baseline.latency.buckets),
        "candidate": octaves(report.candidate.latency.buckets),
    }
    if not (seen := sum(sides.values(), Counter[int]())):
        return "<p>The trainer never waited for a CPU.</p>"
    x = _Scale(min(seen), max(seen) + 1, _LEFT, _RIGHT)
    tallest = max(n / counts.total() for counts in sides.values() for n in counts.values())
    levels = _round_ticks(tallest)
    y = _Scale(0, levels[-1], _BOTTOM, _TOP)
    bars = []
    for place, (side, counts) in enumerate(sides.items()):
        for octave, count in sorted(counts.items()):
            left, right = x(octave + 0.08 + 0.42 * place), x(octave + 0.5 + 0.42 * place)
            top = min(y(count / counts.total()), _BOTTOM - 1)
            bars.append(
                f'<rect class="{side}" x="{left}" y="{top}" width="{right - left:.1f}" '
                f'height="{_BOTTOM - top:.1f}"><title>{count} waits of {duration(2**octave)} to '
                f"{duration(2 ** (octave + 1))}</title></rect>"
            )
    edges = range(min(seen), max(seen) + 2, math.ceil((x.high - x.low) / 11))
    x_ticks = {x(octave): duration(2**octave) for octave in edges}
    return _chart("Wait for a CPU", x_ticks, {y(v): f"{v:.0%}" for v in levels}, bars)


def steps_chart(report: AbReport) -> str:
    """A dot for each step, over the windows in the order that they ran."""
    times_ms = [ms for window in report.windows for _, ms in window.steps if ms > 0]
    if not times_ms:
        return "<p>No whole step was marked within a window.</p>"
    last = report.windows[-1]
    x = _Scale(0, last.start + last.seconds, _LEFT, _RIGHT)
    levels = _log_ticks(min(times_ms), max(times_ms))
    y = _Scale(math.log(levels[0]), math.log(levels[-1]), _BOTTOM, _TOP)
    marks = []
    for window in report.windows:
        left, right = x(window.start), x(window.start + window.seconds)
        marks.append(
            f'<rect class="{window.side} window" x="{left}" y="{_TOP}" '
            f'width="{right - left:.1f}" height="{_BOTTOM - _TOP}"/>'
        )
        marks += [
            f'<circle class="{window.side}" cx="{x(end)}" cy="{y(math.log(ms))}" r="2"/>'
            for end, ms in window.steps
            if ms > 0
        ]
    x_ticks = {x(second): f"{second:g}" for second in _round_ticks(x.high) if second <= x.high}
    y_ticks = {y(math.log(ms)): duration(ms * 1000) for ms in levels}
    return _chart("Seconds into the run", x_ticks, y_ticks, marks)


def _chart(x_title: str, xs: dict[float, str], ys: dict[float, str], marks: list[str]) -> str:
    grid = [f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y}" y2="{y}"/>' for y in ys]
    grid += [f'<line x1="{x}" x2="{x}" y1="{_BOTTOM}" y2="{_BOTTOM + 5}"/>' for x in xs]
    labels = [
        f'<text class="y" x="{_LEFT - 8}" y="{y + 4}">{text}</text>' for y, text in ys.items()
    ]
    labels += [f'<text x="{x}" y="{_BOTTOM + 19}">{text}</text>' for x, text in xs.items()]
    labels.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 5}">{x_title}</text>')
    body = "\n".join([*grid, *marks, *labels])
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">\n{body}\n</svg>'


def _round_ticks(highest: float) -> list[float]:
    """From zero to `highest` or just past it, in round steps."""
    spacing = _ones_twos_fives(highest / 7, highest / 7)[-1]
    return [index * spacing for index in range(math.ceil(highest / spacing) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    ticks = _ones_twos_fives(low / 1.05, high * 1.05)
    if len(ticks) <= 10:
        return ticks
    return [10.0**n for n in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]


def _ones_twos_fives(low: float, high: float) -> list[float]:
    """The shortest run of 1, 2, 5, 10, 20 and so on that spans both."""
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    values = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    first, last = max(v for v in values if v <= low), min(v for v in values if v >= high)
    return [value for value in values if first <= value <= last]
