"""Blame against a PyTorch module. The exports are the real exporters', and the faults are known by their marks."""

import copy
import json
import random
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from conversions import dynamic_int8, float16, optimized, qdq, qoperator
from support import EXAMPLE, ROOT, l2_error, plain_run, scrambled

import opscope

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from wrong_exports import CASES, Block, Gained, Item, Network, as_proto, build, export, true_error  # noqa: E402

X = torch.randn(3, 10, 8, generator=torch.Generator().manual_seed(1))
REASONS = {
    "a value read in Python": "frozen_value",
    "a detour through numpy": "frozen_value",
    "a branch on values": "frozen_branch",
    "a branch on a size": "frozen_branch",
    "an unrolled loop": "frozen_loop",
    "a write in place": "in_place",
    "random numbers": "random",
    "exported in training mode": "training",
    "left in training mode": "training",
}
WITH_DYNAMO = {"IfOnLength", "Block", "Gained", "WritesASlice", "AttendsCausally"}
"""That exporter takes seconds, so the benchmark has the rest."""
EXPORTS = [
    pytest.param(case, exporter, id=f"{case.name}, {exporter}")
    for case in CASES
    for exporter in case.exporters
    if exporter != "dynamo" or case.block.__name__ in WITH_DYNAMO
]


def network(block=Block):
    torch.manual_seed(0)
    return Network(block).eval()


def traced(module, args=(X,), **options):
    return export(module, args, "TorchScript", **options)


@pytest.mark.parametrize(("case", "exporter"), EXPORTS)
def test_the_module_the_line_and_the_reason(case, exporter):
    module, exported, samples = build(case, exporter)
    error = true_error(module, as_proto(exported), samples)
    result = opscope.blame(module, as_proto(exported), inputs=samples)
    assert result.match == (error <= 0.01)
    if case.kind == "healthy":
        assert (result.match, result.notes, result.warnings) == (True, [], [])
    if not result.match:
        culprit = result.culprits[0]
        assert culprit.module == case.module
        assert any(f"wrong_exports.py:{line} in" in culprit.source[0] for line in case.lines())
        assert not any("/torch/" in line for line in culprit.source)
        assert culprit.reference_nodes
        assert culprit.source[0].rpartition("/")[2] in str(result)
        assert REASONS.get(case.kind) in (None, culprit.reasons[0].kind)


def test_the_figures_are_those_of_each_fault_alone():
    module = network()
    model = traced(module)
    alone = {}
    for name, factor in (("layers.0.up", 1.1), ("layers.2.down", 3)):
        alone[name] = copy.deepcopy(module)
        alone[name].get_submodule(name).weight.data *= factor
    both = copy.deepcopy(alone["layers.0.up"])
    both.layers[2] = alone["layers.2.down"].layers[2]
    result = opscope.blame(module, traced(both), inputs=X)
    expected = module(X).detach().numpy()
    effects = {
        name: pytest.approx(l2_error(expected, one(X).detach().numpy()), rel=1e-3)
        for name, one in alone.items()
    }
    assert {culprit.module: culprit.effect for culprit in result.culprits} == effects
    swapped = opscope.blame(model, both, inputs=X)
    assert [culprit.module for culprit in swapped.culprits] == ["layers.2.down", "layers.0.up"]


@pytest.mark.parametrize("convert", [optimized, dynamic_int8, float16, lambda model, _: scrambled(model)])
def test_an_export_that_was_converted_afterwards(convert):
    module = network(Gained)
    model = convert(traced(module, input_names=["x"]), [])
    assert opscope.blame(module, model, inputs=X, tolerance=0.05).match
    module.layers[1].gain = 4
    assert opscope.blame(module, model, inputs=X, tolerance=0.05).culprits[0].module == "layers.1"


@dataclass
class Cache:
    keys: object
    length: int = 0


Pair = namedtuple("Pair", ["first", "second"])


