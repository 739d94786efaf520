"""TFLite, OpenVINO, torch.export, safetensors and GGUF, against the corpus and each format's own library."""

import json
import pickle
import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest
from other_runtimes_support import import_openvino
from support import CORPUS, needs_corpus, recorded_cases

import opscope
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.graph.public import unwrap

pytestmark = needs_corpus

FOLDERS = ("tflite", "openvino", "pt2", "safetensors", "gguf")
CASES = {
    f"{folder}/{name}": facts for folder in FOLDERS for name, facts in recorded_cases(CORPUS / folder).items()
}
SAMPLES = [
    "tflite/keras_cnn_int8.tflite",
    "openvino/cnn_fp32.xml",
    "pt2/cnn.pt2",
    "safetensors/cnn.safetensors",
    "gguf/llama_q8_0.gguf",
]


def each(folder):
    return pytest.mark.parametrize("name", [name for name in CASES if name.startswith(folder)] or ["absent"])


def weights_of(path):
    return {value.name: value.numpy() for value in opscope.load(path).graph.weights}


@each("")
def test_the_corpus_agrees_with_the_reference_tools(name, cli):
    expected, graph = CASES[name], opscope.load(CORPUS / name).graph
    assert Counter(node.op for node in graph.nodes) == expected["ops"]
    for side in ("inputs", "outputs"):
        names = [value.name for value in getattr(graph, side)]
        assert [
            own if theirs is None else theirs for own, theirs in zip(names, expected[side], strict=True)
        ] == names
    report = cli("inspect", CORPUS / name, "--show", "attrs", "weights", "--json").json
    if "parameters" in expected:
        whole = expected.get("whole", expected) if "00002-of" not in name else expected
        assert (report["parameters"], len(graph.weights)) == (whole["parameters"], whole["tensors"])
    assert set(expected.get("metadata", ())) <= report["metadata"].keys()
    if name.startswith("tflite"):
        assert [row["signature"] for row in report["tables"].get("signatures", ())] == expected["signatures"]
    assert cli("view", CORPUS / name, "-o", "-").status == 0
    assert cli("diff", CORPUS / name, CORPUS / name, "--json").json["equivalent"]


@each("tflite")
def test_tflite_weights_and_scales_are_the_interpreters(name):
    from ai_edge_litert import schema_py_generated as schema

    content = (CORPUS / name).read_bytes()
    stored = schema.ModelT.InitFromPackedBuf(content)
    model = opscope.load(content)
    subgraph, nodes = stored.subgraphs[0], model.graph.nodes
    handle = unwrap(model).dialect.handle
    for node, inner in zip(nodes, unwrap(model).graph.nodes, strict=True):
        operator = subgraph.operators[handle(inner)]
        for position, (value, at) in enumerate(zip(node.inputs, operator.inputs, strict=True)):
            tensor = subgraph.tensors[at]
            if value is None or (raw := stored.buffers[tensor.buffer].data) is None or not len(raw):
                continue
            if not tensor.sparsity and value.dtype not in ("int4", "int2", "string"):
                assert value.numpy().tobytes() == raw.tobytes()
            if tensor.quantization and tensor.quantization.scale is not None:
                scale = np.float32(node.attributes[f"input {position} scale"]).ravel()
                assert np.array_equal(scale, tensor.quantization.scale)
    assert len(nodes) == len(subgraph.operators)


