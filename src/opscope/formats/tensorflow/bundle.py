"""A checkpoint's variables, which TensorFlow calls a tensor bundle: an index that points into data files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.lazy_weights import LazyWeight, missing_weight, raw_weight
from opscope.formats.tensorflow.builder import CALL_OPS
from opscope.formats.tensorflow.leveldb import read_table, read_varints
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.tensors import dtype_name
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
"""Follows the path of attributes to a variable, in TensorFlow 2's keys."""
_HEADER_KEY = b""
_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_CHECKSUM_BYTES = 4


@dataclass(slots=True)
class Bundle:
    """The variables of a checkpoint, with their values left on disk."""

    entries: dict[str, Proto] = field(default_factory=dict)
    """The BundleEntryProto of each variable, by its key."""
    shards: dict[int, Source | str] = field(default_factory=dict)
    """Each data file, or why it cannot be read."""

    def files(self) -> list[str]:
        """The paths of the data files that can be read."""
        return [shard.path for shard in self.shards.values() if isinstance(shard, Source) and shard.path]

    def weight(self, key: str, name: str) -> Weight:
        """The variable that is stored under `key`, as a weight called `name`."""
        entry = self.entries[key]
        dtype = dtype_name(entry.dtype) or "unknown"
        shape = [dim.size for dim in entry.shape.dim]
        shard = self.shards[entry.shard_id]
        if isinstance(shard, str):
            return missing_weight(name, dtype, shape, shard)
        if entry.slices:
            return missing_weight(name, dtype, shape, "it is saved in slices")
        weight: Weight
        if dtype == "string":
            weight = LazyWeight(name, dtype, shape, lambda: _read_strings(shard, entry, weight.size))
            weight.nbytes = entry.size
        else:
            weight = raw_weight(name, dtype, shape, shard, max(0, entry.offset), entry.size)
        weight.location = os.path.basename(shard.name)
        return weight


def read_bundle(prefix: str) -> Bundle:
    """Read `PREFIX.index`, and look for the data files that it refers to."""
    index = Source.of_file(f"{prefix}.index")
    bundle = Bundle()
    try:
        table = dict(read_table(index.read(0, index.size)))
        shard_count = message_class("BundleHeaderProto").FromString(table.pop(_HEADER_KEY)).num_shards
        entry_class = message_class("BundleEntryProto")
        for key, serialized in table.items():
            is_slice = key[0] == 0
            if not is_slice:
                bundle.entries[key.decode(errors="replace")] = entry_class.FromString(serialized)
    except (DecodeError, LookupError, ValueError) as error:
        raise OpscopeError(f"{index.name} is damaged: {error}") from None
    bundle.entries.pop(_OBJECT_GRAPH_KEY, None)
    for shard_id in {entry.shard_id for entry in bundle.entries.values()}:
        try:
            bundle.shards[shard_id] = Source.of_file(f"{prefix}.data-{shard_id:05d}-of-{shard_count:05d}")
        except OpscopeError as error:
            bundle.shards[shard_id] = str(error)
    return bundle


def _read_strings(shard: Source, entry: Proto, count: int) -> Iterator[NDArray[Any]]:
    """Read a string tensor, which is stored as all lengths, a checksum, then all the text."""
    import numpy as np

    content = shard.read(max(0, entry.offset), min(max(0, entry.size), shard.size))
    try:
        lengths, lengths_end = read_varints(content, 0, count)
    except (LookupError, ValueError):
        raise OpscopeError(f"a string tensor in {shard.name} is damaged") from None
    offsets = np.cumsum([lengths_end + _CHECKSUM_BYTES, *lengths]).tolist()
    strings = [content[start:end].decode("utf-8", "backslashreplace") for start, end in pairwise(offsets)]
    yield np.array(strings, object)


def variable_keys(graph_def: Proto, functions: Mapping[str, Proto], restore_op: str) -> dict[str, str]:
    """The key of each top-level variable in a TF2 checkpoint, by the variable's name.

    `restore_op` calls a function with the variables as its arguments. That function assigns each of them
    one output of a RestoreV2 node, and the node has the keys as an input.
    """
    call_name = restore_op.partition(":")[0]
    call = next((node for node in graph_def.node if node.name == call_name), None)
    if call is None or call.op not in CALL_OPS:
        return {}
    function = functions.get(call.attr["f"].func.name)
    if function is None:
        return {}
    argument_names = [argument.name for argument in function.signature.input_arg]
    variable_by_argument = dict(zip(argument_names, call.input))
    nodes = {node.name: node for node in function.node_def}

    keys = {}
    for node in function.node_def:
        if node.op != "AssignVariableOp" or len(node.input) < 2:
            continue
        argument = node.input[0]
        tensor = _skip_identity(node.input[1], nodes)
        restored_keys = _restored_keys(_producer(tensor, nodes), nodes)
        index = tensor.rpartition(":")[2]
        if argument in variable_by_argument and index.isdecimal() and int(index) < len(restored_keys):
            keys[variable_by_argument[argument]] = restored_keys[int(index)].decode(errors="replace")
    return keys


def _producer(tensor: str, nodes: Mapping[str, Proto]) -> Proto | None:
    return nodes.get(tensor.partition(":")[0])


def _skip_identity(tensor: str, nodes: Mapping[str, Proto]) -> str:
    """The input of the Identity node that produces a tensor, or else the tensor itself."""
    node = _producer(tensor, nodes)
    if node is not None and node.op == "Identity" and node.input:
        return str(node.input[0])
    return tensor


def _restored_keys(node: Proto | None, nodes: Mapping[str, Proto]) -> Sequence[bytes]:
    """The checkpoint key for each output of a RestoreV2 node. Empty for any other node."""
    if node is None or node.op != "RestoreV2" or len(node.input) < 2:
        return ()
    constant = _producer(node.input[1], nodes)
    if constant is None:
        return ()
    keys: Sequence[bytes] = constant.attr["value"].tensor.string_val
    return keys
