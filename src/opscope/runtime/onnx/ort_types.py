"""Types as ONNX Runtime spells them, such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opscope.formats.onnx.types import DTYPES
from opscope.graph.types import UNKNOWN, Dim, Kind, ValueType

_ELEMENT_NAMES = {dtype: dtype.replace("_", "") for dtype in DTYPES.values()}
_ELEMENT_NAMES |= {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0"}
_ELEMENT_NAMES["float4_e2m1fn"] = "float4e2m1"
_DTYPES = {name: dtype for dtype, name in _ELEMENT_NAMES.items()}
_KINDS: dict[str, Kind] = {
    "tensor": "tensor",
    "sparse_tensor": "sparse_tensor",
    "seq": "sequence",
    "map": "map",
    "optional": "optional",
}
_TYPE = re.compile(r"(?P<kind>\w+)\((?:(?P<element>\w+)(?:,|(?=\))))?(?P<part>.*)\)")


def spell(value_type: ValueType) -> str | None:
    """ONNX Runtime's name for a type. None if it is not known."""
    arguments = [spell(part) for part in value_type.parts]
    if value_type.kind in ("tensor", "sparse_tensor", "map"):
        arguments.insert(0, _ELEMENT_NAMES.get(value_type.dtype or ""))
    if not arguments or None in arguments:
        return None
    kind = "seq" if value_type.kind == "sequence" else value_type.kind
    return f"{kind}({','.join(filter(None, arguments))})"


def parse(name: str, shape: Sequence[Dim] = ()) -> ValueType:
    """The type of one of a session's inputs or outputs."""
    match = _TYPE.fullmatch(name)
    if match is None or match["kind"] not in _KINDS:
        return UNKNOWN
    kind, dtype = _KINDS[match["kind"]], _DTYPES.get(match["element"])
    if match["part"]:
        return ValueType(dtype, None, kind, (parse(match["part"]),))
    return ValueType(dtype, tuple(shape) or None, kind)  # the runtime gives an unknown rank as a scalar's
