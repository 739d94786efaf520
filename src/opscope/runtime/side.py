"""A `Side` is a model together with the way that it is run. Blame compares two of them.

It knows a model only as the neutral graph, so blame's method works with any subclass.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from opscope.analysis.cuts import Cut, cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.graph.dtypes import MAX_FINITE_16_BIT, dtype_of, is_float, numpy_dtype
from opscope.graph.model import Graph, Model, Node, Value
from opscope.runtime.data import Data, KnownValues, known_or_stored
from opscope.runtime.errors import FAILURES, NodeError, RejectedError, RunError
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.sizes import GUESSES, Guess
from opscope.runtime.recording import Recording
from opscope.runtime.stages import StageResults
from opscope.runtime.tracing import StageLimits, Tracer

_FIRST_STAGE_NODES = 24
_MAX_STAGE_NODES = 256


class Offset(NamedTuple):
    """A change to a tensor while the model runs."""

    amount: Data
    """What is added to each element. For a boolean tensor, which elements flip."""
    replaces: Data
    """Where the amount is the element's new value, as adding cannot undo an infinity or a huge negative."""

    def apply(self, array: Data) -> Data:
        """Return the array with this change made."""
        with np.errstate(all="ignore"):
            moved = array ^ self.amount if array.dtype == bool else array + self.amount
            return np.where(self.replaces, self.amount, moved).astype(array.dtype)


class CompiledCut(Protocol):
    """A cut of a model that is ready to run."""

    def __call__(self, known: KnownValues, offsets: Mapping[Value, Offset] = ..., /) -> dict[Value, Data]:
        """Compute the cut's outputs from its inputs in `known`, with `offsets` applied on the way."""


class Quantization(NamedTuple):
    """How a tensor of integer codes stands for real numbers."""

    scale: float
    zero_point: float

    def decode(self, codes: Data) -> Data:
        """The real numbers that the codes stand for."""
        return (codes.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)

    def encode(self, numbers: Data, dtype: str) -> Data:
        """The nearest codes that an integer type has, still as floats."""
        limits = np.iinfo(dtype)
        return (np.rint(numbers / np.float32(self.scale)) + self.zero_point).clip(limits.min, limits.max)


