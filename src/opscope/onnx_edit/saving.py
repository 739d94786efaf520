"""A draft as a file, as a ModelProto, or as a skeleton that points into the original files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.base.files import check_output, write_together
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.skeleton import MARK
from opscope.formats.onnx.tensors.weights import DenseWeight
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.payloads import (
    Piece,
    expand,
    external_fields,
    inline_fields,
    may_be_external,
    raw_bytes,
    stream,
)

LARGEST_INLINE = 2_000_000_000
"""A little below protobuf's limit, to leave tools room to add to the model."""

_PAGE = 4096
_PROTOBUF_LIMIT = 2**31


@dataclass(frozen=True, slots=True)
class Saved:
    path: str
    size: int
    data_path: str | None
    data_size: int


def save_draft(draft: Draft, path: str, external: bool, force: bool, inputs: Sequence[str]) -> Saved:
    """Weights go to `PATH.data` on request, or if the model would be too large for protobuf."""
    check_output(path, force, inputs)
    data_path = f"{path}.data"
    data: list[Piece] = []
    data_size = 0

    def outside(index: int, weight: DenseWeight) -> list[Piece]:
        nonlocal data_size
        raw = raw_bytes(weight) if may_be_external(draft, index) else None
        if raw is None:
            return inline_fields(weight)
        # Runtimes map large tensors into memory, which they can do only from a page boundary.
        offset = data_size + -data_size % (_PAGE if len(raw) >= _PAGE else 16)
        data.extend((bytes(offset - data_size), raw))
        data_size = offset + len(raw)
        return external_fields(os.path.basename(data_path), offset, len(raw))

    too_large = draft.proto.ByteSize() + sum(weight.nbytes for weight in draft.weights) > LARGEST_INLINE
    pieces = [] if external or too_large else expand(draft, lambda _, weight: inline_fields(weight))
    if not pieces or sum(map(len, pieces)) > LARGEST_INLINE:  # typed fields can take more than raw bytes
        pieces = expand(draft, outside)
    size = sum(map(len, pieces))
    if size >= _PROTOBUF_LIMIT:
        raise OpscopeError(f"cannot write {path}: what must stay inside the model file exceeds 2 GB")
    if data:
        check_output(data_path, force, inputs)
    write_together([(path, stream(pieces)), *([(data_path, stream(data))] if data else [])])
    return Saved(path, size, data_path if data else None, data_size)


def to_model_proto(draft: Draft) -> Proto:
    """An `onnx.ModelProto` with all its weights. It is filled tensor by tensor, so it may exceed 2 GB."""
    import onnx

    model = onnx.ModelProto.FromString(draft.proto.SerializeToString())
    for tensor in list(marked_tensors(model)) if draft.weights else ():
        weight = draft.weights[int(tensor.external_data.pop().value)]
        tensor.MergeFromString(b"".join(stream(inline_fields(weight))))
    return model


def to_skeleton(draft: Draft) -> tuple[bytes, str | None] | None:
    """The serialized model with external data entries that point at the weights where they already lie,
    and the folder that those start from. None if too much of it lies in no file."""
    places = {i: weight.byte_range() for i, weight in enumerate(draft.weights) if may_be_external(draft, i)}
    paths = {i: place.source.path for i, place in places.items() if place is not None and place.source.path}
    try:
        # The paths are real ones: ONNX Runtime refuses links that leave the folder.
        folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()]) if paths else None
        "".join(paths.values()).encode()
    except ValueError:  # on different drives, or not valid Unicode
        return None

    def point(index: int, weight: DenseWeight) -> list[Piece]:
        place = places.get(index)
        if place is None or index not in paths:
            return inline_fields(weight)
        return external_fields(os.path.relpath(paths[index], folder), place.start, place.length)

    if (
        sum(weight.nbytes for index, weight in enumerate(draft.weights) if index not in paths)
        > LARGEST_INLINE
    ):
        return None
    return b"".join(stream(expand(draft, point))), folder


def marked_tensors(model: Proto) -> Iterator[Proto]:
    pending = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            yield from [message] * any(entry.key == MARK for entry in message.external_data)
        elif message.DESCRIPTOR.name != "ValueInfoProto":
            for descriptor, held in message.ListFields():
                if descriptor.message_type is not None:
                    pending += [held] if descriptor.has_presence else held
