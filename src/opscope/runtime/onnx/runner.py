"""Computing any values of an ONNX model from any others, nested graphs included."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from opscope.analysis.cuts import Cut, cut_between, enclosing_graphs, needed_in_graph, split_by_nesting
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError, quote_names
from opscope.formats.onnx.dialect import require_onnx
from opscope.formats.onnx.operators.control_flow import Iteration, iteration_of
from opscope.formats.onnx.operators.operands import ints_attribute, operand
from opscope.graph.calls import require_bounded_calls
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.runtime.data import Data, KnownValues, known_or_stored, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.onnx.backend import Executable, backend_for
from opscope.runtime.onnx.shares import check_first_provider, describe_shares
from opscope.runtime.options import BackendOptions
from opscope.runtime.pieces import ends_by_weights, run_pieces, split_cut
from opscope.runtime.runner import Runner
from opscope.runtime.tracing import Compute

_MAX_CACHED_PROGRAMS = 8
_MAX_ITERATIONS = 100_000


@dataclass(frozen=True, slots=True)
class Program:
    """A compiled cut, which takes and returns data by `Value`."""

    executable: Executable
    inputs: dict[Value, str]
    """Each input's name in the compiled model."""
    outputs: list[Value]

    def run(self, known: KnownValues, extra_feeds: Mapping[str, Data] | None = None) -> dict[Value, Data]:
        """Compute the outputs. `extra_feeds` is for inputs that an edit of the draft has added."""
        feeds = {name: known[value] for value, name in self.inputs.items()}
        feeds |= extra_feeds or {}
        return dict(zip(self.outputs, self.executable.run(feeds)))


@dataclass(frozen=True, slots=True)
class _Transient:
    """An executable that is compiled for each run, so that it holds no weights between runs."""

    compile: Callable[[], Executable]

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        return self.compile().run(feeds)


