"""Options that select a part of a model."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from opscope.cli.options import common
from opscope.graph.model import Model

if TYPE_CHECKING:
    from opscope.tools.extract.api import Slice


def add_selection(parser: ArgumentParser) -> None:
    many = common.MANY
    group = parser.add_argument_group("selecting a part (every name may be a glob)")
    group.add_argument(
        "--outputs", **many, metavar="TENSOR", help="what to compute (default: the model's outputs)"
    )
    group.add_argument(
        "--inputs",
        **many,
        metavar="TENSOR",
        help="where to cut: NAME or NAME:SHAPE:DTYPE (default: the model's inputs)",
    )
    group.add_argument("--nodes", "--node", **many, metavar="NODE", help="these nodes")
    group.add_argument("--module", **many, metavar="PATH", help="these modules, as inspect shows them")
    group.add_argument("--around", **many, metavar="NODE", help="these nodes and their neighbours")
    group.add_argument(
        "--hops", type=common.whole_number, metavar="N", help="how far --around reaches (default: 1)"
    )
    common.add_scope(group)


def is_given(arguments: Namespace) -> bool:
    return any(
        getattr(arguments, name)
        for name in ("outputs", "inputs", "nodes", "module", "around", "hops", "scope")
    )


def select(arguments: Namespace, model: Model) -> Slice:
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
    )
