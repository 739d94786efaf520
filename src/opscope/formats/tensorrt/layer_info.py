"""The JSON of TensorRT's EngineInspector, as in trtexec's --exportLayerInfo, and of --exportProfile."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from typing import Any

from opscope.base.errors import MALFORMED_ERRORS, MAX_NESTING, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats.tensorrt.bindings import dtype_name
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord, ProfileRow, TensorRecord

_DTYPE = re.compile(r"\b(FP\d+|BF16|BFloat16|U?Int\d+|Bool|Float|Half|Double|E8M0)\b", re.IGNORECASE)
"""A data type's name in a description such as `Row major linear FP32`."""
_DTYPE_ALIASES = {"FP32": "FLOAT", "FP16": "HALF", "BFLOAT16": "BF16", "DOUBLE": "FLOAT64", "FP64": "FLOAT64"}
_VECTOR_WIDTHS = {"two": 2, "four": 4, "sixteen": 16, "thirty-two": 32}
_NON_ATTRIBUTE_KEYS = ("Name", "LayerType", "Inputs", "Outputs", "Metadata")
_BACKSLASH = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
"""A backslash, and as a group the rest of the JSON escape that it starts, if it starts one."""


def is_layer_info(head: str) -> bool:
    """Whether a file starts as those of --exportLayerInfo do."""
    return re.match(r'\s*\{\s*"(Layers|Bindings|I/O Tensors)"\s*:\s*\[', head) is not None


def is_layer_times(head: str) -> bool:
    """Whether a file starts as those of --exportProfile do: with the count of runs, or a layer's times."""
    starts_with_count = re.match(r'\s*\[\s*\{\s*"count"\s*:\s*\d+\s*\}', head)
    return bool(starts_with_count or re.match(r'\s*\[\s*\{[^{}]*"averageMs"', head))


def read_layer_info(source: Source) -> EngineRecord:
    """Read a file of --exportLayerInfo."""
    record = parse_layer_info(decode_text(source.read(0, source.size)), source.name)
    return replace(record, source=f"the layer information in {os.path.basename(source.name)}")


def parse_layer_info(text: str, source_name: str) -> EngineRecord:
    """Parse the JSON of an EngineInspector."""
    try:
        document = _parse_json(text)
        layers = [_read_layer(entry) for entry in document["Layers"]]
        record = EngineRecord(source_name, layers=layers)
        if "I/O Tensors" in document:
            _read_io_tensors(document["I/O Tensors"], record)
        else:
            _read_bindings([_expect_text(name) for name in document.get("Bindings", ())], layers, record)
    except MALFORMED_ERRORS as error:
        raise OpscopeError(
            f"{source_name} is not layer information as trtexec writes it: {describe_malformed(error)}"
        ) from None
    _note_internal_inputs(layers, record.inputs or [])
    return record


def read_layer_times(source: Source) -> list[tuple[str, float]]:
    """Read each layer's name and mean time in milliseconds from a file of --exportProfile."""
    times = []
    try:
        for entry in _parse_json(decode_text(source.read(0, source.size))):
            if "count" not in entry:
                times.append((_expect_text(entry["name"]), float(entry["averageMs"])))
    except MALFORMED_ERRORS as error:
        raise OpscopeError(
            f"{source.name} is not a profile as trtexec writes it: {describe_malformed(error)}"
        ) from None
    return times


def _parse_json(text: str) -> Any:
    """Parse leniently, as TensorRT 8.6 does not escape control characters and backslashes in names."""
    document = json.loads(_BACKSLASH.sub(_escape_lone_backslash, text), strict=False)
    level = [document]
    for _ in range(MAX_NESTING):
        nested = (item.values() if isinstance(item, dict) else item for item in level)
        level = [inner for items in nested for inner in items if isinstance(inner, dict | list)]
    if level:
        raise RecursionError
    return document


def _size(size: Any) -> int:
    """A size, which a program that rewrites the file may have made `1.0` or `"1"`. -1 if it is open."""
    if isinstance(size, bool) or not re.fullmatch(r"\s*-?\d+(\.0*)?\s*", str(size)):
        raise ValueError(f"the size {json.dumps(size)[:40]} is no whole number")
    return max(-1, int(str(size).partition(".")[0]))


def _shape(sizes: Any) -> tuple[int, ...]:
    if not isinstance(sizes, list):
        raise TypeError(f"the shape {json.dumps(sizes)[:40]} is no list")
    return tuple(map(_size, sizes))


def _escape_lone_backslash(match: re.Match[str]) -> str:
    if match[1]:
        return match[0]
    return r"\\"


def _expect_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{str(value)[:40]} should be text")
    return value


