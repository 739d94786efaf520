"""Small models that lose accuracy when they are quantized, and ways to judge a repair without opscope."""

import numpy as np
import onnx
import onnxruntime
from support import l2_error, parse, with_weights

import opscope


def floats(seed, *shape, scale=1.0):
    return np.float32(scale * np.random.default_rng(seed).standard_normal(shape))


def with_outlier_channel(weight, axis, factor=60):
    """One scale for all of it is then too coarse for the other channels."""
    weight = weight.copy()
    np.moveaxis(weight, axis, 0)[0] *= factor
    return weight


def perceptron(opset=17):
    """The first layer has a huge channel, which the second does not read."""
    text = """g (float[N,32] x) => (float[N,8] y) {
        a = Gemm<transB=1>(x, w1, b1) r = Relu(a) m = MatMul(r, w2) t = Tanh(m) y = MatMul(t, w3) }"""
    w2 = floats(2, 64, 64, scale=0.2)
    w2[0] = 0
    weights = {"w1": with_outlier_channel(floats(0, 64, 32, scale=0.2), 0), "b1": floats(1, 64, scale=0.1)}
    return _standard(with_weights(parse(text, opset), **weights, w2=w2, w3=floats(3, 64, 8, scale=0.2)))


def cnn(opset=17):
    text = """g (float[N,4,8,8] x) => (float[N,8] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        b = Conv<pads=[1,1,1,1]>(p, w2, b2) c = Clip(b, zero, six) d = Conv(c, w3) s = Add(c, d) e = Sigmoid(s)
        j = Concat<axis=1>(e, c) g = GlobalAveragePool(j) f = Flatten(g) y = Gemm(f, w4, b4) }"""
    w2 = floats(2, 16, 16, 3, 3, scale=0.3)
    w2[:, 0] = 0
    weights = {
        "w1": with_outlier_channel(floats(0, 16, 4, 3, 3, scale=0.3), 0),
        "b1": floats(1, 16, scale=0.1),
        "w2": w2,
        "b2": floats(3, 16),
        "w3": floats(4, 16, 16, 1, 1, scale=0.2),
        "w4": floats(5, 32, 8),
        "b4": floats(6, 8),
    }
    return _standard(with_weights(parse(text, opset), **weights, zero=np.float32(0), six=np.float32(6)))


def _standard(model):
    del model.opset_import[1:]
    return model


def samples_for(model, count, seed=100):
    (given,) = model.graph.input
    shape = [dim.dim_value or 4 for dim in given.type.tensor_type.shape.dim]
    return [{given.name: floats(seed + number, *shape)} for number in range(count)]


def outputs_of(model, samples, optimized=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, sample)[0] for sample in samples]


def true_error(reference, model, samples, optimized=True):
    return max(map(l2_error, outputs_of(reference, samples), outputs_of(model, samples, optimized)))


def valid(path):
    """The saved model, once onnx and opscope have both found nothing wrong with it."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    messages = [finding.message for finding in opscope.check(path, run=False).findings]
    assert not messages, messages
    return model


def changed_nodes(before, after):
    """The names of the nodes that are gone, or have other attributes or stored operands."""

    def described(model):
        stored = {
            tensor.name: onnx.numpy_helper.to_array(tensor).tobytes() for tensor in model.graph.initializer
        }
        return {
            node.name: (
                node.op_type,
                list(node.attribute),
                [stored[name] for name in node.input if name in stored],
            )
            for node in model.graph.node
            if node.name
        }

    new = described(after)
    return {name for name, node in described(before).items() if new.get(name) != node}
