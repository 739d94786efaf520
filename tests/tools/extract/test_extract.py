"""Selecting a part of a model, and what the written model holds."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import (
    EXAMPLE,
    TRICKY,
    each_corpus_model,
    needs_corpus,
    parse,
    plain_run,
    recorded,
    save,
    tricky_cases,
)

import opscope
from opscope.analysis.select.tensor_specs import parse_tensor_spec
from opscope.graph.types import ValueType

TOKENS = {"input_ids": np.arange(10).reshape(2, 5), "attention_mask": np.ones((2, 5), np.int64)}
LAYER_0, LAYER_1 = (f"/encoder/layer.{number}/mlp_norm/LayerNormalization_output_0" for number in (0, 1))


def checked(part):
    model = part.to_onnx()
    onnx.checker.check_model(model)
    return model


def dims(info):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


@needs_corpus
@pytest.mark.parametrize("name", tricky_cases())
def test_both_slices_of_each_tricky_case(name, cli, tmp_path):
    case = tricky_cases()[name]
    values = {key: recorded(entry) for key, entry in case["sample_inputs"].items()}
    middle = {case["extract_tensor"]: case["sample_extract_value"]}
    for half, expected in (("head_slice", middle), ("tail_slice", case["sample_outputs"])):
        wanted, path = case[half], tmp_path / f"{half}.onnx"
        report = cli(
            "extract",
            TRICKY / name,
            "--inputs",
            *wanted["inputs"],
            "--outputs",
            *wanted["outputs"],
            "-o",
            path,
            "--json",
        ).json
        assert [tensor["name"] for tensor in report["inputs"]] == wanted["inputs"]
        onnx.checker.check_model(path)
        assert len(onnx.load(path).graph.node) == wanted["top_level_nodes"]
        # Plain ONNX Runtime cannot take or give bfloat16.
        values |= (
            opscope.Session(path).run({key: values[key] for key in wanted["inputs"]})
            if "bf16" in name
            else plain_run(path, values)
        )
        for key, entry in expected.items():
            if isinstance(entry, list):
                assert values[key] == [pytest.approx(row) for row in entry]
            elif (name, half) != ("fp16_overflow_norm.onnx", "tail_slice"):  # the cut makes the overflow real
                assert values[key].dtype == recorded(entry).dtype
                np.testing.assert_allclose(
                    values[key].astype(float), recorded(entry).astype(float), atol=1e-4
                )


@each_corpus_model
@pytest.mark.parametrize("external", [False, True])
def test_cutting_out_everything_keeps_every_weight(path, external, tmp_path):
    opscope.extract(path).save(tmp_path / "whole.onnx", external_data=external)
    before, after = onnx.load(path), onnx.load(tmp_path / "whole.onnx")
    originals = {tensor.name: tensor for tensor in before.graph.initializer}
    for tensor in after.graph.initializer:
        assert (
            numpy_helper.to_array(tensor).tobytes() == numpy_helper.to_array(originals[tensor.name]).tobytes()
            or tensor.string_data
        )
        if not external and not originals[tensor.name].HasField("data_location"):
            assert tensor.SerializeToString() == originals[tensor.name].SerializeToString()
    assert [info.name for info in after.graph.output] == [info.name for info in before.graph.output]
    assert (after.metadata_props, after.producer_name) == (before.metadata_props, before.producer_name)
    onnx.checker.check_model(tmp_path / "whole.onnx")


def test_a_module_gets_its_inputs_worked_out_and_symbols_stay():
    model = checked(opscope.extract(EXAMPLE, modules="encoder/layer.1"))
    assert [(info.name, dims(info)) for info in model.graph.input] == [
        (LAYER_0, ["batch", "sequence", 32]),
        ("/mask/Mul_output_0", ["batch", 1, 1, "sequence"]),
    ]
    assert all("layer.1" in item.name for item in (*model.graph.node, *model.graph.initializer))
    whole = plain_run(EXAMPLE, TOKENS, [LAYER_0, "/mask/Mul_output_0", LAYER_1])
    np.testing.assert_array_equal(plain_run(model, whole)[LAYER_1], whole[LAYER_1])


@pytest.mark.parametrize("spelling", ["layer.1", "/encoder/layer.1/", "encoder.layer.1", "encoder/layer.[1]"])
def test_ways_to_name_a_module(spelling):
    assert opscope.extract(EXAMPLE, modules=spelling).outputs == [LAYER_1]


def test_a_folded_row_names_its_modules():
    assert len(opscope.extract(EXAMPLE, modules="encoder/layer.0-3").nodes) == 140


def test_around_a_node():
    softmax = "/encoder/layer.0/attention/Softmax"
    assert opscope.extract(EXAMPLE, around=softmax, hops=0).nodes == [softmax]
    assert [name.rpartition("/")[2] for name in opscope.extract(EXAMPLE, around=softmax).nodes] == [
        "Add",
        "Softmax",
        "MatMul_1",
    ]


def test_a_node_list_builds_the_same_model():
    part = opscope.extract(EXAMPLE, inputs=LAYER_0, outputs=LAYER_1)
    assert opscope.extract(EXAMPLE, nodes=part.nodes).to_onnx().graph.node == part.to_onnx().graph.node


@needs_corpus
def test_the_node_list_tells_namesakes_apart():
    part = opscope.extract(TRICKY / "duplicate_node_names.onnx", outputs="lin0")
    assert part.nodes == ["MatMul#0", "Add#1"]
    assert opscope.extract(TRICKY / "duplicate_node_names.onnx", nodes=part.nodes[1:]).nodes == ["Add#1"]


def test_cut_points_that_do_not_separate(cli, tmp_path):
    outcome = cli("extract", EXAMPLE, "--inputs", LAYER_0, "-o", tmp_path / "tail.onnx")
    assert "kept too: 'attention_mask'" in outcome.err
    assert [info.name for info in onnx.load(tmp_path / "tail.onnx").graph.input] == [
        LAYER_0,
        "attention_mask",
    ]


def test_cuts_at_inputs_outputs_and_weights():
    model = parse("g (float[2] x) => (float[2] z) <float[2] w = {1, 2}> { y = Add (x, w)  z = Neg (y) }")
    x = {"x": np.ones(2, np.float32)}
    assert opscope.extract(model, inputs="y", outputs="y").nodes == []
    results = plain_run(checked(opscope.extract(model, outputs=["x", "w", "z"])), x)
    assert {name: held.tolist() for name, held in results.items()} == {
        "x": [1, 1],
        "w": [1, 2],
        "z": [-2, -3],
    }
    assert plain_run(checked(opscope.extract(model, inputs=["x", "w"])), x | {"w": x["x"]})["z"].tolist() == [
        -2,
        -2,
    ]


def test_a_cut_at_one_of_a_nodes_several_results():
    model = parse("g (float[2] x) => (float[1] y) { a, b = Split <num_outputs = 2> (x)  y = Sub (a, b) }")
    feeds = {"x": np.array([1, 2], np.float32), "a": np.array([10], np.float32)}
    assert plain_run(checked(opscope.extract(model, inputs="a")), feeds)["y"] == 8


def test_only_the_functions_and_opsets_in_use_are_kept():
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    model = parse(
        """g (bool c, float[2] x) => (float[2] y, float[2] z) {
            y = If (c) <then_branch = a () => (float[2] p) { p = local.Outer (x) }, else_branch = b () => (float[2] q) { q = Abs (x) }>
            z = local.Spare (x)
        }""",
        functions="\n".join(f"{header} {body}" for body in (
            "Inner (v) => (r) { r = Neg (v) }", "Spare (v) => (r) { r = Exp (v) }", "Outer (v) => (r) { r = local.Inner (v) }"
        )),
    )  # fmt: skip
    cut = checked(opscope.extract(model, outputs="y"))
    assert list(cut.functions) == [model.functions[0], model.functions[2]]
    assert [opset.domain for opset in cut.opset_import] == ["", "local"]
    assert cut.graph.node[0] == model.graph.node[0]


@needs_corpus
def test_inside_a_branch(cli, tmp_path):
    path, out = TRICKY / "merged_if_branches.onnx", tmp_path / "branch.onnx"
    message = cli("extract", path, "--outputs", "proj", "-o", out).error
    assert "ambiguous" in message and "/then_branch'" in message and "--scope" in message
    assert cli("extract", path, "--outputs", "proj", "--scope", "then_branch", "-o", out).status == 0
    onnx.checker.check_model(out)
    case = tricky_cases()["merged_if_branches.onnx"]
    feeds = {name: recorded(entry) for name, entry in case["sample_inputs"].items()}
    (logits,) = plain_run(checked(opscope.extract(path, scope="then_branch")), feeds).values()
    np.testing.assert_allclose(logits, recorded(case["sample_extract_value"]), atol=1e-5)


@needs_corpus
def test_inside_a_loop_the_carried_value_becomes_an_input():
    model = checked(opscope.extract(TRICKY / "nested_capture.onnx", outputs="gated"))
    assert [info.name for info in model.graph.input] == ["x", "state"]
    x = np.zeros((2, 3), np.float32)
    np.testing.assert_allclose(plain_run(model, {"x": x, "state": x + 8})["gated"], 8 * 0.5 * 0.5)
    with pytest.raises(opscope.OpscopeError, match="either inside or outside"):
        opscope.extract(TRICKY / "nested_capture.onnx", outputs=["gated", "y"])


def test_container_types_at_a_cut():
    model = parse("""g (float[N] x) => (float[N] y) <int64 zero = {0}> {
        s = SequenceConstruct (x, x)  o = Optional (s)  t = OptionalGetElement (o)  y = SequenceAt (t, zero) }""")
    x = np.ones(3, np.float32)
    for name, kind in (("s", "sequence_type"), ("o", "optional_type")):
        head, tail = (
            checked(opscope.extract(model, outputs=name)),
            checked(opscope.extract(model, inputs=name)),
        )
        assert tail.graph.input[0].type.WhichOneof("value") == kind
        assert plain_run(tail, plain_run(head, {"x": x}))["y"].tolist() == [1, 1, 1]


def test_a_type_from_a_run_keeps_symbols_and_freezes_no_size(tmp_path):
    model = parse("""g (float[N, 3, 3] x) => (int64[] y) {
        inverse = com.microsoft.Inverse (x)  found = NonZero (inverse)  y = Neg (found) }""")
    report = opscope.extract(model, outputs=["inverse", "found"]).save(tmp_path / "head.onnx")
    assert [(t.dtype, t.shape, t.type_from) for t in report.outputs] == [
        ("float32", ("N", None, None), "run"),
        ("int64", (None, None), "inference"),
    ]
    onnx.checker.check_model(tmp_path / "head.onnx")


def test_a_type_that_cannot_be_found_can_be_stated():
    model = parse("g (float[2] x) => (float[2] y) { h = local.Mystery (x)  y = Neg (h) }")
    with pytest.raises(opscope.OpscopeError, match="State it: `inputs='h:"):
        opscope.extract(model, inputs="h").to_onnx()
    assert dims(checked(opscope.extract(model, inputs="h:[2]:float32")).graph.input[0]) == [2]


def test_a_given_shape_reaches_the_outputs():
    model = parse("g (float[1, 4] x) => (float[1, 4] y) <float[1, 4] h> { h = Abs (x)  y = Neg (h) }")
    cut = opscope.extract(model, inputs="x:[5,4]:auto", outputs="y:auto").to_onnx()
    onnx.checker.check_model(cut, full_check=True)
    assert dims(cut.graph.output[0]) == [5, 4]


@pytest.mark.parametrize(
    ("spec", "name", "stated"),
    [
        ("in:0", "in:0", ValueType()),
        ("in:0:auto:auto", "in:0", ValueType()),
        ("in:0:1x3:float16", "in:0", ValueType("float16", (1, 3))),
        ("x:[N,3]", "x", ValueType(None, ("N", 3))),
        ("x:int64", "x", ValueType("int64")),
        ("typo:0", "typo:0", ValueType()),
    ],
)
def test_polygraphys_forms(spec, name, stated):
    assert parse_tensor_spec(spec, {"in:0", "x"}) == (name, stated)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--outputs", "logit"], "Did you mean 'logits'"),
        (["--module", "attention"], "is ambiguous"),
        (["--module", "encoder/layer.9"], "no module matches"),
        (["--module", "mask", "--outputs", "logits"], "not made by any of the selected"),
        (["--scope", "body"], "no nested graphs"),
        (["--hops", "2"], "goes with --around"),
        (["--outputs", ""], "cannot be empty"),
    ],
)
def test_bad_selections_write_nothing(words, message, cli, tmp_path):
    assert message in cli("extract", EXAMPLE, *words, "-o", tmp_path / "out.onnx").error
    assert list(tmp_path.iterdir()) == []


def heavy_model():
    """Large tensors in every place and field that can hold one."""
    values = np.arange(3000, dtype=np.float32)
    typed = helper.make_tensor("typed", TensorProto.FLOAT, [3000], values)
    half = helper.make_tensor("half", TensorProto.FLOAT16, [3000], values % 100)
    model = parse("""g (bool c) => (float[3000] y) {
        k = Constant <value = float {0}> ()   h = Cast <to = 1> (half)
        b = If (c) <then_branch = t () => (float[3000] p) { p = Neg (inner) }, else_branch = e () => (float[3000] q) { q = Abs (raw) }>
        y = Sum (raw, typed, h, k, b) }""")
    model.graph.initializer.extend([numpy_helper.from_array(values, "raw"), typed, half])
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(values))
    model.graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(values, "inner"))
    return model, 2 * values + values % 100


@pytest.mark.parametrize("source", ["memory", "inline", "external"])
@pytest.mark.parametrize("target", ["memory", "inline", "external", "too large", "session"])
def test_weights_travel_between_all_kinds_of_storage(source, target, tmp_path, monkeypatch):
    model, expected = heavy_model()
    if source != "memory":
        onnx.save(
            model, tmp_path / "in.onnx", save_as_external_data=source == "external", convert_attribute=True
        )
        model = tmp_path / "in.onnx"
    feeds = {"c": np.array(True)}
    if target == "session":
        results = opscope.Session(model).run(feeds)
    elif target == "memory":
        results = plain_run(checked(opscope.extract(model)), feeds)
    else:
        monkeypatch.setattr(
            "opscope.onnx_edit.saving.MAX_INLINE_BYTES", 9000 if target == "too large" else 10**9
        )
        report = opscope.extract(model).save(tmp_path / "out.onnx", external_data=target == "external")
        assert (report.file_size < 2000) == (target != "inline") == (tmp_path / "out.onnx.data").exists()
        onnx.checker.check_model(tmp_path / "out.onnx")
        results = plain_run(tmp_path / "out.onnx", feeds)
    np.testing.assert_array_equal(results["y"], expected)


def test_a_session_spills_an_in_memory_model_that_is_too_large(monkeypatch):
    monkeypatch.setattr("opscope.onnx_edit.saving.MAX_INLINE_BYTES", 9000)
    model, expected = heavy_model()
    np.testing.assert_array_equal(opscope.Session(model).run({"c": True})["y"], expected)


def test_existing_files_and_inputs_are_safe(cli, tmp_path):
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(heavy_model()[0], source, save_as_external_data=True, location="other.onnx.data")
    out.write_text("precious")
    assert "--force" in cli("extract", source, "-o", out).error
    assert "never overwritten" in cli("extract", source, "-o", source, "--force").error
    assert (
        "never overwritten"
        in cli("extract", source, "-o", tmp_path / "other.onnx", "--force", "--external-data").error
    )
    assert "no folder" in cli("extract", source, "-o", tmp_path / "absent" / "out.onnx").error
    (tmp_path / "other.onnx.data").write_bytes(b"short")
    assert "too short" in cli("extract", source, "-o", out, "--force").error
    assert out.read_text() == "precious"
    assert cli("extract", save(heavy_model()[0], source), "-o", out, "--force").status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "other.onnx.data", "out.onnx"]


def test_an_interrupted_write_leaves_nothing(cli, tmp_path, monkeypatch):
    def interrupt(pieces):
        yield b"some"
        raise KeyboardInterrupt

    monkeypatch.setattr("opscope.onnx_edit.saving.stream", interrupt)
    assert cli("extract", EXAMPLE, "-o", tmp_path / "out.onnx").status == 130
    assert list(tmp_path.iterdir()) == []


def test_a_size_that_only_looks_like_an_inputs_gets_no_symbol():
    model = parse("g (float[N] x) => (float[] y) { u, at, counts = com.microsoft.Unique (x)  y = Neg (u) }")
    assert [dims(info) for info in opscope.extract(model, outputs=["u", "at"]).to_onnx().graph.output] == [
        [None],
        ["N"],
    ]


def test_a_given_type_reaches_into_branches():
    model = parse("""g (float[4] x, bool c) => (float[4] y) { y = If (c) <
        then_branch = a () => (float[4] p) { p = Neg (x) }, else_branch = b () => (float[4] q) { q = Abs (x) }> }""")
    cut = opscope.extract(model, inputs=["x:[7]:float64", "c"]).to_onnx()
    onnx.checker.check_model(cut, full_check=True)
    assert plain_run(cut, {"x": np.ones(7), "c": np.array(True)})["y"].tolist() == [-1] * 7


@pytest.mark.parametrize(
    ("selection", "words"),
    [({"outputs": "h:int64"}, "no Cast is added"), ({"inputs": "x:[5]"}, "Add 'add' fails")],
)
def test_a_given_type_that_does_not_fit_is_warned_of(selection, words, tmp_path):
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { [add] h = Add (x, w)  y = Neg (h) }"
    )
    assert words in opscope.extract(model, **selection).save(tmp_path / "out.onnx").warnings[0]


@pytest.mark.parametrize("selection", [{"nodes": []}, {"nodes": [0]}, {"inputs": {"input_ids": (2, 4)}}])
def test_selections_that_cannot_be_meant(selection):
    with pytest.raises(opscope.OpscopeError):
        opscope.extract(EXAMPLE, **selection)


def test_a_module_takes_along_the_shape_arithmetic_that_layers_share():
    model = parse(
        """g (float[N, 6] x) => (float[N, 2, 3] y) <int64[2] tail = {2, 3}> {
            rows = Shape <end = 1> (x)  target = Concat <axis = 0> (rows, tail)
            a = Reshape (x, target)  b = Relu (a)  c = Reshape (b, target)  y = Neg (c) }"""
    )
    for node, name in zip(model.graph.node, ["/s", "/t", "/one/a", "/one/b", "/two/c", "/two/y"]):
        node.name = name
    part = opscope.extract(model, modules="two")
    assert sorted(part.inputs) == ["b", "x"]
    feeds = {"x": np.zeros((4, 6), np.float32), "b": np.ones((4, 2, 3), np.float32)}
    assert plain_run(part.to_onnx(), feeds)["y"].tolist() == (-feeds["b"]).tolist()
    assert opscope.extract(model, nodes="/two/*").inputs == ["b", "target"]


def test_a_named_input_that_is_not_needed_is_kept_or_dropped(cli, tmp_path):
    model = save(
        parse("g (float[2] x, float[2] z) => (float[2] y) { a = Relu(x) b = Neg(z) y = Add(a, b) }"),
        tmp_path / "m.onnx",
    )
    kept = opscope.extract(model, inputs=["x", "b"], outputs="a")
    assert (kept.inputs, len(kept.warnings)) == (["x", "b"], 1)
    outcome = cli(
        "extract",
        model,
        "--inputs",
        "x",
        "b",
        "--outputs",
        "a",
        "--drop-unused-inputs",
        "-o",
        tmp_path / "o.onnx",
    )
    assert ([given.name for given in onnx.load(tmp_path / "o.onnx").graph.input], outcome.err) == (["x"], "")
