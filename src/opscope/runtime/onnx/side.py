"""One of the two things being compared: a model with the way that it is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.analysis.roles import Role, find_roles
from opscope.formats.onnx.dialect import onnx_storage
from opscope.graph.dtypes import dtype_of, is_float, numpy_dtype
from opscope.graph.model import Model, Node, Value
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.precision import LARGEST, NARROW_CODES, round_tensors, widen
from opscope.runtime.activations import Shelf, Store
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError
from opscope.runtime.onnx.backend import BackendOptions
from opscope.runtime.onnx.runner import Runner

Precision = Literal["faithful", "float32", "float16", "bfloat16"]
"""`faithful` is as the file states. The others override its float types."""

_FIRST_STAGE, _LONGEST_STAGE = 24, 256
_EXACT = ("layout", "indexing")


class Side:
    """`as_run` is how the user runs the model. `observed` runs parts of it, with nothing fused."""

    def __init__(self, model: Model, settings: BackendOptions, precision: Precision) -> None:
        onnx_storage(model)
        self.model, self.precision = model, precision
        self.roles = find_roles(model.graph)
        is_ort = settings.backend == "onnxruntime"
        on_cpu = is_ort and all(name.lower().startswith("cpu") for name in settings.providers)
        self.widened = (precision != "faithful" or on_cpu) and _has_narrow_floats(model)
        floats = _float_types(model) if self.widened or precision in LARGEST else {}
        self.stated = {value: dtype for value, dtype in floats.items() if dtype in LARGEST}
        """The tensors that are 16-bit floats in the file, where they are computed in float32."""
        self.rounded = {} if precision == "float32" else self.stated
        if precision in LARGEST:
            self.rounded = {value: precision for value in floats if not _decides_shapes(value)}
        self.as_run = Runner(model, settings, self._rewrite)
        unfused = replace(settings, optimization="disable" if is_ort else None, many_sessions=True)
        self.observed = self.as_run.with_settings(unfused)

    def relax(self) -> None:
        """Some models only run once their constants are folded."""
        self.as_run, self.observed = map(_folding, (self.as_run, self.observed))

    @property
    def description(self) -> str:
        if self.rounded:
            dtypes = " and ".join(sorted(set(self.rounded.values())))
            return f"{self.as_run.description}, rounded to {dtypes} after each node"
        return self.as_run.description + ", in float32" * self.widened

    def _rewrite(self, draft: Draft) -> None:
        if self.widened:
            widen(draft.proto)
        stored = self.precision in LARGEST
        names = {
            name: value
            for value, name in draft.names.written.items()
            if value in self.rounded and (stored if value.is_stored else _may_need_rounding(value.producer))
        }
        if names:
            dtypes = {name: self.rounded[value] for name, value in names.items()}
            round_tensors(draft.proto, dtypes, {name for name, value in names.items() if value.is_stored})

    def varies(self, node: Node) -> bool:
        return node.category != "constant" and self.roles.get(node) is not Role.CONSTANT

    def narrow_type(self, value: Value, dtype: str | None) -> str | None:
        """The 16-bit type whose values the tensor holds, given the type that it is computed in."""
        return self.rounded.get(value) or (dtype if dtype in LARGEST else None)

    def adopt(self, value: Value, held: Data, dtype: str | None = None) -> Data:
        """Numbers from elsewhere as this side's tensor would hold them, except that none overflows."""
        if not isinstance(held, np.ndarray) or held.dtype.kind in "OSU":
            return held
        dtype = dtype or dtype_of(held)
        if is_float(dtype) and (narrow := self.narrow_type(value, dtype)):
            wide = held.astype(np.float32, copy=False)
            held = np.where(np.isinf(wide), wide, wide.clip(-LARGEST[narrow], LARGEST[narrow]))
            held = held.astype(numpy_dtype(narrow))
        with np.errstate(all="ignore"):
            return held.astype(numpy_dtype(dtype), copy=False)

    def sweep(
        self, wanted: Sequence[Value], shelves: Sequence[Shelf], store: Store, keep: bool
    ) -> Iterator[tuple[int, dict[Value, Data], float]]:
        """Every tensor between what the shelves hold and the wanted ones, a stage at a time.

        Yields the sample's number, its results, and the share of the nodes that is done. The results go on
        the shelves: for good with `keep`, else while they are needed.
        """
        ends = {value.producer for value in wanted}
        nodes = [n for n in cut_between(shelves[0], wanted).nodes if self.varies(n) or n in ends]
        last_use = {value: place for place, node in enumerate(nodes) for value in node.reads()}
        start, length = 0, _FIRST_STAGE
        live: list[Value] = []
        while start < len(nodes):
            stage = nodes[start : start + length]
            made = [value for node in stage for value in node.writes() if value not in shelves[0]]
            end, largest = start + len(stage), 1
            try:
                program = self.observed.compile(*self.observed.draft(made, shelves[0]))
            except RejectedError:
                if len(stage) > 1:
                    length = len(stage) // 2
                    continue
                # The runtime has no kernel for it by itself. Its users compute it again.
                last_use |= dict.fromkeys(stage[0].reads(), len(nodes))
            else:
                for number, shelf in enumerate(shelves):
                    # An empty container has no type to be fed with, so its users compute it again.
                    results = {
                        v: held for v, held in program.run(shelf).items() if v in wanted or not _is_void(held)
                    }
                    largest = max(largest, sum(getattr(held, "nbytes", 0) for held in results.values()))
                    shelf.update(
                        {v: held for v, held in results.items() if keep or last_use.get(v, 0) >= end}
                    )
                    yield number, results, end / len(nodes)
            if not keep:
                for value in (value for value in live if last_use[value] < end):
                    for shelf in shelves:
                        shelf.discard(value)
                live = [value for value in (*live, *made) if last_use.get(value, 0) >= end]
            start = end
            length = max(1, min(_LONGEST_STAGE, 4 * len(stage), len(stage) * store.stage_bytes // largest))


def _folding(runner: Runner) -> Runner:
    is_unoptimized = runner.settings.many_sessions and runner.settings.optimization
    return runner.with_settings(replace(runner.settings, optimization="basic")) if is_unoptimized else runner


def _is_void(held: Data) -> bool:
    return held is None or (isinstance(held, list | dict) and not held)


def _may_need_rounding(node: Node | None) -> bool:
    return node is not None and node.category not in _EXACT


def _has_narrow_floats(model: Model) -> bool:
    for graph in model.graphs():
        if any(value.type.dtype in LARGEST for value in (*graph.inputs, *graph.outputs, *graph.weights)):
            return True
        casts = (node.attributes.get("to") for node in graph.nodes if node.op == "Cast")
        if any(code in NARROW_CODES for code in casts):
            return True
    return False


def _float_types(model: Model) -> dict[Value, str]:
    types = model.dialect.infer_types(model, {})
    floats = {}
    for value in (value for graph in model.graph.walk() for value in graph.values()):
        literal = value.graph.dialect.literal(value) if value.is_stored else None
        held = literal.type if literal else types.of(value)
        if held.kind == "tensor" and held.dtype is not None and held.dtype in ("float32", *LARGEST):
            floats[value] = held.dtype
    return floats


def _decides_shapes(value: Value) -> bool:
    """Such an operand stays float32 in any converter."""
    return any(node.op in ("Resize", "Upsample") and value in node.inputs[1:] for node in value.consumers)
