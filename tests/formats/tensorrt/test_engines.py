"""Engines from each source: live, trtexec's JSON, and the header."""

import gc
import json
import os
import re
import shutil
import weakref
from collections import Counter

import numpy as np
import pytest
from support import ENGINES, EXAMPLE, HELPERS, load_internal, needs_corpus, needs_tensorrt

import opscope
from opscope.analysis.modules.hierarchy import ModulePaths

PLAN = b"ftrt" + bytes(12) + (64).to_bytes(8, "little") + bytes((10, 3, 0, 26)) + bytes(36)
ENDS = (
    [("images", (-1, 3, 8, 8), "float16", "HWC8"), ("size", (2,), "int64", "LINEAR")],
    [("scores", (-1, 5), "float32", "LINEAR")],
)


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def loaded(name):
    return json.loads((ENGINES / name).read_text(encoding="utf-8"), strict=False)


@needs_tensorrt
def test_the_doubles_have_only_what_the_real_bindings_have():
    import engine_double as double
    import tensorrt_rtx as trt

    for fake, real in (
        (double.Engine, trt.ICudaEngine),
        (double.Inspector, trt.EngineInspector),
        (double.Runtime, trt.Runtime),
        (double.VersionCompatibleRuntime, trt.Runtime),
    ):
        assert {name for name in vars(fake) if not name.startswith("_")} <= set(dir(real))
    # These two take the name and the profile in opposite orders.
    for method in ("get_tensor_profile_shape", "get_tensor_profile_values"):
        signature = getattr(trt.ICudaEngine, method).__doc__.partition(") ->")[0]
        real = [str if kind == "str" else int for kind in re.findall(r", \w+: ([\w.]+)", signature)]
        assert real == list(getattr(double.Engine, method).__annotations__.values())


@needs_tensorrt
@pytest.mark.parametrize("kind", ["Engine", "OldEngine"])
def test_a_live_engine(kind, capsys):
    import engine_double

    engine = getattr(engine_double, kind)()
    assert opscope.inspect_engine(engine) == (4096, 14, *ENDS)
    assert capsys.readouterr().out == ""
    opscope.inspect_engine(engine, verbose=True)
    assert "4.10 kB" in capsys.readouterr().out
    rows = opscope.summarize(engine).tables["profiles"]
    assert [(row["profile"], row["input"], row["max"]) for row in rows] == [
        (0, "images", (4, 3, 8, 8)),
        (0, "size", (3, 3)),
        (1, "images", (14, 3, 8, 8)),
        (1, "size", (3, 4)),
    ]


@needs_tensorrt
@pytest.mark.parametrize("function", [opscope.summarize, opscope.view])
def test_shapes_that_no_profile_takes(function):
    import engine_double

    def refusals(batch):
        shapes = {"images": (batch, 3, 8, 8), "size": (2,)}
        return [w for w in function(engine_double.Engine(), input_shapes=shapes).warnings if "profile" in w]

    assert [batch for batch in (None, *range(16)) if not refusals(batch)] == [
        None,
        1,
        2,
        3,
        4,
        11,
        12,
        13,
        14,
    ]
    assert refusals(7) == [
        "the engine cannot run these shapes: "
        "profile 0 takes 'images' from [1, 3, 8, 8] to [4, 3, 8, 8], not [7, 3, 8, 8]; "
        "profile 1 takes 'images' from [11, 3, 8, 8] to [14, 3, 8, 8], not [7, 3, 8, 8]"
    ]


@needs_tensorrt
def test_an_implicit_batch_engine_states_its_batch():
    from engine_double import OldEngine

    engine = OldEngine()
    engine.has_implicit_batch_dimension, engine.max_batch_size = True, 32
    assert opscope.inspect_engine(engine).max_batch_size == 32


