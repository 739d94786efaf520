"""Freeing and changing fixed sizes, against the PyTorch modules that the models come from."""

import warnings

import numpy as np
import pytest
from support import parse, plain_run, with_weights

import opscope


def exported(make, shape, path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = make(torch).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module, torch.rand(shape), path, input_names=["x"], output_names=["y"], dynamo=False
        )
    return lambda x: module(torch.from_numpy(x)).detach().numpy()


def patches(torch):
    class Patches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = torch.nn.Linear(3, 8)

        def forward(self, x):
            batch, channels, height, width = map(int, x.shape)
            tokens = self.mix(x.reshape(batch, channels, height * width).transpose(1, 2))
            return tokens.transpose(1, 2).reshape(batch, 8, height, width).cumsum(3)

    return Patches()


def encoder(torch):
    return torch.nn.Sequential(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))


@pytest.mark.parametrize(
    ("make", "old", "declared", "actual"),
    [
        (patches, (1, 3, 4, 4), ["N", 3, "H", "W"], (2, 3, 6, 5)),
        (patches, (1, 3, 4, 4), [1, 3, 6, 10], (1, 3, 6, 10)),
        (encoder, (1, 5, 8), ["batch", 5, 8], (4, 5, 8)),
        (encoder, (1, 5, 8), ["batch", "length", 8], (4, 7, 8)),
        (encoder, (2, 2, 8), ["batch", "length", 8], (3, 7, 8)),
    ],
)
def test_the_result_agrees_with_the_module_at_other_sizes(tmp_path, make, old, declared, actual):
    run = exported(make, old, tmp_path / "m.onnx")
    assert opscope.edit(tmp_path / "m.onnx", tmp_path / "out.onnx", input_shapes={"x": declared}).verified
    x = np.random.default_rng(0).normal(size=actual).astype(np.float32)
    np.testing.assert_allclose(plain_run(tmp_path / "out.onnx", {"x": x})["y"], run(x), atol=1e-5)


def model(signature, body, **weights):
    return with_weights(parse(f"g {signature} {{ {body} }}"), **weights)


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (model("(float[2,4] x) => (float[2,4] y)", "y = Slice(x, a, b, a)", a=[0], b=[3]), [8, 4]),
        (model("(float[2,4,1] x) => (float[2,4] y)", "y = Squeeze(x)"), ["N", 4, 1]),
    ],
    ids=["loses rows", "loses the axis at 1"],
)
def test_a_batch_is_tried_at_the_size_that_is_asked_for_and_at_1(tmp_path, source, shape):
    assert opscope.edit(source, tmp_path / "out.onnx", input_shapes={"x": shape}).verified is False


@pytest.mark.parametrize("length", [6, "length"])
def test_a_table_of_positions_may_limit_a_length(tmp_path, length):
    body = "n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p)"
    source = model("(float[1,4] x) => (float[1,4] y)", body, table=np.ones(8, np.float32), zero=[0])
    assert opscope.edit(source, tmp_path / "out.onnx", input_shapes={"x": [1, length]}).verified


def test_the_first_axis_of_a_recurrent_layer_is_no_batch(tmp_path):
    weights = {"w": np.ones((1, 2, 3), np.float32), "r": np.ones((1, 2, 2), np.float32)}
    source = model("(float[4,1,3] x) => (float[4,1,1,2] y)", "y = RNN<hidden_size=2>(x, w, r)", **weights)
    result = opscope.edit(source, tmp_path / "out.onnx", input_shapes={"x": ["N", 1, 3]})
    assert result.verified and "not compared" in result.notes[0]