def test_a_sparse_weight_is_what_litert_makes_of_it():
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    path = CORPUS / "tflite" / "sparse_tensor.tflite"
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph = model.subgraphs[0]
    (at,) = (at for at, tensor in enumerate(graph.tensors) if tensor.sparsity)
    dense = schema.TensorT()
    dense.shape, dense.type = graph.tensors[at].shape, graph.tensors[at].type
    graph.tensors, graph.inputs, graph.outputs = [graph.tensors[at], dense], [], [1]
    graph.operators[0].inputs, graph.operators[0].outputs = [0], [1]
    model.operatorCodes[0].builtinCode = model.operatorCodes[0].deprecatedBuiltinCode = (
        schema.BuiltinOperator.DENSIFY
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=bytes(builder.Output()), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.invoke()
    (ours,) = weights_of(bytes(builder.Output())).values()
    assert ours.any() and np.array_equal(ours, interpreter.get_tensor(1))


def test_what_tflite_must_show(cli):
    def shown(name, *more):
        return cli("inspect", CORPUS / "tflite" / f"{name}.tflite", "--show", "attrs", *more).out

    assert "RELU6" in shown("keras_cnn_float")
    assert "block_size" in shown("qwen_fc_blockwise_quantized")
    assert "decomposition" in shown("simple_composite")
    first, second = CASES["tflite/if_while_two_signatures.tflite"]["signatures"]
    both = (
        shown("if_while_two_signatures", "--signature", first),
        shown("if_while_two_signatures", "--signature", second),
    )
    assert both[0] != both[1] and all(word in "".join(both) for word in ("WHILE", "body", "then"))


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("litert_torch_encoder", {"Block.0/n1", "Block.1/o"}),
        ("torchaudio_conformer", {"ffn1/sequential/Linear.1", "self_attn", "final_layer_norm"}),
    ],
)
def test_litert_torchs_names_give_pytorchs_modules(name, modules):
    graph = unwrap(opscope.load(CORPUS / "tflite" / f"{name}.tflite")).graph
    assert modules <= set(map(ModulePaths().of, graph.nodes))


def test_a_tflite_buffer_past_2_gb(tmp_path):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    original = CORPUS / "tflite" / "hello_world_float.tflite"
    model = schema.ModelT.InitFromPackedBuf(original.read_bytes())
    buffer = max(
        (buffer for buffer in model.buffers if buffer.data is not None), key=lambda item: len(item.data)
    )
    raw, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = 5 << 30, len(raw)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with open(tmp_path / "large.tflite", "wb") as file:  # a sparse file
        file.write(builder.Output())
        file.seek(buffer.offset)
        file.write(raw)
    assert opscope.diff(original, tmp_path / "large.tflite").equivalent


@each("openvino")
def test_openvino_constants_and_names_are_its_own(name):
    openvino = import_openvino()
    theirs, ours = openvino.Core().read_model(CORPUS / name), weights_of(CORPUS / name)
    constants = [op for op in theirs.get_ops() if op.get_type_name() == "Constant"]
    for op in (op for op in constants if op.get_friendly_name() in ours):
        assert np.array_equal(
            np.float64(ours[op.get_friendly_name()]).ravel(), op.get_data(dtype=np.float64).ravel()
        )
    assert len(ours) == CASES[name]["other_ops"].get("Constant", 0)
    printed = str(opscope.summarize(CORPUS / name))
    assert all(alias in printed for names in CASES[name]["output_aliases"] for alias in names)


def test_openvino_without_its_weights_and_with_entities(cli, tmp_path):
    path = shutil.copy(CORPUS / "openvino" / "cnn_fp32.xml", tmp_path)
    outcome = cli("inspect", path)
    assert "Convolution" in outcome.out and "cnn_fp32.bin is missing" in outcome.err
    assert "cnn_fp32.bin is missing" in cli("run", path).error
    entities = '<!DOCTYPE net [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]>'
    (tmp_path / "e.xml").write_text(f'{entities}<net name="&b;" version="11"><layers/></net>')
    assert "DOCTYPE" in cli("inspect", tmp_path / "e.xml").error


@each("pt2")
def test_pt2_weights_are_torchs(name):
    torch = pytest.importorskip("torch")
    program = torch.export.load(CORPUS / name)
    ours, theirs = weights_of(CORPUS / name), {**program.state_dict, **program.constants}
    assert all(np.array_equal(array, theirs[key].detach().numpy()) for key, array in ours.items())
    assert len(ours) >= len({tensor.data_ptr() for tensor in theirs.values()})


