"""A faulty segment, as both sides have it."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.analysis.cuts import Cut
from opscope.graph.model import Node
from opscope.runtime.data import Data
from opscope.runtime.side import Side
from opscope.tools.blame.follow.program import ProgramPart


@dataclass(frozen=True, slots=True)
class Evidence:
    """All that there is to find reasons in."""

    side: Side
    """The stepped one."""
    cut: Cut
    main_nodes: list[Node]
    part: ProgramPart | None
    """The other side's operators, if it is a module."""
    own_part: ProgramPart | None
    """The stepped side's, if that is a module."""
    computed: Data
    recorded: Data
    """With `computed`, the segment's result. Both are None if the segment fails."""
    narrow_type: str | None
    """The 16-bit type that the candidate rounds the result to."""
    is_reference: bool
    """Whether the stepped side is the reference."""
