"""The verdict, the figures, and the ways to run the two sides. ONNX Runtime alone is the oracle."""

import json
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conversions import copied, dynamic_int8, float16, four_bit
from make_tiny_transformer import make_faulty_twin, make_model
from onnx.reference import ReferenceEvaluator
from support import (
    EXAMPLE,
    FAULTY,
    TRICKY,
    each_corpus_model,
    l2_error,
    minilm,
    named,
    needs_corpus,
    parse,
    plain_run,
    save,
    scrambled,
    with_weights,
)

import opscope
from opscope.cli import status

RANDOM = np.random.default_rng(0)
TOKENS = {"input_ids": RANDOM.integers(256, size=(2, 12)), "attention_mask": np.ones((2, 12), np.int64)}
VALUE, SOFTMAX = "/encoder/layer.2/attention/value/MatMul", "/encoder/layer.1/attention/Softmax"
X = {"x": np.linspace(-2, 3, 8, dtype=np.float32)}


def chain(body, signature="(float[8] x) => (float[8] y)", **options):
    return named(parse(f"g {signature} {{ {body} }}", **options))


def leaders(result):
    return [culprit.nodes[0] for culprit in result.culprits]


def test_the_example_files_are_what_the_script_makes():
    assert (onnx.load(EXAMPLE), onnx.load(FAULTY)) == (make_model(), make_faulty_twin())


def test_a_match_has_no_culprits(cli, tmp_path):
    report = cli("blame", EXAMPLE, save(scrambled(make_model()), tmp_path / "same.onnx"), "--json").json
    assert (report["schema"], report["match"], report["culprits"], report["error"]) == (1, True, [], 0)


def test_effects_and_local_errors_are_those_of_each_fault_alone():
    result = opscope.blame(EXAMPLE, FAULTY, inputs=TOKENS)
    assert set(leaders(result)) == {VALUE, SOFTMAX}
    expected, faulty = (plain_run(path, TOKENS)["logits"] for path in (EXAMPLE, FAULTY))
    (output,) = result.outputs
    assert output.error == result.error == pytest.approx(l2_error(expected, faulty), rel=1e-4)
    assert output.largest_error == pytest.approx(np.abs(expected - faulty).max(), rel=1e-4)
    cosine = np.vdot(expected, faulty) / np.linalg.norm(expected) / np.linalg.norm(faulty)
    assert output.cosine == pytest.approx(cosine, rel=1e-5)
    for culprit in result.culprits:
        alone = make_faulty_twin()
        part = "node" if culprit.nodes == [VALUE] else "initializer"
        alone.graph.ClearField(part)
        getattr(alone.graph, part).extend(getattr(make_model().graph, part))
        names = [f"{culprit.nodes[0]}_output_0", "logits"]
        pairs = zip(plain_run(EXAMPLE, TOKENS, names).values(), plain_run(alone, TOKENS, names).values())
        assert [culprit.local_error, culprit.effect] == pytest.approx(
            [l2_error(*pair) for pair in pairs], rel=1e-3
        )


