"""Parsed networks and built engines, with real TensorRT-RTX."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from classic_tensorrt import compile_library
from support import (
    DATA,
    EXAMPLE,
    TRICKY,
    each_corpus_model,
    minilm,
    needs_corpus,
    needs_tensorrt,
    parse,
    save,
    with_weights,
)
from trt_networks import SHAPED, parsed

import opscope

pytestmark = needs_tensorrt

RANGES = ["--min-shapes", "*:1x1", "--opt-shapes", "*:4x16", "--max-shapes", "*:8x64"]
KERNEL = np.arange(54, dtype=np.float32).reshape(3, 2, 3, 3)
CONVOLUTION = with_weights(
    parse(
        "g (float[1,2,8,8] x) => (float[1,3,2,2] y) { c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) a = LeakyRelu<alpha=0.2>(c) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) }"
    ),
    w=KERNEL,
)


def test_layers_attributes_weights_and_origins(cli, tmp_path):
    path = save(CONVOLUTION, tmp_path / "m.onnx")
    words = ("--show", "attrs", "weights", "--shape-inference", "--json")
    report = cli("inspect", path, "--display-as", "trt", *words).json
    assert report == cli("inspect", path, "--convert-to", "trt", *words).json
    convolution, activation, pooling = report["graph"]["layers"]
    assert report["op_counts"] == {"CONVOLUTION": 1, "ACTIVATION": 1, "POOLING": 1}
    assert (convolution["attributes"]["stride_nd"], convolution["source"]) == ([2, 2], ["ONNX node c"])
    assert (activation["attributes"]["type"], activation["attributes"]["alpha"]) == ("LEAKY_RELU", 0.2)
    assert pooling["attributes"]["type"] == "MAX"
    (weight,) = report["weights"]
    assert (weight["shape"], weight["statistics"]["mean"]) == ([3, 2, 3, 3], KERNEL.mean())
    assert (
        report["macs"] == cli("inspect", path, "--shape-inference", "--json").json["macs"] == 3 * 4 * 4 * 18
    )


def test_a_live_network_and_its_shape_tensors():
    builder, network = parsed(SHAPED)
    summary = opscope.summarize(network, show="attrs")
    assert (summary.node_count, summary.facts["shape_inputs"]) == (network.num_layers, "sizes, limit")
    assert summary.inputs[0].shape == ("N", 4)
    assert any(layer.attributes.get("is_shape_tensor") for layer in summary.graph.layers)
    assert opscope.summarize((builder, network)).op_counts == summary.op_counts
    assert type(network.get_layer(0)).__name__ == "ILayer"


def test_every_type_of_layer_finds_its_own_class():
    """A wrong class would crash, and none would show no attributes."""
    import tensorrt_rtx as trt

    from opscope.formats.tensorrt.network import class_of

    found = {name: class_of(trt, name) for name in trt.LayerType.__members__}
    assert [name for name, own in found.items() if own is None] == ["PLUGIN"]
    assert len(set(found.values())) == len(found)


@each_corpus_model
def test_every_corpus_model_shows_as_a_network_or_is_rejected(path, cli):
    shown = cli("inspect", path, "--display-as", "trt", "--show", "attrs", "weights", "--shape-inference")
    findings = json.loads(cli("check", path, "--target", "tensorrt", "--json").out)["findings"]
    if any(finding["kind"] == "rejected" for finding in findings):
        assert "TensorRT rejects" in shown.error
    else:
        assert shown.status == 0, shown.err
        assert cli("view", path, "--display-as", "trt", "-o", "-").status == 0


@needs_corpus
def test_branches_are_groups(cli):
    out = cli("view", TRICKY / "nested_capture.onnx", "--display-as", "trt", "--depth", "4", "-o", "-").out
    assert "then_branch" in out
    assert "else_branch" in out


def test_a_script_runs_only_when_its_type_is_named(cli, tmp_path):
    script, mark = tmp_path / "net.py", tmp_path / "ran"
    script.write_text(
        f"import tensorrt_rtx as trt\nopen({str(mark)!r}, 'w').close()\nLOG = trt.Logger()\n\n"
        "def load_network():\n    builder = trt.Builder(LOG)\n    network = builder.create_network()\n"
        "    x = network.add_input('x', trt.float32, (-1, 3))\n"
        "    network.mark_output(network.add_activation(x, trt.ActivationType.RELU).get_output(0))\n    return builder, network\n"
    )
    assert "--model-type trt-network-script" in cli("inspect", script).error
    assert not mark.exists()
    named = (script, "--model-type", "trt-network-script", "--json")
    assert cli("inspect", *named).json["op_counts"] == {"ACTIVATION": 1}
    assert cli("build", *named, "--shapes", "x:5x3", "-o", tmp_path / "e").json["profiles"][0]["max"] == [
        5,
        3,
    ]
    script.write_text("raise ValueError('no luck')")
    assert "net.py:1: no luck" in cli("inspect", *named).error


def test_parser_flags_and_plugins(cli):
    shown = ("inspect", EXAMPLE, "--display-as", "trt")
    assert cli(*shown, "--onnx-flags", "native_instancenorm").status == 0
    assert "NATIVE_INSTANCENORM" in cli(*shown, "--onnx-flags", "nonesuch").error
    assert "cannot load the plugin library" in cli(*shown, "--plugins", "absent.so").error


def test_an_engine_is_built_and_inspected_with_no_gpu(cli, tmp_path):
    engine = tmp_path / "tiny.engine"
    built = cli("build", EXAMPLE, *RANGES, "--compute-capability", "8.9", "-o", engine, "--json").json
    assert built["file_size"] == engine.stat().st_size
    report = cli("inspect", engine, "--json").json
    assert report["inputs"] == cli("inspect", EXAMPLE, "--json").json["inputs"]
    assert report["tables"]["profiles"] == built["profiles"]
    assert built["profiles"][0] == {
        "profile": 0,
        "input": "input_ids",
        "min": [1, 1],
        "opt": [4, 16],
        "max": [8, 64],
    }
    _, batch, inputs, outputs = opscope.inspect_engine(engine)
    assert (batch, inputs[0][:3], outputs[0][:3]) == (
        8,
        ("input_ids", (-1, -1), "int64"),
        ("logits", (-1, 3), "float32"),
    )
    assert "exists" in cli("build", EXAMPLE, "-o", engine).error

    with engine.open("ab") as file:
        file.write(b"\0")
    changed = cli("inspect", engine, "--json")
    assert "describes another engine" in changed.err
    assert "opscope's description" not in changed.json["facts"]["source"]


def test_a_description_of_version_1_opens(cli, tmp_path):
    path = shutil.copy(DATA / "engine_v1.opscope.json", tmp_path)
    report = cli("inspect", path, "--json").json
    assert (report["op_counts"], report["tables"]["profiles"][0]["max"]) == ({"ACTIVATION": 1}, [8, 3])
    (tmp_path / "newer.json").write_text('{"opscope_engine": 2}')
    assert "newer opscope" in cli("inspect", tmp_path / "newer.json").error


@pytest.mark.parametrize(
    "words",
    [
        "--trt-min-shapes x:[1,3] --trt-opt-shapes x:[2,3] --trt-max-shapes x:[2,3] --trt-min-shapes x:[4,3] --trt-opt-shapes x:[4,3] --trt-max-shapes x:[4,3]",
        "--profile=1 --optShapes=x:4x3 --profile=0 --minShapes=x:1x3 --maxShapes=x:2x3",
        "--min-shapes *:1x3 --max-shapes x:2x3 --opt-shapes x:2x3 --input-shapes x:4x3",
    ],
)
def test_several_profiles_in_each_spelling(words, cli, tmp_path):
    path = save(parse("g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    rows = cli("build", path, *words.split(), "-o", tmp_path / "e", "--json").json["profiles"]
    assert [(row["profile"], row["min"][0], row["opt"][0], row["max"][0]) for row in rows] == [
        (0, 1, 2, 2),
        (1, 4, 4, 4),
    ]


@pytest.mark.parametrize(
    ("words", "a", "b"),
    [
        ("--min-shapes a:1x3 --max-shapes a:8x3 --input-shapes b:7x5", [(1, 8, 8)], [(7, 7, 7)]),
        ("--input-shapes b:7x5 --min-shapes a:1x3 --max-shapes a:8x3", [(1, 8, 8)], [(7, 7, 7)]),
        ("--minShapes=a:1x3,b:1x5 --shapes=a:2x3,b:2x5 --maxShapes=a:8x3,b:9x5", [(1, 2, 8)], [(1, 2, 9)]),
        ("--profile 0 --min-shapes a:1x3 --input-shapes a:2x3 b:2x5", [(1, 2, 2)], [(2, 2, 2)]),
        ("--input-shapes a:4x3 --input-shapes b:7x5", [(4, 4, 4)], [(7, 7, 7)]),
        ("--shapes a:4x3 b:1x5 --shapes a:5x3 b:2x5", [(4, 4, 4), (5, 5, 5)], [(1, 1, 1), (2, 2, 2)]),
        (
            "--minShapes a:1x3 --minShapes a:3x3 --maxShapes a:2x3 b:2x5 --maxShapes a:4x3 b:4x5",
            [(1, 2, 2), (3, 4, 4)],
            [(2, 2, 2), (4, 4, 4)],
        ),
    ],
)
def test_only_an_inputs_second_range_starts_a_profile(words, a, b, cli, tmp_path):
    model = parse("g (float[N,3] a, float[M,5] b) => (float[N,3] y, float[M,5] z) { y = Relu(a) z = Neg(b) }")
    given = [*words.split(), "--compute-capability", "8.9", "-o", tmp_path / "e", "--json"]
    rows = cli("build", save(model, tmp_path / "m.onnx"), *given).json["profiles"]
    for name, expected in (("a", a), ("b", b)):
        assert [(r["min"][0], r["opt"][0], r["max"][0]) for r in rows if r["input"] == name] == expected


def test_a_bound_holds_for_other_inputs_with_its_symbols(cli, tmp_path):
    words = ["--min-shapes", "input_ids:1x2", "--max-shapes", "*:8x64", "--compute-capability", "8.9"]
    rows = cli("build", EXAMPLE, *words, "-o", tmp_path / "e", "--json").json["profiles"]
    assert [(row["min"], row["max"]) for row in rows] == [([1, 2], [8, 64])] * 2


@pytest.mark.parametrize("given", [8.9, [8.9], None])
def test_a_compute_capability_may_be_a_number_or_none(given, tmp_path):
    assert opscope.build_engine(CONVOLUTION, tmp_path / "e", compute_capability=given).file_size > 0


def test_building_from_python_with_shape_tensors_and_progress(tmp_path):
    told = []
    profile = opscope.Profile().add("x", (1, 4), (2, 4), (2, 4)).add("sizes", (1, 4), (2, 4), (2, 4))
    built = opscope.build_engine(
        parse(SHAPED), tmp_path / "e", profiles=profile, progress=lambda *step: told.append(step[0])
    )
    assert [row["input"] for row in built.profiles] == ["x", "sizes", "limit"]
    assert (len(built.warnings), len(profile)) == (1, 2)
    assert len(set(told)) > 3


def test_ctrl_c_during_a_build_leaves_nothing(tmp_path):
    def interrupt(task, done, total):
        if task.startswith("Timing"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opscope.build_engine(CONVOLUTION, tmp_path / "e", progress=interrupt)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--min-shapes", "*:9x1", "--max-shapes", "*:2x2"], "axis 0: min ≤ opt ≤ max"),
        (["--shapes", "ids:1x1"], "input_ids"),
        (["--shapes", "input_ids:1x1", "attention_mask:2x1"], "'batch' has the range"),
        (["--profile", "1", "--shapes", "*:1x1"], "no shapes are given for profile 0"),
        (["--shapes", "*:1x1", "--compute-capability", "1.0"], "sm89"),
        (["--shapes", "*:1x1", "--profile", "1"], "no shapes are given for profile 1"),
        (["--profile", "0", "--shapes", "*:1x1", "--optShapes", "*:2x2"], "has two opt shapes"),
        (["--shapes", "*:1x1", "--fp16"], "convert the model to float16"),
    ],
)
def test_bad_builds(words, message, cli, tmp_path):
    assert message in cli("build", EXAMPLE, *words, "-o", tmp_path / "e").error
    assert list(tmp_path.iterdir()) == []


def test_external_data_reaches_the_parser(tmp_path):
    onnx.save(onnx.load(EXAMPLE), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    table = onnx.numpy_helper.to_array(onnx.load(EXAMPLE).graph.initializer[0])
    network = opscope.load(tmp_path / "m.onnx", display_as="trt")
    (weight,) = opscope.summarize(network, show="weights", names="embeddings.words*").weights
    assert weight.values == pytest.approx(table.ravel()[:8])


@pytest.mark.real_models
def test_minilm_builds_and_inspects(cli, tmp_path):
    path = minilm()
    ranges = ["--min-shapes", "*:1x1", "--opt-shapes", "*:4x64", "--max-shapes", "*:8x128"]
    assert cli("build", path, *ranges, "-o", tmp_path / "minilm.engine").status == 0
    report = cli("inspect", tmp_path / "minilm.engine", "--json").json
    assert [row["max"] for row in report["tables"]["profiles"]] == [[8, 128]] * 3
    assert (report["outputs"][0]["shape"], report["op_counts"]["SOFTMAX"]) == ([None, None, 384], 6)


def test_a_real_ctrl_c_is_not_swallowed_wherever_it_lands(tmp_path, request):
    """It comes while the progress function is not running, so only the handler can keep it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    tasks = []

    def progress(task, done, total):
        tasks.append(task)
        if len(tasks) == 3:
            with suppress(KeyboardInterrupt):  # as TensorRT does, in a callback of its own
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        opscope.build_engine(CONVOLUTION, tmp_path / "e", progress=progress)
    assert (list(tmp_path.iterdir()), signal.getsignal(signal.SIGINT)) == ([], signal.default_int_handler)


