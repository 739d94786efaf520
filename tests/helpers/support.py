"""What several test modules share: the corpus, and short ways to write a model."""

import json
import os
import re
import subprocess
import sys
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import opscope
from opscope.graph.public import unwrap

ROOT = Path(__file__).parents[2]
HELPERS = Path(__file__).parent
DATA = ROOT / "tests" / "data"
EXAMPLE = ROOT / "examples" / "tiny_transformer.onnx"
FAULTY = ROOT / "examples" / "tiny_transformer_faulty.onnx"
CORPUS = ROOT.parent / "shared" / "corpus"
FAULT_FILES = CORPUS / "faults"
TRICKY = CORPUS / "onnx-tricky"
ENGINES = CORPUS / "tensorrt"
PUBLIC = CORPUS / "onnx-public"

# In CI a missing corpus is a failure, not a reason to skip.
needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir() and not os.environ.get("CI"), reason="the model corpus is not in ../shared/corpus"
)
needs_tensorrt = pytest.mark.skipif(
    not find_spec("tensorrt_rtx") and not os.environ.get("CI"), reason="needs tensorrt-rtx"
)


def each_corpus_model(test):
    paths = sorted(CORPUS.glob("onnx-*/*.onnx")) or [CORPUS / "absent.onnx"]
    return needs_corpus(pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)(test))


def tricky_cases():
    listing = TRICKY / "cases.json"
    return json.loads(listing.read_text(encoding="utf-8")) if listing.exists() else {"absent.onnx": {}}


def recorded_cases(folder):
    """What the frameworks report for each file of a folder."""
    listing = folder / "expected.json"
    found = json.loads(listing.read_text(encoding="utf-8")) if listing.exists() else {}
    return {name: facts for name, facts in found.items() if not name.startswith("_")}


@cache
def operator_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def parse(graph, opset=20, functions=""):
    """A model from a graph in ONNX's text syntax."""
    opsets = f'"": {opset}, "com.microsoft": 1, "local": 1, "ai.onnx.ml": 3'
    # Before 1.22 the parser takes no dimension's name in quotes.
    quoted = re.findall(r'"([^"]*)"', "".join(re.findall(r"(?:float|int64)\[.*?\]", graph)))
    for at, name in enumerate(quoted):
        graph = graph.replace(f'"{name}"', f"quoted{at}")
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{graph}\n{functions}")
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info) if quoted else ():
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param.startswith("quoted"):
                dim.dim_param = quoted[int(dim.dim_param.removeprefix("quoted"))]
    return model


def holding(*tensors):
    """A model that only holds weights."""
    return onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], [], list(tensors)))


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def scrambled(model):
    """The model with every inner name made meaningless."""
    graph = model.graph
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        node.input[:] = [names.setdefault(name, f"t{len(names)}") for name in node.input]
        node.output[:] = [names.setdefault(name, f"t{len(names)}") for name in node.output]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    return model


def same_array(ours, theirs):
    if theirs.dtype.kind in "OU":
        return ours.shape == theirs.shape and ours.tolist() == theirs.tolist()
    return (ours.dtype, ours.shape, ours.tobytes()) == (
        theirs.dtype,
        theirs.shape,
        np.asarray(theirs).tobytes(),
    )


def recorded(entry):
    """An array from `cases.json`."""
    import ml_dtypes  # noqa: F401  (gives numpy the name "bfloat16")

    values = [float(value) if isinstance(value, str) else value for value in entry["values"]]
    return np.array(values, entry["dtype"]).reshape(entry["shape"])


def plain_run(model, feeds, outputs=None):
    """ONNX Runtime alone, as the oracle. `outputs` may name any tensors of the main graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if outputs is not None:
        model = (
            onnx.load(model)
            if isinstance(model, Path)
            else onnx.ModelProto.FromString(model.SerializeToString())
        )
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    session = onnxruntime.InferenceSession(
        model if isinstance(model, Path) else model.SerializeToString(), options
    )
    results = session.run(None, {given.name: feeds[given.name] for given in session.get_inputs()})
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def l2_error(expected, found):
    return np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def with_weights(model, **arrays):
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items()
    )
    return named(model)


def named(model):
    """Each node gets the name of its first result."""
    pending = [model.graph, *model.functions]
    for graph in pending:
        for node in graph.node:
            node.name = node.output[0]
            pending += [item.g for item in node.attribute if item.HasField("g")]
    return model


def from_hub(repository, file):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def installed_apart(requirement, folder):
    """A package in a folder of its own, as it cannot share an environment with ours."""
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        folder,
        requirement,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        pytest.skip(f"cannot install {requirement}: {done.stderr[-200:]}")
    return folder


def minilm(name="model"):
    return from_hub("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def load_internal(model, **options):
    """The internal model behind `opscope.load`, for the tests of readers and analyses."""
    return unwrap(opscope.load(model, **options))
