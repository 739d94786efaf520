"""Loading, checking, generating and saving inputs."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from support import DATA, EXAMPLE, parse, save

ECHO = "g (float[N, 2] a, int64[N] b) => (float[N, 2] a, int64[N] b) {}"
A, B = np.array([[0.5, 2]], np.float32), np.array([7])
ONE = [[0.5, 2], [7]]


@pytest.fixture
def echo(cli, tmp_path, monkeypatch):
    """Runs a model that gives its inputs back."""
    monkeypatch.chdir(tmp_path)
    return lambda *words, graph=ECHO: cli("run", save(parse(graph), tmp_path / "m.onnx"), "--json", *words)


def values(outcome):
    return [tensor["values"] for tensor in outcome.json["tensors"]]


def test_npz_by_name_and_by_position(echo):
    np.savez_compressed("named.npz", b=B.astype(np.uint8), a=A.astype(">f8"))
    np.savez("unnamed.npz", A, B)
    outcome = echo("--load-inputs", "named.npz", "unnamed.npz")
    assert (values(outcome), outcome.err, outcome.json["samples"], outcome.json["generated"]) == (
        ONE * 2,
        "",
        2,
        False,
    )


def test_npy_by_file_name_or_stated_name(echo):
    np.save("a.npy", A)
    np.save("other.npy", B)
    assert values(echo("--load-inputs", "a.npy", "b=other.npy", "b:other.npy", "a.npy")) == ONE * 2
    assert "Write a=other.npy" in echo("--load-inputs", "other.npy").error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_plain_json(encoding, echo):
    typed = {
        "a": {"dtype": "float32", "shape": [1, 2], "values": [0.5, 2]},
        "b": {"shape": [1], "data": [7.0]},
    }
    Path("in.json").write_text(json.dumps([{"a": [[0.5, 2]], "b": [7]}, typed], indent=1), encoding)
    assert values(echo("--load-inputs", "in.json")) == ONE * 2


def test_test_data_set_folders(echo):
    for number in (0, 1, 10):
        folder = Path(f"case/test_data_set_{number}")
        folder.mkdir(parents=True)
        (folder / "input_0.pb").write_bytes(numpy_helper.from_array(A).SerializeToString())
        (folder / "input_1.pb").write_bytes(numpy_helper.from_array(B + number, "b").SerializeToString())
    assert values(echo("--load-inputs", "case"))[1::2] == [[7], [8], [17]]
    assert values(echo("--load-inputs", "case/test_data_set_0")) == ONE


def test_files_that_polygraphy_writes(cli, tmp_path, capsys):
    from polygraphy.comparator import RunResults

    inputs, outputs = tmp_path / "inputs.json", tmp_path / "outputs.json"
    command = [Path(sys.executable).with_name("polygraphy"), "run", EXAMPLE, "--onnxrt", "--iterations", "2"]
    command += [
        "--input-shapes",
        "input_ids:[1,5]",
        "attention_mask:[1,5]",
        "--val-range",
        "input_ids:[0,200]",
    ]
    subprocess.run(
        [*command, "--save-inputs", inputs, "--save-outputs", outputs], check=True, capture_output=True
    )
    expected = [result["logits"].ravel() for result in RunResults.load(outputs)[0][1]]
    capsys.readouterr()
    subprocess.run([*command, "--save-inputs", tmp_path / "folder"], check=True, capture_output=True)
    np.testing.assert_allclose(
        values(cli("run", EXAMPLE, "--load-inputs", tmp_path / "folder", "--json")), expected, atol=1e-5
    )
    np.testing.assert_allclose(
        values(cli("run", EXAMPLE, "--load-inputs", inputs, "--json")), expected, atol=1e-5
    )
    following = save(parse("g (float[1, 3] logits) => (float[1, 3] logits) {}"), tmp_path / "next.onnx")
    np.testing.assert_allclose(
        values(cli("run", following, "--load-inputs", outputs, "--json")), expected, atol=1e-5
    )


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled(echo):
    np.savez("objects.npz", a=np.array([Trap()]), b=B)
    np.save("a.npy", np.array([Trap()]))
    Path("in.pkl").write_bytes(pickle.dumps(Trap()))
    Path("torch.json").write_text('[{"a": {"tensor": "AAAA", "polygraphy_class": "Tensor"}}]')
    for name in ("objects.npz", "a.npy", "in.pkl", "torch.json"):
        assert "never loaded" in echo("--load-inputs", name).error
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"A": [[1, 2]], "b": [1]}', "no input 'A'. Did you mean 'a'"),
        ('{"a": [[1, 2]]}', "no value for input 'b' int64[N]"),
        ('{"a": [1, 2], "b": [1]}', "must have the shape [N, 2], not [2]"),
        ('{"a": [[1, 2, 3]], "b": [1]}', "axis 1 is fixed at 2"),
        ('{"a": [[1, 2]], "b": [1.5]}', "the value 1.5 would not survive"),
        ('{"a": [[1, 1e300]], "b": [1]}', "would not survive"),
        ('{"a": [[1, 2]], "b": ["one"]}', "must be int64, but was given string"),
        ('{"a": [[1, 2], [3]], "b": [1]}', "not a rectangular array"),
        ('{"a": [[1, null]], "b": [1]}', "holds a null"),
        ('{"a": {"shape": [3], "values": [1]}}', "do not fill"),
        ('{"a": 1, "a": 2}', "names 'a' twice"),
        ('[{"a": [[1, 2]], "b": [1]}, {"b": [1]}]', "sample 1: no value"),
        ('{"a": [[1, 2]],\n', "line 2"),
        ("[1, 2]", "an object of inputs by name"),
        ("[" * 100_000, "cannot read inputs"),
        ("PK damaged", "cannot read inputs"),
        ("", "it is empty"),
    ],
    ids=lambda text: text[:30],
)
def test_wrong_inputs_are_explained(content, message, echo):
    Path("in.json").write_text(content)
    assert message in echo("--load-inputs", "in.json").error


def test_casts(echo):
    np.savez("rounded.npz", a=np.array([[0.1, 2]]), b=B)
    assert "'a' was rounded from float64 to float32" in echo("--load-inputs", "rounded.npz").err
    np.savez("wrapped.npz", a=A, b=np.array([2**63], np.uint64))
    assert "would not survive" in echo("--load-inputs", "wrapped.npz").error
    np.save("x.npy", np.array([1.5], ml_dtypes.bfloat16))
    assert values(echo("--load-inputs", "x.npy", graph="g (bfloat16[1] x) => (bfloat16[1] x) {}")) == [[1.5]]


def test_saved_inputs_of_every_kind_load_again(echo):
    kinds = (
        "bfloat16[2] file, string[2] s, int4[3] q, seq(float[2]) l, map(int64, float) m, optional(float[1]) o"
    )
    graph = f"g ({kinds}) => ({kinds}) {{}}"
    first = echo("--save-inputs", "one.npz", graph=graph).json["tensors"]
    echo("--load-inputs", "one.npz", "one.npz", "--save-inputs", "two.npz", graph=graph)
    again = echo("--load-inputs", "two.npz", graph=graph).json["tensors"]
    assert again == first + [tensor | {"sample": 1} for tensor in first]
    assert sorted(np.load("one.npz")) == ["file", "l/0", "l/1", "m/keys", "m/values", "o", "q", "s"]


def test_the_stored_sample_of_npz_version_1(echo):
    assert values(echo("--load-inputs", DATA / "two_samples_v1.npz")) == ONE * 2


def generated(cli, tmp_path, model, *words):
    path = model if isinstance(model, Path) else save(parse(model), tmp_path / "m.onnx")
    outcome = cli("run", path, "--save-inputs", tmp_path / "in.npz", "--force", *words)
    assert "generated" in outcome.out, outcome.err
    return dict(np.load(tmp_path / "in.npz"))


def test_generated_tokens_are_valid_and_seeded(cli, tmp_path):
    first = generated(cli, tmp_path, EXAMPLE)
    ids, mask = first["input_ids"], first["attention_mask"]
    assert ids.shape == mask.shape and ids.shape[1] > 1 and (mask == 1).all()
    assert ids.min() >= 0 and 9 < ids.max() < 256
    assert (generated(cli, tmp_path, EXAMPLE)["input_ids"] == ids).all()
    assert (generated(cli, tmp_path, EXAMPLE, "--seed", "1")["input_ids"] != ids).any()


def test_overrides(cli, tmp_path):
    found = generated(
        cli, tmp_path, EXAMPLE, "--input-shapes", "input_ids:3x20", "--val-range", "[1,1]", "input_ids:[5,6]"
    )
    assert found["attention_mask"].shape == (3, 20) and set(found["input_ids"].flat) == {5, 6}


@pytest.mark.parametrize(
    ("tokens", "mask", "past", "words", "expected"),
    [
        ("seq", '"past + seq"', "past", [], (8, 12, 4)),
        ("seq", '"past + 1"', "past", [], (8, 12, 4)),
        ("seq", "total", "past", ["--input-shapes", "input_ids:1x2", "past_key:1x2x30x4"], (2, 32, 30)),
        ("seq", "total", "past", ["--input-shapes", "input_ids:1x3", "attention_mask:1x10"], (3, 10, 7)),
        ("seq", "seq", "past", [], (8, 8, 0)),
        ("1", "?", "?", [], (1, 5, 4)),
    ],
)
def test_a_consistent_key_value_cache(tokens, mask, past, words, expected, cli, tmp_path):
    inputs = f"int64[B, {tokens}] input_ids, int64[B, {mask}] attention_mask, int64[B, {tokens}] position_ids, float[B, 2, {past}, 4] past_key"
    found = generated(cli, tmp_path, f"g ({inputs}) => ({inputs}) {{}}", *words)
    assert (
        found["input_ids"].shape[1],
        found["attention_mask"].shape[1],
        found["past_key"].shape[2],
    ) == expected
    assert found["position_ids"][0].tolist() == list(range(expected[2], expected[1]))


def test_sizes_that_weights_demand_and_a_second_guess(cli, tmp_path):
    graph = "g (float[B, F] x, float[B, T] t) => (float[] y, float[] z) <float[3, 1] w = {1, 2, 3}, int64[1] one = {1}> { y = MatMul (x, w)  z = Squeeze (t, one) }"
    found = generated(cli, tmp_path, graph)
    assert (found["x"].shape, found["t"].shape) == ((1, 3), (1, 1))


def test_an_input_of_unknown_rank_is_asked_for(echo):
    assert "input 'x' cannot be generated" in echo(graph="g (float[] x) => (float[] y) { y = Neg (x) }").error


def test_an_image_with_only_open_axes_has_three_channels(cli, tmp_path):
    found = generated(cli, tmp_path, "g (float[a, b, c, d] x) => (float[] y) { y = Neg (x) }")
    assert found["x"].shape == (1, 3, 224, 224)
