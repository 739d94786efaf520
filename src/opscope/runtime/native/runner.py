"""Running a model in the runtime of its own format."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from opscope.analysis.cuts import Cut, cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Graph, Model, Node, Value
from opscope.runtime.data import Data, KnownValues, known_or_stored
from opscope.runtime.errors import RejectedError, RunError
from opscope.runtime.native.requests import Request
from opscope.runtime.options import BackendOptions
from opscope.runtime.runner import Runner
from opscope.runtime.side import Quantization
from opscope.runtime.tracing import Compute
from opscope.runtime.worker import Worker


class Runtime(NamedTuple):
    """What a runtime is called, and where it comes from."""

    title: str
    package: str
    extra: str
    child_module: str


class TimedKernel(NamedTuple):
    """A kernel's time in one run of the model."""

    name: str
    op: str
    ms: float
    nodes: list[Node]


class NativeRunner(Runner):
    """The parent's half. A subclass says how its child is set up, and what the child's facts mean."""

    runtime: Runtime
    plain_options = BackendOptions()
    """The way to run a model that other ways are compared with."""
    moves_channels = False
    """Whether converters to its format change layouts unasked."""
    kernel_warning = ""
    """What the user should know about `time_kernels`."""

    def __init__(self, model: Model, options: BackendOptions) -> None:
        super().__init__(model, options)
        title, package, extra, child_module = self.runtime
        if (
            replace(options, providers=(), threads=None, custom_ops=()) != BackendOptions()
            or options.custom_ops
        ):
            raise OpscopeError(
                f"{title} runs this model, and takes only `providers=` and `threads=`. The rest is for ONNX"
            )
        if len(options.providers) > 1:
            raise OpscopeError(f"{title} takes one of `providers=`, not {len(options.providers)}")
        try:
            self.version = metadata.version(package)
        except metadata.PackageNotFoundError:
            raise OpscopeError(f'running this model needs {title}: pip install "opscope[{extra}]"') from None
        self.keeps_state = False
        """Whether a model with state goes on from its last run. If not, each run is as the first."""
        self.facts: Any = None
        """What the child has said of the whole model, once that is compiled."""
        self._roles = find_roles(model.graph)
        self._setup = self.setup()
        self._worker = Worker(child_module, title)
        self._compiled: set[Request] = set()

    @abstractmethod
    def setup(self) -> Any:
        """Check the options, and return what the child needs to open the model."""

    @abstractmethod
    def time_kernels(self, sample: KnownValues, runs: int) -> list[TimedKernel]:
        """Each kernel's median time."""

    def quantization(self, value: Value) -> Quantization | None:
        """The one scale and zero point of an integer tensor that stands for real numbers."""
        return None

    def real_constant(self, value: Value) -> Data:
        """A weight, or what is computed from weights alone, as real numbers."""
        return self.evaluate([value], {})[value]

    def is_calibrated(self) -> bool:
        """Whether activations have fixed ranges."""
        return any(node.category == "quantization" and self.varies(node) for node in self.model.graph.nodes)

    def varies(self, node: Node) -> bool:
        """Whether the node's results depend on the model's inputs."""
        return self._roles[node] is not Role.CONSTANT

    def prepare(self, wanted: Sequence[Value]) -> None:
        """Compile the whole model, so that a rejection comes at once."""
        self._compile(self.whole(self._varying(wanted), self.model.graph.inputs))

    def observe(self, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> dict[Value, list[Data]]:
        if nested := [value.name for value in wanted if value.graph is not self.model.graph]:
            raise OpscopeError(
                f"{self.runtime.title} shows no tensor of a nested graph, such as {quote_names(nested, 1)}"
            )
        results = {}
        if varying := self._varying(wanted):
            inputs = [value for value in graph.inputs if value in known]
            arrays = self.call("run", self.whole(varying, inputs), inputs, known, self.keeps_state)
            results = dict(zip(varying, arrays))
        # A delegate does not show what it makes of weights.
        results |= self.evaluate([value for value in wanted if value not in results], known)
        return {value: [results[value]] for value in wanted}

    def evaluate(self, wanted: Sequence[Value], known: KnownValues, keep: bool = True) -> dict[Value, Data]:
        results = known_or_stored(wanted, known)
        if missing := [value for value in wanted if value not in results]:
            results |= self.compile_cut(cut_between(known, missing), known)(known)
        return results

    def compile_cut(self, cut: Cut, examples: KnownValues) -> Compute:
        def compute(known: KnownValues) -> dict[Value, Data]:
            computed = [value for value in cut.outputs if value.producer in nodes]
            results = known_or_stored([value for value in cut.outputs if value.producer not in nodes], known)
            if computed:
                request = self.part(replace(cut, outputs=computed), known)
                try:
                    results |= zip(computed, self.call("run", request, cut.inputs, known, False))
                except RejectedError as error:
                    if self.facts is None or any(node.category == "control" for node in nodes):
                        raise
                    raise RunError(
                        str(error)
                    ) from None  # the whole compiles, so it is these shapes that fail
            return results

        nodes = set(cut.nodes)
        return compute

    def observe_all(self, sample: KnownValues) -> dict[Value, Data]:
        """The inputs, and every tensor of the main graph that depends on them."""
        graph = self.model.graph
        tensors = [value for value in self._varying(list(graph.values())) if value.type.is_tensor]
        return {**sample, **{value: runs[0] for value, runs in self.observe(tensors, sample, graph).items()}}

    def time_run(self, sample: KnownValues) -> float:
        """The milliseconds of one run of the whole model."""
        graph = self.model.graph
        inputs = [value for value in graph.inputs if value in sample]
        return float(
            self.call("time", self.whole(self._varying(graph.outputs), inputs), inputs, sample, 1)[0]
        )

    def clear_cache(self) -> None:
        if self._worker.is_running:
            self._worker.call("clear")

    def whole(self, outputs: Sequence[Value], inputs: Sequence[Value]) -> Request:
        """The request for the model as the user runs it."""
        return Request(self._handles(inputs), self._handles(outputs), None)

    def part(self, cut: Cut, known: KnownValues) -> Request:
        """The request for a cut, with inputs like those in `known`."""
        if missing := [value.name for value in cut.inputs if value not in known]:
            raise RejectedError(f"the model reads {quote_names(missing)}, which nothing defines")
        types = tuple((dtype_of(known[value]), np.shape(known[value])) for value in cut.inputs)
        operators = self._handles(cut.nodes)
        return Request(self._handles(cut.inputs), self._handles(cut.outputs), operators, types, is_plain=True)

    def call(
        self, function: str, request: Request, inputs: Sequence[Value], known: KnownValues, *more: object
    ) -> Any:
        """Call one of the functions of `Service` that run a request."""
        self._compile(request)
        return self._worker.call(function, request, [known[value] for value in inputs], *more)

    def _compile(self, request: Request) -> None:
        try:
            if not self._worker.is_running:
                self._compiled.clear()
                self._open()
            if request not in self._compiled:
                facts = self._worker.call("compile", request)
                self._compiled.add(request)
                if request.operators is None and self.facts is None:
                    self.facts = facts
        except RunError as error:
            raise RejectedError(str(error)) from None

    def _open(self) -> None:
        try:
            self._worker.call("open", self._setup)
        except OpscopeError:
            self._worker.stop()
            raise

    def _varying(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in dict.fromkeys(values) if value.producer and self.varies(value.producer)]

    def _handles(self, items: Sequence[Value] | Sequence[Node]) -> tuple[Any, ...]:
        return tuple(map(self.model.dialect.handle, items))
