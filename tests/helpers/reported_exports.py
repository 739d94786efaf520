"""Exports written after reports in the trackers of PyTorch and of ONNX Script, which translates its operators.

They are built and marked as in `wrong_exports`. Those of the kind "healthy" are of faults that have been fixed.
"""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from wrong_exports import TRACED, WIDTH, Block, Case


class AddsToARow(Block):
    def middle(self, x):
        x = x.clone()
        first = x[:, 0]
        first += 3  # at fault
        return x


class FillsThroughView(Block):
    def middle(self, x):
        x = x + 1
        x.view(-1, 4).masked_fill_(torch.arange(4) == 1, -2)  # at fault
        return x


class UpdatesACache(Block):
    def middle(self, x):
        cache = torch.stack([x, -x])
        layer = cache[1]
        layer[:, :, :8] = torch.exp(x[:, :, 8:])  # at fault
        return cache.sum(0)


class AssignsByMaskAndIndex(Block):
    def middle(self, x):
        rows = x.reshape(-1, WIDTH).clone()
        chosen = rows[:, 0] > 0
        rows[chosen, 1] = 5 * rows[:, 0][chosen]  # at fault
        return rows.view_as(x)


class PoolsOverItsLength(Block):
    def middle(self, x):
        window = [int(size) for size in x.shape[1:2]]  # at fault
        pooled = F.avg_pool1d(x.transpose(1, 2), window)
        return x + 4 * pooled.transpose(1, 2)


class SizeOfData(Block):
    def middle(self, x):
        length = x.data.size(1)  # at fault
        return 9 * x.cumsum(1) / length


class ResizesByARatio(Block):
    def middle(self, x):
        ratio = 24 / float(x.shape[1])  # at fault
        resized = F.interpolate(x.transpose(1, 2), scale_factor=ratio)
        return x + 4 * resized[:, None, :, 20]


class CutsLongInputs(Block):
    def middle(self, x):
        context = x
        if x.size(1) > 7:  # at fault
            context = x[:, -7:]
        return x + context.sum(1, keepdim=True)


class LoopsOverSpans(Block):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(WIDTH, WIDTH)

    def middle(self, x):
        spans = []
        for start in range(x.shape[1]):  # at fault
            spans.append(self.mix(x[:, start : start + 2]).amax(1))
        return x + torch.stack(spans).sum(0)[:, None]


class Encodes(Block):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, 32, batch_first=True)

    def middle(self, x):
        return self.encoder(x)  # at fault


class KeepsAHistory(Block):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(4, WIDTH))

    def middle(self, x):
        self.history = torch.cat([self.history[1:], x.mean((0, 1))[None]])  # at fault
        return x + self.history.sum(0)


class RemembersItsLastResult(Block):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(WIDTH)

    def middle(self, x):
        x = torch.tanh(x + self.last)  # at fault
        self.last = 3 * x.detach().mean((0, 1))
        return x


def lengths_of(x):
    return x.shape[1] - 2 * torch.arange(x.shape[0])


class PacksAndPads(Block):
    def middle(self, x):
        packed = pack_padded_sequence(x + 1, lengths_of(x), batch_first=True)  # at fault
        return pad_packed_sequence(packed, batch_first=True)[0]  # at fault


class PadsWithAValue(Block):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def middle(self, x):
        packed = pack_padded_sequence(x, lengths_of(x), batch_first=True)
        states, _ = self.cell(packed)
        return pad_packed_sequence(states, batch_first=True, padding_value=-2)[0]  # at fault


class ShiftsRight(Block):
    def middle(self, x):
        steps = ((x - 0.5) * 20).int()
        halved = steps >> 2  # at fault
        return halved.float()


class RootOfIntegers(Block):
    def middle(self, x):
        counts = (x.abs() * 20).long()
        return counts**0.5


class RemainderOfIntegers(Block):
    def middle(self, x):
        counts = (x * 20).long()
        return torch.fmod(counts, 1.5)


