"""Blame against the PyTorch source, beside its peers, and against saved tensors. Prints Markdown."""

from __future__ import annotations

import io
import logging
import re
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from baseline import EXACT
from measure import describe_machine, heading, row, verdict

import opscope

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import copied
from reported_exports import REPORTED
from support import plain_run
from wrong_exports import CASES, Case, as_proto, build, export, true_error

Line = tuple[str, int]
"""A file's name without its suffix, and a line's number."""
Named = tuple[str | None, list[Line]]
"""The first culprit's module, or None if the tool finds nothing, and its first lines."""


def by_opscope(network: torch.nn.Module, exported: object, samples: list[torch.Tensor]) -> Named:
    result = opscope.blame(network, as_proto(exported), inputs=samples)
    if result.match:
        return None, []
    culprit = result.culprits[0] if result.culprits else None
    return (culprit.module, lines_in("\n".join(culprit.source[:3]))) if culprit else ("?", [])


def lines_in(text: str) -> list[Line]:
    found = re.findall(r'(\w+_exports)\.py(?::|", line )(\d+)', text)
    return [(file, int(number)) for file, number in found]


def place_of_fx_node(program: torch.export.ExportedProgram, name: str) -> Named:
    """The peers name a node of the exported program. Its metadata gives them a module and lines."""
    meta = next((node.meta for node in program.graph.nodes if node.name == name), {})
    modules = [path for path, _ in meta.get("nn_module_stack", {}).values()]
    return modules[-1] if modules else "?", lines_in(meta.get("stack_trace", ""))[::-1][:3]


def by_verification(network: torch.nn.Module, exported: object, samples: list[torch.Tensor]) -> Named:
    from torch.onnx.verification import verify_onnx_program

    for sample in samples:
        for info in verify_onnx_program(exported, (sample,), compare_intermediates=True):
            if not info.max_abs_diff <= EXACT:
                return place_of_fx_node(exported.exported_program, info.name)
    return None, []


def by_sbs(network: torch.nn.Module, exported: object, samples: list[torch.Tensor]) -> Named:
    from onnx_diagnostic.reference import OnnxruntimeEvaluator
    from onnx_diagnostic.torch_onnx.sbs import run_aligned

    for sample in samples:
        program = exported.exported_program
        for record in run_aligned(program, as_proto(exported), OnnxruntimeEvaluator, args=(sample,)):
            if record.err_abs is not None and not record.err_abs <= EXACT:
                return place_of_fx_node(program, record.ep_name)
    return None, []


TOOLS = {"opscope": by_opscope, "torch.onnx.verification": by_verification, "onnx-diagnostic's sbs": by_sbs}


def quietly(tool: Callable[..., Named], *arguments: object) -> Named | None:
    """None if a peer stops with an error."""
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return tool(*arguments)
    except Exception:
        if tool is by_opscope:
            raise
        return None


def score(counts: Counter[str], case: Case, is_wrong: bool, named: Named | None) -> bool:
    """Count a tool's answer, and return whether it is wholly right."""
    counts["wrong" if is_wrong else "healthy"] += 1
    if named is None:
        counts["errors"] += 1
        return False
    module, lines = named
    if not is_wrong:
        counts["blamed"] += module is not None
        return module is None
    has_line = any((case.block.__module__, number) in lines for number in case.lines())
    counts.update(found=module is not None, module=module == case.module, line=has_line)
    return module == case.module and has_line


def wrong_exports() -> None:
    labels = ("opscope", "opscope, those with a report", "opscope, the dynamo exports", *list(TOOLS)[1:])
    counts = {label: Counter[str]() for label in labels}
    kinds, reported_kinds, misses = set(), set(), []
    for case in [*CASES, *REPORTED]:
        for exporter in case.exporters:
            network, exported, samples = build(case, exporter)
            is_wrong = true_error(network, as_proto(exported), samples) > EXACT
            kinds |= {case.kind} if is_wrong else set()
            named = quietly(by_opscope, network, exported, samples)
            if not score(counts["opscope"], case, is_wrong, named):
                misses.append(f"{case.name}, {exporter}: it names {named}")
            if case.report:
                score(counts["opscope, those with a report"], case, is_wrong, named)
                if is_wrong:
                    reported_kinds.add(case.kind)
            if exporter == "dynamo":  # the peers take no other
                score(counts["opscope, the dynamo exports"], case, is_wrong, named)
                worst = max(samples, key=lambda one: true_error(network, as_proto(exported), [one]))
                for label, tool in list(TOOLS.items())[1:]:
                    score(counts[label], case, is_wrong, quietly(tool, network, exported, [worst]))
    heading(
        "",
        "Wrong exports",
        "Noticed",
        "Module right",
        "Line right",
        "Healthy ones blamed",
        "Errors",
        "Target",
    )
    reported = counts["opscope, those with a report"]["wrong"]
    for label, count in counts.items():
        wrong, target = count["wrong"], ""
        if label == "opscope":
            met = count["module"] >= 0.9 * wrong and count["line"] >= 0.8 * wrong and not count["blamed"]
            target = verdict(met and reported >= 25 and len(reported_kinds) >= 8, "90%, 80%, none")
        blamed = f"{count['blamed']} of {count['healthy']}"
        row(label, wrong, count["found"], count["module"], count["line"], blamed, count["errors"], target)
    print(
        f"\nThe wrong exports are of {len(kinds)} kinds. "
        f"{reported} of them, of {len(reported_kinds)} kinds, have a report.\n"
    )
    for miss in misses:
        print(f"- Missed: {miss}")


