"""Styled, aligned lines of text.

This is not rich, which takes a third of `inspect`'s whole time to import, and minutes for a table of
100,000 rows. Every string passes through `Style` or `table`, which make control characters visible.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opscope.base.spelling import with_flags

ANSI_CODES = {"heading": "1", "dim": "2", "type": "36", "op": "33", "bad": "31", "good": "32", "": ""}
"""Each style's name, and its code for a terminal."""
_UNSAFE_CHARACTER = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
"""Control characters, zero-width and direction marks, line separators, and surrogates."""

Cell = str | tuple[str, str]
"""Text, or text and the name of its style."""
_STYLED = re.compile("\x1b\\[(\\d+)m(.*?)\x1b\\[0m")
_STYLE_BY_CODE = {code: name for name, code in ANSI_CODES.items()}


class Span(NamedTuple):
    """Text in one style."""

    text: str
    style: str = ""


def split_styles(line: str) -> list[Span]:
    """The parts of a line that `Style` has coloured."""
    first, *rest = _STYLED.split(line)
    spans = [Span(first)]
    for code, styled, plain in zip(rest[0::3], rest[1::3], rest[2::3]):
        spans += [Span(styled, _STYLE_BY_CODE[code]), Span(plain)]
    return [span for span in spans if span.text]


def escape_controls(text: str) -> str:
    """Write control characters as escapes, such as `\\n`.

    Names come from the file, and none may move the cursor, forge a line or reverse the text around it.
    """
    if text.isprintable():
        return text
    return _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def width_of(text: str) -> int:
    """How many columns the text takes in a terminal."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 1
        if unicodedata.east_asian_width(character) in ("W", "F"):  # wide or full-width
            width += 1
    return width


def shorten(text: str, width: int, keep_end: bool = False) -> str:
    """Cut text down to `width` characters, with `…` at its end, or a third of the way in if `keep_end`."""
    if len(text) <= width:
        return text
    if not keep_end:
        return text[: width - 1] + "…"
    head_length = width // 3
    tail_length = width - head_length - 1
    return text[:head_length] + "…" + text[len(text) - tail_length :]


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
        """Make text safe to print, and give it one of the styles in `ANSI_CODES` if colour is on."""
        escaped = escape_controls(text)
        if self.colour and ANSI_CODES[style] and escaped:
            return f"\x1b[{ANSI_CODES[style]}m{escaped}\x1b[0m"
        return escaped

    def spell(self, message: str) -> str:
        """Spell the options that a message names as the reader would type them."""
        if self.for_command:
            return with_flags(message)
        return message

    def paragraph(self, message: str, style: str = "") -> list[str]:
        """A message that may name options, indented and wrapped."""
        import textwrap

        wrapper = textwrap.TextWrapper(
            max(40, self.width), break_on_hyphens=False, initial_indent="  ", subsequent_indent="  "
        )
        return [self(line, style) for line in wrapper.wrap(self.spell(message))]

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
        """A title in bold, with a plain remark after it if there is one."""
        text = self(title, "heading")
        if remark:
            text += f"  {self(remark)}"
        return text

    def table(self, rows: Iterable[Sequence[Cell]], align: str, indent: str = "  ") -> Iterator[str]:
        """Lay out rows in columns, a line for each row.

        `align` has `<` or `>` for each column. A column that is empty throughout is left out.
        """
        escaped_rows = [_escape_cells(row) for row in rows]
        widths = [0] * len(align)
        for row in escaped_rows:
            for column, (text, _) in enumerate(row[: len(align)]):
                width = width_of(text)
                if width > widths[column]:
                    widths[column] = width

        for row in escaped_rows:
            parts = []
            for (text, style), side, width in zip(row, align, widths):
                if width == 0:
                    continue
                padding = " " * (width - width_of(text))
                if side == "<":
                    parts.append(self(text, style) + padding)
                else:
                    parts.append(padding + self(text, style))
            yield (indent + "  ".join(parts)).rstrip()


def _escape_cells(row: Sequence[Cell]) -> list[tuple[str, str]]:
    """Each cell as its escaped text and the name of its style."""
    cells = []
    for cell in row:
        if isinstance(cell, str):
            cells.append((escape_controls(cell), ""))
        else:
            text, style = cell
            cells.append((escape_controls(text), style))
    return cells
