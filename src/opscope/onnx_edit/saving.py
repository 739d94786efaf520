"""Turning a draft into a file, a ModelProto, or a skeleton that points into the original files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.base.files import check_output, write_together
from opscope.base.source import Source
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.skeleton import MARK
from opscope.formats.onnx.tensors.weights import DenseWeight
from opscope.formats.registry import read_model
from opscope.graph.model import Model
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.payloads import (
    Piece,
    external_fields,
    inline_fields,
    may_be_external,
    raw_bytes,
    serialize,
    stream,
    total_size,
)

MAX_INLINE_BYTES = 2_000_000_000
"""A little below protobuf's limit, to leave tools room to add to the model."""

_PROTOBUF_LIMIT = 2**31
_PAGE_BYTES = 4096
_SMALL_TENSOR_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class SavedFiles:
    """The files that `save_draft` wrote, and their sizes in bytes."""

    path: str
    size: int
    data_path: str | None
    """The file of external data. None if all weights are inline."""
    data_size: int


class _DataFile:
    """The layout of a file of external data, which grows as the model is serialized."""

    def __init__(self, draft: Draft, path: str) -> None:
        self._draft = draft
        self.path = path
        self.pieces: list[Piece] = []
        self.size = 0

    def add_weight(self, index: int, weight: DenseWeight) -> list[Piece]:
        """Append a weight, and return the fields that point to it. One that must stay inline does so."""
        if not may_be_external(self._draft, index):
            return inline_fields(weight)
        raw = raw_bytes(weight)
        if raw is None:
            return inline_fields(weight)
        # Runtimes map large tensors into memory, which they can do only from a page boundary.
        alignment = _PAGE_BYTES if len(raw) >= _PAGE_BYTES else _SMALL_TENSOR_ALIGNMENT
        padding = -self.size % alignment
        offset = self.size + padding
        self.pieces += [bytes(padding), raw]
        self.size = offset + len(raw)
        return external_fields(os.path.basename(self.path), offset, len(raw))


def save_draft(draft: Draft, path: str, external: bool, force: bool, inputs: Sequence[str]) -> SavedFiles:
    """Write the model to a file.

    Args:
        draft: The model.
        path: Where to write it.
        external: Put the weights in `PATH.data`. They also go there if the model is too large for protobuf.
        force: Replace files that exist.
        inputs: Files that are never replaced.
    """
    check_output(path, force, inputs)
    data_file = _DataFile(draft, f"{path}.data")
    pieces = _serialize_for_file(draft, data_file, external)
    size = total_size(pieces)
    if size >= _PROTOBUF_LIMIT:
        raise OpscopeError(f"cannot write {path}: what must stay inside the model file exceeds 2 GB")
    if not data_file.pieces:
        write_together([(path, stream(pieces))])
        return SavedFiles(path, size, data_path=None, data_size=0)
    check_output(data_file.path, force, inputs)
    write_together([(path, stream(pieces)), (data_file.path, stream(data_file.pieces))])
    return SavedFiles(path, size, data_file.path, data_file.size)


def saved_size(draft: Draft, path: str, external: bool) -> int:
    """How many bytes `save_draft` would write, with any external data. Nothing is read or written."""
    data_file = _DataFile(draft, f"{path}.data")
    return total_size(_serialize_for_file(draft, data_file, external)) + data_file.size


def _serialize_for_file(draft: Draft, data_file: _DataFile, external: bool) -> list[Piece]:
    """Serialize with the weights inline if that is wanted and they fit, and else in `data_file`."""
    if not external:
        pieces = serialize(draft, lambda _, weight: inline_fields(weight))
        if total_size(pieces) <= MAX_INLINE_BYTES:
            return pieces
    return serialize(draft, data_file.add_weight)


def to_model_proto(draft: Draft) -> Proto:
    """An `onnx.ModelProto` with all its weights. It is filled tensor by tensor, so it may exceed 2 GB."""
    import onnx

    model = onnx.ModelProto.FromString(draft.proto.SerializeToString())
    if draft.weights:
        for tensor in list(marked_tensors(model)):
            mark = tensor.external_data.pop()
            weight = draft.weights[int(mark.value)]
            tensor.MergeFromString(b"".join(stream(inline_fields(weight))))
    return model


def files_of(draft: Draft) -> set[Source]:
    """The files that a draft's skeleton may point into."""
    ranges = (weight.byte_range() for weight in draft.weights)
    return {found.source for found in ranges if found is not None and found.source.path}


def to_skeleton(draft: Draft) -> tuple[bytes, str | None] | None:
    """Serialize the model with external data entries that point at the weights in their original files.

    Returns:
        The serialized model and the folder that those entries start from, if there are any. None if the
        paths cannot be written so, or if the weights that are in no file are too large to go inline.
    """
    paths = {}
    byte_ranges = {}
    for index, weight in enumerate(draft.weights):
        if not may_be_external(draft, index):
            continue
        byte_range = weight.byte_range()
        if byte_range is not None and byte_range.source.path:
            paths[index] = byte_range.source.path
            byte_ranges[index] = byte_range

    for source in {found.source for found in byte_ranges.values()}:
        source.require_unchanged()
    folder = None
    if paths:
        try:
            # These are resolved paths: ONNX Runtime refuses links that leave the folder.
            folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
            "".join(paths.values()).encode()
        except ValueError:  # on different drives, or not valid Unicode
            return None
    inline_size = sum(weight.nbytes for index, weight in enumerate(draft.weights) if index not in paths)
    if inline_size > MAX_INLINE_BYTES:
        return None

    def encode_weight(index: int, weight: DenseWeight) -> list[Piece]:
        if index not in paths:
            return inline_fields(weight)
        location = os.path.relpath(paths[index], folder)
        return external_fields(location, byte_ranges[index].start, byte_ranges[index].length)

    return b"".join(stream(serialize(draft, encode_weight))), folder


def to_model(draft: Draft) -> Model:
    """Read a draft back as a model. Its weights stay in the files that they are in."""
    skeleton = to_skeleton(draft)
    if skeleton is None:
        return read_model(to_model_proto(draft))
    content, folder = skeleton
    return read_model(content, "onnx", {"external_data_dir": folder} if folder else {})


def marked_tensors(model: Proto) -> Iterator[Proto]:
    """Every TensorProto in the model that has a mark in place of its data."""
    pending = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            if any(entry.key == MARK for entry in message.external_data):
                yield message
        elif message.DESCRIPTOR.name != "ValueInfoProto":  # these are many, and contain no tensor
            for descriptor, content in message.ListFields():
                if descriptor.message_type is None:
                    continue
                if descriptor.has_presence:
                    pending.append(content)
                else:
                    pending.extend(content)
