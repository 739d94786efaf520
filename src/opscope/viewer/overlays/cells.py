"""Numbers as spreadsheets write them: with a decimal comma, groups of digits, a percent sign or a unit."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.progress import Warn

_UNKNOWN = ("", "-", "–", "—", "?", "n/a", "#n/a", "na", "<na>", "null", "none")
_NUMBER = re.compile(r"[-+−]?(?:(?:\d[\d.,'’ \u00a0\u202f]*|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)\s*%?", re.I)
_WITH_UNIT = re.compile(r"(.*\d)(\s[^\W\d]+|[mnuµμ]?s|[kKMG]i?B|B)")
"""Without a space, only units of time and size count, as `2D` and `3x` are no measures."""
_GROUP_SPACE = re.compile(r"(?<=\d)['’ \u00a0\u202f](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*%?")
"""Such as `1,234`, whose mark may part thousands or decimals."""
_GROUPED = {
    ".": re.compile(r"[-+−]?\d{1,3}(,\d{3})+(\.\d*)?\s*%?"),
    ",": re.compile(r"[-+−]?\d{1,3}(\.\d{3})+(,\d*)?\s*%?"),
}
"""By the decimal mark, a number with its thousands parted."""


def is_number(cell: Any) -> bool:
    """Whether a cell or a JSON value is a number, in any of the spellings."""
    if isinstance(cell, str):
        return _NUMBER.fullmatch(cell.strip()) is not None
    return isinstance(cell, int | float)


def split_unit(cell: Any) -> tuple[Any, str]:
    """The number and the unit of a cell such as `1.5 ms`. Any other cell has an empty unit."""
    match = _WITH_UNIT.fullmatch(cell.strip()) if isinstance(cell, str) else None
    if match and is_number(match[1]):
        return match[1], match[2].strip()
    return cell, ""


def parse_number(cell: Any, name: str) -> float | None:
    """The number in the cell for `name`. None if that is empty, NaN or such as `n/a`. `12%` is 12."""
    try:
        if cell is None or (isinstance(cell, str) and cell.strip().lower() in _UNKNOWN):
            return None
        number = float(cell.strip().removesuffix("%").replace("−", "-") if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        raise OpscopeError(f"the value of '{name}', {str(cell)[:40]!r}, is not a number") from None
    return None if math.isnan(number) else number


def with_decimal_points(cells: Sequence[str], separator: str, warn: Warn) -> dict[str, str]:
    """Each of a file's cells with a decimal point, and without groups of digits."""
    numbers = {cell: _GROUP_SPACE.sub("", cell) for cell in cells if is_number(cell)}
    mark = _decimal_mark(list(numbers.values()), separator, warn)
    plain = {cell: cell for cell in cells}
    for cell, text in numbers.items():
        if _GROUPED[mark].fullmatch(text):
            text = text.replace("," if mark == "." else ".", "")
        plain[cell] = text.replace(mark, ".")
    return plain


def _decimal_mark(numbers: list[str], separator: str, warn: Warn) -> str:
    """By the numbers that can be read in only one way, or else by the custom that goes with the separator."""
    examples: dict[str, str] = {}
    for text in numbers:
        marks = re.findall("[.,]", text)
        if not marks or _EITHER.fullmatch(text):
            continue
        is_repeated = marks.count(marks[-1]) > 1
        examples.setdefault({".": ",", ",": "."}[marks[-1]] if is_repeated else marks[-1], text)
    if len(examples) == 2:
        raise OpscopeError(f"'{examples['.']}' has a decimal point and '{examples[',']}' a comma. Use one")
    if examples:
        return next(iter(examples))
    doubtful = next((text for text in numbers if "," in text), None)
    if doubtful and separator == "\t":
        whole, fraction = doubtful.replace(",", ""), doubtful.replace(",", ".")
        raise OpscopeError(f"'{doubtful}' may be {whole} or {fraction}. Write one of those")
    if separator != ";":
        return "."
    if doubtful:
        return ","
    # Spreadsheets that write `;` part thousands with a point, but scripts that write it do not.
    if doubtful := next((text for text in numbers if "." in text), None):
        warn(
            f"'{doubtful}' is read with a decimal point. If it means {doubtful.replace('.', '')}, write that"
        )
    return "."
