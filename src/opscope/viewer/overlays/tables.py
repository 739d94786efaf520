"""Columns of numbers by node name, from the JSON and CSV that people write."""

from __future__ import annotations

import csv
from typing import Any

from opscope.base.errors import OpscopeError

Columns = dict[str, list[tuple[str, Any]]]
"""By each column's title, its pairs of a node's name and a value. The values are not yet checked."""

_Row = list[str]
_NAME_KEYS = ("node", "name")
"""What the key or column with the nodes' names may be called."""


def json_columns(document: Any, title: str) -> Columns:
    """The columns of `{node: value}`, `{column: {node: value}}`, or `[{"node": …, column: value}, …]`.

    `title` is for a column that the document does not name.
    """
    if not isinstance(document, dict):
        return _record_columns(document) or {title: []}
    if document and all(isinstance(column, dict) for column in document.values()):
        return {name: list(column.items()) for name, column in document.items()}
    return {title: list(document.items())}


def csv_columns(text: str, title: str) -> Columns:
    """The columns of numbers in a table whose first column, or one headed `node` or `name`, has names.

    The header is optional. Without one, the columns are called after `title`.
    """
    rows = _drop_preamble(_parse_rows(text))
    width = len(rows[0])
    if any(_is_number(cell) for cell in rows[0][1:]):
        header = _default_header(title, width)
    else:
        header, *rows = _move_names_first(rows)
    for row in rows:
        if any(row[width:]):
            raise OpscopeError(
                f"the row of '{row[0]}' has more than {width} cells. "
                "Quote names and numbers that hold a comma"
            )
    columns: Columns = {}
    for index in range(1, width):
        name = header[index]
        if header.count(name) > 1:
            name = f"{name} {index}"
        columns[name] = [(row[0], row[index]) for row in rows if index < len(row)]
    numeric = {name: pairs for name, pairs in columns.items() if any(_is_number(cell) for _, cell in pairs)}
    # If no column has a number, keep them all, so that the error can name a cell.
    return numeric or columns


def _record_columns(records: Any) -> Columns:
    """The columns of a list of JSON objects: one for each key that has numbers."""
    columns: Columns = {}
    for record in records:
        name_key = None
        if isinstance(record, dict):
            name_key = next((key for key in _NAME_KEYS if key in record), None)
        if name_key is None:
            raise OpscopeError('each item must be an object such as {"node": "Conv_0", "ms": 1.5}')
        for key, value in record.items():
            if key != name_key and isinstance(value, int | float):
                columns.setdefault(key, []).append((str(record[name_key]), value))
    return columns


def _parse_rows(text: str) -> list[_Row]:
    """Split the text at tabs, semicolons or commas, whichever gives the most rows."""
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip(" \t,;")]
    separator = max("\t;,", key=lambda candidate: len(_split_lines(lines, candidate)))
    rows = _split_lines(lines, separator)
    if not rows:
        raise OpscopeError("it needs two columns: a node's name, and a number")
    if separator != ",":  # then a comma is the decimal mark
        for row in rows:
            row[1:] = [cell.replace(",", ".") for cell in row[1:]]
    return rows


def _split_lines(lines: list[str], separator: str) -> list[_Row]:
    """The rows that have several cells. A line with one cell is a title or a comment."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader if len(row) > 1]


def _drop_preamble(rows: list[_Row]) -> list[_Row]:
    """Drop all above the first row with a number, except for the header."""
    start = next((index for index, row in enumerate(rows) if any(map(_is_number, row))), 1)
    headers = [row for row in rows[:start] if all(row[1:])]  # titles and notes leave cells empty
    headers = [row for row in headers if row[0]] or headers  # and a row of units has no name
    table = headers[-1:] + rows[start:]
    return table or rows


def _default_header(title: str, width: int) -> _Row:
    if width == 2:
        return ["", title]
    return ["", *(f"{title} {index}" for index in range(1, width))]


def _move_names_first(rows: list[_Row]) -> list[_Row]:
    """Move the column headed `node` or `name`, if there is one, to the front."""
    for index, heading in enumerate(rows[0]):
        if heading.lower() in _NAME_KEYS:
            return [row[index : index + 1] + row[:index] + row[index + 1 :] for row in rows]
    return rows


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
