"""A verdict's culprits, its runs with and without the optimizer, and the command that reproduces it."""

import json
import shlex

import numpy as np
import onnx
import pytest
from blaming import first_culprit, model
from support import FAULT_FILES, l2_error, minilm, needs_corpus, plain_run, save

import opscope

RANDOM = np.random.default_rng(0)


@needs_corpus
@pytest.mark.parametrize(
    ("case", "node", "kind"),
    [
        ("detector", "q_QuantizeLinear", "coarse"),
        ("batch_frozen", "f_Reshape", "shape"),
        ("mask_dropped", "p_Softmax", "missing"),
        ("cache_branch", "t_MatMul", "weight"),
        ("dropout", "d_Dropout", "training"),
    ],
)
def test_the_known_false_matches(case, node, kind, cli, monkeypatch):
    monkeypatch.chdir(FAULT_FILES)
    words = json.loads((FAULT_FILES / "cases.json").read_text())[case]["command"].split()[1:]
    outcome = cli(*words, "--json")
    report = json.loads(outcome.out)
    culprit = report["culprits"][0]
    assert (outcome.status, culprit["nodes"][0], culprit["reasons"][0]["kind"]) == (1, node, kind)
    assert culprit["reference_nodes"]
    assert float(report["error"]) > report["tolerance"]
    assert not all(row["match"] for row in report["outputs"])
    assert cli("blame", words[1], words[1]).status == 0


def with_dropout(is_training):
    body = (
        f"a = Exp(x) on = Constant<value=bool{{{int(is_training)}}}>() d = Dropout(a, rate, on) y = Sqrt(d)"
    )
    return model("(float[N,50] x) => (float[N,50] y)", body, rate=np.float32(0.5))


@pytest.mark.parametrize("metric", ["l2", "top1", "cosine"])
def test_a_fault_that_the_optimizer_removes(metric, tmp_path):
    samples = [{"x": RANDOM.random((4, 50), np.float32)} for _ in range(9)]
    result = opscope.blame(
        with_dropout(False), with_dropout(True), inputs=samples, metric=metric, fix=tmp_path / "f.onnx"
    )
    assert (first_culprit(result), result.as_written, result.coverage.samples_as_written) == (["d"], True, 9)
    assert result.fix.match
    assert np.allclose(plain_run(tmp_path / "f.onnx", samples[0])["y"], np.exp(samples[0]["x"] / 2))


def test_noise_that_both_files_have_as_written_is_said_and_not_blamed():
    result = opscope.blame(with_dropout(True), with_dropout(True))
    assert (result.match, "As written, the reference differs" in result.notes[0]) == (True, True)


@pytest.mark.real_models
def test_a_fault_that_the_optimizer_fuses_away():
    candidate, name = onnx.load(minilm()), "/encoder/layer.2/output/LayerNorm/Sub"
    next(node for node in candidate.graph.node if node.name == name).input.reverse()
    result = opscope.blame(minilm(), candidate)
    assert (first_culprit(result), result.culprits[0].reasons[0].kind) == ([name], "operands")


def test_an_attribute_that_only_one_model_sets():
    plain, strided = (
        model("(float[1,1,4] x) => (float[1,1,A] y)", f"y = MaxPool<kernel_shape=[1]{more}>(x)")
        for more in ("", ", strides=[2]")
    )
    messages = [
        opscope.blame(*pair).culprits[0].reasons[0].message for pair in ((plain, strided), (strided, plain))
    ]
    assert messages == [
        "strides is [2], and the reference does not set it",
        "strides is not set, and the reference has [2]",
    ]


def test_a_bias_that_is_added_apart_is_no_culprit():
    weights = {"w": np.float32(RANDOM.normal(size=(8, 8))), "b": np.float32(RANDOM.normal(size=8) / 4)}
    signature = "(float[4,8] x) => (float[4,8] y)"
    reference = model(signature, "g = Gemm(x, w, b) y = Sin(g)", **weights)
    weights["w"] = weights["w"] + np.float32(RANDOM.normal(size=(8, 8)) / 10)
    candidate = model(signature, "m = MatMul(x, w) g = Add(m, b) y = Sin(g)", **weights)
    assert [culprit.nodes for culprit in opscope.blame(reference, candidate).culprits] == [["m", "g"]]


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("a = Mul(x, near) y = Neg(a)", ["--tolerance", "0.0001", "--threads", "1"]),
        ("a = Mul(x, near) y = Neg(a)", ["--atol", "0"]),
        ("a = Mul(x, near) b = Sub(a, x) c = Mul(b, large) y = Add(c, x)", []),
        ("a = Mul(x, near) b = Sub(a, x) c = Mul(b, large) y = Sub(x, c)", ["--metric", "top1"]),
    ],
)
def test_the_repro_command_shows_the_mismatch(body, flags, cli, tmp_path):
    paths = [
        save(
            model("(float[4,8] x) => (float[4,8] y)", body, near=np.float32(near), large=np.float32(2000)),
            tmp_path / f"{near}.onnx",
        )
        for near in (1, 1.001)
    ]
    report = json.loads(cli("blame", *paths, *flags, "--save-repro", tmp_path / "bug", "--json").out)
    assert cli(*shlex.split(report["repro_command"])[1:]).status == 1
    assert ("--threads" in flags) == ("--threads 1" in report["repro_command"])


def test_the_repro_of_one_float16_model_and_of_a_failure(cli, tmp_path):
    overflowing = save(
        model("(float16[4] x) => (float16[4] y)", "s = Mul(x, x) y = Sqrt(s)"), tmp_path / "half.onnx"
    )
    signature = "(float[N,2] x) => (float[N,2] y)"
    pair = [
        save(model(signature, "y = Reshape(x, c)", c=np.int64([size, 2])), tmp_path / f"{size}.onnx")
        for size in (-1, 1)
    ]
    for words in ([overflowing, "--val-range", "[300,400]"], pair):
        report = json.loads(cli("blame", *words, "--save-repro", tmp_path / "bug", "--force", "--json").out)
        assert cli(*shlex.split(report["repro_command"])[1:]).status == 1


def test_a_repair_is_judged_on_every_sample(tmp_path):
    """The second fault shows only in a sample that the search does not use."""
    signature = "(float[4] x) => (float[4] y)"
    reference = model(signature, "a = Relu(x) b = Min(x, top) y = Add(a, b)", top=np.float32(100))
    candidate = model(signature, "a = Abs(x) b = Min(x, top) y = Add(a, b)", top=np.float32(90))
    samples = [{"x": np.full(4, number, np.float32)} for number in (-1, -2, -3, -4, 200)]
    fix = opscope.blame(reference, candidate, inputs=iter(samples), fix=tmp_path / "fixed.onnx").fix
    errors = [
        l2_error(*(plain_run(one, sample)["y"] for one in (reference, tmp_path / "fixed.onnx")))
        for sample in samples
    ]
    assert (fix.match, fix.error) == (max(errors) <= 0.01, pytest.approx(max(errors), rel=1e-4))


def test_what_only_the_reference_has_is_named():
    both = model("(float[4] x, float[4] w) => (float[4] y, float[4] z)", "y = Relu(x) z = Add(x, w)")
    assert "0.01, leaving out z" in str(
        opscope.blame(both, model("(float[4] x) => (float[4] y)", "y = Relu(x)"))
    )
    without = model("(float[4] x) => (float[4] y, float[4] z)", "y = Relu(x) z = Identity(x)")
    assert "which has no such input" in " ".join(opscope.blame(both, without).notes)
