"""Writes `int8.onnx`, a poorly quantized form of the tiny transformer, and samples for it in `data/`."""

from pathlib import Path

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, quantize_static

random = np.random.default_rng(0)
batches = [random.integers(256, size=(32, 12)) for _ in range(40)]
samples = [{"input_ids": tokens, "attention_mask": np.ones_like(tokens)} for tokens in batches]
for sample in samples:
    sample["attention_mask"][::2, 9:] = 0


class Reader(CalibrationDataReader):
    rest = iter(samples)

    def get_next(self):
        return next(self.rest, None)


quantize_static(Path(__file__).with_name("tiny_transformer.onnx"), "int8.onnx", Reader())
Path("data").mkdir(exist_ok=True)
for number, sample in enumerate(samples):
    np.savez(f"data/{number}.npz", **sample)
