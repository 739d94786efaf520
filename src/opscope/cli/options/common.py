"""Options that several commands share, so that each has one name and one meaning."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Collection
from typing import Any

from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.base.errors import OpscopeError
from opscope.cli.status import status
from opscope.formats.registry import FORMATS
from opscope.graph.model import Model
from opscope.graph.types import Shape
from opscope.tools.inspect.api import load

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
"""For an option that takes several values and may be repeated."""
_FORMAT_OPTIONS = "display_as plugins onnx_flags layer_info layer_times signature tags params"


def add_model(
    parser: ArgumentParser,
    name: str = "MODEL",
    purpose: str = "the ONNX file",
    types: Collection[str] = ("onnx",),
    for_tensorrt: bool = False,
) -> None:
    """`types` are the formats that the command can work on."""
    parser.add_argument("model", nargs="?", metavar=name, help=purpose)
    parser.set_defaults(format_options=())
    group = parser.add_argument_group("reading the model")
    group.add_argument(
        "--model-type",
        choices=types,
        metavar="TYPE",
        help=f"{', '.join(types)} (default: told from the content)",
    )
    group.add_argument(
        "--external-data-dir",
        "--load-external-data",
        "--ext",
        metavar="DIR",
        help="where the external data files are (default: beside the model)",
    )
    group.add_argument("--ignore-external-data", action="store_true", help="do not look for external data")
    if for_tensorrt:
        group.add_argument("--plugins", **MANY, metavar="LIBRARY", help="TensorRT plugin libraries to load")
        group.add_argument(
            "--onnx-flags", **MANY, metavar="FLAG", help="for TensorRT's parser: native_instancenorm"
        )


def add_display(parser: ArgumentParser) -> None:
    """For the commands that show a model of any format."""
    add_model(parser, purpose="the model file", types=FORMATS, for_tensorrt=True)
    parser.set_defaults(format_options=tuple(_FORMAT_OPTIONS.split()))
    group = parser.add_argument_group("particular formats, and saved tensors")
    add_signature(group)
    group.add_argument("--params", metavar="FILE", help="a TVM module's .params (default: beside it)")
    group.add_argument(
        "--display-as",
        "--convert-to",
        choices=["tensorrt", "trt"],
        help="show the network that TensorRT parses",
    )
    add_layer_info(group)
    group.add_argument("--layer-times", metavar="FILE", help="trtexec's --exportProfile (default: beside it)")
    group.add_argument(
        "--combine-tensor-info",
        metavar="FILE",
        help="join saved tensors to the layers: .npz or Polygraphy's JSON",
    )


def add_signature(group: _ArgumentGroup) -> None:
    group.add_argument("--signature", metavar="NAME", help="of a SavedModel (default: serving_default)")
    group.add_argument("--tags", **MANY, metavar="TAG", help="of its graph (default: serve)")


def add_layer_info(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--layer-info", metavar="FILE", help="trtexec's --exportLayerInfo (default: found beside)"
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_all(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="list everything, not just a screenful")


def add_scope(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--scope", metavar="GRAPH", help="the nested graph to look for names in, such as If_0/then_branch"
    )


def add_force(group: _ArgumentGroup) -> None:
    group.add_argument("--force", action="store_true", help="replace files that exist")


def load_model(arguments: Namespace) -> Model:
    return _load(arguments.model or _swallowed_model(arguments), arguments)


def load_models(arguments: Namespace, second: str | None) -> tuple[Model, Model | None]:
    """An option with several values may have taken the models for more of them."""
    paths = [path for path in (arguments.model, second) if path is not None]
    for held in (held for held in vars(arguments).values() if isinstance(held, list)):
        taken: list[str] = []
        while len(paths) + len(taken) < 2 and len(held) > 1 and held[-1].endswith(".onnx"):
            taken.insert(0, held.pop())
        paths += taken
    models = [_load(path, arguments) for path in paths or [_swallowed_model(arguments)]]
    return models[0], models[1] if len(models) > 1 else None


def _load(path: str, arguments: Namespace) -> Model:
    status.tell(f"Reading {os.path.basename(path)}")
    model = load(
        path,
        model_type=arguments.model_type,
        external_data_dir=arguments.external_data_dir,
        ignore_external_data=arguments.ignore_external_data,
        **{name: getattr(arguments, name) for name in arguments.format_options},
    )
    status.tell(arguments.activity)
    return model


def input_shapes(arguments: Namespace, model: Model) -> dict[str, Shape]:
    return parse_shapes(arguments.input_shapes, {value.name for value in model.graph.inputs})


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _swallowed_model(arguments: Namespace) -> str:
    """In `--show layers model.onnx` the option has taken the model as one more of its values."""
    for held in vars(arguments).values():
        if (
            isinstance(held, list)
            and len(held) > 1
            and (os.path.isfile(held[-1]) or held[-1].endswith(".onnx"))
        ):
            return str(held.pop())
    raise OpscopeError(f"name a model: opscope {arguments.command} MODEL")
