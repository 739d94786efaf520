"""Small PyTorch models with seeded random weights, for the mistakes that are made when exporting."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


def export(
    make: type[nn.Module],
    example: Mapping[str, Tensor],
    axes: Mapping[str, Mapping[int, str]],
    outputs: tuple[str, ...] = ("output",),
    mistake: str = "",
) -> onnx.ModelProto:
    """Export the model as it should be, or with one of the mistakes that it knows by name."""
    torch.manual_seed(0)
    model = make(mistake).eval()
    mode = torch.onnx.TrainingMode.EVAL
    if mistake.startswith("training "):
        getattr(model, mistake.removeprefix("training ")).train()
        mode = torch.onnx.TrainingMode.PRESERVE
        model.training = False
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(example.values()),
            file,
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=17,
            training=mode,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


class Detector(nn.Module):
    """Like YOLO's, its one output has boxes in pixels beside scores from 0 to 1."""

    def __init__(self, mistake: str) -> None:
        super().__init__()
        self.mistake = mistake
        self.stem = nn.Conv2d(3, 16, 3, stride=4, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.norm.running_mean.normal_(0, 0.1)
        self.norm.running_var.uniform_(0.05, 0.1)
        self.down = nn.Conv2d(16, 16, 3, stride=2, padding=1)
        self.drop = nn.Dropout(0.3)
        self.boxes = nn.Conv2d(16, 4, 1)
        self.scores = nn.Conv2d(16, 12, 1)
        self.scores.weight.data *= 4

    def forward(self, image: Tensor) -> Tensor:
        fine = functional.silu(self.norm(self.stem(image)))
        coarse = functional.silu(self.down(fine))
        corners = self.mistake == "align_corners"
        features = fine + functional.interpolate(
            coarse, scale_factor=2, mode="bilinear", align_corners=corners
        )
        features = self.drop(features)
        scores = self.scores(features).sigmoid()
        if self.mistake == "sigmoid twice":
            scores = scores.sigmoid()
        head = torch.cat([self.boxes(features).sigmoid() * 640, scores], 1)
        batch, channels, height, width = head.shape
        if self.mistake == "int batch":
            return head.reshape(int(batch), int(channels), -1)
        if self.mistake == "square":
            return head.reshape(-1, channels, height * height)
        return head.reshape(batch, channels, height * width)


class Decoder(nn.Module):
    """One layer of attention with a key-value cache."""

    def __init__(self, mistake: str) -> None:
        super().__init__()
        self.mistake = mistake
        self.tokens = nn.Embedding(100, 32)
        self.positions = nn.Embedding(128, 32)
        self.qkv = nn.Linear(32, 96)
        self.head = nn.Linear(32, 100)

    def forward(self, input_ids: Tensor, past_key: Tensor, past_value: Tensor) -> tuple[Tensor, ...]:
        length, past = input_ids.shape[1], past_key.shape[1]
        positions = torch.arange(length) + past
        hidden = self.tokens(input_ids)
        hidden = hidden + self.positions(torch.arange(length) if self.mistake == "positions" else positions)
        query, key, value = self.qkv(hidden).split(32, -1)
        keys, values = torch.cat([past_key, key], 1), torch.cat([past_value, value], 1)
        weights = query @ keys.transpose(1, 2)
        if self.mistake != "no causal mask":  # an `if length > 1`, traced with one token
            weights = weights.masked_fill(torch.arange(past + length) > positions[:, None], -1e4)
        logits = self.head(hidden + weights.softmax(-1) @ values)
        if self.mistake == "cache not extended":
            return logits, key * 1, values
        return logits, keys, values


class Speech(nn.Module):
    """Log filter banks of 16-bit samples, a gain, and a mean over each row's own length."""

    def __init__(self, mistake: str) -> None:
        super().__init__()
        self.mistake = mistake
        self.filters = nn.Linear(40, 24, bias=False)
        self.filters.weight.data /= 4000
        self.classes = nn.Linear(24, 10)

    def forward(self, frames: Tensor, lengths: Tensor, gain: Tensor) -> Tensor:
        if self.mistake == "gain traced":  # `float(gain)` in the model's code
            gain = gain * 0 + 1
        energies = self.filters(frames * gain * 32768).relu()
        features = torch.log(energies + 1e-10)
        is_speech = torch.arange(frames.shape[1]) < lengths[:, None]
        total = (features * is_speech[..., None]).sum(1)
        if self.mistake == "mean over padding":
            return self.classes(total / frames.shape[1])
        return self.classes(total / lengths[:, None])
