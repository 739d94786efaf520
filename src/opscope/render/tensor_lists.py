"""Lists of inputs or outputs, with numbered names folded: `past.{0-31}.{key,value} ×64`."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

from opscope.analysis.modules.folding import number_ranges
from opscope.analysis.summary.listing import TensorInfo
from opscope.graph.types import format_shape
from opscope.render.terminal import Cell, Style

Info = TypeVar("Info", bound=TensorInfo)

_MAX_UNFOLDED_TENSORS = 6
_MAX_SUFFIXES = 4
_NUMBERED_NAME = re.compile(r"(?P<prefix>\D*)(?P<number>\d{1,9})(?P<suffix>.*)", re.DOTALL)
"""A name split at its first number: `past.`, `0` and `.key`."""
_LAST_WORD = re.compile(r"[^./_]*$")


def shape_text(tensor: TensorInfo) -> str:
    """A tensor's shape, or `[…]` if its rank is unknown. Empty for a type such as `sequence(float32[])`."""
    if tensor.shape is not None:
        return format_shape(tensor.shape)
    if "(" in (tensor.dtype or ""):
        return ""
    return "[…]"


def type_text(tensor: TensorInfo) -> str:
    """A tensor's element type and shape, such as `float32[batch,3]`. Empty if neither is known."""
    if tensor.dtype is None and tensor.shape is None:
        return ""
    return (tensor.dtype or "?") + shape_text(tensor)


def tensor_table(
    tensors: Sequence[TensorInfo], style: Style, max_rows: int | None, how_to_list_all: str
) -> Iterator[str]:
    """A table of names, types and shapes.

    Args:
        tensors: The tensors, of which those with numbered names may share a row.
        style: How to write the table.
        most_rows: The limit on rows. With None there is none, and nothing is folded either.
        lists_all: What gives the reader the rows that are left out, such as a flag.
    """
    hidden_count = 0
    if max_rows is None:
        rows = _unfolded_rows(tensors)
    else:
        rows = fold_tensors(tensors)
        if len(rows) > max_rows + 1:  # one more row takes no more room than the line that would count it
            hidden_count = sum(count for _, _, count in rows[max_rows:])
            rows = rows[:max_rows]
    cells: list[list[Cell]] = [
        [name, (tensor.dtype or "?", "type"), shape_text(tensor)] for name, tensor, _ in rows
    ]
    yield from style.table(cells, "<<<")
    if hidden_count:
        yield style(f"  … {hidden_count:,} more; {how_to_list_all} lists all", "dim")


def fold_tensors(tensors: Sequence[Info]) -> list[tuple[str, Info, int]]:
    """Fold tensors of one type with numbered names into one row each, unless the list is short.

    Returns each row's name, its first tensor, and how many tensors it stands for.
    """
    if len(tensors) <= _MAX_UNFOLDED_TENSORS:
        return _unfolded_rows(tensors)
    # Series that differ only after the number, as keys and values do, share a row.
    rows: dict[Hashable, tuple[Info, list[int], list[str]]] = {}
    for position, (first, numbers) in enumerate(_find_series(tensors)):
        match = _NUMBERED_NAME.fullmatch(first.name)
        if match and len(numbers) > 1:
            key = (match["prefix"], tuple(numbers), first.dtype, first.shape)
            _, _, suffixes = rows.setdefault(key, (first, numbers, []))
            suffixes.append(match["suffix"])
        else:
            rows[position] = (first, numbers, [""])
    return [
        (_row_name(first, numbers, suffixes), first, len(numbers) * len(suffixes))
        for first, numbers, suffixes in rows.values()
    ]


def _unfolded_rows(tensors: Sequence[Info]) -> list[tuple[str, Info, int]]:
    return [(tensor.name, tensor, 1) for tensor in tensors]


def _find_series(tensors: Sequence[Info]) -> list[tuple[Info, list[int]]]:
    """Group tensors that differ only in their name's number. Returns each group's first and its numbers."""
    series: dict[Hashable, tuple[Info, list[int]]] = {}
    for position, tensor in enumerate(tensors):
        match = _NUMBERED_NAME.fullmatch(tensor.name)
        if match:
            key = (match["prefix"], match["suffix"], tensor.dtype, tensor.shape)
            _, numbers = series.setdefault(key, (tensor, []))
            numbers.append(int(match["number"]))
        else:
            series[position] = (tensor, [0])  # a series of one
    return list(series.values())


def _row_name(first: TensorInfo, numbers: list[int], suffixes: list[str]) -> str:
    match = _NUMBERED_NAME.fullmatch(first.name)
    if match is None or len(numbers) == 1:
        return first.name
    ranges = "{" + number_ranges(sorted(numbers)) + "}"
    return f"{match['prefix']}{ranges}{_fold_suffixes(suffixes)} ×{len(numbers) * len(suffixes)}"


def _fold_suffixes(suffixes: list[str]) -> str:
    """`.key` and `.value` as `.{key,value}`. What they share stays outside the braces, in whole words."""
    if len(suffixes) == 1:
        return suffixes[0]
    shared = _LAST_WORD.sub("", os.path.commonprefix(suffixes))  # noqa: RUF071
    choices = [suffix.removeprefix(shared) for suffix in suffixes]
    if len(choices) > _MAX_SUFFIXES:
        choices = [*choices[: _MAX_SUFFIXES - 1], "…"]
    return shared + "{" + ",".join(choices) + "}"