def test_a_mismatch_exits_with_1_and_names_the_candidates_nodes(cli, tmp_path):
    candidate = make_faulty_twin()
    places = [at for at, node in enumerate(candidate.graph.node) if node.name in (VALUE, SOFTMAX)]
    outcome = cli("blame", EXAMPLE, save(scrambled(candidate), tmp_path / "c.onnx"), "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["match"]) == (1, False)
    assert sorted(c["nodes"] for c in report["culprits"]) == sorted([f"n{at}"] for at in places)
    assert report["culprits"][0]["effect"] > report["culprits"][1]["effect"]
    assert report["alignment"]["aligned"] == report["alignment"]["tensors"]


def test_the_ranking_is_by_effect_and_not_by_local_error():
    def model(wrong):
        loud = " ".join(f"l{i} = Mul(l{i - 1}, {'two' if wrong else 'one'})" for i in range(1, 9))
        constants = "one = Constant<value_float=1.0>() two = Constant<value_float=2.0>() tiny = Constant<value_float=1e-9>()"
        gain = f"gain = Constant<value_float={1.05 if wrong else 1.0}>()"
        return chain(
            f"{constants} {gain} l0 = Exp(x) {loud} faint = Mul(l8, tiny) quiet = Mul(x, gain) y = Add(quiet, faint)"
        )

    result = opscope.blame(model(False), model(True), inputs=X)
    assert leaders(result) == ["quiet"]
    assert (result.culprits[0].local_error, result.culprits[0].effect) == pytest.approx(
        (0.05, 0.05), rel=1e-3
    )
    assert result.other_segments == 8
    assert result.other_effect < 1e-5


def test_a_fault_that_only_one_sample_shows():
    samples = [{"x": np.full(8, 1e6, np.float32)}, X]
    result = opscope.blame(chain("a = Relu(x) y = Neg(a)"), chain("a = Abs(x) y = Neg(a)"), inputs=samples)
    assert [output.match for output in result.outputs] == [True, False]
    assert leaders(result) == ["a"]
    assert result.culprits[0].effect == pytest.approx(l2_error(X["x"].clip(0), np.abs(X["x"])), rel=1e-5)


def test_tolerances():
    models = chain("y = Identity(x)"), chain("c = Constant<value_float=0.004>() y = Add(x, c)")
    assert opscope.blame(*models, inputs=X).match
    assert not opscope.blame(*models, inputs=X, tolerance=0.001).match
    for atol, rtol in ((0.005, None), (0.003, None), (None, 0.01), (None, 0.1), (0.003, 0.01)):
        result = opscope.blame(*models, inputs=X, atol=atol, rtol=rtol)
        assert result.match == np.allclose(X["x"] + 0.004, X["x"], rtol or 0, atol or 0)
        assert leaders(result) == ([] if result.match else ["y"])


def test_nan_is_counted_and_traced():
    result = opscope.blame(chain("a = Exp(x) y = Neg(a)"), chain("a = Log(x) y = Neg(a)"), inputs=X)
    assert (result.outputs[0].nan, result.error, leaders(result)) == (3, np.inf, ["a"])
    assert opscope.blame(chain("y = Log(x)"), chain("y = Log(x)"), inputs=X).match


def test_a_wrong_shape_is_blamed_where_it_starts():
    def model(axis):
        return chain(
            f"a = Exp(x) b = ReduceMax<axes=[{axis}]>(a) c = Neg(b) y = Tanh(c)",
            "(float[2,3] x) => (float[A,B] y)",
            opset=13,
        )

    result = opscope.blame(model(0), model(1))
    assert (result.outputs[0].shape, result.outputs[0].reference_shape, leaders(result)) == (
        (2, 1),
        (1, 3),
        ["b"],
    )


def test_integer_results():
    def model(op):
        return chain(f"i = {op}(x) a = Gather(x, i) y = Exp(a)", "(float[8] x) => (float[1] y)")

    assert leaders(opscope.blame(model("ArgMax"), model("ArgMin"), inputs=X)) == ["i"]


def test_random_operators_get_the_same_values():
    def model(op):
        return chain(f"noise = RandomNormalLike(x) a = Add(x, noise) y = {op}(a)")

    healthy = opscope.blame(model("Tanh"), model("Tanh"))
    assert healthy.match
    assert healthy.self_error > 0.1
    assert "differs from its own second run" in healthy.notes[0]
    assert leaders(opscope.blame(model("Tanh"), model("Sigmoid"))) == ["y"]


def test_a_model_that_differs_from_itself_gets_no_culprit():
    model = chain(
        "p = Constant<value_float=0.5>() on = Constant<value=bool{1}>() y = Dropout(x, p, on)",
        "(float[999] x) => (float[999] y)",
    )
    result = opscope.blame(model, copied(model))
    assert result.culprits == []
    assert "differs from its own second run" in result.notes[0]


def test_error_in_masked_positions():
    signature = "(float[1,4,2] x, int64[1,4] attention_mask) => (float[1,4,2] y)"
    models = chain("y = Relu(x)", signature), chain("y = Abs(x)", signature)
    sample = {
        "x": np.float32([[[1, 2], [3, 4], [-5, -6], [-7, -8]]]),
        "attention_mask": np.array([[1, 1, 0, 0]]),
    }
    assert "`mask='attention_mask'`" in opscope.blame(*models, inputs=sample).notes[0]
    assert opscope.blame(*models, inputs=sample, mask="attention_mask").match


@needs_corpus
@pytest.mark.parametrize("words", [[], ["--simulate", "float16"], ["--backend", "reference"]])
def test_overflow_that_the_cpu_provider_hides(words, cli, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.float16([[0.125, -0.75, 0.875, 0.25]]))
    outcome = cli(
        "blame", TRICKY / "fp16_overflow_norm.onnx", "--load-inputs", tmp_path / "x.npz", "--json", *words
    )
    (culprit,) = json.loads(outcome.out)["culprits"]
    assert (culprit["nodes"], culprit["reasons"][0]["kind"]) == (["n_squared"], "overflow")


def test_a_float16_conversion_is_rounded_as_the_reference_evaluator_rounds():
    model = chain("a = Mul(x, x) b = Add(a, x) c = Sub(b, a) y = Mul(c, x)")
    sample = {"x": X["x"] * 30}
    converted = float16(model, [])
    true_error = l2_error(plain_run(model, sample)["y"], ReferenceEvaluator(converted).run(None, sample)[0])
    assert opscope.blame(model, converted, inputs=sample).error == pytest.approx(true_error, rel=1e-3)
    assert opscope.blame(model, simulate="float16", inputs=sample).error == pytest.approx(
        true_error, rel=1e-3
    )


@pytest.mark.parametrize("opset", [8, 11, 20])
def test_simulated_bfloat16(opset):
    x = RANDOM.normal(size=8).astype(np.float32)
    narrow = x.astype(ml_dtypes.bfloat16)
    result = opscope.blame(
        chain("a = Mul(x, x) y = Add(a, x)", opset=opset), simulate="bfloat16", inputs={"x": x}
    )
    assert result.error == pytest.approx(l2_error(x * x + x, narrow * narrow + narrow), rel=1e-4)


def test_a_huge_mask_constant_is_harmless_in_float16():
    model = make_model(2)
    constant = [node for node in model.graph.node if node.name.startswith("/mask/Constant")][-1]
    constant.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.finfo(np.float32).min))
    sample = TOKENS | {"attention_mask": np.int64([[1] * 12, [1] * 5 + [0] * 7])}
    assert opscope.blame(model, simulate="float16", inputs=sample).match
    strict = opscope.blame(model, simulate="float16", inputs=sample, tolerance=1e-5)
    assert all(culprit.local_error < 0.01 for culprit in strict.culprits)


