"""TensorFlow's message classes and its operators' results, as `scripts/update_schemas.py` wrote them."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from opscope.formats import wire

Proto = Any
Result = tuple[str, str, str, int]
"""An output's name, the attributes that tell its count and its type, and its usual type."""

_FOLDER = os.path.dirname(__file__)


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    with open(os.path.join(_FOLDER, "schema.binpb"), "rb") as file:
        reader = wire.Reader(file)
        for *_, body, end in list(reader.fields(0, os.fstat(file.fileno()).st_size)):
            pool.AddSerializedFile(reader.read(body, end))
    return pool


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def operator_results() -> dict[str, list[Result]]:
    """A file lists only the operators of its top-level graph, not those in its functions."""
    with open(os.path.join(_FOLDER, "results.json"), encoding="utf-8") as file:
        table: dict[str, list[Result]] = json.load(file)
    return table


def results_of(definition: Proto) -> list[Result]:
    """From an OpDef."""
    defaults = {attribute.name: attribute.default_value.type for attribute in definition.attr}
    return [
        (
            arg.name,
            arg.number_attr or arg.type_list_attr,
            arg.type_attr,
            arg.type or defaults.get(arg.type_attr, 0),
        )
        for arg in definition.output_arg
    ]
