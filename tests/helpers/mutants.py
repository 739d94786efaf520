"""Working models with one random change each, and what onnx and ONNX Runtime say of them.

The benchmarks use this too.
"""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support import EXAMPLE, parse, plain_run, with_weights

HARMLESS = ("dead_node", "unused_weight", "unused_input", "unchecked")
"""Findings of these kinds do not tell why a model is refused."""
_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.INT32, TensorProto.UINT8)
_OPEN_SIZES = (2, 1, 16, 64)
"""A model may rightly refuse some, so it counts as refused only if it runs at none."""


def working_models():
    generator = np.random.default_rng(0)

    def normal(**shapes):
        return {name: generator.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}

    image = """g (float[N,3,16,16] x) => (float[N,5] y, float[N,4,16,16] map)
        <int64[2] flat = {0, -1}, float[4] twice = {1, 1, 2, 2}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        a = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(x, w1, b1)  b = BatchNormalization(a, b1, b1, b1, one)
        c = PRelu(b, slope)  d = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)  p = Pad(d, pads)
        e = Conv<group=2, kernel_shape=[3,3]>(p, w2)  f = Add(d, e)  h, i = Split<axis=1, num_outputs=2>(f)
        map = Resize<mode="nearest">(h, , twice)  j = ConvTranspose<strides=[2,2]>(i, w3)
        k = AveragePool<kernel_shape=[8,8], strides=[8,8]>(j)  l = Reshape(k, flat)
        m = Gemm<transB=1>(l, w4, b4)  y = Softmax<axis=1>(m) }"""
    sequence = """g (int64[T,N] ids) => (float[N,3] y, int64[N,2] best)
        <int64 last = {-1}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] six = {6}, int64[3] rows = {0, 0, -1}> {
        a = Gather(table, ids)  b = LSTM<hidden_size=6>(a, w, r, bias)  c = Transpose<perm=[0,2,1,3]>(b)
        d = Reshape(c, rows)  s, t = GRU<hidden_size=6>(d, w2, r2)  u = Squeeze(t, zero)  e = Gather<axis=0>(d, last)
        f = Concat<axis=1>(e, u)  one = Constant<value=int64[1]{1}>()  h = Slice(f, zero, six, one)
        i = LayerNormalization(h, scale)  y = MatMul(i, head)  top, best = TopK<axis=1>(y, two) }"""
    quantized = """g (float[N,3,H,W] x) => (float[N,4] y)
        <float s = {0.05}, int8 z = {0}, float[4] scales = {0.1, 0.2, 0.1, 0.3}, int8[4] zeros = {0, 0, 0, 0},
         int64[2] axes = {2, 3}> {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  v = DequantizeLinear<axis=0>(w, scales, zeros)
        b = Conv<strides=[2,2]>(a, v)  c = Relu(b)  p = QuantizeLinear(c, s, z)  d = DequantizeLinear(p, s, z)
        e = ReduceMean<keepdims=0>(d, axes)  u, us, uz = DynamicQuantizeLinear(e)  f = MatMulInteger(u, m, uz)
        h = Cast<to=1>(f)  y = Mul(h, us) }"""
    nested = """g (float[N,4] x) => (float[N,4] y) <int64 count = {3}, bool yes = {1}, int64[4] order = {3, 1, 0, 2}> {
        a = local.Block(x, w)
        b = Loop<body = body (int64 i, bool go, float[N,4] h) => (bool on, float[N,4] next) {
            on = Identity(go)  m = MatMul(h, w)  next = Tanh(m) }>(count, yes, a)
        y = If<then_branch = t () => (float[N,4] r) { picked = Gather<axis=1>(b, order)  r = Add(picked, shift) },
               else_branch = e () => (float[N,4] s) { s = Neg(b) }>(yes) }"""
    block = '<domain: "local", opset_import: ["": 20]> Block (v, w) => (o) { p = MatMul(v, w)  o = Softmax<axis=-1>(p) }'
    return {
        "image": with_weights(
            parse(image),
            one=np.ones(8, np.float32),
            **normal(
                w1=(8, 3, 3, 3), b1=8, slope=(8, 1, 1), w2=(8, 4, 3, 3), w3=(4, 2, 2, 2), w4=(5, 8), b4=5
            ),
        ),
        "sequence": with_weights(
            parse(sequence),
            **normal(table=(20, 4), w=(1, 24, 4), r=(1, 24, 6), bias=(1, 48), w2=(1, 18, 6), r2=(1, 18, 6)),
            **normal(scale=6, head=(6, 3)),
        ),
        "quantized": with_weights(
            parse(quantized), w=np.ones((4, 3, 3, 3), np.int8), m=np.ones((4, 4), np.uint8)
        ),
        "nested": with_weights(parse(nested, functions=block), **normal(w=(4, 4), shift=4)),
        "transformer": onnx.load(EXAMPLE),
    }


