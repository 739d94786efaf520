"""`opscope edit`. What it writes is checked with onnx and ONNX Runtime alone."""

import json

import numpy as np
import onnx
import pytest
from support import EXAMPLE, FAULT_FILES, l2_error, needs_corpus, parse, plain_run, save, with_weights

import opscope
from opscope.onnx_edit.passes import opset
from opscope.tools.edit import folding

X = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
TOKENS = {"input_ids": np.arange(15).reshape(3, 5), "attention_mask": np.ones((3, 5), np.int64)}
FUNCTION = '<domain: "local", opset_import: ["": 20]> F (v) => (o) { two = Constant<value=float{2}>() four = Mul(two, two) inner = Mul(v, four) o = Softmax<axis=1>(inner) }'
NESTED = """called = local.F(x)
    y = If<then_branch = t () => (float[2,4] r) { wt = Transpose(w) product = MatMul(called, wt) r = Softmax<axis=1>(product) },
           else_branch = e () => (float[2,4] s) { s = Neg(called) }>(c)"""


def model(body, inputs="float[2,4] x", outputs="float[2,4] y", functions="", version=20, **weights):
    return with_weights(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", version, functions), **weights)


def nested():
    return model(NESTED, "float[2,4] x, bool c", functions=FUNCTION, w=W)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.fixture
def edit(tmp_path):
    def run(source, **edits):
        result = opscope.edit(source, tmp_path / "out.onnx", force=True, **edits)
        assert result.written, result
        onnx.checker.check_model(result.path, full_check=True)
        return result, onnx.load(result.path)

    return run


def ops(graph):
    return [node.op_type for node in graph.node]


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_fixing_sizes_lets_the_shape_arithmetic_fold(edit):
    result, edited = edit(EXAMPLE, input_shapes={"input_ids": [3, 5]}, fold_constants=True)
    assert [shape_of(value) for value in (*edited.graph.input, *edited.graph.output)] == [
        [3, 5],
        [3, 5],
        [3, 3],
    ]
    assert not {"Shape", "Range", "Constant"} & set(ops(edited.graph))
    assert (result.verified, result.node_count) == (True, len(edited.graph.node))
    np.testing.assert_allclose(
        plain_run(edited, TOKENS)["logits"], plain_run(EXAMPLE, TOKENS)["logits"], 1e-5
    )


@pytest.mark.parametrize("batch", [1, 2])
def test_freeing_a_batch_that_reshapes_have_baked_in(edit, batch):
    frozen = model(
        "heads = Reshape(x, split) t = Transpose<perm=[0,2,1,3]>(heads) rows = Reshape(t, merged) "
        "s = Softmax(rows) y = Reshape(s, whole)",
        f"float[{batch},3,8] x",
        f"float[{batch},24] y",
        split=[batch, 3, 2, 4],
        merged=[batch * 2, 3, 4],
        whole=[batch, 24],
    )
    result, edited = edit(frozen, input_shapes={"x": ["N", 3, 8]})
    assert (result.verified, shape_of(edited.graph.input[0])) == (True, ["N", 3, 8])
    x = np.random.default_rng(0).normal(size=(5, 3, 8)).astype(np.float32)
    expected = softmax(x.reshape(5, 3, 2, 4).transpose(0, 2, 1, 3), -1).reshape(5, 24)
    np.testing.assert_allclose(plain_run(edited, {"x": x})["y"], expected, 1e-5)


def test_one_fixed_size_becomes_another(edit):
    _, edited = edit(
        model("y = Reshape(x, s)", "float[1,2,2] x", "float[1,4] y", s=[1, 4]), input_shapes="x:2x2x2"
    )
    assert shape_of(edited.graph.output[0]) == [2, 4]
    np.testing.assert_array_equal(plain_run(edited, {"x": X.reshape(2, 2, 2)})["y"], X)


@needs_corpus
@pytest.mark.parametrize("batch", ["N", 3])
def test_a_model_that_declares_a_free_batch_and_runs_only_at_1(edit, batch):
    frozen = onnx.load(FAULT_FILES / "batch_frozen_sim.onnx")
    (source,) = frozen.graph.input
    result, edited = edit(frozen, input_shapes={source.name: [batch, *shape_of(source)[1:]]})
    assert result.verified
    reference = FAULT_FILES / "batch_frozen_ref.onnx"
    feeds = {source.name: np.random.default_rng(0).normal(size=(3, *shape_of(source)[1:])).astype(np.float32)}
    for expected, actual in zip(plain_run(reference, feeds).values(), plain_run(edited, feeds).values()):
        assert l2_error(expected, actual) < 1e-5


@pytest.mark.parametrize(
    "body",
    ["m = ReduceMean(x, zero) y = Sub(x, m)", "y = Concat<axis=1>(x, row)"],
    ids=["mixes the rows", "baked into a weight"],
)
def test_a_batch_that_cannot_be_freed_is_not_written(cli, tmp_path, body):
    frozen = model(body, "float[1,4] x", "float[1,?] y", zero=[0], row=X[:1])
    path = save(frozen, tmp_path / "m.onnx")
    outcome = cli("edit", path, "--input-shapes", "x:[N,4]", "-o", tmp_path / "out.onnx", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["verified"], report["at_fault"]) == (1, False, "input_shapes")
    assert list(tmp_path.iterdir()) == [path]


def test_folding_reaches_into_branches_and_functions(edit):
    result, edited = edit(nested(), fold_constants=True)
    assert ops(edited.functions[0]) == ["Constant", "Mul", "Softmax"]
    assert ops(next(item.g for item in edited.graph.node[1].attribute if item.name == "then_branch")) == [
        "MatMul",
        "Softmax",
    ]
    feeds = {"x": X, "c": np.array(True)}
    np.testing.assert_allclose(plain_run(edited, feeds)["y"], softmax(softmax(4 * X, 1) @ W.T, 1), 1e-5)
    assert (result.verified, result.notes) == (True, [])


def test_a_branch_that_the_shapes_decide_is_inlined(edit):
    body = f"size = Size(x) c = Equal(size, eight) {NESTED}"
    _, edited = edit(model(body, functions=FUNCTION, w=W, eight=8), fold_constants=True)
    assert ops(edited.graph) == ["F", "MatMul", "Softmax"]


def test_folding_leaves_qdq_random_numbers_and_what_would_blow_up_the_file(edit, tmp_path):
    body = """v = DequantizeLinear(q, s) vt = Transpose(v) a = MatMul(x, vt) noise = RandomNormal<shape=[2,4]>()
        ones = ConstantOfShape<value=float[1]{1}>(large) big = Mul(ones, x) b = ReduceMax<keepdims=0>(big, zero)
        y = Sum(a, b, noise)"""
    source = model(body, q=np.int8(W * 20), s=np.float32(0.1), large=[100_000, 2, 4], zero=[0])
    result, edited = edit(source, fold_constants=True)
    assert (ops(edited.graph), result.verified) == (ops(source.graph), True)
    assert result.file_size < 2000


def test_a_tied_weight_is_not_stored_twice(edit):
    body = "a = Gather(table, x) t = Transpose(table) y = MatMul(a, t)"
    source = model(body, "int64[2] x", "float[2,500] y", table=np.ones((500, 100), np.float32))
    assert edit(source, fold_constants=True)[0].file_size < 210_000


def test_a_wrong_edit_is_named_and_nothing_is_written(cli, tmp_path, monkeypatch):
    evaluate = folding._Folding._evaluate
    monkeypatch.setattr(
        folding._Folding,
        "_evaluate",
        lambda *given: ((value, np.asarray(data * 1.1)) for value, data in evaluate(*given)),
    )
    path = save(nested(), tmp_path / "m.onnx")
    (output := tmp_path / "out.onnx").write_text("earlier")
    outcome = cli("edit", path, "--fix", "--fold-constants", "--rename", "y=z", "-o", output, "--force")
    assert (outcome.status, output.read_text()) == (1, "earlier")
    assert "Not written" in outcome.out and "the fault comes with --fold-constants" in outcome.out


def test_renaming_keeps_all_other_names_and_the_metadata(edit):
    source = nested()
    onnx.helper.set_model_props(source, {"author": "us"})
    onnx.helper.set_metadata_props(source.graph.node[0], {"namespace": "encoder/block.0"})
    source.graph.node[0].doc_string = "export.py:11"
    result, edited = edit(source, rename={"x": "image", "y": "scores", "called": "hidden", "inner": "scaled"})
    assert [value.name for value in (*edited.graph.input, *edited.graph.output)] == ["image", "c", "scores"]
    assert edited.functions[0].node[2].output == ["scaled"]
    assert edited.metadata_props == source.metadata_props
    for field in ("name", "metadata_props", "doc_string"):
        assert getattr(edited.graph.node[0], field) == getattr(source.graph.node[0], field)
    feeds = {"x": X, "image": X, "c": np.array(False)}
    np.testing.assert_array_equal(plain_run(edited, feeds)["scores"], plain_run(source, feeds)["y"])
    assert (result.verified, result.error) == (True, 0)


def test_adding_and_removing_outputs(edit):
    source = model("a = Relu(x) y = Neg(a)")
    _, edited = edit(source, add_outputs="a")
    assert [(value.name, shape_of(value)) for value in edited.graph.output] == [("y", [2, 4]), ("a", [2, 4])]
    result, edited = edit(source, add_outputs="a", remove_outputs="y")
    assert (ops(edited.graph), result.verified) == (["Relu"], True)
    np.testing.assert_array_equal(plain_run(edited, {"x": X})["a"], X.clip(0))


def test_edits_that_change_the_results_say_by_how_much(edit):
    source = model("a = MatMul(x, w) b = Relu(a) y = Softmax<axis=1>(b)", w=W)
    before = plain_run(source, {"x": X})["y"]
    for edits, expected in [
        ({"bypass": "b"}, softmax(X @ W, 1)),
        ({"bypass": "Softmax#2"}, (X @ W).clip(0)),
        ({"set_attribute": {"y": {"axis": 0}}}, softmax((X @ W).clip(0), 0)),
        ({"replace_weight": {"w": W.T.astype(np.float64)}}, softmax((X @ W.T).clip(0), 1)),
    ]:
        result, edited = edit(source, inputs={"x": X}, **edits)
        np.testing.assert_allclose(plain_run(edited, {"x": X})["y"], expected, 1e-5)
        assert result.changed_by == pytest.approx(l2_error(before, expected), 1e-3)


def test_a_glob_reaches_into_branches_and_functions(edit):
    _, edited = edit(nested(), set_attribute={"[ro]": {"axis": 0}}, replace_weight={"two": 3})
    actual = plain_run(edited, {"x": X, "c": np.array(True)})["y"]
    np.testing.assert_allclose(actual, softmax(softmax(9 * X, 0) @ W.T, 0), 1e-4)


def test_a_change_that_breaks_the_model_is_not_written(tmp_path):
    source = model("y = MatMul(x, w)", w=W)
    result = opscope.edit(source, tmp_path / "out.onnx", replace_weight={"w": W[:3]})
    assert (result.verified, result.at_fault, list(tmp_path.iterdir())) == (False, "replace_weight", [])


def test_mending_a_model_that_did_not_run(edit):
    broken = model("y = PRelu(x, slope)", slope=np.ones(3, np.float32))
    result, edited = edit(broken, replace_weight={"slope": np.zeros(4)})
    assert result.verified is None and "did not run before the edits, and now does" in result.notes[0]
    np.testing.assert_array_equal(plain_run(edited, {"x": X})["y"], X.clip(0))


def test_where_the_model_cannot_run_verified_says_so(cli, tmp_path):
    path = save(model("y = local.Mine(x)"), tmp_path / "m.onnx")
    words = ("edit", path, "--rename", "y=z", "-o", tmp_path / "out.onnx", "--force")
    assert cli(*words, "--json").json["verified"] is None
    assert "Not verified" in cli(*words).out
    assert cli("edit", EXAMPLE, *words[4:], "--no-verify", "--json").json["verified"] is None


@pytest.mark.parametrize("version", [11, 20])
def test_bound(edit, version):
    body = "total = ReduceSum<keepdims=0>(x) count = Cast<to=7>(total) y = Range(zero, count, one)"
    source = model(body, outputs="int64[n] y", version=version, zero=0, one=1)
    _, edited = edit(source, bound=10)
    lengths = [len(plain_run(edited, {"x": np.full((2, 4), fill, np.float32)})["y"]) for fill in (1, 5)]
    assert lengths == [8, 10]
    summary = opscope.summarize(edited, list_unbounded_dds=True)
    assert (len(summary.unbounded_dds), len(summary.bounded_dds)) == (0, 1)


@pytest.mark.parametrize(("old", "new"), [(11, 18), (13, 21), (20, 19)])
def test_opset(edit, old, new):
    body = "a = MatMul(x, w) m = ReduceMax<keepdims=1>(a) y = Sub(a, m)"
    source = model(body, outputs="float[2,400] y", version=old, w=np.tile(W, 100))
    onnx.helper.set_metadata_props(source.graph.node[0], {"namespace": "head"})
    result, edited = edit(source, opset=new)
    assert ({item.domain: item.version for item in edited.opset_import}[""], result.verified) == (new, True)
    assert (edited.graph.node[0].name, edited.graph.node[0].metadata_props[0].value) == ("a", "head")
    np.testing.assert_array_equal(plain_run(edited, {"x": X})["y"], plain_run(source, {"x": X})["y"])


def test_an_opset_conversion_that_changes_the_results_is_caught(tmp_path, monkeypatch):
    def only_relabel(source, version):
        source.opset_import[0].version = version
        return source

    monkeypatch.setattr(opset.onnx.version_converter, "convert_version", only_relabel)
    source = model("y = Softmax<axis=1>(x)", "float[2,3,4] x", "float[2,3,4] y", version=11)
    assert opscope.edit(source, tmp_path / "out.onnx", opset=13).at_fault == "opset"


def test_external_data_there_and_back(cli, tmp_path):
    apart, whole = tmp_path / "apart.onnx", tmp_path / "whole.onnx"
    assert cli("edit", EXAMPLE, "--external-data", "-o", apart, "--json").json["data_path"] == f"{apart}.data"
    assert apart.stat().st_size < EXAMPLE.stat().st_size / 3
    assert cli("edit", apart, "--inline-data", "-o", whole, "--json").json["data_path"] is None
    for path in (apart, whole):
        np.testing.assert_array_equal(plain_run(path, TOKENS)["logits"], plain_run(EXAMPLE, TOKENS)["logits"])


def test_a_model_over_2_gb(tmp_path):
    rows, columns = 560_000, 1000
    source = model("y = Gather(table, x)", "int64[2] x", f"float[2,{columns}] y")
    table = source.graph.initializer.add(name="table", data_type=1, dims=[rows, columns], data_location=1)
    table.external_data.add(key="location", value="m.data")
    with (tmp_path / "m.data").open("wb") as file:  # a sparse file, but for its last row
        file.seek((rows - 1) * columns * 4)
        file.write(np.arange(columns, dtype=np.float32).tobytes())
    feeds = {"x": np.array([0, rows - 1])}
    output = tmp_path / "out.onnx"
    result = opscope.edit(
        save(source, tmp_path / "m.onnx"), output, rename={"y": "z"}, external_data=False, inputs=feeds
    )
    assert result.verified and "too large for one file" in result.warnings[0]
    np.testing.assert_array_equal(plain_run(output, feeds)["z"][1], np.arange(columns))
    (tmp_path / "out.onnx.data").unlink()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rename", "logit=scores"], "logits"),
        (["--rename", "logits=input_ids"], "in use"),
        (["--rename", "logits"], "OLD=NEW"),
        (["--bypass", "/encoder/layer.1/attention/Sofmax"], "/encoder/layer.1/attention/Softmax"),
        (["--add-outputs", "nothing*"], "nothing*"),
        (["--remove-outputs", "logits"], "at least one output"),
        (["--remove-inputs", "input_ids"], "depend on"),
        (["--input-shapes", "input_id:1x4"], "input_ids"),
        (["--input-shapes", "input_ids:1x4x4"], "cannot be"),
        (["--set-attribute", "*Softmax:axes=1"], "It has: 'axis'"),
        (["--set-attribute", "*Softmax:axis=last"], "takes int"),
        (["--set-attribute", "axis=1"], "NODE:NAME=VALUE"),
        (["--replace-weight", "classifier.bias=absent.npy"], "absent.npy"),
        (["--bound", "100"], "no size without a bound"),
        (["--bound", "logits=MAX"], "put a number"),
        (["--opset", "99"], "no opset 99"),
        (["--opset", "9"], "cannot convert"),
    ],
)
def test_mistakes(cli, tmp_path, words, message):
    assert message in cli("edit", EXAMPLE, *words, "-o", tmp_path / "out.onnx").error
    assert list(tmp_path.iterdir()) == []


