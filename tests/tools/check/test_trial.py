"""What check learns from loading, running and building a model."""

import json
import shlex

import numpy as np
import onnx
import pytest
from mutants import refusal
from support import (
    CORPUS,
    EXAMPLE,
    FAULT_FILES,
    from_hub,
    named,
    needs_corpus,
    needs_tensorrt,
    parse,
    plain_run,
    save,
    with_weights,
)

import opscope
from opscope.tools.check import building
from opscope.tools.check.trial import parent


def model(body, inputs="float[2,4] x", outputs="float[] y", **shapes):
    weights = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    result = with_weights(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}"), **weights)
    return onnx.shape_inference.infer_shapes(result) if "[]" in outputs else result


def found(checked, **options):
    return [(f.severity, f.kind, f.node) for f in opscope.check(checked, **options).findings]


@needs_corpus
@pytest.mark.parametrize(
    ("name", "severity", "op"),
    [
        ("conv_channels", "error", "Conv"),
        ("dq_axis", "error", "DequantizeLinear"),
        ("reshape_count", "error", "Reshape"),
        ("split_uneven", "error", "Split"),
        ("future_ir", "warning", None),
        ("symbol_reused", "warning", "Resize"),
    ],
)
def test_the_corpus_faults(cli, name, severity, op):
    outcome = cli("check", FAULT_FILES / f"{name}.onnx", "--json")
    first = json.loads(outcome.out)["findings"][0]
    assert (outcome.status, first["severity"], first["op"]) == (int(severity == "error"), severity, op)


@needs_corpus
def test_functions_that_no_runtime_could_expand_are_not_given_to_one():
    assert opscope.check(FAULT_FILES / "recursive_functions.onnx").findings[0].kind == "recursion"


@pytest.mark.parametrize(
    ("faulty", "shape"),
    [
        (model("a = Neg(x) bad = Gemm(a, w, b) y = Neg(bad)", w=(4, 3), b=5), (2, 4)),
        (model("bad = PRelu(x, slope) y = Neg(bad)", slope=3), (2, 4)),
        (model("i = Constant<value=int64{4}>() bad = Gather<axis=1>(x, i) y = Neg(bad)"), (2, 4)),
        (
            model("bad = Conv<kernel_shape=[2,2]>(x, w) y = Neg(bad)", "float[N,1,H,W] x", w=(1, 1, 3, 3)),
            (1, 1, 8, 8),
        ),
    ],
    ids=["Gemm bias", "PRelu slope", "index", "kernel_shape"],
)
def test_what_onnx_runtime_cannot_run_is_an_error_at_its_node(faulty, shape):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        plain_run(faulty, {"x": np.ones(shape, np.float32)})
    assert [node for severity, _, node in found(faulty) if severity == "error"] == ["bad"]


@pytest.mark.parametrize(("op", "rows"), [("LSTM", 8), ("GRU", 6), ("RNN", 2)])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_recurrent_weights_must_fit_whichever_runtime_is_installed(op, rows, direction, count):
    body = f'bad = {op}<hidden_size=2, direction="{direction}">(x, w, r, b) y = Neg(bad)'
    shapes = {"w": (count, rows, 4), "r": (count, rows, 2), "b": (count, 2 * rows)}
    healthy = model(body, "float[T,N,4] x", **shapes)
    plain_run(healthy, {"x": np.ones((3, 1, 4), np.float32)})
    assert found(healthy, run=False) == []
    for name, shape in shapes.items():
        faulty = model(body, "float[T,N,4] x", **shapes | {name: (*shape[:-1], shape[-1] + 1)})
        (finding,) = opscope.check(faulty, run=False).findings
        assert (finding.severity, finding.node) == ("error", "bad")
        assert f"its {name.upper()} is" in finding.message


@pytest.mark.parametrize("value", ["float{nan}", "float[4]{1, nan, 1, 1}"])
def test_nan_in_a_constant_node(value):
    assert found(model(f"c = Constant<value={value}>() y = Mul(x, c)")) == [("error", "non_finite", "y")]