def test_a_fault_that_observation_hides():
    """ONNX Runtime fuses DequantizeLinear and MatMul into a kernel that also quantizes the other operand."""
    weights = {name: RANDOM.normal(size=(64, 64)).astype(np.float32) for name in ("u", "v")}
    weights["v"][::16] = 0
    gain = np.float32([300, *[1] * 15] * 4)
    text = "g (float[4,64] x) => (float[4,64] y) { a = MatMul(x, u) b = Tanh(a) c = Mul(b, gain) d = MatMul(c, v) y = Neg(d) }"
    model = four_bit(with_weights(parse(text, 21), gain=gain, **weights), [], "QDQ")
    for arguments in ([model], [model, copied(model)]):
        result = opscope.blame(*arguments, reference_optimization="disable")
        assert "optimizations of the candidate" in result.notes[0]
        assert result.culprits[0].ops == ["MatMul", "DequantizeLinear"]
        assert result.culprits[0].nodes[0].startswith("d")
        assert result.culprits[0].effect == pytest.approx(result.error, rel=0.2)
        assert "'extended'" in result.culprits[0].reasons[0].message
        assert "cause the mismatch" in result.notes[0]

    # Where the models are apart unoptimized too, the optimizations are not said to be the cause.
    scaled = four_bit(with_weights(parse(text, 21), gain=1.02 * gain, **weights), [], "QDQ")
    note = opscope.blame(model, scaled, reference_optimization="disable").notes[0]
    assert "a mismatch without them too" in note
    assert "cause" not in note


def test_inside_branches_loops_and_functions():
    def branch(op):
        inner = f"then_branch = t () => (float[8] r) {{ p = Exp(a) q = {op}(p) r = Add(q, a) }}, else_branch = e () => (float[8] s) {{ s = Neg(a) }}"
        return chain(f"a = Abs(x) go = Constant<value=bool{{1}}>() b = If<{inner}>(go) y = Neg(b)")

    def loop(op):
        body = f"b (int64 i, bool c, float[8] s) => (bool d, float[8] r) {{ d = Identity(c) q = {op}(s) r = Add(q, x) }}"
        return chain(f'n = Constant<value=int64{{3}}>() b = Loop<body = {body}>(n, "", x) y = Neg(b)')

    def call(op):
        function = f'<domain: "local", opset_import: ["": 20]> F (v) => (r) {{ p = Exp(v) q = {op}(p) r = Add(q, v) }}'
        return chain("b = local.F(x) y = Neg(b)", functions=function)

    for make in (branch, loop, call):
        result = opscope.blame(make("Tanh"), make("Sin"), inputs=X)
        assert [culprit.nodes for culprit in result.culprits] == [["q", "b"]]
        assert result.culprits[0].effect == pytest.approx(result.error, rel=1e-4)


