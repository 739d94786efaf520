"""Computing any values of a model from any others, nested graphs included."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from opscope.analysis.cuts import (
    Cut,
    cut_between,
    enclosing,
    needed_in_graph,
    split_by_nesting,
)
from opscope.base.errors import OpscopeError, quoted
from opscope.formats.onnx.dialect import onnx_storage
from opscope.formats.onnx.operators.control_flow import iteration_of
from opscope.formats.onnx.operators.operands import ints_attribute, operand
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.onnx.backend import BackendOptions, Executable, backend_for

_PROGRAMS_KEPT = 8
_MOST_ITERATIONS = 100_000


@dataclass(frozen=True, slots=True)
class Program:
    executable: Executable
    inputs: dict[Value, str]
    outputs: list[Value]

    def run(self, known: KnownValues, more: Mapping[str, Data] | None = None) -> dict[Value, Data]:
        """`more` feeds inputs that an edit of the draft has added."""
        feeds = {name: known[value] for value, name in self.inputs.items()}
        return dict(zip(self.outputs, self.executable.run({**feeds, **(more or {})})))


class Runner:
    """Each request is cut out as a model of its own, so nothing runs that it does not need."""

    def __init__(
        self, model: Model, settings: BackendOptions, rewrite: Callable[[Draft], None] | None = None
    ) -> None:
        """`rewrite` may change each cut before it is compiled."""
        onnx_storage(model)
        self._rewrite = rewrite
        self.model = model
        self.settings = settings
        self._backend = backend_for(settings)
        self.description = self._backend.check(settings)
        self._programs: OrderedDict[object, Program] = OrderedDict()

    def with_settings(self, settings: BackendOptions) -> Runner:
        return Runner(self.model, settings, self._rewrite)

    def draft(self, wanted: Sequence[Value], known: KnownValues) -> tuple[Cut, Draft]:
        cut = cut_between(known, wanted)
        return cut, self.draft_cut(cut, known)

    def draft_cut(self, cut: Cut, known: KnownValues) -> Draft:
        """A value that is both an input and an output is read as given, and returned as computed."""
        if missing := [value.name for value in cut.inputs if value not in known]:
            raise OpscopeError(f"the model reads {quoted(missing)}, which nothing defines")
        # Runtimes work out the outputs' types, and a file's own claims are often stale.
        types = dict.fromkeys(cut.outputs, UNKNOWN) | {value: value.type for value in cut.weights}
        types |= {value: _input_type(self.model, value, known[value]) for value in cut.inputs}
        draft = draft_model(self.model, cut, types)
        for value, output in zip(cut.outputs, draft.proto.graph.output):
            output.name = draft.names.written[value]
        if self._rewrite:
            self._rewrite(draft)
        return draft

    def compile(self, cut: Cut, draft: Draft) -> Program:
        executable = self._backend.compile_draft(draft, self.settings)
        return Program(executable, {value: draft.names.read[value] for value in cut.inputs}, cut.outputs)

    def program(self, wanted: Sequence[Value], known: KnownValues, keep: bool = True) -> Program:
        key = (tuple(wanted), frozenset(known))
        if key in self._programs:
            self._programs.move_to_end(key)
            return self._programs[key]
        program = self.compile(*self.draft(wanted, known))
        if keep:
            self._programs[key] = program
            if len(self._programs) > _PROGRAMS_KEPT:
                self._programs.popitem(last=False)
        return program

    def forget(self) -> None:
        """Frees the compiled programs, and with them the weights that they hold."""
        self._programs.clear()

    def evaluate(self, wanted: Sequence[Value], known: KnownValues, keep: bool = True) -> dict[Value, Data]:
        """Values of the graph that `known` holds the inputs of. `keep` caches the compiled program."""
        results = {}
        for value in wanted:
            if value in known:
                results[value] = known[value]
            elif (literal := value.graph.dialect.literal(value)) is not None:
                results[value] = literal.numpy()
        if computed := to_compute(wanted, known):
            results |= self.program(computed, known, keep).run(known)
        return results

    def observe(self, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> dict[Value, list[Data]]:
        """Each value's results, one for each time that its own graph ran: in a branch not taken, none."""
        direct, nested = split_by_nesting(wanted, graph)
        results = self.evaluate(needed_in_graph(wanted, graph), known)
        observed = {value: [results[value]] for value in direct}
        for holder, inside in nested.items():
            observed |= {value: [] for value in inside}
            for body, bound in self.entries(holder, results):
                here = [value for value in inside if body in enclosing(value.graph)]
                for value, found in self.observe(here, bound, body).items():
                    observed[value] += found
        return observed

    def can_enter(self, node: Node) -> bool:
        if node.callee is not None:
            return node.graph.dialect.instance(node) is not None
        return node.graph.dialect.is_branch(node) or iteration_of(node) is not None

    def entries(self, holder: Node, known: KnownValues) -> Iterator[tuple[Graph, KnownValues]]:
        """Each time that a control node or a call enters a graph, with what that graph can read.

        No runtime shows the inside of a body, so its iterations are driven from here.
        """

        def read(value: Value | None) -> Data:
            return None if value is None else self.evaluate([value], known)[value]

        if holder.callee is not None and (instance := holder.graph.dialect.instance(holder)) is not None:
            yield (
                instance,
                {formal: read(actual) for formal, actual in zip(instance.inputs, holder.inputs) if actual},
            )
            return
        captured = {value: read(value) for value in holder.captures if not value.is_stored}
        if holder.graph.dialect.is_branch(holder):
            taken = "then_branch" if read(operand(holder, 0)).any() else "else_branch"
            yield from ((branch, captured) for branch in holder.subgraphs if branch.name == taken)
            return
        iteration = iteration_of(holder)
        if iteration is None:
            raise OpscopeError(f"the inside of {holder.op} '{holder.label}' cannot be observed")
        body = iteration.body
        carried = {item.before: read(item.initial) for item in iteration.carried}
        backwards = ints_attribute(holder, "scan_input_directions") + [0] * len(iteration.read)
        scanned = {
            item.piece: np.moveaxis(read(item.whole), item.axis, 0)[:: -1 if reverse else 1]
            for item, reverse in zip(iteration.read, backwards)
        }
        limit = min(map(len, scanned.values()), default=None)
        condition = []
        if holder.op == "Loop":
            limit = None if (trips := read(operand(holder, 0))) is None else int(trips.item())
            start = read(operand(holder, 1))
            carried[body.inputs[1]] = _shaped_like(body.inputs[1], start is None or bool(start.item()))
            condition = body.outputs[:1]
        for step in count() if limit is None else range(limit):
            if condition and not carried[body.inputs[1]].any():
                return
            if step == _MOST_ITERATIONS:
                raise RunError(f"{holder.op} '{holder.label}' runs more than {step:,} times")
            bound = captured | carried | {piece: np.array(whole[step]) for piece, whole in scanned.items()}
            if condition:
                bound[body.inputs[0]] = _shaped_like(body.inputs[0], np.int64(step))
            yield body, bound
            results = self.evaluate([*condition, *(item.after for item in iteration.carried)], bound)
            carried = {item.before: results[item.after] for item in iteration.carried}
            carried |= dict(zip(body.inputs[1:], (results[value] for value in condition)))


def to_compute(wanted: Sequence[Value], known: KnownValues) -> list[Value]:
    return [value for value in dict.fromkeys(wanted) if value not in known and not value.is_stored]


def _input_type(model: Model, value: Value, held: Data) -> ValueType:
    if value.producer is None and value.graph is model.graph and value.type.name is not None:
        return value.type  # the model's own input, which the runtime may optimize for
    seen = replace(type_of(held), shape=None)
    return (
        value.type if value.type.kind == "optional" else fill_unknown(seen, replace(value.type, shape=None))
    )


def _shaped_like(value: Value, scalar: Data) -> Data:
    return np.full((1,) * len(value.type.shape or ()), scalar)