@needs_tensorrt
def test_what_it_loads_it_frees(monkeypatch, tmp_path):
    import engine_double
    import tensorrt_rtx

    made = weakref.WeakSet()
    for kind in (engine_double.Engine, engine_double.Runtime):
        monkeypatch.setattr(kind, "__init__", lambda self, *_: made.add(self))
    monkeypatch.setattr(tensorrt_rtx, "Runtime", engine_double.Runtime)
    gc.disable()
    try:
        assert opscope.inspect_engine(written(tmp_path / "e", PLAN)).device_memory == 4096
        assert len(made) == 0
    finally:
        gc.enable()


@pytest.fixture
def fake_tensorrt(tmp_path, monkeypatch):
    def install(runtime):
        (tmp_path / "fake").mkdir()
        (tmp_path / "fake" / "tensorrt.py").write_text(f"import os\nfrom tensorrt_rtx import *\n{runtime}\n")
        paths = [tmp_path / "fake", HELPERS, *filter(None, [os.environ.get("PYTHONPATH")])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
        monkeypatch.setenv("OPSCOPE_TENSORRT", "tensorrt")

    return install


@needs_tensorrt
def test_the_command_asks_in_a_child_process(cli, tmp_path, fake_tensorrt):
    fake_tensorrt("from engine_double import Runtime")
    prefix = json.dumps({"names": {"0": "cat"}}).encode()
    report = cli(
        "inspect", written(tmp_path / "e", len(prefix).to_bytes(4, "little") + prefix + PLAN), "--json"
    ).json
    assert report["facts"] == {"source": "the live engine", "device_memory": 4096}
    assert (report["op_counts"], report["metadata"]) == ({"CaskConvolution": 1}, {"names": '{"0": "cat"}'})
    assert report["tables"]["formats"] == [{"tensor": "images", "format": "HWC8"}]


@needs_tensorrt
def test_a_crash_in_tensorrt_leaves_the_header(cli, tmp_path, fake_tensorrt):
    fake_tensorrt("def Runtime(logger): os._exit(139)")
    facts = cli("inspect", written(tmp_path / "e", PLAN), "--json").json["facts"]
    assert (facts["source"], facts["not_loaded"]) == ("the header alone", "it crashed (status 139)")


@needs_corpus
@pytest.mark.parametrize(
    ("name", "version"), [("trt10.0_addscalar.plan", "10.0.1.6"), ("trt7.0_int8.trt", None)]
)
def test_the_header_alone_guesses_nothing(name, version, cli):
    outcome = cli("inspect", ENGINES / name, "--json")
    assert [outcome.json[key] for key in ("inputs", "outputs", "node_count", "op_counts", "parameters")] == [
        None
    ] * 5
    assert outcome.json["producer"] == (
        version and f"TensorRT {version}, as observed in the undocumented header"
    )
    assert "--exportLayerInfo" in outcome.err
    assert opscope.inspect_engine(ENGINES / name) == (None, None, None, None)
    assert "nothing to draw" in cli("view", ENGINES / name, "-o", "-").error


@needs_corpus
@pytest.mark.parametrize(
    "stem",
    ["trt10.16_mnist", "trt11.0_mnist", "trt8.2_mobilenet_qat", "trt8.6_diffusion", "trt8.x_names_only"],
)
def test_layer_files(stem, cli, tmp_path):
    path = ENGINES / f"{stem}.layers.json"
    layers = loaded(path.name)["Layers"]
    report = cli("inspect", path, "--json", "--show", "attrs", "--shape-inference").json
    assert report["op_counts"] == Counter(
        "Layer" if isinstance(layer, str) else layer["LayerType"] for layer in layers
    )
    assert report["modules"]["parameters"] is None
    assert cli("view", path, "-o", tmp_path / "p.svg").status == 0
    if (ENGINES / f"{stem}.profile.json").exists():
        total = sum(entry["averageMs"] for entry in loaded(f"{stem}.profile.json")[1:])
        assert report["facts"]["time"] == f"{total:.4g} ms in all layers"
        for title in ("time_by_layer_type", "time_by_precision") if report["inputs"] else ():
            assert sum(row["ms"] for row in report["tables"][title]) == pytest.approx(total)
        assert cli("inspect", ENGINES / f"{stem}.profile.json", "--json").json["tables"] == report["tables"]


@needs_corpus
def test_ends_formats_and_fused_nodes():
    for stem, layout in (("trt10.16_mnist", None), ("trt11.0_mnist", "LINEAR")):
        path = ENGINES / f"{stem}.layers.json"
        assert opscope.inspect_engine(path) == (
            None,
            1,
            [("x", (1, 1, 28, 28), "float32", layout)],
            [("y", (1, 10), "float32", layout), ("z", (1,), "int64", layout)],
        )
        (layer,) = opscope.summarize(path, show="attrs", names="node_conv2d[ _][+m]*").graph.layers
        assert layer.source == ["ONNX node node_conv2d", "ONNX node node_relu"]
    layer = opscope.summarize(
        ENGINES / "trt8.2_mobilenet_qat.layers.json", show="attrs", shape_inference=True
    ).graph.layers[1]
    assert (layer.attributes["precision"], layer.attributes["output_formats"]) == ("int8", ["CHW32"])
    assert layer.macs.value == 32 * 112 * 112 * 27


@needs_corpus
def test_files_beside_an_engine_are_found_and_others_are_not(cli, tmp_path):
    engine = written(tmp_path / "model.engine", PLAN)
    shutil.copy(ENGINES / "trt10.16_mnist.layers.json", tmp_path / "model_fp16.layers.json")
    assert cli("inspect", engine, "--json").json["node_count"] is None
    assert (
        cli("inspect", engine, "--layer-info", tmp_path / "model_fp16.layers.json", "--json").json[
            "node_count"
        ]
        == 9
    )
    for ending, stem in (("graph", "layers"), ("profile", "profile")):
        shutil.copy(ENGINES / f"trt8.2_mobilenet_qat.{stem}.json", tmp_path / f"model.engine.{ending}.json")
    report = cli("inspect", engine, "--json").json
    assert (report["node_count"], report["facts"]["source"]) == (
        85,
        "the layer information in model.engine.graph.json",
    )
    assert "slowest_layers" in report["tables"]


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize(("joint", "module"), [(" || ", "net"), (" + ", "net/q")])
def test_layers_fused_side_by_side_are_in_the_module_of_them_all(tmp_path, has_metadata, joint, module):
    def layer(parts, source, target):
        tensors = [
            [{"Name": name, "Dimensions": [1], "Format/Datatype": "Float"}] for name in (source, target)
        ]
        metadata = "\x1e".join(f"[ONNX Layer: {part}]" for part in parts) if has_metadata else ""
        return {
            "Name": joint.join(parts),
            "LayerType": "kgen",
            "Inputs": tensors[0],
            "Outputs": tensors[1],
            "Metadata": metadata,
        }

    layers = [layer(["/net/q/Gemm", "/net/k/Gemm"], "x", "a"), layer(["/head/Relu"], "a", "y")]
    graph = load_internal(written(tmp_path / "l.json", {"Layers": layers, "Bindings": ["x", "y"]})).graph
    assert [ModulePaths().of(node) for node in graph.nodes] == [module, "head"]


def test_branches_and_characters_that_json_forbids(cli, tmp_path):
    def layer(name, branch):
        tensors = [[{"Name": tensor, "Dimensions": [1], "Format/Datatype": "Float"}] for tensor in ("x", "y")]
        metadata = f"[ONNX Layer: {name} | g ({branch}) | choice (If)]SEPARATOR[ONNX Layer: more]"
        return {
            "Name": name,
            "LayerType": "kgen",
            "Inputs": tensors[0],
            "Outputs": tensors[1],
            "Metadata": metadata,
        }

    text = json.dumps(
        {
            "Layers": [layer("aSLASH", "then_branch"), layer("b", "else_branch")],
            "Bindings": ["x", "y", "x [profile 1]"],
        }
    )
    path = written(
        tmp_path / "l.json", text.replace("SEPARATOR", "\x1e").replace("SLASH", "\\q").encode("utf-16")
    )
    report = cli("inspect", path, "--json", "--show", "attrs").json
    assert [tensor["name"] for tensor in report["inputs"]] == ["x"]
    assert report["graph"]["layers"][0]["source"] == [
        "ONNX node a\\q in g (then_branch) in choice (If)",
        "ONNX node more",
    ]
    assert "else_branch" in cli("view", path, "--depth", "3", "-o", "-").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAN[:40], "it has 40 bytes of 64"),
        (PLAN[:10], "truncated"),
        (b'{"Layers": [{"Name": "a"', "not layer information"),
        (b'{"Layers": [{"LayerType": "a"}]}', "'Name' is missing"),
        (b'{"Layers": [{"Name": "a", "Inputs": [3]}]}', "not layer information"),
        (b'[{"count": 1}, {"name": "a"}]', "'averageMs' is missing"),
        (b'{"opscope_engine": 1}', "damaged"),
    ],
)
def test_damaged_files(content, message, cli, tmp_path):
    assert message in cli("inspect", written(tmp_path / "e", content)).error


