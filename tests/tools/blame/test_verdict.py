"""Broken models that one plain sample would pass, and healthy ones that must still match."""

import json
import shlex

import numpy as np
import onnx
import pytest
from conversions import copied, dynamic_int8, float16, qdq
from support import EXAMPLE, FAULT_FILES, l2_error, minilm, needs_corpus, parse, plain_run, save, with_weights

import opscope

RANDOM = np.random.default_rng(0)


def model(signature, body, functions="", **weights):
    return with_weights(parse(f"g {signature} {{ {body} }}", functions=functions), **weights)


def first_culprit(result):
    assert not result.match
    assert all(culprit.reference_nodes for culprit in result.culprits)
    return result.culprits[0].nodes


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


def scaled_columns(shape, scales, factors=1):
    """The model `y = x * scales * factors`. Both lie along the last axis, or have their own shape."""
    dims = ",".join(map(str, shape))
    weights = {
        "scales": np.float32(scales),
        "factors": np.float32(factors) * np.ones_like(scales, np.float32),
    }
    return model(
        f"(float[{dims}] x) => (float[{dims}] y)", "a = Mul(x, scales) y = Mul(a, factors)", **weights
    )


@pytest.mark.parametrize(
    ("shape", "scales", "factors", "part"),
    [
        ((1, 100, 6), [600] * 4 + [1, 80], [1, 1, 1, 1, 0, 1], "index 4 of axis 2"),
        ((1, 7), [600] * 4 + [1] * 3, [1] * 4 + [0] * 3, "indices 4-6 of axis 1"),
        ((3, 50), [[1000], [1000], [0.5]], [[1], [1], [0.8]], "index 2 of axis 0"),
        ((40, 30), np.geomspace(1000, 0.1, 30), [1] * 29 + [-1], "index 29 of axis 1"),
        ((40, 5), [1e-2] * 4 + [2e-4], [1] * 4 + [0.7], "index 4 of axis 1"),
    ],
)
def test_small_values_that_are_ruined_behind_large_ones(shape, scales, factors, part):
    reference, candidate = scaled_columns(shape, scales), scaled_columns(shape, scales, factors)
    sample = {"x": RANDOM.uniform(0.3, 1, shape).astype(np.float32)}
    expected, actual = (plain_run(one, sample)["y"] for one in (reference, candidate))
    assert l2_error(expected, actual) < 0.01
    result = opscope.blame(reference, candidate, inputs=sample)
    assert (first_culprit(result), result.totals[0].ruined_part) == (["y"], part)
    differs = expected != actual
    assert result.error == pytest.approx(l2_error(expected[differs], actual[differs]), rel=1e-4)


def test_one_scale_for_an_even_spread_of_sizes_ruins_half_of_them():
    reference = scaled_columns((20, 40), np.geomspace(1000, 0.1, 40))
    sample = {"x": RANDOM.random((20, 40), np.float32)}
    body = "a = Mul(x, scales) q = QuantizeLinear(a, step) y = DequantizeLinear(q, step)"
    scales = np.float32(np.geomspace(1000, 0.1, 40))
    candidate = model("(float[20,40] x) => (float[20,40] y)", body, scales=scales, step=np.float32(4))
    result = opscope.blame(reference, candidate, inputs=sample)
    assert (result.totals[0].l2 < 0.01, first_culprit(result)[0]) == (True, "q")


@pytest.mark.parametrize("tiny", [0, 1e-9, 1e-6, 1e-3])
def test_channels_that_are_nearly_zero_may_be_anything(tiny):
    scales = [1] * 5 + [tiny] * 3
    assert opscope.blame(
        scaled_columns((30, 8), scales), scaled_columns((30, 8), scales, [1] * 5 + [0] * 3)
    ).match


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("shape", [(1, 16), (64, 16)])
def test_real_rounding_after_a_relu_is_no_ruined_part(seed, shape):
    random = np.random.default_rng(seed)
    columns = [4, 10, 64, 300][seed % 4]
    weights = {
        "w": np.float32(random.normal(size=(16, columns))),
        "b": np.float32(random.normal(size=columns)),
    }
    signature = f"(float[{shape[0]},16] x) => (float[{shape[0]},{columns}] y)"
    reference = model(signature, "a = MatMul(x, w) c = Add(a, b) y = Relu(c)", **weights)
    sample = {"x": random.random(shape, np.float32)}
    for candidate in (dynamic_int8(reference, []), qdq(reference, [sample]), float16(reference, [])):
        assert opscope.blame(reference, candidate, inputs=sample, tolerance=0.03).match


