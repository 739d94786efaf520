"""`opscope.build_engine` and `opscope.inspect_engine`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.base.files import check_output
from opscope.base.progress import Progress, silently
from opscope.formats.options import ReadOptions
from opscope.formats.registry import HEAD_BYTES, source_of
from opscope.formats.tensorrt import live_engine, sidecar, sniff
from opscope.formats.tensorrt.engine import Engine, gather
from opscope.formats.tensorrt.engine_model import engine_model
from opscope.formats.tensorrt.records import TensorRecord
from opscope.runtime.tensorrt.building import Build, build
from opscope.runtime.tensorrt.parsing import ParserOptions, network_of
from opscope.runtime.tensorrt.profile import Profile
from opscope.tools.arguments import Path, Paths, as_list, as_paths, checked
from opscope.tools.inspect.api import load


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


@checked
def build_engine(
    model: object,
    path: Path,
    *,
    profiles: Profile | Iterable[Profile] = (),
    compute_capability: str | float | Iterable[str | float] = (),
    fp16: bool = False,
    plugins: Paths = (),
    onnx_flags: str | Iterable[str] = (),
    force: bool = False,
    progress: Progress | None = None,
) -> Build:
    """Build a TensorRT engine, and write `PATH.opscope.json` beside it.

    Args:
        model: An ONNX model as `load` takes it, or a TensorRT network.
        path: Where to write the engine.
        profiles: One or several. What they leave out is filled as `Profile.fill_defaults` does.
        compute_capability: The GPUs to build for, such as `"8.9"`. TensorRT-RTX only; by default all.
        fp16: Let TensorRT 10 or older choose float16.
        plugins: Plugin libraries to load.
        onnx_flags: Flags for TensorRT's parser, by name.
        force: Replace files that exist.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: TensorRT is missing, rejects the model, or a profile does not fit.
    """
    loaded, path, progress = load(model), os.fspath(path), progress or silently
    for target in (path, path + sidecar.SUFFIX):
        check_output(target, force, loaded.dialect.files())
    listed = [profiles] if isinstance(profiles, Profile) else list(profiles)
    if not all(isinstance(profile, Profile) for profile in listed):
        raise OpscopeError("profiles must be an opscope.Profile, or several")
    progress("Parsing with TensorRT", 0, 1)
    parsed = network_of(loaded, ParserOptions(as_paths(plugins), as_list(onnx_flags)))
    built = build(parsed, path, listed, _as_words(compute_capability), fp16, progress)
    built.warnings[:0] = loaded.warnings
    return built


def inspect_engine(engine: object, verbose: bool = False) -> EngineInfo:
    """An engine's device memory, largest batch, inputs and outputs, from the best source at hand.

    A file is loaded into this process if TensorRT can, and freed again. A live engine is left as it is.

    Args:
        engine: The path of an engine or of trtexec's layer information, a plan's bytes, or an `ICudaEngine`.
        verbose: Also print the summary, as `opscope inspect` does.

    Raises:
        OpscopeError: It is not an engine, or is damaged.
    """
    if (source := source_of(engine)) is not None and sniff(source, head := source.read(0, HEAD_BYTES)):
        found = gather(source, head, ReadOptions(), live_engine.load_here)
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
    from opscope.tools.inspect.text import summary_lines

    summary, style = summarize(engine_model(engine)), Style()
    summary.path = path
    print(*summary_lines(summary, style), *map(style, summary.warnings), sep="\n")


def _as_words(targets: str | float | Iterable[str | float] | None) -> list[str]:
    if isinstance(targets, str | None):
        return as_list(targets)
    return [str(target) for target in targets] if isinstance(targets, Iterable) else [str(targets)]
