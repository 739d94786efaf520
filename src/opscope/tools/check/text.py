"""A Check as terminal text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from opscope.render.numbers import plural
from opscope.render.origins import with_module
from opscope.render.terminal import Style
from opscope.tools.check.result import Check, Finding

_MOST_NAMED = 3
_MOST_PARTITIONS = 5


def report_lines(result: Check, style: Style) -> Iterator[str]:
    in_full = style.in_full
    errors = sum(finding.severity == "error" for finding in result.findings)
    counts = [
        plural(n, noun) for n, noun in ((errors, "error"), (len(result.findings) - errors, "warning")) if n
    ]
    verdict = style(", ".join(counts) or "no findings", "good" if result.ok else "bad")
    yield f"{style.heading(result.path or 'model')}  {verdict}" + style(
        f"  with {result.tensorrt}" * bool(result.tensorrt), "dim"
    )
    groups: dict[object, list[Finding]] = {}
    for finding in result.findings:
        op = finding.op if finding.kind in ("rejected", "invalid", "not_standard") else None
        groups.setdefault((finding.severity, op, re.sub(r"'.*'|\d+", "", finding.message)), []).append(
            finding
        )
    for group in groups.values():
        yield ""
        yield from _group(group, style, None if in_full else _MOST_NAMED)
    if result.partitions is not None:
        yield ""
        yield from _partitions(result, result.partitions, style, None if in_full else _MOST_PARTITIONS)


def _group(group: list[Finding], style: Style, most: int | None) -> Iterator[str]:
    """Findings that differ only in names and numbers."""
    first = group[0]
    label = style(f"{first.severity:<7}", "bad" if first.severity == "error" else "op")
    said = None
    for finding in group[:most]:
        if finding.message != said:
            lines = textwrap.wrap(
                style.spell(finding.message),
                max(40, style.width - 9),
                break_on_hyphens=False,
                break_long_words=False,
            )
            for line in lines:
                yield f"{label}  {style(line, 'heading')}"
                label = " " * 7
            said = finding.message
        if finding.node is not None:
            where = f" in {finding.graph}" if finding.graph else ""
            name = with_module(finding.node, finding._module)
            yield f"           {style(finding.op or '', 'type')} {style(name + where)}"
    if most is not None and len(group) > most:
        yield style(f"           and {len(group) - most:,} more; {style.all_rows} names them", "dim")
    yield style(f"         {style.spell(first.remedy)}", "dim")


def _partitions(result: Check, partitions: list[list[str]], style: Style, most: int | None) -> Iterator[str]:
    total = sum(map(len, partitions))
    if not any(finding.kind == "rejected" for finding in result.findings):
        yield style(f"TensorRT parses all {plural(total, 'node')}.", "good")
        return
    yield style.heading(
        "Supported partitions", f"{len(partitions):,}, with {plural(total, 'node')}" if partitions else "none"
    )
    largest = sorted(partitions, key=len, reverse=True)[:most]
    rows = [[plural(len(run), "node"), " … ".join(dict.fromkeys((run[0], run[-1])))] for run in largest]
    yield from style.table(rows, "><")
    if len(largest) < len(partitions):
        yield style(f"  and {len(partitions) - len(largest):,} smaller", "dim")
