"""Planted faults are found in converted models, explained, and repaired."""

import shlex
from functools import cache

import numpy as np
import onnx
import pytest
from conversions import CONVERSIONS, copied, dynamic_int8, float16, qoperator
from faults import FAULTS, plant, range_too_small, scramble, varying_floats, weight_scaled, weight_transposed
from make_tiny_transformer import make_model
from repairing import perceptron, samples_for
from support import EXAMPLE, FAULTY, l2_error, named, parse, plain_run, save, with_weights

import opscope

RANDOM = np.random.default_rng(1)
X = {"x": np.linspace(-2, 3, 8, dtype=np.float32)}
ALL_CONVERSIONS = CONVERSIONS | {"QOperator": qoperator}


def small_cnn():
    blocks = " ".join(
        f"c{i} = Conv<pads=[1,1,1,1]>(h{i}, w{i}, b{i}) r{i} = Relu(c{i}) d{i} = Conv<pads=[1,1,1,1]>(r{i}, v{i}, a{i}) "
        f"s{i} = Add(d{i}, h{i}) h{i + 1} = Relu(s{i})"
        for i in range(3)
    )
    random = np.random.default_rng(2)
    sizes = {"w": (12, 12, 3, 3), "v": (12, 12, 3, 3), "a": 12, "b": 12}
    weights = {
        f"{k}{i}": random.normal(0, 0.1, size).astype(np.float32)
        for i in range(3)
        for k, size in sizes.items()
    }
    return with_weights(
        parse(f"g (float[1,12,8,8] h0) => (float[1,12,8,8] y) {{ {blocks} y = Neg(h3) }}"), **weights
    )


SUBJECTS = {
    "transformer": (
        make_model(3),
        {"input_ids": RANDOM.integers(256, size=(4, 12)), "attention_mask": np.ones((4, 12), np.int64)},
    ),
    "cnn": (small_cnn(), {"h0": RANDOM.normal(size=(1, 12, 8, 8)).astype(np.float32)}),
}
CASES = [
    (subject, conversion)
    for subject in SUBJECTS
    for conversion in ALL_CONVERSIONS
    if (subject, conversion) != ("cnn", "4-bit")
]


@cache
def converted(subject, conversion):
    original, sample = SUBJECTS[subject]
    model = ALL_CONVERSIONS[conversion](original, [sample])
    return model, varying_floats(model, sample)


def faulty(subject, conversion, fault, seed=0):
    model, floats = converted(subject, conversion)
    model = copied(model)
    return model, plant(model, fault, seed, floats)


def true_error(subject, model):
    original, sample = SUBJECTS[subject]
    return np.nan_to_num(
        l2_error(*(next(iter(plain_run(m, sample).values())) for m in (original, model))), nan=np.inf
    )


@pytest.mark.parametrize(("subject", "conversion"), [case for case in CASES if case[1] != "QOperator"])
def test_planted_faults_lead_the_ranking_with_all_names_changed(subject, conversion):
    original, sample = SUBJECTS[subject]
    limit = max(0.01, 2 * true_error(subject, converted(subject, conversion)[0]))
    tried = 0
    for seed, fault in enumerate(FAULTS):
        model, planted = faulty(subject, conversion, fault, seed)
        if planted and true_error(subject, model) > limit:
            names = scramble(model)
            worst = opscope.blame(original, model, inputs=sample, top=1).culprits[0]
            assert {names[name] for name in planted}.intersection(worst.nodes), fault.__name__
            assert len(worst.nodes) <= 12
            tried += 1
    assert tried >= 3


@pytest.mark.parametrize(("subject", "conversion"), CASES)
def test_a_sound_conversion_aligns_into_small_segments_with_small_errors(subject, conversion):
    original, sample = SUBJECTS[subject]
    model = copied(converted(subject, conversion)[0])
    scramble(model)
    result = opscope.blame(original, model, inputs=sample, tolerance=0, reference_optimization="disable")
    for culprit in result.culprits:
        # On x86 without VNNI the runtime does spoil these products. See test_blame_saturation.
        assert culprit.local_error < 0.15 or culprit.reasons[0].kind == "saturation"
    assert result.alignment is None or result.alignment.largest_segment <= 7


@pytest.mark.parametrize("conversion", ["fp32", "fp16", "dynamic int8", "QDQ", "4-bit"])
def test_a_scaled_weight_is_told_through_its_quantization(conversion):
    original, sample = SUBJECTS["transformer"]
    model, (planted,) = faulty("transformer", conversion, weight_scaled)
    culprit = next(c for c in opscope.blame(original, model, inputs=sample).culprits if c.nodes[0] == planted)
    assert float(culprit.reasons[0].message.partition("is scaled by ")[2]) == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize(
    ("subject", "conversion", "fault", "told"),
    [
        ("transformer", "dynamic int8", weight_transposed, "is transposed"),
        ("cnn", "QDQ", weight_transposed, "is transposed"),
        ("cnn", "dynamic int8", weight_scaled, "is scaled by 1.5"),
        ("cnn", "QDQ", range_too_small, "of its result is clipped"),
    ],
)
def test_reasons_in_quantized_models(subject, conversion, fault, told):
    original, sample = SUBJECTS[subject]
    result = opscope.blame(original, faulty(subject, conversion, fault)[0], inputs=sample)
    assert told in result.culprits[0].reasons[0].message


