"""Writes fresh modules into a folder with real TVM, what it says of them, and our reading of the live ones."""

import json
import os
import sys
from collections import Counter

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.onnx import from_onnx

import opscope

GRAPH = """<ir_version: 9, opset_import: ["": 17]>
g (float[N, 3, 8, 8] x) => (float[N, 2] y) <float[2, 3, 1, 1] w = {1, 2, 3, 4, 5, 6}, float[2, 2] m = {7, 8, 9, 10}> {
    c = Conv <strides = [2, 2]> (x, w)
    r = Relu(c)
    p = ReduceMean <axes = [2, 3], keepdims = 0> (r)
    d = MatMul(p, m)
    y = Softmax <axis = 1> (d)
}"""


def operators(function):
    found = Counter()

    def visit(expression):
        if isinstance(expression, relax.Call):
            found[getattr(expression.op, "name", None) or expression.op.name_hint] += 1

    relax.analysis.post_order_visit(function, visit)
    return found


class Perceptron(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.second(nn.op.relu(self.first(x)))


def exported():
    """Our reading of what `export_tvm` returns, in each way of passing the parameters."""
    for mode in ("plain", "packed"):
        module = Perceptron()
        module.second.bias.data = np.float32([5, 6])
        spec = {
            "forward": {
                "x": nn.spec.Tensor((1, 4), "float32"),
                "$": {"param_mode": mode, "effect_mode": "none"},
            }
        }
        result = module.export_tvm(spec, allow_extern=mode == "packed")
        with open(f"exported_{mode}.py", "w") as script:
            script.write(result[0].script())
        graph = opscope.load(result).graph
        yield (
            mode,
            {
                "expected": {
                    name.replace(".", "_"): list(map(int, parameter.shape)) for name, parameter in result[1]
                },
                "weights": {value.name.replace(".", "_"): value.shape for value in graph.weights},
                "inputs": [value.name for value in graph.inputs],
                "last": graph.weights[-1].numpy().tolist(),
            },
        )


def main():
    model = onnx.parser.parse_model(GRAPH)
    plain = from_onnx(model)
    passes = relax.transform
    fused = passes.FuseOps()(passes.AnnotateTIROpPattern()(passes.LegalizeOps()(plain)))
    facts = {}
    for name, module in (("plain", plain), ("fused", fused)):
        with open(f"{name}.json", "w") as stored, open(f"{name}.py", "w") as script:
            stored.write(tvm.ir.save_json(module))
            script.write(module.script(show_meta=True))
        facts[name] = {
            variable.name_hint: operators(function) if isinstance(function, relax.Function) else None
            for variable, function in module.functions.items()
        }
    pair = relax.frontend.detach_params(from_onnx(model, keep_params_in_input=True))
    live = opscope.load(pair)
    facts["live"] = {
        "inputs": [value.name for value in live.graph.inputs],
        "weights": {value.name: value.numpy().ravel().tolist() for value in live.graph.weights},
        "picture": str(opscope.view(pair)),
    }
    facts["exported"] = dict(exported())
    with open("facts.json", "w") as file:
        json.dump(facts, file)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()
