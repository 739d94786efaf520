"""Labels for what a node does, which are quick to compare between two models.

Everything has two labels. The exact one takes in the values of weights. The structural one takes in only
their types and shapes, so that a node with a retrained weight still resembles its old self.
"""

from __future__ import annotations

from collections.abc import Hashable

from opscope.graph.model import AttributeValue, Graph, Node, Value
from opscope.graph.weights import Weight
from opscope.tools.diff.weights import digest

LabelPair = tuple[Hashable, Hashable]
"""The exact label and the structural one, at the indices `EXACT` and `STRUCTURAL`."""

EXACT = 0
STRUCTURAL = 1


class Labeller:
    """Makes and caches labels. Both models share one, so that equal things get equal labels."""

    def __init__(self, compare_weights: bool) -> None:
        self.compare_weights = compare_weights
        """If False, the values of weights are not read. Those of literal constants still are."""
        self._numbers: dict[Hashable, int] = {}
        self._by_value: dict[Value, LabelPair | None] = {}
        self._attributes_by_signature: dict[Hashable, LabelPair] = {}
        self._constants_by_signature: dict[Hashable, LabelPair] = {}

    def intern(self, key: Hashable) -> int:
        """A number that stands for the key and for all keys equal to it. It is never negative."""
        return self._numbers.setdefault(key, len(self._numbers))

    def label_stored_value(self, value: Value) -> LabelPair | None:
        """The labels of a weight's or a constant's content. None if the file has no content for it."""
        producer = value.producer
        if value.weight is None and (producer is None or producer.category != "constant"):
            return None
        if value in self._by_value:
            return self._by_value[value]

        # Exporters repeat the same small constants many times, and a signature saves decoding each.
        is_small_constant = value.weight is None
        signature = None
        if is_small_constant and producer is not None:
            signature = producer.graph.dialect.signature(producer)
        labels = self._constants_by_signature.get(signature)
        if labels is None:
            literal = value.graph.dialect.literal(value)
            if literal is not None:
                labels = self._label_tensor(literal, with_values=self.compare_weights or is_small_constant)
                if signature is not None:
                    self._constants_by_signature[signature] = labels
        self._by_value[value] = labels
        return labels

    def label_attributes(self, node: Node) -> LabelPair:
        """The labels of all of a node's attributes together, whatever their order."""
        signature = node.graph.dialect.signature(node)
        if signature in self._attributes_by_signature:
            return self._attributes_by_signature[signature]
        by_name = sorted((name, self.label_attribute(item)) for name, item in node.attributes.items())
        exact = self.intern(tuple((name, labels[EXACT]) for name, labels in by_name))
        structural = self.intern(tuple((name, labels[STRUCTURAL]) for name, labels in by_name))
        if signature is not None:
            self._attributes_by_signature[signature] = exact, structural
        return exact, structural

    def label_attribute(self, attribute: AttributeValue) -> LabelPair:
        """The labels of one attribute's value."""
        if isinstance(attribute, Weight):
            return self._label_tensor(attribute, with_values=self.compare_weights or attribute.size <= 1)
        if isinstance(attribute, Graph):
            return "graph", "graph"  # its nodes are vertices of their own
        if isinstance(attribute, list | tuple) and any(isinstance(x, Weight | Graph) for x in attribute):
            exact, structural = zip(*map(self.label_attribute, attribute))
            return exact, structural
        text = repr(attribute)  # so that NaN equals NaN
        return text, text

    def _label_tensor(self, tensor: Weight, with_values: bool) -> LabelPair:
        tensor_type = (tensor.dtype, tensor.shape)
        content = digest(tensor) if with_values else None
        return self.intern((tensor_type, content)), self.intern(tensor_type)
