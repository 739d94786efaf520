"""The ways in which a runtime can fail on a model."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.base.errors import OpscopeError
from opscope.graph.model import Value


class RejectedError(OpscopeError):
    """The runtime does not accept the model. The message is its reason."""


class RunError(OpscopeError):
    """The runtime failed on these inputs. The message is its reason."""


class NodeError(OpscopeError):
    """A run failed, and the message says at which node."""

    operands: Sequence[Value] = ()
    """What the failing node reads."""


FAILURES = (RejectedError, RunError, NodeError)
