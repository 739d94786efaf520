"""A checkpoint's variables. Its index is a LevelDB table, whose entries point into the data files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import Source
from opscope.formats.lazy_weights import FetchedWeight, absent_weight, raw_weight
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.tensors import dtype_name
from opscope.graph.weights import Weight

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER = 48
_SNAPPY = 1
_LARGEST_BLOCK = 1 << 27
_LONGEST_KEY = 4096
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(slots=True)
class Bundle:
    entries: dict[str, Proto] = field(default_factory=dict)
    shards: dict[int, Source | str] = field(default_factory=dict)
    """A data file, or why it cannot be read."""

    def files(self) -> list[str | None]:
        return [shard.path for shard in self.shards.values() if isinstance(shard, Source)]

    def weight(self, key: str, name: str) -> Weight:
        entry = self.entries[key]
        dtype, shape = dtype_name(entry.dtype) or "unknown", [dim.size for dim in entry.shape.dim]
        shard = self.shards[entry.shard_id]
        if entry.slices or isinstance(shard, str):
            return absent_weight(
                name, dtype, shape, shard if isinstance(shard, str) else "it is saved in slices"
            )
        if dtype == "string":
            weight: Weight = FetchedWeight(name, dtype, shape, lambda: _strings(shard, entry, weight.size))
            weight.nbytes = entry.size
        else:
            weight = raw_weight(name, dtype, shape, shard, max(0, entry.offset), entry.size)
        weight.location = os.path.basename(shard.name)
        return weight


def read_bundle(prefix: str) -> Bundle:
    index = Source.of_file(f"{prefix}.index")
    try:
        table = dict(read_table(index.read(0, index.size)))
        count = message_class("BundleHeaderProto").FromString(table.pop(b"")).num_shards
        parse = message_class("BundleEntryProto").FromString
        # The keys of slices start with a zero byte.
        entries = {key.decode(errors="replace"): parse(held) for key, held in table.items() if key[0]}
    except (DecodeError, LookupError, ValueError) as error:
        raise OpscopeError(f"{index.name} is damaged: {error}") from None
    entries.pop(_OBJECT_GRAPH, None)
    bundle = Bundle(entries)
    for shard in {entry.shard_id for entry in entries.values()}:
        try:
            bundle.shards[shard] = Source.of_file(f"{prefix}.data-{shard:05d}-of-{count:05d}")
        except OpscopeError as error:
            bundle.shards[shard] = str(error)
    return bundle


def read_table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(content) < _FOOTER or not content.endswith(_MAGIC):
        raise ValueError("it does not end as a table does")
    (_, _, *index), _ = _varints(content, len(content) - _FOOTER, 4)
    end = expanded = 0
    for _, handle in _entries(_block(content, *index)):
        (start, length), _ = _varints(handle, 0, 2)
        if start < end:
            raise ValueError("its blocks overlap")
        end = start + length
        for key, held in _entries(_block(content, start, length)):
            expanded += len(key) + len(held)
            check_expansion("the index of the variables", len(content), expanded)
            yield key, held


def _block(content: bytes, start: int, length: int) -> bytes:
    block = content[start : start + length]
    if content[start + length] != _SNAPPY:
        return block
    import cramjam

    # One copy in Snappy takes at least 3 bytes for at most 64.
    if _varints(block, 0, 1)[0][0] > min(_LARGEST_BLOCK, 22 * length):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key shares a start with the one before. A list of restart points ends the block."""
    end = len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    at, key = 0, b""
    while at < end:
        (shared, own, length), at = _varints(block, at, 3)
        if shared + own > _LONGEST_KEY:
            raise ValueError("a name is too long")
        key = key[:shared] + block[at : at + own]
        yield key, block[at + own : at + own + length]
        at += own + length


def _varints(content: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        length = next((step + 1 for step in range(10) if content[at + step] < 0x80), None)
        if length is None:
            raise ValueError("a number is too long")
        numbers.append(
            sum((byte & 0x7F) << 7 * place for place, byte in enumerate(content[at : at + length]))
        )
        at += length
    return numbers, at


def _strings(shard: Source, entry: Proto, count: int) -> Iterator[Proto]:
    """All lengths, a checksum of four bytes, then all the text."""
    import numpy as np

    content = shard.read(max(0, entry.offset), min(max(0, entry.size), shard.size))
    try:
        lengths, at = _varints(content, 0, count)
    except (LookupError, ValueError):
        raise OpscopeError(f"a string tensor in {shard.name} is damaged") from None
    ends = np.cumsum([at + 4, *lengths]).tolist()
    yield np.array(
        [content[a:b].decode("utf-8", "backslashreplace") for a, b in pairwise(ends)],
        object,
    )
