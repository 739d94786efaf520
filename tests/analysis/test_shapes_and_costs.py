"""Shape inference, MACs and activation bytes."""

import numpy as np
import onnx
import pytest
from support import EXAMPLE, PUBLIC, TRICKY, load_internal, needs_corpus, parse, plain_run, save

import opscope
from opscope.analysis.shapes.shape_text import parse_shapes


def inferred(graph, **options):
    return opscope.summarize(parse(graph, **options), shape_inference=True, show="layers")


def test_every_inferred_shape_is_the_one_that_onnx_runtime_makes():
    summary = opscope.summarize(EXAMPLE, input_shapes={"input_ids": [3, 5]}, show="layers")
    shapes = {
        out.name: out.shape for layer in summary.graph.layers for out in layer.outputs if out.kind == "tensor"
    }
    feeds = dict.fromkeys(["input_ids", "attention_mask"], np.ones((3, 5), np.int64))
    results = plain_run(EXAMPLE, feeds, shapes).values()
    assert list(shapes.values()) == [result.shape for result in results]
    assert summary.activation_bytes.value == sum(result.nbytes for result in results)


@pytest.mark.parametrize(
    ("call", "is_known"),
    [
        ("QLinearGlobalAveragePool(x, s, z, s, z)", True),
        ("QLinearAveragePool<kernel_shape=[2,2], strides=[2,2]>(x, s, z, s, z)", True),
        ("QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", False),
        ("QGemm(m, s, z, m, s, z, , s, z)", True),
    ],
)
def test_onnx_runtimes_quantized_operators(call, is_known):
    model = parse(
        f"""g (uint8[2,3,4,6] x, uint8[4,4] m) => (float[] y) <float s = {{0.1}}, uint8 z = {{3}}> {{
            q = com.microsoft.{call}  y = DequantizeLinear(q, s, z) }}"""
    )
    feeds = {"x": np.ones((2, 3, 4, 6), np.uint8), "m": np.ones((4, 4), np.uint8)}
    result = plain_run(model, feeds, ["q"])["q"]
    (inferred,) = opscope.summarize(model, show="layers", shape_inference=True).graph.layers[0].outputs
    assert (inferred.dtype, inferred.shape) == (("uint8", result.shape) if is_known else (None, None))


def test_symbolic_macs(cli):
    report = cli("inspect", EXAMPLE, "--shape-inference", "--json").json
    per_token, per_pair = 4 * 8 * 32 * 32, 4 * 2 * 32
    assert report["macs"] is None
    assert (
        report["macs_formula"]
        == f"{per_pair}*batch*sequence*sequence + {per_token}*batch*sequence + 96*batch"
    )
    sized = cli("inspect", EXAMPLE, "--input-shapes", "*:2x10", "--json").json
    assert sized["macs"] == per_pair * 200 + per_token * 20 + 96 * 2


@needs_corpus
def test_resnet50_has_4_1_giga_macs():
    macs = opscope.summarize(PUBLIC / "onnx_light_resnet50.onnx", shape_inference=True).macs.value
    assert round(macs / 1e9, 1) == 4.1