def test_no_file_is_overwritten(cli, tmp_path):
    path = save(nested(), tmp_path / "m.onnx")
    assert "never overwritten" in cli("edit", path, "--fix", "-o", path, "--force").error
    assert "--force" in cli("edit", EXAMPLE, "--fix", "-o", path).error


def test_a_functions_attributes(edit):
    function = '<domain: "local", opset_import: ["": 17]> F <slope: float = 0.5> (v) => (o) { o = LeakyRelu<alpha: float = @slope>(v) }'
    source = model("y = local.F(x)", functions=function, version=17)
    for edits, slope in (({"opset": 18}, 0.5), ({"set_attribute": {"y": {"slope": 2}}}, 2)):
        np.testing.assert_allclose(
            plain_run(edit(source, **edits)[1], {"x": X})["y"], np.where(X > 0, X, slope * X)
        )
    with pytest.raises(opscope.OpscopeError, match="It has: 'slope'"):
        edit(source, set_attribute={"y": {"slop": 2}})


def test_a_model_that_loaded_must_still_load(tmp_path):
    picky = model("y = MatMul(x, w)", "float[a,b] x", "float[a,4] y", w=W, s=[37, 41])
    picky.graph.node.append(onnx.helper.make_node("Reshape", ["y", "s"], ["z"]))
    picky.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [37, 41]))
    assert opscope.edit(picky, tmp_path / "out.onnx", input_shapes={"x": [2, 5]}).verified is False


