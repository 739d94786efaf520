"""The types of a `.pt2` archive's tensors, and its weights."""

from __future__ import annotations

import json
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import Source
from opscope.formats.damage import check_structure_size, damage_reported
from opscope.formats.lazy_weights import LazyWeight, checked_raw_weight, missing_weight
from opscope.graph.dtypes import BITS
from opscope.graph.types import Dim, ValueType
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

KIND = "a torch.export archive"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error)
DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1))
DTYPES |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
DTYPES |= {29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
DTYPES |= {33: "float8_e8m0fnu", 34: "uint32", 35: "uint64"}
_LOCAL_HEADER = struct.Struct("<26xHH")
"""Of a zip member: up to the lengths of its name and its extra field."""
_INFIX = {"Add": " + ", "Mul": "*", "FloorDiv": "//", "Mod": " % ", "PythonMod": " % ", "Pow": "**"}
_INNERMOST_CALL = re.compile(r"([A-Za-z]\w*)\(([^()]*)\)")


def type_of(meta: Any) -> ValueType:
    """The type that a `TensorMeta` describes."""
    return ValueType(DTYPES.get(meta["dtype"]), tuple(map(size_of, meta["sizes"])))


def size_of(size: Any) -> Dim:
    """A number, or a formula such as `2*s77`. The file has that as sympy's source, which is never run."""
    if "as_int" in size:
        return int(size["as_int"])
    text = str(size["as_expr"]["expr_str"])[:2000]
    count = 1
    while count:
        text, count = _INNERMOST_CALL.subn(_plain_call, text)
    if text.startswith("[") and text.count("[") == 1:
        text = text.strip("[]")
    return text.replace("[", "(").replace("]", ")")


def _plain_call(call: re.Match[str]) -> str:
    """One call as people write it, with square brackets until all are done."""
    name, arguments = call[1], re.split(r", (?![^\[]*\])", call[2])
    if name in ("Symbol", "Integer"):
        return arguments[0].strip("'")
    if name in _INFIX:
        return f"[{_INFIX[name].join(arguments)}]"
    return f"{name}[{call[2]}]"


class Archive:
    """The members of an archive, by their paths below its one folder."""

    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self._source = source
        self._archive = archive
        self.members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

    def read_json(self, path: str) -> Any:
        """A member's content."""
        check_structure_size(self._source, self.members[path].file_size, path)
        return json.loads(self._archive.read(self.members[path]))

    def weight(self, name: str, folder: str, entry: Any) -> Weight:
        """The weight that an entry of a folder's configuration describes."""
        meta, member = entry["tensor_meta"], self.members[f"{folder}/{entry['path_name']}"]
        dtype, shape = DTYPES.get(meta["dtype"], "unknown"), [int(size["as_int"]) for size in meta["sizes"]]
        if entry["use_pickle"] or dtype not in BITS:
            return missing_weight(
                name, dtype, shape, f"'{name}' is pickled or of an odd type, so it is not read"
            )
        strides = [int(stride["as_int"]) for stride in meta["strides"]]
        offset, item_bytes = int(meta["storage_offset"]["as_int"]), BITS[dtype] // 8
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        span *= 0 not in shape
        if min([offset, *strides]) < 0 or (offset + span) * item_bytes > member.file_size:
            raise ValueError(f"'{name}' reaches outside its storage")
        axes = enumerate(zip(shape, strides))
        is_dense = all(size == 1 or stride == math.prod(shape[axis + 1 :]) for axis, (size, stride) in axes)
        source = self._source
        if is_dense and member.compress_type == zipfile.ZIP_STORED:
            lengths = _LOCAL_HEADER.unpack(source.read(member.header_offset, _LOCAL_HEADER.size))
            start = member.header_offset + _LOCAL_HEADER.size + sum(lengths) + offset * item_bytes
            return checked_raw_weight(name, dtype, shape, source, start, span * item_bytes)

        def fetch() -> Iterator[NDArray[Any]]:
            import numpy as np

            from opscope.formats.packing import from_raw

            check_expansion(f"'{name}'", member.compress_size, max(member.file_size, weight.nbytes))
            with source.open() as file, damage_reported(source, KIND, *ZIP_ERRORS):
                storage = from_raw(zipfile.ZipFile(file).read(member), dtype)[offset:]
            if len(storage) < span:
                raise OpscopeError(f"{source.name} is damaged: the storage of '{name}' is too short")
            steps = [stride * item_bytes for stride in strides]
            yield np.lib.stride_tricks.as_strided(storage, shape, steps).ravel()

        weight = LazyWeight(name, dtype, shape, fetch)
        return weight
