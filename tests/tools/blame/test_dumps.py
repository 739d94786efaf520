"""Blame against saved tensors. ONNX Runtime alone makes the dumps."""

import json
import pickle

import numpy as np
import onnx
import pytest
from conversions import copied
from make_tiny_transformer import make_faulty_twin, make_model
from support import EXAMPLE, l2_error, minilm, parse, plain_run, with_weights

import opscope

RANDOM = np.random.default_rng(0)
TOKENS = {"input_ids": RANDOM.integers(256, size=(2, 12)), "attention_mask": np.ones((2, 12), np.int64)}
FAULTS = {"/encoder/layer.2/attention/value/MatMul", "/encoder/layer.1/attention/Softmax"}


def dump_of(model, inputs):
    names = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    return plain_run(model, inputs, names)


def disguised(dump, keep, missing=0.0, shuffle=False, seed=0):
    random = np.random.default_rng(seed)
    names = [name for name in dump if name in keep or random.random() >= missing]
    if shuffle:
        random.shuffle(names)
    return {name if name in keep else f"t{random.integers(10**9)}": dump[name] for name in names}


def found(result, faults):
    """The faults that the first culprits hold, in segments of at most 8 nodes."""
    leaders = [culprit.nodes for culprit in result.culprits[: len(faults)] if len(culprit.nodes) <= 8]
    return {fault for fault in faults if any(fault in nodes for nodes in leaders)}


HEALTHY, FAULTY = dump_of(make_model(), TOKENS), dump_of(make_faulty_twin(), TOKENS)


def test_the_figures_are_those_of_two_models():
    """Nearly: a later fault is measured on what the earlier has made of its inputs."""
    expected = opscope.blame(make_model(), make_faulty_twin(), inputs=TOKENS)
    result = opscope.blame(EXAMPLE, FAULTY, inputs=TOKENS)
    assert result.error == pytest.approx(l2_error(HEALTHY["logits"], FAULTY["logits"]), rel=1e-4)
    assert [(c.nodes, c.effect, c.local_error) for c in result.culprits] == [
        (c.nodes, pytest.approx(c.effect, rel=0.1), pytest.approx(c.local_error, rel=0.1))
        for c in expected.culprits
    ]
    assert result.alignment.by_name > 50


def test_the_dump_as_the_reference():
    assert found(opscope.blame(HEALTHY, make_faulty_twin(), inputs=TOKENS), FAULTS) == FAULTS


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("keep", [{"logits"}, set()])
def test_no_names_no_order_and_tensors_missing(seed, dtype, keep):
    def disguise(dump):
        narrowed = {
            name: data.astype(dtype) if data.dtype.kind == "f" else data for name, data in dump.items()
        }
        named = disguised(narrowed, {"logits"}, 0.2, shuffle=seed % 2, seed=seed)
        return {name if name in keep or name != "logits" else "result": data for name, data in named.items()}

    healthy = opscope.blame(EXAMPLE, disguise(HEALTHY), inputs=TOKENS)
    assert (healthy.match, healthy.culprits, healthy.alignment.by_values > 50) == (True, [], True)
    result = opscope.blame(EXAMPLE, disguise(FAULTY), inputs=TOKENS)
    assert result.error == pytest.approx(l2_error(HEALTHY["logits"], FAULTY["logits"]), rel=0.01)
    assert all(any(fault in culprit.nodes for culprit in result.culprits[:2]) for fault in FAULTS)


def cnn(**changes):
    random = np.random.default_rng(1)
    weights = {
        name: np.float32(random.normal(size=(8, size, 3, 3)) / 5)
        for name, size in (("u", 3), ("v", 8), ("w", 8))
    }
    body = " ".join(
        f"c{w} = Conv<pads=[1,1,1,1]>({x}, {w}) {y} = Relu(c{w})" for x, w, y in ("xua", "avb", "bwy")
    )
    changed = {name: change(weights[name]) for name, change in changes.items()}
    return with_weights(
        parse(f"g (float[1,3,8,8] x) => (float[1,8,8,8] y) {{ {body} }}"), **weights | changed
    )


IMAGE = {"x": RANDOM.random((1, 3, 8, 8), np.float32)}


def test_channels_last_with_fused_activations():
    def on_a_phone(model):
        tensors = IMAGE | plain_run(model, IMAGE, ["a", "b", "y"])
        return {
            f"{name}:0" if name in "xy" else f"fused_{name}": data.transpose(0, 2, 3, 1)
            for name, data in tensors.items()
        }

    healthy = opscope.blame(cnn(), on_a_phone(cnn()))
    assert (healthy.match, healthy.pairs[0].by) == (True, "name, transposed")
    result = opscope.blame(cnn(), on_a_phone(cnn(v=lambda weight: weight[::-1].copy())))
    assert [culprit.nodes[0] for culprit in result.culprits] == ["cv"]