def between(body, opset=20):
    text = f"g (float[8] x) => (float[8] y) {{ a = Exp(x) b = Sin(x) {body} y = Add(c, b) }}"
    return named(parse(text, opset))


@pytest.mark.parametrize(
    ("ours", "theirs", "kind", "message"),
    [
        ("c = Sub(a, b)", "c = Sub(b, a)", "operands", "its operands are swapped"),
        ("c = Sub(a, b)", "c = Mul(a, b)", "operator", "it has Mul where the reference has Sub"),
        ("c = Mul(a, b)", "c = Mul(a, x)", "wiring", "it reads x where the reference reads b"),
        ("c = Identity(a)", "i = Cast<to=6>(a) c = Cast<to=1>(i)", "cast", "a is cast to int32"),
        ("c = Elu(b)", "c = Elu<alpha=3.0>(b)", "attribute", "alpha is 3.0, not 1.0"),
        (
            "k = Constant<value_float=2.0>() c = Div(a, k)",
            "k = Constant<value_float=4.0>() c = Div(a, k)",
            "weight",
            "the constant k is 4, not 2",
        ),
        ("r = Relu(b) c = Sub(a, r)", "c = Sub(a, b)", "missing", "it lacks the reference's Relu (r)"),
        ("c = Sub(a, b)", "r = Relu(b) c = Sub(a, r)", "extra", "the reference has no Relu here"),
    ],
)
def test_reasons_in_the_graph(ours, theirs, kind, message):
    (culprit,) = opscope.blame(between(ours), between(theirs), inputs=X).culprits
    assert (culprit.reasons[0].kind, culprit.reasons[0].message) == (kind, message)


def test_a_factor_that_only_moved_is_no_fault():
    """The names are the same and mean something else, as after SmoothQuant."""

    def model(factor, op):
        text = f"g (float[8] x) => (float[8] y) {{ s = {op}(x) a = Mul(s, up) b = Neg(a) c = Relu(b) d = Mul(c, down) y = Exp(d) }}"
        return with_weights(parse(text), up=np.float32(factor), down=np.float32(1 / factor))

    result = opscope.blame(model(2, "Sin"), model(8, "Cos"), inputs=X)
    assert [culprit.nodes for culprit in result.culprits] == [["s"]]


def test_tensors_are_aligned_by_value_where_nothing_else_fits():
    def model(body):
        return named(parse(f"g (float[8] x) => (float[8] y) {{ two = Constant<value_float=2.0>() {body} }}"))

    ours = model("a = Add(x, x) b = Abs(a) c = Mul(b, b) y = Sin(c)")
    theirs = model("p = Sum(x, x) n = Neg(p) q = Max(p, n) r = Pow(q, two) y = Cos(r)")
    result = opscope.blame(ours, theirs, inputs=X)
    assert (result.culprits[0].nodes, result.alignment.by_values) == (["y"], 3)


def test_fix_restores_both_faults_and_nothing_else(cli, tmp_path):
    outcome = cli("blame", EXAMPLE, FAULTY, "--fix", "-o", tmp_path / "fixed.onnx")
    assert (outcome.status, outcome.out.count("Fixed")) == (1, 1)
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
    fixed, sample = onnx.load(tmp_path / "fixed.onnx"), SUBJECTS["transformer"][1]
    assert np.array_equal(plain_run(fixed, sample)["logits"], plain_run(EXAMPLE, sample)["logits"])
    assert sorted(node.name for node in fixed.graph.node) == sorted(
        node.name for node in make_model().graph.node
    )
    assert len(fixed.graph.initializer) == len(make_model().graph.initializer)


@pytest.mark.parametrize(("subject", "conversion"), CASES)
def test_a_fix_is_valid_and_as_good_as_reported(subject, conversion, tmp_path):
    original, sample = SUBJECTS[subject]
    model, planted = faulty(subject, conversion, weight_scaled)
    if not planted:  # QOperator's operators: the sound conversion is repaired
        assert conversion == "QOperator"
    path = tmp_path / "fixed.onnx"
    options = {"tolerance": 0.003, "max_restored": 3, "optimization": "disable"}
    fix = opscope.blame(original, model, inputs=sample, fix=path, **options).fix
    onnx.checker.check_model(path)
    assert fix.error == pytest.approx(
        true_error(subject, path), rel=1e-3, abs=2e-3 if conversion == "fp16" else 1e-7
    )
    assert fix.error < fix.error_before
    assert (fix.file_size, fix.match) == (path.stat().st_size, fix.error <= 0.003)
    assert len(fix.restored) == 1 if conversion in ("fp32", "fused") else len(fix.restored) <= 3


