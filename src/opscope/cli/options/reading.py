"""The model arguments, and the options for reading them. Each format declares its own."""

from __future__ import annotations

import os
import re
from argparse import SUPPRESS, ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Collection, Iterable
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.scripts import split_script
from opscope.base.spelling import flag_of
from opscope.cli.options.common import MANY
from opscope.cli.status import status
from opscope.formats import trt_script
from opscope.formats.format import ReadOption
from opscope.formats.registry import FORMATS, own_model_type, read_options
from opscope.formats.tensorrt import PLUGINS, STRONGLY_TYPED
from opscope.graph.model import Model
from opscope.graph.public import unwrap
from opscope.tools.loading import load

_MODEL_NAME = r"\.(onnx|tflite|xml)$|\.py:\w+$"


def add_runnable_model(parser: ArgumentParser, name: str = "MODEL", purpose: str = "") -> None:
    """Add the argument for a model of any format that can be run."""
    from opscope.runtime.registry import RUNTIMES

    add_model(parser, name, purpose or "an ONNX, TFLite or OpenVINO file", types=("onnx", *RUNTIMES))


def add_model(
    parser: ArgumentParser,
    name: str = "MODEL",
    purpose: str = "the ONNX file",
    types: Collection[str] = ("onnx",),
    for_tensorrt: bool = False,
) -> None:
    """Add the model argument and ONNX's options. `types` are the choices of `--model-type`."""
    parser.add_argument("model", nargs="?", metavar=name, help=purpose)
    group = parser.add_argument_group("reading the model")
    group.add_argument(
        "--model-type",
        type=own_model_type,
        choices=types,
        metavar="TYPE",
        help=f"{', '.join(types)} (default: told from the content)",
    )
    onnx_options = read_options(["onnx"])
    add_read_options(group, onnx_options.values())
    parser.set_defaults(
        load_keywords=("model_type", *onnx_options), takes_scripts=trt_script.MODEL_TYPE in types
    )
    if for_tensorrt:
        add_read_options(group, [PLUGINS, STRONGLY_TYPED])
        group.add_argument(
            "--onnx-flags", **MANY, metavar="FLAG", help="for TensorRT's parser: native_instancenorm"
        )


def add_model_of_any_format(parser: ArgumentParser) -> None:
    """Add the model argument and every format's options, for the commands that show a model."""
    add_model(parser, purpose="the model file", types=FORMATS, for_tensorrt=True)
    group = parser.add_argument_group("particular formats, and saved tensors")
    add_read_options(group, _further_options())
    group.add_argument(
        "--display-as",
        "--convert-to",
        choices=["tensorrt", "trt"],
        help="show the network that TensorRT parses",
    )
    group.add_argument(
        "--combine-tensor-info",
        metavar="FILE",
        help="join saved tensors to the layers: .npz or Polygraphy's JSON",
    )
    parser.set_defaults(load_keywords=("model_type", "display_as", "onnx_flags", *read_options()))


def add_options_for_both_models(parser: ArgumentParser) -> None:
    """Add the formats' options that can hold for two models at once. Call `add_model` first."""
    options = [option for option in _further_options() if not option.per_model and not option.is_rare]
    add_read_options(parser.add_argument_group("for both models"), options)
    names = [option.name for option in options]
    parser.set_defaults(load_keywords=(*parser.get_default("load_keywords"), *names))


def add_read_options(group: _ArgumentGroup, options: Iterable[ReadOption]) -> None:
    """Add a flag for each of a format's options."""
    for option in options:
        settings: dict[str, Any]
        if option.metavar is None:
            settings = {"action": "store_true"}
        elif option.many:
            settings = {**MANY, "metavar": option.metavar}
        else:
            settings = {"metavar": option.metavar}
        group.add_argument(
            flag_of(option.name),
            *option.aliases,
            **settings,
            help=SUPPRESS if option.is_rare else option.help,
        )


def load_model(arguments: Namespace) -> Model:
    """Read the command's one model."""
    return load_path(model_path(arguments), arguments)


def model_path(arguments: Namespace) -> str:
    """The command's one model argument. As `script.py:function`, it names a network script."""
    arguments.model = arguments.model or _take_model_from_option(arguments)
    names_function = split_script(arguments.model)[1] is not None and not os.path.lexists(arguments.model)
    if names_function and arguments.takes_scripts and arguments.model_type is None:
        arguments.model_type = trt_script.MODEL_TYPE
    return str(arguments.model)


def load_models(arguments: Namespace) -> tuple[Model, Model | None]:
    """Read the command's first model, and its second if there is one."""
    models = [load_path(path, arguments) for path in model_paths(arguments)]
    return models[0], models[1] if len(models) > 1 else None


def model_paths(arguments: Namespace) -> list[str]:
    """The command's one or two model arguments."""
    paths = [path for path in (arguments.model, arguments.second_model) if path is not None]
    # An option with several values may have taken the models for more of them.
    for values in _list_options(arguments):
        taken: list[str] = []
        while len(paths) + len(taken) < 2 and len(values) > 1 and re.search(_MODEL_NAME, values[-1]):
            taken.insert(0, values.pop())
        if taken:
            paths = sorted([*paths, *taken], key=arguments.argv.index)
    return paths or [_take_model_from_option(arguments)]


def _further_options() -> list[ReadOption]:
    """The formats' options that `add_model` does not offer."""
    offered = {*read_options(["onnx"]), PLUGINS.name, STRONGLY_TYPED.name}
    return [option for name, option in read_options().items() if name not in offered]


def load_path(path: str, arguments: Namespace) -> Model:
    """Read a model with the flags that the `add_` functions above have listed in `load_keywords`."""
    status.update(f"Reading {os.path.basename(path)}")
    model = load(path, **{name: getattr(arguments, name) for name in arguments.load_keywords})
    status.update(arguments.activity)  # the command's `ACTIVITY`
    return unwrap(model)


def _list_options(arguments: Namespace) -> list[list[Any]]:
    return [values for values in vars(arguments).values() if isinstance(values, list)]


def _take_model_from_option(arguments: Namespace) -> str:
    """Take back the model from an option that took it as one more value, as in `--show layers a.onnx`."""
    for values in _list_options(arguments):
        if len(values) > 1 and (os.path.exists(values[-1]) or re.search(_MODEL_NAME, values[-1])):
            return str(values.pop())
    raise OpscopeError(f"name a model: opscope {arguments.command} MODEL")
