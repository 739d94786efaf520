"""Inferred shapes, and their formulas at several sizes, against real runs of seeded random models."""

import random

import numpy as np
import pytest
import sympy
from onnx import TensorProto, helper, numpy_helper
from support import FAULT_FILES, needs_corpus, plain_run

import opscope

CHANNELS = 4


def window(rng, with_dilations=True):
    kernel = [rng.randint(1, 4), rng.randint(1, 4)]
    attributes = {"kernel_shape": kernel, "strides": [rng.randint(1, 3), rng.randint(1, 3)]}
    if rng.random() < 0.25:
        return attributes | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if with_dilations and rng.random() < 0.3:
        attributes["dilations"] = [rng.randint(1, 2), rng.randint(1, 2)]
    return attributes | {"pads": [rng.randrange(size) for size in kernel * 2]}


def random_step(rng):
    """An operator, its further operands, and its attributes. Each keeps the rank and the channels."""
    op = rng.choice(
        [
            "Conv",
            "ConvTranspose",
            "MaxPool",
            "MaxPool",
            "AveragePool",
            "LpPool",
            "Resize",
            "Resize",
            "Pad",
            "Slice",
            "Slice",
            "Concat",
            "Transpose",
            "Tile",
            "Split",
            "ReduceMax",
        ]
    )
    axis = rng.choice([2, 3, -1])
    if op in ("Conv", "ConvTranspose"):
        attributes = window(rng)
        return op, [np.ones((CHANNELS, CHANNELS, *attributes["kernel_shape"]), np.float32)], attributes
    if op.endswith("Pool"):
        return op, [], window(rng, op == "MaxPool") | {"ceil_mode": rng.randint(0, 1)}
    if op == "Resize":
        scales = [1, 1, *(rng.choice([0.3, 0.5, 0.6, 0.7, 0.75, 1.1, 1.5, 2]) for _ in "hw")]
        return op, [None, np.float32(scales)], {}
    if op == "Pad":
        return op, [np.int64([0, 0, rng.randint(-1, 3), 1, 0, 0, 2, rng.randint(-1, 3)])], {}
    if op == "Slice":
        ends = rng.choice([(1, -1), (0, 7), (-5, 2**62), (2, 2**31), (-9, -2), (3, 40)])
        step = rng.choice([1, 1, 2, 3])
        if rng.random() < 0.2:
            ends, step = (-1, -(2**62)), -step
        return op, [np.int64([number]) for number in (*ends, axis, step)], {}
    if op == "Tile":
        return op, [np.int64([1, 1, rng.randint(1, 2), rng.randint(1, 3)])], {}
    if op == "ReduceMax":
        return op, [np.int64([axis])], {}
    return op, [], {"Transpose": {"perm": [0, 1, 3, 2]}, "Concat": {"axis": axis}}.get(op, {"axis": axis})


def random_model(rng):
    nodes, weights, last = [], [], "x"
    for number in range(rng.randint(1, 4)):
        op, arrays, attributes = random_step(rng)
        names = ["" if array is None else f"w{number}_{at}" for at, array in enumerate(arrays)]
        weights += [numpy_helper.from_array(array, name) for array, name in zip(arrays, names) if name]
        inputs, outputs = [last, *names], [f"t{number}"]
        if op == "Concat":
            inputs.append(last)
        if op == "Split":
            outputs, attributes = rng.sample([*outputs, f"rest{number}"], 2), attributes | {"num_outputs": 2}
        nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        last = f"t{number}"
    if rng.random() < 0.3:
        nodes.append(helper.make_node("Flatten", [last], ["flat"], axis=rng.randint(0, 3)))
    source = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", CHANNELS, "h", "w"])
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "random", [source], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def inferred_shapes(model, **options):
    layers = opscope.summarize(model, show="layers", shape_inference=True, **options).graph.layers
    return {output.name: output.shape for layer in layers for output in layer.outputs}


def at_sizes(formula, sizes):
    """None for an unknown size, which claims nothing."""
    if not isinstance(formula, str):
        return formula
    return None if "?" in formula else sympy.sympify(formula, dict(sizes))


def compare(seed):
    """For each axis of each tensor at each size: where it is, the run's size, and the two inferred ones."""
    rng = random.Random(seed)
    model = random_model(rng)
    formulas = inferred_shapes(model)
    for _ in range(4):
        sizes = {"n": rng.randint(1, 3), "h": rng.randint(20, 45), "w": rng.randint(20, 45)}
        shape = [sizes["n"], CHANNELS, sizes["h"], sizes["w"]]
        try:
            results = plain_run(model, {"x": np.zeros(shape, np.float32)}, list(formulas))
        except Exception:  # a window is larger than what is left of the image
            continue
        if all(result.size for result in results.values()):
            numbers = inferred_shapes(model, input_shapes={"x": shape})
            for name, result in results.items():
                for size, number, formula in zip(result.shape, numbers[name], formulas[name], strict=True):
                    yield f"{seed}: {name} {formula} at {sizes}", size, number, at_sizes(formula, sizes)


@pytest.mark.parametrize("first_seed", [0, 75])
def test_random_models(first_seed):
    rows = [row for seed in range(first_seed, first_seed + 75) for row in compare(seed)]
    assert [row for row in rows if row[2] not in (row[1], None) or row[3] not in (row[1], None)] == []
    # Saying nothing would be right too.
    assert len(rows) > 2000
    assert sum(row[2] is None for row in rows) < 0.02 * len(rows)
    assert sum(row[3] is None for row in rows) < 0.25 * len(rows)


@needs_corpus
def test_the_shapes_that_were_wrong_in_silence(cli, tmp_path):
    assert list(inferred_shapes(FAULT_FILES / "resize_07.onnx").values()) == [(1, 3, 7, 14)]
    (pooled,) = inferred_shapes(FAULT_FILES / "pool_symbolic.onnx").values()
    assert at_sizes(pooled[2], {"h": 5}) == 3
    assert '"1"' in cli("inspect", FAULT_FILES / "symbol_one.onnx").out
    cli("extract", FAULT_FILES / "stale_batch.onnx", "--inputs", "r", "-o", tmp_path / "cut.onnx")
    (result,) = plain_run(tmp_path / "cut.onnx", {"r": np.ones((3, 4, 6, 6), np.float32)}).values()
    assert len(result) == 3