def test_a_fix_keeps_overflowing_values_in_float32(tmp_path):
    text = "g (float[8] x) => (float[8] y) { s = Mul(x, x) m = ReduceMean(s) r = Sqrt(m) y = Div(x, r) }"
    model, sample = named(parse(text)), {"x": X["x"] * 300}
    fix = opscope.blame(model, float16(model, []), inputs=sample, fix=tmp_path / "fixed.onnx").fix
    assert (fix.error_before, fix.match) == (1, True)  # x / inf is 0
    found = onnx.reference.ReferenceEvaluator(fix.path).run(None, sample)[0]
    assert l2_error(plain_run(model, sample)["y"], found) < 0.002


def test_a_fix_across_opsets(tmp_path):
    ours = between("m = ReduceMean<axes=[0]>(a) c = Sub(a, m)", 13)
    theirs = between("axes = Constant<value_ints=[0]>() m = ReduceMax(a, axes) c = Sub(a, m)")
    fix = opscope.blame(ours, theirs, inputs=X, fix=tmp_path / "fixed.onnx").fix
    assert np.array_equal(plain_run(tmp_path / "fixed.onnx", X)["y"], plain_run(ours, X)["y"])
    assert fix.restored == [["m", "axes"]]


@pytest.mark.parametrize(
    ("subject", "conversion", "fault"),
    [
        ("transformer", "fp16", weight_scaled),
        ("transformer", "dynamic int8", weight_scaled),
        ("cnn", "QDQ", range_too_small),
    ],
)
def test_the_saved_reproduction_shows_the_local_error(subject, conversion, fault, tmp_path):
    original, sample = SUBJECTS[subject]
    model = faulty(subject, conversion, fault)[0]
    scramble(model)
    result = opscope.blame(original, model, inputs=sample, save_repro=tmp_path / "bug")
    files = [tmp_path / "bug" / name for name in ("reference.onnx", "candidate.onnx")]
    for file in files:
        onnx.checker.check_model(file, full_check=True)
        assert len(onnx.load(file).graph.node) <= 7
    again = opscope.blame(*files, load_inputs=tmp_path / "bug" / "inputs.npz")
    assert again.error == pytest.approx(result.culprits[0].local_error, rel=0.01)
    assert again.warnings == []


def test_the_printed_command_reproduces_a_simulation(cli, tmp_path):
    model = save(
        named(parse("g (float[8] x) => (float[8] y) { s = Mul(x, x) y = Sqrt(s) }")), tmp_path / "m.onnx"
    )
    out = cli(
        "blame", model, "--simulate", "float16", "--val-range", "[300,400]", "--save-repro", tmp_path / "a b"
    ).out
    again = cli(*shlex.split(out.partition("Reproduce  opscope")[2]))
    assert (again.status, "float16 ends at 65504" in again.out) == (1, True)


def test_a_sound_qoperator_model_gets_no_reason_about_its_graph_or_weights():
    original, sample = SUBJECTS["cnn"]
    result = opscope.blame(original, converted("cnn", "QOperator")[0], inputs=sample, tolerance=0, top=20)
    kinds = {reason.kind for culprit in result.culprits for reason in culprit.reasons}
    assert kinds - {"saturation"} == {"rounding"}


def test_a_bias_that_a_gemm_has_taken_in():
    def model(body, bias):
        graph = parse(f"g (float[2,12] x) => (float[2,12] y) {{ {body} y = Tanh(b) }}")
        return with_weights(
            graph, w=np.eye(12, dtype=np.float32), bias=np.linspace(0, 1, 12, dtype=np.float32) + bias
        )

    result = opscope.blame(model("a = MatMul(x, w) b = Add(a, bias)", 0), model("b = Gemm(x, w, bias)", 0.5))
    assert [reason.message for reason in result.culprits[0].reasons] == ["the weight bias is shifted by 0.5"]


def test_a_gemm_that_the_dynamic_quantizer_has_split_is_sound():
    reference = perceptron()
    samples = samples_for(reference, 2)
    result = opscope.blame(reference, dynamic_int8(reference, samples), inputs=samples, tolerance=1e-6)
    assert result.culprits
    assert "extra" not in {reason.kind for culprit in result.culprits for reason in culprit.reasons}


def test_a_fix_restates_an_outputs_shape(tmp_path):
    def model(axis, length):
        text = f"g (float[2,3] x) => (float[{length}] y) {{ a = ReduceMax<axes=[{axis}], keepdims=0>(x) y = Neg(a) }}"
        return named(parse(text, 13))

    assert opscope.blame(model(0, 3), model(1, 2), fix=tmp_path / "fixed.onnx").fix.match
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
