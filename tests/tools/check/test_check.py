"""`opscope check`, beside onnx's checker and TensorRT's parser."""

import json

import numpy as np
import onnx
import pytest
from support import (
    EXAMPLE,
    PUBLIC,
    named,
    needs_corpus,
    needs_tensorrt,
    operator_cases,
    parse,
    save,
    with_weights,
)

import opscope
from opscope.tools.check import rejections

BRANCH = (
    "If<then_branch = t () => (float[2] r) {{ {} }}, else_branch = e () => (float[2] s) {{ s = Neg(x) }}>(c)"
)


def model(body, inputs="float[2] x", outputs="float[2] y", **options):
    return named(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", **options))


def found(checked, kind=None, **options):
    findings = opscope.check(checked, **options).findings
    return (
        [(f.severity, f.kind, f.node) for f in findings]
        if kind is None
        else [f.node for f in findings if f.kind == kind]
    )


def test_a_sound_model(cli):
    assert cli("check", EXAMPLE, "--json").json["findings"] == []
    assert "no findings" in cli("check", EXAMPLE).out


@pytest.mark.parametrize(
    ("faulty", "kind", "node"),
    [
        (model("y = Neg(a) a = Relu(x)"), "unsorted", "y"),
        (model("a = Add(x, y) y = Neg(a)"), "cycle", "y"),
        (model("y = Add(x, nowhere)"), "undefined", "y"),
        (model("y = Relu(x, x)"), "invalid", "y"),
        (model("y = Relu<alpha=1.0>(x)"), "invalid", "y"),
        (model("y = Nonesuch(x)"), "invalid", "y"),
        (model("y = Gelu(x)", opset=17), "invalid", "y"),
        (model("y = other.Thing(x)"), "invalid", "y"),
        (model("y = Add(x, i)", "float[2] x, int64[2] i"), "invalid", "y"),
        (model("y = Sqrt(x)", "int64[2] x", "int64[2] y"), "invalid", "y"),
        (model("y = Add(x, z)", "float[2] x, float[3] z"), "shape_conflict", "y"),
        (model("y = Neg(x)", outputs="float[3] y"), "shape_conflict", "y"),
        (
            model(
                f"a = Relu(x) b = {BRANCH.format('a = Exp(x) r = Neg(a)')} y = Add(a, b)",
                "float[2] x, bool c",
            ),
            "shadowed_name",
            "Exp#3",
        ),
    ],
)
def test_errors_that_onnx_finds_too(faulty, kind, node):
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
        onnx.checker.check_model(faulty, full_check=True)
    assert ("error", kind, node) in found(faulty)


def test_all_findings_come_at_once_each_with_a_remedy(cli, tmp_path):
    faulty = model(
        "a = Mul(x, broken) b = Add(a, huge) y = Relu<alpha=1.0>(b) dead = Neg(x)",
        "float[2] x, float[1] idle",
    )
    with_weights(faulty, broken=np.float32([1, np.nan]), huge=np.float32([np.inf, 0]), spare=np.ones(2))
    faulty.graph.node[1].name = "a"
    outcome = cli("check", save(faulty, tmp_path / "m.onnx"), "--json")
    findings = json.loads(outcome.out)["findings"]
    assert outcome.status == 1
    assert [(f["severity"], f["kind"], f["node"]) for f in findings] == [
        ("error", "duplicate_name", "Add#1"),
        ("error", "invalid", "y"),
        ("error", "non_finite", "Mul#0"),
        ("warning", "dead_node", "dead"),
        ("warning", "unused_weight", None),
        ("warning", "unused_input", None),
        ("warning", "non_finite", "Add#1"),
    ]
    assert all(f["remedy"] and f["message"] for f in findings)


def test_warnings_alone_exit_with_0(cli, tmp_path):
    assert cli("check", save(model("y = Neg(x) dead = Neg(x)"), tmp_path / "m.onnx")).status == 0


def test_missing_data(tmp_path):
    onnx.save(onnx.load(EXAMPLE), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    assert found(tmp_path / "m.onnx")[0] == ("error", "missing_data", "/embeddings/Gather_1")


def test_onnxs_own_operator_cases_have_no_errors():
    cases = [case for case in operator_cases() if "_expanded" not in case.name]
    wrong = {
        case.name: f
        for case in cases
        for f in opscope.check(case.model, run=False).findings
        if f.severity == "error"
    }
    assert (wrong, len(cases) > 1000) == ({}, True)


@needs_tensorrt
def test_every_rejected_node_is_listed_and_not_only_the_first(cli, tmp_path):
    body = """a = Relu(x) n = NonZero(a) c = Cast<to=1>(n) y = Neg(c) det = Det(m) e = Exp(det)
        s = Constant<value=float{0.1}>() z = Constant<value=uint8{7}>() q = QuantizeLinear(e, s, z) w = Cast<to=1>(q)
        u = local.Mine(a) v = Exp(u) t = local.Yours(v) k = Sin(t)"""
    faulty = model(body, "float[4] x, float[2,2] m", "float[1,N] y, float w, float[4] k")
    outcome = cli("check", save(faulty, tmp_path / "m.onnx"), "--target", "tensorrt", "--json")
    report = json.loads(outcome.out)
    assert outcome.status == 1
    assert [f["node"] for f in report["findings"] if f["kind"] == "rejected"] == ["n", "det", "q", "u", "t"]
    assert [f["node"] for f in report["findings"] if f["kind"] == "unchecked"] == ["v"]
    assert report["partitions"] == [["a"], ["c", "y"], ["e"], ["w"], ["v"], ["k"]]
    assert "TensorRT has no Det" in cli("check", tmp_path / "m.onnx", "--target", "tensorrt").out


@needs_tensorrt
def test_rejections_far_apart_in_branches_and_in_functions():
    chain = " ".join(f"h{i + 1} = {'local.F' if i == 60 else 'Relu'}(h{i})" for i in range(200))
    function = '<domain: "local", opset_import: ["": 20]> F (v) => (w) { m = Constant<value=float[2,2]{1,0,0,1}>() d = Det(m) w = Mul(v, d) }'
    branch = BRANCH.format("p = NonZero(h200) f = Cast<to=1>(p) g = ReduceSum<keepdims=0>(f) r = Add(g, x)")
    faulty = model(f"h0 = Neg(x) {chain} y = {branch}", "float[2] x, bool c", functions=function)
    result = opscope.check(faulty, target="tensorrt")
    assert [(f.node, f.graph) for f in result.findings] == [("d", "function F"), ("p", "y/then_branch")]
    assert [len(run) for run in result.partitions] == [61, 139]


@needs_tensorrt
def test_a_model_that_parses_is_one_partition():
    result = opscope.check(EXAMPLE, target="tensorrt")
    assert (result.ok, result.findings, len(result.partitions)) == (True, [], 1)


@needs_tensorrt
@needs_corpus
def test_unbounded_sizes_are_for_tensorrt_only():
    path = PUBLIC / "trt_unbounded_dds.onnx"
    assert (found(path, "unbounded_size"), found(path, "unbounded_size", target="tensorrt")) == (
        [],
        ["Range"],
    )


def test_without_tensorrt_the_message_says_what_to_install(cli, monkeypatch):
    from opscope.formats.tensorrt import bindings

    monkeypatch.setattr(bindings, "installed", lambda: None)
    assert "pip install tensorrt-rtx" in cli("check", EXAMPLE, "--target", "tensorrt").error


@needs_tensorrt
def test_no_error_is_about_an_input_that_only_our_own_cut_has(monkeypatch):
    monkeypatch.setattr(rejections, "_CONTEXT_NODES", 10)
    chain = " ".join(f"h{i + 1} = Neg(h{i})" for i in range(80))
    body = f"""d = Det(m) h0 = Cast<to=1>(count) {chain} total = ReduceSum<keepdims=0>(h80) n = Cast<to=7>(total)
        zero = Constant<value=int64{{0}}>() one = Constant<value=int64{{1}}>() y = Range(zero, n, one)"""
    faulty = model(body, "int64[1] count, float[2,2] m", "int64[N] y, float d")
    assert found(faulty, "rejected", target="tensorrt", run=False) == ["d"]
