"""From blame's arguments to two sides and their inputs, where one is not an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.base.scripts import SCRIPT_PATTERN
from opscope.graph.model import Model
from opscope.graph.types import UNKNOWN
from opscope.runtime.data import Data
from opscope.runtime.dumps.reading import is_dump, read_dump
from opscope.runtime.errors import NodeError
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.inputs.sizes import Guess
from opscope.runtime.metrics import is_float_array
from opscope.runtime.native.side import NativeSide
from opscope.runtime.opaque import opaque_model
from opscope.runtime.side import Side
from opscope.runtime.torch.script import load_from_script
from opscope.tools.blame.result import Paired
from opscope.tools.blame.subjects.converted import ConvertedSubject
from opscope.tools.blame.subjects.dumps import DumpSubject

if TYPE_CHECKING:
    from opscope.runtime.torch.calls import Call


@dataclass(slots=True)
class Subjects:
    """The two sides, and what making them has found out."""

    sides: list[Side]
    """The reference and the candidate."""
    source: InputSource
    pairs: list[Paired] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def is_module(argument: object) -> bool:
    """Whether an argument of blame is a callable, or names a function in a script."""
    if isinstance(argument, str | os.PathLike):
        return bool(SCRIPT_PATTERN.fullmatch(os.fspath(argument)))
    return callable(argument) and not hasattr(argument, "get_global_vars")


def make_subjects(
    arguments: list[Any], model_sides: Mapping[int, Side], inputs: Any, source: InputSource, memory_bytes: int
) -> Subjects:
    """Make the sides of the reference and the candidate, which are the `arguments`.

    `model_sides` has those that are models, by their position. `inputs` are the user's for a module.
    """
    if all(map(is_dump, arguments)):
        raise OpscopeError("both are saved tensors. One must be a model, which tells what they are")
    sides = dict(model_sides)
    subjects = Subjects([], source)
    has_dump = any(map(is_dump, arguments))
    modules = {at: _load_module(argument) for at, argument in enumerate(arguments) if is_module(argument)}
    if modules:
        _add_modules(subjects, sides, modules, next(iter(model_sides.values()), None), inputs, has_dump)
    natives = [(at, side) for at, side in sorted(model_sides.items()) if isinstance(side, NativeSide)]
    if natives and not has_dump:  # of two, the reference keeps its own inputs and outputs, and is stepped
        at, native = natives[-1]
        converted = ConvertedSubject(native, sides[1 - at], subjects.source)
        sides[at], subjects.source = converted.side, converted.source
        subjects.pairs += _in_order(converted.pairs, 1 - at)
    for at, argument in enumerate(arguments):
        if is_dump(argument):
            path = os.fspath(argument) if isinstance(argument, str | os.PathLike) else None
            dump = DumpSubject(
                read_dump(argument),
                path or "the mapping",
                sides[1 - at],
                subjects.source,
                [path] if path else [],
                memory_bytes,
            )
            sides[at] = dump.side
            subjects.source = InputSource(dump.samples)
            subjects.pairs += _in_order(dump.pairs, at)
            subjects.warnings += dump.warnings
    subjects.sides = [sides[0], sides[1]]
    return subjects


@dataclass(frozen=True, slots=True)
class _Module:
    function: Callable[..., Any]
    name: str
    example: Any = None
    files: tuple[str, ...] = ()


def _load_module(argument: Any) -> _Module:
    if callable(argument):
        return _Module(argument, str(getattr(argument, "__name__", type(argument).__name__)))
    path = os.fspath(argument)
    function, example = load_from_script(path)
    return _Module(function, path, example, (path.rpartition(":")[0],))


def _add_modules(
    subjects: Subjects,
    sides: dict[int, Side],
    modules: dict[int, _Module],
    model_side: Side | None,
    inputs: Any,
    has_dump: bool,
) -> None:
    try:
        from opscope.runtime.torch.calls import as_call, as_calls
        from opscope.tools.blame.subjects.modules import ModuleSubject
    except ModuleNotFoundError:
        raise OpscopeError("comparing a module or function needs PyTorch: pip install torch") from None
    source = subjects.source
    main = modules[min(modules)]
    names = [value.name for value in model_side.model.graph.inputs] if model_side else []
    # A converter changes layouts too, so there it is the model that is adapted to the module.
    partner = None if isinstance(model_side, NativeSide) else model_side
    example = next((module.example for module in modules.values() if module.example is not None), None)
    has_inputs = inputs is not None and not (isinstance(inputs, tuple | list) and not inputs)
    if has_inputs and source.files:
        raise OpscopeError("for a module, give either `inputs=` or `load_inputs=`")
    if has_inputs:
        calls = as_calls(main.function, inputs, names)
    elif example is not None:
        calls = as_calls(main.function, example, names)
    else:
        named = _first_sample(source, model_side, main)
        calls = iter([as_call(main.function, named, names)])
    first = next(calls, None)
    if first is None:
        raise OpscopeError("`inputs=` holds no sample")

    for at, module in modules.items():
        own_calls: Iterator[Call] = chain([first], calls) if module is main else iter([first])
        name = module.name
        if module is not main and name == main.name:
            name = f"{name} (candidate)"
        subject = ModuleSubject(module.function, name, own_calls, partner, module.files, module is not main)
        sides[at] = subject.side
        subjects.pairs += _in_order(subject.pairs, at)
        if module is main and (has_inputs or (example is not None and not source.files)):
            samples = subject.samples()
            if has_inputs or has_dump:
                subjects.source = InputSource(samples)
            else:  # an export is right on its example whatever it has frozen, so other inputs are tried too
                subjects.source = replace(
                    source, samples=_with_opposite_signs(samples), also_generate=model_side is not None
                )


def _first_sample(source: InputSource, model_side: Side | None, module: _Module) -> Mapping[str, Data]:
    """A sample by name from the user's files, or else one that is generated for the other model."""
    if source.files:
        model: Model = model_side.model if model_side else opaque_model(module.name, {}, {})
        for sample in islice(source.load(model), 1):
            types = {value.name: value.type for value in model.graph.inputs}
            return {
                name: conform(data, types.get(name, UNKNOWN), name, lambda _: None)
                for name, data in sample.items()
            }
    if model_side is None:
        raise OpscopeError(
            f"{module.name} needs inputs, as no model says what it takes. "
            "Give `load_inputs=` or, in Python, `inputs=`"
        )
    graph = model_side.model.graph
    try:
        guess = model_side.find_guess(graph.outputs, source.generation)
    except NodeError:  # if the module takes these inputs, that is the mismatch
        guess = Guess()
    generated = generate_inputs(model_side.model, graph.inputs, source.generation, guess)
    return {value.name: data for value, data in generated.values.items()}


def _with_opposite_signs(samples: Iterator[dict[str, Data]]) -> Iterator[dict[str, Data]]:
    """The samples, and then the first with the other sign in each float tensor that has both signs."""
    first = next(samples)
    yield first
    yield from samples
    signed = {
        name: -data
        for name, data in first.items()
        if is_float_array(data) and np.any(data < 0) and np.any(data > 0)
    }
    if signed:
        yield first | signed


def _in_order(pairs: list[Paired], at: int) -> list[Paired]:
    """Pairs that have this side first, turned round if it is the candidate."""
    return (
        [replace(pair, reference=pair.candidate, candidate=pair.reference) for pair in pairs] if at else pairs
    )
