"""`opscope.inspect_engine` and its result."""

from __future__ import annotations

from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.formats.registry import HEAD_BYTES, source_of
from opscope.formats.tensorrt import live_engine
from opscope.formats.tensorrt.engine import Engine, gather_engine
from opscope.formats.tensorrt.engine_model import engine_model
from opscope.formats.tensorrt.reader import sniff
from opscope.formats.tensorrt.records import TensorRecord
from opscope.graph.model_like import TensorRTEngine
from opscope.tools.arguments import Path


class EngineTensor(NamedTuple):
    """An input or output of a TensorRT engine. What is unknown is None.

    Attributes:
        name: The tensor's name.
        shape: Its shape, with -1 for a dynamic dimension.
        dtype: Its element type, such as `"float32"`.
        format: Its memory layout, as a name from TensorRT's `TensorFormat`, such as `"LINEAR"`.
    """

    name: str
    shape: tuple[int, ...] | None
    dtype: str | None
    format: str | None


class EngineInfo(NamedTuple):
    """What `inspect_engine` tells of a TensorRT engine. It unpacks as a tuple. What is unknown is None.

    Attributes:
        device_memory: The bytes of device memory that a run needs.
        max_batch_size: The first input's leading dimension or, if that is dynamic, the most that a
            profile allows.
        inputs: The engine's inputs.
        outputs: The engine's outputs.
    """

    device_memory: int | None
    max_batch_size: int | None
    inputs: list[EngineTensor] | None
    outputs: list[EngineTensor] | None


def inspect_engine(
    engine: Path | bytes | TensorRTEngine, verbose: bool = False, *, allow_host_code: bool = False
) -> EngineInfo:
    """An engine's device memory, largest batch, inputs and outputs, from the best source at hand.

    A file is loaded into this process if TensorRT can, and freed again. A live engine is left as it is.

    Args:
        engine: The path of an engine or of trtexec's layer information, a plan's bytes, or an `ICudaEngine`.
        verbose: Also print the summary, as `opscope inspect` does.
        allow_host_code: Let a version-compatible engine run the code that it holds. Only if you trust it.

    Raises:
        OpscopeError: It is not an engine, or is damaged.

    Example:
        >>> profile = opscope.Profile().add("*", min=(1, 1), opt=(4, 16), max=(8, 64))
        >>> build = opscope.build_engine("examples/tiny_transformer.onnx", "tiny.engine", profiles=profile)
        >>> opscope.inspect_engine(build.path).max_batch_size
        8
    """
    source = source_of(engine)
    if source is None:
        if not live_engine.is_engine(engine):
            raise OpscopeError(f"{type(engine).__name__} is not a TensorRT engine")
        gathered = Engine(live_engine.read_engine(engine, with_layers=verbose))
    else:
        head = source.read(0, HEAD_BYTES)
        if not sniff(source, head):
            raise OpscopeError(f"{source.name} is not a TensorRT engine")
        gathered = gather_engine(
            source, head, {"allow_host_code": allow_host_code}, live_engine.load_in_process
        )
    if verbose:
        _print_summary(gathered, source.name if source else None)
    return EngineInfo(
        device_memory=gathered.record.device_memory,
        max_batch_size=gathered.max_batch_size,
        inputs=_engine_tensors(gathered.record.inputs),
        outputs=_engine_tensors(gathered.record.outputs),
    )


def _engine_tensors(records: list[TensorRecord] | None) -> list[EngineTensor] | None:
    if records is None:
        return None
    return [EngineTensor(record.name, record.shape, record.dtype, record.format) for record in records]


def _print_summary(engine: Engine, path: str | None) -> None:
    from opscope.render.terminal import Style
    from opscope.tools.inspect.api import summarize
    from opscope.tools.inspect.text import report_lines

    summary = summarize(engine_model(engine))
    summary.path = path
    style = Style()
    lines = [*report_lines(summary, style), *(style(warning) for warning in summary.warnings)]
    print("\n".join(lines))
