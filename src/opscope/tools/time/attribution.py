"""Which original nodes each of ONNX Runtime's kernels computes.

The optimized graph is aligned with the original where a node or a tensor has kept its name, or lent it to a
new one. The nodes that have vanished between those anchors belong to the kernel that spans the gap.

Both graphs are made of `Node`s. Here a `kernel` is one of the optimized graph, and a `node` an original one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from opscope.analysis.roles import Role, find_roles
from opscope.graph.model import Graph, Model, Node, Value
from opscope.tools.time.kernel import ProfiledKernel

_CONVERSION_OPS = frozenset(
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
"""What the runtime inserts to give a kernel the layout, type or device that it wants."""

_RANK_BY_CATEGORY = {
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
"""Of a fused kernel's nodes, the one with the lowest rank is the main one."""
_DEFAULT_RANK = 2

_INLINED_PREFIX = "_inlfunc_"
"""Starts the names of the kernels that come from a function's body."""
_ADDED_PREFIXES = re.compile(r"^(_if_(then|else)_branch_|InsertedPrecisionFreeCast_)+")
"""What the runtime puts before a name when it inlines a branch or inserts a Cast."""
_MAX_NAME_TRIES = 8
_MAX_FUSED_CHAIN = 6


def attribute_kernels(
    profiled_kernels: Iterable[ProfiledKernel],
    model: Model,
    nodes_by_name: Mapping[str, Node],
    optimized: Model | None,
) -> None:
    """Set each kernel's `nodes` and `is_conversion`.

    Args:
        profiled_kernels: The kernels of a profile.
        model: The original model.
        nodes_by_name: Its nodes, by the names that the runtime knew them by.
        optimized: The model as the runtime rewrote it. Without it, kernels are traced by their names alone.
    """
    originals = _Originals(model.graph, nodes_by_name)
    alignment = _Alignment(originals)
    if optimized is not None:
        alignment.align(optimized.graph)
    kernels_by_name = {kernel.name: kernel for kernel in alignment.nodes_of}
    for profiled in profiled_kernels:
        kernel = kernels_by_name.get(profiled.name)
        if kernel is not None and kernel.op == profiled.op:
            profiled.nodes = alignment.nodes_of[kernel]
            profiled.is_conversion = kernel in alignment.conversions
        elif namesake := originals.find_namesake(profiled.name, None):
            profiled.nodes = [namesake]
        else:
            profiled.is_conversion = profiled.op.startswith(("Reorder", "Memcpy"))


class _Originals:
    """The original model's nodes and tensors, by name. For a graph, None stands for any graph."""

    def __init__(self, main_graph: Graph, nodes_by_name: Mapping[str, Node]) -> None:
        self.main_graph = main_graph
        self.nodes_by_name = nodes_by_name
        self._values_by_name: dict[Graph | None, dict[str, Value]] = {}
        in_any_graph: dict[str, Value] = {}
        for graph in reversed(list(main_graph.walk())):  # so that an outer graph's names win
            self._values_by_name[graph] = {value.name: value for value in graph.values()}
            in_any_graph |= self._values_by_name[graph]
        self._values_by_name[None] = in_any_graph

    def find_value(self, name: str, graph: Graph | None) -> Value | None:
        """The tensor of that name in the graph, or else in any other."""
        return self._values_by_name[graph].get(name) or self._values_by_name[None].get(name)

    def find_namesake(self, kernel_name: str, graph: Graph | None) -> Node | None:
        """The node that a new kernel is named after, or whose output it is named after.

        The runtime adds endings to such a name, so those are taken off one by one.
        """
        prefers_tensor = "_nchwc" in kernel_name  # kernels in that layout are named after their output
        stem = _ADDED_PREFIXES.sub("", kernel_name)
        for _ in range(_MAX_NAME_TRIES):
            node = self.nodes_by_name.get(stem)
            value = self._values_by_name[graph].get(stem)
            if value is not None and value.producer is not None and (prefers_tensor or node is None):
                return value.producer
            if node is not None:
                return node
            ending_start = max(stem.rfind("_"), stem.rfind("/"))
            if ending_start <= 0:
                break
            stem = stem[:ending_start]
        return None


