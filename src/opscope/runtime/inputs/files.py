"""Reading samples of inputs from .npy, .npz, JSON and ONNX's test data. A file's content tells its kind."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, Literal

from google.protobuf.message import DecodeError

from opscope.base.errors import UNREADABLE_ERRORS, OpscopeError, describe_malformed, reason
from opscope.base.source import Source, decode_text
from opscope.graph.model import Model
from opscope.runtime.data import Data
from opscope.runtime.inputs.conform import feedable_inputs
from opscope.runtime.inputs.from_json import parse_samples
from opscope.runtime.inputs.npz import Sample, load_samples, read_array

_ZIP_MAGIC = b"PK"
_NPY_MAGIC = b"\x93NUMPY"
_PICKLE_MAGIC = b"\x80"
_TEST_INPUT_PATTERN = r"input_(\d+)\.pb"
"""How ONNX's test data names the file for each of a model's inputs."""


def numpy_file_kind(source: Source) -> Literal["npz", "npy"] | None:
    """Which of numpy's formats a file is in, if any. An empty file and a pickle are refused."""
    head = source.read(0, 8)
    if not head:
        raise OpscopeError("it is empty")
    if head.startswith(_PICKLE_MAGIC):
        raise OpscopeError("it is a Python pickle, which is never loaded. Save the arrays with numpy.savez")
    if head.startswith(_ZIP_MAGIC):
        return "npz"
    if head.startswith(_NPY_MAGIC):
        return "npy"
    return None


def load_inputs(model: Model, arguments: Sequence[str], noun: str = "inputs") -> Iterator[Sample]:
    """Read samples from files and folders, as they are asked for.

    Files that give different inputs make one sample together. An input that is given again starts the next.

    Args:
        model: The model that the samples are for.
        arguments: Each is a path, or `NAME=PATH` for a file that holds one input.
        noun: What an error calls the content of the files.
    """
    for _, path in map(_split_argument, arguments):  # a mistyped name should not wait for its turn
        with reading(noun, path):
            os.stat(path)
    last: Sample | None = None
    for argument in arguments:
        name, path = _split_argument(argument)
        with reading(noun, path):
            samples = _SampleReader(model, name).read(path)
            first_two = list(islice(samples, 2))
            if len(first_two) == 1 and last is not None and last.keys().isdisjoint(first_two[0]):
                last |= first_two[0]
                continue
            for sample in chain(first_two, samples):
                if last is not None:
                    yield last
                last = sample
    if last is not None:
        yield last


def paths_in(arguments: Sequence[str]) -> list[str]:
    """The paths in arguments of `load_inputs`, without any `NAME=`."""
    return [path for _, path in map(_split_argument, arguments)]