def test_the_report_says_what_was_tried_and_a_flag_leaves_it_out(cli, tmp_path):
    report = cli("check", EXAMPLE, "--json").json
    assert report["tried"][:2] == ["onnx's full check passes", "ONNX Runtime loads it"]
    assert len({text for text in report["tried"] if text.startswith("it runs with batch")}) == 2
    path = save(model("y = PRelu(x, slope)", slope=(3, 2, 4), outputs="float[2,4] y"), tmp_path / "m.onnx")
    assert "not loaded and run" in cli("check", EXAMPLE, "--no-run").out
    assert cli("check", path, "--no-run", "--json").out.count('"tried": []') == 1


def test_strict_lets_warnings_fail(cli, tmp_path):
    path = save(model("y = Neg(x) dead = Neg(x)"), tmp_path / "m.onnx")
    assert (cli("check", path).status, cli("check", path, "--strict").status) == (0, 1)
    assert cli("check", EXAMPLE, "--strict").status == 0


def test_a_generated_input_may_rightly_be_refused_and_the_users_may_not():
    picky = model("s = Constant<value=int64[2]{-1, 37}>() y = Reshape(x, s)", "float[n] x", "float[m,37] y")
    assert found(picky) == [("warning", "refused_input", "y")]
    assert found(picky, input_shapes={"x": [74]}) == []
    assert found(picky, inputs={"x": np.ones(74, np.float32)}) == []
    assert found(picky, inputs={"x": np.ones(5, np.float32)}) == [("error", "run_failure", "y")]


def test_a_batch_that_is_baked_in_is_found_at_the_second_size():
    frozen = model("s = Constant<value=int64[2]{1, 4}>() y = Reshape(x, s)", "float[N,2,2] x", "float[1,4] y")
    assert found(frozen) == [("warning", "refused_size", "y")]


@pytest.mark.parametrize(
    "elsewhere",
    [
        model("y = local.Mine(x)", outputs="float[2,4] y"),
        model("y = Erf(x)", "bfloat16[2] x", "bfloat16[2] y"),
    ],
    ids=["custom operator", "no kernel"],
)
def test_what_only_this_runtime_lacks_is_a_warning(elsewhere):
    assert found(elsewhere) == [("warning", "unsupported", "y")]


def test_a_model_that_runs_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(parent, "_BASE_SECONDS", 5)
    endless = """yes = Constant<value=bool{1}>()
        y = Loop<body = b (int64 i, bool go, float[2,4] h) => (bool on, float[2,4] n) { on = Identity(go) n = Neg(h) }>("", yes, x)"""
    (finding,) = opscope.check(model(endless, outputs="float[2,4] y")).findings
    assert (finding.kind, "was stopped after 5 seconds" in finding.message) == ("unchecked", True)


def test_a_model_that_takes_all_memory_is_stopped():
    body = "s = Constant<value=int64[3]{40000, 40000, 8}>() big = Expand(x, s) y = ReduceSum<keepdims=0>(big)"
    (finding,) = opscope.check(model(body, "float[1] x", "float y")).findings
    assert (finding.kind, "more memory" in finding.message) == ("unchecked", True)


BRANCH = "If<then_branch = t () => (float[2,4] r) { a = Exp(x) r = Neg(a) }, else_branch = e () => (float[2,4] s) { s = Neg(x) }>(c)"


@pytest.mark.parametrize(
    "faulty",
    [
        named(parse("g (float[2] x) => (float[2] y) { y = Neg(a) a = Relu(x) dead = Neg(x) }")),
        named(parse("g (float[2] x) => (float[2] y) { a = Relu(x) a = Neg(a) y = Neg(a) }")),
        model(f"a = Relu(x) b = {BRANCH} y = Add(a, b)", "float[2,4] x, bool c", "float[2,4] y"),
        model("y = Neg(x)", "float[2] x, float[2] idle", "float[2] y"),
        model("y = Neg(x)", outputs="float[2,4] y", spare=3),
        model("y = Neg(x)", outputs="float[3,4] y"),
        model("y = Concat<axis=0>(x, x)", "float[n] x", "float[n] y"),
        named(parse("g (float[N,4] x) => (float[N,4] y) <float[1,4] a> { a = Relu(x) y = Neg(a) }")),
        parse("g (float[2] x) => (float[] y) { y = Neg(x) }"),
        model("s = Constant<value=int64[2]{1, 4}>() y = Reshape(x, s)", "float[N,2,2] x", "float[N,4] y"),
    ],
    ids=["order", "twice", "shadow", "input", "weight", "output", "symbol", "stale", "no shape", "batch"],
)
def test_the_printed_command_carries_out_the_remedy(cli, tmp_path, monkeypatch, faulty):
    monkeypatch.chdir(tmp_path)
    save(faulty, tmp_path / "my model.onnx")
    lines = [line.strip() for line in cli("check", "my model.onnx").out.splitlines()]
    (command,) = {line for line in lines if line.startswith("$ opscope edit")}
    assert cli(*shlex.split(command)[2:]).status == 0
    onnx.checker.check_model("my model_edited.onnx", full_check=True)
    assert found("my model_edited.onnx") == []


