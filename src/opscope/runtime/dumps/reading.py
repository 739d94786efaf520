"""Reading a dump: tensors by name, for one sample or several. Nothing is unpickled."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.graph.types import UNKNOWN
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.files import numpy_file_kind, reading
from opscope.runtime.inputs.from_json import parse_samples
from opscope.runtime.inputs.npz import Sample, load_samples, read_array
from opscope.runtime.torch import bridge

_JSON_START = re.compile(r"""\s*(\[|\{\s*"[^"]*"\s*:\s*(\[|\{\s*"(shape|dtype|values|data|array)"))""")
_ONNX_JSON_KEY = re.compile(r'"(ir_?[vV]ersion|opset_?[iI]mport|graph)"\s*:')
_C_NON_FINITE = re.compile(r"(?<=[\s,\[])(-?)(nan|inf)(?:\(ind\))?(?=[\s,\]])")


def is_dump(argument: object) -> bool:
    """Whether an argument of blame stands for saved tensors, and not for a model."""
    if isinstance(argument, Mapping):
        return True
    if isinstance(argument, list):
        return bool(argument) and all(isinstance(item, Mapping) for item in argument)
    if not isinstance(argument, str | os.PathLike):
        return False
    path = os.fspath(argument)
    if os.path.isdir(path):
        return bool(_arrays_in(path))
    if path.lower().endswith((".npz", ".npy")):
        return True
    if not path.lower().endswith(".json") or not os.path.isfile(path):
        return False
    head = Source.of_file(path).read(0, 4096).decode(errors="ignore").replace("\0", "").lstrip("\ufeff")
    return "polygraphy" in head or (bool(_JSON_START.match(head)) and not _ONNX_JSON_KEY.search(head))


def read_dump(dump: Any) -> list[Sample]:
    """The samples in a path, a mapping or a list of mappings."""
    if isinstance(dump, str | os.PathLike):
        path = os.fspath(dump)
        with reading("tensors", path):
            return _checked(_read_path(path))
    try:
        return _checked([dump] if isinstance(dump, Mapping) else dump)
    except OpscopeError as error:
        raise OpscopeError(f"cannot use the saved tensors: {error}") from None


def _checked(samples: Sequence[Mapping[Any, Any]]) -> list[Sample]:
    if not samples or not all(samples):
        raise OpscopeError("it holds no tensor")
    return [{str(name): _as_array(str(name), data) for name, data in sample.items()} for sample in samples]


def _as_array(name: str, data: Any) -> Any:
    try:
        array = conform(bridge.to_numpy(data), UNKNOWN, name, lambda _: None)
    except OpscopeError:
        raise OpscopeError(f"'{name}' is not an array of numbers") from None
    if array.dtype.kind == "V" and array.dtype.name.startswith("void"):
        raise OpscopeError(
            f"'{name}' has a type that numpy cannot name, such as bfloat16. Save it as float32"
        )
    return array


def _read_path(path: str) -> Sequence[Sample]:
    if os.path.isdir(path):
        return [
            {
                os.path.relpath(file, path).removesuffix(".npy").replace(os.sep, "/"): _read_npy(file)
                for file in _arrays_in(path)
            }
        ]
    os.stat(path)  # for its plain error
    source = Source.of_file(path)
    kind = numpy_file_kind(source)
    if kind == "npz":
        return list(load_samples(path, {}))
    if kind == "npy":
        return [{os.path.basename(path).removesuffix(".npy"): _read_npy(path)}]
    if not path.lower().endswith(".json"):
        raise OpscopeError("it is not in numpy's format")
    content = decode_text(source.read(0, source.size))
    if re.match(r"\s*\[\s*\{", content) and re.search(r'"dimensions"\s*:\s*"', content):
        return [_parse_trtexec(content)]
    return parse_samples(content, {}, "output")


def _parse_trtexec(content: str) -> Sample:
    """What `trtexec --exportOutput` writes: a list of names, dimensions such as `1x3`, and flat values."""
    # It prints numbers as C++ does, and so `nan` and `inf`, which are no JSON.
    content = _C_NON_FINITE.sub(lambda match: "NaN" if match[2] == "nan" else f"{match[1]}Infinity", content)
    try:
        entries = json.loads(content)
    except json.JSONDecodeError as error:
        raise OpscopeError(
            f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    sample = {}
    for entry in entries:
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str):
            raise OpscopeError("one of its tensors has no name")
        try:
            shape = [int(size) for size in re.findall(r"\d+", entry["dimensions"])]
            sample[name] = np.array(entry["values"], np.float64).reshape(shape)
        except (KeyError, TypeError, ValueError):
            raise OpscopeError(
                f"the values of {name!r:.60} are missing, or do not fill its dimensions"
            ) from None
    return sample


def _read_npy(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return read_array(file)
        except (OpscopeError, ValueError, EOFError) as error:
            raise OpscopeError(f"{os.path.basename(path)}: {error}") from None


def _arrays_in(folder: str) -> list[str]:
    """The .npy files in a folder and below, as names with slashes make subfolders. Numbers sort by value."""
    paths = [os.path.join(root, name) for root, _, names in os.walk(folder) for name in names]
    paths = [path for path in paths if path.endswith(".npy") and not os.path.basename(path).startswith("._")]
    return sorted(
        paths,
        key=lambda path: [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)],
    )
