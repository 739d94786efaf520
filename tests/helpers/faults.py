"""Faults to plant in a model. The benchmarks use this too.

Each takes a Graph and a random generator, changes the model, and returns the nodes that may be blamed:
the changed one, or for a removed node its neighbours. It returns None if it finds no place.
"""

import numpy as np
from onnx import helper, numpy_helper

PRODUCTS = ("Conv", "ConvInteger", "FusedConv", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits")
OTHER_OPERATORS = {"Add": "Sub", "Erf": "Tanh", "Relu": "Abs", "Sigmoid": "Tanh", "Sin": "Cos", "Sqrt": "Abs"}
OTHER_OPERATORS |= {"Gelu": "Relu", "ReduceMean": "ReduceMax", "GlobalAveragePool": "GlobalMaxPool"}


class Graph:
    def __init__(self, model, floats):
        """`floats` has the shape of each float tensor that depends on the inputs."""
        self.proto, self.floats = model.graph, floats
        for number, node in enumerate(self.proto.node):
            node.name = node.name or f"unnamed{number}"
        self.stored = {tensor.name: tensor for tensor in self.proto.initializer}
        self.stored |= {n.output[0]: n.attribute[0].t for n in self.proto.node if n.op_type == "Constant"}
        self.makers = {name: node for node in self.proto.node for name in node.output}
        self.readers = {}
        for node in self.proto.node:
            for name in node.input:
                self.readers.setdefault(name, []).append(node)

    def computing(self, *ops):
        return [n for n in self.proto.node if n.output[0] in self.floats and (not ops or n.op_type in ops)]

    def array(self, name):
        return numpy_helper.to_array(self.stored[name])

    def store(self, node, position, array):
        """In a tensor of its own, as others may share the old one."""
        old = node.input[position]
        name = f"{old}.{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(array, self.array(old).dtype), name))
        self.stored[name] = self.proto.initializer[-1]
        node.input[position] = name

    def products(self):
        """Each product, with the node and position at which its weight is stored."""
        for node in (node for node in self.proto.node if node.op_type in PRODUCTS):
            maker = self.makers.get(node.input[1])
            if node.input[1] in self.stored:
                yield node, node, 1
            elif maker is not None and maker.op_type == "DequantizeLinear" and maker.input[0] in self.stored:
                yield node, maker, 0

    def scale_of(self, product, holder, position):
        """Where the weight's scale is stored; for a float weight, the weight itself."""
        if holder is not product or product.op_type == "MatMulNBits":
            return holder, position + 1
        if not product.op_type.endswith("Integer"):
            return holder, position
        scaling = self.readers[self.readers[product.output[0]][0].output[0]][0]
        scales = self.makers[scaling.input[1]]
        return scales, next(at for at, name in enumerate(scales.input) if name in self.stored)


def pick(random, choices):
    choices = list(choices)
    return choices[random.integers(len(choices))] if choices else None


def weight_scaled(graph, random):
    if found := pick(random, graph.products()):
        node, position = graph.scale_of(*found)
        graph.store(node, position, graph.array(node.input[position]) * 1.5)
        return [found[0]]
    return None


def weight_transposed(graph, random):
    def is_square(found):
        shape = graph.stored[found[1].input[found[2]]].dims
        return len(shape) != 3 and shape[-1] == shape[-2] > 1

    if found := pick(random, filter(is_square, graph.products())):
        product, node, position = found
        graph.store(node, position, graph.array(node.input[position]).swapaxes(-1, -2))
        return [product]
    return None


def weight_rows_shifted(graph, random):
    if found := pick(random, graph.products()):
        product, node, position = found
        weight = graph.array(node.input[position]).copy()
        weight[: len(weight) // 4] = np.roll(weight[: len(weight) // 4], 1, 0)
        graph.store(node, position, weight)
        return [product]
    return None


def vector_changed(graph, random):
    """A bias, or a normalization's gain."""
    places = [
        (node, at)
        for node in graph.computing(
            "Add", "Mul", "Conv", "LayerNormalization", "BiasGelu", "SkipLayerNormalization"
        )
        for at, name in enumerate(node.input)
        if name in graph.stored and len(graph.stored[name].dims) == 1 and graph.stored[name].dims[0] > 8
    ]
    if found := pick(random, places):
        vector = graph.array(found[0].input[found[1]])
        graph.store(*found, vector + random.normal(0, 0.3, vector.shape))
        return [found[0]]
    return None


def constant_changed(graph, random):
    places = [
        (node, at)
        for node in graph.computing("Add", "Div", "Mul")
        for at, name in enumerate(node.input)
        if name in graph.stored and graph.array(name).size == 1 and abs(graph.array(name).item()) < 100
    ]
    if found := pick(random, places):
        graph.store(*found, graph.array(found[0].input[found[1]]) * 2 + 0.1)
        return [found[0]]
    return None


def attribute_changed(graph, random):
    places = [
        (node, item)
        for node in graph.proto.node
        for item in node.attribute
        if (node.op_type, item.name) in (("Softmax", "axis"), ("LayerNormalization", "epsilon"))
        or (item.name == "pads" and list(item.ints) == [1, 1, 1, 1])
    ]
    if found := pick(random, places):
        node, item = found
        changed = {"axis": 2, "epsilon": 0.5, "pads": [2, 2, 0, 0]}[item.name]
        item.CopyFrom(helper.make_attribute(item.name, changed))
        return [node]
    return None


def operator_changed(graph, random):
    op = pick(random, sorted({node.op_type for node in graph.computing(*OTHER_OPERATORS)}))
    if node := op and pick(random, graph.computing(op)):
        node.op_type = OTHER_OPERATORS[op]
        node.domain = ""
        del node.attribute[len(node.attribute) * (op == "ReduceMean") :]
        return [node]
    return None


def operands_swapped(graph, random):
    if node := pick(
        random, (node for node in graph.computing("Sub", "Div", "Concat") if len(node.input) == 2)
    ):
        node.input.reverse()
        return [node]
    return None


def node_removed(graph, random):
    outputs = {info.name for info in graph.proto.output}
    ops = ("Add", "Div", "Erf", "Gelu", "LayerNormalization", "Neg", "Relu", "Sigmoid")
    removable = [
        node
        for node in graph.computing(*ops)
        if graph.floats.get(node.input[0]) == graph.floats[node.output[0]] and node.output[0] not in outputs
    ]
    if node := pick(random, removable):
        readers = graph.readers[node.output[0]]
        for reader in readers:
            reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
        before = graph.makers[node.input[0]]
        graph.proto.node.remove(node)
        return [before, *readers]
    return None


def node_inserted(graph, random):
    if node := pick(random, graph.computing("Add", "Conv", "MatMul", "Mul", "Transpose")):
        added = helper.make_node(
            pick(random, ["Tanh", "Relu"]), [f"{node.output[0]}.before"], node.output, f"{node.name}.more"
        )
        node.output[0] = added.input[0]
        place = next(at for at, other in enumerate(graph.proto.node) if other is node) + 1
        graph.proto.node.insert(place, added)
        return [added]
    return None


def wrong_tensor(graph, random):
    """A sum reads an earlier tensor of the same shape."""
    if node := pick(
        random, (n for n in graph.computing("Add") if all(name in graph.floats for name in n.input))
    ):
        position = random.integers(2)
        old = node.input[position]
        order = [other.output[0] for other in graph.computing()]
        kin = (graph.floats[old], graph.makers[old].op_type)
        earlier = [
            name
            for name in order[: order.index(old)]
            if (graph.floats[name], graph.makers[name].op_type) == kin
        ]
        if earlier := [name for name in earlier if name not in node.input]:
            node.input[position] = pick(random, earlier[-3:])
            return [node]
    return None


def zero_point_wrong(graph, random):
    places = [
        (product, holder, 2 if holder is not product else 3)
        for product, holder, _ in graph.products()
        if holder is not product or product.op_type.endswith("Integer")
    ]
    if found := pick(random, places):
        product, node, position = found
        graph.store(node, position, graph.array(node.input[position]) + 9)
        return [product]
    return None


def range_too_small(graph, random):
    encoders = [n for n in graph.proto.node if n.op_type == "QuantizeLinear" and n.input[0] in graph.floats]
    if node := pick(random, encoders):
        for user in (node, *graph.readers[node.output[0]]):
            graph.store(user, 1, graph.array(user.input[1]) / 12)
        return [node]
    return None


FAULTS = [
    weight_scaled,
    weight_transposed,
    weight_rows_shifted,
    vector_changed,
    constant_changed,
    attribute_changed,
    operator_changed,
    operands_swapped,
    node_removed,
    node_inserted,
    wrong_tensor,
    zero_point_wrong,
    range_too_small,
]


def varying_floats(model, sample):
    """What `Graph` needs to know, from a run in ONNX Runtime."""
    from support import plain_run

    varying = {info.name for info in model.graph.input}
    for node in model.graph.node:
        if not varying.isdisjoint(node.input):
            varying.update(filter(None, node.output))
    made = [name for node in model.graph.node for name in node.output if name in varying]
    results = plain_run(model, sample, made).items()
    return {
        name: (held.dtype, held.shape) for name, held in results if held.dtype.kind == "f" and held.size > 1
    }


def plant(model, fault, seed, floats):
    """Returns the names of the nodes that may be blamed, or None."""
    nodes = fault(Graph(model, floats), np.random.default_rng(seed))
    del model.graph.value_info[:]
    return nodes and {node.name for node in nodes}


def scramble(model):
    """Gives all inner tensors and nodes meaningless names. Returns the nodes' new names by their old ones."""
    from support import scrambled

    before = [node.name for node in model.graph.node]
    read = {name for node in model.graph.node for name in node.input}
    for place in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[place].name not in read:
            del model.graph.initializer[place]
    del model.graph.value_info[:]
    return dict(zip(before, (node.name for node in scrambled(model).graph.node)))
