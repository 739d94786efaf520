"""`opscope edit`: the flags of `opscope.edit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Container
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running
from opscope.cli.options.common import MANY, whole_number
from opscope.cli.status import status
from opscope.graph.model import Model
from opscope.tools.edit.api import edit
from opscope.tools.edit.text import report_lines

USAGE = "MODEL -o FILE"
ACTIVITY = "Editing"
EXAMPLES = """
opscope edit model.onnx --fix --fold-constants -o folded.onnx
opscope edit model.onnx --input-shapes 'image:[batch,3,224,224]' --rename output_0=logits -o open.onnx
opscope edit model.onnx --bypass '*Dropout*' --set-attribute Softmax_7:axis=-1 -o mended.onnx
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser)
    common.add_json(parser)
    group = parser.add_argument_group("edits that keep the results")
    group.add_argument("--fix", action="store_true", help="apply every safe remedy of opscope check")
    group.add_argument("--fold-constants", action="store_true", help="compute what is the same in every run")
    group.add_argument("--remove-dead", "--cleanup", action="store_true", help="remove what no output needs")
    group.add_argument("--sort", "--toposort", action="store_true", help="sort the nodes, as any edit does")
    group.add_argument(
        "--input-shapes",
        "--override-input-shapes",
        **MANY,
        metavar="NAME:SHAPE",
        help="a number fixes a size, and a name frees it: 'x:[batch,3,224,224]'",
    )
    group.add_argument("--rename", **MANY, metavar="OLD=NEW", help="tensors or nodes")
    group.add_argument("--add-outputs", **MANY, metavar="TENSOR")
    group.add_argument("--remove-outputs", **MANY, metavar="OUTPUT")
    group.add_argument("--remove-inputs", **MANY, metavar="INPUT", help="that no output depends on")
    group.add_argument("--opset", type=whole_number, metavar="N", help="convert to this opset")

    group = parser.add_argument_group("edits that change them")
    group.add_argument("--bypass", **MANY, metavar="NODE", help="take out nodes, and join their ends")
    group.add_argument("--set-attribute", **MANY, metavar="NODE:NAME=VALUE", help="with no value, remove it")
    group.add_argument("--replace-weight", **MANY, metavar="NAME=FILE.npy")
    group.add_argument(
        "--bound",
        **MANY,
        metavar="[TENSOR=]MAX",
        help="limit a size that depends on data (default: all such)",
    )

    group = parser.add_argument_group("the proof")
    group.add_argument(
        "--tolerance", type=float, default=1e-4, metavar="X", help="L2 error (default: 0.0001)"
    )
    group.add_argument("--no-verify", action="store_true", help="write the model without running it")
    group.add_argument("--custom-ops", **MANY, metavar="LIBRARY", help="libraries of custom operators")
    running.add_inputs(parser, with_shapes=False)

    group = parser.add_argument_group("writing")
    group.add_argument("-o", "--output", required=True, metavar="FILE", help="the model to write")
    storage = group.add_mutually_exclusive_group()
    storage.add_argument(
        "--external-data",
        "--save-external-data",
        action="store_const",
        const=True,
        help="weights go in FILE.data",
    )
    storage.add_argument(
        "--inline-data",
        dest="external_data",
        action="store_const",
        const=False,
        help="or in FILE (default: as before)",
    )
    common.add_force(group)


def execute(arguments: Namespace) -> int:
    """Edit the model and print the proof. One that fails is a finding."""
    model = reading.load_model(arguments)
    names = _names_in(model)
    result = edit(
        model,
        arguments.output,
        fold_constants=arguments.fold_constants,
        remove_dead=arguments.remove_dead,
        fix=arguments.fix,
        rename=_pairs(arguments.rename, names, "OLD=NEW"),
        add_outputs=arguments.add_outputs,
        remove_outputs=arguments.remove_outputs,
        remove_inputs=arguments.remove_inputs,
        bypass=arguments.bypass,
        set_attribute=_attributes(arguments.set_attribute),
        replace_weight=_pairs(arguments.replace_weight, names, "NAME=FILE.npy"),
        bound=_bounds(arguments.bound),
        opset=arguments.opset,
        external_data=arguments.external_data,
        verify=not arguments.no_verify,
        tolerance=arguments.tolerance,
        **running.input_keywords(arguments, model),
        custom_ops=arguments.custom_ops,
        force=arguments.force,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.OK if result.written else exit_status.FINDING


def _names_in(model: Model) -> set[str]:
    names = {value.name for graph in model.graphs() for value in graph.values()}
    return names | {node.name for graph in model.graphs() for node in graph.nodes}


def _pairs(texts: list[str], names: Container[str], form: str) -> dict[str, str]:
    """Split each text at an equals sign: the one after a name of the model, or else the first."""
    pairs: dict[str, str] = {}
    for text in texts:
        places = [place for place, character in enumerate(text) if character == "="]
        if not places:
            raise OpscopeError(f"cannot read '{text}'. Write {form}")
        place = next((place for place in places if text[:place] in names), places[0])
        if pairs.setdefault(text[:place], text[place + 1 :]) != text[place + 1 :]:
            raise OpscopeError(f"'{text[:place]}' is given twice")
    return pairs


def _attributes(texts: list[str]) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {}
    for text in texts:
        target, equals, setting = text.rpartition("=")
        node, colon, name = target.rpartition(":")
        if not (equals and colon):
            raise OpscopeError(f"cannot read '{text}'. Write NODE:NAME=VALUE, as in Conv_3:strides=2,2")
        items = [_number_or_word(item.strip()) for item in setting.strip("[]()").split(",") if item.strip()]
        is_list = "," in setting or setting.startswith(("[", "("))
        settings.setdefault(node, {})[name] = items if is_list else next(iter(items), None)
    return settings


def _number_or_word(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": 1, "false": 0}.get(text.lower(), text.strip("'\""))


def _bounds(texts: list[str]) -> dict[str, float]:
    bounds = {}
    for text in texts:
        name, _, limit = text.rpartition("=")
        number = _number_or_word(limit)
        if isinstance(number, str):
            raise OpscopeError(f"in --bound {text}, put a number in place of '{limit}'")
        bounds[name or "*"] = number
    return bounds
