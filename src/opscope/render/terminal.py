"""Styled, aligned lines of text.

This is not rich, which takes a third of `inspect`'s whole time to import, and minutes for a table of
100,000 rows. Every string passes through `Style` or `table`, which make control characters visible.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opscope.base.spelling import with_flags

ANSI_CODES = {"heading": "1", "dim": "2", "type": "36", "op": "33", "bad": "31", "good": "32", "": ""}
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Cell = str | tuple[str, str]
"""Text, or text and the name of its style."""


def escape_controls(text: str) -> str:
    """Names come from the file. None may move the cursor, forge a line or reverse the text around it."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum((unicodedata.east_asian_width(c) in "WF") + (not unicodedata.combining(c)) for c in text)


def shorten(text: str, width: int, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    head = width // 3 if keep_end else width - 1
    return text[:head] + "…" + text[len(text) - (width - 1 - head) :]


@dataclass(frozen=True, slots=True)
class Style:
    """How a report is written: its colours and width, its length, and for whom."""

    colour: bool = False
    width: int = 100
    in_full: bool = False
    """Whether to list everything, and not just a screenful."""
    for_command: bool = False
    """Whether the reader ran a command. If not, they called a function in Python."""

    def __call__(self, text: str, style: str = "") -> str:
        shown = escape_controls(text)
        return (
            f"\x1b[{ANSI_CODES[style]}m{shown}\x1b[0m"
            if self.colour and ANSI_CODES[style] and shown
            else shown
        )

    def spell(self, message: str) -> str:
        """Spell the options that a message names as the reader would type them."""
        return with_flags(message) if self.for_command else message

    def hint(self, message: str) -> str:
        """A dim line of advice that names options."""
        return self(self.spell(message), "dim")

    @property
    def all_data(self) -> str:
        """What gives the reader every field of the result."""
        return "--json" if self.for_command else "to_dict()"

    @property
    def all_rows(self) -> str:
        """What gives the reader the rows that a screenful leaves out."""
        return "--all" if self.for_command else "to_dict()"

    def heading(self, title: str, remark: str = "") -> str:
        return self(title, "heading") + (f"  {self(remark)}" if remark else "")

    def table(self, rows: Iterable[Sequence[Cell]], align: str, indent: str = "  ") -> Iterator[str]:
        """`align` has `<` or `>` for each column. A column that is empty throughout is left out."""
        cells = [
            [(escape_controls(c), "") if isinstance(c, str) else (escape_controls(c[0]), c[1]) for c in row]
            for row in rows
        ]
        widths = [
            max((width_of(row[at][0]) for row in cells if at < len(row)), default=0)
            for at in range(len(align))
        ]
        for row in cells:
            parts = []
            for (text, style), side, width in zip(row, align, widths):
                if width:
                    gap = " " * (width - width_of(text))
                    parts.append(self(text, style) + gap if side == "<" else gap + self(text, style))
            yield (indent + "  ".join(parts)).rstrip()
