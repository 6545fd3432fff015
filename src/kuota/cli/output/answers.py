"""Overviews and explanations for a terminal, or as plain lines for a pipe."""

import sys
import time
from collections.abc import Iterator, Sequence

import click
import yaml
from msgspec import json, to_builtins
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kuota.api import quantity
from kuota.api.times import parse_time
from kuota.cli.output.terminal import printable
from kuota.insight import words
from kuota.insight.answers import Branch, Domain, Explanation, NodeOverview, Overview, Quota, Row, Start

_BAR_WIDTH = 20
# Each part has a mark of its own, so that the bar reads without colour too.
_PARTS = {"used": "green", "borrowed": "yellow", "lent": "cyan", "idle": "dim"}
_NODE_PARTS = {"used": "green", "stranded": "yellow", "unavailable": "red", "free on idle nodes": "dim"}
_BLOCK_MARKS, _ASCII_MARKS = "█▓▒·", "#+~."
_STATE_STYLES = {"Running": "green", "WouldStart": "green", "Waiting": "yellow", "NotQueued": "red"}


def console() -> Console:
    return Console(highlight=False, emoji=False, markup=False)


def as_data(answers: Sequence[Overview | NodeOverview | Explanation], output: str) -> str:
    document = answers[0] if len(answers) == 1 else {"apiVersion": "v1", "kind": "List", "items": answers}
    if output == "yaml":
        return yaml.safe_dump(json.decode(json.encode(document)), sort_keys=False).rstrip()
    return json.format(json.encode(to_builtins(document)), indent=4).decode()


def print_explanations(explanations: list[Explanation], output: str | None) -> None:
    if output:
        click.echo(as_data(explanations, output))
        return
    screen = console()
    for number, answer in enumerate(explanations):
        if number:
            screen.print()
        for line in explanation_lines(answer, time.time()):
            screen.print(line, soft_wrap=not screen.is_terminal)  # A pipe gets each line whole.


def explanation_lines(answer: Explanation, now: float) -> list[Text]:
    lines = [_text(answer.headline, f"bold {_STATE_STYLES.get(answer.state, '')}"), *map(_text, answer.details)]
    if start := answer.start:
        lines.append(
            _text(f"Estimated start: {_start(start, now)}, {'from' if start.time else 'since'} {start.basis}.")
        )
    if answer.advice:
        lines += [Text(), *(_text(advice.text, "cyan") for advice in answer.advice)]
    if len(answer.timeline) > 1:
        rows = [[f"{words.span(now - parse_time(m.time))} ago", m.what, m.message] for m in answer.timeline[-12:]]
        lines += [Text(), *_table(["WHEN", "WHAT", ""], [[*map(_text, row)] for row in rows])]
    return lines + _note(answer.note)


def overview_lines(answer: Overview, fancy: bool) -> list[Text]:
    now, namespace = parse_time(answer.time), answer.metadata.namespace
    rows = [row for tree in answer.trees for row in _branch_rows(tree, "", "", fancy)]
    if rows:
        header = ["QUEUE", "RUNNING", "WAITING", "FLAVOR", "RESOURCE", "", "USED", ""]
        lines = [*_table(header, rows), _legend(_PARTS, fancy)]
    else:
        lines = [
            _text(
                f"No LocalQueue of namespace {namespace} leads to a ClusterQueue." if namespace else "No ClusterQueues."
            )
        ]
    lines.append(Text())
    where = f" in namespace {namespace}" if namespace else ""
    if answer.unschedulable_count:
        told = f"Holding quota, but not running: {words.count(answer.unschedulable_count, 'job')}. See `kuota explain`."
        header = ["NAMESPACE", "JOB", "QUEUE", "SIZE", "HELD", "WHY"]
        lines += [_text(told, "red"), *_table(header, [_stuck_row(row, now) for row in answer.unschedulable]), Text()]
    if not answer.waiting_count:
        return [*lines, _text(f"No job waits{where}."), *_note(answer.note)]
    header = ["NAMESPACE", "JOB", "QUEUE", "PLACE", "SIZE", "WAITED", "STARTS", "WHY"]
    lines += _table(header, [_waiting_row(row, now) for row in answer.waiting])
    if more := answer.waiting_count - len(answer.waiting):
        lines.append(_text(f"... and {more:,} more{where}; see --limit.", "dim"))
    return lines + _note(answer.note)


def node_lines(answer: NodeOverview, fancy: bool) -> list[Text]:
    if not answer.domains:
        return [_text(answer.note)]
    rows = [row for domain in answer.domains for row in _domain_rows(domain, "", "", fancy)]
    header = ["NAME", "LEVEL", "NODES", "RESOURCE", "", "USED", "FREE", "STRANDED", ""]
    lines = [*_table(header, rows), _legend(_NODE_PARTS, fancy)]
    if path := next(_unlisted(answer.domains), None):
        lines.append(_text(f"For more, raise --limit, or look into one part: --within {path}", "dim"))
    return lines + _note(answer.note)


def draws_blocks(screen: Console) -> bool:
    return screen.is_terminal and (sys.stdout.encoding or "").lower().startswith("utf")