@pytest.mark.parametrize(
    ("body", "second"),
    [
        ("m = Cast<to=1>(mask) n = ReduceMean(m) y = Div(x, n)", "int64[1,4] mask"),
        ("m = Cast<to=1>(ids) n = ReduceMax(m) y = Div(x, n)", "int64[1,4] ids"),
        (
            """y = If<then_branch = t () => (float[1,4] a) { a = Relu(x) },
                    else_branch = e () => (float[1,4] b) { b = Softmax<axis=0>(x) }>(c)""",
            "bool c",
        ),
    ],
    ids=["by a mask", "by integers", "in the other branch"],
)
def test_rows_that_are_mixed_only_for_some_inputs(tmp_path, body, second):
    frozen = model(body, f"float[1,4] x, {second}", "float[1,4] y")
    shapes = {value.name: ["N", 4] for value in frozen.graph.input if value.name != "c"}
    result = opscope.edit(frozen, tmp_path / "out.onnx", input_shapes=shapes)
    assert (result.verified, "one by one" in result.notes[0]) == (False, True)


@pytest.mark.parametrize("count", [1, 2])
def test_mixed_rows_show_with_the_users_samples_too(tmp_path, count):
    frozen = model("m = ReduceMean(x, zero) y = Sub(x, m)", "float[1,4] x", "float[1,4] y", zero=[0])
    samples = [{"x": X[row : row + 1]} for row in range(count)]
    assert (
        opscope.edit(frozen, tmp_path / "out.onnx", input_shapes="x:[N,4]", inputs=samples).verified is False
    )


def test_an_edit_in_a_branch_that_never_ran_has_a_note(tmp_path):
    body = """k = Mul(mode, mode) c = Equal(k, rare)
        y = If<then_branch = t () => (float[2,4] a) { a = LeakyRelu(x) },
               else_branch = e () => (float[2,4] b) { b = Relu(x) }>(c)"""
    branching = model(body, "float[2,4] x, int64 mode", rare=np.int64(37 * 37))
    branching.graph.node[-1].attribute[0].g.node[0].name = "leaky"
    result = opscope.edit(branching, tmp_path / "out.onnx", set_attribute={"leaky": {"alpha": 5.0}})
    assert "No sample has run" in result.notes[0]
