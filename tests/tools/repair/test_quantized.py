"""Repairs of quantized models. ONNX Runtime alone judges them, on samples that the repair never saw."""

import json
from functools import cache, partial

import numpy as np
import onnx
import pytest
from conversions import dynamic_int8, four_bit, qdq
from make_tiny_transformer import make_model
from onnxruntime.quantization import QuantType
from repairing import changed_nodes, cnn, floats, outputs_of, perceptron, samples_for, true_error, valid
from support import parse, with_weights

import opscope

STATIC = {"per_channel": False, "nodes_to_quantize": None}
SIGNED = {"activation_type": QuantType.QInt8, "weight_type": QuantType.QInt8}
QUANTIZERS = {
    "QDQ": partial(qdq, **STATIC),
    "QDQ of int8": partial(qdq, **STATIC, **SIGNED),
    "QDQ, symmetric": partial(qdq, **STATIC, **SIGNED, extra_options={"ActivationSymmetric": True}),
    "QDQ, with float weights": partial(qdq, **STATIC, extra_options={"AddQDQPairToWeight": True}),
    "QOperator": partial(qdq, layout="QOperator", **STATIC, weight_type=QuantType.QInt8),
    "dynamic": dynamic_int8,
}
CHEAP = {"float_activation", "range", "per_channel", "uint8_weights"}


@cache
def pair(make, quantizer, opset=17):
    reference = make(opset)
    return reference, QUANTIZERS[quantizer](reference, samples_for(reference, 64))


def repair(reference, candidate, folder, **options):
    if "inputs" not in options:
        options["inputs"] = samples_for(reference, 16)
    result = opscope.repair(reference, candidate, folder / "out.onnx", force=True, **options)
    return result, valid(folder / "out.onnx")


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("make", [perceptron, cnn])
def test_cheap_remedies_meet_the_budget(make, quantizer, opset, tmp_path):
    reference, candidate = pair(make, quantizer, opset)
    unseen = [{"x": np.concatenate([sample["x"] for sample in samples_for(reference, 16, seed=900)])}]
    assert true_error(reference, candidate, unseen) > 0.05
    result, repaired = repair(reference, candidate, tmp_path, tolerance=0.04)
    assert result.match
    assert true_error(reference, repaired, unseen) < 0.05 > true_error(reference, repaired, unseen, False)
    assert result.error == pytest.approx(
        true_error(reference, repaired, samples_for(reference, 16)[1::4]), rel=1e-3
    )
    assert {change.kind for change in result.changes} <= CHEAP
    assert result.file_size == (tmp_path / "out.onnx").stat().st_size
    assert changed_nodes(candidate, repaired) <= {name for change in result.changes for name in change.nodes}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("make", [perceptron, cnn])
def test_any_mix_of_remedies_makes_a_sound_model(make, quantizer, tmp_path, monkeypatch):
    """All of them together give the reference's results, and no mix is much worse than the candidate."""
    from opscope.tools.repair import method
    from opscope.tools.repair.recipe import Recipe

    plans, plan = [], method._plan
    monkeypatch.setattr(method, "_plan", lambda *arguments: plans.append(plan(*arguments)) or plans[0])
    reference, candidate = pair(make, quantizer)
    samples = samples_for(reference, 2)
    _, repaired = repair(reference, candidate, tmp_path, tolerance=1e-5, inputs=samples)
    assert true_error(reference, repaired, samples) < 1e-5
    before = true_error(reference, candidate, samples, optimized=False)
    random = np.random.default_rng(0)
    for _ in range(8):
        share = random.random()
        remedies = [method._UINT8_WEIGHTS, *(step.remedy for step in plans[0])]
        (tmp_path / "r.json").write_bytes(
            Recipe(None, [r for r in remedies if random.random() < share]).to_bytes()
        )
        result, mixed = repair(reference, candidate, tmp_path, recipe=tmp_path / "r.json", inputs=samples)
        assert true_error(reference, mixed, samples, optimized=False) < 1.5 * before
        assert changed_nodes(candidate, mixed) <= {name for change in result.changes for name in change.nodes}


@pytest.mark.parametrize("layout", ["QDQ", "QOperator"])
def test_ranges_from_the_wrong_data_are_replaced(layout, tmp_path):
    """The layers keep their integer kernels, and their biases follow the new scales."""
    text = "g (float[N,4,6,6] x) => (float[N,8,4,4] y) { a = Conv(x, w, b) r = Relu(a) y = Conv(r, v, c) }"
    weights = {
        "w": floats(0, 8, 4, 3, 3),
        "b": floats(1, 8),
        "v": floats(2, 8, 8, 1, 1),
        "c": floats(3, 8, scale=9),
    }
    reference = with_weights(parse(text, 17), **weights)
    calibration = [{"x": sample["x"] * 40} for sample in samples_for(reference, 8)]
    candidate = qdq(reference, calibration, layout, per_channel=False)
    result, repaired = repair(reference, candidate, tmp_path, tolerance=0.06)
    assert {change.kind for change in result.changes} == {"range"}
    assert true_error(reference, repaired, samples_for(reference, 8, seed=900)) < 0.06
    assert [node.op_type for node in repaired.graph.node].count("QuantizeLinear") == (
        3 if layout == "QDQ" else 1
    )


@pytest.mark.parametrize("layout", ["QOperator", "QDQ"])
def test_four_bits_become_eight_where_it_matters(layout, tmp_path):
    text = "g (float[N,80] x) => (float[N,64] y) { a = MatMul(x, w) b = MatMul(x, v) y = Add(a, b) }"
    reference = with_weights(parse(text, 21), w=floats(0, 80, 64), v=floats(1, 80, 64, scale=0.01))
    result, repaired = repair(reference, four_bit(reference, [], layout), tmp_path, tolerance=0.03)
    assert [(change.kind, change.reference_nodes) for change in result.changes] == [("more_bits", ["a"])]
    assert true_error(reference, repaired, samples_for(reference, 8, seed=900)) < 0.03