def test_other_things_are_not_engines_and_engines_do_not_run(cli, tmp_path):
    for given in (EXAMPLE, 3):
        with pytest.raises(opscope.OpscopeError, match="is not a TensorRT engine"):
            opscope.inspect_engine(given)
    engine = written(tmp_path / "e", PLAN)
    for words in (
        ["run"],
        ["check"],
        ["blame"],
        ["extract", "-o", tmp_path / "o"],
        ["build", "-o", tmp_path / "o"],
    ):
        assert "needs an ONNX model" in cli(*words, engine).error


def test_saved_tensors_join_the_layers(cli, tmp_path, capsys):
    from polygraphy.comparator import RunResults

    name = "/encoder/layer.0/attention/Softmax_output_0"
    cli("run", EXAMPLE, "--outputs", name, "--save-outputs", tmp_path / "t.npz")
    array = np.load(tmp_path / "t.npz")[name]
    results = RunResults()
    results.add([{name: array}], runner_name="onnxrt")
    results.save(str(tmp_path / "t.json"))
    capsys.readouterr()  # Polygraphy's log
    for file in ("t.npz", "t.json"):
        words = ("inspect", EXAMPLE, "--combine-tensor-info", tmp_path / file, "--name", name)
        saved = cli(*words, "--json").json["graph"]["layers"][0]["outputs"][0]["saved"]
        assert (saved["shape"], saved["statistics"]["max"]) == (list(array.shape), array.max())
        assert f"to {array.max():.4g}" in cli(*words).out
    cli("view", EXAMPLE, "--combine-tensor-info", tmp_path / "t.json", "-o", tmp_path / "v.html")
    assert "Saved: largest magnitude" in (tmp_path / "v.html").read_text(encoding="utf-8")
    layers = written(tmp_path / "l.json", {"Layers": [{"Name": "s", "Outputs": [{"Name": name}]}]})
    assert "saved float32" in cli("inspect", layers, "--combine-tensor-info", tmp_path / "t.npz").out
    np.savez(tmp_path / "other.npz", stranger=array)
    assert "no tensor in" in cli("inspect", EXAMPLE, "--combine-tensor-info", tmp_path / "other.npz").error


@needs_tensorrt
def test_host_code_runs_only_if_the_user_allows_it(cli, tmp_path, fake_tensorrt):
    fake_tensorrt("from engine_double import VersionCompatibleRuntime as Runtime")
    words = ("inspect", "model", written(tmp_path / "e", PLAN), "--model-type", "engine")
    assert "give --allow-host-code" in cli(*words).err
    assert cli(*words, "--allow-host-code", "--json").json["facts"]["source"] == "the live engine"
    lean = written(tmp_path / "lean.so", b"code")
    assert cli(*words, "--load-runtime", lean, "--json").json["facts"]["source"] == "the live engine"
    assert "absent.so" in cli(*words, "--load-runtime", "absent.so").error
