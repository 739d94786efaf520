"""`opscope run`: any tensor's values, the origin of NaN, and the node that fails."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from support import (
    EXAMPLE,
    TRICKY,
    each_corpus_model,
    needs_corpus,
    parse,
    plain_run,
    recorded,
    save,
    tricky_cases,
)

import opscope


@pytest.fixture
def run(cli, tmp_path):
    """Runs a graph in ONNX's text syntax on JSON inputs."""

    def run_text(graph, inputs, *words):
        (tmp_path / "inputs.json").write_text(json.dumps(inputs))
        return cli(
            "run", save(parse(graph), tmp_path / "m.onnx"), "--load-inputs", tmp_path / "inputs.json", *words
        )

    return run_text


CANNOT_RUN = {
    "diag_attention_loopa24": "generated input 'c_lifted_tensor_0'",  # constants that were exported as inputs
    "diag_attention_loopmha": "generated input 'c_lifted_tensor_0'",
    "trt_attention_head": "generated input 'input'",  # its batch axes do not broadcast
    "migx_int4_const_identity_block_sz_2_qdq_test": "failed at QuantizeLinear",  # fails on any input
}


@each_corpus_model
def test_every_model_that_onnx_runtime_loads_runs_with_no_arguments(path, cli):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(path, options)
    except Exception:
        if path.stem != "duplicate_node_names":
            assert "rejects the model" in cli("run", path).error
            return
    if path.stem in CANNOT_RUN:
        assert CANNOT_RUN[path.stem] in cli("run", path).error
        return
    report = cli("run", path, "--json").json
    assert report["generated"]
    assert [tensor["name"] for tensor in report["tensors"]] == [
        info.name for info in onnx.load(path).graph.output
    ]


@needs_corpus
@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
@pytest.mark.parametrize("name", tricky_cases())
def test_recorded_values(name, backend, cli, tmp_path):
    case = tricky_cases()[name]
    (tmp_path / "in.json").write_text(json.dumps(case["sample_inputs"]))
    words = [
        "--load-inputs",
        tmp_path / "in.json",
        "--backend",
        backend,
        "--save-outputs",
        tmp_path / "out.npz",
    ]
    outcome = cli("run", TRICKY / name, "--outputs", case["extract_tensor"], *words)
    if (
        backend == "reference"
        and name in ("contrib_no_value_info.onnx", "empty_optional_io.onnx")
        and outcome.status
    ):
        assert any(words in outcome.error for words in ("reference evaluator", "at LSTM", "back end itself"))
        return
    assert outcome.status == 0, outcome.err
    found = np.load(tmp_path / "out.npz")[case["extract_tensor"]]
    np.testing.assert_allclose(found, recorded(case["sample_extract_value"]).astype(float), atol=1e-4)


def test_statistics_of_inner_tensors(cli, tmp_path):
    report = cli(
        "run", EXAMPLE, "--outputs", "*layer.1*", "--save-inputs", tmp_path / "in.npz", "--json"
    ).json
    names = [tensor["name"] for tensor in report["tensors"]]
    assert len(names) == 30 and not any("Constant" in name or "weight" in name for name in names)
    expected = plain_run(EXAMPLE, np.load(tmp_path / "in.npz"), names)
    for tensor in report["tensors"]:
        array = expected[tensor["name"]]
        assert (tensor["dtype"], tensor["shape"], tensor["nan"], tensor["inf"]) == (
            "float32",
            list(array.shape),
            0,
            0,
        )
        assert [tensor[key] for key in ("min", "max", "mean")] == pytest.approx(
            [array.min(), array.max(), array.mean()], abs=1e-5
        )


@needs_corpus
def test_the_float16_overflow_is_the_pow(cli):
    report = cli("run", TRICKY / "fp16_overflow_norm.onnx", "--outputs", "*", "--json").json
    assert (report["first_non_finite"]["op"], report["first_nan"]) == ("Pow", None)


def test_a_masks_infinity_is_not_blamed_for_a_nan_from_elsewhere(run):
    graph = """g (float[2] x, bool[2] keep) => (float[2] y) <float zero = {0}, float low = {-inf}> {
        [mask] m = Where (keep, zero, low)  [log] l = Log (x)  [add] s = Add (l, m)  [softmax] y = Softmax (s) }"""
    report = run(graph, {"x": [-1, 1], "keep": [True, False]}, "--json").json
    assert report["first_non_finite"]["node"] == report["first_nan"]["node"] == "log"
    assert report["first_nan"]["inputs"][0]["min"] == -1
    masked = run(graph, {"x": [1, 1], "keep": [False, False]}, "--json").json
    assert (masked["first_non_finite"]["inherited_from"], masked["first_nan"]["node"]) == ("low", "softmax")