def test_a_sequence_that_starts_empty():
    def model(op):
        return chain(
            f"none = SequenceEmpty() a = {op}(x) one = SequenceInsert(none, a) y = ConcatFromSequence<axis=0>(one)"
        )

    assert leaders(opscope.blame(model("Sin"), model("Cos"))) == ["a"]


def test_underflow_and_nodes_that_only_pass_rounding_on():
    model = chain("a = Mul(x, x) b = Transpose(a) y = Sqrt(b)")
    result = opscope.blame(model, simulate="float16", inputs={"x": X["x"] * 1e-5}, top=1)
    assert (leaders(result), result.culprits[0].reasons[0].kind) == (["a"], "underflow")
    assert "b" not in leaders(opscope.blame(model, simulate="float16", inputs=X, tolerance=0))


def test_the_memory_budget_changes_no_figure(monkeypatch):
    from opscope.runtime import activations

    opened = []
    monkeypatch.setattr(
        activations.tempfile,
        "TemporaryFile",
        lambda real=activations.tempfile.TemporaryFile, **k: opened.append(1) or real(**k),
    )
    sample = {"input_ids": RANDOM.integers(256, size=(8, 64)), "attention_mask": np.ones((8, 64), np.int64)}
    candidate = dynamic_int8(make_faulty_twin(), [])
    roomy = opscope.blame(EXAMPLE, candidate, inputs=sample, top=3)
    assert not opened
    assert opscope.blame(EXAMPLE, candidate, inputs=sample, top=3, memory_budget=1) == roomy
    assert opened


def test_renamed_ends_and_a_fixed_size():
    candidate = chain("b = Sin(z) w = Neg(b)", "(float[5] z) => (float[5] w)")
    result = opscope.blame(chain("a = Cos(x) y = Neg(a)", "(float[N] x) => (float[N] y)"), candidate)
    assert (leaders(result), result.outputs[0].shape) == (["b"], (5,))
    assert "by position" in result.warnings[0]


@each_corpus_model
def test_every_corpus_model_against_itself(path, cli):
    run = cli("run", path, "--json")
    runs = run.status == 0
    is_large = runs and any(np.prod(tensor["shape"] or 1) > 1e6 for tensor in run.json["tensors"])
    simulated = cli("blame", path, "--simulate", "float16", "--tolerance", 1 if is_large else 0)
    assert simulated.status < 2 or (not runs and simulated.error), simulated.err
    if runs and path.stem != "fp16_overflow_norm":
        assert cli("blame", path, path, "--json").json["culprits"] == []


def test_progress_shows_on_a_terminal_only(cli, monkeypatch):
    monkeypatch.setattr(status, "_DELAY_SECONDS", 0)
    assert cli("blame", EXAMPLE, FAULTY).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = cli("blame", EXAMPLE, FAULTY).err
    assert "Reading tiny_transformer.onnx, 0 s" in shown
    assert shown.endswith(" \r")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([FAULTY, "--fix"], "go together"),
        (["--fix", "-o", "x.onnx"], "needs two models"),
        ([FAULTY, "--fix", "-o", FAULTY, "--force"], "never overwritten"),
        ([FAULTY, "--tolerance", "-1"], "0 or more"),
        ([FAULTY, "--tolerance", "1", "--atol", "1"], "either"),
        ([FAULTY, "--top", "0"], "at least 1"),
        ([FAULTY, "--mask", "atention_mask"], "attention_mask"),
        ([FAULTY, "--outputs", "logit"], "logits"),
        ([FAULTY, "--report", "x.txt"], ".html"),
        ([FAULTY, "--save-repro", EXAMPLE], "not a folder"),
        (["--providers", "nonesuch"], "not available"),
        (["absent.onnx"], "absent.onnx"),
    ],
)
def test_bad_usage(words, message, cli):
    assert message in cli("blame", EXAMPLE, *words).error


