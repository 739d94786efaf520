"""Wrong outputs that one error over the whole tensor would pass, and harmless ones that must match."""

import numpy as np
import pytest
from blaming import first_culprit, model
from conversions import copied, dynamic_int8, float16, qdq
from support import l2_error, plain_run

import opscope

RANDOM = np.random.default_rng(0)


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


@pytest.mark.parametrize("name", ["representation", "object_present", "pasted"])
def test_a_name_that_only_contains_a_word_for_a_cache(name):
    def two_outputs(factors):
        signature = f"(float[32,4] x) => (float[32,4] y, float[32,4] {name})"
        return model(signature, f"y = Neg(x) {name} = Mul(x, factors)", factors=np.float32(factors))

    result = opscope.blame(two_outputs([600, 600, 1, 1]), two_outputs([600, 600, 0, 0]))
    assert (result.match, result.totals[1].is_cache) == (False, False)
