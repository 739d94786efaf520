"""Small models that PyTorch's exporters get wrong, and healthy ones. `reported_exports` has more.

Each block sits at `layers.1` of the same network. A comment `# at fault` marks the lines that a user should be shown.
The benchmarks use this too.
"""

import inspect
import io
import math
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, WIDTH)
        self.down = nn.Linear(WIDTH, WIDTH)
        self.drop = nn.Dropout(0.3)
        self.gain = 1.5

    def forward(self, x):
        hidden = F.gelu(self.up(self.norm(x)))
        return x + self.down(self.drop(self.middle(hidden)))

    def middle(self, x):
        return x


class Network(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.stem = nn.Linear(8, WIDTH)
        self.layers = nn.ModuleList([Block(), block(), Block()])
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Item(Block):
    def middle(self, x):
        peak = x.abs().max().item()  # at fault
        x = torch.tanh(x)
        return 4 * x / peak


class FloatOfSum(Block):
    def middle(self, x):
        return x * float(x.sum() / 20)  # at fault


class ThroughNumpy(Block):
    def middle(self, x):
        order = np.argsort(x.detach().mean((0, 1)).numpy())  # at fault
        return x[..., torch.from_numpy(order)]


class IfElse(Block):
    def middle(self, x):
        if x.shape[-1] and x[0, 0, 0] > x[0, 0, 1]:  # at fault
            return torch.sin(x)
        return torch.cos(x)


class IfWithoutElse(Block):
    def middle(self, x):
        if x[0, 0, 0] > x[0, 0, 1]:  # at fault
            x = torch.sigmoid(x)
        return x


class IfNotWithoutElse(Block):
    def middle(self, x):
        if not x[0, 0, 0] > x[0, 0, 1]:  # at fault
            x = torch.sigmoid(x)
        return x


class ChoosesAnExpert(Block):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def middle(self, x):
        expert = self.first if x[0, 0, 0] > x[0, 0, 1] else self.second  # at fault
        return expert(x)


class IfOnLength(Block):
    def middle(self, x):
        length = x.shape[1]
        if length > 8:  # at fault
            x = x - x.mean(1, keepdim=True)
        return x


class IntOfLength(Block):
    def middle(self, x):
        return x.cumsum(1) / int(x.size(1))  # at fault


class RootOfLength(Block):
    def middle(self, x):
        scale = math.sqrt(x.shape[1])  # at fault
        return x * scale


class LenOfBatch(Block):
    def middle(self, x):
        rows = x.reshape(len(x), -1)  # at fault
        return rows.softmax(1).reshape(x.shape) * 99


class IntInView(Block):
    def middle(self, x):
        heads = x.view(int(x.shape[0]), int(x.shape[1]), 4, 4)  # at fault
        return heads.softmax(-1).flatten(2)


class LoopOverLength(Block):
    def middle(self, x):
        state = torch.zeros_like(x[:, 0])
        for step in range(x.size(1)):  # at fault
            state = torch.tanh(state / 2 + x[:, step])
        return x + state[:, None]


class WhileLarge(Block):
    def middle(self, x):
        while x.sum() > 6:  # at fault
            x = x / 2
        return 8 * x


class WritesData(Block):
    def middle(self, x):
        x = x + 1
        x.data[..., :8] = 0  # at fault
        return x


class WritesThroughView(Block):
    def middle(self, x):
        x = x + 1
        x.view(-1, WIDTH)[:, 3].mul_(9)  # at fault
        return x


class WritesASlice(Block):
    def middle(self, x):
        x = x + 1
        x[:, 0] = 0
        x += 1
        return F.relu(x, inplace=True)


class AlwaysDrops(Block):
    def middle(self, x):
        return F.dropout(x, 0.4)  # at fault


class Noisy(Block):
    def middle(self, x):
        return x + torch.randn_like(x)  # at fault


class Normalized(Block):
    def __init__(self):
        super().__init__()
        self.batch = nn.BatchNorm1d(WIDTH)

    def middle(self, x):
        return self.batch(x.transpose(1, 2)).transpose(1, 2)  # at fault


class Gained(Block):
    def middle(self, x):
        return x * self.gain  # at fault


class Counts(Block):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def middle(self, x):
        self.calls += 1
        return x * (0.5 + self.calls)  # at fault


class KnowsOfTheExport(Block):
    def middle(self, x):
        return x if torch.onnx.is_in_onnx_export() else x.clamp(max=0.1)  # at fault


class ResizesToOne(Block):
    def middle(self, x):
        return x + 4 * F.interpolate(x[:, None], size=(1, 1), mode="bilinear")[:, 0]  # at fault


class Antialiased(Block):
    def middle(self, x):
        small = F.interpolate(x[:, None], scale_factor=(1, 0.25), mode="bicubic", antialias=True)  # at fault
        return 4 * small[:, 0].repeat(1, 1, 4)


class PoolsWithDivisor(Block):
    def middle(self, x):
        return F.avg_pool2d(x[:, None], 3, 1, 1, divisor_override=2)[:, 0]  # at fault


class ScattersAMean(Block):
    def middle(self, x):
        index = (torch.arange(WIDTH) // 4).expand_as(x)
        return x.scatter_reduce(2, index, x, "mean", include_self=False)  # at fault


class AddsAtRepeatedIndices(Block):
    def middle(self, x):
        return x.index_add(2, torch.arange(WIDTH) // 4, x)  # at fault


class DividesIntegers(Block):
    def middle(self, x):
        steps = ((x - 0.5) * 9).long()
        return (steps // 4).float()  # at fault


class Attends(Block):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)

    def middle(self, x):
        return self.attention(x, x, x, need_weights=False)[0]  # at fault


class AttendsCausally(Block):
    def middle(self, x):
        heads = x.unflatten(-1, (4, 4)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)


class Recurs(Block):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def middle(self, x):
        return self.cell(x)[0]


class ChecksItsInput(Block):
    def middle(self, x):
        if x.shape[-1] != WIDTH or not torch.isfinite(x).all():
            raise ValueError("bad input")
        return x / math.sqrt(x.shape[-1])


@dataclass(frozen=True)
class Case:
    kind: str
    block: type
    exporters: tuple = ("TorchScript", "dynamo")
    module: str = "layers.1"
    before: Callable = lambda block: None
    """What is done to the block before the export."""
    after: Callable = lambda block: None
    report: str = ""
    """An issue or pull request that shows this fault, if one is known."""

    @property
    def name(self):
        return f"{self.kind}: {self.block.__name__}"

    def lines(self):
        """The numbers of the lines at fault. Without a mark, it is the line that calls the module at fault."""
        source, first = inspect.getsourcelines(self.block)
        marked = [first + at for at, line in enumerate(source) if line.endswith("# at fault\n")]
        source, first = inspect.getsourcelines(Block)
        call = f"self.{self.module.rpartition('.')[2]}("
        return marked or [first + at for at, line in enumerate(source) if call in line]


TRACED = ("TorchScript",)
"""For code on which the dynamo exporter stops with an error."""
CASES = [
    Case("a value read in Python", Item),
    Case("a value read in Python", FloatOfSum),
    Case("a detour through numpy", ThroughNumpy, TRACED),
    Case("a branch on values", IfElse, TRACED),
    Case("a branch on values", IfWithoutElse, TRACED),
    Case("a branch on values", IfNotWithoutElse, TRACED),
    Case("a branch on values", ChoosesAnExpert, TRACED),
    Case("a branch on a size", IfOnLength, report="pytorch/pytorch#58368"),
    Case("a size made a number", IntOfLength, TRACED, report="pytorch/pytorch#39323"),
    Case("a size made a number", RootOfLength, TRACED),
    Case("a size made a number", LenOfBatch, TRACED, report="pytorch/pytorch#55151"),
    Case("a size made a number", IntInView, TRACED, report="pytorch/pytorch#39323"),
    Case("an unrolled loop", LoopOverLength, TRACED, report="pytorch/pytorch#59870"),
    Case("an unrolled loop", WhileLarge, TRACED),
    Case("a write in place", WritesData, TRACED),
    Case("a write in place", WritesThroughView, report="pytorch/pytorch#95050"),
    Case("random numbers", AlwaysDrops),
    Case("random numbers", Noisy),
    Case(
        "exported in training mode",
        Block,
        module="layers.1.drop",
        before=lambda block: block.drop.train(),
        after=nn.Module.eval,
    ),
    Case(
        "left in training mode",
        Block,
        module="layers.1.drop",
        after=lambda block: block.drop.train(),
        report="pytorch/pytorch#35644",
    ),
    Case(
        "left in training mode",
        Normalized,
        module="layers.1.batch",
        after=lambda block: block.batch.train(),
        report="pytorch/pytorch#35644",
    ),
    Case(
        "changed after the export",
        Block,
        module="layers.1.down",
        after=lambda block: setattr(block, "down", nn.Linear(WIDTH, WIDTH).eval()),
    ),
    Case("changed after the export", Gained, after=lambda block: setattr(block, "gain", 3.0)),
    Case(
        "state in Python",
        Counts,
        TRACED,
        after=lambda block: setattr(block, "calls", 3),
        report="pytorch/pytorch#98727",
    ),
    Case("code that knows of the export", KnowsOfTheExport),
    Case("an operator's translation", ResizesToOne, report="pytorch/pytorch#79361"),
    Case("an operator's translation", Antialiased, ("dynamo",), report="pytorch/pytorch#157220"),
    Case("an operator's translation", PoolsWithDivisor),
    Case("an operator's translation", ScattersAMean, ("dynamo",)),
    Case("an operator's translation", AddsAtRepeatedIndices, report="pytorch/pytorch#111159"),
    Case("an operator's translation", DividesIntegers, report="pytorch/pytorch#78442"),
    *(Case("healthy", block) for block in (Block, Normalized, Gained, AttendsCausally)),
    Case("healthy", WritesASlice, report="pytorch/pytorch#19948"),
    Case("a size made a number", Attends, module="layers.1.attention", report="pytorch/pytorch#120075"),
    Case("healthy", Recurs, TRACED),
    Case("healthy", ChecksItsInput, TRACED),
]


def export(module, args, exporter, kwargs=None, **options):
    """An export by the real exporter, without its chatter."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        if exporter == "dynamo":
            return torch.onnx.export(module, args, kwargs=kwargs, dynamo=True, verbose=False, **options)
        file = io.BytesIO()
        torch.onnx.export(module, args, file, kwargs=kwargs, dynamo=False, opset_version=17, **options)
        return onnx.load_from_string(file.getvalue())


def as_proto(exported):
    return getattr(exported, "model_proto", exported)


def build(case, exporter):
    """The network, its export with open batch and length, and inputs that are not the export's example."""
    torch.manual_seed(0)
    network = Network(case.block).eval()
    example = torch.randn(2, 6, 8)
    samples = [torch.randn(3, 10, 8) * scale for scale in (1, 2, 0.5, -1)]
    case.before(network.layers[1])
    if exporter == "dynamo":
        options = {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)}
    else:
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "length"}}}
        if any(module.training for module in network.modules()):
            options |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    exported = export(network, (example,), exporter, **options)
    case.after(network.layers[1])
    return network, exported, samples


def true_error(network, model, samples):
    """The worst L2 error, by PyTorch and by ONNX Runtime alone."""
    import copy

    from support import l2_error, plain_run

    errors = []
    for sample in samples:
        with torch.no_grad():
            expected = copy.deepcopy(network)(sample).numpy()
        try:
            (found,) = plain_run(model, {model.graph.input[0].name: sample.numpy()}).values()
        except Exception:
            return math.inf
        if found.shape != expected.shape or not np.isfinite(found).all():
            return math.inf
        errors.append(l2_error(expected, found))
    return max(errors)
