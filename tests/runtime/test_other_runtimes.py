"""LiteRT and OpenVINO in `run`, `time`, `Session` and `blame`, against those runtimes used directly."""

import os
import subprocess
import sys
from importlib import metadata

import numpy as np
import onnx
import pytest
from other_runtimes_support import import_openvino
from support import (
    CORPUS,
    EXAMPLE,
    FAULTY,
    HELPERS,
    needs_corpus,
    parse,
    plain_run,
    recorded_cases,
    save,
    with_weights,
)

import opscope

TFLITE, OPENVINO = CORPUS / "tflite", CORPUS / "openvino"
RANDOM = np.random.default_rng(0)
SHAPES = {"first": (8, 3, 3, 3), "second": (8, 8, 3, 3), "third": (8, 8, 3, 3), "head": (8, 5)}
SHAPES |= {f"{name}_bias": (8,) for name in ("first", "second", "third")}
WEIGHTS = {name: np.float32(RANDOM.normal(0, 0.25, shape)) for name, shape in SHAPES.items()}
NETWORK = with_weights(
    parse("""g (float[N,3,12,12] image, float[N,8] extra) => (float[N,8,6,6] features, float[N,5] scores) {
        c1 = Conv<pads = [1,1,1,1]>(image, first, first_bias)  r1 = Relu(c1)
        c2 = Conv<pads = [1,1,1,1], strides = [2,2]>(r1, second, second_bias)  features = Relu(c2)
        c3 = Conv<pads = [1,1,1,1]>(features, third, third_bias)  r3 = Relu(c3)
        p = GlobalAveragePool(r3)  f = Flatten(p)  s = Add(f, extra)  scores = MatMul(s, head) }"""),
    **WEIGHTS,
)
for node in NETWORK.graph.node:
    node.name = node.output[0]


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ports")
    np.savez(folder / "weights.npz", **WEIGHTS)
    subprocess.run(
        [sys.executable, HELPERS / "writers" / "tflite_ports.py", folder], check=True, capture_output=True
    )
    return folder


def to_openvino(model, path):
    openvino = import_openvino()
    source = save(model, path.with_suffix(".onnx")) if isinstance(model, onnx.ModelProto) else model
    openvino.save_model(openvino.Core().read_model(source), path, compress_to_fp16=False)
    return path