class AccumulatesAtRepeatedIndices(Block):
    def middle(self, x):
        columns = x.permute(2, 0, 1)
        summed = columns.index_put((torch.arange(WIDTH) // 4,), columns, accumulate=True)  # at fault
        return summed.permute(1, 2, 0)


class ScattersAMaximum(Block):
    def middle(self, x):
        index = (torch.arange(WIDTH) // 4).expand_as(x)
        return (x + 1).scatter_reduce(2, index, x, "amax", include_self=False)


class PoolsBeyondTheEdge(Block):
    def middle(self, x):
        grid = (x + 1).unflatten(2, (4, 4))
        pooled = F.avg_pool2d(grid, 3, 2, 1, ceil_mode=True, count_include_pad=True)
        return F.pad(pooled.flatten(2), (0, 7))


class ShrinksSmoothly(Block):
    def middle(self, x):
        grid = 9 * x.unflatten(2, (2, 8))
        small = F.interpolate(grid, size=(2, 2), mode="bilinear", antialias=True)
        return small.flatten(2).repeat(1, 1, 4)


class RollsTooFar(Block):
    def middle(self, x):
        return x.roll(2 * WIDTH + 3, 2)  # at fault


class AngleOfZeros(Block):
    def middle(self, x):
        real, imaginary = F.relu(x), F.relu(x.flip(2))
        return torch.atan2(imaginary, real)  # at fault


class MasksAWholeRow(Block):
    def middle(self, x):
        heads = (x + 1).unflatten(-1, (4, 4)).transpose(1, 2)
        places = torch.arange(x.shape[1])
        earlier = places[:, None] > places
        mixed = F.scaled_dot_product_attention(heads, heads, heads, attn_mask=earlier)  # at fault
        return mixed.transpose(1, 2).flatten(2)


class SharpSoftmax(Block):
    def middle(self, x):
        return F.softmax(400 * x, 1)


class PadsInACircle(Block):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(WIDTH, WIDTH, 4, padding="same", padding_mode="circular")

    def middle(self, x):
        return self.conv(x.transpose(1, 2)).transpose(1, 2)


class NormalizesInstances(Block):
    def __init__(self):
        super().__init__()
        self.instance = nn.InstanceNorm1d(WIDTH, track_running_stats=True)

    def middle(self, x):
        return self.instance(x.transpose(1, 2)).transpose(1, 2)


def run_twice(block):
    """Leave the block with the state of earlier calls."""
    with torch.no_grad():
        for _ in range(2):
            block(torch.randn(2, 6, WIDTH))


REPORTED = [
    Case("a write in place", AddsToARow, report="pytorch/pytorch#122290"),
    Case("a write in place", FillsThroughView, report="pytorch/pytorch#95050"),
    Case("a write in place", UpdatesACache, report="pytorch/pytorch#80271"),
    Case("an operator's translation", AssignsByMaskAndIndex, report="pytorch/pytorch#159295"),
    Case("a size made a number", PoolsOverItsLength, TRACED, report="pytorch/pytorch#39323"),
    Case("a size made a number", SizeOfData, report="pytorch/pytorch#77410"),
    Case("a size made a number", ResizesByARatio, report="pytorch/pytorch#33443"),
    Case(
        "a size made a number", Encodes, module="layers.1.encoder.self_attn", report="pytorch/pytorch#117209"
    ),
    Case("a branch on a size", CutsLongInputs, report="pytorch/pytorch#58368"),
    Case("an unrolled loop", LoopsOverSpans, TRACED, report="pytorch/pytorch#59870"),
    Case("state in Python", KeepsAHistory, after=run_twice, report="pytorch/pytorch#70280"),
    Case("state in Python", RemembersItsLastResult, after=run_twice, report="pytorch/pytorch#98727"),
    Case("a packed sequence", PacksAndPads, TRACED, report="pytorch/pytorch#48460"),
    Case("a packed sequence", PadsWithAValue, TRACED, report="pytorch/pytorch#28423"),
    Case("an operator's translation", ShiftsRight, report="pytorch/pytorch#191014"),
    Case("an operator's translation", AccumulatesAtRepeatedIndices, report="pytorch/pytorch#61034"),
    Case("an operator's translation", RollsTooFar, report="microsoft/onnxscript#3024"),
    Case("an operator's translation", AngleOfZeros, report="pytorch/pytorch#162570"),
    Case("an operator's translation", MasksAWholeRow, report="microsoft/onnxscript#2479"),
    Case("healthy", RootOfIntegers, report="microsoft/onnxscript#2213"),
    Case("healthy", RemainderOfIntegers, report="pytorch/pytorch#48739"),
    Case("healthy", ScattersAMaximum, ("dynamo",), report="pytorch/pytorch#147617"),
    Case("healthy", PoolsBeyondTheEdge, report="pytorch/pytorch#183528"),
    Case("healthy", ShrinksSmoothly, ("dynamo",), report="pytorch/pytorch#183546"),
    Case("healthy", SharpSoftmax, report="pytorch/pytorch#34585"),
    Case("healthy", PadsInACircle, report="pytorch/pytorch#100160"),
    Case("healthy", NormalizesInstances, ("dynamo",), report="pytorch/pytorch#53887"),
]