def _graphs(model):
    graphs = [model.graph, *model.functions]
    for graph in graphs:
        graphs += [item.g for node in graph.node for item in node.attribute if item.HasField("g")]
    return graphs


def _nodes(model):
    return [node for graph in _graphs(model) for node in graph.node]


def _stored(model):
    constants = [
        (node.output[0], node.attribute[0].t) for node in _nodes(model) if node.op_type == "Constant"
    ]
    return [(tensor.name, tensor) for tensor in model.graph.initializer] + constants


def _rewrite(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))


def weight_shape(model, rng):
    name, tensor = rng.choice(_stored(model))
    shape = list(tensor.dims)
    if not shape or rng.random() < 0.2:
        shape.insert(rng.randint(0, len(shape)), 2)
    else:
        axis = rng.randrange(len(shape))
        shape[axis] = max(1, shape[axis] + rng.choice([-1, 1, shape[axis]]))
    _rewrite(tensor, np.resize(numpy_helper.to_array(tensor), shape))
    return f"{name} is {shape}"


def declared_shape(model, rng):
    value = rng.choice([*model.graph.input, *model.graph.output])
    dims = value.type.tensor_type.shape.dim
    if rng.random() < 0.25:
        dims.add().dim_value = 2
    else:
        rng.choice(dims).dim_value = rng.choice([1, 2, 3, 7])
    return f"{value.name} is declared {[dim.dim_param or dim.dim_value for dim in dims]}"


def attribute(model, rng):
    numeric = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS)
    node, item = rng.choice([(n, a) for n in _nodes(model) for a in n.attribute if a.type in numeric])
    if rng.random() < 0.15:
        node.attribute.remove(item)
        return f"{node.output[0]} has lost {item.name}"
    step = rng.choice([-1, 1, 2, 5])
    if item.type == onnx.AttributeProto.INT:
        item.i += step
    elif rng.random() < 0.25:
        item.ints.append(1)
    else:
        item.ints[rng.randrange(len(item.ints))] += step
    return f"{node.output[0]} has {item.name} = {helper.get_attribute_value(item)}"


def element_type(model, rng):
    code = rng.choice(_TYPES)
    if rng.random() < 0.25:
        value = rng.choice([*model.graph.input, *model.graph.output])
        name, value.type.tensor_type.elem_type = value.name, code
    else:
        name, tensor = rng.choice(_stored(model))
        with np.errstate(all="ignore"):
            _rewrite(tensor, numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(code)))
    return f"{name} is {TensorProto.DataType.Name(code)}"


def constant(model, rng):
    name, tensor = rng.choice([item for item in _stored(model) if item[1].data_type == TensorProto.INT64])
    array = numpy_helper.to_array(tensor).copy()
    array.flat[rng.randrange(array.size)] += rng.choice([-7, -2, -1, 1, 3, 40])
    _rewrite(tensor, array)
    return f"{name} holds {array.tolist()}"


def wiring(model, rng):
    graph = rng.choice([graph for graph in _graphs(model) for _ in graph.node])
    node = rng.choice([node for node in graph.node if node.input])
    position, way = rng.randrange(len(node.input)), rng.random()
    if way < 0.15:
        del node.input[position]
    elif way < 0.35:
        node.input.reverse()
    else:
        earlier = [name for other in graph.node[: list(graph.node).index(node)] for name in other.output]
        node.input[position] = rng.choice([*earlier[-12:], rng.choice(_stored(model))[0]])
    return f"{node.output[0]} reads {list(node.input)}"


MUTATIONS = (weight_shape, declared_shape, attribute, element_type, constant, wiring)


def _runs(model, open_size):
    feeds = {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [dim.dim_value if dim.dim_value > 0 else open_size for dim in declared.shape.dim]
        feeds[value.name] = np.ones(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))
    try:
        plain_run(model, feeds)
    except Exception:
        return False
    return True


def refusal(content):
    """Which oracle refuses a serialized model. None if it passes onnx's full check, loads and runs."""
    model = onnx.ModelProto.FromString(content)
    if not any(_runs(model, size) for size in _OPEN_SIZES):
        return "ONNX Runtime"
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return "onnx"
    return None


class Mutant(NamedTuple):
    model: onnx.ModelProto
    kind: str
    description: str
    refused_by: str | None


def mutants(seeds):
    """One for each seed. The oracles run in another process, which some models crash."""
    models = working_models()
    pool = None
    for seed in seeds:
        rng = random.Random(seed)
        name, mutate = rng.choice(list(models)), rng.choice(MUTATIONS)
        model = onnx.ModelProto.FromString(models[name].SerializeToString())
        description = f"{seed}: in {name}, {mutate(model, rng)}"
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            refused_by = pool.submit(refusal, model.SerializeToString()).result()
        except BrokenProcessPool:
            refused_by, pool = "a crash", None
        yield Mutant(model, mutate.__name__, description, refused_by)
    if pool:
        pool.shutdown()