def interpret(path, inputs):
    """Every tensor by LiteRT's built-in kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(
        str(path), experimental_preserve_all_tensors=True, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    for item in interpreter.get_input_details():
        interpreter.set_tensor(item["index"], inputs[item["name"]])
    interpreter.invoke()
    written = {index for op in interpreter._get_ops_details() for index in op["outputs"]}
    details = interpreter.get_tensor_details()
    return {
        item["name"]: interpreter.get_tensor(item["index"]) for item in details if item["index"] in written
    }


def test_ports_to_tflite(ports, cli):
    """One test, as the conversions take some seconds."""
    healthy = opscope.assert_match(NETWORK, ports / "float.tflite")
    assert healthy.error < 1e-5 and "XNNPACK" in healthy.candidate_backend
    assert {pair.reference: pair.by for pair in healthy.pairs} == {
        "image": "shape, channels last",
        "extra": "shape",
        "features": "shape, channels last",
        "scores": "shape",
    }
    quantized = opscope.assert_match(NETWORK, ports / "int8.tflite", tolerance=0.025)
    assert "channels last, quantized to int8" in str(quantized)
    assert opscope.assert_match(ports / "float.tflite", ports / "int8.tflite", tolerance=0.025).error > 1e-3

    for name, nodes, op, words in [
        ("third", {"c3"}, "CONV_2D", ""),
        ("int8_third", {"c3"}, "CONV_2D", ""),
        ("padding", {"c2"}, "CONV_2D", ""),
        ("activation", {"features"}, "CONV_2D", "nothing for the reference's Relu"),
    ]:
        result = opscope.blame(NETWORK, ports / f"{name}.tflite", tolerance=0.025)
        first = result.culprits[0]
        assert not result.match and nodes <= set(first.reference_nodes) and len(first.reference_nodes) <= 4, (
            name
        )
        assert first.ops[0] == op and words in str(result), name

    reversed_roles = opscope.blame(ports / "third.tflite", NETWORK).culprits[0]
    assert "c3" in reversed_roles.nodes
    own = opscope.blame(ports / "float.tflite", ports / "int8_third.tflite", tolerance=0.025).culprits[0]
    assert (
        own.ops[0] == "CONV_2D"
        and own.nodes[0] == opscope.load(ports / "int8_third.tflite").graph.nodes[-4].name
    )

    sample = {"image": RANDOM.random((1, 3, 12, 12), "f"), "extra": RANDOM.random((1, 8), "f")}
    for inputs in (sample, ()):
        assert ["image"] in [
            culprit.nodes
            for culprit in opscope.blame(NETWORK, ports / "int8_narrow.tflite", inputs=inputs).culprits
        ]
    clipped = opscope.blame(NETWORK, ports / "relu6.tflite", val_range={"image": (0, 9)}).culprits[0]
    assert (clipped.reference_nodes, clipped.reasons[0].kind) == (["c1", "r1"], "clipping")
    opscope.assert_match(NETWORK, ports / "uint8.tflite")
    assert opscope.blame(NETWORK, ports / "uint8.tflite", inputs=sample).culprits[0].nodes == ["image"]
    by_signature = {"a": sample["extra"], "b": sample["image"].transpose(0, 2, 3, 1)}
    assert len(opscope.Session(ports / "float.tflite").run(by_signature)) == 2
    outcome = cli(
        "blame", save(NETWORK, ports / "n.onnx"), ports / "third.tflite", "--report", ports / "p.html"
    )
    assert outcome.status == 1 and "in the reference: c3, Conv" in outcome.out

    torch = pytest.importorskip("torch")
    from torch.nn.functional import conv2d

    def function(image, extra):
        weights = {name: torch.from_numpy(array) for name, array in WEIGHTS.items()}
        x = conv2d(image, weights["first"], weights["first_bias"], padding=1).relu()
        x = conv2d(x, weights["second"], weights["second_bias"], 2, 1).relu()
        y = conv2d(x, weights["third"], weights["third_bias"], padding=1).relu()
        return x, (y.mean((2, 3)) + extra) @ weights["head"]

    arguments = tuple(map(torch.from_numpy, sample.values()))
    opscope.assert_match(function, ports / "float.tflite", inputs=arguments)
    first = opscope.blame(function, ports / "third.tflite", inputs=arguments).culprits[0]
    assert first.ops[0] == "CONV_2D" and 'weights["third"]' in first.source[0]


def test_a_transformer_in_openvino(tmp_path):
    healthy = opscope.assert_match(EXAMPLE, to_openvino(EXAMPLE, tmp_path / "good.xml"), tolerance=1e-4)
    assert "(f32)" in healthy.candidate_backend
    faulty = to_openvino(FAULTY, tmp_path / "bad.xml")
    culprits = opscope.blame(EXAMPLE, faulty).culprits
    assert "/encoder/layer.2/attention/value/MatMul" in culprits[0].reference_nodes
    assert "/encoder/layer.1/attention/Softmax" in culprits[1].reference_nodes and len(culprits) == 2
    assert "value/MatMul" in opscope.blame(tmp_path / "good.xml", faulty).culprits[0].nodes[0]


def test_inputs_and_outputs_that_only_their_values_tell_apart(tmp_path):
    text = "g (float[4,6] {}, float[4,6] {}) => (float[4,6] {}, float[4,6] {}) {{ {} }}"
    body = "e = Exp({0}) s = Sin({1}) d = Sub(e, s) t = Tanh(d) {2} = Mul(t, e) {3} = Add(t, s)"
    reference = parse(text.format("a", "b", "y", "z", body.format("a", "b", "y", "z")))
    shuffled = parse(text.format("q", "p", "v", "u", body.format("p", "q", "u", "v")))
    result = opscope.assert_match(reference, to_openvino(shuffled, tmp_path / "m.xml"))
    assert [(pair.reference, pair.candidate, pair.by) for pair in result.pairs] == [
        (ours, theirs, "values") for ours, theirs in zip("abyz", "pquv")
    ]
    # With the same names, a swap is a fault.
    swapped = parse(text.format("a", "b", "y", "z", body.format("b", "a", "y", "z")))
    assert not opscope.blame(reference, to_openvino(swapped, tmp_path / "s.xml")).match


@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(x) s = Softmax(e) y = Transpose<perm = [0,2,1]>(s)",
        "t = Transpose<perm = [0,2,1]>(x) e = Exp(t) y = Softmax(e)",
    ],
    ids=["output", "input"],
)
def test_a_stray_transpose_is_no_layout_for_openvino(body, tmp_path):
    text = "g (float[1,4,4] x) => (float[1,4,4] y) {{ {} }}"
    candidate = to_openvino(parse(text.format(body)), tmp_path / "m.xml")
    assert not opscope.blame(parse(text.format("e = Exp(x) y = Softmax(e)")), candidate).match


def test_a_conversion_that_runs_at_only_one_size(tmp_path):
    text = "g (float[N,4] x) => (float[N,2,2] y) <int64[3] s = {{{},2,2}}> {{ e = Exp(x) y = Reshape(e, s) }}"
    result = opscope.blame(parse(text.format(-1)), to_openvino(parse(text.format(1)), tmp_path / "m.xml"))
    assert not result.match and result.culprits[0].ops == ["Reshape"]


@needs_corpus
@pytest.mark.parametrize("name", ["keras_cnn_fp16", "litert_torch_encoder", "trained_lstm"])
def test_every_tensor_of_a_tflite_model(name, tmp_path):
    path = TFLITE / f"{name}.tflite"
    opscope.run(path, save_inputs=tmp_path / "in.npz")
    inputs = dict(np.load(tmp_path / "in.npz"))
    expected = interpret(path, inputs)
    found = opscope.Session(path, outputs=list(expected)).run(inputs)
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-3, atol=1e-4, err_msg=key)


@needs_corpus
@pytest.mark.parametrize("folder", [TFLITE, OPENVINO], ids=["tflite", "openvino"])
def test_the_corpus_runs_or_is_refused_with_the_runtimes_reason(folder, cli):
    for name, facts in recorded_cases(folder).items():
        outcome = cli("run", folder / name)
        if outcome.status == 2:
            assert "interpreter_refuses" in facts or "crashed" in outcome.error, outcome.err
            assert "rejects the model" in outcome.error


@needs_corpus
def test_quantized_forms_of_the_corpus():
    result = opscope.blame(OPENVINO / "cnn_fp32.xml", OPENVINO / "cnn_int8_fakequantize.xml", tolerance=1e-3)
    assert not result.match and any("FakeQuantize" in culprit.ops for culprit in result.culprits)
    opscope.assert_match(OPENVINO / "cnn_fp32.xml", OPENVINO / "cnn_fp16.xml")
    result = opscope.blame(TFLITE / "keras_cnn_float.tflite", TFLITE / "keras_cnn_int8.tflite")
    assert result.culprits[0].reasons[0].kind in ("clipping", "rounding")
    alone = opscope.assert_match(TFLITE / "keras_cnn_float.tflite")
    assert "built-in" in alone.reference_backend and "XNNPACK" in alone.candidate_backend


@needs_corpus
def test_a_session_keeps_state_and_a_comparison_does_not():
    session, ones = opscope.Session(OPENVINO / "stateful.xml"), {"x": np.ones((1, 4), np.float32)}
    assert [session.run(ones)["total"].max() for _ in range(3)] == [1, 2, 3]
    assert [tensor.max for tensor in opscope.run(OPENVINO / "stateful.xml", inputs=[ones, ones]).tensors] == [
        1,
        1,
    ]


@needs_corpus
def test_another_signature():
    from ai_edge_litert.interpreter import Interpreter

    path = TFLITE / "if_while_two_signatures.tflite"
    interpreter = Interpreter(str(path))
    for signature in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(signature)
        details = runner.get_input_details()
        inputs = {key: np.full(item["shape"], 3, item["dtype"]) for key, item in details.items()}
        session = opscope.Session(opscope.load(path, signature=signature))
        found = session.run({details[key]["name"]: array for key, array in inputs.items()})
        for key, array in runner(**inputs).items():
            np.testing.assert_allclose(found[runner.get_output_details()[key]["name"]], array, rtol=1e-5)


@needs_corpus
@pytest.mark.parametrize(
    ("path", "op"),
    [(TFLITE / "keras_cnn_float.tflite", "CONV_2D"), (OPENVINO / "encoder_fp32.xml", "MatMul")],
)
def test_time(path, op):
    timing = opscope.time_model(path, runs=3)
    row = next(row for row in timing.operators if row.op == op)
    assert timing.latency.runs == 3 and 0 < row.ms <= timing.total_ms and row.macs > 0


def test_the_origin_of_a_nan(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { n = Neg(x) r = Sqrt(n) y = Add(r, x) }")
    assert opscope.run(to_openvino(model, tmp_path / "m.xml")).first_non_finite.op == "Sqrt"


def test_the_precision_is_float32_unless_it_is_asked_for(tmp_path, cli):
    path = to_openvino(NETWORK, tmp_path / "m.xml")
    sample = {"image": RANDOM.random((1, 3, 12, 12), "f"), "extra": RANDOM.random((1, 8), "f")}
    np.testing.assert_allclose(
        opscope.Session(path).run(sample)["scores"], plain_run(NETWORK, sample)["scores"], rtol=1e-4
    )
    asked = cli(
        "run", path, "--providers", "cpu", "--provider-option", "INFERENCE_PRECISION_HINT=bf16", "--json"
    )
    settings = {"INFERENCE_PRECISION_HINT": "bf16"}
    real = (
        import_openvino().Core().compile_model(path, "CPU", settings).get_property("INFERENCE_PRECISION_HINT")
    )
    assert f"({real.get_type_name()})" in asked.json["backend"]
    assert "takes only --providers and --threads" in cli("run", path, "--optimization", "all").error
    assert "must be ONNX" in cli("blame", tmp_path / "m.onnx", path, "--fix", "-o", tmp_path / "f.onnx").error


@needs_corpus
def test_a_runtime_that_dies_does_not_take_opscope_with_it():
    session = opscope.Session(TFLITE / "hello_world_float.tflite")
    inputs = {session.input_names[0]: np.ones((1, 1), np.float32)}
    expected = session.run(inputs)
    session._engine._worker._process.terminate()
    with pytest.raises(opscope.OpscopeError, match=r"LiteRT crashed \(Terminated\)"):
        session.run(inputs)
    assert session.run(inputs) == expected


@needs_corpus
def test_a_missing_runtime_gets_the_install_command(cli, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    assert 'pip install "opscope[litert]"' in cli("run", TFLITE / "hello_world_float.tflite").error
    assert 'pip install "opscope[openvino]"' in cli("time", OPENVINO / "cnn_fp32.xml").error


@needs_corpus
def test_openvinos_telemetry_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    assert opscope.run(OPENVINO / "cnn_fp32.xml").tensors and not (tmp_path / "imported").exists()
