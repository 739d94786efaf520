"""8-bit products that saturate on x86 without VNNI. Where qemu is installed, it supplies such a CPU."""

import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conversions import dynamic_int8, qdq
from make_tiny_transformer import make_model
from onnxruntime.quantization import QuantType
from support import named, parse, save, with_weights

QEMU = platform.machine() == "x86_64" and shutil.which("qemu-x86_64")
CPUS = {"this": []} | ({"Haswell": [QEMU, "-cpu", "Haswell"]} if QEMU else {})
SIGNED = ("dynamic", "QDQ", "QDQ of int8", "QOperator")
BLAME_EACH = """
import json, pathlib, numpy, onnxruntime, opscope

feeds = {"a": numpy.full((8, 8), 255, "uint8"), "b": numpy.full((8, 8), 127, "int8")}
found = {"sum": int(onnxruntime.InferenceSession("product.onnx").run(None, feeds)[0][0, 0])}
for path in pathlib.Path("candidates").iterdir():
    result = opscope.blame("original.onnx", path, load_inputs="inputs.npz")
    found[path.stem] = [[c.ops[0], [reason.kind for reason in c.reasons]] for c in result.culprits]
for top in (3, 20):
    result = opscope.blame("transformer.onnx", load_inputs="tokens.npz", top=top)
    found[f"top {top}"] = [[c.nodes[0], c.effect] for c in result.culprits]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Large positive factors, so that most pairs of products pass 32,767."""
    folder, random = tmp_path_factory.mktemp("saturation"), np.random.default_rng(0)
    sample = {"x": random.uniform(0.6, 1, (8, 32)).astype(np.float32)}
    weight = random.uniform(0.6, 1, (32, 16)).astype(np.float32)

    def model(weight):
        text = "g (float[8,32] x) => (float[8,16] y) { p = MatMul(x, w) y = Neg(p) }"
        return named(with_weights(parse(text), w=weight))

    def signed(original, sample, layout="QDQ", **options):
        return qdq(original, [sample], layout, weight_type=QuantType.QInt8, **options)

    original = model(weight)
    candidates = {
        "dynamic": dynamic_int8(original, [sample], signed=True),
        "QDQ": signed(original, sample),
        "QDQ of int8": signed(original, sample, activation_type=QuantType.QInt8),
        "QOperator": signed(original, sample, "QOperator"),
        "reduced range": signed(original, sample, reduce_range=True),
        "uint8 weights": qdq(original, [sample], weight_type=QuantType.QUInt8),
        "another fault": signed(model(2 * weight), sample, "QOperator", reduce_range=True),
    }
    (folder / "candidates").mkdir()
    for name, candidate in candidates.items():
        save(candidate, folder / "candidates" / f"{name}.onnx")
    save(original, folder / "original.onnx")
    product = "g (uint8[8,8] a, int8[8,8] b) => (int32[8,8] y) { y = MatMulInteger(a, b) }"
    save(parse(product), folder / "product.onnx")
    np.savez(folder / "inputs.npz", **sample)
    ids = np.random.default_rng(1).integers(256, size=(4, 12))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    save(signed(make_model(3), tokens), folder / "transformer.onnx")
    np.savez(folder / "tokens.npz", **tokens)
    return folder


@pytest.fixture(scope="module", params=CPUS)
def found(request, folder):
    command = [*CPUS[request.param], sys.executable, "-c", BLAME_EACH]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"emulated": request.param != "this"}


def test_saturation_is_named_where_it_happens_and_its_remedies_work(found):
    saturates = found["sum"] != 8 * 255 * 127
    assert saturates or not found["emulated"]
    for name in SIGNED:
        told = [("MatMul" in op, kinds[0]) for op, kinds in found[name][:1]]
        assert told == [(True, "saturation")] * saturates, name
    assert found["reduced range"] == found["uint8 weights"] == []
    assert found["another fault"][0][1][0] == "weight"
    assert "saturation" not in found["another fault"][0][1]


def test_a_longer_search_among_fusions_loses_no_culprit_and_names_none_twice(found):
    """A MatMul is fused in one way with its DequantizeLinear, and in another without."""
    names = [name for name, _ in found["top 20"]]
    assert len(names) == len(set(names))
    assert all(culprit in found["top 20"] for culprit in found["top 3"])
    assert names or not found["emulated"]
