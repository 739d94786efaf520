"""Any result as one JSON object."""

from __future__ import annotations

import json
import math
from dataclasses import fields, is_dataclass
from typing import Any

from opscope.graph.quantity import Quantity

SCHEMA = 1


def to_json(result: object) -> str:
    return json.dumps({"schema": SCHEMA, **_plain(result)}, indent=2, allow_nan=False)


def _plain(held: Any) -> Any:
    if isinstance(held, float) and not math.isfinite(held):
        return str(held)  # JSON has no such numbers
    if isinstance(held, complex):
        return [_plain(held.real), _plain(held.imag)]
    if isinstance(held, list | tuple):
        return [_plain(item) for item in held]
    if isinstance(held, dict):
        return {key: _plain(item) for key, item in held.items()}
    if not is_dataclass(held):
        return held
    keys: dict[str, Any] = {}
    for field in (field for field in fields(held) if not field.name.startswith("_")):
        name, item = field.name, getattr(held, field.name)
        if isinstance(item, Quantity):
            keys |= {
                name: item.value,
                f"{name}_formula": item.formula(),
                f"{name}_unknown_nodes": item.unknown,
            }
        elif item is None and "Quantity" in str(field.type):
            keys |= dict.fromkeys((name, f"{name}_formula", f"{name}_unknown_nodes"))
        else:
            keys[name] = _plain(item)
    return keys