class ManyForms(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, extra=None, cache=None, *, mask=None, double=False):
        y = self.linear(x) * (2 if double else 1) * mask + extra["bias"]
        cache.keys = torch.cat([cache.keys, y])
        return {"pair": Pair(y, None), "cache": cache, "total": y.sum()}


class Flat(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, mask, x, bias, keys):
        out = self.inner(x, {"bias": bias}, Cache(keys), mask=mask, double=True)
        return out["total"], out["pair"].first, out["cache"].keys


def test_inputs_and_outputs_of_any_form():
    module = ManyForms().eval()
    x, bias, keys, mask = torch.randn(4, 2, 4)
    names = {
        "input_names": ["mask", "input.1", "bias", "cache_keys"],
        "output_names": ["total", "out0", "out1"],
    }
    model = traced(Flat(module), (mask, x, bias, keys), **names)
    cache = Cache(keys)
    for inputs in (
        (x, {"bias": bias}, cache, {"mask": mask, "double": True}),
        {"double": True, "mask": mask, "cache": cache, "extra": {"bias": bias}, "x": x.numpy()},
        [((x, {"bias": bias}), {"cache": cache, "mask": mask, "double": True})] * 2,
    ):
        result = opscope.assert_match(module, model, inputs=inputs)
        assert {(pair.reference, pair.candidate, pair.by) for pair in result.pairs} == {
            ("mask", "mask", "name"),
            ("x", "input.1", "position"),
            ("extra.bias", "bias", "name"),
            ("cache.keys", "cache_keys", "name"),
            ("total", "total", "name"),
            ("pair.first", "out0", "position"),
            ("cache.keys", "out1", "position"),
        }
    assert (cache.keys is keys, "x = input.1 by position" in str(result)) == (True, True)
    assert not opscope.blame(module, model, inputs=(x, {"bias": bias}, cache, {"mask": mask})).match
    samples = [(x, {"bias": bias}, cache, {"mask": mask, "double": double}) for double in (True, False)]
    with pytest.raises(opscope.OpscopeError, match="sample 1 differs from the first in 'double'"):
        opscope.blame(module, model, inputs=samples)


def test_a_function_generated_inputs_and_a_metric():
    module = network(Item)
    model = traced(module, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    result = opscope.blame(lambda values: module(values), model)
    assert (result.samples, result.culprits[0].module) == (3, "layers.1")
    samples = [torch.randn(3, 10, 8) * 9 for _ in range(9)]
    changed = [
        module(x).argmax(-1).numpy() != next(iter(plain_run(model, {"x": x.numpy()}).values())).argmax(-1)
        for x in samples
    ]
    result = opscope.blame(module, model, inputs=iter(samples), metric="top1", tolerance=0)
    assert (result.error, result.culprits[0].module) == (pytest.approx(np.mean(changed)), "layers.1")


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.table = (
            nn.Linear(8, 8),
            nn.BatchNorm1d(10),
            nn.Embedding(4, 8, max_norm=0.5),
        )
        self.register_buffer("seen", torch.zeros(1))
        self.history, self.fails_after = [], 99

    def forward(self, x):
        x.mul_(2)
        self.seen += 1
        self.history.append(random.random() + np.random.random())
        self.last = x
        CALLS.append(1)
        y = self.norm(self.linear(x)) + torch.rand(1) + self.table(torch.arange(4)).sum(0)
        if len(CALLS) > self.fails_after:
            raise KeyError("enough")
        return y


CALLS = []


@pytest.mark.parametrize("fails_after", [99, 0, 1, 2])
def test_the_module_is_left_as_it_was(fails_after):
    module, model, x = Restless(), traced(nn.Linear(8, 8)), X.clone()
    module.fails_after = fails_after
    module.linear.weight.grad = torch.ones(8, 8)
    CALLS.clear()

    def state():
        tensors = [*module.state_dict().values(), module.linear.weight.grad, torch.get_rng_state(), x]
        hooks = [len(part._forward_hooks) + len(part._forward_pre_hooks) for part in module.modules()]
        others = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            list(module.history),
            hooks,
            torch.is_grad_enabled(),
        )
        return (
            [tensor.tolist() for tensor in tensors],
            others,
            sorted(vars(module)),
            module.training,
            module.linear.bias.grad,
        )

    before = state()
    if fails_after == 99:
        notes = opscope.blame(module, model, inputs=x).notes
        assert "training mode, with norm" in notes[0] and "changes seen when it runs" in notes[1]
    else:
        with pytest.raises(opscope.OpscopeError, match=r"raised KeyError at .*test_modules.py:\d+: 'enough'"):
            opscope.blame(module, model, inputs=x)
    assert state() == before


