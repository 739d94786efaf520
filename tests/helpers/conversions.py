"""Models converted by ONNX Runtime's own tools, as users convert them. The benchmarks use this too.

Weights are uint8 by default, since with int8 ones a model is only healthy on CPUs whose sums do not saturate.
"""

import logging
import tempfile
from pathlib import Path

import onnx


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def float16(model, samples):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted = convert_float_to_float16(copied(model), keep_io_types=True)
    return sorted_nodes(converted)


def dynamic_int8(model, samples, signed=False):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    weights = QuantType.QInt8 if signed else QuantType.QUInt8
    return _through_files(model, lambda source, target: quantize_dynamic(source, target, weight_type=weights))


def qdq(model, samples, layout="QDQ", **changes):
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    class Reader(CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    # In a transformer only the products with weights: a quantized attention mask ruins everything.
    weights = {tensor.name for tensor in model.graph.initializer}
    has_conv = any(node.op_type == "Conv" for node in model.graph.node)
    products = [n.name for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    options = {
        "quant_format": QuantFormat[layout],
        "activation_type": QuantType.QUInt8,
        "weight_type": QuantType.QUInt8,
        "per_channel": model.opset_import[0].version >= 13,
        "nodes_to_quantize": None if has_conv else products,
    } | changes
    return _through_files(model, lambda source, target: quantize_static(source, target, Reader(), **options))


def qoperator(model, samples):
    has_conv = any(node.op_type == "Conv" for node in model.graph.node)  # its weights are always int8
    return qdq(model, samples, "QOperator", reduce_range=has_conv)


def four_bit(model, samples, layout="QOperator"):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    quantizer = MatMulNBitsQuantizer(
        copied(model), block_size=32, is_symmetric=True, quant_format=QuantFormat[layout]
    )
    quantizer.process()
    return sorted_nodes(quantizer.model.model)


def optimized(model, samples):
    """With the fusions of ONNX Runtime's extended level."""
    import onnxruntime

    def convert(source, target):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(target), 3
        onnxruntime.InferenceSession(source, options)

    return _through_files(model, convert)


CONVERSIONS = {
    "fp32": lambda model, samples: copied(model),
    "fp16": float16,
    "dynamic int8": dynamic_int8,
    "QDQ": qdq,
    "4-bit": four_bit,
    "fused": optimized,
}


def sorted_nodes(model):
    from onnxruntime.quantization.onnx_model import ONNXModel

    ONNXModel(model).topological_sort()
    return model


def _through_files(model, convert):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "target.onnx")
        onnx.save(model, source)
        convert(source, target)
        return onnx.load(target)
