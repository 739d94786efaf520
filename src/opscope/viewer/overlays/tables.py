"""Columns of numbers by node name, from the JSON and CSV that people write."""

from __future__ import annotations

import csv
import re
from collections.abc import Container
from typing import Any

from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.viewer.overlays.cells import is_number, split_unit, with_decimal_points

Columns = dict[str, list[tuple[str, Any]]]
"""By each column's title, its pairs of a name and a value. The values are not yet checked."""

_Row = list[str]
_NAME_KEYS = ("node", "name", "module")
"""What the key or column with the names may be called."""
_INDEX_TITLES = ("", "#", "index", "unnamed: 0")
"""What pandas and spreadsheets call a column that only numbers the rows."""
_JSON_FORMS = 'write it as {"Conv_0": 1.5}, {"ms": {"Conv_0": 1.5}} or [{"node": "Conv_0", "ms": 1.5}]'


def json_columns(document: Any, title: str, known_names: Container[str], warn: Warn) -> Columns:
    """The columns of `{node: value}`, `{column: {node: value}}`, or of a table in one of pandas' layouts.

    `title` is for a column that the document does not name.
    """
    records = _records_of(document, known_names) if isinstance(document, dict) else document
    if isinstance(records, list):
        return _with_numbers(_record_columns(records), warn) or {title: []}
    if not isinstance(document, dict):
        raise OpscopeError(_JSON_FORMS)
    if document and all(isinstance(column, dict) for column in document.values()):
        return {name: list(column.items()) for name, column in document.items()}
    if any(isinstance(value, dict | list) for value in document.values()):
        raise OpscopeError(_JSON_FORMS)
    return {title: list(document.items())}


def csv_columns(text: str, title: str, known_names: Container[str], warn: Warn) -> Columns:
    """The columns of numbers in a table. The header is optional; without one, they are called after `title`.

    The names are in the column headed `node`, `name` or `module`, or else in the one with most known names.
    """
    separator, rows = _parse_rows(text)
    if len(rows) > 1 and _only_numbers_the_columns(rows[0], known_names):
        rows = rows[1:]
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
    columns = _with_numbers(columns, warn)
    plain = with_decimal_points([cell for pairs in columns.values() for _, cell in pairs], separator, warn)
    columns = {key: [(name, plain[cell]) for name, cell in pairs] for key, pairs in columns.items()}
    return columns or {title: []}


def _with_numbers(columns: Columns, warn: Warn) -> Columns:
    """The columns that have a number. If none has, all, so that the error can name a cell.

    A unit that all of a column's cells share goes into its title.
    """
    numeric: Columns = {}
    for title, pairs in columns.items():
        if any(is_number(cell) for _, cell in pairs):
            numeric[title] = pairs
            continue
        parts = [split_unit(cell) for _, cell in pairs]
        units = sorted({unit for _, unit in parts if unit})
        if len(units) > 1:
            warn(f"the column '{title}' is left out, as it mixes units: {quote_names(units, 3)}")
        elif units:
            if units[0] not in re.findall(r"\w+", title):
                title += f" ({units[0]})"
            numeric[title] = [(name, number) for (name, _), (number, _) in zip(pairs, parts)]
    return numeric or columns


def _records_of(document: dict[str, Any], known_names: Container[str]) -> list[Any] | None:
    """The rows of a table that is stored by column, or by index. None if the document is no such table."""
    members = list(document.values())
    has_name_column = len(document) > 1 and not document.keys().isdisjoint(_NAME_KEYS)
    if has_name_column and all(isinstance(member, list) for member in members):
        if len(set(map(len, members))) > 1:
            raise OpscopeError("its lists differ in length")
        return [dict(zip(document, row)) for row in zip(*members)]
    if not members or not all(isinstance(member, dict) for member in members):
        return None
    if has_name_column and all(key.isdecimal() for key in members[0]):
        return [{title: column.get(key) for title, column in document.items()} for key in members[0]]
    if any(key in known_names for member in members for key in member):
        return None
    if not members[0].keys().isdisjoint(_NAME_KEYS):
        return members
    if any(key in known_names for key in document):
        return [{"node": name, **row} for name, row in document.items()]
    return None


def _record_columns(records: Any) -> Columns:
    """The columns of a list of JSON objects: one for each key but those of the name and of an index."""
    columns: Columns = {}
    for record in records:
        name_key = None
        if isinstance(record, dict):
            name_key = next((key for key in _NAME_KEYS if key in record), None)
        if name_key is None:
            raise OpscopeError(_JSON_FORMS)
        for key, value in record.items():
            if key not in _NAME_KEYS:
                columns.setdefault(key, []).append((str(record[name_key]), value))
    measures = {title: pairs for title, pairs in columns.items() if title.lower() not in _INDEX_TITLES}
    return measures or columns


def _only_numbers_the_columns(row: _Row, known_names: Container[str]) -> bool:
    """Whether the row is `0,1,…`, the header that pandas writes for columns that have no names."""
    cells = row if row[0] else row[1:]
    return cells == list(map(str, range(len(cells)))) and not any(cell in known_names for cell in cells)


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
