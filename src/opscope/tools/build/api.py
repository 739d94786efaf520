"""`opscope.build_engine`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opscope.base.errors import OpscopeError
from opscope.base.files import check_distinct, check_output
from opscope.base.progress import Progress, no_progress
from opscope.formats.tensorrt import sidecar
from opscope.graph.model_like import ModelLike
from opscope.runtime.tensorrt.parsing import ParserOptions, to_live_network
from opscope.runtime.tensorrt.profile import Profile
from opscope.tools.arguments import Path, Paths, as_names, as_paths, check_arguments
from opscope.tools.build.method import BuildOptions, build_and_save
from opscope.tools.build.result import Build
from opscope.tools.loading import as_model


@check_arguments
def build_engine(
    model: ModelLike,
    path: Path,
    *,
    profiles: Profile | Iterable[Profile] = (),
    compute_capability: str | float | Iterable[str | float] = (),
    fp16: bool = False,
    strongly_typed: bool = False,
    timing_cache: Path | None = None,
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
        strongly_typed: Have TensorRT 9 or 10 keep the model's own types, as later ones always do.
        timing_cache: A file with the times of earlier builds. It is read if it exists, and then updated.
        plugins: Plugin libraries to load.
        onnx_flags: Flags for TensorRT's parser, by name.
        force: Replace files that exist.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: TensorRT is missing, rejects the model, or a profile does not fit.

    Example:
        >>> profile = opscope.Profile().add("*", min=(1, 1), opt=(4, 16), max=(8, 64))
        >>> build = opscope.build_engine("examples/tiny_transformer.onnx", "tiny.engine", profiles=profile)
        >>> build.description_path
        'tiny.engine.opscope.json'
    """
    loaded = as_model(model)
    path = os.fspath(path)
    progress = progress or no_progress
    for output_path in (path, path + sidecar.SUFFIX):
        check_output(output_path, force, loaded.dialect.files())
    cache_path = None if timing_cache is None else os.fspath(timing_cache)
    if cache_path is not None:
        check_distinct(
            {"`timing_cache=`": cache_path, "the engine": path, "its description": path + sidecar.SUFFIX}
        )
        check_output(cache_path, True, loaded.dialect.files())
    profile_list = _as_profiles(profiles)
    progress("Parsing with TensorRT", 0, 1)
    parsed = to_live_network(loaded, ParserOptions(as_paths(plugins), as_names(onnx_flags), strongly_typed))
    options = BuildOptions(profile_list, _as_capabilities(compute_capability), fp16, cache_path)
    build = build_and_save(parsed, path, options, progress)
    build.warnings[:0] = loaded.warnings
    return build


def _as_profiles(profiles: Profile | Iterable[Profile]) -> list[Profile]:
    if isinstance(profiles, Profile):
        return [profiles]
    profile_list = list(profiles)
    if not all(isinstance(profile, Profile) for profile in profile_list):
        raise OpscopeError("profiles must be an opscope.Profile, or several")
    return profile_list


def _as_capabilities(capabilities: str | float | Iterable[str | float] | None) -> list[str]:
    """One or several compute capabilities as a list of text, so that `8.9` means `"8.9"`."""
    if isinstance(capabilities, str | None):
        return as_names(capabilities)
    if isinstance(capabilities, Iterable):
        return [str(capability) for capability in capabilities]
    return [str(capabilities)]
