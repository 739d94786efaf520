"""A PyTorch module whose export is wrong, although it is right on its example. Run this to export it."""

import warnings

import torch
from torch import nn


class Gate(nn.Module):
    def forward(self, x):
        if x.mean() > 0:
            return x.sigmoid()
        return x.tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = Gate()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4))

    def forward(self, x):
        return self.body(self.gate(x))


def load():
    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 16),)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.onnx.export(*load(), "net.onnx", input_names=["x"], output_names=["logits"], dynamo=False)
