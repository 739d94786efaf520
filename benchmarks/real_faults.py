"""Broken and healthy conversions, as real tools and real mistakes make them.

Each case's tolerance follows from its kind of conversion alone, and its truth from how it was made.
"""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import models
import numpy as np
import onnx
import small_models
import torch
from baseline import EXACT, HALF, INTEGERS
from onnx import ModelProto, NodeProto, helper, numpy_helper

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from conversions import copied, dynamic_int8, float16, four_bit, optimized, qdq, sorted_nodes

Sample = dict[str, np.ndarray]


@dataclass(frozen=True)
class Subject:
    """An original model."""

    name: str
    load: Callable[[], ModelProto]
    sample: Callable[[int, int, bool], Sample]
    """Makes inputs from a batch size, a length, and whether they are like real ones: padded, not square."""
    parts: Callable[[np.ndarray], list[np.ndarray]] = lambda output: [output]
    """An output's parts that its user reads apart."""


@dataclass(frozen=True)
class Case:
    """A conversion of a subject."""

    name: str
    subject: Subject
    convert: Callable[[ModelProto], ModelProto]
    tolerance: float = EXACT
    culprit: str | None = None
    """A pattern for the names of the nodes at fault. None for a healthy conversion."""
    overflows: bool = False
    """Whether the fault needs true float16, which ONNX Runtime does not compute on a CPU."""


def tokens(batch: int, length: int, is_real: bool, types: bool = False) -> Sample:
    ids = np.random.default_rng(length).integers(1000, 20_000, (batch, length))
    mask = np.arange(length) < np.linspace(length, length // 2 if is_real else length, batch)[:, None]
    sample = {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64)}
    return sample | {"token_type_ids": 0 * ids} if types else sample


def images(batch: int, length: int, is_real: bool) -> Sample:
    width = 8 * length + 32 * is_real
    return {"image": np.random.default_rng(length).random((batch, 3, 8 * length, width), np.float32)}


def photos(batch: int, length: int, is_real: bool) -> Sample:
    blocks = np.random.default_rng(length).random((1, 3, 14, 14), np.float32)
    return {"pixel_values": np.kron(blocks, np.ones((16, 16), np.float32))}


def steps(batch: int, length: int, is_real: bool) -> Sample:
    random = np.random.default_rng(length)
    key, value = random.standard_normal((2, batch, 6 * is_real, 32), np.float32)
    return {"input_ids": random.integers(100, size=(batch, length)), "past_key": key, "past_value": value}


def frames(batch: int, length: int, is_real: bool) -> Sample:
    return {
        "frames": np.random.default_rng(length).random((batch, length, 40), np.float32),
        "lengths": np.linspace(length, length // 2 if is_real else length, batch).astype(np.int64),
        "gain": np.float32([0.5 if is_real else 1]),
    }


def exported(
    make: type, sample: Callable, axes: dict, outputs: tuple[str, ...], mistake: str = ""
) -> ModelProto:
    example = {name: torch.from_numpy(data) for name, data in sample(1, 8, False).items()}
    if "past_key" in example:
        example |= {name: torch.zeros(1, 3, 32) for name in ("past_key", "past_value")}
    return small_models.export(make, example, axes, outputs, mistake)


detector = partial(
    exported, small_models.Detector, images, {"image": {0: "batch", 2: "height", 3: "width"}}, ("output",)
)
decoder = partial(
    exported,
    small_models.Decoder,
    steps,
    {
        "input_ids": {0: "batch", 1: "length"},
        **{f"past_{kind}": {0: "batch", 1: "past"} for kind in ("key", "value")},
    },
    ("logits", "present_key", "present_value"),
)
speech = partial(
    exported,
    small_models.Speech,
    frames,
    {"frames": {0: "batch", 1: "time"}, "lengths": {0: "batch"}},
    ("output",),
)


@cache
def merged_decoder() -> ModelProto:
    """The decoder twice under an If, as Optimum merges those with and without a cache."""
    single = decoder()
    branches = {}
    for name, prefix in (("then_branch", "with_past"), ("else_branch", "no_past")):
        keep = {value.name: value.name for value in single.graph.input}
        graph = onnx.compose.add_prefix_graph(single.graph, prefix, rename_inputs=False, name_map=keep)
        del graph.input[:]
        branches[name] = graph
    node = helper.make_node(
        "If", ["use_cache_branch"], [value.name for value in single.graph.output], "If", **branches
    )
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    graph = helper.make_graph([node], "merged", [*single.graph.input, flag], single.graph.output)
    return helper.make_model(graph, opset_imports=single.opset_import, ir_version=single.ir_version)


MINILM = Subject("MiniLM", lambda: onnx.load(models.minilm()), partial(tokens, types=True))
SST2 = Subject("DistilBERT", lambda: onnx.load(models.sst2()), tokens)
T5 = Subject("flan-t5-small", lambda: onnx.load(models.t5_encoder()), tokens)
RESNET = Subject("ResNet-50", lambda: onnx.load(models.resnet50()), photos)
DETECTOR = Subject("detector", detector, images, lambda output: [output[:, :4], output[:, 4:]])
DECODER = Subject("decoder", decoder, steps)
MERGED = Subject(
    "merged decoder",
    merged_decoder,
    lambda batch, length, is_real: steps(batch, length, is_real) | {"use_cache_branch": np.array([is_real])},
)
SPEECH = Subject("speech", speech, frames)


def calibration(subject: Subject, factor: float = 1) -> list[Sample]:
    samples = [subject.sample(2, length, True) for length in (8, 12)]
    return [{name: data * data.dtype.type(factor) for name, data in sample.items()} for sample in samples]


def onnxsim(model: ModelProto, **shapes: list[int]) -> ModelProto:
    import onnxsim

    return onnxsim.simplify(copied(model), overwrite_input_shapes=shapes or None)[0]


def onnxslim(model: ModelProto) -> ModelProto:
    import onnxslim

    return onnxslim.slim(copied(model))


def common_float16(model: ModelProto) -> ModelProto:
    from onnxconverter_common import float16 as converter

    return sorted_nodes(
        converter.convert_float_to_float16(copied(model), keep_io_types=True, op_block_list=["Cast"])
    )


def fused_bert(model: ModelProto) -> ModelProto:
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.WARNING)
    return sorted_nodes(optimize_model(copied(model), "bert", 12, 384, opt_level=0).model)


