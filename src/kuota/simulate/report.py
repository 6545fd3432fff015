"""A simulation as one HTML file, with its charts drawn in SVG."""

import math
from bisect import bisect_right
from html import escape
from itertools import count

from kuota.simulate.conclusions import conclusions
from kuota.simulate.engine import Result
from kuota.simulate.summary import TOTAL, Table, tables_of, warnings

_COLOURS = ("#2f7ed8", "#e8710a", "#1e9e6a", "#c2479b", "#8a6fdf", "#8c8c8c")
_SAMPLES = 860  # points in a line
_MOST_STEPS = 6  # between the ticks of an axis, so that their labels fit a phone
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_CLOCK_STEPS = {"hours": (1, 2, 3, 6, 12), "minutes": (1, 2, 5, 10, 15, 30), "seconds": (1, 2, 5, 10, 15, 30)}
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.2 } h2 { font-size: 1.2rem; margin: 2rem 0 .5rem }
.warning { border-left: 3px solid #e8710a; padding-left: .6rem }
.legend span { display: inline-block; margin-right: 1rem }
figure { margin: 1rem 1rem 4rem 3.4rem }
svg { display: block; width: 100%; height: 200px; overflow: visible }
text { fill: currentColor; font-size: 12px } line { stroke: #8884 }
polyline { fill: none; stroke-width: 1.5; vector-effect: non-scaling-stroke }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
tr { border-bottom: 1px solid #8884 }
th, td { padding: .25rem .6rem; text-align: left; overflow-wrap: normal }
.figure { text-align: right } .total { font-weight: 600 } .label { overflow-wrap: anywhere; min-width: 8.5rem }
@media (max-width: 60rem) {
  thead { display: none }
  tr { display: grid; grid-template-columns: repeat(4, 1fr); gap: .2rem .4rem; padding: .5rem 0 }
  td, td.figure { padding: 0; text-align: left }
  td::before { content: attr(data-title); display: block; font-size: 11px; font-weight: 400; opacity: .7 }
  .label { grid-column: span 2; font-weight: 600 } .label + .figure { grid-column-start: 1 }
}
"""


def html_report(results: list[Result], trace: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>kuota simulation of {escape(trace)}</title><style>{_STYLE}</style>
<h1>Simulation of {escape(trace)}</h1>
{"".join(f"<p>{escape(paragraph)}</p>" for paragraph in conclusions(results))}
{"".join(f"<p class=warning>{escape(note)}</p>" for note in warnings(results))}
{_chart("GPUs in use", results, 1)}
{_chart("Jobs waiting", results, 2)}
{"".join(map(_table, tables_of(results)))}
</html>
"""


def time_ticks(span: float) -> tuple[str, list[int]]:
    """A unit, and round numbers of it from 0 up to `span` seconds at the most."""
    for unit, steps in reversed(_CLOCK_STEPS.items()):
        length = span / _UNITS[unit]
        if step := next((step for step in steps if length <= step * _MOST_STEPS), None):
            return unit, list(range(0, int(length) + 1, step))
    days = span / _UNITS["days"]
    return "days", list(range(0, int(days) + 1, _round_step(days)))


def _round_step(length: float) -> int:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return int(next(step for step in steps if length <= step * _MOST_STEPS))


def _table(table: Table) -> str:
    columns = [(title, "label") for title in table.labels] + [(title, "figure") for title in table.columns]
    head = "".join(f"<th class={kind}>{title}</th>" for title, kind in columns)
    rows = []
    for row in table.rows:
        cells = (
            f'<td class={kind} data-title="{title}">{escape(cell)}</td>'
            for cell, (title, kind) in zip(row, columns, strict=True)
        )
        rows.append(f"<tr{' class=total' if row[0] == TOTAL else ''}>{''.join(cells)}</tr>")
    note = f"<p>{escape(table.note)}</p>" if table.note else ""
    return f"<h2>{table.title}</h2>{note}<table><thead><tr>{head}</tr></thead>{''.join(rows)}</table>\n"


def _chart(title: str, results: list[Result], column: int) -> str:
    """The axes are laid out in percentages and only the lines are stretched, so text keeps its size on any screen."""
    start = results[0].timeline[0][0]
    span = max(run.end or run.job.submit for result in results for run in result.runs) - start or 1
    highest = max(1, *(point[column] for result in results for point in result.timeline))
    step = _round_step(highest)
    top = math.ceil(highest / step) * step
    legend, lines = [], []
    for index, result in enumerate(results):
        colour = _COLOURS[index % len(_COLOURS)]
        moments = (start + span * x / _SAMPLES for x in range(_SAMPLES + 1))
        points = (result.timeline[bisect_right(result.timeline, at, key=lambda p: p[0]) - 1] for at in moments)
        path = " ".join(f"{x},{top - point[column]}" for x, point in enumerate(points))
        lines.append(f'<polyline points="{path}" stroke="{colour}"/>')
        legend.append(f'<span><b style="color:{colour}">■</b> {escape(result.name)}</span>')
    return f"""<h2>{title}</h2><p class=legend>{"".join(legend)}</p>
<figure><svg role="img" aria-label="{title} over time">{_axes(span, top, step)}
<svg viewBox="0 0 {_SAMPLES} {top}" preserveAspectRatio="none">{"".join(lines)}</svg></svg></figure>"""


def _axes(span: float, top: int, step: int) -> str:
    parts = []
    for value in range(0, top + 1, step):
        y = f"{1 - value / top:.2%}"
        parts.append(f'<line x2="100%" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="-8" y="{y}" dy="4" text-anchor="end">{value:,}</text>')
    unit, ticks = time_ticks(span)
    for tick in ticks:
        x = f"{tick * _UNITS[unit] / span:.2%}"
        parts.append(f'<line x1="{x}" x2="{x}" y2="100%"/>')
        parts.append(f'<text x="{x}" y="100%" dy="18" text-anchor="middle">{tick:,}</text>')
    parts.append(f'<text x="50%" y="100%" dy="36" text-anchor="middle">{unit} since the first submission</text>')
    return "".join(parts)