@pytest.mark.parametrize(
    ("inputs", "call", "macs"),
    [
        ("float[2,1,3,4] a, float[5,4,6] b", "MatMul (a, b)", 2 * 5 * 3 * 4 * 6),
        ("float[4] a, float[4] b", "MatMul (a, b)", 4),
        ("float[4,3] a, float[5,4] b", "Gemm <transA = 1, transB = 1> (a, b)", 60),
        ("float[1,8,9,9] a, float[4,2,3,3] b", "Conv <group = 4, strides = [2, 2]> (a, b)", 4 * 4 * 4 * 18),
        ("float[1,2,5,5] a, float[2,3,3,3] b", "ConvTranspose <strides = [2, 2]> (a, b)", 50 * 27),
        ("float[7,2,3] a, float[1,20,3] w, float[1,20,5] r", "LSTM <hidden_size = 5> (a, w, r)", 14 * 160),
        ("float[2,3,4] a, float[1,4,5] b", 'Einsum <equation = "...ij,...jk->...ik"> (a, b)', 120),
        ("float[1,4,3,8] q, float[1,2,5,8] k, float[1,2,5,6] v", "Attention (q, k, v)", 4 * 3 * 5 * (8 + 6)),
        ("float[1,3,8] q, float[1,5,8] k", "com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, k)", 240),
        (
            "float[3,32] a, uint8[4,1,16] b, float[4] s",
            "com.microsoft.MatMulNBits <K = 32, N = 4> (a, b, s)",
            384,
        ),
        ("float[0,4] a, float[4,2] b", "MatMul (a, b)", 0),
        ("float[9] a", "Relu (a)", 0),
    ],
)
def test_macs_of_one_operator(inputs, call, macs):
    assert inferred(f"g ({inputs}) => (float[] y) {{ y = {call} }}", opset=23).macs.value == macs


def test_what_is_unknown_is_not_zero(cli, tmp_path):
    graph = "g (float[2,2] x) => (float[] y) { a = MatMul (x, x)  b = local.Mystery (a)  y = MatMul (b, x) }"
    summary = inferred(graph)
    assert (summary.macs.value, summary.macs.formula(), summary.macs.unknown) == (None, "8", 2)
    assert (summary.activation_bytes.value, summary.shapes.known) == (None, 1)
    onnx.save(parse(graph), tmp_path / "m.onnx")
    assert (
        "8 + ?  (? is 2 nodes of unknown cost)"
        in cli("inspect", tmp_path / "m.onnx", "--shape-inference").out
    )


def test_a_conflict_costs_only_its_own_branch():
    summary = inferred(
        "g (float[2] a, float[3] b) => (float[] x, float[] y) { [bad] x = Add (a, b)  y = Neg (b) }"
    )
    assert [tensor.shape for tensor in summary.outputs] == [None, (3,)]
    assert "shape conflict at Add 'bad'" in summary.warnings[0]


def test_a_wrong_declaration_is_reported():
    summary = inferred("g (float[2] a) => (float[5] y) { y = Neg (a) }")
    assert summary.outputs[0].shape == (2,) and "declared float32[5]" in summary.warnings[0]


def test_the_way_that_torch_exports_expand():
    summary = inferred("""g (float[B,1] x) => (float[] y) <int64[2] rest = {-1, 4}, int64 minus = {-1}> {
        b = Shape <end = 1> (x)   sizes = Concat <axis = 0> (b, rest)   n = Shape (sizes)
        ones = ConstantOfShape <value = int64[1] {1}> (n)   flags = Mul (ones, minus)
        keep = Equal (sizes, flags)   target = Where (keep, ones, sizes)   y = Expand (x, target)
    }""")
    assert summary.outputs[0].shape == ("B", "B", 4)


def test_dimension_names_are_never_evaluated():
    summary = inferred('g (float["9**9**9**9", "a b"] x) => (float[] y) { y = Concat <axis = 1> (x, x) }')
    assert summary.outputs[0].shape == ("9**9**9**9", "2*(a b)")


LOOP = """g (float[1,4] x, float[4,4] w, bool go) => (float[] grown, float[] stacked) <int64 n = {5}, bool yes = {1}> {
    grown, stacked = Loop (n, CONDITION, x) <body = b (int64 i, bool c, float[] h) => (bool c, float[] more, float[] row) {
        row = MatMul (x, w)   more = Concat <axis = 0> (h, row)
    }>
}"""


def test_a_loop_multiplies_its_cost_and_a_growing_size_is_unknown():
    summary = inferred(LOOP.replace("CONDITION", "yes"))
    assert [tensor.shape for tensor in summary.outputs] == [(None, 4), (5, 1, 4)]
    assert summary.macs.value == 5 * 16


