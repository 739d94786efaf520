"""Types for a cut's inputs and outputs: from the user, the file, inference or a run, in that order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from opscope.analysis.cuts import Cut, enclosing_nodes
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Model, Node, Types, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown, is_generated_symbol

Probe = Callable[[list[Value]], Mapping[Value, ValueType]]
"""Runs the model and returns these values' types, with only those sizes that hold for every run."""


@dataclass(slots=True)
class Boundary:
    """The types of a cut's inputs and outputs, and where each came from."""

    types: dict[Value, ValueType]
    origins: dict[Value, str]
    """`given`, `file`, `inference` or `run`; `unknown` where the type is incomplete."""
    inputs_changed: bool
    """Whether the user gave an input another type, so that the file's types no longer hold downstream."""
    warnings: list[str] = field(default_factory=list)


def is_complete(value_type: ValueType) -> bool:
    """Whether onnx's checker accepts the type for a model's input or output."""
    if value_type.is_tensor:
        return value_type.dtype is not None and value_type.shape is not None
    return all(part.name is not None and (part.is_tensor or is_complete(part)) for part in value_type.parts)


def find_boundary(model: Model, cut: Cut, user_types: Mapping[Value, ValueType], probe: Probe) -> Boundary:
    """Find the types of a cut's inputs and outputs. Inference and `probe` are used only where needed.

    In `user_types`, a dtype or a shape of None leaves that part to be found.

    Raises:
        OpscopeError: The element type of an input cannot be found.
    """
    return _BoundaryFinder(model, cut, user_types).find(probe)


