"""Random models of repeated layers, random edits to them, and random renaming."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

UNARY = ["Relu", "Tanh", "Sigmoid", "Neg", "Softmax", "LeakyRelu"]
BINARY = ["Sub", "Div", "Add", "Mul"]
KINDS = ["weight", "attribute", "operator", "insert", "remove", "rewire", "swap"]


def layered(random, layers, same_weights):
    """The same random block over and over. With `same_weights` nothing tells the layers apart."""
    block = []
    for at in range(random.randint(5, 12)):
        op = random.choice([*UNARY, *BINARY, "MatMul", "MatMul", "MatMul"])
        earlier = [random.randint(0, at)] * (op in BINARY)
        block.append((op, [at, *earlier]))
    nodes, weights, last = [], [], "x"
    for layer in range(layers):
        values = [last]
        for at, (op, reads) in enumerate(block):
            name, inputs = f"l{layer}.{at}", [values[place] for place in reads]
            if op == "MatMul":
                numbers = np.random.default_rng([at, 0 if same_weights else layer]).random((4, 4), np.float32)
                weights.append(numpy_helper.from_array(numbers, f"{name}.w"))
                inputs.append(f"{name}.w")
            attributes = {"Softmax": {"axis": 1}, "LeakyRelu": {"alpha": 0.1}}.get(op, {})
            nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
            values.append(name)
        last = values[-1]
    nodes.append(helper.make_node("Identity", [last], ["y"], "y"))
    ends = [[helper.make_tensor_value_info(name, 1, [4, 4])] for name in "xy"]
    return helper.make_model(helper.make_graph(nodes, "g", *ends, weights))


def edit(model, random, kind, prefix):
    """Edits one node whose name has the prefix. Returns the list that must name it, and its name; or None."""
    graph = model.graph
    fits = {
        "weight": lambda node: node.op_type == "MatMul",
        "attribute": lambda node: node.attribute,
        "operator": lambda node: node.op_type in UNARY[:4],
        "remove": lambda node: node.op_type not in BINARY,
        "rewire": lambda node: node.op_type in BINARY and node.input[1] != "x",
        "swap": lambda node: node.op_type in BINARY and len(set(node.input)) == 2,
    }.get(kind, bool)
    places = [at for at, node in enumerate(graph.node) if node.name.startswith(prefix) and fits(node)]
    if not places:
        return None
    node = graph.node[place := random.choice(places)]
    if kind == "weight":
        tensor = next(tensor for tensor in graph.initializer if tensor.name == node.input[1])
        numbers = numpy_helper.to_array(tensor).copy()
        numbers[3, 3] += 1
        tensor.CopyFrom(numpy_helper.from_array(numbers, tensor.name))
    elif kind == "attribute":
        node.attribute[0].CopyFrom(
            helper.make_attribute(*(("axis", 0) if node.op_type == "Softmax" else ("alpha", 0.5)))
        )
    elif kind == "operator":
        node.op_type = random.choice([op for op in UNARY[:4] if op != node.op_type])
    elif kind == "rewire":
        node.input[1] = "x"
    elif kind == "swap":
        node.input[:] = node.input[::-1]
    elif kind == "insert":
        result, node.output[0] = node.output[0], f"{node.name}.before"
        graph.node.insert(
            place + 1, helper.make_node(random.choice(UNARY[:4]), node.output, [result], f"{node.name}.new")
        )
        return "added", f"{node.name}.new"
    else:
        for other in graph.node:
            other.input[:] = [node.input[0] if name == node.output[0] else name for name in other.input]
        return "removed", graph.node.pop(place).name
    return "changed", node.name


def disguised(model, random):
    """A copy with the names dealt out anew and the nodes shuffled, and the nodes' old names by their new."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    ends = {value.name for value in (*graph.input, *graph.output)}
    inner = sorted({name for node in graph.node for name in (*node.input, *node.output)} - ends - {""})
    tensors = dict(zip(inner, random.sample(inner, len(inner))))
    old = [node.name for node in graph.node]
    new = random.sample(old, len(old))
    for node, name in zip(graph.node, new):
        node.name = name
        for names in (node.input, node.output):
            names[:] = [tensors.get(name, name) for name in names]
    for tensor in graph.initializer:
        tensor.name = tensors.get(tensor.name, tensor.name)
    nodes = random.sample(list(graph.node), len(old))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return model, dict(zip(new, old))


def with_bernoulli(model, after):
    """With a node that TensorRT rejects, called `planted`, after the named one."""
    place, node = next((at, node) for at, node in enumerate(model.graph.node) if node.name == after)
    result, node.output[0] = node.output[0], "before"
    model.graph.node.insert(place + 1, helper.make_node("Bernoulli", ["before"], [result], "planted"))
    return model