def test_two_modules():
    module = network(Gained)
    assert opscope.blame(module, copy.deepcopy(module), inputs=X).error == 0
    narrow = copy.deepcopy(module).bfloat16()
    result = opscope.blame(module, narrow, inputs=X, tolerance=1e-4)
    assert result.error == pytest.approx(
        l2_error(module(X).detach().numpy(), narrow(X.bfloat16()).float().detach().numpy())
    )
    assert result.culprits[0].reasons[0].message == "rounding to bfloat16"
    narrow.layers[2].up.bias.data += 1
    assert opscope.blame(module, narrow, inputs=X, tolerance=0.05).culprits[0].module == "layers.2.up"


def test_a_refactoring():
    class Refactored(Block):
        def forward(self, x):
            centred = x - x.mean(-1, keepdim=True)
            normed = centred / centred.std(-1, keepdim=True) * self.norm.weight + self.norm.bias
            return x + self.down(nn.functional.gelu(self.up(normed)))

    culprit = opscope.blame(network(), network(Refactored), inputs=X, tolerance=1e-3).culprits[0]
    assert (culprit.module, "centred" in culprit.source[0]) == ("layers.1", True)


def test_half_precision_that_overflows():
    class Squares(Block):
        def middle(self, x):
            return (300 * x + 300).square().sqrt() / 300

    module = network(Squares)
    culprit = opscope.blame(module, copy.deepcopy(module).half(), inputs=X).culprits[0]
    assert (culprit.module, culprit.reasons[0].kind) == ("layers.1", "overflow")


SCRIPT = """
import torch
from neighbour import Net

def load():
    print("loading")
    torch.manual_seed(0)
    return Net().eval(), (torch.randn(2, 4),)

def alone():
    return load()[0]

def broken():
    return 1 / 0

def number():
    return 3

if __name__ == "__main__":
    raise SystemExit("this is not to run")
"""
NEIGHBOUR = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        print("running")
        if x[0, 0] > 0:
            return x.sin()
        return x.cos()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "neighbour", raising=False)
    (tmp_path / "export.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text(NEIGHBOUR)

    class Sine(nn.Module):
        def forward(self, x):
            return x.sin()

    onnx.save(traced(Sine(), (torch.ones(2, 4),), input_names=["x"]), "model.onnx")


def test_a_script_on_the_command_line(script, cli):
    outcome = cli("blame", "export.py:load", "model.onnx", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["outputs"][0]["match"]) == (1, True), "the example alone would match"
    assert report["culprits"][0]["source"][0].endswith("neighbour.py:7 in forward: if x[0, 0] > 0:")
    np.savez("x.npz", x=-np.ones((2, 4), np.float32))
    assert cli("blame", "export.py:alone", "model.onnx", "--val-range", "[0,1]").status == 0
    assert (
        cli("blame", "export.py:alone", "model.onnx", "--load-inputs", "x.npz", "--report", "r.html").status
        == 1
    )
    assert cli("blame", "export.py:load", "export.py:alone").status == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["export.py", "model.onnx"], "export.py:load"),
        (["absent.py:load", "model.onnx"], "no such file"),
        (["export.py:lod", "model.onnx"], "It has: load, alone"),
        (["export.py:broken", "model.onnx"], "ZeroDivisionError at"),
        (["export.py:number", "model.onnx"], "must return a module"),
        (["export.py:load"], "second model"),
        (["export.py:alone", "export.py:alone"], "needs inputs"),
        (["export.py:load", "model.onnx", "--fix", "-o", "f.onnx"], "both must be ONNX"),
    ],
)
def test_bad_scripts(words, message, script, cli):
    assert message in cli("blame", *words).error


