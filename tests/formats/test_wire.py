"""The wire reader against protobuf's own parser, on seeded random messages and damaged ones."""

import struct

import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EXAMPLE

import opscope
from opscope.base.source import Source
from opscope.formats import wire
from opscope.formats.onnx.tensors.skeleton import MARK, read_skeleton


def padded(number, padding):
    """A varint with needless continuation bytes, which parsers must accept."""
    encoded = wire.varint(number)
    return encoded[:-1] + bytes([encoded[-1] | 0x80, 0]) if padding and len(encoded) < 4 else encoded


def delimited(number, bodies):
    return st.builds(
        lambda body, padding: wire.varint(number << 3 | 2) + padded(len(body), padding) + body,
        bodies,
        st.booleans(),
    )


def scalar(number, values):
    return values.map(lambda value: wire.varint(number << 3) + wire.varint(value))


def fixed(number, size):
    return st.binary(min_size=size, max_size=size).map(
        lambda b: wire.varint(number << 3 | (5 if size == 4 else 1)) + b
    )


def message(*fields, once=()):
    """Fields in any order and number (`once`: at most one each), and unknown ones among them."""
    group = st.just(
        wire.varint(99 << 3 | 3) + wire.delimited(9, b"inside a group") + wire.varint(99 << 3 | 4)
    )
    unknown = st.one_of(delimited(1000, st.binary(max_size=30)), fixed(77, 8), group)
    many = st.lists(st.one_of(*fields, unknown), max_size=5)
    single = st.tuples(*(st.one_of(field, st.just(b"")) for field in once))
    return st.tuples(single, many).flatmap(lambda both: st.permutations([*both[0], *both[1]])).map(b"".join)


NAME = st.text("abé/", max_size=4).map(str.encode)
NUMBERS = st.integers(0, 2**64 - 1)
VARINTS = st.lists(NUMBERS, max_size=6).map(lambda numbers: b"".join(map(wire.varint, numbers)))
FLOATS = st.lists(st.floats(width=32, allow_nan=False), max_size=6).map(
    lambda n: struct.pack(f"<{len(n)}f", *n)
)
TENSOR = message(
    delimited(9, st.binary(max_size=200)),
    *(scalar(number, st.integers(0, 20)) for number in (1, 2, 4, 9)),  # 4 and 9 with the wrong wire type
    delimited(4, FLOATS),
    fixed(4, 4),
    fixed(10, 8),
    *(delimited(number, VARINTS) for number in (1, 5, 7, 11)),
    scalar(7, NUMBERS),
    delimited(6, st.binary(max_size=9)),
    delimited(8, NAME),
)
SPARSE = message(scalar(3, NUMBERS), once=[delimited(1, TENSOR), delimited(2, TENSOR)])


def node(graphs):
    attribute = message(
        delimited(1, NAME), delimited(6, graphs), delimited(11, graphs), delimited(10, TENSOR),
        scalar(8, NUMBERS), delimited(9, NAME), once=[delimited(5, TENSOR), delimited(22, SPARSE)],
    )  # fmt: skip
    return message(delimited(5, attribute), delimited(1, NAME), delimited(4, NAME))


def graph(inner):
    return message(delimited(5, TENSOR), delimited(1, node(inner)), delimited(15, SPARSE), delimited(2, NAME))


GRAPH = graph(graph(st.just(b"")))
FUNCTION = message(delimited(7, node(st.just(b""))), delimited(1, NAME))
MODEL = message(delimited(7, GRAPH), scalar(1, NUMBERS), delimited(25, FUNCTION), once=[delimited(7, GRAPH)])


def restore(proto, content, payloads):
    """Puts the skipped payloads back, with protobuf's parser alone."""
    if proto.DESCRIPTOR.name == "TensorProto":
        marks = [int(entry.value) for entry in proto.external_data if entry.key == MARK]
        del proto.external_data[:]
        for span in (span for mark in marks for span in payloads[mark]):
            stored = content[span.start : span.end]
            proto.MergeFromString(wire.delimited(span.number, stored) if span.packed else stored)
        return
    for field, held in proto.ListFields():
        if field.message_type is not None:
            for item in [held] if hasattr(held, "ListFields") else held:
                restore(item, content, payloads)


def ours(content, large_bytes):
    proto, payloads = read_skeleton(Source.of_bytes(content), large_bytes)
    restore(proto, content, payloads)
    return proto.SerializeToString()


@settings(max_examples=400)
@given(MODEL, st.sampled_from([0, 0, 30, 4096]), st.sampled_from([21, 50, 65536]))
def test_skeleton_and_payloads_are_the_whole_message(content, large_bytes, window):
    expected = onnx.ModelProto.FromString(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "_WINDOW_BYTES", window)
        found = onnx.ModelProto.FromString(ours(content, large_bytes))
    assert found.SerializeToString() == expected.SerializeToString()


@settings(max_examples=300)
@given(MODEL, st.floats(0, 1))
def test_a_cut_message_is_refused_exactly_when_protobuf_refuses_it(content, share):
    content = content[: int(share * len(content))]
    try:
        onnx.ModelProto.FromString(content)
    except DecodeError:
        with pytest.raises((wire.WireError, DecodeError)):
            ours(content, 0)
    else:
        assert ours(content, 0) is not None


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 14_000), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused_with_our_error(changes):
    content = bytearray(EXAMPLE.read_bytes())
    for offset, byte in changes:
        content[offset] = byte
    try:
        summary = opscope.summarize(
            content, show=["attrs", "weights"], shape_inference=True, list_unbounded_dds=True
        )
    except opscope.OpscopeError as error:
        assert "the given data" in str(error) or "tensor" in str(error)
    else:
        assert summary.node_count == len(onnx.ModelProto.FromString(bytes(content)).graph.node)