def simplified_and_reopened(model: ModelProto, shape: list[int]) -> ModelProto:
    """Simplified for one shape. Then the inputs get their symbols back by hand, as forums advise."""
    simple = onnxsim(model, **{value.name: shape for value in model.graph.input})
    for field in ("input", "output"):
        simple.graph.ClearField(field)
        getattr(simple.graph, field).extend(getattr(model.graph, field))
    del simple.graph.value_info[:]
    return simple


def edited(
    pattern: str, change: Callable[[NodeProto, ModelProto], None]
) -> Callable[[ModelProto], ModelProto]:
    """A conversion that changes the first node whose name matches."""

    def convert(model: ModelProto) -> ModelProto:
        model = copied(model)
        change(next(node for node in model.graph.node if re.search(pattern, node.name)), model)
        return model

    return convert


def change_weight(name: str, graph: onnx.GraphProto, change: Callable[[np.ndarray], np.ndarray]) -> None:
    tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
    tensor.CopyFrom(
        numpy_helper.from_array(np.ascontiguousarray(change(numpy_helper.to_array(tensor))), name)
    )


def to_bgr(node: NodeProto, model: ModelProto) -> None:
    change_weight(node.input[1], model.graph, lambda weight: weight[:, ::-1])


def set_heads(node: NodeProto, model: ModelProto) -> None:
    next(attribute for attribute in node.attribute if attribute.name == "num_heads").i = 6


def drop_mask(node: NodeProto, model: ModelProto) -> None:
    node.input[3] = ""


def mask_of_ones(node: NodeProto, model: ModelProto) -> None:
    """The mask's bias is replaced by the zeros that it had in a trace."""
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0), "no_padding"))
    node.input[1] = "no_padding"


def stale_branch(node: NodeProto, model: ModelProto) -> None:
    """The branch without a cache keeps the head from before a fine-tuning."""
    branch = next(attribute.g for attribute in node.attribute if attribute.name == "else_branch")
    change_weight("no_pasthead.weight", branch, lambda weight: weight + np.roll(weight, 1) / 4)