def test_torch_is_imported_only_when_it_is_used():
    code = f"import sys, opscope; opscope.blame({str(EXAMPLE)!r}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


def test_an_export_that_runs_at_no_generated_size_is_a_mismatch():
    module = Calls(lambda x: x.sin().view(int(x.shape[0]), 2, 2))
    model = traced(module, (torch.ones(5, 4),), input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    result = opscope.blame(module, model)
    assert (result.match, "x.sin().view" in result.culprits[0].source[0]) == (False, True)


def test_a_list_that_is_longer_than_the_exports():
    module = Calls(lambda x: [2 * x[row] for row in range(x.shape[0])])
    model = traced(module, (X[:2],), input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    assert opscope.blame(module, model, inputs=X[:2]).match
    result = opscope.blame(module, model, inputs=[X[:2], X])
    assert (result.match, "a list of 3 tensors, and the export has 2" in result.notes[0]) == (False, True)


def test_numbered_outputs_go_by_position():
    model = traced(Calls(lambda x: (x.sin(), x.cos())))
    assert not opscope.blame(Calls(lambda x: (x.cos(), x.sin())), model, inputs=X).match


def test_a_candidate_that_returns_its_input():
    assert opscope.blame(torch.sin, nn.Identity().eval(), inputs=X).culprits[0].reference_nodes == ["sin"]


def test_a_default_that_the_exporter_makes_an_input():
    class Tempered(nn.Module):
        def forward(self, x, mask=None, temperature=2.0):
            return x / temperature

    module = Tempered().eval()
    assert opscope.blame(module, traced(module), inputs=X).match
    assert opscope.blame(module, traced(module)).match


def test_state_in_containers_generators_and_data():
    class Deep(nn.Linear):
        def forward(self, x):
            self.bias.data = self.bias.data + 1
            self.log["calls"].append(torch.rand(1, generator=self.generator))
            return super().forward(x)

    module = Deep(8, 8)
    module.log, module.generator = {"calls": []}, torch.Generator()
    bias, state = module.bias.clone(), module.generator.get_state()
    opscope.blame(module, traced(nn.Linear(8, 8)), inputs=X)
    assert (module.bias.equal(bias), module.generator.get_state().equal(state), module.log) == (
        True,
        True,
        {"calls": []},
    )
    with pytest.raises(opscope.OpscopeError, match="lazy"):
        opscope.blame(nn.LazyLinear(8), traced(nn.Linear(8, 8)), inputs=X)


def test_a_gain_of_one_before_the_fault_is_not_blamed():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(8, 8), Calls(lambda x: x * torch.ones(8)), nn.Linear(8, 8), nn.Tanh()
    ).eval()
    model = traced(module)
    module[2].weight.data *= -1
    assert opscope.blame(module, model, inputs=X).culprits[0].module == "2"


@pytest.mark.parametrize("quantize", [qdq, qoperator])
def test_a_statically_quantized_export(quantize):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(part for _ in range(5) for part in (nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.ReLU()))
    ).eval()
    x = torch.randn(2, 8, 12, 12)
    model = quantize(traced(module, (x,), input_names=["x"]), [{"x": x.numpy()}])
    assert opscope.blame(module, model, inputs=x, tolerance=0.1).match
    module[4].weight.data = module[4].weight.data.roll(1, 0)
    assert opscope.blame(module, model, inputs=x, tolerance=0.1).culprits[0].module == "4"