def _read_layer(entry: Any) -> LayerRecord:
    if isinstance(entry, str):  # built without --profilingVerbosity=detailed
        return LayerRecord(entry, "Layer")
    inputs = [_read_tensor(tensor) for tensor in entry.get("Inputs", ())]
    outputs = [_read_tensor(tensor) for tensor in entry.get("Outputs", ())]

    attributes: dict[str, Any] = {}
    if dtypes := [tensor.dtype for tensor in (*inputs[:1], *outputs[:1]) if tensor.dtype]:
        attributes["precision"] = " → ".join(dict.fromkeys(dtypes))
    for key, tensors in (("input_formats", inputs), ("output_formats", outputs)):
        if any(tensor.format for tensor in tensors):
            attributes[key] = [tensor.format or "?" for tensor in tensors]
    for key, value in entry.items():
        if key not in _NON_ATTRIBUTE_KEYS and value not in ("", []):
            attributes[key] = _read_attribute(value)

    layer_type = _expect_text(entry.get("LayerType", "Layer"))
    metadata = _expect_text(entry.get("Metadata", ""))
    return LayerRecord(_expect_text(entry["Name"]), layer_type, [*inputs], outputs, attributes, metadata)


def _read_attribute(value: Any) -> Any:
    """A JSON value as an attribute. Objects become text: `float16[864]` for weights or a tensor."""
    if isinstance(value, list):
        return [_read_attribute(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "Count" in value:
        dtype = _find_dtype(str(value.get("Type")))
        return f"{dtype}[{value['Count']}]"
    if "Dimensions" in value:
        tensor = _read_tensor(value)
        return f"{tensor.dtype}{list(tensor.shape or ())}"
    return json.dumps(value)


def _read_tensor(entry: Any) -> TensorRecord:
    # Some versions describe the format and the type in one text, and others give each a key.
    format_and_dtype = _expect_text(entry.get("Format/Datatype", ""))
    dims = entry.get("Dimensions")
    shape = None
    if dims is not None:
        shape = _shape(dims)
    dtype = _find_dtype(_expect_text(entry.get("Datatype") or entry.get("DataType") or format_and_dtype))
    name = _expect_text(entry["Name"])
    tensor_format = _format_name(_expect_text(entry.get("Format", format_and_dtype)))
    return TensorRecord(name, shape, dtype, tensor_format)


def _find_dtype(description: str) -> str | None:
    """The data type that a description mentions, if any."""
    match = _DTYPE.search(description)
    if match is None:
        return None
    return dtype_name(_DTYPE_ALIASES.get(match[1].upper(), match[1]))


def _format_name(description: str) -> str | None:
    """The name in TensorFormat for a format's description.

    An unknown description stays as it is. One that names only a data type gives None.
    """
    if enum_name := re.search(r"\(k(\w+)\)", description):  # such as `(kLINEAR)`
        return enum_name[1]
    lowercase = description.lower()
    if "row major linear" in lowercase:
        return "LINEAR"
    width = re.search(r"([\w-]+) wide channel vectorized row major", lowercase)
    if width and width[1] in _VECTOR_WIDTHS:
        return f"CHW{_VECTOR_WIDTHS[width[1]]}"
    if "channel major" in lowercase:
        if multiple := re.search(r"channel % (\d+) == 0", lowercase):
            return f"HWC{multiple[1]}"
        return "HWC"
    if _DTYPE.sub("", description).strip():
        return description
    return None


def _read_io_tensors(entries: Any, record: EngineRecord) -> None:
    """Set the record's inputs, outputs and profiles from the list `I/O Tensors`."""
    record.inputs = []
    record.outputs = []
    record.profiles = []
    for entry in entries:
        profiles = entry.get("ProfileInfo") or [{}]
        tensor = _read_tensor(profiles[0] | entry)  # what the entry lacks, its first profile may have
        tensor = tensor._replace(is_shape_tensor=bool(entry.get("IsShapeInferenceIO")))
        if entry["IOMode"] == "Input":
            record.inputs.append(tensor)
        else:
            record.outputs.append(tensor)
        for index, profile in enumerate(profiles):
            if "MinShape" in profile and -1 in (tensor.shape or ()):
                bounds = [_shape(profile[key]) for key in ("MinShape", "OptShape", "MaxShape")]
                record.profiles.append(ProfileRow(index, tensor.name, *bounds))
    record.profiles.sort(key=lambda row: row.profile)


def _read_bindings(names: list[str], layers: list[LayerRecord], record: EngineRecord) -> None:
    """Set the record's inputs and outputs from the list `Bindings`, which does not say which are which.

    The outputs are those that a layer writes. If no layer lists its outputs, only the names are kept.
    """
    # Each further profile repeats the bindings, as `x [profile 1]`.
    names = [name for name in names if not re.search(r" \[profile \d+\]$", name)]
    last_written = {tensor.name: tensor for layer in layers for tensor in layer.outputs}
    first_read = {tensor.name: tensor for layer in reversed(layers) for tensor in layer.inputs if tensor}
    if not last_written or not names:
        record.bindings = names
        return
    record.inputs = []
    record.outputs = []
    for name in names:
        if name in last_written:
            record.outputs.append(last_written[name])
        else:
            record.inputs.append(first_read.get(name) or TensorRecord(name, None, None))


def _note_internal_inputs(layers: list[LayerRecord], engine_inputs: list[TensorRecord]) -> None:
    """List, as an attribute, the tensors that a layer reads but that no layer or input defines."""
    defined = {tensor.name for layer in layers for tensor in layer.outputs}
    defined.update(tensor.name for tensor in engine_inputs)
    for layer in layers:
        if internal := [tensor.name for tensor in layer.inputs if tensor and tensor.name not in defined]:
            layer.attributes["internal_inputs"] = internal
