"""Mixed precision. onnx's reference evaluator, which computes in true 16 bits, judges it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from conversions import float16
from make_tiny_transformer import make_model
from onnx.reference import ReferenceEvaluator
from repairing import changed_nodes, floats, outputs_of, samples_for, valid
from support import FAULT_FILES, each_corpus_model, l2_error, needs_corpus, parse, with_weights

import opscope

RMS = """g (float[N,32] x) => (float[N,32] y) {
    h = MatMul(x, w) s = Mul(h, h) m = ReduceMean<axes=[-1]>(s) e = Add(m, epsilon) r = Sqrt(e) n = Div(h, r)
    y = MatMul(n, v) }"""


def rms(gain):
    return with_weights(
        parse(RMS, 17), w=floats(0, 32, 32, scale=gain), v=floats(1, 32, 32), epsilon=np.float32(1e-5)
    )


def error_in_16_bits(reference, model, samples):
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        found = [evaluator.run(None, sample)[0] for sample in samples]
    return max(map(l2_error, outputs_of(reference, samples), found))


def convert(model, folder, to="float16", **options):
    result = opscope.repair(model, path=folder / "out.onnx", to=to, force=True, **options)
    converted = valid(folder / "out.onnx")
    for ends in ("input", "output"):
        before, after = (getattr(one.graph, ends) for one in (model, converted))
        assert [(end.name, end.type) for end in before] == [(end.name, end.type) for end in after]
    return result, converted


def kept(result):
    return {name for change in result.changes for name in change.nodes}


def casts(model):
    return [node.op_type for node in model.graph.node].count("Cast")


def test_a_model_that_fits_is_cast_only_at_its_ends(tmp_path):
    model = rms(0.2)
    result, converted = convert(model, tmp_path, inputs=samples_for(model, 8))
    assert (result.match, result.changes, casts(converted)) == (True, [], 2)
    assert result.file_size < 0.6 * model.ByteSize()
    assert error_in_16_bits(model, converted, samples_for(model, 4, seed=900)) < 0.003


@pytest.mark.parametrize("gain", [8, 300])
def test_what_overflows_or_nearly_does_stays_in_float32(gain, tmp_path):
    model = rms(gain)
    result, converted = convert(model, tmp_path, inputs=samples_for(model, 8))
    assert {"s", "m"} <= kept(result) <= {"s", "m", "e", "r", "h", "n"}
    larger = [{"x": 1.9 * sample["x"]} for sample in samples_for(model, 4, seed=900)]
    assert error_in_16_bits(model, float16(model, []), larger) > 0.1
    assert error_in_16_bits(model, converted, larger) < 0.003
    assert casts(converted) <= 4


def test_a_tiny_epsilon_survives_for_inputs_that_are_zero(tmp_path):
    model = rms(0.2)
    model.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(np.float32(1e-12), "epsilon"))
    _, converted = convert(model, tmp_path, inputs=samples_for(model, 8))
    assert not ReferenceEvaluator(converted).run(None, {"x": np.zeros((1, 32), np.float32)})[0].any()


def test_positions_keep_their_digits_at_lengths_that_were_not_seen(tmp_path):
    text = """g (float[T,1] x) => (float[T,4] y) {
        shape = Shape(x) length = Gather(shape, zero) steps = Range(zero, length, one) t = Cast<to=1>(steps)
        column = Unsqueeze(t, axis) angles = Mul(column, rates) waves = Sin(angles) y = Add(x, waves) }"""
    integers = {"zero": np.int64(0), "one": np.int64(1), "axis": np.int64([1])}
    model = with_weights(parse(text, 17), **integers, rates=np.float32([1, 0.7, 0.3, 0.1]))
    _, converted = convert(model, tmp_path, inputs=samples_for(model, 8))
    assert error_in_16_bits(model, converted, [{"x": floats(0, 5000, 1)}]) < 0.003


def test_a_mask_of_the_lowest_float_gives_no_nan(tmp_path):
    model = make_model(2)
    constant = [node for node in model.graph.node if node.name.startswith("/mask/Constant")][-1]
    constant.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.finfo(np.float32).min))
    result, converted = convert(model, tmp_path)
    sample = {
        "input_ids": np.arange(24).reshape(2, 12),
        "attention_mask": np.int64([[1] * 12, [1] * 5 + [0] * 7]),
    }
    assert (result.match, result.changes) == (True, [])
    assert error_in_16_bits(model, converted, [sample]) < 0.01


def test_a_difference_of_large_numbers_is_found_by_the_search(tmp_path):
    text = """g (float[N,32] x) => (float[N,32] y) {
        h = MatMul(x, w) up = Add(h, offset) down = Sub(up, offset) y = MatMul(down, v) }"""
    model = with_weights(
        parse(text, 17), w=floats(0, 32, 32, scale=0.1), v=floats(1, 32, 32), offset=np.float32(500)
    )
    result, converted = convert(
        model, tmp_path, inputs=samples_for(model, 8), save_recipe=tmp_path / "r.json"
    )
    assert (result.match, kept(result)) == (True, {"up", "down"})
    assert error_in_16_bits(model, converted, samples_for(model, 4, seed=900)) < 0.003
    opscope.repair(model, path=tmp_path / "again.onnx", recipe=tmp_path / "r.json")
    assert onnx.load(tmp_path / "again.onnx") == converted


def test_branches_are_converted_and_share_a_weight(tmp_path):
    text = """g (float[N,64] x, bool flag) => (float[N,64] y) {
        h = MatMul(x, w)
        y = If(flag) <then_branch = a () => (float[N,64] p) { p = MatMul(h, w) },
                      else_branch = b () => (float[N,64] q) { big = Mul(h, gain) q = Div(big, gain) }> }"""
    model = with_weights(parse(text, 17), w=floats(0, 64, 64), gain=np.float32(3e4))
    result, converted = convert(model, tmp_path)
    assert (kept(result), result.file_size < 0.6 * model.ByteSize()) == ({"big", "q"}, True)
    samples = [{"x": floats(5, 2, 64), "flag": np.array(flag)} for flag in (True, False)]
    assert error_in_16_bits(model, converted, samples) < 0.003


def test_bfloat16(tmp_path):
    model = rms(300)
    result, converted = convert(model, tmp_path, "bfloat16", tolerance=0.03, inputs=samples_for(model, 8))
    assert (result.match, result.changes) == (True, [])
    assert {tensor.data_type for tensor in converted.graph.initializer} == {onnx.TensorProto.BFLOAT16}
    assert 1e-3 < error_in_16_bits(model, converted, samples_for(model, 4, seed=900)) < 0.03


def loads(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnxruntime.InferenceSession(path, options)
    except Exception:
        return False
    return True


@each_corpus_model
def test_every_model_of_the_corpus_is_converted_or_refused(path, tmp_path):
    try:
        itself = opscope.blame(path, path, verdict_only=True, seed=1)
    except opscope.OpscopeError:
        with pytest.raises(opscope.OpscopeError):
            opscope.repair(path, path=tmp_path / "out.onnx", to="float16")
        return
    result = opscope.repair(path, path=tmp_path / "out.onnx", to="float16", tolerance=0.05)
    assert result.match == itself.match
    assert opscope.check(tmp_path / "out.onnx", run=False).ok or not opscope.check(path, run=False).ok
    assert loads(tmp_path / "out.onnx") or not loads(path)


def test_a_converted_candidate_is_repaired_with_headroom(tmp_path):
    model = rms(8)
    candidate, samples = float16(model, []), [{"x": 2 * one["x"]} for one in samples_for(model, 8)]
    result = opscope.repair(model, candidate, tmp_path / "out.onnx", inputs=samples)
    repaired = valid(tmp_path / "out.onnx")
    assert changed_nodes(candidate, repaired) <= kept(result)
    assert error_in_16_bits(model, repaired, [{"x": 1.9 * one["x"]} for one in samples]) < 0.003


@needs_corpus
def test_the_list_of_a_fix_is_what_it_did(tmp_path):
    models = [FAULT_FILES / f"fix_list_rms_{name}.onnx" for name in ("ref", "fp16")]
    fix = opscope.blame(*models, fix=tmp_path / "out.onnx").fix
    assert (fix.match, fix.restored) == (True, [["p_Pow", "m_ReduceMean", "s_Sqrt"]])
