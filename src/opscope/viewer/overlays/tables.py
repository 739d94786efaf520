"""Columns of numbers by name, from the JSON and CSV that people write."""

from __future__ import annotations

import csv
from typing import Any

from opscope.base.errors import OpscopeError

Columns = dict[str, list[tuple[str, Any]]]


def json_columns(parsed: Any, title: str) -> Columns:
    """`{node: value}`, `{measure: {node: value}}`, or a list of `{"node": …, measure: value}`."""
    if isinstance(parsed, dict):
        nested = parsed and all(isinstance(held, dict) for held in parsed.values())
        return (
            {name: list(held.items()) for name, held in parsed.items()}
            if nested
            else {title: list(parsed.items())}
        )
    columns: Columns = {}
    for row in parsed:
        key = next((key for key in ("node", "name") if isinstance(row, dict) and key in row), None)
        if key is None:
            raise OpscopeError('each item must be an object such as {"node": "Conv_0", "ms": 1.5}')
        for measure, held in row.items():
            if measure != key and isinstance(held, int | float):
                columns.setdefault(measure, []).append((str(row[key]), held))
    return columns or {title: []}


def csv_columns(text: str, title: str) -> Columns:
    """Names in the first column, and one overlay for each column of numbers. The header is optional."""
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip(" \t,;")]

    def table(separator: str) -> list[list[str]]:
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
        return [row for row in rows if len(row) > 1]  # passes over a title or a comment

    separator = max("\t;,", key=lambda separator: len(table(separator)))
    rows = table(separator)
    if not rows:
        raise OpscopeError("it needs two columns: a node's name, and a number")
    if separator != ",":  # where the separator is no comma, a comma is the decimal mark
        rows = [[row[0], *(cell.replace(",", ".") for cell in row[1:])] for row in rows]

    def is_number(cell: str) -> bool:
        try:
            float(cell)
        except ValueError:
            return False
        return True

    first = next((at for at, row in enumerate(rows) if any(map(is_number, row))), 1)
    above = [row for row in rows[:first] if all(row[1:])]  # titles and notes leave cells empty
    above = [row for row in above if row[0]] or above  # and a row of units has no name
    rows = above[-1:] + rows[first:] or rows
    has_header = not any(map(is_number, rows[0][1:]))
    if has_header and (key := next((at for at, c in enumerate(rows[0]) if c.lower() in ("node", "name")), 0)):
        rows = [[*row[key : key + 1], *row[:key], *row[key + 1 :]] for row in rows]
    width = len(rows[0])
    header = (
        rows.pop(0)
        if has_header
        else ["", *(title if width == 2 else f"{title} {at}" for at in range(1, width))]
    )
    if long := next((row for row in rows if any(row[width:])), None):
        raise OpscopeError(
            f"the row of '{long[0]}' has more than {width} cells. Quote names and numbers that hold a comma"
        )
    header = [f"{name} {at}" if header.count(name) > 1 else name for at, name in enumerate(header)]
    columns = {header[at]: [(row[0], row[at]) for row in rows if at < len(row)] for at in range(1, width)}
    return {
        name: pairs for name, pairs in columns.items() if any(is_number(cell) for _, cell in pairs)
    } or columns
