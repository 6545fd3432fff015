"""A simulation as one HTML file, with its charts drawn in SVG."""

from bisect import bisect_right
from html import escape

from kuota.simulate.engine import Result
from kuota.simulate.summary import COLUMNS, TOTAL, comparison, stuck_notes

_COLOURS = ("#2f7ed8", "#e8710a", "#1e9e6a", "#c2479b", "#8a6fdf", "#8c8c8c")
_WIDTH, _HEIGHT, _LEFT, _TOP = 860, 200, 60, 10
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #8884 }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
.total { font-weight: 600 }
svg { width: 100% } svg text { fill: currentColor; font-size: 12px } svg line { stroke: #8884 }
"""


def html_report(results: list[Result], trace: str) -> str:
    legend = " &nbsp; ".join(
        f'<span style="color:{_colour(i)}">■</span> {escape(r.name)}' for i, r in enumerate(results)
    )
    rows = "".join(
        f"<tr{' class=total' if queue == TOTAL else ''}>{_cells('td', [queue, setup, *figures.cells()])}</tr>"
        for queue, setup, figures in comparison(results)
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>kuota simulation of {escape(trace)}</title><style>{_STYLE}</style>
<h1>Simulation of {escape(trace)}</h1>
{"".join(f"<p>{escape(note)}</p>" for note in stuck_notes(results))}
<p>{legend}</p>
{_chart("GPUs in use", results, 1)}
{_chart("Jobs waiting", results, 2)}
<h2>By ClusterQueue</h2>
<p>Times are in minutes. A wait lasts until the job's first start.</p>
<table><tr>{_cells("th", ["Queue", "Set-up", *COLUMNS])}</tr>{rows}</table>
</html>
"""


def _cells(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _chart(title: str, results: list[Result], column: int) -> str:
    start = min(result.timeline[0][0] for result in results)
    span = max(result.timeline[-1][0] for result in results) - start or 1
    top = -(-max(1, *(point[column] for result in results for point in result.timeline)) // 4) * 4
    unit, seconds = ("days", 86400) if span > 4 * 86400 else ("hours", 3600)
    parts = []
    for tick in range(5):
        x, y = _LEFT + _WIDTH * tick / 4, _TOP + _HEIGHT * (1 - tick / 4)
        parts.append(f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{top * tick // 4:,.0f}</text>')
        label = f"{span * tick / 4 / seconds:.1f} {unit}"
        parts.append(f'<text x="{x}" y="{_TOP + _HEIGHT + 20}" text-anchor="middle">{label}</text>')
    for index, result in enumerate(results):
        moments = (
            bisect_right(result.timeline, start + span * x / _WIDTH, key=lambda p: p[0]) - 1 for x in range(_WIDTH + 1)
        )
        points = " ".join(
            f"{_LEFT + x},{_TOP + _HEIGHT * (1 - result.timeline[at][column] / top):.1f}"
            for x, at in enumerate(moments)
        )
        parts.append(f'<polyline points="{points}" fill="none" stroke="{_colour(index)}" stroke-width="1.5"/>')
    box = f"0 0 {_LEFT + _WIDTH + 40} {_TOP + _HEIGHT + 30}"
    return f'<h2>{title}</h2><svg viewBox="{box}" role="img" aria-label="{title} over time">{"".join(parts)}</svg>'