def test_a_fault_in_the_first_node_is_not_taken_for_other_inputs():
    result = opscope.blame(cnn(), dump_of(cnn(u=lambda weight: 2 * weight), IMAGE), inputs=IMAGE)
    assert result.culprits[0].nodes == ["cu"]


@pytest.mark.parametrize("has_names", [True, False])
def test_a_dump_of_other_inputs(has_names):
    def prepare(dump):
        return dump if has_names else disguised(dump, {"logits", "y"})

    one_token = TOKENS["input_ids"].copy()
    one_token[0, 3] += 1
    for model, dump, inputs in (
        (EXAMPLE, HEALTHY, TOKENS | {"input_ids": TOKENS["input_ids"][:, ::-1].copy()}),
        (EXAMPLE, HEALTHY, TOKENS | {"input_ids": one_token}),
        (EXAMPLE, HEALTHY, TOKENS | {"attention_mask": np.int64([[1] * 12, [1] * 4 + [0] * 8])}),
        (EXAMPLE, HEALTHY, {name: data[:, :9] for name, data in TOKENS.items()}),
        (cnn(), dump_of(cnn(), IMAGE), {"x": RANDOM.random((1, 3, 8, 8), np.float32)}),
    ):
        result = opscope.blame(model, prepare(dump), inputs=inputs, tolerance=1e-4)
        assert (result.match, result.culprits, "other inputs" in result.notes[-1]) == (False, [], True)
    with pytest.raises(opscope.OpscopeError, match="made from other inputs: its 'input_ids'"):
        opscope.blame(EXAMPLE, HEALTHY | TOKENS, inputs=TOKENS | {"input_ids": one_token})


def write_trtexec(dump, path):
    entries = [
        f'{{ "name" : "{name}"\n  , "dimensions" : "{"x".join(map(str, data.shape))}"\n  , "values" : [ '
        + ", ".join(f"{number:g}" for number in data.ravel().tolist())
        + " ]\n  }"
        for name, data in dump.items()
    ]
    path.write_text("[\n  " + "\n, ".join(entries) + "\n]\n")


def write_polygraphy(dump, path):
    from polygraphy.comparator import IterationResult, RunResults

    results = RunResults()
    results["trt-runner"] = [IterationResult(outputs=dump)]
    path.write_text(results.to_json())


def write_folder(dump, path):
    path.mkdir()
    for name, data in dump.items():
        np.save(path / f"{name.replace('/', '_')}.npy", data)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("dump.npz", lambda dump, path: np.savez(path, **dump)),
        ("trtexec.json", write_trtexec),
        ("polygraphy.json", write_polygraphy),
        ("folder", write_folder),
    ],
)
def test_each_format(name, write, cli, tmp_path):
    np.savez(tmp_path / "inputs.npz", **TOKENS)
    write(FAULTY, tmp_path / name)
    outcome = cli("blame", EXAMPLE, tmp_path / name, "--load-inputs", tmp_path / "inputs.npz", "--json")
    assert (outcome.status, {culprit["nodes"][0] for culprit in json.loads(outcome.out)["culprits"]}) == (
        1,
        FAULTS,
    )


def test_only_outputs_and_several_samples(cli, tmp_path):
    samples = [{name: data[:, :length] for name, data in TOKENS.items()} for length in range(3, 12)]
    assert opscope.blame(EXAMPLE, [plain_run(EXAMPLE, sample) for sample in samples], inputs=samples).match
    dumps = [{"output_0": plain_run(make_faulty_twin(), sample)["logits"]} for sample in samples]
    result = opscope.blame(EXAMPLE, dumps, inputs=samples)
    assert (result.match, result.culprits, "Only the outputs" in result.notes[0]) == (False, [], True)
    with pytest.raises(opscope.OpscopeError, match="holds 9 of the model's runs, and there are inputs for 1"):
        opscope.blame(EXAMPLE, dumps, inputs=TOKENS)
    write_trtexec({"logits": np.float32([[np.nan, np.inf, -np.inf]])}, tmp_path / "nan.json")
    assert "1 NaN, 2 inf" in cli("blame", EXAMPLE, tmp_path / "nan.json").out