@pytest.mark.parametrize(
    ("signature", "right", "wrong", "constant"),
    [
        ("(float[N,2,4] x) => (float[N,8] y)", "y = Flatten(x)", "y = Reshape(x, c)", [1, 8]),
        ("(float[1,T,4] x) => (float[1,T,4] y)", "y = Neg(x)", "a = Neg(x) y = Reshape(a, c)", [1, 8, 4]),
        (
            "(float[1,3,H,W] x) => (float[1,3,A,B] y)",
            "y = Neg(x)",
            "a = Neg(x) y = Reshape(a, c)",
            [1, 3, 224, -1],
        ),
    ],
)
def test_a_size_that_was_frozen(signature, right, wrong, constant):
    result = opscope.blame(model(signature, right), model(signature, wrong, c=np.int64(constant)))
    assert (result.outputs[0].match, result.error, first_culprit(result)[0]) == (True, np.inf, "y")


def test_two_sizes_that_are_taken_for_each_other():
    signature = "(float[1,A,4] x, float[1,B,4] z) => (int64[1] y)"
    models = [model(signature, f"s = Shape<start=1, end=2>({name}) y = Abs(s)") for name in "xz"]
    assert not opscope.blame(*models).match


def test_a_model_that_runs_at_only_some_sizes_is_varied_where_it_can_be():
    signature = "(float[N,T,4] x) => (float[1,M,4] y)"
    reference = model(signature, "a = Squeeze(x, zero) b = Unsqueeze(a, zero) y = Exp(b)", zero=np.int64([0]))
    result = opscope.blame(reference, copied(reference))
    assert (result.match, result.coverage.sizes["N"], len(result.coverage.sizes["T"])) == (True, [1], 3)


def test_sizes_that_the_candidate_or_the_user_fixes_stay():
    reference = model("(float[N,T,4] x) => (float[N,T,4] y)", "y = Exp(x)")
    candidate = model("(float[2,T,4] x) => (float[2,T,4] y)", "y = Exp(x)")
    result = opscope.blame(reference, candidate)
    assert (result.match, result.coverage.sizes["N"], len(result.coverage.sizes["T"])) == (True, [2], 3)
    assert opscope.blame(reference, copied(reference), input_shapes="x:5x6x4").coverage.sizes == {
        "N": [5],
        "T": [6],
    }


@pytest.mark.parametrize("dtype", ["bool", "float", "int32"])
@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_mask_that_is_never_read(dtype, batch):
    signature = f"(float[{batch},6] x, {dtype}[{batch},6] mask) => (float[{batch},6] y)"
    models = model(signature, "m = Cast<to=1>(mask) a = Mul(x, m) y = Sin(a)"), model(signature, "y = Sin(x)")
    assert first_culprit(opscope.blame(*models)) == ["y"]

    unpadded = opscope.blame(
        *models, inputs={"x": np.ones((1, 6), np.float32), "mask": np.ones((1, 6), bool)}
    )
    assert (unpadded.coverage.inputs_ignored, unpadded.coverage.constant_inputs["mask"]) == (["mask"], 1)
    assert "mask changes the reference's outputs, but not the candidate's" in str(unpadded)


def test_the_first_rows_mask_used_for_all_rows():
    signature = "(float[N,T] x, float[N,T] mask) => (float[N,T] y)"
    candidate = model(signature, "m = Gather(mask, zero) y = Mul(x, m)", zero=np.int64([0]))
    assert not opscope.blame(model(signature, "y = Mul(x, mask)"), candidate).match


def branch(condition, then, otherwise="Neg(x)", name="y"):
    then_branch = f"then_branch = t () => (float[] {name}_t) {{ {name}_t = {then} }}"
    else_branch = f"else_branch = e () => (float[] {name}_e) {{ {name}_e = {otherwise} }}"
    return f"If<{then_branch}, {else_branch}>({condition})"


