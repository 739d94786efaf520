"""A `Check` as terminal text: the verdict, the findings in groups, and what TensorRT supports."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Hashable, Iterator

from opscope.render.numbers import plural
from opscope.render.origins import with_module
from opscope.render.terminal import Cell, Span, Style
from opscope.tools.check.result import Check, Finding

# What fits a screen. These limits do not apply to a report in full.
_MAX_FINDINGS_PER_GROUP = 3
_MAX_PARTITIONS = 5

_SEVERITY_WIDTH = len("warning")
_MESSAGE_INDENT = " " * (_SEVERITY_WIDTH + 2)
_NODE_INDENT = _MESSAGE_INDENT + "  "
_MIN_MESSAGE_WIDTH = 40

_KINDS_GROUPED_BY_OP = ("rejected", "invalid", "not_standard")
_QUOTED_OR_NUMBER = re.compile(r"'.*'|\d+")


def headline(result: Check) -> Span:
    """The numbers of errors and warnings."""
    severities = [finding.severity for finding in result.findings]
    counts = [plural(severities.count(word), word) for word in ("error", "warning") if word in severities]
    if not result.ok:
        return Span(", ".join(counts), "bad")
    return Span(counts[0], "op") if counts else Span("no findings", "good")


def main_findings(result: Check) -> Iterator[str]:
    """Each kind of finding, in one line."""
    for first, *others in _group_findings(result.findings):
        place = f" at {first.node}" if first.node else ""
        more = f" and {len(others):,} more" if others else ""
        yield f"{first.severity.capitalize()}{place}{more}: {first.message}"
    if result.not_tried:
        yield f"It was not loaded and run, as {result.not_tried}"


def report_lines(result: Check, style: Style) -> Iterator[str]:
    """The lines that `opscope check` prints."""
    yield _verdict(result, style)
    for group in _group_findings(result.findings):
        yield ""
        yield from _group_lines(group, style)
    yield from _trial_lines(result, style)
    if result.partitions is not None:
        yield ""
        yield from _partition_lines(result.partitions, result.findings, style)


def notebook_lines(result: Check, style: Style) -> Iterator[str]:
    """The same with the findings as a table, for which a terminal is too narrow."""
    yield _verdict(result, style)
    rows: list[list[Cell]] = []
    for first, *others in _group_findings(result.findings):
        colour = "bad" if first.severity == "error" else "op"
        where = with_module(first.node or "", first._module)
        if first.graph:
            where += f" in {first.graph}"
        if others:
            where += f" and {len(others):,} more"
        rows.append([(first.severity, colour), (first.op or "", "type"), where, (first.message, "heading")])
        rows.append(["", "", "", (first.remedy, "dim")])
        if first.command:
            rows.append(["", "", "", first.command])
    yield from style.table(rows, "<<<<")
    yield from _trial_lines(result, style)
    if result.partitions is not None:
        yield ""
        yield from _partition_lines(result.partitions, result.findings, style)


def _verdict(result: Check, style: Style) -> str:
    line = f"{style.heading(result.path or 'model')}  {style(*headline(result))}"
    if result.tensorrt:
        line += style(f"  with {result.tensorrt}", "dim")
    return line


def _group_findings(findings: list[Finding]) -> list[list[Finding]]:
    """Group the findings whose messages differ only in names and numbers."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in findings:
        op = None
        if finding.kind in _KINDS_GROUPED_BY_OP:
            op = finding.op
        key = (finding.severity, op, _QUOTED_OR_NUMBER.sub("", finding.message))
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def _group_lines(group: list[Finding], style: Style) -> Iterator[str]:
    """A group's severity, then each message with the nodes that it is about, and then the remedy."""
    first = group[0]
    shown = group if style.in_full else group[:_MAX_FINDINGS_PER_GROUP]
    colour = "bad" if first.severity == "error" else "op"
    margin = style(first.severity.ljust(_SEVERITY_WIDTH), colour) + "  "
    previous_message = None
    for finding in shown:
        if finding.message != previous_message:
            for line in _wrap_message(finding.message, style):
                yield margin + style(line, "heading")
                margin = _MESSAGE_INDENT
            previous_message = finding.message
        if finding.node is not None:
            name = with_module(finding.node, finding._module)
            if finding.graph:
                name += f" in {finding.graph}"
            yield f"{_NODE_INDENT}{style(finding.op or '', 'type')} {style(name)}"
    if len(shown) < len(group):
        yield style(f"{_NODE_INDENT}and {len(group) - len(shown):,} more; {style.all_rows} names them", "dim")
    yield style(_MESSAGE_INDENT + style.spell(first.remedy), "dim")
    for command in dict.fromkeys(finding.command for finding in shown if finding.command):
        yield _MESSAGE_INDENT + style(f"$ {command}", "op")


def _trial_lines(result: Check, style: Style) -> Iterator[str]:
    if result.findings and (result.tried or result.not_tried):
        yield ""
    if result.not_tried:
        yield from style.paragraph(f"It was not loaded and run, as {result.not_tried}.", "dim")
    if result.tried:
        yield from style.paragraph(f"Tried: {'; '.join(result.tried)}.", "dim")


def _wrap_message(message: str, style: Style) -> list[str]:
    """Break a message into lines, but never within a name or a flag."""
    width = max(_MIN_MESSAGE_WIDTH, style.width - len(_MESSAGE_INDENT))
    return textwrap.wrap(style.spell(message), width, break_on_hyphens=False, break_long_words=False)


def _partition_lines(partitions: list[list[str]], findings: list[Finding], style: Style) -> Iterator[str]:
    """The runs of nodes that TensorRT supports, largest first, each by its first and last node."""
    nodes = plural(sum(map(len, partitions)), "node")
    if not any(finding.kind == "rejected" for finding in findings):
        yield style(f"TensorRT parses all {nodes}.", "good")
        return
    remark = f"{len(partitions):,}, with {nodes}" if partitions else "none"
    yield style.heading("Supported partitions", remark)

    shown = sorted(partitions, key=len, reverse=True)
    if not style.in_full:
        shown = shown[:_MAX_PARTITIONS]
    rows = []
    for names in shown:
        span = names[0]
        if names[-1] != names[0]:
            span += f" … {names[-1]}"
        rows.append([plural(len(names), "node"), span])
    yield from style.table(rows, "><")
    if len(shown) < len(partitions):
        yield style(f"  and {len(partitions) - len(shown):,} smaller", "dim")
