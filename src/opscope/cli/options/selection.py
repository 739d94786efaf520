"""Options that select a part of a model, for `extract` and `view`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from opscope.cli.options.common import MANY, add_scope, whole_number
from opscope.graph.model import Model

if TYPE_CHECKING:
    from opscope.tools.extract.method import Slice


def add_selection(parser: ArgumentParser) -> None:
    """Add the flags that select a part."""
    group = parser.add_argument_group("selecting a part (every name may be a glob)")
    group.add_argument(
        "--outputs", **MANY, metavar="TENSOR", help="what to compute (default: the model's outputs)"
    )
    group.add_argument(
        "--inputs",
        **MANY,
        metavar="TENSOR",
        help="where to cut: NAME or NAME:SHAPE:DTYPE (default: the model's inputs)",
    )
    group.add_argument(
        "--drop-unused-inputs", action="store_true", help="leave out those that the outputs do not need"
    )
    group.add_argument("--nodes", "--node", **MANY, metavar="NODE", help="these nodes")
    group.add_argument("--module", **MANY, metavar="PATH", help="these modules, as inspect shows them")
    group.add_argument("--around", **MANY, metavar="NODE", help="these nodes and their neighbours")
    group.add_argument("--hops", type=whole_number, metavar="N", help="how far --around reaches (default: 1)")
    add_scope(group)


def selects_part(arguments: Namespace) -> bool:
    """Whether any flag of `add_selection` is given."""
    return bool(
        arguments.outputs
        or arguments.inputs
        or arguments.nodes
        or arguments.module
        or arguments.around
        or arguments.hops
        or arguments.scope
    )


def extract_part(arguments: Namespace, model: Model) -> Slice:
    """Call `opscope.extract` with the flags of `add_selection`, and the command's `--load-inputs`."""
    from opscope.tools.extract.api import extract

    return extract(
        model,
        inputs=arguments.inputs,
        outputs=arguments.outputs,
        nodes=arguments.nodes or None,
        modules=arguments.module or None,
        around=arguments.around or None,
        hops=1 if arguments.hops is None else arguments.hops,
        scope=arguments.scope,
        load_inputs=arguments.load_inputs,
        drop_unused_inputs=arguments.drop_unused_inputs,
    )
