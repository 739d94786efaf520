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
    image = keras.Input((None, None, 3), name="image")
    twice = layers.Conv2D(4, 3, padding="same", name="twice")
    x = twice(twice(layers.Conv2D(4, 3, strides=2, name="first")(image)))
    pooled = layers.GlobalAveragePooling2D()(layers.MaxPooling2D()(layers.Conv2D(4, 1, name="last")(x)))
    head = keras.Sequential([keras.Input((4,)), layers.Dense(2)], name="head")
    yield "open_sizes", keras.Model(image, head(pooled))


@keras.saving.register_keras_serializable()
class Stack(keras.layers.Layer):
    def __init__(self, layers, **settings):
        super().__init__(**settings)
        self.parts = [keras.layers.Dense(4) for _ in range(layers)]

    def build(self, shape):
        for part in self.parts:
            part.build(shape)

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x

    def get_config(self):
        return super().get_config() | {"layers": len(self.parts)}


def odd_keras_models():
    """Each file's name, with Keras's count of its parameters and the sum of their values."""
    L, x = keras.layers, keras.Input((4,))
    shared = L.Dense(4, name="shared")

    def around(name, *layers):
        return keras.Sequential([keras.Input((4,)), *layers], name=name)

    def twin(name):
        return around(name, L.Dense(4, name="same_name"), L.BatchNormalization(name="norm"))

    models = {
        "bfloat16": keras.Model(x, L.Dense(3, dtype="bfloat16")(x)),
        "custom": keras.Model(x, Stack(3, name="stack")(x)),
        "inside_and_outside": keras.Model(x, L.Dense(2)(shared(around("inner", shared, L.ReLU())(x)))),
        "in_two_models": keras.Model(x, around("second", shared)(around("first", shared)(x))),
        "in_a_wrapper": keras.Model(x, L.TimeDistributed(shared)(L.RepeatVector(2)(shared(x)))),
        "only_namesakes": keras.Model(x, twin("second")(twin("first")(x))),
    }
    around("repeated", shared, L.ReLU(), shared, L.Dense(2)).save("repeated.keras")  # which Keras cannot load
    for name, model in models.items():
        total = sum(float(weight.numpy().astype(np.float64).sum()) for weight in model.weights)
        for file in (f"{name}.keras", f"{name}_unzipped", f"{name}.h5"):
            model.save(file, zipped=not file.endswith("unzipped"))
            yield file, [model.count_params(), total]


class WithoutSignatures(tf.Module):
    def __init__(self):
        self.first = tf.Variable(tf.random.normal((4, 3)), name="w")
        self.parts = {"a.b/c": tf.Variable(tf.random.normal((3,)), name="w")}
        self.table = tf.random.normal((3, 100))

    @tf.function
    def __call__(self, x, training=False):
        y = tf.nn.relu(x @ self.first + self.parts["a.b/c"])
        return tf.nn.dropout(y, 0.5) if training else y

    @tf.function(input_signature=[tf.TensorSpec((None, 3)), tf.TensorSpec((), "int32")])
    def look_up(self, x, shift):
        return {"scores": x @ self.table, "count": shift + 1}


def without_signatures():
    module, outer = WithoutSignatures(), tf.Module()
    module(tf.zeros((2, 4)), training=True)
    module(tf.zeros((2, 4)))
    outer.inner = module
    tf.saved_model.save(module, "no_signatures", signatures={})
    tf.saved_model.save(outer, "nested", signatures={})
    bare = tf.Module()
    bare.weight = module.first
    tf.saved_model.save(bare, "no_functions")
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(net=module), "checkpoint2", 3)
    manager.save()
    module.first.assign_add(tf.ones((4, 3)))
    manager.save()
    reader = tf.train.load_checkpoint("checkpoint2")
    return {
        "kernel": (module.first.numpy() - 1).tolist(),
        "bias": module.parts["a.b/c"].numpy().tolist(),
        "checkpoint2": {
            key: reader.get_tensor(key).tolist()
            for key, _ in tf.train.list_variables("checkpoint2")
            if not key.startswith("_")
        },
    }


def single_layers():
    """Each with open sizes, and the shape that Keras computes for one input."""
    L = keras.layers
    images = {
        "dilated": L.Conv2D(8, 3, dilation_rate=2),
        "transposed": L.Conv2DTranspose(8, 3, 2),
        "transposed_same": L.Conv2DTranspose(8, 3, 2, "same"),
        "transposed_gaps": L.Conv2DTranspose(8, 2, 3),
        "depthwise": L.DepthwiseConv2D(3, depth_multiplier=2),
        "separable": L.SeparableConv2D(8, 3, 2, "same"),
        "upsampled": L.UpSampling2D((2, 3)),
        "padded": L.ZeroPadding2D(((1, 2), (3, 4))),
        "cropped": L.Cropping2D(2),
        "resized": L.Resizing(8, 9),
        "reshaped": L.Reshape((-1, 2)),
        "permuted": L.Permute((2, 3, 1)),
        "rescaled": L.Rescaling(2.0),
        "excited": lambda x: L.Multiply()([L.GlobalAveragePooling2D(keepdims=True)(x), x]),
    }
    sequences = {
        "causal": L.Conv1D(3, 3, padding="causal"),
        "padded_1d": L.ZeroPadding1D((1, 2)),
        "upsampled_1d": L.UpSampling1D(3),
        "pooled_1d": L.MaxPooling1D(),
        "lstm": L.LSTM(5),
        "both_ways": L.Bidirectional(L.GRU(5, return_sequences=True)),
        "each_step": L.TimeDistributed(L.Dense(3)),
        "attention": lambda x: L.MultiHeadAttention(2, 4)(x, x),
    }
    for layers, shape in ((images, (2, 17, 23, 4)), (sequences, (2, 11, 6))):
        for name, layer in layers.items():
            x = keras.Input((*[None] * (len(shape) - 2), shape[-1]), name="x")
            model = keras.Model(x, layer(x))
            for suffix in ("keras", "h5"):
                model.save(f"{name}.{suffix}")
            yield name, [shape, list(model(np.zeros(shape, np.float32)).shape)]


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
    facts = {"single_layers": dict(single_layers()), "odd": dict(odd_keras_models()), **without_signatures()}
    for name, model in keras_models():
        for suffix in ("keras", "h5"):
            model.save(f"{name}.{suffix}")
            facts[f"{name}.{suffix}"] = describe(model)
        if name == "open_sizes":
            # A nested model's first node is its own definition.
            results = {
                layer.name: layer._inbound_nodes[-(layer.name == "head")].outputs[0]
                for layer in model.layers[1:]
            }
            computed = keras.Model(model.input, results)(np.zeros((5, 21, 17, 3), np.float32))
            facts["computed_shapes"] = {layer: list(held.shape) for layer, held in computed.items()}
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