@needs_corpus
@pytest.mark.parametrize("part", range(4))
def test_no_errors_in_the_corpus_models_that_work(part):
    paths = sorted(CORPUS.glob("onnx-*/*.onnx"))[part::4]
    with_errors = [path for path in paths if not opscope.check(path).ok]
    assert len(with_errors) < len(paths) / 4
    assert [path.name for path in with_errors if not refusal(onnx.load(path).SerializeToString())] == []


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("repository", "file"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ],
    ids=["int8 MiniLM", "Kokoro", "Piper"],
)
def test_no_errors_in_real_models(repository, file):
    result = opscope.check(from_hub(repository, file))
    assert result.ok and result.tried[-1].startswith("it runs with"), result


@needs_tensorrt
def test_build(cli):
    assert cli("check", EXAMPLE, "--target", "tensorrt", "--build", "--json").json["tried"][-1] == (
        "TensorRT builds it"
    )
    assert "go with --target" in cli("check", EXAMPLE, "--build").error


@needs_tensorrt
def test_a_failure_to_build_is_narrowed_down_to_its_node(monkeypatch):
    def build_plan(parsed, options, progress):
        if any("layer.2/attention/Softmax" in layer.name for layer in parsed.network):
            raise opscope.OpscopeError("no tactic")

    monkeypatch.setattr(building, "build_plan", build_plan)
    assert found(EXAMPLE, target="tensorrt", build=True, run=False) == [
        ("error", "build_failure", "/encoder/layer.2/attention/Softmax")
    ]


def test_a_trial_of_a_mended_copy_says_so():
    twice = named(parse("g (float[2] x) => (float[2] y) { a = Relu(x) a = Neg(a) y = Neg(a) }"))
    assert opscope.check(twice).tried[0].startswith("once mended")


def nested_gemm(place, width, bias):
    """A Gemm with a weight of 4 rows, in a function or in the branch that a true flag does not take."""
    gemm = "h = Concat<axis=1>(x, x) bad = Gemm(h, w, b)"
    body, functions = "y = local.F(x, w, b)", ""
    if place == "function":
        functions = f'<domain: "local", opset_import: ["": 20]> F (x, w, b) => (bad) {{ {gemm} }}'
    else:
        body = f"""y = If<then_branch = t () => (float[N,?] a) {{ a = Relu(x) }},
                        else_branch = e () => (float[N,?] bad) {{ {gemm} }}>(c)"""
    inputs = f"float[N,{width}] x" + ", bool c" * (place == "branch")
    parsed = parse(f"g ({inputs}) => (float[N,?] y) {{ {body} }}", 20, functions)
    return with_weights(parsed, w=np.ones((4, 3), np.float32), b=np.ones(bias, np.float32))


@pytest.mark.parametrize("place", ["function", "branch"])
def test_a_nested_node_that_can_never_run_is_an_error(place):
    assert found(nested_gemm(place, 2, bias=3)) == []
    assert [entry[:2] for entry in found(nested_gemm(place, 2, bias=5))] == [("error", "run_failure")]


@pytest.mark.parametrize("place", ["function", "branch"])
def test_a_nested_node_that_runs_at_another_size_is_no_error(place):
    healthy = nested_gemm(place, "K", bias=3)
    flag = {"c": np.array(False)} if place == "branch" else {}
    plain_run(healthy, {"x": np.ones((1, 2), np.float32), **flag})
    assert [entry[:2] for entry in found(healthy)] == [("warning", "refused_input")]


def test_nan_that_no_weight_holds():
    filled = model("s = Shape(x) c = ConstantOfShape<value=float[1]{nan}>(s) y = Add(x, c)")
    assert found(filled) == [("warning", "non_finite", "y")]
    assert found(model("y = LeakyRelu<alpha=nan>(x)")) == [("error", "non_finite", "y")]
