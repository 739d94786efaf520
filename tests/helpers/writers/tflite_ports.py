"""Ports of one small network to TensorFlow, converted to TFLite by its converter: `tflite_ports.py FOLDER`.

The folder has `weights.npz`. The port is channels-last, and has other names and another order of inputs and outputs.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

folder = Path(sys.argv[1])
weights = dict(np.load(folder / "weights.npz"))


def convert(name, fault="", calibration=None):
    def conv(x, key, stride=1):
        kernel = weights[key].transpose(*((3, 2) if fault == key else (2, 3)), 1, 0)
        if fault != "padding":  # SAME pads an even size at the end alone
            x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return (
            tf.nn.conv2d(x, kernel, stride, "SAME" if fault == "padding" else "VALID")
            + weights[f"{key}_bias"]
        )

    @tf.function(
        input_signature=[
            tf.TensorSpec([1, 8], name="a"),
            tf.TensorSpec([1, 12, 12, 3], "uint8" if fault == "uint8" else "float32", "b"),
        ]
    )
    def network(a, b):
        x = (tf.nn.relu6 if fault == "relu6" else tf.nn.relu)(conv(tf.cast(b, "float32"), "first"))
        x = conv(x, "second", stride=2)
        x = x if fault == "activation" else tf.nn.relu(x)
        pooled = tf.reduce_mean(tf.nn.relu(conv(x, "third")), [1, 2]) + a
        return {"head": pooled @ weights["head"], "grid": x}

    module = tf.Module()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()], module)
    if calibration:
        random = np.random.default_rng(0)
        samples = [
            {"a": random.random((1, 8), "f"), "b": calibration * random.random((1, 12, 12, 3), "f")}
            for _ in range(40)
        ]
        converter.optimizations, converter.representative_dataset = (
            [tf.lite.Optimize.DEFAULT],
            lambda: iter(samples),
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / f"{name}.tflite").write_bytes(converter.convert())


convert("float")
for fault in ("third", "padding", "activation", "relu6", "uint8"):
    convert(fault, fault)
convert("int8", calibration=1)
convert("int8_third", "third", calibration=1)
convert("int8_narrow", calibration=0.3)
