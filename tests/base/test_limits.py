"""A small file that claims a great deal is refused or shown, under a cap on memory and processor time."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from fuzzing import checkpoint, table
from onnx import TensorProto, helper
from support import EXAMPLE, holding, parse

from opscope.formats.wire import delimited, varint

resource = pytest.importorskip("resource")


def capped(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-m", "opscope", *map(str, words)]
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, env=variables)
    assert done.returncode in (0, 2) and "Traceback" not in done.stderr, done.stderr[-2000:]
    return done


def onnx_with(graph):
    return b"\x08\x09" + delimited(8, b"\x10\x14") + delimited(7, graph)


def nested_branches(depth):
    graph = b""
    for _ in range(depth):
        attribute = delimited(1, b"then_branch") + delimited(6, graph)
        graph = delimited(1, delimited(4, b"If") + delimited(5, attribute))
    return onnx_with(graph)


def claiming(*dims):
    return holding(TensorProto(name="w", data_type=1, dims=dims, raw_data=bytes(4))).SerializeToString()


def doubling_functions(depth):
    functions = [
        f'<domain: "local", opset_import: ["local": 1]> f{at} (x) => (y) {{ h = local.f{at + 1} (x) y = local.f{at + 1} (h) }}'
        for at in range(depth)
    ]
    functions.append(f'<domain: "local", opset_import: ["": 20]> f{depth} (x) => (y) {{ y = Relu (x) }}')
    graph = "g (float[2] x) => (float[2] y) { y = local.f0 (x) }"
    return parse(graph, functions="\n".join(functions)).SerializeToString()


def doubling_tuples(depth):
    lines = "".join(f"%{at + 1} = (%{at}, %{at});" for at in range(depth))
    return f"def @main(%0: Tensor[(1), float32]) {{ {lines} %{depth} }}".encode()


def filled_constant(size):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} float_val: 1"
    return (
        f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'.encode()
    )


def sparse(size):
    model = holding()
    parts = [onnx.numpy_helper.from_array(np.array([1], dtype), "w") for dtype in ("float32", "int64")]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size]))
    return model.SerializeToString()


def archive(members):
    """Each member is a start, and a number of megabytes of spaces."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, (start, megabytes) in members.items():
            with zipped.open(name, "w") as member:
                member.writelines([start, *[b" " * (1 << 20)] * megabytes])
    return buffer.getvalue()


CLAIMS = {
    "nodes": (lambda: onnx_with(b"\x0a\x00" * 2_000_001), "more than 2,000,000 nodes"),
    "more nodes": (lambda: onnx_with(b"\x0a\x00" * 30_000_000), "more than 6,000,000 nodes and tensors"),
    "branches": (lambda: nested_branches(2000), "nested"),
    "elements": (lambda: claiming(1 << 30, 1 << 30), "2^40 elements"),
    "axes": (lambda: claiming(*[1 << 60] * 200_000), "200,000 axes"),
    "brackets": (lambda: b"def @main(%x) { " + b"(" * 200_000 + b"%x" + b",)" * 200_000 + b"}", "nested"),
    "JSON": (lambda: b'{"root": 1, "nodes": ' + b"[" * 200_000, "nested"),
    "text": (lambda: b"node { " + b"attr { value { func { " * 50_000, "nested"),
    "Keras": (lambda: archive({"metadata.json": (b"{}", 0), "config.json": (b"{}", 80)}), "limit"),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_past_a_limit_comes_a_refusal(name, tmp_path):
    make, words = CLAIMS[name]
    (tmp_path / "model").write_bytes(make())
    done = capped("inspect", tmp_path / "model", "--show", "weights", "--name", "w")
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    "make, size",
    [(doubling_functions, 50), (doubling_tuples, 200), (filled_constant, 1 << 39), (sparse, 1 << 39)],
)
def test_what_is_short_for_something_huge_is_not_expanded(make, size, tmp_path):
    (path := tmp_path / "model").write_bytes(make(size))
    assert json.loads(capped("inspect", path, "--show", "attrs", "weights", "--json").stdout)["schema"] == 1
    assert capped("diff", path, path).returncode in (0, 2)


def test_shape_inference_makes_nothing_for_each_element_of_a_long_vector(tmp_path):
    model = parse(
        """g (float[N,2] x, int64[1000000000] s) => (float[] y, int64[] z) {
            y = Reshape(x, s) z = Concat<axis=0>(s, s) }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    assert "[2000000000]" in capped("inspect", tmp_path / "m.onnx", "--shape-inference").stdout


def test_an_archive_of_inputs_that_expands(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<i8", "fortran_order": False, "shape": (1, 1100 << 17)}
    )
    (tmp_path / "in.npz").write_bytes(archive({"input_ids.npy": (header.getvalue(), 1100)}))
    assert "limit is 1 GiB" in capped("run", EXAMPLE, "--load-inputs", tmp_path / "in.npz").stderr


def test_an_index_of_variables_that_expands(tmp_path):
    index = table([(0, b"", b"\x08\x01")], snappy=True)
    claim = checkpoint(tmp_path, varint(1 << 31) + index[5:])
    assert "impossible size" in capped("inspect", claim).stderr
    repeats = checkpoint(tmp_path, table([(0, b"k" * 4000, b""), *[(4000, b"", b"")] * 300_000], snappy=True))
    assert "limit is 1 GiB" in capped("inspect", repeats).stderr