@pytest.mark.parametrize(
    ("inputs", "condition"),
    [
        (", bool flag", "c = Not(flag)"),
        (", int64[1] mode", "k = Constant<value_int=16000>() c = Equal(mode, k)"),
        (", int32 mode", "b = Cast<to=9>(mode) c = Not(b)"),
        (", float heat", "k = Constant<value_float=0.01>() c = Less(heat, k)"),
        (", bool p, bool q", "np = Not(p) nq = Not(q) c = And(np, nq)"),
        (
            ", int64 p, int64 q",
            "j = Constant<value_int=3>() k = Constant<value_int=5>() a = Equal(p, j) b = Equal(q, k) c = And(a, b)",
        ),
        ("", "s = Shape<end=1>(x) k = Constant<value_int=8>() c = Greater(s, k)"),
        ("", "s = Shape<start=1>(x) k = Constant<value_int=1>() c = Equal(s, k)"),
        ("", "s = Shape<start=1>(x) k = Constant<value_int=100>() c = Greater(s, k)"),
        ("", "s = ReduceSum<keepdims=0>(x) k = Constant<value_float=0.0>() c = Less(s, k)"),
    ],
)
def test_a_fault_in_the_branch_that_plain_inputs_do_not_take(inputs, condition):
    signature = f"(float[N,T] x{inputs}) => (float[N,T] y)"
    result = opscope.blame(
        *(model(signature, f"{condition} y = {branch('c', f'{op}(x)')}") for op in ("Sin", "Cos"))
    )
    assert (first_culprit(result), result.coverage.branches_not_run) == (["y_t", "y"], [])


def test_branches_inside_branches_and_functions():
    def nested(op):
        inner = branch("nq", f"{op}(x)", name="inner")
        return model(
            "(float[4] x, bool p, bool q) => (float[4] y)",
            f"np = Not(p) nq = Not(q) y = {branch('np', inner)}",
        )

    def called(op):
        body = f"k = Constant<value_float=0.0>() s = ReduceSum<keepdims=0>(x) c = Less(s, k) r = {branch('c', f'{op}(x)', name='inner')}"
        function = f'<domain: "local", opset_import: ["": 20]> F (x) => (r) {{ {body} }}'
        return model("(float[4] x) => (float[4] y)", "y = local.F(x)", function)

    for make in (nested, called):
        result = opscope.blame(make("Sin"), make("Cos"))
        assert (result.match, result.coverage.branches_not_run) == (False, [])
        assert opscope.blame(make("Sin"), make("Sin")).match


def test_a_switch_without_a_branch():
    def make(op):
        body = f"k = Constant<value_int=7>() c = Equal(mode, k) a = {op}(x) y = Where(c, a, x)"
        return model("(float[4] x, int64 mode) => (float[4] y)", body)

    assert first_culprit(opscope.blame(make("Sin"), make("Cos"))) == ["a"]


def test_the_coverage_of_given_samples():
    signature = "(float[N] x, bool flag, float[2] unused, float[2] zeroed) => (float[N] y)"
    body = f"a = {branch('flag', 'Sin(x)')} z = Mul(zeroed, zero) s = ReduceSum(z) y = Add(a, s)"
    reference = model(signature, body, zero=np.float32(0))
    others = {"flag": True, "unused": np.float32([1, 2]), "zeroed": np.float32([1, 2])}
    samples = [{"x": RANDOM.random(size, np.float32), **others} for size in range(2, 12)]
    result = opscope.blame(reference, copied(reference), inputs=samples)
    coverage = result.coverage
    assert (result.match, coverage.sizes, coverage.samples_as_written) == (True, {"N": [*range(2, 12)]}, 4)
    assert (coverage.branches_not_run, coverage.inputs_without_effect) == (
        ["a/else_branch"],
        ["unused", "zeroed"],
    )
    assert all(
        words in str(result) for words in ("N 2 to 11", "a/else_branch", "unused, zeroed", "flag is always 1")
    )
    samples[-1]["flag"] = False
    assert opscope.blame(reference, copied(reference), inputs=samples).coverage.branches_not_run == []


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


def test_outputs_without_numbers_are_no_match():
    nan = model(
        "(float[4] x) => (float[4] y, float[4] z)", "a = Sub(x, one) y = Log(a) z = Exp(x)", one=np.float32(1)
    )
    for options in ({}, {"atol": 1}, {"metric": "top1"}, {"metric": "cosine"}):
        result = opscope.blame(nan, copied(nan), **options)
        assert (result.match, result.culprits, "all NaN" in result.notes[0]) == (False, [], True)
    assert opscope.blame(nan, copied(nan), val_range=(2, 3)).match