class Side(ABC):
    """A model that can be run whole, traced, and stepped through in parts.

    A subclass implements `run` and `step`. The other methods have defaults.
    """

    def __init__(self, model: Model, runtime: str) -> None:
        self.model = model
        self.runtime = runtime
        """What runs the model, in words for an error message."""
        self.roles = find_roles(model.graph)

    @property
    def description(self) -> str:
        """How the model is run, in words for a report."""
        return self.runtime

    def provider_nodes(self) -> dict[str, int]:
        """After a run, how many nodes each execution provider has taken. Empty if there is no choice of them.

        Raises:
            OpscopeError: The one that the user has asked for has taken none.
        """
        return {}

    @abstractmethod
    def run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data]:
        """Compute the outputs as the user runs the model, with all its optimizations.

        Raises:
            RejectedError: The runtime does not accept the model.
            NodeError: The run fails.
        """

    @abstractmethod
    def step(
        self, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None = None
    ) -> CompiledCut:
        """Prepare to compute a part of the model from given values, with nothing fused.

        Args:
            cut: The part. A value that is both its input and its output is read as given, and returned
                as computed.
            examples: For each of its inputs, data of the right element type and rank. Sizes may differ.
            adjustable: The tensors inside it that may get an `Offset`, with their element types.

        Raises:
            RejectedError: The runtime cannot run this part by itself. Running it may raise `RunError`.
        """

    def trace(
        self,
        outputs: Sequence[Value],
        samples: Sequence[MutableMapping[Value, Data]],
        stage_bytes: int,
        keep_all: bool = False,
    ) -> Iterator[StageResults]:
        """Yield every tensor between what the samples hold and the outputs, a stage at a time.

        The tensors are also added to the samples: for good with `keep_all`, else while they are needed.
        One stage's results should take at most about `stage_bytes`.
        """
        last_nodes = {value.producer for value in outputs}
        needed = cut_between(samples[0], outputs).nodes
        nodes = [node for node in needed if self.varies(node) or node in last_nodes]
        tracer = Tracer(nodes, outputs, self.step, self.explain_failure)
        return tracer.run(samples, StageLimits(_FIRST_STAGE_NODES, _MAX_STAGE_NODES, stage_bytes), keep_all)

    def evaluate(self, wanted: Sequence[Value], known: KnownValues) -> dict[Value, Data]:
        """Get values in one step. Those that are known or stored are not computed."""
        results = known_or_stored(wanted, known)
        if missing := [value for value in wanted if value not in results]:
            results |= self.step(cut_between(known, missing), known)(known)
        return results

    def try_run(self, outputs: Sequence[Value], inputs: KnownValues) -> list[Data] | None:
        """Like `run`, but a failure gives None, and no time is spent on explaining it."""
        try:
            return self.run(outputs, inputs)
        except FAILURES:
            return None

    def precompile(self, outputs: Sequence[Value]) -> None:
        """Do ahead what the first `run` would. This may be called in another thread, and raises nothing."""
        return

    def tag_sample(self, inputs: dict[Value, Data], number: int) -> None:
        """Add to the inputs of the user's sample with this number whatever the side needs to recognize it."""
        return

    def notes(self) -> list[str]:
        """What a report should say of the model or of its runs so far."""
        return []

    def as_written(self) -> Side | None:
        """The same model, run with none of the runtime's rewrites. None if `run` makes none anyway."""
        return None

    def find_guess(self, outputs: Sequence[Value], options: GenerationOptions) -> Guess:
        """A guess at the open sizes, for generated inputs with which the outputs can be computed."""
        return GUESSES[0]

    def taken_branch(self, node: Node, known: KnownValues) -> Graph | None:
        """The graph that a branch runs. `known` has its inputs, and need not have what it captures."""
        return None

    def can_enter(self, node: Node) -> bool:
        """Whether the node is a branch, loop or call whose body `body_runs` can follow."""
        return False

    def body_runs(self, node: Node, known: KnownValues) -> Iterator[tuple[Graph, KnownValues]]:
        """Yield the graph, and the values that it can read, for each time that the node runs a body."""
        return iter(())

    def explain_failure(self, node: Node, known: KnownValues, error: RunError) -> NodeError:
        """Make the error for a node that fails when it is run by itself."""
        return NodeError(f"the run failed at {node.op} '{node.label}': {error}", node)

    def prepare_retry(self) -> None:
        """Become more lenient after a failure, if the runtime has a way. Blame then searches again once."""
        return

    def release_memory(self) -> None:
        """Free what `run` and `evaluate` have compiled and kept."""
        return

    def offset_type(self, dtype: str) -> str | None:
        """The type in which an `Offset` is added to a tensor of this type. None if it cannot have one."""
        return dtype if dtype in ("bool", "float32", "float64", "int32", "int64") else None

    def quantization(self, value: Value) -> Quantization | None:
        """The fixed scale and zero point of an integer tensor that stands for real numbers."""
        return None

    def is_calibrated(self) -> bool:
        """Whether activations have fixed ranges. They need not fit negative inputs, if real data has none."""
        values = (value for node in self.model.graph.nodes if self.varies(node) for value in node.writes())
        return any(map(self.quantization, values))

    def narrow_type(self, value: Value, computed_as: str | None) -> str | None:
        """The 16-bit float type that the tensor's values are rounded to, if there is one."""
        return computed_as if computed_as in MAX_FINITE_16_BIT else None

    def varies(self, node: Node) -> bool:
        """Whether the node's results depend on the model's inputs."""
        return node.category != "constant" and self.roles.get(node) is not Role.CONSTANT

    def cast_input(self, value: Value, data: Data, dtype: str | None = None) -> Data:
        """Convert numbers from elsewhere to what this side's tensor would hold, but without overflow."""
        if not isinstance(data, np.ndarray) or data.dtype.kind in "OSU":
            return data
        dtype = dtype or dtype_of(data)
        if is_float(dtype) and (narrow := self.narrow_type(value, dtype)):
            wide = data.astype(np.float32, copy=False)
            clipped = np.where(
                np.isinf(wide), wide, wide.clip(-MAX_FINITE_16_BIT[narrow], MAX_FINITE_16_BIT[narrow])
            )
            data = clipped.astype(numpy_dtype(narrow))
        with np.errstate(all="ignore"):
            return data.astype(numpy_dtype(dtype), copy=False)


class OpaqueSide(Side):
    """A side whose graph has only inputs and outputs. What happens in between is known from a recording."""

    mismatch: str | None = None
    """Set by a run that shows a difference between the two sides which no compared output does."""

    @abstractmethod
    def record(self, outputs: Sequence[Value], inputs: KnownValues) -> Recording:
        """Run once, and keep every tensor that can be shown."""

    def step(
        self, cut: Cut, examples: KnownValues, adjustable: Mapping[Value, str] | None = None
    ) -> CompiledCut:
        raise RejectedError("only the whole of it can be run")