@contextmanager
def reading(noun: str, path: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise OpscopeError(f"cannot read {noun} from {path}: {reason(error)}") from None
    except (
        OpscopeError,
        zipfile.BadZipFile,
        zlib.error,
        DecodeError,
        MemoryError,
        *UNREADABLE_ERRORS,
    ) as error:
        raise OpscopeError(f"cannot read {noun} from {path}: {describe_malformed(error)}") from None


def _split_argument(argument: str) -> tuple[str | None, str]:
    """Split `NAME=FILE`, or trtexec's `NAME:FILE`, into an input's name and a path. A path has no name."""
    if not os.path.exists(argument):
        # Both the name and the path may contain the separators too.
        for separator in re.finditer("[=:]", argument):
            name, path = argument[: separator.start()], argument[separator.end() :]
            if os.path.isfile(path):
                return name, path
    return None, argument


class _SampleReader:
    """Reads one file or folder, and works out which inputs its unnamed arrays are for."""

    def __init__(self, model: Model, stated_name: str | None) -> None:
        """`stated_name` is the input that the user named in `NAME=FILE`."""
        self._input_names = [value.name for value in model.graph.inputs]
        self._types = {name: value.type for name, value in feedable_inputs(model).items()}
        self._stated_name = stated_name

    def read(self, path: str) -> Iterator[Sample]:
        """The samples in a file or folder."""
        if os.path.isdir(path):
            yield from self._read_folder(path)
            return
        source = Source.of_file(path)
        kind = numpy_file_kind(source)
        if kind == "npz":
            yield from map(self._name_positional_arrays, load_samples(path, self._types))
        elif kind == "npy":
            with source.open() as file:
                sample = {self._name_for_single_array(path): read_array(file)}
            yield sample
        elif path.endswith(".pb"):
            yield dict([self._read_test_input(path, position=None)])
        else:
            content = decode_text(source.read(0, source.size))
            yield from parse_samples(content, self._types, self._default_name())

    def _read_folder(self, folder: str) -> Iterator[Sample]:
        if files := _numbered_entries(folder, _TEST_INPUT_PATTERN):
            yield dict(self._read_test_input(path, position) for position, path in files)
            return
        entries = _numbered_entries(folder, r"test_data_set_?(\d*)")
        # Polygraphy writes one JSON file for each iteration.
        entries = entries or _numbered_entries(folder, r"\D*(\d+)\.(?:json|npz)")
        if not entries:
            raise OpscopeError("the folder has no input_0.pb, test_data_set_0 or numbered JSON or .npz files")
        for _, path in entries:
            yield from self.read(path)

    def _read_test_input(self, path: str, position: int | None) -> tuple[str, Data]:
        """The input's name and the data in a .pb file, as in ONNX's test data."""
        expected_name = self._name_by_position(path, position)
        kind = "tensor"
        if expected_name in self._types:
            kind = self._types[expected_name].kind
        message_class, convert = _test_data_decoder(kind)
        with open(path, "rb") as file:
            proto = message_class.FromString(file.read())
        if getattr(proto, "data_location", 0):
            raise OpscopeError("it points to external data")
        if self._stated_name is None and proto.name and proto.name in self._types:
            name = proto.name
        else:
            name = expected_name or self._name_for_single_array(path)
        return name, convert(proto)

    def _name_by_position(self, path: str, position: int | None) -> str | None:
        """The input at `position`, or at the number in `input_0.pb`, or else the one that the user named."""
        match = re.fullmatch(_TEST_INPUT_PATTERN, os.path.basename(path))
        if match and self._stated_name is None:
            position = int(match[1])
        if position is not None and position < len(self._input_names):
            return self._input_names[position]
        return self._stated_name

    def _default_name(self) -> str | None:
        """The input that the user named, or else the model's only one."""
        if self._stated_name:
            return self._stated_name
        if len(self._input_names) == 1:
            return self._input_names[0]
        return None

    def _name_for_single_array(self, path: str) -> str:
        """The input that a file of one array is for: the default one, or the one that it is named after."""
        name = self._default_name()
        stem = os.path.splitext(os.path.basename(path))[0]
        if name is None and stem in self._types:
            name = stem
        if name:
            return name
        example = next(iter(self._input_names), "NAME")
        raise OpscopeError(
            f"it holds one array, and the model has {len(self._input_names)} inputs. Write {example}={path}"
        )

    def _name_positional_arrays(self, sample: Sample) -> Sample:
        """Give the inputs' names to the arrays of `numpy.savez(file, a, b)`, which are arr_0 and arr_1."""
        positional_keys = [f"arr_{position}" for position in range(len(self._input_names))]
        if set(sample) == set(positional_keys) and self._types.keys().isdisjoint(sample):
            return {name: sample[key] for name, key in zip(self._input_names, positional_keys)}
        return sample


def _test_data_decoder(kind: str) -> tuple[Any, Callable[[Any], Data]]:
    """The message in which ONNX's test data stores this kind of value, and the function that converts it."""
    import onnx

    if kind == "sequence":
        return onnx.SequenceProto, onnx.numpy_helper.to_list
    if kind == "map":
        return onnx.MapProto, onnx.numpy_helper.to_dict
    if kind == "optional":
        return onnx.OptionalProto, onnx.numpy_helper.to_optional
    return onnx.TensorProto, onnx.numpy_helper.to_array


def _numbered_entries(folder: str, pattern: str) -> list[tuple[int, str]]:
    """The number and the path of each entry that matches, in order. The pattern's group is the number."""
    entries = []
    for name in os.listdir(folder):
        if match := re.fullmatch(pattern, name):
            entries.append((int(match[1] or 0), os.path.join(folder, name)))
    return sorted(entries)