@pytest.mark.parametrize(("dtype", "start"), [("int64", 2**60), ("int64", -(2**63)), ("uint64", 2**64 - 2)])
@pytest.mark.parametrize("options", [{"tolerance": 0}, {"atol": 0}, {"atol": 0.5}, {"metric": "top1"}])
def test_large_integers_keep_their_last_digit(dtype, start, options):
    signature = f"({dtype}[2] x) => ({dtype}[2] y)"
    models = [model(signature, "y = BitwiseXor(x, k)", k=np.array(bit, dtype)) for bit in (0, 1)]
    result = opscope.blame(*models, inputs={"x": np.full(2, start, dtype)}, **options)
    assert (first_culprit(result), result.outputs[0].largest_error) == (["y"], 1)
    assert opscope.blame(
        models[0], copied(models[0]), inputs={"x": np.full(2, start, dtype)}, **options
    ).match


def test_an_index_that_is_near_is_still_wrong():
    x = np.zeros(30_000, np.float32)
    x[[29_990, 29_995]] = 1
    models = [
        model("(float[N] x) => (int64[1] y)", f"y = ArgMax<select_last_index={last}>(x)") for last in (0, 1)
    ]
    assert opscope.blame(*models, inputs={"x": x}).error == 1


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


def test_an_empty_list_of_samples_is_not_passed_over():
    assert "holds no sample" in opscope.blame(EXAMPLE, inputs=[]).warnings[0]


@pytest.mark.parametrize(
    ("inputs", "right", "wrong"),
    [
        (
            "int64[1,T] ids",
            "z = Constant<value_int=0>() p = Equal(ids, z) f = Cast<to=1>(ids) y = Where(p, half, f)",
            "y = Cast<to=1>(ids)",
        ),
        (
            "float[1,T] x, int64 task",
            "h = Gather(heads, task) y = Mul(x, h)",
            "h = Gather(other_heads, task) y = Mul(x, h)",
        ),
        (
            "float[1,T] x, int64[1,T] position_ids",
            "p = Cast<to=1>(position_ids) y = Mul(x, p)",
            "a = Div(x, x) k = Constant<value_int=1>() p = CumSum<exclusive=1>(a, k) y = Mul(x, p)",
        ),
    ],
)
def test_inputs_whose_plain_values_hide_a_fault(inputs, right, wrong):
    weights = {
        "half": np.float32(50),
        "heads": np.float32([1, 2, 3, 4]),
        "other_heads": np.float32([9, 2, 3, 4]),
    }
    assert not opscope.blame(
        *(model(f"({inputs}) => (float[1,T] y)", body, **weights) for body in (right, wrong))
    ).match


def test_a_sample_that_takes_a_new_branch_is_also_run_as_written():
    def make(is_training):
        body = f"on = Constant<value=bool{{{int(is_training)}}}>() a = Exp(x) d = Dropout(a, rate, on) y = {branch('flag', 'Sqrt(x)')}"
        return model(
            "(float[50] x, bool flag) => (float[50] y)",
            body.replace("y_t = Sqrt(x)", "y_t = Sqrt(d)"),
            rate=np.float32(0.5),
        )

    samples = [{"x": RANDOM.random(50, np.float32), "flag": number == 6} for number in range(10)]
    assert not opscope.blame(make(False), make(True), inputs=samples).match


def test_sizes_that_the_candidate_ties_together_stay_equal():
    reference = model(
        "(float[A] x, float[B] z) => (float[1] y)", "s = ReduceSum(x) t = ReduceSum(z) y = Add(s, t)"
    )
    assert opscope.blame(
        reference, model("(float[A] x, float[A] z) => (float[1] y)", "s = Add(x, z) y = ReduceSum(s)")
    ).match


@pytest.mark.parametrize("filler", [-1e4, -1e9])
def test_masked_scores_hide_nothing_and_may_be_narrowed(filler):
    def make(op):
        body = f"a = {op}(x) m = Cast<to=9>(mask) y = Where(m, a, filler)"
        return model("(float[N,T] x, int64[N,T] mask) => (float[N,T] y)", body, filler=np.float32(filler))

    samples = [
        {"x": RANDOM.random((1, size), np.float32), "mask": np.int64([np.arange(size) < 3])}
        for size in (5, 6)
    ]
    assert opscope.blame(make("Abs"), make("Neg"), inputs=samples).error == pytest.approx(2)
    assert opscope.blame(make("Abs"), float16(make("Abs"), []), inputs=samples).match


