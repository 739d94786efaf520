"""The JSON of TensorRT's EngineInspector, as in trtexec's --exportLayerInfo, and of --exportProfile."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from typing import Any

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats.tensorrt.bindings import dtype_name
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord, ProfileRow, TensorRecord

_DTYPE = re.compile(r"\b(FP\d+|BF16|BFloat16|U?Int\d+|Bool|Float|Half|Double|E8M0)\b", re.IGNORECASE)
_SPELLINGS = {"FP32": "FLOAT", "FP16": "HALF", "BFLOAT16": "BF16", "DOUBLE": "FLOAT64", "FP64": "FLOAT64"}
_WIDTHS = {"two": 2, "four": 4, "sixteen": 16, "thirty-two": 32}
_STRUCTURAL = ("Name", "LayerType", "Inputs", "Outputs", "Metadata")


def is_layer_info(head: str) -> bool:
    return re.match(r'\s*\{\s*"(Layers|Bindings|I/O Tensors)"\s*:\s*\[', head) is not None


def is_layer_times(head: str) -> bool:
    return re.match(r'\s*\[\s*\{\s*"count"\s*:\s*\d+\s*\}', head) is not None or bool(
        re.match(r'\s*\[\s*\{[^{}]*"averageMs"', head)
    )


def read_layer_info(source: Source) -> EngineRecord:
    record = parse_layer_info(decode_text(source.read(0, source.size)), source.name)
    return replace(record, source=f"the layer information in {os.path.basename(source.name)}")


def parse_layer_info(text: str, origin: str) -> EngineRecord:
    try:
        parsed = _loads(text)
        layers = [_layer(entry) for entry in parsed["Layers"]]
        record = EngineRecord(origin, layers=layers)
        if "I/O Tensors" in parsed:
            _read_io_tensors(parsed["I/O Tensors"], record)
        else:
            _read_bindings([_text(name) for name in parsed.get("Bindings", ())], layers, record)
    except MALFORMED as error:
        raise OpscopeError(
            f"{origin} is not layer information as trtexec writes it: {describe_malformed(error)}"
        ) from None
    known = {tensor.name for layer in layers for tensor in layer.outputs} | {
        t.name for t in record.inputs or ()
    }
    for layer in layers:
        if internal := [tensor.name for tensor in layer.inputs if tensor and tensor.name not in known]:
            layer.attributes["internal_inputs"] = internal
    return record


def read_layer_times(source: Source) -> list[tuple[str, float]]:
    """Each layer's name and mean time in milliseconds."""
    try:
        entries = _loads(decode_text(source.read(0, source.size)))
        return [
            (_text(entry["name"]), float(entry["averageMs"])) for entry in entries if "count" not in entry
        ]
    except MALFORMED as error:
        raise OpscopeError(
            f"{source.name} is not a profile as trtexec writes it: {describe_malformed(error)}"
        ) from None


def _loads(text: str) -> Any:
    """8.6 leaves control characters and backslashes in names as they are."""
    return json.loads(
        re.sub(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?', lambda m: m[0] if m[1] else r"\\", text), strict=False
    )


def _text(held: Any) -> str:
    if not isinstance(held, str):
        raise TypeError(f"{str(held)[:40]} should be text")
    return held


def _layer(entry: Any) -> LayerRecord:
    if isinstance(entry, str):  # built without --profilingVerbosity=detailed
        return LayerRecord(entry, "Layer")
    inputs, outputs = ([_tensor(tensor) for tensor in entry.get(key, ())] for key in ("Inputs", "Outputs"))
    attributes: dict[str, Any] = {}
    if dtypes := [tensor.dtype for tensor in (*inputs[:1], *outputs[:1]) if tensor.dtype]:
        attributes["precision"] = " → ".join(dict.fromkeys(dtypes))
    for key, tensors in (("input_formats", inputs), ("output_formats", outputs)):
        attributes |= {key: [t.format or "?" for t in tensors]} if any(t.format for t in tensors) else {}
    attributes |= {
        key: _attribute(held)
        for key, held in entry.items()
        if key not in _STRUCTURAL and held not in ("", [])
    }
    kind, metadata = _text(entry.get("LayerType", "Layer")), _text(entry.get("Metadata", ""))
    return LayerRecord(_text(entry["Name"]), kind, [*inputs], outputs, attributes, metadata)


def _attribute(held: Any) -> Any:
    if isinstance(held, list):
        return [_attribute(item) for item in held]
    if not isinstance(held, dict):
        return held
    if "Count" in held:
        return f"{_dtype(str(held.get('Type')))}[{held['Count']}]"
    if "Dimensions" in held:
        return f"{(tensor := _tensor(held)).dtype}{list(tensor.shape or ())}"
    return json.dumps(held)


def _tensor(entry: Any) -> TensorRecord:
    both = _text(entry.get("Format/Datatype", ""))
    dims = entry.get("Dimensions")
    shape = None if dims is None else tuple(size if type(size) is int and size >= 0 else -1 for size in dims)
    dtype = _dtype(_text(entry.get("Datatype") or entry.get("DataType") or both))
    return TensorRecord(_text(entry["Name"]), shape, dtype, _format(_text(entry.get("Format", both))))


def _dtype(text: str) -> str | None:
    found = _DTYPE.search(text)
    return dtype_name(_SPELLINGS.get(found[1].upper(), found[1])) if found else None


def _format(text: str) -> str | None:
    """The name in TensorFormat for a description. One that is not known stays as it is."""
    plain = text.lower()
    if named := re.search(r"\(k(\w+)\)", text):
        return named[1]
    if "row major linear" in plain:
        return "LINEAR"
    if (wide := re.search(r"([\w-]+) wide channel vectorized row major", plain)) and wide[1] in _WIDTHS:
        return f"CHW{_WIDTHS[wide[1]]}"
    if "channel major" in plain:
        multiple = re.search(r"channel % (\d+) == 0", plain)
        return f"HWC{multiple[1] if multiple else ''}"
    return text if _DTYPE.sub("", text).strip() else None


def _read_io_tensors(entries: Any, record: EngineRecord) -> None:
    record.inputs, record.outputs, record.profiles = [], [], []
    for entry in entries:
        profiles = entry.get("ProfileInfo") or [{}]
        tensor = _tensor(profiles[0] | entry)._replace(is_shape_tensor=bool(entry.get("IsShapeInferenceIO")))
        (record.inputs if entry["IOMode"] == "Input" else record.outputs).append(tensor)
        for number, profile in enumerate(profiles):
            if "MinShape" in profile and -1 in (tensor.shape or ()):
                bounds = (tuple(map(int, profile[key])) for key in ("MinShape", "OptShape", "MaxShape"))
                record.profiles.append(ProfileRow(number, tensor.name, *bounds))
    record.profiles.sort(key=lambda row: row.profile)


def _read_bindings(names: list[str], layers: list[LayerRecord], record: EngineRecord) -> None:
    """The list does not say which are outputs. Those are the ones that a layer writes."""
    names = [name for name in names if not re.search(r" \[profile \d+\]$", name)]
    written = {tensor.name: tensor for layer in layers for tensor in layer.outputs}
    read = {tensor.name: tensor for layer in reversed(layers) for tensor in layer.inputs if tensor}
    if not written or not names:
        record.bindings = names
        return
    record.inputs = [
        read.get(name) or TensorRecord(name, None, None) for name in names if name not in written
    ]
    record.outputs = [written[name] for name in names if name in written]
