"""The ways in which a runtime can fail on a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.graph.model import Node, Value


class RejectedError(OpscopeError):
    """The runtime does not accept the model. The message is its reason."""


class RunError(OpscopeError):
    """The runtime failed on these inputs. The message is its reason."""


class NodeError(OpscopeError):
    """A run failed, and the message says at which node."""

    def __init__(
        self, message: str, node: Node | None = None, operands: Mapping[Value, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.node = node
        """None if the whole model fails although each node runs by itself."""
        self.operands = operands or {}
        """What the node was given, without what is stored."""


FAILURES = (RejectedError, RunError, NodeError)
