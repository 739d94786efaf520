"""Head then tail equals the whole, on seeded random graphs with nested control flow and on real models."""

import random
from itertools import count

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import from_hub, load_internal, plain_run

import opscope


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [4])


def random_graph(rng, numbers, escape_controls, depth):
    """Nodes, weights and the names that they make. Sibling branches reuse names, as merged decoders do."""
    nodes, weights, made = [], [], []
    for _ in range(rng.randint(2, 9 - 3 * depth)):
        name, pool = f"t{next(numbers)}", escape_controls + made
        a, b = rng.choice(pool[-4:]), rng.choice(pool)
        kind = rng.choice(["unary", "binary", "binary", "weight", "split", *["if", "loop"] * (depth < 2)])
        if kind == "unary":
            nodes.append(helper.make_node(rng.choice(["Tanh", "Neg", "Sin"]), [a], [name]))
        elif kind == "binary":
            nodes.append(helper.make_node(rng.choice(["Add", "Sub", "Max"]), [a, b], [name], "twin"))
        elif kind == "weight":
            weights.append(
                numpy_helper.from_array(np.array([rng.random() for _ in range(4)], np.float32), f"{name}w")
            )
            nodes.append(helper.make_node("Mul", [a, f"{name}w"], [name]))
        elif kind == "split":
            nodes.append(helper.make_node("Concat", [a, b], [f"{name}c"], axis=0))
            nodes.append(helper.make_node("Split", [f"{name}c"], [f"{name}s", name], num_outputs=2))
            made.append(f"{name}s")
        elif kind == "if":
            start, branches = next(numbers) * 1000, {}
            for role in ("then_branch", "else_branch"):
                inner, held, results = random_graph(rng, count(start + 1000), pool, depth + 1)
                branches[role] = helper.make_graph(inner, role, [], [vector(results[-1])], held)
            nodes.append(helper.make_node("If", [rng.choice(["yes", "no"])], [name], **branches))
        else:
            inner, held, results = random_graph(rng, numbers, [*pool, f"{name}h"], depth + 1)
            inner.append(helper.make_node("Identity", [f"{name}c"], [f"{name}d"]))
            scalars = [
                helper.make_tensor_value_info(f"{name}{end}", code, [])
                for end, code in (("i", 7), ("c", 9), ("d", 9))
            ]
            body = helper.make_graph(
                inner, "body", [*scalars[:2], vector(f"{name}h")], [scalars[2], vector(results[-1])], held
            )
            nodes.append(helper.make_node("Loop", ["twice", "yes", a], [name], body=body))
        made.append(name)
    return nodes, weights, made


def random_model(rng):
    nodes, weights, made = random_graph(rng, count(), ["x", "y"], 0)
    flags = [helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("yes", "no")]
    weights.append(numpy_helper.from_array(np.array(2), "twice"))
    graph = helper.make_graph(
        nodes, "random", [vector("x"), vector("y"), *flags], [vector(made[-1])], weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), made


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from all_graphs(attribute.g) if attribute.HasField("g") else ()


def assert_nothing_is_spare(model):
    read = {name for graph in all_graphs(model.graph) for node in graph.node for name in node.input}
    read |= {info.name for info in model.graph.output}
    assert all(read.intersection(node.output) for node in model.graph.node)
    assert read.issuperset(tensor.name for tensor in model.graph.initializer)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs(seed):
    rng = random.Random(seed)
    model, made = random_model(rng)
    feeds = {name: np.array([rng.uniform(-1, 1) for _ in range(4)], np.float32) for name in "xy"}
    feeds |= {"yes": np.array(True), "no": np.array(False)}
    oracle = onnx.ModelProto.FromString(model.SerializeToString())
    for graph in all_graphs(oracle.graph):
        for node in graph.node:
            node.name = ""  # ONNX Runtime refuses duplicate names
    whole = plain_run(oracle, feeds, made)
    if seed % 2:
        shuffled = rng.sample(list(model.graph.node), len(model.graph.node))
        model.graph.ClearField("node")
        model.graph.node.extend(shuffled)

    points = rng.sample(made, rng.randint(1, min(3, len(made))))
    head, tail = (
        opscope.extract(model, outputs=points).to_onnx(),
        opscope.extract(model, inputs=points).to_onnx(),
    )
    for part in (head, tail):
        onnx.checker.check_model(part, full_check=True)
        assert_nothing_is_spare(part)
    np.testing.assert_array_equal(plain_run(tail, feeds | plain_run(head, feeds))[made[-1]], whole[made[-1]])

    # A body's last result, as observed from inside, is the result of the node around it.
    loaded = load_internal(model)
    for node in (node for node in loaded.graph.nodes if node.subgraphs):
        taken = (
            "body" if node.op == "Loop" else "then_branch" if node.inputs[0].name == "yes" else "else_branch"
        )
        scope = f"{node.label}/{taken}"
        inside = list(opscope.Session(loaded, scope=scope).run(feeds).values())[-1]
        np.testing.assert_allclose(
            inside[-1] if node.op == "Loop" else inside, whole[node.outputs[0].name], atol=1e-6
        )
        onnx.checker.check_model(opscope.extract(loaded, scope=scope).to_onnx(), full_check=True)


TOKENS = np.array([[101, 45, 87, 12, 99, 150, 33, 102]])
SENTENCE = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}
SPEECH = {"input_ids": TOKENS, "style": np.full((1, 256), 0.01, np.float32), "speed": np.ones(1, np.float32)}


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("repository", "file", "feeds", "cuts"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", SENTENCE, 8),
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", SENTENCE, 8),
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", SPEECH, 3),
    ],
    ids=["MiniLM", "int8 MiniLM", "Kokoro"],
)
def test_real_models(repository, file, feeds, cuts, tmp_path):
    path = from_hub(repository, file)
    ((name, expected),) = plain_run(path, feeds).items()
    model = load_internal(path)
    assert opscope.Session(model).run(feeds)[name].shape == expected.shape
    tensors = [node.outputs[0].name for node in model.graph.nodes if node.op != "Constant"]
    rng = random.Random(0)
    for _ in range(cuts):
        points = rng.sample(tensors, 3)
        opscope.extract(model, outputs=points).save(tmp_path / "head.onnx", force=True)
        opscope.extract(model, inputs=points).save(tmp_path / "tail.onnx", force=True, external_data=True)
        middle = plain_run(tmp_path / "head.onnx", feeds)
        np.testing.assert_allclose(
            plain_run(tmp_path / "tail.onnx", feeds | middle)[name], expected, atol=1e-4
        )
