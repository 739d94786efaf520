"""A report as HTML, for notebooks. The wording is the terminal's, and its tables become real ones.

Only this file writes tags. Whatever else a report yields is escaped, so a model's names stay text.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opscope.render.terminal import Cell, Style, split_styles

# Notebooks have light and dark themes, and these colours can be read on both.
_CSS = {
    "heading": "font-weight:bold",
    "dim": "opacity:.65",
    "type": "color:#1a8fa3",
    "op": "color:#b07d0a",
    "bad": "color:#e0443e",
    "good": "color:#2a9d4a",
}


class _Markup(str):
    """A line that is HTML already."""


@dataclass(frozen=True, slots=True)
class HtmlStyle(Style):
    """The style with which a report's lines are fit for `to_html`."""

    colour: bool = True
    width: int = 120

    def table(self, rows: Iterable[Sequence[Cell]], align: str, indent: str = "  ") -> Iterator[str]:
        cells = [[self(cell) if isinstance(cell, str) else self(*cell) for cell in row] for row in rows]
        columns = [at for at in range(len(align)) if any(row[at] for row in cells if at < len(row))]
        if not columns:
            return
        body = ""
        for row in cells:
            padded = row + [""] * (len(align) - len(row))
            body += f"<tr>{''.join(_cell(padded[at], align[at]) for at in columns)}</tr>"
        css = (
            f"border-collapse:collapse;table-layout:auto;width:auto;font:inherit;margin:0 0 0 {len(indent)}ch"
        )
        yield _Markup(f'<table style="{css}">{body}</table>')


def to_html(lines: Iterable[str], warnings: Iterable[str]) -> str:
    """Join the lines of a report that was made with `HtmlStyle`, under its warnings."""
    style = HtmlStyle()
    parts = []
    for line in (*(f"{style('warning:', 'op')} {style(warning)}" for warning in warnings), *lines):
        if isinstance(line, _Markup):
            parts.append(str(line))
        else:
            parts.append(f'<div style="white-space:pre-wrap">{_escape(line) or " "}</div>')
    # The classes keep MathJax from reading a `$` in a name as the start of a formula.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.5 monospace;overflow-x:auto">'
    return f"{opening}{''.join(parts)}</div>"


def _cell(text: str, align: str) -> str:
    side = "left" if align == "<" else "right"
    css = f"text-align:{side};vertical-align:top;white-space:pre-wrap;padding:0 2ch 0 0;border:0"
    return f'<td style="{css}">{_escape(text) or " "}</td>'


def _escape(text: str) -> str:
    """Escape the text, and turn its ANSI styles into spans."""
    return "".join(
        f'<span style="{_CSS[style]}">{html.escape(part)}</span>' if style else html.escape(part)
        for part, style in split_styles(text)
    )