def test_a_loop_that_may_stop_early_has_an_unknown_cost():
    summary = inferred(LOOP.replace("CONDITION", "go"))
    assert (summary.outputs[1].shape, summary.macs.value) == ((None, 1, 4), None)


def test_a_branch_costs_as_much_as_its_larger_side():
    summary = inferred("""g (bool c, float[2,2] x) => (float[] y) { y = If (c) <
        then_branch = a () => (float[] p) { p = MatMul (x, x) },
        else_branch = b () => (float[] q) { t = MatMul (x, x)  q = MatMul (t, x) }> }""")
    assert (summary.macs.value, summary.modules.macs.value, summary.outputs[0].shape) == (16, 16, (2, 2))


def test_each_call_of_a_function_has_its_own_shapes():
    summary = inferred(
        "g (float[2,3] a, float[5,3] b) => (float[] x, float[] y) { x = local.F (a)  y = local.F <flip = 0> (b) }",
        functions="""<domain: "local", opset_import: ["": 20]>
            F <flip: int = 1> (v) => (r) { t = Transpose (v)  s = Gemm (t, v)  r = Gemm <transB: int = @flip> (v, s) }""",
    )
    assert [layer.macs.value for layer in summary.graph.layers] == [2 * 18, 2 * 45]
    assert [layer.outputs[0].shape for layer in summary.function_bodies[0].layers] == [
        (3, None),
        (3, 3),
        (None, 3),
    ]


def test_a_recursive_function_is_unknown():
    functions = '<domain: "local", opset_import: ["local": 1]> F (v) => (r) { r = local.F (v) }'
    assert (
        inferred("g (float[2] a) => (float[] y) { y = local.F (a) }", functions=functions).macs.value is None
    )


@needs_corpus
def test_minus_one_is_unknown():
    summary = opscope.summarize(TRICKY / "dim_minus_one.onnx", shape_inference=True)
    assert (summary.outputs[0].shape, summary.activation_bytes.value) == ((4, None), None)
    assert opscope.summarize(TRICKY / "dim_minus_one.onnx", input_shapes={"x": (2, 3, 4)}).outputs[
        0
    ].shape == (4, 6)


def test_given_shapes_reach_other_inputs_and_leave_the_model_as_it_was():
    model = load_internal(parse('g (float[B,S] a, float[B,P] b, float[B,"P + S"] c) => (float[B,S] a) {}'))
    summary = opscope.summarize(model, input_shapes={"[ab]": [2, 9], "a": [2, 1]})
    assert [tensor.shape for tensor in summary.inputs] == [(2, 1), (2, 9), (2, 10)]
    assert opscope.summarize(model).inputs[0].shape == ("B", "S")


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ("input_id:1x2", "Did you mean 'input_ids'"),
        ("input_ids:1x2x3", "it has 2 dimensions, not 3"),
        ("input_ids", "cannot read the shape"),
        ("input_ids:[1,2.5]", "'2.5'"),
        ("input_ids:1x2,input_ids:1x3", "two different shapes"),
    ],
)
def test_bad_shapes(shapes, words, cli):
    assert words in cli("inspect", EXAMPLE, "--input-shapes", shapes).error


def test_a_fixed_dimension_cannot_change():
    with pytest.raises(opscope.OpscopeError, match="axis 1 is fixed at 3"):
        opscope.summarize(parse("g (float[N,3] x) => (float[N,3] x) {}"), input_shapes={"x": [1, 4]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x:[1,3, 224]", {"x": (1, 3, 224)}),
        ("x:1x3x224,y:1x8", {"x": (1, 3, 224), "y": (1, 8)}),
        ("in:0:1x3", {"in:0": (1, 3)}),
        ("'in:0':4,s:scalar,t:[]", {"in:0": (4,), "s": (), "t": ()}),
        ("a:0,b:0:2x2", {"a:0,b:0": (2, 2)}),
        ("größe (m²):[batch,-1]", {"größe (m²)": ("batch", None)}),
    ],
)
def test_ways_to_write_shapes(text, expected):
    assert parse_shapes([text], {"a:0,b:0"}) == expected