def test_empty_outputs_are_named():
    nothing = model("(float[4] x) => (int64[1,K] y)", "b = IsNaN(x) y = NonZero(b)")
    result = opscope.blame(nothing, copied(nothing))
    assert (result.coverage.empty_outputs, "no values are compared" in result.warnings[0]) == (["y"], True)
    assert not result.match
    assert "there are no numbers to compare" in str(result)


def test_a_fault_that_only_odd_sides_show():
    def pool(mode):
        body = f"y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode={mode}>(x)"
        return model("(float[N,3,H,W] x) => (float[N,3,A,B] y)", body)

    assert "ceil_mode is 0, not 1" in str(opscope.blame(pool(1), pool(0)))


def test_large_labels_that_are_off_by_one():
    def classifier(first):
        body = "a = ArgMax<axis=1, keepdims=0>(x) y = Gather(labels, a)"
        return model("(float[N,16] x) => (int64[N] y)", body, labels=np.arange(first, first + 16))

    result = opscope.blame(classifier(1000), classifier(1001))
    assert (result.match, result.error, result.coverage.inputs_without_effect) == (False, 1, [])
    assert "the weight labels is shifted by 1" in str(result)


@pytest.mark.parametrize("metric", ["cosine", "kl", "top1"])
def test_no_metric_passes_ruined_scores_beside_boxes(metric):
    def detector(score):
        factors = np.float32([640, 320, 160, 80, score, score])
        return model("(float[N,100,6] x) => (float[N,100,6] y)", "s = Sigmoid(x) y = Mul(s, c)", c=factors)

    assert opscope.blame(detector(1), detector(1.001), metric=metric).match
    assert opscope.blame(detector(1), detector(0), metric=metric).totals[0].ruined_part


def test_an_iterator_that_is_used_up_is_an_error_and_none_generates():
    with pytest.raises(opscope.OpscopeError, match="yields no sample"):
        opscope.blame(EXAMPLE, inputs=iter([]))
    assert opscope.blame(EXAMPLE, inputs=None).seed == 0


def test_what_only_the_reference_has_is_named():
    both = model("(float[4] x, float[4] w) => (float[4] y, float[4] z)", "y = Relu(x) z = Add(x, w)")
    assert "0.01, leaving out z" in str(
        opscope.blame(both, model("(float[4] x) => (float[4] y)", "y = Relu(x)"))
    )
    without = model("(float[4] x) => (float[4] y, float[4] z)", "y = Relu(x) z = Identity(x)")
    assert "which has no such input" in " ".join(opscope.blame(both, without).notes)


@pytest.mark.parametrize("op", ["Relu", "Abs"])
def test_a_fault_that_only_negative_inputs_show(op):
    reference = model("(float[2,8] x) => (float[2,8] y)", f"a = {op}(x) y = Exp(a)")
    candidate = model("(float[2,8] x) => (float[2,8] y)", "y = Exp(x)")
    assert first_culprit(opscope.blame(reference, candidate)) == ["y"]


def test_negative_inputs_are_kept_from_models_that_are_not_made_for_them():
    weight = np.float32(RANDOM.normal(size=(8, 8)))
    reference = model("(float[4,8] x) => (float[4,8] y)", "y = MatMul(x, w)", w=weight)
    calibrated = qdq(reference, [{"x": RANDOM.random((4, 8), np.float32)} for _ in range(99)])
    assert opscope.blame(reference, calibrated, tolerance=0.05).match
    logarithm = model("(float[4,8] x) => (float[4,8] y)", "y = Log(x)")
    assert opscope.blame(logarithm, copied(logarithm)).samples == 1


@pytest.mark.parametrize("name", ["representation", "object_present", "pasted"])
def test_a_name_that_only_contains_a_word_for_a_cache(name):
    def two_outputs(factors):
        signature = f"(float[32,4] x) => (float[32,4] y, float[32,4] {name})"
        return model(signature, f"y = Neg(x) {name} = Mul(x, factors)", factors=np.float32(factors))

    result = opscope.blame(two_outputs([600, 600, 1, 1]), two_outputs([600, 600, 0, 0]))
    assert (result.match, result.totals[1].is_cache) == (False, False)
