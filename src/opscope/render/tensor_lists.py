"""Lists of inputs or outputs, with numbered names folded: `past.{0-31}.{key,value} ×64`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from opscope.analysis.modules.folding import number_ranges
from opscope.analysis.summary.listing import TensorInfo
from opscope.graph.types import format_shape
from opscope.render.terminal import Cell, Style

Info = TypeVar("Info", bound=TensorInfo)

_FOLD_ABOVE = 6
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(.*)", re.DOTALL)


def shape_text(tensor: TensorInfo) -> str:
    if tensor.shape is not None:
        return format_shape(tensor.shape)
    return "" if "(" in (tensor.dtype or "") else "[…]"


def type_text(tensor: TensorInfo) -> str:
    """Empty where nothing is known."""
    return "" if tensor.dtype is None and tensor.shape is None else (tensor.dtype or "?") + shape_text(tensor)


def tensor_table(
    tensors: Sequence[TensorInfo], style: Style, most_rows: int | None, lists_all: str
) -> Iterator[str]:
    """With no limit on rows, nothing is folded either."""
    named = [(tensor.name, tensor, 1) for tensor in tensors] if most_rows is None else fold_tensors(tensors)
    shown = named if most_rows is None or len(named) <= most_rows + 1 else named[:most_rows]
    rows: list[list[Cell]] = [
        [name, (tensor.dtype or "?", "type"), shape_text(tensor)] for name, tensor, _ in shown
    ]
    yield from style.table(rows, "<<<")
    if hidden := sum(repeats for *_, repeats in named[len(shown) :]):
        yield style(f"  … {hidden:,} more; {lists_all} lists all", "dim")


def fold_tensors(tensors: Sequence[Info]) -> list[tuple[str, Info, int]]:
    """Each row's name, its first tensor, and how many it stands for."""
    if len(tensors) <= _FOLD_ABOVE:
        return [(tensor.name, tensor, 1) for tensor in tensors]
    families: dict[object, tuple[Info, list[int]]] = {}
    for position, tensor in enumerate(tensors):
        match = _NUMBERED.fullmatch(tensor.name)
        key: object = (match[1], match[3], tensor.dtype, tensor.shape) if match else position
        families.setdefault(key, (tensor, []))[1].append(int(match[2]) if match else 0)
    # Families that differ only after the number, as keys and values do, share a row.
    rows: dict[object, tuple[Info, list[int], list[str]]] = {}
    for key, (tensor, numbers) in families.items():
        match = _NUMBERED.fullmatch(tensor.name)
        shared = (match[1], tuple(numbers), tensor.dtype, tensor.shape) if match and len(numbers) > 1 else key
        rows.setdefault(shared, (tensor, numbers, []))[2].append(match[3] if match else "")
    return [
        (_row_name(tensor, numbers, ends), tensor, len(numbers) * len(ends))
        for tensor, numbers, ends in rows.values()
    ]


def _row_name(first: TensorInfo, numbers: list[int], endings: list[str]) -> str:
    match = _NUMBERED.fullmatch(first.name)
    if match is None or len(numbers) == 1:
        return first.name
    ending = endings[0]
    if len(endings) > 1:
        shared = re.sub(r"[^./_]*$", "", os.path.commonprefix(endings))  # noqa: RUF071
        listed = [end.removeprefix(shared) for end in endings]
        ending = shared + "{" + ",".join(listed if len(listed) <= 4 else [*listed[:3], "…"]) + "}"
    return f"{match[1]}{{{number_ranges(sorted(numbers))}}}{ending} ×{len(numbers) * len(endings)}"