class _Alignment:
    """Shares out the original nodes among the kernels. A node is claimed by one kernel at most."""

    def __init__(self, originals: _Originals) -> None:
        self.nodes_of: dict[Node, list[Node]] = {}
        """Each kernel's original nodes, the main one first."""
        self.conversions: set[Node] = set()
        """The kernels that the runtime added to convert a tensor."""
        self._originals = originals
        self._roles = find_roles(originals.main_graph)
        self._kernel_of: dict[Node, Node] = {}
        self._original_graphs: dict[Graph, Graph | None] = {}
        self._surviving_values: set[Value] = set()
        """The original tensors that the optimized graph still has. No fusion reaches across one."""

    def align(self, optimized: Graph) -> None:
        """Fill `nodes_of` and `conversions`, from the surest evidence to the weakest."""
        self._original_graphs[optimized] = self._originals.main_graph
        kernels = [kernel for graph in optimized.walk() for kernel in graph.nodes]
        for kernel in kernels:
            self._claim_counterpart(kernel)
        for graph in optimized.walk():
            self._surviving_values.update(self._original_values(graph.values()))

        rewritten = [kernel for kernel in kernels if not self._is_unchanged(kernel)]
        self.conversions = {kernel for kernel in rewritten if self._is_added_conversion(kernel)}
        rewritten = [kernel for kernel in rewritten if kernel not in self.conversions]
        for kernel in rewritten:
            self._claim_anchors(kernel)
        self._claim_downstream({kernel for kernel in rewritten if not self._original_outputs(kernel)})
        for kernel in rewritten:
            self._claim_upstream(kernel)

        for nodes in self.nodes_of.values():
            nodes.sort(key=lambda node: (_RANK_BY_CATEGORY.get(node.category, _DEFAULT_RANK), node.position))
        self._fill_in_empty_kernels(kernels)

    def _claim(self, kernel: Node, node: Node) -> None:
        """Give the node to the kernel, unless another has it or the runtime folds it into a constant."""
        if node in self._kernel_of or self._roles.get(node, Role.CONSTANT) is Role.CONSTANT:
            return
        self._kernel_of[node] = kernel
        self.nodes_of[kernel].append(node)

    def _claim_counterpart(self, kernel: Node) -> None:
        """Give the kernel the node that it directly stands for, and pair up their subgraphs."""
        self.nodes_of[kernel] = []
        node = self._find_counterpart(kernel)
        if node is None:
            return
        if node not in self._kernel_of:
            self._kernel_of[node] = kernel
            self.nodes_of[kernel].append(node)
        for subgraph in kernel.subgraphs:
            same_name = (original for original in node.subgraphs if original.name == subgraph.name)
            self._original_graphs[subgraph] = next(same_name, None)

    def _find_counterpart(self, kernel: Node) -> Node | None:
        """The node with the kernel's name, or else the one with its operator and its first output."""
        if kernel.name in self._originals.nodes_by_name:
            return self._originals.nodes_by_name[kernel.name]
        if not kernel.outputs or kernel.outputs[0] is None:
            return None
        output = self._original_value(kernel.outputs[0])
        if output is not None and output.producer is not None and output.producer.op == kernel.op:
            return output.producer
        return None

    def _is_unchanged(self, kernel: Node) -> bool:
        """Whether the kernel has its node's operator and outputs.

        Its operands may differ, where the runtime has dropped an Identity or a doubled node.
        """
        if not self.nodes_of[kernel]:
            return False
        node = self.nodes_of[kernel][0]
        if (node.op, node.domain) != (kernel.op, kernel.domain):
            return False
        outputs = self._original_outputs(kernel)
        for output in outputs:
            producer = output.producer
            if producer is None or (producer is not node and producer.category != "conversion"):
                return False
        return bool(outputs)

    def _is_added_conversion(self, kernel: Node) -> bool:
        return kernel.op in _CONVERSION_OPS and not self.nodes_of[kernel] and not _is_inlined(kernel)

    def _claim_anchors(self, kernel: Node) -> None:
        """Claim the nodes that the kernel's name and outputs point to.

        Such a node may be the end of a fused chain, as a Relu after a Conv is. Then the chain is claimed too.
        """
        op = kernel.graph.dialect.float_form(kernel).op
        anchors = _producers(self._original_outputs(kernel))
        if not _is_inlined(kernel) and (namesake := self._find_namesake(kernel)):
            anchors.insert(0, namesake)
        for anchor in anchors:
            chain = [anchor]
            if not any(node.op == op for node in self.nodes_of[kernel]):
                chain = self._chain_back_to(op, anchor) or chain
            for node in chain:
                self._claim(kernel, node)

    def _chain_back_to(self, op: str, last: Node) -> list[Node] | None:
        """The nodes from `last` up to one with that operator, by way of tensors that have vanished."""
        chain = [last]
        while chain[-1].op != op:
            vanished = [value for value in self._vanished_inputs(chain[-1]) if not value.is_stored]
            unclaimed = [node for node in _producers(vanished) if node not in self._kernel_of]
            if not unclaimed or len(chain) == _MAX_FUSED_CHAIN:
                return None
            chain.append(unclaimed[0])
        return chain

    def _claim_downstream(self, open_ended_kernels: set[Node]) -> None:
        """Extend the kernels whose outputs have new names, as far as the next anchor.

        A node that two of them feed, such as a sum, goes to the later one.
        """
        for graph in self._originals.main_graph.walk():
            for node in graph.nodes:
                if node in self._kernel_of or node.category in ("layer", "call"):
                    continue
                if self._roles[node] is not Role.COMPUTE:
                    continue
                feeding_kernels = [
                    self._kernel_of[producer]
                    for producer in _producers(self._vanished_inputs(node))
                    if self._kernel_of.get(producer) in open_ended_kernels
                ]
                if feeding_kernels:
                    self._claim(max(feeding_kernels, key=lambda kernel: kernel.position), node)

    def _claim_upstream(self, kernel: Node) -> None:
        """Extend the kernel backwards over tensors that have vanished."""
        for node in self.nodes_of[kernel]:  # grows as nodes are claimed
            for value in self._vanished_inputs(node):
                if value.producer is not None and value.graph is node.graph:
                    self._claim(kernel, value.producer)

    def _fill_in_empty_kernels(self, kernels: list[Node]) -> None:
        """Give each kernel that has claimed nothing a node to charge its time to.

        A conversion serves the kernel that wants its layout, and a function's kernel serves the call.
        """
        # A conversion back to an original tensor serves the kernel before it.
        for kernel in kernels:
            if kernel not in self.conversions:
                continue
            if kernel.op == "ReorderOutput" or self._original_values(kernel.writes()):
                self._borrow_main_node(kernel, _producers(kernel.reads()[:1]))

        # Backwards, so that a node is handed along a whole run of such kernels.
        for kernel in reversed(kernels):
            if kernel in self.conversions or _is_inlined(kernel):
                consumers = [consumer for value in kernel.writes() for consumer in value.consumers]
                self._borrow_main_node(kernel, consumers)

        for kernel in kernels:
            if kernel in self.conversions or _is_inlined(kernel):
                self._borrow_main_node(kernel, _producers(kernel.reads()))
            elif not self.nodes_of[kernel]:  # one of several kernels that a node has become
                if namesake := self._find_namesake(kernel):
                    self.nodes_of[kernel] = [namesake]
                else:
                    self.nodes_of[kernel] = _producers(self._original_outputs(kernel))[:1]

    def _borrow_main_node(self, kernel: Node, neighbours: list[Node]) -> None:
        """If the kernel has no node, give it the main node of the first neighbour that has any."""
        if self.nodes_of[kernel]:
            return
        for neighbour in neighbours:
            if nodes := self.nodes_of.get(neighbour):
                self.nodes_of[kernel] = nodes[:1]
                return

    def _find_namesake(self, kernel: Node) -> Node | None:
        return self._originals.find_namesake(kernel.name, self._original_graphs.get(kernel.graph))

    def _original_value(self, value: Value) -> Value | None:
        """The original tensor with the name of this one, which is of the optimized graph."""
        return self._originals.find_value(value.name, self._original_graphs.get(value.graph))

    def _original_values(self, values: Iterable[Value]) -> list[Value]:
        """The originals of those values that have one."""
        originals = map(self._original_value, values)
        return [original for original in originals if original is not None]

    def _original_outputs(self, kernel: Node) -> list[Value]:
        """The original tensors that the kernel gives, at once or through conversions."""
        values = kernel.writes()
        for value in values:  # grows as conversions are followed
            if self._original_value(value) is None:
                for consumer in value.consumers:
                    if consumer in self.conversions:
                        values += consumer.writes()
        return self._original_values(values)

    def _vanished_inputs(self, node: Node) -> list[Value]:
        """What an original node reads that the optimized graph no longer has."""
        return [value for value in node.reads() if value not in self._surviving_values]


def _is_inlined(kernel: Node) -> bool:
    return kernel.name.startswith(_INLINED_PREFIX)


def _producers(values: Iterable[Value]) -> list[Node]:
    return [value.producer for value in values if value.producer is not None]
