"""Converting to TFLite and OpenVINO's IR, and running those files without opscope."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from data import Sample

os.environ["NNCF_CI"] = "1"  # turns its telemetry off
sys.modules["openvino_telemetry"] = None

ONNX2TF = os.environ.get("ONNX2TF", "onnx2tf")
"""It pins its own versions of onnx and LiteRT, so it is best kept in an environment of its own."""


def to_tflite(source: Path, samples: Sequence[Sample], target: Path) -> None:
    shapes = [f"{name}:{','.join(map(str, array.shape))}" for name, array in samples[0].items()]
    environment = {**os.environ, "PATH": f"{Path(ONNX2TF).parent}:{os.environ['PATH']}", "PYTHONPATH": ""}
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model.onnx")  # it rewrites the file that it is given
        copy.write_bytes(source.read_bytes())
        command = [ONNX2TF, "-i", copy, "-o", folder, "-n", "-ois", *shapes]
        subprocess.run(command, check=True, capture_output=True, env=environment, cwd=folder)
        target.write_bytes(Path(folder, "model_float32.tflite").read_bytes())


def to_tflite_int8(source: Path, samples: Sequence[Sample], target: Path) -> None:
    """A CNN wholly in int8, inputs and outputs too. A transformer only in its weights, as is usual."""
    from ai_edge_quantizer import Quantizer, recipe

    is_cnn, ranges = "pixel_values" in samples[0], None
    with redirect_stdout(sys.stderr):
        quantizer = Quantizer(str(source), recipe.static_wi8_ai8() if is_cnn else recipe.dynamic_wi8_afp32())
        if is_cnn:
            quantizer.update_quantization_recipe(
                ".*", "PADV2", algorithm_key="no_quantize"
            )  # it fails on that
            pictures = [
                {"pixel_values": np.moveaxis(sample["pixel_values"], 1, -1).copy()} for sample in samples
            ]
            ranges = quantizer.calibrate({"serving_default": pictures})
        target.write_bytes(quantizer.quantize(ranges).quantized_model)


def to_openvino(source: Path, samples: Sequence[Sample], target: Path) -> None:
    import openvino

    openvino.save_model(openvino.convert_model(source), target, compress_to_fp16=False)


def to_openvino_int8(source: Path, samples: Sequence[Sample], target: Path) -> None:
    import nncf
    import openvino

    kind = nncf.ModelType.TRANSFORMER if "input_ids" in samples[0] else None
    model = openvino.Core().read_model(source)
    with redirect_stdout(sys.stderr):
        quantized = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
    openvino.save_model(quantized, target, compress_to_fp16=False)


def named_tensors(model: Path, sample: Sample) -> dict[str, np.ndarray]:
    """Every tensor of one run, as real numbers, by each of its names."""
    if model.suffix == ".xml":
        import openvino

        core = openvino.Core()
        graph = core.read_model(model)
        computed = (
            op for op in graph.get_ops() if op.get_type_name() not in ("Constant", "Parameter", "Result")
        )
        graph.add_outputs([port for op in computed for port in op.outputs() if port.get_names()])
        results = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(sample)
        return {name: array for port, array in results.items() for name in port.get_names()}

    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    for item in interpreter.get_input_details():
        array, (scale, zero_point) = _fitted(sample[item["name"]], item), item["quantization"]
        if scale:
            array = np.rint(array / scale + zero_point).clip(-128, 127)
        interpreter.set_tensor(item["index"], array.astype(item["dtype"]))
    interpreter.invoke()
    written = {index for operator in interpreter._get_ops_details() for index in operator["outputs"]}
    tensors = {}
    for item in interpreter.get_tensor_details():
        if item["index"] in written:
            array, (scale, zero_point) = interpreter.get_tensor(item["index"]), item["quantization"]
            tensors[item["name"]] = (array.astype(np.float32) - zero_point) * scale if scale else array
    return tensors


def _fitted(array: np.ndarray, detail: dict) -> np.ndarray:
    return array if array.shape == tuple(detail["shape"]) else np.ascontiguousarray(np.moveaxis(array, 1, -1))
