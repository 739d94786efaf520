"""Giving a quantized model other weights and ranges, and leaving some of its activations as floats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.formats.onnx.operators.quantized import OUTPUT_SCALE_POSITIONS, float_form
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.weights import DenseWeight
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Node, Value
from opscope.onnx_edit.editing import copy_message, keep_only, new_node
from opscope.onnx_edit.precision import clip_nodes
from opscope.onnx_edit.quantized.activations import Encoding, QuantizedActivation, Range, code_positions
from opscope.onnx_edit.quantized.weights import Array, QuantizedWeight, dynamic_product
from opscope.onnx_edit.rewriter import Rewriter

_FIRST_OPSET_WITH_AXIS = 13
_BIAS_POSITIONS = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QGemm": 6, "QLinearConv": 8}


class NewWeight(NamedTuple):
    """`Codes` whose large part waits in a file."""

    codes: DenseWeight
    scale: Array
    zero_point: Array
    axis: int | None


class _Operands(NamedTuple):
    """The names of some codes, their scale and their zero point, which may be empty."""

    codes: str
    scale: str
    zero_point: str


class QuantizationRewriter:
    """Call the `set_` methods first, then `rescale_biases`, and then the `unquantize_` ones."""

    def __init__(self, rewriter: Rewriter, weights: Mapping[Node, QuantizedWeight]) -> None:
        self._rewriter = rewriter
        self._weights = weights
        self._new_weights: dict[Node, NewWeight] = {}
        self._new_input_scales: dict[Node, float] = {}
        self._codes_names: dict[DenseWeight, str] = {}
        self._float_codes: set[Value] = set()
        self._new_names: dict[Node, _Operands] = {}

    def set_weight(self, weight: QuantizedWeight, new: NewWeight) -> None:
        """Give one layer new codes. Other layers that share the old ones keep them."""
        rewriter, layer = self._rewriter, weight.layer
        if not rewriter.has(layer) or not rewriter.has(weight.decoder):
            return
        self._new_weights[layer] = new
        wish = f"{weight.codes.name}_repaired"
        if new.codes not in self._codes_names:
            self._codes_names[new.codes] = rewriter.add_weight(wish, new.codes)
        scale = new.scale
        if layer.op == "ConvInteger" and scale.ndim == 1:  # it is multiplied with the result
            scale = scale.reshape(-1, *[1] * (len(weight.shape) - 2))
        names = _Operands(
            self._codes_names[new.codes],
            rewriter.add_weight(f"{wish}_scale", scale),
            rewriter.add_weight(f"{wish}_zero_point", new.zero_point),
        )
        self._new_names[layer] = names
        if weight.form == "dequantized" and layer.op == "Gather" and not int_attribute(layer, "axis"):
            self._look_up_codes(weight, names, new.axis)
            return
        if weight.form == "dequantized":
            nodes = self._dequantize(names, new.axis, len(weight.shape), new.scale.dtype.name)
            rewriter.insert_before(layer, nodes)
            rewriter.set_input(layer, weight.position, nodes[-1].output[0])
            return
        rewriter.set_input(layer, weight.position, names.codes)
        if weight.form == "qlinear":
            self._set_parameters(layer, 4, names.scale, names.zero_point)
        elif weight.form == "dynamic":
            rewriter.set_input(layer, 3, names.zero_point)
            rewriter.set_input(weight.decoder, weight.decoder.inputs.index(weight.scale), names.scale)
        elif weight.form == "table":
            rows = rewriter.message(layer).output[0]
            rewriter.forget_type(rows)
            nodes = self._dequantize(names._replace(codes=rows), -1, 0, new.scale.dtype.name)
            nodes[-1].output[0] = rewriter.message(weight.decoder).output[0]
            rewriter.replace(weight.decoder, nodes)
        else:
            self._set_parameters(layer, 2, names.scale, "")
            message = rewriter.change(layer)
            # At any other accuracy level, ONNX Runtime's CPU kernel unpacks all the codes in every run.
            settings = {"bits": 8, "accuracy_level": int_attribute(layer, "accuracy_level") or 4}
            keep_only(message.attribute, lambda attribute: attribute.name not in settings)
            message.attribute.extend(new_node("", [], "", **settings).attribute)

    def set_encoding(self, activation: QuantizedActivation, new: Encoding) -> None:
        """Give an activation another scale, zero point or type."""
        rewriter, wish = self._rewriter, activation.codes[0].name
        names = (
            rewriter.add_weight(f"{wish}_scale", np.array(new.scale, np.float32)),
            rewriter.add_weight(f"{wish}_zero_point", np.array(new.zero_point, new.dtype)),
        )
        self._forget_types(activation.codes)
        for encoder in filter(rewriter.has, activation.encoders):
            self._set_parameters(encoder, OUTPUT_SCALE_POSITIONS[encoder.op], *names)
        for decoder in filter(rewriter.has, activation.decoders):
            for position in code_positions(decoder):
                if decoder.inputs[position] in activation.codes:
                    self._set_parameters(decoder, position + 1, *names)
            layers = decoder.writes()[0].consumers if decoder.op == "DequantizeLinear" else [decoder]
            for layer in layers if new.scale != activation.encoding.scale else ():
                if layer.inputs[0] in (*activation.codes, *decoder.writes()):
                    self._new_input_scales[layer] = new.scale

    def rescale_biases(self) -> None:
        """Quantize again the int32 biases whose scale, that of the input times the weight's, has changed."""
        for layer in dict.fromkeys([*self._new_weights, *self._new_input_scales]):
            if layer.op in _BIAS_POSITIONS and layer in self._weights and self._rewriter.has(layer):
                self._rescale_bias(self._weights[layer])

    def unquantize_activations(self, clips: Mapping[QuantizedActivation, Range | None]) -> None:
        """Leave activations as floats. Each comes with the bounds of the Relu or Clip that its range did."""
        rewriter = self._rewriter
        self._float_codes = {value for activation in clips for value in activation.codes}
        self._forget_types(self._float_codes)
        bounds = {activation.encoders[0]: clip for activation, clip in clips.items()}
        nodes = [node for activation in clips for node in (*activation.encoders, *activation.decoders)]
        for node in filter(rewriter.has, dict.fromkeys(nodes)):
            message = rewriter.message(node)
            new_nodes = []
            if node.op not in ("QuantizeLinear", "DequantizeLinear"):
                new_nodes = self._without_qlinear(node)
            if clip := bounds.get(node):
                source = new_nodes[-1].output[0] if new_nodes else message.input[0]
                new_nodes += clip_nodes(source, *clip, rewriter.opset, rewriter.new_name(f"{source}_clipped"))
            if new_nodes:
                new_nodes[-1].output[0] = message.output[0]
                rewriter.replace(node, new_nodes)
            else:
                rewriter.bypass(node, message.input[0])

    def speed_up_float_layers(self) -> dict[Node, Value]:
        """Spare the layers that have lost their integer kernel from dequantizing their weight in every run.

        Returns the changed layers, each with the codes whose loss has cost it the kernel.
        """
        rewriter, causes = self._rewriter, {}
        for layer, weight in self._weights.items():
            if weight.form != "dequantized" or weight.block_size or not rewriter.has(layer):
                continue
            cause = next((codes for codes in _codes_of_kernel(layer) if codes in self._float_codes), None)
            if cause is None:
                continue
            names, axis = self._new_names.get(layer), self._axis_of(weight)
            if names is None:
                names = _Operands(*(_input_name(rewriter.message(weight.decoder), at) for at in range(3)))
            if layer.op != "Gather":
                nodes = self._dequantize_once(
                    names, axis, len(weight.shape), self._scale_of(weight).dtype.name
                )
                rewriter.insert_before(layer, nodes)
                rewriter.set_input(layer, weight.position, nodes[-1].output[0])
            elif axis != 0 and not int_attribute(layer, "axis"):
                self._look_up_codes(weight, names, axis)
            else:
                continue
            causes[layer] = cause
        return causes

    def _look_up_codes(self, weight: QuantizedWeight, names: _Operands, axis: int | None) -> None:
        """Let a Gather pick rows of codes, so that only those are dequantized."""
        rewriter, message = self._rewriter, self._rewriter.message(weight.layer)
        lookup = _with_attributes_of(message, "Gather", [names.codes, message.input[1]])
        lookup.output[0] = rewriter.new_name(f"{message.output[0]}_codes")
        dtype = self._scale_of(weight).dtype.name
        nodes = self._dequantize(names._replace(codes=lookup.output[0]), axis and -1, 0, dtype)
        nodes[-1].output[0] = message.output[0]
        rewriter.replace(weight.layer, [lookup, *nodes])

    def unquantize_dynamic_input(self, weight: QuantizedWeight) -> None:
        """Let a dynamically quantized layer multiply its float input with the dequantized weight."""
        rewriter, layer = self._rewriter, weight.layer
        product = dynamic_product(layer)
        if product is None or not all(map(rewriter.has, (layer, *product))):
            return
        message = rewriter.change(layer)
        scale_name = rewriter.message(product.scales).input[product.scales.inputs.index(weight.scale)]
        names = _Operands(message.input[1], scale_name, _input_name(message, 3))
        scale, axis = self._scale_of(weight), self._axis_of(weight)
        if layer.op == "ConvInteger" and axis is not None:  # it has its scales in another shape
            zero_point = self._zero_point_of(weight)
            names = _Operands(
                names.codes,
                rewriter.add_weight(f"{scale_name}_flat", scale.ravel()),
                rewriter.add_weight(f"{scale_name}_zero_point", np.broadcast_to(zero_point, scale.size)),
            )
        nodes = self._dequantize_once(names, axis, len(weight.shape), scale.dtype.name)
        inputs = [rewriter.message(product.encoder).input[0], nodes[-1].output[0]]
        float_layer = _with_attributes_of(message, float_form(layer).op, inputs)
        float_layer.output[0] = rewriter.message(product.result).output[0]
        rewriter.replace(product.result, [*nodes, float_layer])

    def _without_qlinear(self, node: Node) -> list[Proto]:
        """The float operator for a QLinear one, with conversions for the tensors that stay quantized."""
        rewriter, message = self._rewriter, self._rewriter.message(node)
        weight = self._weights.get(node)
        nodes, inputs = [], []
        for position in code_positions(node):
            names = _Operands(*(_input_name(message, position + step) for step in range(3)))
            if node.inputs[position] in self._float_codes:
                inputs.append(names.codes)
                continue
            if weight and position == weight.position:
                has_kernel = node.op != "QLinearConv" and node.inputs[0] not in self._float_codes
                dequantize = self._dequantize if has_kernel else self._dequantize_once
                nodes += dequantize(names, self._axis_of(weight), len(weight.shape), "float32")
            else:
                nodes += self._dequantize(names, None, 0)
            inputs.append(nodes[-1].output[0])
        if weight and (bias := self._float_bias(weight)) is not None:
            inputs.append(rewriter.add_weight(f"{node.label}_bias", bias))

        op = "Gemm" if node.op == "QGemm" else float_form(node).op
        nodes.append(_with_attributes_of(message, op, inputs))
        nodes[-1].output[0] = rewriter.new_name(f"{message.output[0]}_float")
        position = OUTPUT_SCALE_POSITIONS[node.op]
        if node.writes()[0] not in self._float_codes and _input_name(message, position):
            parameters = filter(None, message.input[position : position + 2])
            nodes.append(rewriter.new_node("QuantizeLinear", [nodes[-1].output[0], *parameters], "Quantize"))
        return nodes

    def _dequantize(
        self, names: _Operands, axis: int | None, rank: int, dtype: str = "float32"
    ) -> list[Proto]:
        """Nodes that turn codes into floats. The last has the result."""
        rewriter, wish = self._rewriter, f"{names.codes}_dequantized"
        inputs = [name for name in names if name]
        if axis is None:
            return [rewriter.new_node("DequantizeLinear", inputs, wish)]
        if rewriter.opset >= _FIRST_OPSET_WITH_AXIS:
            return [rewriter.new_node("DequantizeLinear", inputs, wish, axis=axis)]
        return self._dequantize_once(names, axis, rank, dtype)

    def _dequantize_once(self, names: _Operands, axis: int | None, rank: int, dtype: str) -> list[Proto]:
        """Like `_dequantize`, in plain arithmetic, which a runtime folds on loading."""
        rewriter, wish = self._rewriter, f"{names.codes}_dequantized"
        nodes: list[Proto] = []

        def add(op: str, *operands: str, **attributes: int) -> str:
            nodes.append(rewriter.new_node(op, operands, wish, **attributes))
            return str(nodes[-1].output[0])

        def along_axis(name: str) -> str:
            if axis is None or axis in (-1, rank - 1):
                return name
            shape = np.array([-1] + [1] * (rank - axis - 1), np.int64)
            return add("Reshape", name, rewriter.add_weight(f"{wish}_shape", shape))

        result = add("Cast", names.codes, to=CODES[dtype])
        if names.zero_point:
            result = add("Sub", result, along_axis(add("Cast", names.zero_point, to=CODES[dtype])))
        add("Mul", result, along_axis(names.scale))
        return nodes

    def _forget_types(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._rewriter.draft.names.read:
                self._rewriter.forget_type(self._rewriter.name_of(value))

    def _set_parameters(self, node: Node, position: int, scale: str, zero_point: str) -> None:
        self._rewriter.set_input(node, position, scale)
        self._rewriter.set_input(node, position + 1, zero_point)

    def _rescale_bias(self, weight: QuantizedWeight) -> None:
        rewriter, layer = self._rewriter, weight.layer
        bias, old_scale = self._float_bias(weight), _input_scale(layer)
        if bias is None or old_scale is None:
            return
        scale = np.float32(self._new_input_scales.get(layer, old_scale)) * self._scale_of(weight)
        scale = scale.ravel() if scale.size > 1 else scale.reshape(())
        if scale.size > 1 and bias.shape != scale.shape:  # a Gemm's bias may be a matrix, or one number
            rewriter.set_input(layer, _BIAS_POSITIONS[layer.op], rewriter.add_weight("bias", bias))
            return
        codes = np.rint(bias.astype(np.float64) / scale).clip(-(2**31), 2**31 - 1).astype(np.int32)
        name = rewriter.add_weight(f"{layer.label}_bias", codes)
        if weight.form == "dequantized":
            names = _Operands(name, rewriter.add_weight(f"{name}_scale", np.asarray(scale, bias.dtype)), "")
            nodes = self._dequantize(names, 0 if scale.size > 1 else None, 1, bias.dtype.name)
            rewriter.insert_before(layer, nodes)
            name = nodes[-1].output[0]
        rewriter.set_input(layer, _BIAS_POSITIONS[layer.op], name)

    def _float_bias(self, weight: QuantizedWeight) -> Array | None:
        """The numbers that a layer's int32 bias stands for in the file. None if it has no such bias."""
        layer = weight.layer
        bias = operand(layer, _BIAS_POSITIONS[layer.op]) if layer.op in _BIAS_POSITIONS else None
        codes = _numbers(bias)
        if bias is None or codes is None or codes.dtype != np.int32:
            return None
        if weight.form == "qlinear":
            weight_scale = _numbers(weight.scale)
            assert weight_scale is not None
            alpha = layer.attributes.get("alpha", 1)
            assert isinstance(alpha, int | float)
            return np.asarray(codes * weight_scale * (_input_scale(layer) or 0) * alpha, np.float32)
        scale = _numbers(operand(bias.producer, 1)) if bias.producer else None
        return None if scale is None else np.asarray(codes * scale, scale.dtype)

    def _scale_of(self, weight: QuantizedWeight) -> Array:
        new = self._new_weights.get(weight.layer)
        return np.asarray(new.scale if new else _numbers(weight.scale))

    def _zero_point_of(self, weight: QuantizedWeight) -> Array:
        if new := self._new_weights.get(weight.layer):
            return new.zero_point
        zero_point = _numbers(weight.zero_point)
        return np.zeros((), weight.dtype) if zero_point is None else zero_point

    def _axis_of(self, weight: QuantizedWeight) -> int | None:
        new = self._new_weights.get(weight.layer)
        return new.axis if new else weight.scale_axis


def _codes_of_kernel(layer: Node) -> list[Value]:
    """The quantized activations that ONNX Runtime needs to fuse a QDQ layer into an integer kernel."""
    source = layer.reads()[0].producer
    codes = source.reads()[:1] if source else []
    if layer.op not in ("Gemm", "MatMul"):  # these have kernels with a float result
        codes += [value for reader in layer.writes()[0].consumers for value in reader.writes()]
    return codes


def _input_name(node: Proto, position: int) -> str:
    return str(node.input[position]) if position < len(node.input) else ""


def _numbers(value: Value | None) -> Array | None:
    stored = weight_behind(value) if value else None
    return stored.numpy() if stored else None


def _input_scale(layer: Node) -> float | None:
    """The scale of a layer's activation in the file. None unless that is quantized with one."""
    decoder: Node | None = layer
    if not layer.op.startswith("Q"):
        value = operand(layer, 0)
        decoder = value.producer if value else None
        if decoder is None or decoder.op != "DequantizeLinear":
            return None
    scale = _numbers(operand(decoder, 1)) if decoder else None
    return float(scale.item()) if scale is not None and scale.size == 1 else None


def _with_attributes_of(quantized: Proto, op: str, inputs: list[str]) -> Proto:
    """A standard operator with the name and the attributes of its quantized form, and an unnamed output."""
    node = new_node(op, inputs, "")
    node.name = quantized.name
    for attribute in quantized.attribute:
        if attribute.name not in ("channels_last", "opset"):
            copy_message(attribute, node.attribute.add())
    for entry in quantized.metadata_props:
        copy_message(entry, node.metadata_props.add())
    return node
