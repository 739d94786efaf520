"""The tools that repair is measured beside. Usage: `nncf|auto_float16 MODEL SAMPLES OUT`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def nncf_accuracy_control(model: onnx.ModelProto, samples: list[dict]) -> onnx.ModelProto:
    import nncf

    session = onnxruntime.InferenceSession(model.SerializeToString())
    labelled = [(sample, session.run(None, sample)[0].argmax()) for sample in samples]
    del session
    sessions = {}

    def share_kept(quantized: onnx.ModelProto, items: list) -> tuple[float, list[float]]:
        if sessions.get("model") is not quantized:
            sessions.update(
                model=quantized, session=onnxruntime.InferenceSession(quantized.SerializeToString())
            )
        kept = [float(sessions["session"].run(None, sample)[0].argmax() == label) for sample, label in items]
        return float(np.mean(kept)), kept

    dataset = nncf.Dataset(labelled, lambda item: item[0])
    return nncf.quantize_with_accuracy_control(
        model,
        dataset,
        dataset,
        share_kept,
        max_drop=0.01,
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(samples),
    )


def auto_float16(model: onnx.ModelProto, samples: list[dict]) -> onnx.ModelProto:
    import onnxslim
    from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision

    def is_close(expected: list, found: list) -> bool:
        return np.linalg.norm(found[0] - expected[0]) <= 0.01 * np.linalg.norm(expected[0])

    # It breaks the export's Casts from float32 to float32, so those are taken out first.
    return auto_convert_mixed_precision(onnxslim.slim(model), samples[0], is_close, keep_io_types=True)


if __name__ == "__main__":
    tool, source, folder, target = sys.argv[1:]
    convert = {"nncf": nncf_accuracy_control, "auto_float16": auto_float16}[tool]
    onnx.save(
        convert(onnx.load(source), [dict(np.load(file)) for file in sorted(Path(folder).iterdir())]), target
    )