def test_an_overflow_and_the_nan_that_follows(run):
    outcome = run(
        "g (float[1] x) => (float[1] y) { [exp] e = Exp (x)  [sub] d = Sub (e, e)  y = Abs (d) }",
        [{"x": [1]}, {"x": [99]}],
    )
    assert "First inf in sample 1  at Exp exp" in outcome.out
    assert "First NaN in sample 1  at Sub sub" in outcome.out


def test_a_nan_in_an_input(run):
    origin = run("g (float[1] x) => (float[1] y) { [neg] y = Neg (x) }", {"x": ["nan"]}, "--json").json[
        "first_nan"
    ]
    assert (origin["node"], origin["inherited_from"]) == ("neg", "x")


LOOP = """g (float[2] x, int64 n) => (float[2] y) <bool yes = {1}, float one = {1}> {
    [loop] y = Loop (n, yes, x) <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] next) {
        d = Identity (c)  [pick] p = Gather (x, i)  [root] r = Sqrt (h)  next = Sub (r, p) }> }"""


def test_a_nan_inside_a_loop(run):
    origin = run(LOOP, {"x": [9, 1], "n": 2}, "--json").json["first_nan"]
    assert (origin["node"], origin["graph"], origin["inputs"][0]["values"]) == ("root", "loop/body", [-6, -8])


def test_a_failure_inside_a_loop(run):
    assert (
        "failed at Gather 'pick' in 'loop/body', given 'x' float32[2], 'i' int64[] = 2"
        in run(LOOP, {"x": [0, 0], "n": 3}).error
    )


def test_tensors_of_a_scan_and_of_a_branch_not_taken(run):
    graph = """g (float[3] x, bool c) => (float total, float y) <float zero = {0}> {
        total = Scan (zero, x) <num_scan_inputs = 1, scan_input_directions = [1], body = b (float s, float e) => (float sum) { sum = Add (s, e) }>
        y = If (c) <then_branch = t () => (float p) { p = Neg (total) }, else_branch = e () => (float q) { q = Abs (total) }> }"""
    tensors = run(graph, {"x": [1, 2, 4], "c": True}, "--outputs", "sum", "p", "q", "--json").json["tensors"]
    assert [(tensor["runs"], tensor["values"]) for tensor in tensors] == [
        (3, [4, 6, 7]),
        (1, [-7]),
        (0, None),
    ]


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_a_failure_names_the_node_and_its_shapes(backend, run):
    graph = "g (float[N] a, float[N] b) => (float[N] y) { h = Neg (a)  [join] s = Add (h, b)  y = Abs (s) }"
    message = run(graph, {"a": [1, 2], "b": [1, 2, 3]}, "--backend", backend).error
    assert "failed at Add 'join', given 'h' float32[2], 'b' float32[3]" in message
    assert "N is 2 in 'a' but 3 in 'b'" in message
    assert ".cc" not in message and ".h:" not in message and "onnxruntime::" not in message
    assert run(graph, {"a": [1, 2], "b": [1, 2, 3]}, "--outputs", "h").status == 0


def test_a_failure_deep_in_a_model(cli):
    message = cli("run", EXAMPLE, "--input-shapes", "input_ids:1x100").error
    assert "failed at Gather '/embeddings/Gather_2'" in message
    assert "generated input 'input_ids' int64[1, 100]" in message and "attention_mask" not in message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--providers", "cuda", "cpu"], "provider 'cuda' is not available"),
        (["--providers", "TensorrtExecutionProvider"], "onnxruntime-gpu"),
        (["--backend", "reference", "--threads", "2"], "for ONNX Runtime only"),
        (["--custom-ops", "absent.so"], "cannot load custom operators"),
        (["--val-range", "[2,1]"], "cannot read the range"),
        (["--val-range", "input_id:[0,1]"], "Did you mean"),
        (["--save-outputs", EXAMPLE, "--force"], "never overwritten"),
        (["--load-inputs", "a.npz", "--input-shapes", "x:1"], "do not go with"),
    ],
)
def test_bad_usage(words, message, cli):
    if "cuda" in str(words).lower() or "Tensorrt" in str(words):
        assert "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), "needs the CPU build"
    assert message in cli("run", EXAMPLE, *words).error


def test_settings_that_are_honoured(cli):
    plain = cli("run", EXAMPLE, "--json").json["tensors"][0]["values"]
    for words in (
        ["--providers", "CPU", "--optimization", "disable", "--threads", "1"],
        ["--backend", "reference"],
    ):
        assert cli("run", EXAMPLE, *words, "--json").json["tensors"][0]["values"] == pytest.approx(
            plain, abs=1e-4
        )