def test_a_candidate_that_does_not_run_or_fit():
    reference = chain("y = Neg(x)", "(float[N] x) => (float[N] y)")
    broken = chain("s = Constant<value_ints=[3]>() y = Reshape(x, s)", "(float[N] x) => (float[3] y)")
    result = opscope.blame(reference, broken, inputs=X)
    assert (result.match, leaders(result), result.culprits[0].reference_nodes) == (False, ["y"], ["y"])
    assert "the run failed at Reshape 'y'" in result.notes[0]
    with pytest.raises(opscope.OpscopeError, match="rejects the candidate"):
        opscope.blame(reference, chain("y = local.Nonesuch(x)"), inputs=X)
    with pytest.raises(opscope.OpscopeError, match="in the candidate, no value for input 'more'"):
        opscope.blame(reference, chain("y = Add(x, more)", "(float[8] x, float[8] more) => (float[8] y)"))


@pytest.mark.real_models
def test_the_published_int8_minilm(tmp_path):
    paths = [minilm(), minilm("model_quantized")]
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102, *[0] * 15]])
    sample = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    result = opscope.blame(*paths, inputs=sample, fix=tmp_path / "fixed.onnx", max_restored=1)
    worst = result.culprits[0]
    assert (worst.nodes[0], worst.reasons[0].kind) == (
        "/encoder/layer.0/output/dense/MatMul_quant",
        "outliers",
    )
    assert "attention_mask is 0" in result.notes[0]

    # Cheaper remedies do little here, so the one change must be the whole segment.
    expected, before, after = (
        onnxruntime.InferenceSession(path).run(None, sample)[0] for path in (*paths, result.fix.path)
    )
    assert np.linalg.norm(after - expected) < np.linalg.norm(before - expected) / 3


def test_a_mask_is_not_laid_over_classes_or_over_everything():
    signature = "(float[B,4] x, int64[B,T] attention_mask) => (float[B,4] y)"
    models = chain("y = Relu(x)", signature), chain("y = Abs(x)", signature)
    sample = {"x": np.float32([[1, 2, -3, -4]]), "attention_mask": np.array([[1, 1, 0, 0]])}
    result = opscope.blame(*models, inputs=sample, mask="attention_mask")
    assert (result.match, "leaves nothing out" in result.warnings[0]) == (False, True)
    with pytest.raises(opscope.OpscopeError, match="0 throughout"):
        opscope.blame(
            *models, inputs=sample | {"attention_mask": np.zeros((1, 4), np.int64)}, mask="attention_mask"
        )


def test_what_large_values_hide_from_the_l2_error():
    signature = "(int64[2] x) => (int64[2] y)"
    models = (
        chain("y = Identity(x)", signature),
        chain("k = Constant<value_int=7>() y = Add(x, k)", signature),
    )
    assert "2 of the 2 integers" in opscope.blame(*models, inputs={"x": np.array([30_000, 31_000])}).notes[0]
    sample = {"x": np.float32([-1e9, *range(7)])}
    result = opscope.blame(chain("y = Identity(x)"), chain("a = Relu(x) y = Add(x, a)"), inputs=sample)
    assert (result.match, result.error, leaders(result)) == (False, pytest.approx(1), ["y"])


def test_a_culprit_with_a_meaningless_name_is_placed(cli, tmp_path):
    """As torch's dynamo exporter writes them. One large weight makes the 8-bit steps coarse for the rest."""
    matrix = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    matrix[0, 0] = 40
    graph = "g (float[4, 32] x) => (float[4, 32] y) { n1 = Neg (x)  n2 = MatMul (n1, w)  y = Neg (n2) }"
    model = with_weights(parse(graph), w=matrix)
    trace = 'File "/src/net.py", line 7, in forward\n  self.fc(x)\nFile "/lib/torch/nn/modules/linear.py", line 1, in forward'
    for node, scope in zip(model.graph.node, ["stem", "block/fc", "head"]):
        onnx.helper.set_metadata_props(node, {"namespace": scope, "pkg.torch.onnx.stack_trace": trace})
    paths = save(model, tmp_path / "a.onnx"), save(dynamic_int8(copied(model), []), tmp_path / "b.onnx")
    text = cli("blame", *paths).out
    assert "  in block/fc\n" in text and " net.py:7 in forward: self.fc(x)\n" in text
    assert "8 bits change the weight" in text and "differs by" not in text