def faults() -> Iterator[Case]:
    """The broken conversions."""
    yield Case(
        "quantize_static, with a Resize's scales",
        DETECTOR,
        lambda model: qdq(model, calibration(DETECTOR), op_types_to_quantize=["Concat"]),
        INTEGERS,
        "Resize|^/Concat_output",
    )
    yield Case(
        "quantize_static, with the last Concat",
        DETECTOR,
        lambda model: qdq(
            model, calibration(DETECTOR), nodes_to_quantize=["/Concat_1"], op_types_to_quantize=["Concat"]
        ),
        INTEGERS,
        "Concat_1|Sigmoid_2",
    )
    yield Case(
        "quantize_static, calibrated on images scaled twice",
        DETECTOR,
        lambda model: qdq(model, calibration(DETECTOR, 1 / 255), nodes_to_quantize=["/stem/Conv"]),
        INTEGERS,
        "^image|stem",
    )
    yield Case(
        "quantize_static, with the mask's Add",
        MINILM,
        lambda model: qdq(
            model,
            calibration(MINILM),
            nodes_to_quantize=["/encoder/layer.0/attention/self/Add"],
            op_types_to_quantize=["Add"],
        ),
        INTEGERS,
        r"layer\.0/attention/self/(Add|Div)|^/Mul",
    )
    yield Case(
        "the published dynamic int8 file",
        MINILM,
        lambda _: onnx.load(models.minilm_int8()),
        INTEGERS,
        r"layer\.0/output/dense",
    )
    yield Case(
        "quantize_static, with the energies before a Log",
        SPEECH,
        lambda model: qdq(
            model, calibration(SPEECH), nodes_to_quantize=["/Add"], op_types_to_quantize=["Add"]
        ),
        INTEGERS,
        "^/(Add|Relu|Constant)",
    )
    yield Case(
        "ONNX Runtime's float16 overflows",
        T5,
        lambda model: float16(model, []),
        HALF,
        "layer_norm|/wo/|/Add",
        overflows=True,
    )
    yield Case(
        "onnxconverter-common clips constants to 10,000", SPEECH, common_float16, HALF, "^/(Mul_1|Add)"
    )
    yield Case(
        "ONNX Runtime's float16 raises an epsilon", SPEECH, lambda model: float16(model, []), HALF, "^/Add"
    )
    yield Case(
        "onnxsim freezes the batch and the length",
        MINILM,
        partial(simplified_and_reopened, shape=[1, 8]),
        EXACT,
        "Reshape|embeddings/Add",
    )
    yield Case(
        "onnxsim freezes the image's size",
        DETECTOR,
        partial(simplified_and_reopened, shape=[1, 3, 224, 224]),
        EXACT,
        "Reshape|Resize",
    )
    yield Case(
        "a fused Attention with too few heads",
        MINILM,
        lambda model: edited("^Attention_2", set_heads)(fused_bert(model)),
        EXACT,
        "^Attention_2",
    )
    yield Case(
        "a fused Attention without its mask",
        MINILM,
        lambda model: edited("^Attention_0", drop_mask)(fused_bert(model)),
        EXACT,
        "^Attention_0",
    )
    yield Case(
        "one layer's mask made constant",
        MINILM,
        edited(r"layer\.1/attention/self/Add$", mask_of_ones),
        EXACT,
        r"layer\.1/attention/self/Add$",
    )
    yield Case(
        "a LayerNorm's Sub with its operands swapped",
        MINILM,
        edited(r"layer\.2/output/LayerNorm/Sub", lambda node, _: node.input.reverse()),
        EXACT,
        r"layer\.2/output/LayerNorm/Sub",
    )
    yield Case(
        "the first Conv made for BGR", RESNET, edited("Conv", to_bgr), EXACT, "embedder/embedder/convolution"
    )
    yield Case("one branch with an older weight", MERGED, edited("If", stale_branch), EXACT, "no_past/head")
    for subject, export, name, mistake, culprit in (
        (DETECTOR, detector, "exported with Dropout in training mode", "training drop", "Dropout"),
        (DETECTOR, detector, "exported with BatchNorm in training mode", "training norm", "BatchNorm"),
        (DETECTOR, detector, "the scores' Sigmoid applied twice", "sigmoid twice", "^/Sigmoid_[23]"),
        (DETECTOR, detector, "Resize with align_corners", "align_corners", "Resize"),
        (DETECTOR, detector, "`int(batch)` traced", "int batch", "Reshape"),
        (DETECTOR, detector, "height used for width", "square", "Reshape|Mul"),
        (DECODER, decoder, "positions that ignore the cache", "positions", "positions|Range"),
        (DECODER, decoder, "no causal mask, as traced with one token", "no causal mask", "Softmax"),
        (DECODER, decoder, "only the new keys returned", "cache not extended", "^/Mul"),
        (SPEECH, speech, "`float(gain)` traced", "gain traced", "^/(Mul|Add)(_1)?$"),
        (SPEECH, speech, "a mean over the padding too", "mean over padding", "Div"),
    ):
        yield Case(name, subject, lambda _, export=export, mistake=mistake: export(mistake), EXACT, culprit)


def healthy() -> Iterator[Case]:
    """The conversions that should do no harm."""
    for subject in (MINILM, SST2, T5, RESNET, DETECTOR, DECODER, MERGED, SPEECH):
        yield Case("onnxsim", subject, onnxsim)
        yield Case("onnxslim", subject, onnxslim)
        yield Case("ONNX Runtime's optimizer", subject, lambda model: optimized(model, []))
    yield Case("the transformers optimizer", MINILM, fused_bert)
    yield Case("opset 17", MINILM, lambda model: onnx.version_converter.convert_version(model, 17))
    yield Case("onnxsim for a fixed size", DETECTOR, partial(onnxsim, image=[1, 3, 64, 64]))
    for subject in (MINILM, SST2, RESNET, DETECTOR, DECODER):
        yield Case("float16", subject, lambda model: float16(model, []), HALF)
    for subject in (SST2, RESNET, DETECTOR, DECODER):
        yield Case("dynamic int8", subject, lambda model: dynamic_int8(model, []), INTEGERS)
    for subject in (MINILM, SST2):
        yield Case("4 bits", subject, lambda model: four_bit(model, []), INTEGERS)
    yield Case(
        "quantize_static, only Conv",
        DETECTOR,
        lambda model: qdq(model, calibration(DETECTOR), op_types_to_quantize=["Conv"]),
        INTEGERS,
    )
