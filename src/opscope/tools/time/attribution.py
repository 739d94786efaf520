"""Which original nodes each of ONNX Runtime's kernels computes.

The optimized graph is aligned with the original where a node or a tensor has kept its name, or lent it to a
new one. The nodes that have vanished between those anchors belong to the kernel that spans the gap.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from opscope.analysis.roles import Role, find_roles
from opscope.graph.model import Graph, Model, Node, Value
from opscope.tools.time.result import Measured

_CONVERSIONS = frozenset(
    (
        "Cast",
        "Flatten",
        "MemcpyFromHost",
        "MemcpyToHost",
        "ReorderInput",
        "ReorderOutput",
        "Reshape",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    )
)
_INLINED = "_inlfunc_"
_ADDED_PREFIX = re.compile(r"^(_if_(then|else)_branch_|InsertedPrecisionFreeCast_)+")
_LONGEST_FUSED_CHAIN = 6


def attribute(
    kernels: Iterable[Measured], model: Model, names: Mapping[str, Node], optimized: Model | None
) -> None:
    """`names` are those that the runtime knew the original nodes by."""
    found = _Attribution(model, names)
    if optimized is not None:
        found.align(optimized.graph)
    by_name = {node.name: node for node in found.parts}
    for kernel in kernels:
        if (node := by_name.get(kernel.name)) is not None and node.op == kernel.op:
            kernel.nodes, kernel.is_conversion = found.parts[node], node in found.conversions
        elif (namesake := found.namesake(kernel.name, None)) is not None:
            kernel.nodes = [namesake]
        else:
            kernel.is_conversion = kernel.op.startswith(("Reorder", "Memcpy"))


class _Attribution:
    def __init__(self, model: Model, names: Mapping[str, Node]) -> None:
        self.parts: dict[Node, list[Node]] = {}
        self.conversions: set[Node] = set()
        self._main, self._names = model.graph, names
        self._roles = find_roles(model.graph)
        self._owners: dict[Node, Node] = {}
        self._tensors: dict[Graph | None, dict[str, Value]] = {
            g: {v.name: v for v in g.values()} for g in model.graph.walk()
        }
        self._tensors[None] = {
            name: v for table in reversed(self._tensors.values()) for name, v in table.items()
        }
        self._homes: dict[Graph, Graph | None] = {}
        self._surviving: set[Value] = set()

    def align(self, root: Graph) -> None:
        self._homes[root] = self._main
        kernels = [kernel for graph in root.walk() for kernel in graph.nodes]
        for kernel in kernels:
            self._claim_own(kernel)
        self._surviving = {
            old for graph in root.walk() for value in graph.values() if (old := self._original(value))
        }
        rewritten = [kernel for kernel in kernels if not self._is_intact(kernel)]
        self.conversions = {
            k
            for k in rewritten
            if k.op in _CONVERSIONS and not self.parts[k] and not k.name.startswith(_INLINED)
        }
        rewritten = [kernel for kernel in rewritten if kernel not in self.conversions]
        for kernel in rewritten:
            self._claim_anchored(kernel)
        self._absorb_following({kernel for kernel in rewritten if not self._results(kernel)})
        for kernel in rewritten:
            self._absorb_preceding(kernel)
        self._lend(kernels)

    def namesake(self, name: str, graph: Graph | None) -> Node | None:
        """New kernels are named after a node or a tensor that they replace, with endings."""
        stem = _ADDED_PREFIX.sub("", name)
        for _ in range(8):
            tensor = self._tensors[graph].get(stem)
            options = [self._names.get(stem), tensor and tensor.producer]
            if found := next(filter(None, reversed(options) if "_nchwc" in name else options), None):
                return found
            if not (stem := stem[: max(stem.rfind("_"), stem.rfind("/"), 0)]):
                break
        return None

    def _original(self, value: Value) -> Value | None:
        return self._tensors[self._homes.get(value.graph)].get(value.name) or self._tensors[None].get(
            value.name
        )

    def _claim(self, kernel: Node, node: Node | None) -> bool:
        if node is None or node in self._owners or self._roles.get(node, Role.CONSTANT) is Role.CONSTANT:
            return False
        self._owners[node] = kernel
        self.parts[kernel].append(node)
        return True

    def _claim_own(self, kernel: Node) -> None:
        self.parts[kernel] = []
        own = self._names.get(kernel.name)
        if (
            own is None
            and kernel.outputs
            and kernel.outputs[0]
            and (result := self._original(kernel.outputs[0]))
        ):
            own = result.producer if result.producer and result.producer.op == kernel.op else None
        if own is not None and own not in self._owners:
            self._owners[own], self.parts[kernel] = kernel, [own]
        for graph in kernel.subgraphs:
            self._homes[graph] = next(
                (g for g in (own.subgraphs if own else ()) if g.name == graph.name), None
            )

    def _is_intact(self, kernel: Node) -> bool:
        """Its operands may differ, where the runtime has dropped an Identity or a doubled node."""
        own = self.parts[kernel]
        if not own or (own[0].op, own[0].domain) != (kernel.op, kernel.domain):
            return False
        return all(
            result.producer is own[0] or (result.producer and result.producer.category == "conversion")
            for result in self._results(kernel)
        ) and bool(self._results(kernel))

    def _results(self, kernel: Node) -> list[Value]:
        """The original tensors that it gives, at once or through conversions."""
        values = kernel.writes()
        for value in values:
            if self._original(value) is None:
                values += [v for user in value.consumers if user in self.conversions for v in user.writes()]
        return [old for value in values if (old := self._original(value))]

    def _claim_anchored(self, kernel: Node) -> None:
        plain = kernel.graph.dialect.float_form(kernel).op
        named = (
            None
            if kernel.name.startswith(_INLINED)
            else self.namesake(kernel.name, self._homes.get(kernel.graph))
        )
        for last in [named, *(value.producer for value in self._results(kernel))]:
            chain = [last]
            while chain[-1] and chain[-1].op != plain and len(chain) < _LONGEST_FUSED_CHAIN:
                feeders = [
                    v.producer for v in chain[-1].reads() if not v.is_stored and v not in self._surviving
                ]
                chain.append(next((node for node in feeders if node and node not in self._owners), None))
            for node in (
                chain if chain[-1] and chain[-1].op == plain and not self._has(kernel, plain) else chain[:1]
            ):
                self._claim(kernel, node)

    def _has(self, kernel: Node, op: str) -> bool:
        return any(node.op == op for node in self.parts[kernel])

    def _absorb_following(self, open_ended: set[Node]) -> None:
        """A kernel with a new name for its result goes on to the next anchor. A sum goes to the later."""
        for node in (node for graph in self._main.walk() for node in graph.nodes):
            if (
                node not in self._owners
                and node.category not in ("layer", "call")
                and self._roles[node] is Role.COMPUTE
            ):
                feeders = [v.producer for v in node.reads() if v.producer and v not in self._surviving]
                kernels = [
                    self._owners[feeder] for feeder in feeders if self._owners.get(feeder) in open_ended
                ]
                if kernels:
                    self._claim(max(kernels, key=lambda kernel: kernel.position), node)

    def _absorb_preceding(self, kernel: Node) -> None:
        for node in self.parts[kernel]:  # grows
            for value in node.reads():
                if value not in self._surviving and value.graph is node.graph:
                    self._claim(kernel, value.producer)

    def _lend(self, kernels: list[Node]) -> None:
        """A conversion serves the kernel that wants its layout, and a function's kernel its call."""
        for kernel in kernels:
            self.parts[kernel].sort(key=lambda node: (_RANKS.get(node.category, 2), node.position))
        for kernel in kernels:
            if kernel in self.conversions and (
                kernel.op == "ReorderOutput" or any(map(self._original, kernel.writes()))
            ):
                self._borrow(kernel, [value.producer for value in kernel.reads()[:1] if value.producer])
        for kernel in reversed(kernels):
            if kernel in self.conversions or kernel.name.startswith(_INLINED):
                self._borrow(kernel, [user for value in kernel.writes() for user in value.consumers])
        for kernel in kernels:
            if kernel in self.conversions or kernel.name.startswith(_INLINED):
                self._borrow(kernel, [value.producer for value in kernel.reads() if value.producer])
            elif not self.parts[kernel]:  # one of several that a node has become
                named = self.namesake(kernel.name, self._homes.get(kernel.graph))
                self.parts[kernel] = [
                    node for node in (named, *(v.producer for v in self._results(kernel))) if node
                ][:1]

    def _borrow(self, kernel: Node, neighbours: list[Node]) -> None:
        if not self.parts[kernel]:
            self.parts[kernel] = next(
                (self.parts[near][:1] for near in neighbours if self.parts.get(near)), []
            )


_RANKS = {
    "layer": 0,
    "call": 0,
    "control": 0,
    "normalization": 1,
    "pooling": 1,
    "conversion": 3,
    "quantization": 3,
    "layout": 3,
    "shape": 4,
}
"""Which node of a fused kernel is the main one."""