def _branch_rows(branch: Branch, first: str, rest: str, fancy: bool) -> Iterator[list[Text]]:
    tee, corner, stem = _twigs(fancy)
    name = Text(first, "dim") + _text(branch.name, "not dim bold" if branch.kind == "Cohort" else "not dim")
    lead = [name, Text(f"{branch.running:,}"), Text(f"{branch.waiting:,}", "yellow" if branch.waiting else "")]
    blank = [Text(rest + stem if branch.children else rest, "dim"), Text(), Text()]
    for quota in branch.quotas:
        used, nominal = (_amount(quota.resource, n) for n in (quota.used, quota.nominal))
        loans = [
            f"{verb} {_amount(quota.resource, n)}"
            for verb, n in (("borrows", quota.borrowed), ("lends", quota.lent))
            if n
        ]
        cells = [_text(quota.flavor), _text(quota.resource), _quota_bar(quota, fancy), Text(f"{used}/{nominal}")]
        yield [*lead, *cells, Text(", ".join(loans), "yellow" if quota.borrowed else "cyan")]
        lead = blank
    if branch.inactive or not branch.quotas:
        yield [*lead, _text(f"inactive: {branch.inactive}" if branch.inactive else "no quota", "red")]
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _branch_rows(child, rest + (corner if last else tee), rest + ("   " if last else stem), fancy)


def _domain_rows(domain: Domain, first: str, rest: str, fancy: bool) -> Iterator[list[Text]]:
    tee, corner, stem = _twigs(fancy)
    used, whole, free = (_amount(domain.resource, n) for n in (domain.used, domain.allocatable, domain.free))
    unavailable = max(0, domain.allocatable - domain.used - domain.free)
    down = domain.nodes - domain.schedulable
    yield [
        Text(first, "dim") + _text(domain.name, "not dim" if first else "not dim bold"),
        _text(domain.level),
        Text(f"{domain.nodes:,}"),
        _text("" if first else domain.resource),
        _bar((domain.used, domain.stranded, unavailable, domain.free - domain.stranded), _NODE_PARTS, fancy),
        Text(f"{used}/{whole}"),
        Text(free),
        Text(f"{domain.stranded:,}", "yellow" if domain.stranded else ""),
        Text(f"{words.count(down, 'node')} not ready or cordoned" if down else "", "red"),
    ]
    for child in domain.children:
        last = child is domain.children[-1]
        yield from _domain_rows(child, rest + (corner if last else tee), rest + ("   " if last else stem), fancy)


def _unlisted(domains: list[Domain]) -> Iterator[str]:
    """The paths of those that have more in them than is shown, the narrowest first."""
    for domain in domains:
        yield from _unlisted(domain.children)
        if domain.unlisted:
            yield domain.path


def _twigs(fancy: bool) -> tuple[str, str, str]:
    return ("├─ ", "└─ ", "│  ") if fancy else ("|- ", "`- ", "|  ")


def _amount(resource: str, units: int) -> str:
    """Bytes are rounded, since a sum of them is rarely round."""
    text = quantity.render(resource, units)
    return f"{units / 2**30:.1f}Gi" if len(text) > 6 and resource != "cpu" and units >= 2**30 else text


def _marks(fancy: bool) -> str:
    return _BLOCK_MARKS if fancy else _ASCII_MARKS


def _legend(parts: dict[str, str], fancy: bool) -> Text:
    return Text("  ").join(Text(f"{mark} {name}", parts[name]) for name, mark in zip(parts, _marks(fancy), strict=True))


def _quota_bar(quota: Quota, fancy: bool) -> Text:
    idle = max(quota.nominal, quota.used, 1) - quota.used - quota.lent
    return _bar((quota.used - quota.borrowed, quota.borrowed, quota.lent, idle), _PARTS, fancy)


def _bar(amounts: tuple[int, ...], parts: dict[str, str], fancy: bool) -> Text:
    bar, so_far, whole = Text(), 0, max(sum(amounts), 1)
    for amount, mark, style in zip(amounts, _marks(fancy), parts.values(), strict=True):
        so_far += amount
        end = (so_far * _BAR_WIDTH + whole - 1) // whole  # rounded up
        bar.append(mark * (end - len(bar)), style)
    return bar


def _waiting_row(row: Row, now: float) -> list[Text]:
    place, waited = f"{row.position:,}" if row.position else "-", words.span(now - parse_time(row.since))
    cells = (row.namespace, row.job, row.cluster_queue or "-", place, row.size or "-", waited, _start(row.start, now))
    return [*map(_text, cells), _text(row.message)]


def _stuck_row(row: Row, now: float) -> list[Text]:
    held = words.span(now - parse_time(row.since))
    return [*map(_text, (row.namespace, row.job, row.cluster_queue, row.size, held, row.message))]


def _start(start: Start | None, now: float) -> str:
    if start is None or start.time is None:
        return "unknown"
    return f"in {words.span(left)}" if (left := parse_time(start.time) - now) > 0 else "any moment"


def _table(header: list[str], rows: list[list[Text]]) -> list[Text]:
    """As kubectl prints one. The last cell of a row may be of any length."""
    rows = [[Text(title, "bold") for title in header], *rows]
    widths = [max((cell_len(row[i].plain) for row in rows if i < len(row) - 1), default=0) for i in range(len(header))]
    lines = []
    for row in rows:
        line = Text()
        for cell, width in zip(row[:-1], widths, strict=False):
            line.append_text(cell).append(" " * (width - cell_len(cell.plain) + 2))
        line.append_text(row[-1]).rstrip()
        lines.append(line)
    return lines


def _note(note: str) -> list[Text]:
    return [Text(), _text(note, "dim")] if note else []


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text).replace("\n", " "), style.strip())
