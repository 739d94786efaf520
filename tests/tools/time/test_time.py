"""`opscope time`. What is asserted is where the time lands, never how much it is."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from support import ENGINES, EXAMPLE, minilm, needs_corpus, parse, save, with_weights

import opscope

RANDOM = np.random.default_rng(0)
QUICK = {"runs": 5, "warmup": 1, "threads": 1}


def convolutions(named=True):
    """The third of four does a hundred times the work of any other."""
    model = parse("""g (float[1,32,48,48] x) => (float[1,32,48,48] y) {
        a = Conv(x, wa)  ra = Relu(a)
        b = Conv(ra, wb)  rb = Relu(b)
        heavy = Conv <pads = [5,5,5,5]> (rb, wh)  sum = Add(heavy, ra)  rh = Relu(sum)
        y = Conv(rh, wy)
    }""")
    sizes = {"wa": 1, "wb": 1, "wh": 11, "wy": 1}
    with_weights(model, **{name: RANDOM.random((32, 32, n, n), np.float32) for name, n in sizes.items()})
    for node in () if named else model.graph.node:
        node.name = ""
    return model


def recorded(model, folder):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix, options.intra_op_num_threads = (
        True,
        str(folder / "p"),
        1,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for _ in range(4):
        session.run(None, {"x": RANDOM.random((1, 32, 48, 48), np.float32)})
    return session.end_profiling()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_time_lands_on_the_heavy_node(named, is_recorded, tmp_path):
    model = convolutions(named)
    how = {"load_profile": recorded(model, tmp_path)} if is_recorded else QUICK
    result = opscope.time_model(model, **how)
    expected = ["heavy", "sum", "rh"] if named else ["Conv#4", "Add#5", "Relu#6"]
    assert result.kernels[0].nodes == expected[: len(result.kernels[0].nodes)]
    assert (result.nodes[0].node, result.nodes[0].macs) == (expected[0], 32 * 32 * 121 * 48 * 48)
    assert (result.unattributed_ms, result.warnings, result.latency is None) == (0, [], is_recorded)
    assert len({node for kernel in result.kernels for node in kernel.nodes}) == 8
    served = {kernel.op: kernel.nodes for kernel in result.kernels if kernel.conversion}
    if served:  # on processors for which the runtime has the blocked layout
        assert served == {
            "ReorderInput": ["a" if named else "Conv#0"],
            "ReorderOutput": ["y" if named else "Conv#7"],
        }
    for rows in (result.nodes, result.operators):
        assert sum(row.ms for row in rows) == pytest.approx(result.total_ms)


def test_a_loops_time_is_counted_once(tmp_path):
    model = parse("""g (float[256,256] x) => (float[256,256] y) {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[256,256] h) => (bool d, float[256,256] r) {
            d = Identity(c)  m = MatMul(h, w)  r = Tanh(m)
        }>
    }""")
    with_weights(model, n=np.int64(20), go=True, w=RANDOM.random((256, 256), np.float32))
    result = opscope.time_model(model, **QUICK)
    kernels = {kernel.nodes[0]: kernel for kernel in result.kernels}
    assert (result.nodes[0].node, result.nodes[0].macs, kernels["m"].calls) == ("m", 20 * 256**3, 20)
    assert kernels["y"].ms < kernels["m"].ms
    events = [
        ("m", "MatMul", 10, 300),
        ("m", "MatMul", 400, 500),
        ("y", "Loop", 0, 1000),
        ("other", "Foo", 1000, 50),
    ]
    listed = [
        {"cat": "Node", "name": f"{n}_kernel_time", "ts": t, "dur": d, "args": {"op_name": op}}
        for n, op, t, d in events
    ]
    (tmp_path / "p.json").write_text(json.dumps(listed), encoding="utf-16")
    read = opscope.time_model(model, load_profile=tmp_path / "p.json")
    assert {kernel.name: kernel.ms for kernel in read.kernels} == {"m": 0.8, "y": 0.2, "other": 0.05}
    assert read.unattributed_ms == 0.05


def test_a_functions_kernels_belong_to_its_call():
    function = """<domain: "local", opset_import: ["": 20]> F (a, b) => (c) { m = MatMul(a, b)  t = Tanh(m)  c = MatMul(t, b) }"""
    model = parse(
        "g (float[256,256] x) => (float[256,256] y) { n = Neg(x)  f = local.F(n, w)  y = Sigmoid(f) }",
        functions=function,
    )
    result = opscope.time_model(with_weights(model, w=RANDOM.random((256, 256), np.float32)), **QUICK)
    assert sorted(kernel.nodes for kernel in result.kernels) == [["f"]] * 3 + [["n"], ["y"]]
    assert result.nodes[0].macs == 2 * 256**3


def test_the_command(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("time", EXAMPLE, "--runs", 7, "--json", "--report", "t.html").json
    latency, names = result["latency"], {node.name for node in onnx.load(EXAMPLE).graph.node}
    assert latency["runs"] == 7 and latency["min_ms"] <= latency["median_ms"] <= latency["max_ms"]
    assert all(kernel["nodes"] and names.issuperset(kernel["nodes"]) for kernel in result["kernels"])
    assert [path.name for path in tmp_path.iterdir()] == ["t.html"]
    lines = cli("time", EXAMPLE, "--runs", 1).out.splitlines()
    assert len(lines) <= 40 and any("encoder/layer.0-3 ×4" in line for line in lines)
    assert "at least 1" in cli("time", EXAMPLE, "--runs", 0).error
    assert "neither" in cli("time", EXAMPLE, "--load-profile", "t.html").error
    np.savez("bad.npz", input_ids=np.full((1, 4), 9999), attention_mask=np.ones((1, 4), int))
    assert "failed at Gather" in cli("time", EXAMPLE, "--load-inputs", "bad.npz").error


@needs_corpus
def test_trtexecs_profile_goes_by_the_layers_metadata(cli, tmp_path):
    profile = ENGINES / "trt8.6_diffusion.profile.json"
    stem = "/input_blocks.7/input_blocks.7.0/out_layers/out_layers.1/"
    model = parse("g (float[2] x) => (float[2] y) { s = Sigmoid(x)  y = Mul(x, s) }")
    for node in model.graph.node:
        node.name = stem + node.op_type
    result = cli("time", save(model, tmp_path / "m.onnx"), "--load-profile", profile, "--json").json
    times = {entry["name"]: entry["averageMs"] for entry in json.loads(profile.read_text())[1:]}
    (kernel,) = (kernel for kernel in result["kernels"] if kernel["nodes"] and not kernel["conversion"])
    assert (kernel["nodes"], kernel["ms"]) == ([f"{stem}Sigmoid", f"{stem}Mul"], times[kernel["name"]])
    assert result["unattributed_ms"] == pytest.approx(sum(times.values()) - result["nodes"][0]["ms"])
    layers = ("--layer-info", ENGINES / "trt8.6_diffusion.layers.json")
    assert cli("time", tmp_path / "m.onnx", "--load-profile", profile, *layers, "--json").json == result
    assert "no kernel" in cli("time", EXAMPLE, "--load-profile", profile).error
    model.graph.node[0].name, model.graph.node[1].name = "Conv_12", "Clip_16"
    old = opscope.time_model(model, load_profile=ENGINES / "trt8.2_mobilenet_qat.profile.json")
    assert [kernel.nodes for kernel in old.kernels if kernel.nodes] == [["Conv_12", "Clip_16"]]


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_fused_kernels_of_minilm(name):
    result = opscope.time_model(minilm(name), **QUICK)
    norms = [kernel.nodes for kernel in result.kernels if "LayerNormalization" in kernel.op]
    assert (result.unattributed_ms, len(norms)) == (0, 13)
    assert all(
        len(nodes) >= 9 and len({n.rpartition("/")[0] for n in nodes if "LayerNorm" in n}) == 1
        for nodes in norms
    )


def test_modules_are_a_tree_with_the_whole_model_at_its_root():
    result = opscope.time_model(EXAMPLE, runs=2)
    assert result.modules.ms == pytest.approx(result.total_ms - result.unattributed_ms)
    assert "encoder/layer.0-3" in [module.name for module in result.modules.children]
