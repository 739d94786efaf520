"""Sizes that depend on runtime data."""

import pytest
from support import EXAMPLE, PUBLIC, needs_corpus, parse

import opscope

HEAD = """g (float[N] x, int64 n, int64[1] v, bool go) => (float[] y)
    <int64 zero = {0}, int64 one = {1}, int64 minus = {-1}, int64 cap = {99}, int64 huge = {9223372036854775807}>"""


def found(body, functions=""):
    summary = opscope.summarize(parse(f"{HEAD} {{ {body} }}", functions=functions), list_unbounded_dds=True)
    return [
        [(size.tensor, size.op) for size in listed] for listed in (summary.unbounded_dds, summary.bounded_dds)
    ]


@needs_corpus
def test_polygraphys_example(cli):
    report = cli("inspect", PUBLIC / "trt_unbounded_dds.onnx", "--list-unbounded-dds", "--json").json
    assert [(size["tensor"], size["node"]) for size in report["unbounded_dds"]] == [("cast_out_6", "Range")]
    assert report["bounded_dds"] == []


def test_sizes_from_shapes_are_neither():
    summary = opscope.summarize(EXAMPLE, list_unbounded_dds=True)
    assert summary.unbounded_dds == summary.bounded_dds == []


@pytest.mark.parametrize(
    "call", ["Pad (x, v)", "Tile (x, v)", "Expand (x, v)", "ConstantOfShape (v)", "Resize (x, , , v)"]
)
def test_arguments_that_grow_a_result(call):
    op = call.split()[0]
    assert found(f"y = {call}") == [[("v", op)], []]
    assert found(f"w = Min (v, cap)  y = {call.replace('v', 'w')}") == [[], [("w", op)]]


@pytest.mark.parametrize(
    ("steps", "bounded"),
    [
        ("m = Identity (n)", False),
        ("m = Clip (n, , cap)", True),
        ("m = Clip (n, zero)", False),
        ("m = Clip (n, zero, huge)", False),
        ("m = Min (n, n)", False),
        ("m = Max (n, cap)", False),
        ("s = Size (x)  m = Min (n, s)", True),
        ("a = Min (n, cap)  b = Add (a, one)  m = Mul (b, cap)", True),
        ("a = Min (n, cap)  m = Add (a, n)", False),
        ("a = Min (n, cap)  m = Mul (a, minus)", False),
        ("a = Min (n, cap)  m = Sub (cap, a)", False),
        ("a = Relu (n)  m = Sub (cap, a)", True),
        ("a = IsNaN (x)  b = Cast <to = 7> (a)  m = ReduceSum (b)", True),
        ("m = ArgMax (x)", True),
        ("a = RandomNormal <shape = [1]> ()  m = Cast <to = 7> (a)", False),
    ],
)
def test_what_bounds_a_range(steps, bounded):
    expected = [[("m", "Range")], []]
    assert found(f"{steps}  y = Range (zero, m, one)") == (expected[::-1] if bounded else expected)


def test_a_falling_range_needs_a_lower_bound():
    assert found("m = Min (n, cap)  y = Range (cap, m, minus)")[0] == [("m", "Range")]


def test_selections_are_bounded_and_what_follows_from_them_is_not_listed():
    body = """a = NonZero (x)  s = Shape (a)  y = ConstantOfShape (s)  u = Unique (x)  f = IsNaN (x)
        c = Compress (x, f)  k = NonMaxSuppression (x, x)  fixed = NonZero (cap)"""
    assert found(body) == [
        [],
        [("x", "NonZero"), ("x", "Unique"), ("f", "Compress"), ("x", "NonMaxSuppression")],
    ]


def test_data_reaches_through_functions_per_call():
    functions = '<domain: "local", opset_import: ["": 20]> F (a, b) => (r) { r = Tile (a, b) }'
    assert found("s = Shape (x)  z = local.F (x, s)  y = local.F (x, v)", functions) == [[("b", "Tile")], []]


def test_data_reaches_round_a_loop_and_into_a_branch():
    body = """y = Loop (cap, , one) <body = b (int64 i, bool c, int64 h) => (bool c, int64 next) {
        r = If (go) <then_branch = t () => (int64[] p) { p = Range (zero, h, one) },
                     else_branch = e () => (int64[] q) { q = Range (zero, i, one) }>
        next = Add (h, n) }>"""
    assert found(body) == [[("h", "Range")], []]


@pytest.mark.parametrize(
    ("count", "expected"),
    [("n", [[("n", "Loop")], []]), ("huge", [[("go", "Loop")], []]), ("cap", [[], [("go", "Loop")]])],
)
def test_a_loop_that_stacks_results(count, expected):
    body = "<body = b (int64 i, bool c) => (bool c, float[] row) { row = Neg (x) }>"
    assert found(f"y = Loop ({count}, go) {body}") == expected


def test_a_loop_that_appends_to_its_state():
    body = "<body = b (int64 i, bool c, float[] h) => (bool c, float[] more) { more = Concat <axis = 0> (h, x) }>"
    assert found(f"y = Loop (n, , x) {body}") == [[("n", "Loop")], []]


def test_a_fractional_step_can_be_as_small_as_it_likes():
    assert found("a = Cast <to = 1> (one)  step = Sigmoid (x)  y = Range (a, a, step)") == [
        [("step", "Range")],
        [],
    ]
    assert found("y = Range (zero, cap, n)") == [[], [("n", "Range")]]
