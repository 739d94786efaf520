"""The sizes, masks, branches and values that the samples must cover for a fault to show."""

import numpy as np
import pytest
from blaming import first_culprit, model
from conversions import copied, qdq
from support import EXAMPLE

import opscope

RANDOM = np.random.default_rng(0)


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


def test_a_fault_that_only_odd_sides_show():
    def pool(mode):
        body = f"y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode={mode}>(x)"
        return model("(float[N,3,H,W] x) => (float[N,3,A,B] y)", body)

    assert "ceil_mode is 0, not 1" in str(opscope.blame(pool(1), pool(0)))


def test_an_iterator_that_is_used_up_is_an_error_and_none_generates():
    with pytest.raises(opscope.OpscopeError, match="yields no sample"):
        opscope.blame(EXAMPLE, inputs=iter([]))
    assert opscope.blame(EXAMPLE, inputs=None).seed == 0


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
