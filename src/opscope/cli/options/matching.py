"""Options of the commands that compare two models' outputs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from typing import Any

from opscope.cli.options.common import MANY, whole_number
from opscope.tools.blame.measures.metrics import METRICS


def add_criterion(parser: ArgumentParser) -> None:
    """Add the flags that say what counts as a match."""
    group = parser.add_argument_group("what counts as a match")
    group.add_argument(
        "--metric",
        choices=METRICS,
        default="l2",
        help="the error: relative L2 of the worst sample (default); or over all samples, "
        "the share of changed labels, the KL divergence, or 1 - cosine",
    )
    group.add_argument(
        "--tolerance", type=float, metavar="X", help="the error that each output may have (default: 0.01)"
    )
    group.add_argument(
        "--atol", type=float, metavar="X", help="compare each element instead: absolute tolerance"
    )
    group.add_argument("--rtol", type=float, metavar="X", help="and relative tolerance")
    group.add_argument("--outputs", **MANY, metavar="OUTPUT", help="compare only these, by name or glob")
    group.add_argument("--mask", metavar="INPUT", help="leave out the positions where this input is 0")


def add_memory_budget(group: _ArgumentGroup) -> None:
    """Add `--memory-budget`."""
    group.add_argument(
        "--memory-budget",
        type=whole_number,
        default=1000,
        metavar="MB",
        help="activations beyond it go to disk (default: 1000)",
    )


def criterion_keywords(arguments: Namespace) -> dict[str, Any]:
    """The flags of `add_criterion`, as the public functions take them."""
    return {
        name: getattr(arguments, name) for name in ("outputs", "metric", "tolerance", "atol", "rtol", "mask")
    }