def test_pt2_has_strided_and_tied_weights_sizes_and_lines_and_unpickles_nothing(cli, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
            self.second.weight = self.first.weight
            self.turned = torch.nn.Parameter(torch.arange(16.0).reshape(4, 4).T)

        def forward(self, x):
            return self.second(self.first(x)) @ self.turned

    sizes = {"x": {0: torch.export.Dim("batch", max=64)}}
    torch.export.save(
        torch.export.export(Net(), (torch.ones(3, 4),), dynamic_shapes=sizes), tmp_path / "m.pt2"
    )
    for function in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, function)
    assert weights_of(tmp_path / "m.pt2")["turned"][0].tolist() == [0, 4, 8, 12]
    report = cli("inspect", tmp_path / "m.pt2", "--show", "attrs", "--json").json
    assert report["parameters"] == 16 + 4 + 4 + 16 and report["tables"]["dynamic_sizes"][0]["to"] == "64"
    assert "self.second(self.first(x))" in json.dumps(report)


def test_safetensors_of_every_type_are_the_librarys():
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    path = CORPUS / "safetensors" / "dtypes.safetensors"
    ours = weights_of(path)
    for name, tensor in load_file(path).items():
        wide = (torch.complex128, np.complex128) if tensor.is_complex() else (torch.float64, np.float64)
        assert np.array_equal(ours[name].astype(wide[1]), tensor.to(wide[0]).numpy(), equal_nan=True), name


def test_a_folder_of_shards_has_its_module_tree_and_misses_no_shard(cli, tmp_path):
    folder = shutil.copytree(CORPUS / "safetensors" / "llama_bf16_sharded", tmp_path / "llama")
    assert "layers.0-1" in cli("inspect", folder).out
    folder.chmod(0o755)
    (folder / "model-00002-of-00003.safetensors").unlink()
    assert "model-00002-of-00003.safetensors" in cli("inspect", folder).error


@each("gguf")
def test_gguf_tensors_are_the_librarys(name):
    import gguf

    ours = {value.name: value for value in opscope.load(CORPUS / name).graph.weights}
    for tensor in gguf.GGUFReader(CORPUS / name).tensors:
        value, kind = ours[tensor.name], tensor.tensor_type.name
        assert value.dtype == {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}.get(kind, kind)
        assert np.array_equal(np.float32(value.numpy()), gguf.dequantize(tensor.data, tensor.tensor_type))


def test_gguf_block_sizes_are_the_librarys():
    import gguf

    from opscope.formats.gguf.tensors import BLOCK_TYPES, PLAIN_TYPES

    sizes = gguf.GGML_QUANT_SIZES.items()
    assert {int(kind): (kind.name, *size) for kind, size in sizes if kind not in PLAIN_TYPES} == BLOCK_TYPES


def test_diff_tells_how_far_a_quantized_file_is_from_its_original(cli, tmp_path):
    import gguf

    paths = [CORPUS / "gguf" / f"llama_{kind}.gguf" for kind in ("f16", "q8_0")]
    old, new = (
        {
            tensor.name: np.float64(gguf.dequantize(tensor.data, tensor.tensor_type))
            for tensor in gguf.GGUFReader(path).tensors
        }
        for path in paths
    )
    errors = {name: np.linalg.norm(new[name] - old[name]) / np.linalg.norm(old[name]) for name in old}
    changes = [change for change in opscope.diff(*paths).model if change.kind == "weight"]
    assert {change.name: change.relative_error for change in changes} == pytest.approx(
        {name: error for name, error in errors.items() if error}
    )
    assert f"weights: {len(changes)} changed" in cli("diff", *paths).out
    assert cli("diff", *paths, "--report", tmp_path / "page.html").status == 1
    assert (tmp_path / "page.html").stat().st_size


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
def test_a_file_that_is_cut_short(name, share, cli, tmp_path):
    content, path = (CORPUS / name).read_bytes(), tmp_path / name.partition("/")[2]
    path.write_bytes(content[: int(share * len(content))])
    error = cli("inspect", path).error
    assert path.name in error and ("damaged" in error or "cut short" in error)


def test_a_pt2_file_with_a_broken_program(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
        archive.writestr("m/models/model.json", '{"graph_module": 3}')
    assert "damaged" in cli("inspect", tmp_path / "m.pt2").error
