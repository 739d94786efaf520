"""Writes tiny_transformer.onnx, a four-layer text classifier with seeded random weights, and a faulty twin.

It needs only onnx and numpy. Its nodes are named the way that torch's exporter names them.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, POSITIONS, HEADS, CLASSES = 256, 64, 4, 3


class Writer:
    def __init__(self, width: int) -> None:
        self.width = width
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)
        self.used: Counter[str] = Counter()

    def op(self, scope: str, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{scope}/{op}"
        self.used[name] += 1
        if self.used[name] > 1:
            name += f"_{self.used[name] - 1}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def constant(self, scope: str, value: Any, dtype: type = np.int64) -> str:
        return self.op(scope, "Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(self, scope: str, role: str, values: NDArray[Any]) -> str:
        name = f"{scope.strip('/').replace('/', '.')}.{role}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def noise(self, scale: float, *shape: int) -> NDArray[Any]:
        return self.random.uniform(-scale, scale, shape)

    def linear(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        matrix = self.weight(scope, "weight", self.noise((3 / inputs) ** 0.5, inputs, outputs))
        bias = self.weight(scope, "bias", self.noise(0.1, outputs))
        return self.op(scope, "Add", self.op(scope, "MatMul", x, matrix), bias)

    def norm(self, scope: str, x: str) -> str:
        scale = self.weight(scope, "weight", 1 + self.noise(0.1, self.width))
        bias = self.weight(scope, "bias", self.noise(0.1, self.width))
        return self.op(scope, "LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)

    def embed(self, scope: str, ids: str) -> str:
        words = self.weight(scope, "words", self.noise(1, VOCABULARY, self.width))
        table = self.weight(scope, "positions", self.noise(0.5, POSITIONS, self.width))
        length = self.op(scope, "Gather", self.op(scope, "Shape", ids), self.constant(scope, 1))
        places = self.op(scope, "Range", self.constant(scope, 0), length, self.constant(scope, 1))
        both = self.op(scope, "Gather", words, ids), self.op(scope, "Gather", table, places)
        return self.norm(f"{scope}/norm", self.op(scope, "Add", *both))

    def mask(self, scope: str, kept: str) -> str:
        kept = self.op(scope, "Unsqueeze", kept, self.constant(scope, [1, 2]))
        kept = self.op(scope, "Cast", kept, to=TensorProto.FLOAT)
        dropped = self.op(scope, "Sub", self.constant(scope, 1, np.float32), kept)
        return self.op(scope, "Mul", dropped, self.constant(scope, -10_000, np.float32))

    def attention(self, scope: str, x: str, mask: str) -> str:
        def heads(role: str, order: list[int]) -> str:
            projected = self.linear(f"{scope}/{role}", x, self.width, self.width)
            sizes = self.constant(scope, [0, 0, HEADS, self.width // HEADS])
            return self.op(scope, "Transpose", self.op(scope, "Reshape", projected, sizes), perm=order)

        scores = self.op(scope, "MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scores = self.op(scope, "Mul", scores, self.constant(scope, (self.width / HEADS) ** -0.5, np.float32))
        shares = self.op(scope, "Softmax", self.op(scope, "Add", scores, mask), axis=-1)
        mixed = self.op(scope, "MatMul", shares, heads("value", [0, 2, 1, 3]))
        mixed = self.op(scope, "Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.op(scope, "Reshape", mixed, self.constant(scope, [0, 0, self.width]))
        return self.linear(f"{scope}/output", mixed, self.width, self.width)

    def layer(self, scope: str, x: str, mask: str) -> str:
        attended = self.attention(f"{scope}/attention", x, mask)
        x = self.norm(f"{scope}/attention_norm", self.op(scope, "Add", x, attended))
        hidden = self.linear(f"{scope}/mlp/up", x, self.width, 2 * self.width)
        hidden = self.linear(
            f"{scope}/mlp/down", self.op(f"{scope}/mlp", "Gelu", hidden), 2 * self.width, self.width
        )
        return self.norm(f"{scope}/mlp_norm", self.op(scope, "Add", x, hidden))


def make_model(layers: int = 4, width: int = 32) -> onnx.ModelProto:
    writer = Writer(width)
    x = writer.embed("/embeddings", "input_ids")
    mask = writer.mask("/mask", "attention_mask")
    for number in range(layers):
        x = writer.layer(f"/encoder/layer.{number}", x, mask)
    first_token = writer.op("/classifier", "Gather", x, writer.constant("/classifier", 0), axis=1)
    writer.linear("/classifier", first_token, width, CLASSES)
    writer.nodes[-1].output[0] = "logits"
    names = ("input_ids", "attention_mask")
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"]) for name in names]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])]
    graph = helper.make_graph(writer.nodes, "tiny_transformer", inputs, outputs, writer.weights)
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="opscope examples")


def make_faulty_twin() -> onnx.ModelProto:
    """With two mistakes of the kind that a hand-written converter makes."""
    model = make_model()
    weight = next(w for w in model.graph.initializer if w.name == "encoder.layer.2.attention.value.weight")
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).T, weight.name))
    softmax = next(node for node in model.graph.node if node.name == "/encoder/layer.1/attention/Softmax")
    softmax.attribute[0].i = 2
    return model


if __name__ == "__main__":
    for name, model in (("tiny_transformer", make_model()), ("tiny_transformer_faulty", make_faulty_twin())):
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