class OnnxRunner(Runner):
    """Runs parts of one model with one back end.

    Each request is cut out as a model of its own, so nothing runs that it does not need.
    """

    def __init__(
        self, model: Model, options: BackendOptions, rewrite: Callable[[Draft], None] | None = None
    ) -> None:
        """`rewrite` may change each cut before it is compiled."""
        require_onnx(model)
        require_bounded_calls(model)
        super().__init__(model, options)
        self.failure_advice = "so the back end itself may be at fault"
        if options.backend == "onnxruntime":
            self.failure_advice = "so an optimization may be at fault; try with a lower level"
        self._rewrite = rewrite
        self._backend = backend_for(options)
        self._runtime = self._backend.check(options)
        self._largest_cut = 0
        self._provider_nodes: dict[str, int] = {}
        self._programs: OrderedDict[object, Program] = OrderedDict()

    @property
    def description(self) -> str:
        """What runs the model and, once that has been compiled, each provider's share of it."""
        return describe_shares(self._runtime, self._provider_nodes)

    def provider_nodes(self) -> dict[str, int]:
        """How many nodes each provider has taken of the largest part that has been compiled.

        Raises:
            OpscopeError: The first has taken none. Smaller parts may rightly be left to the others.
        """
        check_first_provider(self._provider_nodes)
        return self._provider_nodes

    def with_options(self, options: BackendOptions) -> OnnxRunner:
        """A runner for the same model with other options."""
        return OnnxRunner(self.model, options, self._rewrite)

    def draft(self, wanted: Sequence[Value], known: KnownValues) -> tuple[Cut, Draft]:
        """The cut that computes the wanted values from the known ones, and its ONNX model."""
        cut = cut_between(known, wanted)
        return cut, self.draft_cut(cut, known)

    def draft_cut(self, cut: Cut, known: KnownValues) -> Draft:
        """The ONNX model for a cut, with input types from `known`.

        A value that is both an input and an output is read as given, and returned as computed.
        """
        if missing := [value.name for value in cut.inputs if value not in known]:
            raise OpscopeError(f"the model reads {quote_names(missing)}, which nothing defines")
        # Runtimes work out the outputs' types, and a file's own claims are often stale.
        types = dict.fromkeys(cut.outputs, UNKNOWN) | {value: value.type for value in cut.weights}
        for value in cut.inputs:
            types[value] = _input_type(self.model, value, known[value], self.options.needs_ranks)
        draft = draft_model(self.model, cut, types)
        for value, output in zip(cut.outputs, draft.proto.graph.output):
            output.name = draft.names.written[value]
        if self._rewrite:
            self._rewrite(draft)
        return draft

    def compile(self, cut: Cut, draft: Draft, options: BackendOptions | None = None) -> Program:
        """Hand a cut's model to the back end, by default with the runner's options."""
        make = partial(self._backend.compile_draft, draft, options or self.options)
        executable = _Transient(make) if self.options.stage_weight_bytes else make()
        if len(cut.nodes) > self._largest_cut:
            self._largest_cut = len(cut.nodes)
            self._provider_nodes = getattr(executable, "provider_nodes", {})
        return Program(executable, {value: draft.names.read[value] for value in cut.inputs}, cut.outputs)

    def compile_cut(self, cut: Cut, examples: KnownValues) -> Compute:
        pieces = self.pieces(cut)
        if len(pieces) == 1:
            return self.compile(cut, self.draft_cut(cut, examples)).run

        def run_piece(at: int, known: KnownValues) -> dict[Value, Data]:
            return self.compile(pieces[at], self.draft_cut(pieces[at], known)).run(known)

        return partial(run_pieces, cut, pieces, run_piece)

    def pieces(self, cut: Cut) -> list[Cut]:
        """The cut itself, unless the model is run in stages and this part has too many weights for one."""
        if not self.options.stage_weight_bytes:
            return [cut]

        def varies(node: Node) -> bool:
            return self._roles.get(node) is not Role.CONSTANT

        return split_cut(
            cut, varies, set(ends_by_weights(cut.nodes, varies, self.options.stage_weight_bytes))
        )

    @cached_property
    def _roles(self) -> dict[Node, Role]:
        return find_roles(self.model.graph)

    def program(
        self,
        wanted: Sequence[Value],
        known: KnownValues,
        keep: bool = True,
        options: BackendOptions | None = None,
    ) -> Program:
        """Cut and compile, or take the program from the cache. `keep` puts a new one into the cache."""
        key = (tuple(wanted), frozenset(known))
        if key in self._programs:
            self._programs.move_to_end(key)
            return self._programs[key]
        program = self.compile(*self.draft(wanted, known), options)
        if keep:
            self._programs[key] = program
            if len(self._programs) > _MAX_CACHED_PROGRAMS:
                self._programs.popitem(last=False)
        return program

    def clear_cache(self) -> None:
        self._programs.clear()

    def evaluate(self, wanted: Sequence[Value], known: KnownValues, keep: bool = True) -> dict[Value, Data]:
        results = known_or_stored(wanted, known)
        computed = to_compute(wanted, known)
        if computed and self.options.stage_weight_bytes:
            results |= self.compile_cut(cut_between(known, computed), known)(known)
        elif computed:
            results |= self.program(computed, known, keep).run(known)
        return results

    def observe(self, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> dict[Value, list[Data]]:
        direct, nested = split_by_nesting(wanted, graph)
        results = self.evaluate(needed_in_graph(wanted, graph), known)
        observed = {value: [results[value]] for value in direct}
        for control_node, inner_values in nested.items():
            observed |= {value: [] for value in inner_values}
            for body, body_inputs in self.body_runs(control_node, results):
                in_body = [value for value in inner_values if body in enclosing_graphs(value.graph)]
                for value, body_results in self.observe(in_body, body_inputs, body).items():
                    observed[value] += body_results
        return observed

    def can_enter(self, node: Node) -> bool:
        """Whether the node is a call, If, Loop or Scan whose body `body_runs` can follow."""
        if node.callee is not None:
            return node.graph.dialect.instance(node) is not None
        return node.graph.dialect.is_branch(node) or iteration_of(node) is not None

    def taken_branch(self, node: Node, known: KnownValues) -> Graph | None:
        """The graph that an If runs. None if the file lacks it."""
        taken = "then_branch" if self._read(operand(node, 0), known).any() else "else_branch"
        return next((branch for branch in node.subgraphs if branch.name == taken), None)

    def body_runs(self, node: Node, known: KnownValues) -> Iterator[tuple[Graph, KnownValues]]:
        """Yield the graph, and the values that it can read, for each time that a node runs a body.

        No runtime shows the inside of a body, so its iterations are driven from here.
        """
        if node.callee is not None and (body := node.graph.dialect.instance(node)) is not None:
            arguments = zip(body.inputs, node.inputs)
            yield body, {formal: self._read(actual, known) for formal, actual in arguments if actual}
            return
        captured = {value: self._read(value, known) for value in node.captures if not value.is_stored}
        if node.graph.dialect.is_branch(node):
            if branch := self.taken_branch(node, known):
                yield branch, captured
            return
        iteration = iteration_of(node)
        if iteration is None:
            raise OpscopeError(f"the inside of {node.op} '{node.label}' cannot be observed")
        for body_inputs in self._iterate(node, iteration, known, captured):
            yield iteration.body, body_inputs

    def _iterate(
        self, node: Node, iteration: Iteration, known: KnownValues, captured: dict[Value, Data]
    ) -> Iterator[KnownValues]:
        """Yield the body's inputs for each iteration of a Loop or Scan."""
        body, is_loop = iteration.body, node.op == "Loop"
        carried = {item.body_input: self._read(item.initial, known) for item in iteration.carried}
        scanned = self._scan_inputs(node, iteration, known)
        limit = min(map(len, scanned.values()), default=None)
        next_values = {item.body_input: item.body_output for item in iteration.carried}
        if is_loop:
            # A Loop's body also takes the iteration's number and the condition, and returns the condition.
            if len(body.inputs) < 2 or not body.outputs:
                raise RunError(f"the body of Loop '{node.label}' lacks the condition")
            trip_count = self._read(operand(node, 0), known)
            limit = None if trip_count is None else int(trip_count.item())
            condition = self._read(operand(node, 1), known)
            carried[body.inputs[1]] = _with_rank_of(
                body.inputs[1], condition is None or bool(condition.item())
            )
            next_values = {body.inputs[1]: body.outputs[0]} | next_values

        for step in count() if limit is None else range(limit):
            if is_loop and not carried[body.inputs[1]].any():
                return
            if step == _MAX_ITERATIONS:
                raise RunError(f"{node.op} '{node.label}' runs more than {step:,} times")
            inputs = captured | carried | {value: np.array(slices[step]) for value, slices in scanned.items()}
            if is_loop:
                inputs[body.inputs[0]] = _with_rank_of(body.inputs[0], np.int64(step))
            yield inputs
            results = self.evaluate(list(next_values.values()), inputs)
            carried = {value: results[following] for value, following in next_values.items()}

    def _scan_inputs(self, node: Node, iteration: Iteration, known: KnownValues) -> dict[Value, Data]:
        """For each input of a Scan's body that is a slice, all the slices in order, along the first axis."""
        directions = ints_attribute(node, "scan_input_directions") + [0] * len(iteration.scan_inputs)
        scanned = {}
        for item, is_reversed in zip(iteration.scan_inputs, directions):
            slices = np.moveaxis(self._read(item.outer, known), item.axis, 0)
            scanned[item.inner] = slices[::-1] if is_reversed else slices
        return scanned

    def _read(self, value: Value | None, known: KnownValues) -> Data:
        """One operand's data, or None if it is omitted."""
        return None if value is None else self.evaluate([value], known)[value]


def to_compute(wanted: Sequence[Value], known: KnownValues) -> list[Value]:
    """Those of the wanted values that are neither known nor stored, each once."""
    return [value for value in dict.fromkeys(wanted) if value not in known and not value.is_stored]


def _input_type(model: Model, value: Value, data: Data, with_rank: bool) -> ValueType:
    """The type to declare for a cut's input. An inner tensor gets no sizes, so that any sample fits."""
    if value.producer is None and value.graph is model.graph and value.type.name is not None:
        return value.type  # the model's own input, which the runtime may optimize for
    if value.type.kind == "optional":
        return value.type
    given = type_of(data)
    shape = (None,) * len(given.shape) if with_rank and given.shape is not None else None
    return fill_unknown(replace(given, shape=shape), replace(value.type, shape=None))


def _with_rank_of(value: Value, scalar: Data) -> Data:
    """A scalar as an array of the value's declared rank, since some models declare `[1]`."""
    return np.full((1,) * len(value.type.shape or ()), scalar)
