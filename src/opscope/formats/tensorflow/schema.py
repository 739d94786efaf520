"""TensorFlow's message classes and its operators' arguments, as `scripts/update_schemas.py` wrote them."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from opscope.formats import wire

Proto = Any
"""One of TensorFlow's protobuf messages. Their classes are made at run time."""

ResultSpec = tuple[str, str, str, int]
"""An operator's output: its name, the attributes that give its count and its type, and its default type."""

_FOLDER = os.path.dirname(__file__)


@cache
def _descriptor_pool() -> descriptor_pool.DescriptorPool:
    """A private pool, which cannot clash with that of an imported TensorFlow."""
    pool = descriptor_pool.DescriptorPool()
    with open(os.path.join(_FOLDER, "schema.binpb"), "rb") as file:
        reader = wire.Reader(file)
        size = os.fstat(file.fileno()).st_size
        for *_, body_start, end in list(reader.fields(0, size)):
            pool.AddSerializedFile(reader.read(body_start, end))
    return pool


def message_class(name: str) -> Any:
    """The class of one of TensorFlow's messages, such as `GraphDef`."""
    return message_factory.GetMessageClass(_descriptor_pool().FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def operator_results() -> dict[str, list[ResultSpec]]:
    """The outputs of each built-in operator.

    The table is needed because a file defines only the operators of its top-level graph, not those in its
    functions.
    """
    with open(os.path.join(_FOLDER, "results.json"), encoding="utf-8") as file:
        table: dict[str, list[ResultSpec]] = json.load(file)
    return table


@cache
def operator_operands() -> dict[str, list[tuple[str, str]]]:
    """The inputs of each built-in operator: the name and, of a list, the attribute that gives its count."""
    with open(os.path.join(_FOLDER, "operands.json"), encoding="utf-8") as file:
        table: dict[str, list[tuple[str, str]]] = json.load(file)
    return table


def results_of(definition: Proto) -> list[ResultSpec]:
    """The outputs that an OpDef declares."""
    default_types = {attribute.name: attribute.default_value.type for attribute in definition.attr}
    results = []
    for output in definition.output_arg:
        count_attribute = output.number_attr or output.type_list_attr
        default_type = output.type or default_types.get(output.type_attr, 0)
        results.append((output.name, count_attribute, output.type_attr, default_type))
    return results