def test_a_model_in_the_hugging_face_cache_runs(cli, tmp_path):
    (tmp_path / "blobs").mkdir()
    onnx.save(
        onnx.load(EXAMPLE),
        tmp_path / "blobs" / "1a",
        "protobuf",
        save_as_external_data=True,
        location="m.onnx_data",
    )
    (tmp_path / "blobs" / "m.onnx_data").rename(tmp_path / "blobs" / "2b")
    folder = tmp_path / "snapshots" / "main"
    folder.mkdir(parents=True)
    (folder / "m.onnx").symlink_to("../../blobs/1a")
    (folder / "m.onnx_data").symlink_to("../../blobs/2b")
    assert (
        cli("run", folder / "m.onnx", "--json").json["tensors"]
        == cli("run", EXAMPLE, "--json").json["tensors"]
    )


def origins(outcome):
    found = (outcome.json["first_non_finite"], outcome.json["first_nan"])
    return [origin and (origin["kind"], origin["node"], origin["iteration"]) for origin in found]


def test_only_the_chain_counts_inside_a_branch(run):
    branch = "() => (float[1] m, float[1] p) { [log] m = Log (x)  [root] p = Sqrt (x) }"
    graph = f"g (float[1] x, bool c) => (float[1] o, float[1] y) {{ o, y = If (c) <then_branch = a {branch}, else_branch = b {branch}> }}"
    assert (
        origins(run(graph, {"x": [-1], "c": True}, "--outputs", "y", "--json")) == [("nan", "root", None)] * 2
    )


def test_a_chain_that_runs_round_a_loop(run):
    graph = """g (float x) => (float a, float b) <int64 n = {5}, bool yes = {1}> {
        a, b = Loop (n, yes, x, x) <body = b (int64 i, bool c, float u, float v) => (bool d, float square, float sine) {
            d = Identity (c)  [sin] sine = Sin (u)  [mul] square = Mul (u, u)  seen = Identity (v) }> }"""
    for tensor in ("b", "seen"):
        assert origins(run(graph, {"x": 1e10}, "--outputs", tensor, "--json")) == [
            ("inf", "mul", 1),
            ("nan", "sin", 2),
        ]


def test_a_nan_that_a_where_discards_and_an_unrelated_inf(run):
    graph = """g (float[2] x, bool[2] k) => (float[2] big, float[2] y) { [exp] big = Exp (x)
        [log] l = Log (x)  n = Neg (x)  [root] s = Sqrt (n)  y = Where (k, l, s) }"""
    assert origins(run(graph, {"x": [-1, 99], "k": [False, False]}, "--json")) == [
        ("inf", "exp", None),
        ("nan", "root", None),
    ]


def test_a_nan_and_a_failure_inside_a_function(cli, tmp_path):
    functions = '<domain: "local", opset_import: ["": 20]> F (a, b) => (r) { s = Add (a, b)  n = Neg (s)  [root] r = Sqrt (n) }'
    path = save(
        parse("g (float[N] x, float[M] w) => (float[N] y) { y = local.F (x, w) }", functions=functions),
        tmp_path / "m.onnx",
    )
    assert "First NaN  at Sqrt root in function F" in cli("run", path).out
    message = cli("run", path, "--input-shapes", "x:2,w:3", "--save-inputs", tmp_path / "in.npz").error
    assert "failed at Add" in message and "in 'function F'" in message
    assert np.load(tmp_path / "in.npz")["w"].shape == (3,)


def test_a_glob_reaches_into_nested_graphs(run):
    names = [
        tensor["name"]
        for tensor in run(LOOP, {"x": [9, 9], "n": 1}, "--outputs", "*", "--json").json["tensors"]
    ]
    assert {"y", "next"} <= set(names)


def test_all_tensors_of_a_run_feed_a_part(cli, tmp_path):
    whole = cli("run", EXAMPLE, "--outputs", "*", "--save-outputs", tmp_path / "all.npz", "--json").json
    cli("extract", EXAMPLE, "--module", "classifier", "-o", tmp_path / "part.onnx")
    outcome = cli("run", tmp_path / "part.onnx", "--load-inputs", tmp_path / "all.npz", "--json")
    assert (
        outcome.json["tensors"][0]["values"] == pytest.approx(whole["tensors"][-1]["values"])
        and "ignored" in outcome.err
    )


def test_the_function_gives_the_commands_report(cli, tmp_path):
    report = opscope.run(EXAMPLE, outputs="*Softmax*", seed=3, save_inputs=tmp_path / "in.npz")
    assert report.to_dict() == cli("run", EXAMPLE, "--outputs", "*Softmax*", "--seed", 3, "--json").json
    with np.load(tmp_path / "in.npz") as sample:
        (logits,) = opscope.run(EXAMPLE, inputs=dict(sample)).tensors
        assert logits.max == pytest.approx(plain_run(EXAMPLE, sample)["logits"].max())
    with pytest.raises(opscope.OpscopeError, match="force=True"):
        opscope.run(EXAMPLE, save_inputs=tmp_path / "in.npz")
