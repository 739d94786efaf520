"""The command that shows the mismatch of a saved repro."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import Tolerance
from opscope.runtime.options import Provider
from opscope.tools.blame.format_support import FormatSupport
from opscope.tools.blame.measures.metrics import L2, METRICS
from opscope.tools.blame.method import find_blame
from opscope.tools.blame.onnx.sides import RunChoices, make_sides
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.result import Blame


class ReproPaths(NamedTuple):
    """The files of a repro."""

    reference: str
    candidate: str
    inputs: str


def repro_command(paths: ReproPaths, choices: RunChoices, options: BlameOptions) -> str:
    """The command that compares the saved models, and runs and judges them as the originals were."""
    choices = _for_two_files(choices)
    options = _options_that_show_it(paths, choices, options)
    candidate, tolerance = choices.candidate, options.tolerance
    flags = {
        "--load-inputs": paths.inputs,
        "--metric": None if options.metric is L2 else options.metric.name,
        "--tolerance": None if tolerance.relative_l2 == Tolerance().relative_l2 else tolerance.relative_l2,
        "--atol": tolerance.atol,
        "--rtol": tolerance.rtol,
        "--mask": options.mask,
        "--simulate": choices.simulate,
        "--backend": None if candidate.backend == "onnxruntime" else candidate.backend,
        "--providers": [provider.name for provider in candidate.providers],
        "--provider-option": _provider_options(candidate.providers),
        "--optimization": candidate.optimization,
        "--threads": candidate.threads,
        "--custom-ops": list(candidate.custom_ops),
        "--reference-backend": choices.reference_backend,
        "--reference-providers": [provider.name for provider in choices.reference_providers],
        "--reference-provider-option": _provider_options(choices.reference_providers),
        "--reference-optimization": choices.reference_optimization,
    }
    words = ["opscope", "blame", paths.reference, paths.candidate]
    for flag, value in flags.items():
        if isinstance(value, list):
            words += [flag, *value] if value else []
        elif flag in ("--tolerance", "--atol", "--rtol") and value is not None:
            words += [flag, repr(float(value))]  # the same for 0 and 0.0
        elif value is not None:
            words += [flag, str(value)]
    return shlex.join(words)


def _provider_options(providers: Sequence[Provider]) -> list[str]:
    return [f"{name}:{key}={setting}" for name, options in providers for key, setting in options.items()]


def _for_two_files(choices: RunChoices) -> RunChoices:
    """The same choices spelt out, as a reference in a second file is by default run like the candidate."""
    if not choices.is_one_model:
        return choices
    backend, providers = choices.reference_backend, choices.reference_providers
    optimization = choices.reference_optimization
    if backend in (None, "onnxruntime"):
        optimization = optimization or "disable"
        if choices.candidate.providers:
            providers = providers or [Provider("cpu")]
    if choices.candidate.backend != "onnxruntime":
        backend = backend or "onnxruntime"
    return replace(
        choices,
        reference_backend=backend,
        reference_providers=providers,
        reference_optimization=optimization,
        is_one_model=False,
    )


def _options_that_show_it(paths: ReproPaths, choices: RunChoices, options: BlameOptions) -> BlameOptions:
    """The user's criterion if the saved files fail it, and else an L2 tolerance below their error.

    A segment's own error may be far smaller than its effect, and its result is seldom logits.
    """
    plain = BlameOptions(InputSource(files=[paths.inputs]), verdict_only=True)
    for attempt in _criteria(plain, options):
        result = _try(paths, choices, attempt)
        if result is not None and not result.match:
            return attempt
    result = _try(paths, choices, plain)
    if result is None or not result.match:
        return plain
    below = 10.0 ** math.floor(math.log10(result.error / 2)) if result.error else 0
    return replace(plain, tolerance=Tolerance(below))


def _criteria(plain: BlameOptions, options: BlameOptions) -> Iterator[BlameOptions]:
    """The user's criterion, with and without the mask, which the segment may not read."""
    if options.metric in METRICS.values():
        same = replace(plain, metric=options.metric, tolerance=options.tolerance)
        if options.mask:
            yield replace(same, mask=options.mask)
        yield same


def _try(paths: ReproPaths, choices: RunChoices, options: BlameOptions) -> Blame | None:
    try:
        sides = make_sides(read_model(paths.reference), read_model(paths.candidate), choices)
        return find_blame(*sides, options, FormatSupport())
    except OpscopeError:
        return None