@pytest.mark.parametrize("quantizer", ["QDQ", "dynamic"])
def test_a_table_gets_a_scale_for_each_column_and_only_its_rows_are_dequantized(quantizer, tmp_path):
    table = floats(0, 300, 16)
    table[:, 0] *= 80
    text = "g (int64[N] ids) => (float[N,16] y) { rows = Gather(table, ids) y = Tanh(rows) }"
    reference = with_weights(parse(text, 17), table=table)
    samples = [{"ids": ids} for ids in np.random.default_rng(0).integers(300, size=(12, 9))]
    if quantizer == "QDQ":
        text = "g (int64[N] ids) => (float[N,16] y) { t = DequantizeLinear(codes, s) rows = Gather(t, ids) y = Tanh(rows) }"
        scale = np.abs(table).max() / np.float32(127)
        candidate = with_weights(parse(text, 17), codes=np.int8(np.rint(table / scale)), s=scale)
    else:
        candidate = dynamic_int8(reference, [])
    result, repaired = repair(reference, candidate, tmp_path, tolerance=0.05, inputs=samples[:8])
    assert [change.kind for change in result.changes] == ["per_channel"]
    assert [node.op_type for node in repaired.graph.node] == ["Gather", "DequantizeLinear", "Tanh"]
    assert true_error(reference, repaired, samples[8:]) < 0.05


def test_a_wrong_weight_stays_quantized_and_a_wrong_attribute_is_restored(tmp_path):
    def model(weight, axis):
        text = f"g (float[N,64] x) => (float[N,64] y) {{ a = MatMul(x, w) y = Softmax<axis={axis}>(a) }}"
        return with_weights(parse(text, 17), w=weight)

    weight = floats(0, 64, 64, scale=0.1)
    reference, candidate = model(weight, 1), dynamic_int8(model(weight.T.copy(), 0), [])
    result, repaired = repair(reference, candidate, tmp_path, tolerance=0.03)
    assert {change.kind: change.reference_nodes for change in result.changes} == {
        "per_channel": ["a"],
        "restore": ["y"],
    }
    assert true_error(reference, repaired, samples_for(reference, 8, seed=900)) < 0.03


def test_the_share_of_labels_holds_on_other_samples(tmp_path):
    reference = make_model(3)
    ids = np.random.default_rng(0).integers(256, size=(140, 8, 12))
    samples = [{"input_ids": batch, "attention_mask": np.ones_like(batch)} for batch in ids]
    candidate = qdq(reference, samples[:2], **STATIC)

    def changed(model):
        labels = (np.concatenate(outputs_of(one, samples[40:])).argmax(1) for one in (reference, model))
        return np.mean(np.not_equal(*labels))

    result, repaired = repair(
        reference, candidate, tmp_path, inputs=samples[:40], metric="top1", tolerance=0.01
    )
    assert changed(candidate) > 0.02
    assert (result.match, result.samples, result.search_samples) == (True, 10, 30)
    assert changed(repaired) <= 0.01
    assert "too few to confirm" in result.warnings[0]


def test_the_names_are_those_that_the_quantizer_takes(tmp_path):
    from conversions import _through_files
    from onnxruntime.quantization import quantize_dynamic

    reference, candidate = pair(perceptron, "dynamic")
    names = repair(reference, candidate, tmp_path, tolerance=0.04)[0].quantizer_nodes
    anew = _through_files(
        reference, partial(quantize_dynamic, weight_type=QuantType.QUInt8, nodes_to_exclude=names)
    )
    assert true_error(reference, anew, samples_for(reference, 8, seed=900)) < 0.04
    assert any(node.op_type == "MatMulInteger" for node in anew.graph.node)


def test_a_recipe_repairs_a_retrained_model(tmp_path):
    reference, candidate = pair(cnn, "QDQ")
    first, _ = repair(reference, candidate, tmp_path, tolerance=0.04, save_recipe=tmp_path / "recipe.json")
    assert json.loads((tmp_path / "recipe.json").read_text())["opscope_recipe"] == 1
    retrained = cnn()
    for tensor in retrained.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if array.ndim:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(array * (1 + floats(7, *array.shape) / 4), tensor.name)
            )
    quantized = QUANTIZERS["QDQ"](retrained, samples_for(retrained, 64))
    result, repaired = repair(retrained, quantized, tmp_path, tolerance=0.05, recipe=tmp_path / "recipe.json")
    assert (result.match, result.search_samples) == (True, 0)
    assert [change.nodes for change in result.changes] == [change.nodes for change in first.changes]
    assert true_error(retrained, repaired, samples_for(retrained, 8, seed=900)) < 0.05
    with pytest.raises(opscope.OpscopeError, match="does not fit: the candidate lacks the node '"):
        repair(*pair(perceptron, "dynamic"), tmp_path, recipe=tmp_path / "recipe.json")


def test_a_tolerance_of_no_changed_label_still_has_a_margin(tmp_path):
    reference, candidate = pair(perceptron, "QDQ")
    _, repaired = repair(reference, candidate, tmp_path, metric="top1", tolerance=0)
    unseen = samples_for(reference, 100, seed=900)
    labels = (np.concatenate(outputs_of(one, unseen)).argmax(1) for one in (reference, repaired))
    assert np.mean(np.not_equal(*labels)) <= 0.01
