"""`opscope inspect` as a user meets it."""

import os
import subprocess
import sys

import onnx
import pytest
from make_tiny_transformer import make_model
from onnx import helper
from support import EXAMPLE, TRICKY, needs_corpus, parse, save

import opscope


def in_process(*words, **environment):
    command = [sys.executable, "-m", "opscope", *map(str, words)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, check=False)


def test_the_example_is_what_its_script_makes():
    assert onnx.load(EXAMPLE) == make_model()


def test_json_contract(cli):
    report = cli("inspect", EXAMPLE, "--json").json
    assert (report["schema"], report["format"], report["functions"]) == (1, "onnx", [])
    assert report["inputs"][0] == {"name": "input_ids", "dtype": "int64", "shape": ["batch", "sequence"]}
    assert report["node_count"] == sum(report["op_counts"].values())
    assert report["weight_bytes"] == 4 * report["parameters"]


def test_plain_inspect_imports_nothing_heavy():
    imported = in_process("inspect", EXAMPLE, PYTHONPROFILEIMPORTTIME="1").stderr.decode()
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "opscope.cli.main" in modules
    assert not modules & {"numpy", "onnx", "onnxruntime", "ml_dtypes", "sympy", "rich"}


def test_polygraphys_spelling_and_options_before_the_model(cli):
    expected = cli("inspect", EXAMPLE, "--show", "layers")
    assert cli("inspect", "model", EXAMPLE, "--model-type", "onnx", "--show", "layers") == expected
    assert cli("inspect", "--show", "layers", EXAMPLE) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inspect"], "name a model"),
        ([EXAMPLE], "name a command first"),
        (["inspect", EXAMPLE, "--show", "nodes"], "Choose from: layers"),
        (["inspect", EXAMPLE, "--depth", "-1"], "not a whole number"),
        (["inspect", EXAMPLE, "--op", "Matmul"], "Did you mean 'MatMul'"),
        (["inspect", EXAMPLE, "--name", "layer.0"], "The glob '*layer.0*' would match"),
        (
            ["inspect", EXAMPLE, "--name", "/encoder/layer.0/mlp/Glue"],
            "Did you mean '/encoder/layer.0/mlp/Gelu'",
        ),
    ],
)
def test_bad_usage(words, message, cli):
    assert message in cli(*words).error


def test_filters(cli):
    report = cli(
        "inspect",
        EXAMPLE,
        "--show",
        "layers",
        "weights",
        "--name",
        "*layer.1/mlp/*",
        "--op",
        "MatMul",
        "--json",
    ).json
    assert [layer["name"] for layer in report["graph"]["layers"]] == [
        f"/encoder/layer.1/mlp/{p}/MatMul" for p in ("up", "down")
    ]
    assert [weight["name"] for weight in report["weights"]] == [
        f"encoder.layer.1.mlp.{p}.weight" for p in ("up", "down")
    ]


@needs_corpus
def test_an_exact_name_is_no_glob(cli):
    report = cli("inspect", TRICKY / "odd_names.onnx", "--name", '<b>score</b> & "rank" [0]', "--json").json
    assert [layer["op"] for layer in report["graph"]["layers"]] == ["Sigmoid"]


def test_a_decoders_cache_folds(cli, tmp_path):
    names = ["input_ids", *(f"past.{layer}.{role}" for layer in range(32) for role in ("key", "value"))]
    inputs = [helper.make_tensor_value_info(name, 1, ["batch", 8]) for name in names]
    path = save(helper.make_model(helper.make_graph([], "decoder", inputs, [])), tmp_path / "m.onnx")
    out = cli("inspect", path).out
    assert "past.{0-31}.{key,value} ×64  float32  [batch, 8]" in out
    assert len(out.splitlines()) < 20
    assert "[3, 8]" in cli("inspect", path, "--input-shapes", "past.{0-31}.{key,value}:3x8").out
    assert "past.31.value" in cli("inspect", path, "--show", "layers").out


def test_source_lines_of_both_torch_exporters():
    model = parse("g (float x) => (float z) { y = Neg (x)  z = Abs (y) }")
    trace = 'File "net.py", line 7, in forward\n    return -x\n           ^^'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    model.graph.node[
        1
    ].doc_string = "net.py(9): inner\nlib/torch/nn/modules/module.py(1): _call\nnet.py(3): forward\n"
    sources = [layer.source for layer in opscope.summarize(model, show="attrs").graph.layers]
    assert sources == [["net.py:7 in forward: return -x"], ["net.py:3 in forward", "net.py:9 in inner"]]


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    evil = "\x1b[2J\nforged\u202e"
    model = parse(
        'g (float[EVIL] EVIL) => (float y) <float w = {1}> { [EVIL] y = EVIL <EVIL = "EVIL"> (EVIL, EVIL2) }'
    )
    model.producer_name = model.doc_string = model.graph.initializer[0].name = evil
    node, first = model.graph.node[0], model.graph.input[0]
    node.op_type = node.attribute[0].name = node.input[0] = first.name = first.type.tensor_type.shape.dim[
        0
    ].dim_param = evil
    node.name, node.input[1], node.attribute[0].s = f"{evil}/{evil}", f"{evil}2", evil.encode()
    outcome = cli(
        "inspect", save(model, tmp_path / "m.onnx"), "--show", "attrs", "weights", "--shape-inference"
    )
    printed = outcome.out + outcome.err
    assert "\\x1b[2J\\nforged\\u202e" in printed
    assert not any(bad in printed for bad in ("\x1b", "\nforged", "\u202e"))


def test_colour_and_plain_terminals():
    assert b"\x1b[" in in_process("inspect", EXAMPLE, FORCE_COLOR="1", NO_COLOR="").stdout
    plain = in_process("inspect", EXAMPLE, FORCE_COLOR="1", NO_COLOR="1", PYTHONIOENCODING="ascii").stdout
    assert b"\x1b" not in plain and b"layer.0-3 x4" in plain


def test_a_closed_pipe_is_no_error(tmp_path):
    command = [
        sys.executable,
        "-m",
        "opscope",
        "inspect",
        save(make_model(layers=60), tmp_path / "m"),
        "--show",
        "attrs",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