def real_models() -> dict[str, Callable[[], tuple[torch.nn.Module, dict[str, torch.Tensor], str]]]:
    """For each, a function that gives the module, its inputs, and the submodule that gets the fault."""
    ids = torch.randint(1000, 20_000, (2, 32))
    tokens = {"input_ids": ids, "attention_mask": (torch.arange(32) < torch.tensor([[32], [20]])).long()}
    return {
        "ResNet-50": lambda: (
            transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
            {"pixel_values": torch.randn(1, 3, 224, 224)},
            "resnet.encoder.stages.2.layers.1.layer.1.convolution",
        ),
        "DistilBERT": lambda: (
            transformers.AutoModelForSequenceClassification.from_pretrained(models.SST2),
            tokens,
            "distilbert.transformer.layer.3.ffn.lin1",
        ),
        "Whisper-tiny's encoder": lambda: (
            transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder,
            {"input_features": torch.randn(1, 80, 3000)},
            "layers.2.self_attn.v_proj",
        ),
        "SmolLM2-135M": lambda: (
            transformers.AutoModelForCausalLM.from_pretrained(
                "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32, use_cache=False
            ),
            tokens,
            "model.layers.17.mlp.up_proj",
        ),
    }


def timed(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def real_model(name: str, module: torch.nn.Module, inputs: dict[str, torch.Tensor], faulty: str) -> None:
    module.eval()
    file_name = re.sub(r"\W", "_", name) + "_dynamo.onnx"
    path = models.made(
        file_name, lambda path: onnx.save(as_proto(export(module, (), "dynamo", inputs)), path, "protobuf")
    )
    healthy = opscope.blame(module, path, inputs=inputs)
    weight = module.get_submodule(faulty).weight
    weight.data = weight.data.roll(1, 0)

    def plain_runs() -> None:
        with torch.no_grad():
            module(**inputs)
        onnxruntime.InferenceSession(path).run(None, {name: data.numpy() for name, data in inputs.items()})

    named = opscope.blame(module, path, inputs=inputs).culprits[0].module
    plain, ours = timed(plain_runs), timed(lambda: opscope.blame(module, path, inputs=inputs))
    met = verdict(healthy.match and named == faulty and ours <= 10 * plain, "10×")
    row(
        name,
        f"{healthy.error:.0e}",
        "yes" if named == faulty else named,
        f"{ours:.2f} s",
        f"{plain:.2f} s",
        f"{ours / plain:.1f}×",
        met,
    )


def dumps(trials: int = 10) -> None:
    original = onnx.load(models.minilm())
    weights = {tensor.name for tensor in original.graph.initializer}
    products = [node for node in original.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    inputs, leading, sizes, seconds = models.sentences(), 0, [], []
    for seed in range(trials):
        random, faulty = np.random.default_rng(seed), copied(original)
        faults = [products[at] for at in random.choice(len(products), 2, replace=False)]
        for node, change in zip(faults, (lambda weight: np.roll(weight, 1, 0), lambda weight: 1.5 * weight)):
            tensor = next(tensor for tensor in faulty.graph.initializer if tensor.name == node.input[1])
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor)), tensor.name)
            )
        names = [name for node in faulty.graph.node if node.op_type != "Constant" for name in node.output]
        tensors = plain_run(faulty, inputs, names)
        dump = {"last_hidden_state": tensors.pop("last_hidden_state")}
        kept = [name for name in random.permutation(list(tensors)) if random.random() >= 0.2]
        dump |= {f"t{number}": tensors[name] for number, name in enumerate(kept)}
        start = time.perf_counter()
        leaders = [
            culprit.nodes for culprit in opscope.blame(models.minilm(), dump, inputs=inputs).culprits[:2]
        ]
        seconds.append(time.perf_counter() - start)
        leading += all(any(node.name in nodes for nodes in leaders) for node in faults)
        sizes += map(len, leaders)
    heading("A dump of MiniLM with two faults", "Both lead", "Largest segment", "Median time", "Target")
    met = verdict(leading == trials and max(sizes) <= 8, "all, 8 nodes")
    row(
        "No inner names, no order, a fifth missing",
        f"{leading} of {trials}",
        max(sizes),
        f"{statistics.median(seconds):.1f} s",
        met,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    describe_machine("opscope", "torch", "onnxruntime", "onnx-diagnostic", "transformers")
    parts = sys.argv[1:] or ["exports", "models", "dumps"]
    if "exports" in parts:
        wrong_exports()
    if "models" in parts:
        torch.manual_seed(0)
        heading(
            "Model",
            "Healthy export's error",
            "Fault named",
            "opscope",
            "The two plain runs",
            "Ratio",
            "Target",
        )
        for label, load in real_models().items():
            real_model(label, *load())
    if "dumps" in parts:
        dumps()
