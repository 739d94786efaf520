"""`opscope.inspect_engine`."""

from __future__ import annotations

from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.formats.registry import HEAD_BYTES, source_of
from opscope.formats.tensorrt import live_engine
from opscope.formats.tensorrt.engine import Engine, gather
from opscope.formats.tensorrt.engine_model import engine_model
from opscope.formats.tensorrt.reader import sniff
from opscope.formats.tensorrt.records import TensorRecord
from opscope.tools.arguments import Path
from opscope.tools.loading import TensorRTEngine


class EngineTensor(NamedTuple):
    name: str
    shape: tuple[int, ...] | None
    """With -1 for a dynamic dimension."""
    dtype: str | None
    format: str | None
    """A name from TensorRT's TensorFormat, such as `LINEAR`."""


class EngineInfo(NamedTuple):
    """What is unknown is None."""

    device_memory: int | None
    """In bytes."""
    max_batch_size: int | None
    inputs: list[EngineTensor] | None
    outputs: list[EngineTensor] | None


def inspect_engine(engine: Path | bytes | TensorRTEngine, verbose: bool = False) -> EngineInfo:
    """An engine's device memory, largest batch, inputs and outputs, from the best source at hand.

    A file is loaded into this process if TensorRT can, and freed again. A live engine is left as it is.

    Args:
        engine: The path of an engine or of trtexec's layer information, a plan's bytes, or an `ICudaEngine`.
        verbose: Also print the summary, as `opscope inspect` does.

    Raises:
        OpscopeError: It is not an engine, or is damaged.

    Example:
        >>> profile = opscope.Profile().add("*", min=(1, 1), opt=(4, 16), max=(8, 64))
        >>> build = opscope.build_engine("examples/tiny_transformer.onnx", "tiny.engine", profiles=profile)
        >>> opscope.inspect_engine(build.path).max_batch_size
        8
    """
    if (source := source_of(engine)) is not None and sniff(source, head := source.read(0, HEAD_BYTES)):
        found = gather(source, head, {}, live_engine.load_here)
    elif source is None and live_engine.is_engine(engine):
        found = Engine(live_engine.read_engine(engine, with_layers=verbose))
    else:
        raise OpscopeError(f"{source.name if source else type(engine).__name__} is not a TensorRT engine")
    if verbose:
        _print_summary(found, source.name if source else None)
    known = found.known
    return EngineInfo(
        known.device_memory, found.max_batch_size, _tensors(known.inputs), _tensors(known.outputs)
    )


def _tensors(records: list[TensorRecord] | None) -> list[EngineTensor] | None:
    return None if records is None else [EngineTensor(*record[:4]) for record in records]


def _print_summary(engine: Engine, path: str | None) -> None:
    from opscope.render.terminal import Style
    from opscope.tools.inspect.api import summarize
    from opscope.tools.inspect.text import report_lines

    summary, style = summarize(engine_model(engine)), Style()
    summary.path = path
    print(*report_lines(summary, style), *map(style, summary.warnings), sep="\n")
