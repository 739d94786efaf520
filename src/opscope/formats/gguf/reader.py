"""Reading GGUF: typed metadata, then each tensor's name, shape, type and offset, and then their bytes."""

from __future__ import annotations

import os
import re
import struct
from typing import Any, BinaryIO, NamedTuple

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.damage import check_structure_size, damage_reported, require_range
from opscope.formats.format import ReadOptions
from opscope.formats.gguf.tensors import make_weight
from opscope.formats.graph_builder import weights_only_model
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import Model
from opscope.graph.weights import Weight

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
"""By its code, a type as `struct` spells it."""
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_DEFAULT_ALIGNMENT = 32
_MAX_ITEMS_SHOWN = 8
_PART_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")


class _Part(NamedTuple):
    version: int
    metadata: dict[str, Any]
    weights: list[Weight]


def sniff(source: Source, head: bytes) -> bool:
    """The magic bytes, and a version that is no text."""
    return head.startswith(b"GGUF") and b"\0" in head[4:8]


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a file. The first part of a split one stands for all, as it does in llama.cpp."""
    first = _read_part(source)
    sources, weights, warnings = [source], first.weights, []
    count, number = first.metadata.get("split.count", 1), first.metadata.get("split.no", 0)
    name = _PART_NAME.fullmatch(source.name)
    if count not in (0, 1) and (number != 0 or name is None):
        warnings.append(f"this is only one of {count} parts. Name the first, with the others beside it")
    elif count not in (0, 1) and name is not None:
        for other in range(2, int(name["count"]) + 1):
            path = f"{name['stem']}-{other:05}-of-{name['count']}.gguf"
            sources.append(Source.of_file(path))
            for weight in _read_part(sources[-1]).weights:
                weight.location = os.path.basename(path)
                weights.append(weight)
    model = weights_only_model("gguf", sources, weights)
    model.format_version = f"version {first.version}"
    model.metadata = {key: str(item) for key, item in first.metadata.items()}
    model.warnings += warnings
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """The format has no objects in memory."""
    return None


def _read_part(source: Source) -> _Part:
    with source.open() as file, damage_reported(source, "a GGUF file"):
        header = _Header(source, file)
        header.take(4)
        version = header.value(_UINT32)
        if version and not version & 0xFFFF:
            raise OpscopeError(f"{source.name} is a big-endian GGUF file, which opscope does not read")
        if version not in (2, 3):
            raise OpscopeError(f"{source.name} is GGUF of version {version}. opscope reads 2 and 3")
        tensor_count, entry_count = header.value(_UINT64), header.value(_UINT64)
        metadata = {}
        for _ in range(entry_count):
            key = header.value(_STRING)
            metadata[key] = header.value(header.value(_UINT32))
        entries = []
        for _ in range(tensor_count):
            name = header.value(_STRING)
            shape = [header.value(_UINT64) for _ in range(header.value(_UINT32))]
            entries.append(
                (name, shape[::-1], header.value(_UINT32), header.value(_UINT64))
            )  # rows come last
        alignment = max(1, int(metadata.get("general.alignment", _DEFAULT_ALIGNMENT)))
        start = file.tell() + -file.tell() % alignment
        weights = [
            make_weight(name, code, shape, source, start + offset) for name, shape, code, offset in entries
        ]
    return _Part(version, metadata, weights)


class _Header:
    """Reads typed values, one after the other."""

    def __init__(self, source: Source, file: BinaryIO) -> None:
        self._source = source
        self._file = file

    def take(self, length: int) -> bytes:
        """The next bytes."""
        self._require(length)
        return self._file.read(length)

    def value(self, kind: int) -> Any:
        """A number, a string, or a list as text, which is cut short if it is long."""
        if kind == _STRING:
            return self.take(self.value(_UINT64)).decode(errors="replace")
        if kind != _ARRAY:
            (number,) = struct.unpack(f"<{_SCALARS[kind]}", self.take(struct.calcsize(_SCALARS[kind])))
            return shortest_float32(number) if _SCALARS[kind] == "f" else number
        kind, count = self.value(_UINT32), self.value(_UINT64)
        items = [self.value(kind) for _ in range(min(count, _MAX_ITEMS_SHOWN))]
        texts = [repr(item) if kind == _STRING else str(item) for item in items]
        if count > len(items):
            self._skip(kind, count - len(items))
            texts.append(f"… {count:,} in all")
        return f"[{', '.join(texts)}]"

    def _skip(self, kind: int, count: int) -> None:
        if kind in _SCALARS:
            self._require(count * struct.calcsize(_SCALARS[kind]))
            self._file.seek(count * struct.calcsize(_SCALARS[kind]), os.SEEK_CUR)
        elif kind == _STRING:  # a vocabulary has some 100,000, so this loop is kept short
            self._require(8 * count)
            read, seek = self._file.read, self._file.seek
            for _ in range(count):
                seek(int.from_bytes(read(8), "little"), os.SEEK_CUR)
        else:
            for _ in range(count):
                self.value(kind)

    def _require(self, length: int) -> None:
        require_range(self._source, self._file.tell(), length, "its header")
        check_structure_size(self._source, self._file.tell() + length, "the header")
