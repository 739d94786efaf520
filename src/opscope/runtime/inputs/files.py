"""Reading samples of inputs from files. The kind of each is told from its content."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from opscope.base.errors import UNREADABLE, OpscopeError, reason
from opscope.base.source import Source, decode_text
from opscope.graph.model import Model
from opscope.runtime.data import Data
from opscope.runtime.inputs.conform import feedable
from opscope.runtime.inputs.from_json import parse_samples
from opscope.runtime.inputs.npz import Sample, load_samples, read_array


def load_inputs(model: Model, arguments: Sequence[str], noun: str = "inputs") -> list[Sample]:
    """Files that give different inputs make one sample together. An input given again starts the next."""
    samples: list[Sample] = []
    for argument in arguments:
        name, path = split_name(argument)
        try:
            found = _Reader(model, name).read(path)
        except (OpscopeError, zipfile.BadZipFile, zlib.error, DecodeError, MemoryError, *UNREADABLE) as error:
            why = reason(error) if isinstance(error, OSError) else error
            raise OpscopeError(f"cannot read {noun} from {path}: {why}") from None
        if len(found) == 1 and samples and samples[-1].keys().isdisjoint(found[0]):
            samples[-1] |= found[0]
        else:
            samples += found
    return samples


def paths_in(arguments: Sequence[str]) -> list[str]:
    return [split_name(argument)[1] for argument in arguments]


def split_name(argument: str) -> tuple[str | None, str]:
    """`NAME=FILE`, or trtexec's `NAME:FILE`, says which input a file of one array is for."""
    if not os.path.exists(argument):
        for mark in re.finditer("[=:]", argument):
            if os.path.isfile(argument[mark.end() :]):
                return argument[: mark.start()], argument[mark.end() :]
    return None, argument


class _Reader:
    def __init__(self, model: Model, stated_name: str | None) -> None:
        self.names = [value.name for value in model.graph.inputs]
        self.types = {name: value.type for name, value in feedable(model).items()}
        self.stated_name = stated_name

    def read(self, path: str) -> list[Sample]:
        if os.path.isdir(path):
            return self._folder(path)
        os.stat(path)
        source = Source.of_file(path)
        head = source.read(0, 8)
        if not head:
            raise OpscopeError("it is empty")
        if head.startswith(b"PK"):
            return [self._by_position(sample) for sample in load_samples(path, self.types)]
        if head.startswith(b"\x93NUMPY"):
            with source.open() as file:
                return [{self._name_for(path): read_array(file)}]
        if head.startswith(b"\x80"):
            raise OpscopeError(
                "it is a Python pickle, which is never loaded. Save the arrays with numpy.savez"
            )
        if path.endswith(".pb"):
            return [dict([self._test_data(path, None)])]
        only = self.stated_name or (self.names[0] if len(self.names) == 1 else None)
        return parse_samples(decode_text(source.read(0, source.size)), self.types, only)

    def _name_for(self, path: str) -> str:
        stem = os.path.splitext(os.path.basename(path))[0]
        if name := self.stated_name or (
            self.names[0] if len(self.names) == 1 else stem if stem in self.types else None
        ):
            return name
        example = self.names[0] if self.names else "NAME"
        raise OpscopeError(
            f"it holds one array, and the model has {len(self.names)} inputs. Write {example}={path}"
        )

    def _by_position(self, sample: Sample) -> Sample:
        """`numpy.savez(file, a, b)` calls its arrays arr_0 and arr_1."""
        unnamed = [f"arr_{position}" for position in range(len(self.names))]
        if set(sample) == set(unnamed) and self.types.keys().isdisjoint(sample):
            return {name: sample[key] for name, key in zip(self.names, unnamed)}
        return sample

    def _folder(self, folder: str) -> list[Sample]:
        if files := _numbered(folder, r"input_(\d+)\.pb"):
            return [dict(self._test_data(path, position) for position, path in files)]
        if sets := _numbered(folder, r"test_data_set_?(\d*)"):
            return [sample for _, path in sets for sample in self._folder(path)]
        if iterations := _numbered(folder, r"\D*(\d+)\.json"):  # Polygraphy's, one file an iteration
            return [sample for _, path in iterations for sample in self.read(path)]
        raise OpscopeError("the folder has no input_0.pb, test_data_set_0 or numbered JSON files")

    def _test_data(self, path: str, position: int | None) -> tuple[str, Data]:
        import onnx

        numbered = re.fullmatch(r"input_(\d+)\.pb", os.path.basename(path))
        position = int(numbered[1]) if numbered and self.stated_name is None else position
        placed = (
            self.names[position] if position is not None and position < len(self.names) else self.stated_name
        )
        kind = self.types[placed].kind if placed in self.types else "tensor"
        containers: dict[str, tuple[Any, Any]] = {
            "sequence": (onnx.SequenceProto, onnx.numpy_helper.to_list),
            "map": (onnx.MapProto, onnx.numpy_helper.to_dict),
            "optional": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
        }
        message, convert = containers.get(kind, (onnx.TensorProto, onnx.numpy_helper.to_array))
        with open(path, "rb") as file:
            proto = message.FromString(file.read())
        if getattr(proto, "data_location", 0):
            raise OpscopeError("it points to external data")
        own = proto.name if proto.name in self.types and self.stated_name is None else None
        return own or placed or self._name_for(path), convert(proto)


def _numbered(folder: str, pattern: str) -> list[tuple[int, str]]:
    matches = (re.fullmatch(pattern, name) for name in os.listdir(folder))
    return sorted((int(match[1] or 0), os.path.join(folder, match[0])) for match in matches if match)