def test_a_timing_cache(cli, tmp_path, monkeypatch):
    words = (
        "build",
        save(CONVOLUTION, tmp_path / "m.onnx"),
        "-o",
        tmp_path / "e",
        "--force",
        "--strongly-typed",
    )
    cache = tmp_path / "cache"
    assert "has timed nothing" in cli(*words, "--timing-cache", cache).err  # RTX times at run time
    assert "never overwritten" in cli(*words, "--timing-cache", tmp_path / "m.onnx").error
    cache.write_text("my notes")
    assert "is not a timing cache" in cli(*words, "--timing-cache", cache).error

    import tensorrt_rtx as trt

    contents, given = iter([b"ptrt", b"ptrt one", b"ptrt", b"ptrt one two"]), []
    create = trt.IBuilderConfig.create_timing_cache
    monkeypatch.setattr(trt.ITimingCache, "serialize", lambda _: next(contents))
    monkeypatch.setattr(
        trt.IBuilderConfig,
        "create_timing_cache",
        lambda config, old: given.append(old) or create(config, b""),
    )
    cache.unlink()
    assert [cli(*words, "--timing-cache", cache).status for _ in range(2)] == [0, 0]
    assert (given[-1], cache.read_bytes()) == (b"ptrt one", b"ptrt one two")


def test_the_header_of_an_rtx_engine_is_labelled_so(cli, tmp_path):
    import tensorrt_rtx

    os.remove(opscope.build_engine(CONVOLUTION, tmp_path / "e").description_path)
    assert (
        cli("inspect", tmp_path / "e", "--json")
        .json["producer"]
        .startswith(f"TensorRT-RTX {tensorrt_rtx.__version__},")
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_plugin_library_that_tensorrt_refuses(cli, tmp_path):
    library = compile_library("void setLoggerFinder(void *finder) {}", tmp_path / "empty.so")
    assert (
        "TensorRT refuses the plugin library"
        in cli("inspect", EXAMPLE, "--display-as", "trt", "--plugins", library).error
    )


@pytest.mark.parametrize("file", ["notes.txt", "__init__.py"])
def test_a_folder_named_tensorrt_is_not_the_package(file, tmp_path):
    (tmp_path / "tensorrt").mkdir()
    (tmp_path / "tensorrt" / file).write_text("raise SystemExit(9)")
    command = [sys.executable, "-m", "opscope", "check", EXAMPLE, "--target", "tensorrt"]
    assert "TensorRT parses all" in subprocess.check_output(command, cwd=tmp_path, text=True)
