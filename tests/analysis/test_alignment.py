"""Structural alignment, which computes no values."""

import numpy as np
import pytest
from conversions import CONVERSIONS
from faults import scramble
from make_tiny_transformer import make_model
from support import load_internal, named, parse

from opscope.analysis.align.alignment import align


def aligned(first, second):
    ours, theirs = load_internal(first).graph, load_internal(second).graph
    return align(ours, theirs, dict(zip(theirs.inputs, ours.inputs)), dict(zip(theirs.outputs, ours.outputs)))


def without_weights(model):
    """Every layer then looks like every other."""
    for tensor in model.graph.initializer:
        tensor.raw_data = np.ones(tensor.dims, np.float32).tobytes()
    return model


@pytest.mark.parametrize("conversion", ["fp32", "fp16", "dynamic int8", "4-bit"])
def test_each_node_finds_its_original_with_no_names_weights_or_order(conversion):
    original = without_weights(make_model(6))
    model = CONVERSIONS[conversion](original, [])
    former = {new: old for old, new in scramble(model).items()}
    nodes = list(model.graph.node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes[at] for at in np.random.default_rng(0).permutation(len(nodes)))
    found = aligned(original, model)
    assert len(found.nodes) == len(found.reference.steps)
    assert all(
        former[theirs.name].removesuffix("_quant").removesuffix("_Q4") == ours.name
        for theirs, ours in found.nodes.items()
    )


def test_numbered_names_that_have_shifted_are_not_trusted():
    original, model = without_weights(make_model(3)), without_weights(make_model(3))
    model.graph.node.insert(
        0, named(parse("g () => (float y) { unused = Constant<value_float=1.0>() }")).graph.node[0]
    )
    before = [{new: old for old, new in scramble(side).items()} for side in (original, model)]
    found = aligned(original, model)
    assert len(found.nodes) == len(found.reference.steps)
    assert all(before[1][theirs.name] == before[0][ours.name] for theirs, ours in found.nodes.items())


def test_integer_codes_are_not_offered_for_floats():
    model = CONVERSIONS["dynamic int8"](make_model(1), [])
    makers = {value.producer.op for value in aligned(make_model(1), model).tensors}
    assert not makers & {"DynamicQuantizeLinear", "MatMulInteger"}