@pytest.mark.parametrize(
    ("inputs", "call", "shape"),
    [
        (
            "float[2,8] x, float[8] w",
            "LayerNormalization (x, w)",
            (2, 8),
        ),  # ONNX Runtime writes it into opset 11
        ("float[2,8] x, float[8] w", "SimplifiedLayerNormalization (x, w)", (2, 8)),
        ("float[1,2,5,5] x, float[4,2,3,3] w", "com.microsoft.FusedConv (x, w)", (1, 4, 3, 3)),
        ("float[N,8] x", "Slice (x, zero, four, zero)", ("Min(4, N)", 8)),
        ("float[N,8] x", "Slice (x, one, four, zero)", (None, 8)),
    ],
)
def test_gaps_in_the_inference_library(inputs, call, shape):
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}"
    assert (
        inferred(f"g ({inputs}) => (float[] y) <{constants}> {{ y = {call} }}", opset=11).outputs[0].shape
        == shape
    )


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        ("float[1,3,4] a, float[1,3,5] b", "Concat <axis = 1> (a, b)"),
        ("float[1,1,2] a, float[1,1,7] b", "Conv (a, b)"),
    ],
)
def test_impossible_shapes_are_conflicts(inputs, call):
    summary = inferred(f"g ({inputs}) => (float[] y) {{ [bad] y = {call} }}")
    assert "shape conflict" in summary.warnings[0]
    assert (summary.outputs[0].shape, list(summary.shapes.lost_at.values())) == (None, [["bad"]])


def test_expressions_do_not_explode():
    steps = " ".join(
        f"p{n} = MaxPool <kernel_shape = [3], strides = [2]> (h{n})  h{n + 1} = Concat <axis = 2> (p{n}, h{n})"
        for n in range(25)
    )
    assert inferred(f"g (float[1,1,N] h0) => (float[] h25) {{ {steps} }}").outputs[0].shape == (1, 1, None)


def test_a_branch_that_the_shapes_rule_out_costs_nothing():
    summary = inferred("""g (float[2,2] x) => (float[] y) <int64 four = {4}> { n = Size (x)  c = Equal (n, four)  y = If (c) <
        then_branch = a () => (float[] p) { p = Neg (x) }, else_branch = b () => (float[] q) { q = MatMul (x, x) }> }""")
    assert summary.macs.value == 0


def test_sizes_that_contradict_a_symbol_are_named():
    summary = opscope.summarize(EXAMPLE, input_shapes="input_ids:1x8,attention_mask:1x4")
    assert summary.warnings[0] == "sequence is 8 in 'input_ids' but 4 in 'attention_mask'"


def test_costs_that_were_not_asked_for_are_null(cli):
    summary = cli("inspect", EXAMPLE, "--json").json
    for row in (summary, summary["modules"]):
        assert [row[key] for key in ("macs", "macs_formula", "activation_bytes_unknown_nodes")] == [None] * 3


def test_costs_outside_all_modules_have_a_row(cli, tmp_path):
    model = parse("g (float[100] x) => (float[200] y) { a = Relu(x)  b = Neg(a)  y = Concat<axis=0>(a, b) }")
    for node, name in zip(model.graph.node, ("/one/Relu", "/two/Neg", "/Concat")):
        node.name = name
    rows = cli("inspect", save(model, tmp_path / "m.onnx"), "--shape-inference").out.splitlines()
    assert [row.split()[2:] for row in rows if "(own nodes)" in row] == [["1", "-", "-", "-", "800", "B"]]


def test_a_reshape_to_an_unknown_rank_keeps_its_type():
    summary = inferred("g (float[6] x, int64[K] s) => (float[] y) { a = Reshape(x, s) y = Relu(a) }")
    assert summary.graph.layers[0].outputs[0].dtype == "float32"