def test_what_run_has_saved(cli, tmp_path):
    cli("run", EXAMPLE, "--outputs", "*", "--save-outputs", tmp_path / "all.npz")
    assert cli("blame", tmp_path / "all.npz", EXAMPLE).status == 0


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("d.npz", lambda path: path.write_bytes(b""), "empty"),
        ("d.npz", lambda path: path.write_bytes(pickle.dumps(Bomb())), "never loaded"),
        ("d.npz", lambda path: np.savez(path, logits=np.array([Bomb()], object)), "never loaded"),
        ("d.npz", lambda path: path.write_bytes(b"PK\x03\x04 and no more"), "zip"),
        ("d.npz", lambda path: np.savez(path), "no tensor"),
        (
            "d.npz",
            lambda path: np.savez(path, a=np.ones(7), b=np.ones(9)),
            "nothing with the name or the shape",
        ),
        ("d.npz", lambda path: None, "cannot read tensors"),
        (
            "d.json",
            lambda path: path.write_text('[{"name": "logits", "dimensions": "1x3", "values": [1'),
            "not valid JSON",
        ),
        (
            "d.json",
            lambda path: path.write_text('[{"name": "logits", "dimensions": "1x3", "values": [1]}]'),
            "do not fill",
        ),
        ("d", lambda path: path.mkdir() or (path / "a.npy").write_bytes(b"\x93NUMPY"), "a.npy"),
    ],
)
def test_a_damaged_dump(name, write, message, cli, tmp_path):
    write(tmp_path / name)
    assert message in cli("blame", EXAMPLE, tmp_path / name).error


@pytest.mark.real_models
@pytest.mark.parametrize("seed", range(2))
def test_minilm_without_names_and_with_a_fifth_missing(seed):
    original = onnx.load(minilm())
    faulty, nodes = copied(original), {node.name: node for node in original.graph.node}
    faults = {
        "/encoder/layer.1/attention/self/value/MatMul": np.transpose,
        "/encoder/layer.4/intermediate/dense/MatMul": lambda weight: 1.3 * weight,
    }
    for name, change in faults.items():
        weight = next(tensor for tensor in faulty.graph.initializer if tensor.name == nodes[name].input[1])
        weight.CopyFrom(
            onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(weight)).copy(), weight.name)
        )
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    dump = disguised(dump_of(faulty, inputs), {"last_hidden_state"}, 0.2, shuffle=seed, seed=seed)
    assert found(opscope.blame(minilm(), dump, inputs=inputs), faults) == set(faults)


@pytest.mark.parametrize("dump_is_reference", [False, True])
def test_runs_that_were_saved_for_the_same_inputs_are_each_compared(dump_is_reference):
    model, x = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"), np.float32([1, 2, 3, 4])
    sides = [model, [{"y": x}, {"y": x + 5}, {"y": x}]]
    result = opscope.blame(*(sides[::-1] if dump_is_reference else sides), inputs=[{"x": x}] * 3)
    assert [row.match for row in result.outputs] == [True, False, True]


def test_trtexecs_keys_may_come_in_any_order(tmp_path):
    path = tmp_path / "dump.json"
    entry = {"values": HEALTHY["logits"].ravel().tolist(), "dimensions": "2x3", "name": "logits"}
    path.write_text(json.dumps([entry], indent=800))
    result = opscope.blame(EXAMPLE, path, inputs=TOKENS, tolerance=1e-5)
    assert (result.match, result.pairs[0].by) == (True, "name")
    path.write_text(json.dumps([entry | {"name": None}]))
    with pytest.raises(opscope.OpscopeError, match="has no name"):
        opscope.blame(EXAMPLE, path, inputs=TOKENS)


def test_an_inner_tensor_is_not_taken_for_an_output_that_the_runtime_has_spoiled():
    dump = dump_of(cnn(), IMAGE)
    nameless = {f"t{number}": data for number, data in enumerate(dump.values())}
    assert opscope.blame(cnn(), nameless, inputs=IMAGE).warnings == []
    spoiled = {"spoiled": np.sqrt(dump["y"]) * 3}
    with pytest.raises(opscope.OpscopeError, match="cannot tell which saved tensor is the output"):
        opscope.blame(cnn(), nameless | spoiled, inputs=IMAGE)
    assert "'spoiled' has that shape" in opscope.blame(cnn(), spoiled | nameless, inputs=IMAGE).warnings[0]


def test_flat_and_channels_last_at_once():
    def flat(model):
        return {name: data.transpose(0, 2, 3, 1).ravel() for name, data in dump_of(model, IMAGE).items()}

    assert opscope.blame(cnn(), flat(cnn()), inputs=IMAGE).match
    result = opscope.blame(cnn(), flat(cnn(v=lambda weight: weight[::-1].copy())), inputs=IMAGE)
    assert [culprit.nodes[0] for culprit in result.culprits] == ["cv"]


def test_saved_inputs_rule_out_other_inputs():
    dump = dump_of(cnn(u=lambda weight: weight[:, ::-1].copy()), IMAGE)
    assert opscope.blame(cnn(), dump | IMAGE).culprits[0].nodes == ["cu"]


@pytest.mark.parametrize("name", ["x", "y"])
def test_complex_numbers_in_place_of_real_ones(name):
    dump = dump_of(cnn(), IMAGE) | IMAGE
    with pytest.raises(opscope.OpscopeError, match="of another type"):
        opscope.blame(cnn(), dump | {name: dump[name].astype(np.complex64)}, inputs=IMAGE)
