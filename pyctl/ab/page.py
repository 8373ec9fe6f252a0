"""An AbReport as one HTML page that needs no script and no other file."""

import html
from collections.abc import Iterable, Sequence
from importlib import resources

from pyctl.ab import plots, wording
from pyctl.ab.report import AbReport
from scx_policies.text import printable


def page(report: AbReport) -> str:
    names = wording.side_names(report)
    baseline, candidate = map(_text, names)
    legend = (
        f'<p><span class="baseline">&#9632; {baseline}</span>'
        f'<span class="candidate">&#9632; {candidate}</span></p>'
    )
    losers = wording.neighbour_rows(report)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{candidate} against {baseline}</title>
<style>
{resources.files("pyctl.ab").joinpath("page.css").read_text()}</style>
<h1>{_text(wording.headline(report))}</h1>
<p class="quiet">{_text(wording.method_line(report))}</p>
{"".join(f"<p>Note: {_text(note)}</p>" for note in report.notes)}
{_table(("", *names), wording.comparison_rows(report))}
<h2>How long the trainer waited for a CPU</h2>
<p class="quiet">Each scheduler's share of waits by length. Further left is better.</p>
{legend}
<div class="chart">{plots.latency_chart(report)}</div>
<h2>Step times</h2>
<p class="quiet">A dot is a step, and a band is a window. Lower is better.</p>
{legend}
<div class="chart">{plots.steps_chart(report)}</div>
<h2>What the neighbours lost</h2>
<p>{_text(wording.neighbours_line(report))}</p>
{_table(("CPUs used by", *names, "cgroup"), losers) if losers else ""}
</html>
"""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(
        ["<table>", line("th", header), *(line("td", row) for row in rows), "</table>"]
    )


def _text(text: str) -> str:
    return html.escape(printable(text))
