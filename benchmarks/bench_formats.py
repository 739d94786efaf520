"""Inspecting a 2 GB file of each deployment format, beside the format's own library. Prints Markdown."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import compare, describe_machine, heading, row, verdict

sys.modules["openvino_telemetry"] = None
LAYERS, WIDTH = 500, 1024
VOCABULARY = 128_000


def weight(layer: int) -> np.ndarray:
    return np.full((WIDTH, WIDTH), layer, np.float32)


def write_tflite(path: Path) -> None:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def tensor(name: str, shape: list[int], buffer: int = 0) -> int:
        graph.tensors.append(schema.TensorT(shape=shape, name=name, buffer=buffer))
        return len(graph.tensors) - 1

    graph, start, size = schema.SubGraphT(tensors=[], operators=[]), 1 << 20, weight(0).nbytes
    code = schema.BuiltinOperator.FULLY_CONNECTED
    model = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()])
    model.operatorCodes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)]
    graph.inputs = last = [tensor("x", [1, WIDTH])]
    for layer in range(LAYERS):
        model.buffers.append(schema.BufferT(offset=start + layer * size, size=size))
        inputs = [*last, tensor(f"layers.{layer}/weight", [WIDTH, WIDTH], layer + 1), -1]
        graph.outputs = last = [tensor(f"layers.{layer}/MatMul", [1, WIDTH])]
        graph.operators.append(schema.OperatorT(inputs=inputs, outputs=last))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with open(path, "wb") as file:
        file.write(builder.Output().ljust(start, b"\0"))
        file.writelines(map(weight, range(LAYERS)))


def write_openvino(path: Path) -> None:
    import openvino
    from openvino import opset13

    last = first = opset13.parameter([1, WIDTH], np.float32, name="x")
    for layer in range(LAYERS):
        last = opset13.matmul(
            last, opset13.constant(weight(layer)), False, True, name=f"layers.{layer}/MatMul"
        )
    openvino.save_model(openvino.Model([last], [first]), path, compress_to_fp16=False)


def write_pt2(path: Path) -> None:
    import torch

    module = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))
    torch.export.save(torch.export.export(module, (torch.ones(1, WIDTH),)), path)


def write_safetensors(path: Path) -> None:
    from safetensors.numpy import save_file

    save_file({f"layers.{layer}.weight": weight(layer) for layer in range(LAYERS)}, path)


def write_gguf(path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([f"token{number}" for number in range(VOCABULARY)])
    for layer in range(LAYERS):
        writer.add_tensor(f"blk.{layer}.weight", weight(layer))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


FORMATS = {
    "m.tflite": (
        write_tflite,
        "`Interpreter`",
        "from ai_edge_litert.interpreter import Interpreter; Interpreter(path).get_tensor_details()",
    ),
    "m.xml": (write_openvino, "`read_model`", "import openvino; openvino.Core().read_model(path).get_ops()"),
    "m.pt2": (write_pt2, "`torch.export.load`", "import torch; torch.export.load(path)"),
    "m.safetensors": (
        write_safetensors,
        "`safe_open`",
        "from safetensors import safe_open; file = safe_open(path, 'numpy'); "
        "[file.get_slice(name).get_shape() for name in file.keys()]",
    ),
    "m.gguf": (write_gguf, "`GGUFReader`", "import gguf; gguf.GGUFReader(path).tensors"),
}

if __name__ == "__main__":
    describe_machine("opscope", "ai-edge-litert", "openvino", "torch", "safetensors", "gguf")
    heading("2.1 GB of weights", "`opscope inspect`", "Its own library, only opening it", "Target")
    for name, (write, title, code) in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path)
            start = "import sys; sys.modules['openvino_telemetry'] = None; path = sys.argv[1]; "
            ours, theirs = compare(
                ["opscope", "inspect", path], ["python", "-c", start + code, path], repeats=3
            )
            is_met = ours.seconds < 1 and ours.megabytes < 100
            row(f"`{path.suffix}`", ours, f"{title}: {theirs}", verdict(is_met, "1 s, 100 MB"))
