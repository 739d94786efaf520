"""Writes fresh models into a folder with real TensorFlow and Keras, and what those say of them."""

import json
import os
import sys
from collections import Counter

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def keras_models():
    layers = keras.layers
    inner = keras.Sequential(
        [keras.Input((6,)), layers.Dense(5), layers.Dense(4, use_bias=False)], name="inner"
    )
    image, extra = keras.Input((8, 8, 3), name="image"), keras.Input((6,), name="extra")
    x = layers.BatchNormalization()(layers.Conv2D(6, 3, strides=2)(image))
    shared = layers.Dense(6, name="shared")
    x = layers.Add()([shared(layers.GlobalAveragePooling2D()(x)), shared(extra)])
    x = layers.Lambda(lambda v: v * 2, name="doubled")(inner(x))
    yield "functional", keras.Model([image, extra], [layers.Dense(2)(x), layers.Softmax()(x)])
    steps = [
        layers.Embedding(11, 4),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.LSTM(2),
    ]
    yield "recurrent", keras.Sequential([keras.Input((7,), dtype="int32"), *steps])


def describe(model):
    return {
        "layers": {
            layer.name: sorted(float(w.numpy().sum(dtype=np.float64)) for w in layer.weights)
            for layer in model.layers
        },
        "parameters": model.count_params(),
        "inputs": [tensor.shape for tensor in model.inputs],
        "outputs": [tensor.shape for tensor in model.outputs],
    }


class Looping(tf.Module):
    def __init__(self):
        self.matrix = tf.Variable(tf.random.normal((40, 40)), name="matrix")

    @tf.function(input_signature=[tf.TensorSpec((None, 40), name="x")])
    def __call__(self, x):
        for _ in tf.range(3):
            x = tf.matmul(x, self.matrix) if tf.reduce_sum(x) > 0 else -x
        best = tf.math.top_k(x, 2)
        return {"indices": best.indices, "values": best.values}


def constants():
    """Each in raw bytes, in its typed field, and as one value that fills the shape."""
    graph, values = tf.Graph(), {}
    with graph.as_default():
        for dtype in [
            "float32",
            "float64",
            "float16",
            "bfloat16",
            "int8",
            "uint8",
            "int16",
            "int32",
            "int64",
            "uint64",
            "bool",
            "complex64",
        ]:
            array = (np.arange(3000) % 7).reshape(3, 1000).astype(tf.as_dtype(dtype).as_numpy_dtype)
            for name, held, shape in (
                ("raw", array, None),
                ("one", array[0, 3], None),
                ("fill", array[0, 3], (2, 3)),
            ):
                tensor = tf.constant(held, dtype, shape, name=f"{dtype}_{name}")
                values[tensor.op.name] = (
                    tf.get_static_value(tensor).astype(np.complex128).real.ravel().tolist()
                )
    return graph.as_graph_def(), values


def main():
    facts = {}
    for name, model in keras_models():
        for suffix in ("keras", "h5"):
            model.save(f"{name}.{suffix}")
            facts[f"{name}.{suffix}"] = describe(model)
    looping = Looping()
    tf.saved_model.save(looping, "looping", signatures=looping.__call__)
    facts["looping"] = looping.matrix.numpy().tolist()
    frozen = convert_variables_to_constants_v2(looping.__call__.get_concrete_function()).graph
    facts["frozen"] = {
        "ops": Counter(op.type for op in frozen.get_operations()),
        "reads": {op.name: [t.name.removesuffix(":0") for t in op.inputs] for op in frozen.get_operations()},
    }
    listed, facts["constants"] = constants()
    for name, graph_def in (("frozen", frozen.as_graph_def()), ("constants", listed)):
        tf.io.write_graph(graph_def, ".", f"{name}.pb", as_text=False)
        tf.io.write_graph(graph_def, ".", f"{name}.pbtxt")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = tf.compat.v1.get_variable("dense/kernel", (3, 2))
        tf.matmul(tf.compat.v1.placeholder("float32", (None, 3), name="x"), weight)
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, "checkpoint/model", global_step=7)
        facts["checkpoint"] = session.run(weight).tolist()
    with open("facts.json", "w") as file:
        json.dump(facts, file)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()
