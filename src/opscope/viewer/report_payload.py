"""A result's report as the JSON of `static/widgets/report.js`, with links to the boxes that it names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opscope.render.report import Block, Report, Table
from opscope.render.terminal import Span

_Part = tuple[str, str, int]
"""Text, its style, and the box that it names or -1."""


def report_data(report: Report, box_by_name: Mapping[str, int]) -> dict[str, Any]:
    """`full` is left out where it says no more."""
    data = {
        "headline": report.headline,
        "subject": report.subject,
        "brief": report.brief,
        "warnings": report.warnings,
        "blocks": [_block(block, box_by_name) for block in report.blocks],
    }
    if report.full_blocks != report.blocks:
        data["full"] = [_block(block, box_by_name) for block in report.full_blocks]
    return data


def _block(block: Block, box_by_name: Mapping[str, int]) -> dict[str, Any]:
    if isinstance(block, Table):
        rows = [[_linked(cell, box_by_name) for cell in row] for row in block.rows]
        return {"rows": rows, "align": block.align}
    return {"line": [part for span in block.spans for part in _linked(span, box_by_name)]}


def _linked(span: Span, box_by_name: Mapping[str, int]) -> list[_Part]:
    """Split a span around the name that it starts with. Reports put two spaces or ` and ` behind a name."""
    match = re.fullmatch(r"(\s*(?:at |node )?)(.*?)((?:  | and \d| in ).*)?", span.text)
    if match is None or match[2] not in box_by_name:
        return [(*span, -1)]
    parts = [
        (match[1], span.style, -1),
        (match[2], span.style, box_by_name[match[2]]),
        (match[3], span.style, -1),
    ]
    return [part for part in parts if part[0]]
