"""Any result as one JSON object."""

from __future__ import annotations

import math
from dataclasses import fields, is_dataclass
from typing import Any

from opscope.base.spelling import with_flags
from opscope.graph.quantity import Quantity

SCHEMA = 1

_MESSAGE_FIELDS = frozenset(("message", "notes", "problem", "remedy", "warnings"))
"""The fields that may name an option. The JSON is the command's, so it names flags."""


def to_json_object(result: object) -> dict[str, Any]:
    """Convert a result to plain data. Fields whose names start with an underscore are left out."""
    return {"schema": SCHEMA, **_dataclass_to_json(result)}


def _to_json(item: Any) -> Any:
    if isinstance(item, float) and not math.isfinite(item):
        return str(item)  # JSON has no such numbers
    if isinstance(item, complex):
        return [_to_json(item.real), _to_json(item.imag)]
    if isinstance(item, list | tuple):
        return [_to_json(element) for element in item]
    if isinstance(item, dict):
        return {key: _to_json(element) for key, element in item.items()}
    if is_dataclass(item):
        return _dataclass_to_json(item)
    return item


def _dataclass_to_json(record: Any) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    for field in fields(record):
        name = field.name
        if name.startswith("_"):
            continue
        item = getattr(record, name)
        if isinstance(item, Quantity):
            converted[name] = item.value
            converted[f"{name}_formula"] = item.formula()
            converted[f"{name}_unknown_nodes"] = item.unknown
        elif item is None and "Quantity" in str(field.type):
            converted |= dict.fromkeys((name, f"{name}_formula", f"{name}_unknown_nodes"))
        elif name in _MESSAGE_FIELDS and isinstance(item, str):
            converted[name] = with_flags(item)
        elif name in _MESSAGE_FIELDS and isinstance(item, list):
            converted[name] = [with_flags(message) for message in item]
        else:
            converted[name] = _to_json(item)
    return converted
