"""Columns of numbers by node name, from the JSON and CSV that people write."""

from __future__ import annotations

import csv
from collections.abc import Container
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.viewer.overlays.cells import is_number, with_decimal_points

Columns = dict[str, list[tuple[str, Any]]]
"""By each column's title, its pairs of a name and a value. The values are not yet checked."""

_Row = list[str]
_NAME_KEYS = ("node", "name", "module")
"""What the key or column with the names may be called."""
_INDEX_TITLES = ("", "#", "index", "unnamed: 0")
"""What pandas and spreadsheets call a column that only numbers the rows."""


def json_columns(document: Any, title: str) -> Columns:
    """The columns of `{node: value}`, `{column: {node: value}}`, or `[{"node": …, column: value}, …]`.

    `title` is for a column that the document does not name.
    """
    if not isinstance(document, dict):
        return _with_numbers(_record_columns(document)) or {title: []}
    if document and all(isinstance(column, dict) for column in document.values()):
        return {name: list(column.items()) for name, column in document.items()}
    return {title: list(document.items())}


def csv_columns(text: str, title: str, known_names: Container[str]) -> Columns:
    """The columns of numbers in a table. The header is optional; without one, they are called after `title`.

    The names are in the column headed `node`, `name` or `module`, or else in the one with most known names.
    """
    separator, rows = _parse_rows(text)
    header, rows = _split_header(rows, known_names)
    width = len(header or rows[0])
    for row in rows:
        if len(row) > width and (header or separator == ","):
            raise OpscopeError(
                f"the row of '{row[0]}' has more than {width} cells. "
                "Quote names and numbers that hold a comma"
            )
    width = max(width, *map(len, rows))
    cells = [[row[index] if index < len(row) else "" for row in rows] for index in range(width)]
    name_index = _name_column(header, cells, known_names)
    indices = [
        index
        for index in range(width)
        if index != name_index
        and any(cells[index])
        and not (index < name_index and _is_index(header, cells, index))
    ]
    titles = [header[index] if header and header[index] else title for index in indices]
    columns: Columns = {}
    for number, (index, name) in enumerate(zip(indices, titles), 1):
        key = f"{name} {number}" if titles.count(name) > 1 else name
        columns[key] = list(zip(cells[name_index], cells[index]))
    columns = _with_numbers(columns)
    plain = with_decimal_points([cell for pairs in columns.values() for _, cell in pairs], separator)
    columns = {key: [(name, plain[cell]) for name, cell in pairs] for key, pairs in columns.items()}
    return columns or {title: []}


def _with_numbers(columns: Columns) -> Columns:
    """The columns that have a number. If none has, all, so that the error can name a cell."""
    numeric = {name: pairs for name, pairs in columns.items() if any(is_number(cell) for _, cell in pairs)}
    return numeric or columns


def _record_columns(records: Any) -> Columns:
    """The columns of a list of JSON objects: one for each key but that of the name."""
    columns: Columns = {}
    for record in records:
        name_key = None
        if isinstance(record, dict):
            name_key = next((key for key in _NAME_KEYS if key in record), None)
        if name_key is None:
            raise OpscopeError('each item must be an object such as {"node": "Conv_0", "ms": 1.5}')
        for key, value in record.items():
            if key not in _NAME_KEYS:
                columns.setdefault(key, []).append((str(record[name_key]), value))
    return columns


def _parse_rows(text: str) -> tuple[str, list[_Row]]:
    """Split the text at tabs, semicolons or commas, whichever gives the most rows."""
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip(" \t,;")]
    separator = max("\t;,", key=lambda candidate: len(_split_lines(lines, candidate)))
    rows = _split_lines(lines, separator)
    if not rows:
        raise OpscopeError("it needs two columns: a node's name, and a number")
    while len(rows[-1]) > 2 and not any(row[-1] for row in rows):  # a separator at the end of each line
        rows = [row[:-1] for row in rows]
    width = max(len(row) for row in rows if any(row[-1:])) if any(row[-1] for row in rows) else 2
    return separator, [row[:width] if not any(row[width:]) else row for row in rows]


def _split_lines(lines: list[str], separator: str) -> list[_Row]:
    """The rows that have several cells. A line with one cell is a title or a comment."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader if len(row) > 1]


def _split_header(rows: list[_Row], known_names: Container[str]) -> tuple[_Row | None, list[_Row]]:
    """The header and the rows of data. Titles and notes above them are dropped."""

    def names_columns(row: _Row) -> bool:
        return sum(map(bool, row)) > 1 and any(cell.lower() in _NAME_KEYS for cell in row)

    def is_data(row: _Row) -> bool:
        return not names_columns(row) and any(is_number(cell) or cell in known_names for cell in row)

    start = next((index for index, row in enumerate(rows) if is_data(row)), min(1, len(rows) - 1))
    above = rows[:start]
    # Titles and notes leave cells empty, and a row of units has no name.
    headers = [row for row in above if all(row[1:])]
    headers = list(filter(names_columns, above)) or [row for row in headers if row[0]] or headers
    return next(reversed(headers), None), rows[start:]


def _name_column(header: _Row | None, cells: list[list[str]], known_names: Container[str]) -> int:
    for key in _NAME_KEYS:
        for index, title in enumerate(header or ()):
            if title.lower() == key:
                return index
    counts = [sum(cell in known_names for cell in column) for column in cells]
    # Some exporters number their tensors, so an index can pass for names.
    return max(
        range(len(cells)), key=lambda at: (bool(counts[at]), not all(map(is_number, cells[at])), counts[at])
    )


def _is_index(header: _Row | None, cells: list[list[str]], index: int) -> bool:
    is_untitled = header is None or header[index].lower() in _INDEX_TITLES
    return is_untitled and all(map(str.isdecimal, cells[index]))