class _BoundaryFinder:
    """Starts from the types that the user and the file state, and fills in what they leave open."""

    def __init__(self, model: Model, cut: Cut, user_types: Mapping[Value, ValueType]) -> None:
        self._model = model
        self._cut = cut
        self._user_types = user_types
        self._values = list(dict.fromkeys([*cut.inputs, *cut.outputs]))
        self._types = {value: self._with_user_type(value, _declared_type(value)) for value in self._values}
        self._origins = {value: "given" if value in user_types else "file" for value in self._values}
        self._inputs_changed = any(
            value in user_types and self._types[value] != _declared_type(value) for value in cut.inputs
        )
        self._warnings: list[str] = []

    def find(self, probe: Probe) -> Boundary:
        """Try each source of types in turn."""
        self._fill_from_inference()
        if self._inputs_changed:
            self._infer_outputs_from_new_inputs()
        run_failure = ""
        if incomplete := self._incomplete_values():
            try:
                self._fill(probe(incomplete), origin="run")
            except OpscopeError as error:
                run_failure = f", and running the model to find out failed: {error}"
        self._report_unknown_types(run_failure)
        return Boundary(self._types, self._origins, self._inputs_changed, self._warnings)

    def _fill_from_inference(self) -> None:
        # What a nested graph declares is often loose, as nothing checks it there.
        nested = [value for value in self._values if value.graph.owner is not None and not value.is_stored]
        doubtful = self._doubtful_values()
        wanted = list(dict.fromkeys([*self._incomplete_values(), *nested, *doubtful, *self._user_types]))
        if not wanted:
            return
        # Symbols such as `unk__12` are not worth an inference by themselves, but gain from this one.
        with_invented_dims = [
            value
            for value in self._values
            if value not in self._user_types and any(map(is_generated_symbol, self._types[value].shape or ()))
        ]
        inferred = _infer_upstream(self._model, [*wanted, *with_invented_dims], fixed={})

        for value in with_invented_dims:
            improved = fill_unknown(inferred.of(value), self._types[value])
            if improved != self._types[value]:
                self._types[value] = improved
                self._origins[value] = "inference"
        if inferred.stale:  # then the file's other declarations are left out as well
            self._inputs_changed = True
            for value in doubtful:
                self._types[value] = fill_unknown(inferred.of(value), _dtype_and_rank(value.type))
                self._origins[value] = "inference"
        for value in nested:
            if is_complete(inferred.of(value)):
                self._types[value] = self._with_user_type(value, inferred.of(value))
        self._fill(
            {value: inferred.of(value) for value in wanted if value in self._types}, origin="inference"
        )
        self._warn_of_changed_dtypes(inferred)

    def _doubtful_values(self) -> list[Value]:
        """Those whose declared sizes may date from before the model's inputs got open ones.

        They have a fixed size first, where a batch would be. Inference is too slow to check all others too.
        """
        shapes = [value.type.shape or () for value in self._model.graph.inputs]
        if all(isinstance(dim, int) for shape in shapes for dim in shape):
            return []
        doubtful = []
        for value in self._values:
            shape = value.type.shape or ()
            is_inner = value.producer is not None and not value.is_stored and value not in self._user_types
            has_batch = any(given and not isinstance(given[0], int) for given in shapes)
            is_fixed = [isinstance(dim, int) for dim in shape]
            if is_inner and shape and (all(is_fixed) or (has_batch and is_fixed[0])):
                doubtful.append(value)
        return doubtful

    def _warn_of_changed_dtypes(self, inferred: Types) -> None:
        """Warn where the user states another element type than the model computes."""
        for value, user_type in self._user_types.items():
            model_dtype = inferred.of(value).dtype
            if not user_type.dtype or not model_dtype or model_dtype == user_type.dtype:
                continue
            if self._inputs_changed and value in self._cut.outputs:  # it may follow from the new inputs
                continue
            self._warnings.append(
                f"'{value.name}' is {model_dtype} in the model, and no Cast is added, "
                f"so as {user_type.dtype} it may not load"
            )

    def _infer_outputs_from_new_inputs(self) -> None:
        """Replace the outputs' types with those that follow from the types that the user gave the inputs."""
        cut = self._cut
        outputs = [
            value for value in cut.outputs if value not in self._user_types and value not in cut.inputs
        ]
        input_types = {value: self._types[value] for value in cut.inputs}
        inferred = _infer_upstream(self._model, outputs, fixed=input_types)

        kept_nodes = set(cut.nodes)
        for node, problem in inferred.conflicts:
            # A result that differs from the file's declaration is to be expected here.
            if node in kept_nodes and "is declared" not in problem:
                self._warnings.append(f"with the given types, {node.op} '{node.label}' fails: {problem}")
                break

        for value in outputs:
            # The rank still holds where inference cannot follow the new sizes.
            self._types[value] = fill_unknown(inferred.of(value), _dtype_and_rank(self._types[value]))
            self._origins[value] = "inference"

    def _report_unknown_types(self, run_failure: str) -> None:
        """Raise for inputs that have no element type, and warn of any other incomplete type."""
        untyped_names = [value.name for value in self._cut.inputs if self._types[value].name is None]
        if untyped_names:
            raise OpscopeError(
                f"the type of {quote_names(untyped_names)} is not known"
                f"{run_failure}. "
                f"State it: `inputs='{untyped_names[0]}:[SIZES]:DTYPE'`"
            )
        if incomplete := self._incomplete_values():
            self._origins |= dict.fromkeys(incomplete, "unknown")
            self._warnings.append(
                f"the full type of {quote_names(value.name for value in incomplete)} is not known"
                f"{run_failure}. "
                "onnx's checker will object; NAME:SHAPE:DTYPE states a type"
            )

    def _fill(self, new_types: Mapping[Value, ValueType], origin: str) -> None:
        """Take from `new_types` what is still unknown, and note the origin of each type that gains by it."""
        for value, new_type in new_types.items():
            improved = self._with_user_type(value, fill_unknown(self._types[value], new_type))
            if improved != self._types[value] and value not in self._user_types:
                self._origins[value] = origin
            self._types[value] = improved

    def _incomplete_values(self) -> list[Value]:
        return [value for value in self._values if not is_complete(self._types[value])]

    def _with_user_type(self, value: Value, value_type: ValueType) -> ValueType:
        """The type, with its dtype and shape overridden as far as the user has stated them for the value."""
        user_type = self._user_types.get(value, UNKNOWN)
        if user_type == UNKNOWN:
            return value_type
        dtype = user_type.dtype or value_type.dtype
        if user_type.shape is None:
            return ValueType(dtype, value_type.shape)
        return ValueType(dtype, user_type.shape)


def _declared_type(value: Value) -> ValueType:
    """The type that the file gives a value. That of its stored content comes first."""
    literal = value.graph.dialect.literal(value)
    if literal:
        return literal.type
    return value.type


def _dtype_and_rank(value_type: ValueType) -> ValueType:
    """A tensor type with the same dtype and rank, and unknown sizes."""
    if value_type.shape is None:
        return ValueType(value_type.dtype)
    return ValueType(value_type.dtype, (None,) * len(value_type.shape))


def _infer_upstream(model: Model, wanted: list[Value], fixed: Mapping[Value, ValueType]) -> Types:
    """Infer types for only those nodes of the main graph that lead from `fixed` to the wanted values."""
    nodes: set[Node] = set()
    pending = list(wanted)
    while pending:
        value = pending.pop()
        if value.graph.owner is not None:
            node = enclosing_nodes(value.graph)[-1]
        elif value in fixed or value.producer is None:
            continue
        else:
            node = value.producer
        if node not in nodes:
            nodes.add(node)
            pending += node.reads()
    return model.dialect.infer_types(model, fixed, nodes)
