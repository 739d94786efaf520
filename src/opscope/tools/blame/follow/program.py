"""The part of the user's program that a segment stands for, and what an export may have frozen there."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opscope.graph.model import Node, Value
from opscope.runtime.recording import Place, PythonRead, Recording
from opscope.tools.blame.follow.decisions import Decision, decisions_on
from opscope.tools.blame.follow.follower import nodes_back_to
from opscope.tools.blame.result import Reason

_FORWARD_NODES = 12


class PlacedReason(NamedTuple):
    """A reason, and the place in the program that it is about."""

    reason: Reason
    place: Place | None = None


@dataclass(frozen=True, slots=True)
class ProgramPart:
    """The recorded operators that correspond to a segment."""

    recording: Recording
    nodes: list[Node]
    """In order. Empty if the other side only has nodes too many."""
    start: int
    """The position of the last operator whose result they start from. -1 if those are inputs."""
    following: Node | None
    """The first operator that goes on from them."""

    @property
    def main(self) -> Node | None:
        """The first operator that computes with the part's inputs, or else any that there is."""
        inside = set(self.nodes)
        fed: list[Node] = []
        for node in self.nodes:
            if any(value.producer not in inside or value.producer in fed for value in node.reads()):
                fed.append(node)
        computing = [node for node in fed if node.category != "layout"]
        reordering = [node for node in fed if not self.recording.aliases.issuperset(node.writes())]
        return next(iter(computing or reordering or self.nodes), None)

    def place_of(self, node: Node | None) -> Place | None:
        """Where an operator was called."""
        return self.recording.steps[node].place if node else None


def part_before(
    recording: Recording, results: Sequence[Value], paired: Collection[Value], inputs: Sequence[Value]
) -> ProgramPart:
    """The operators that compute these recorded tensors from the nearest paired ones.

    `inputs` are the counterparts of the segment's inputs.
    """
    own = set(results).difference(inputs)
    nodes = nodes_back_to(lambda value: value in paired and value not in own, results)
    changing = [node for node in nodes if not _changes_nothing(recording, node)]
    if any(node.category != "layout" for node in changing):
        nodes = changing
    inside = set(nodes)
    operands = [value for node in nodes for value in node.reads() if value.producer not in inside] or results
    readers = _needed_nodes(recording).intersection(node for value in results for node in value.consumers)
    following = min(readers, key=lambda node: node.position, default=None)
    return ProgramPart(recording, nodes, max(value.position for value in operands), following)


def _changes_nothing(recording: Recording, node: Node) -> bool:
    """Whether a computing operator's result equals its operand, as where a gain is still 1."""
    if _is_assignment(recording, node):  # its result equals its source, and yet it changes its target
        return False
    results = [recording.tensors[value] for value in node.writes()]
    operands = (recording.tensors[value] for value in node.reads())
    return (
        node.category == "math"
        and len(results) == 1
        and any(np.array_equal(results[0], data) for data in operands)
    )


def _is_assignment(recording: Recording, node: Node) -> bool:
    """Whether it is a copy into a tensor that the user's line asks for. torch's functions make others."""
    frames = recording.steps[node].place.frames
    if node.op != "copy_" or not frames:
        return False
    return bool(re.search(r"\]\s*=(?!=)|\.copy_\(", frames[0].text))


def part_after(recording: Recording, inputs: Sequence[Value], paired: Collection[Value]) -> ProgramPart:
    """The first operators that go on from these recorded tensors, for a segment that has no known end."""
    last = max(inputs, key=lambda value: value.position, default=None)
    reached, nodes = {last} if last else set(recording.inputs), []
    for node in sorted(_needed_nodes(recording), key=lambda node: node.position):
        if not reached.isdisjoint(node.reads()) and not any(value in paired for value in node.writes()):
            reached.update(node.writes())
            nodes.append(node)
            if node.category != "layout" or len(nodes) == _FORWARD_NODES:
                break
    return ProgramPart(recording, nodes, last.position if last else -1, None)


def skipped_dropout(part: ProgramPart) -> Place | None:
    """Where the module calls a dropout in this part that does nothing, as it is not in training mode."""
    end = part.following.position if part.following else math.inf
    calls = (read for read in part.recording.python_reads if read.kind == "dropout")
    return next((read.place for read in calls if part.start < read.position <= end), None)


def _needed_nodes(recording: Recording) -> set[Node]:
    """The operators that the outputs are computed by. Others only serve Python, as a condition's do."""
    return set(nodes_back_to(lambda _: False, filter(None, recording.outputs)))


def frozen_reasons(part: ProgramPart, of_sizes: bool) -> Iterator[PlacedReason]:
    """What Python decided for this part from tensors' sizes, or else values. The latest is first."""
    last = part.nodes[-1] if part.nodes else part.following
    end = last.position if last else math.inf
    kinds = ("size",) if of_sizes else ("truth", "value")
    for read in reversed(part.recording.python_reads):
        if read.position <= end and read.kind in kinds:
            for decision in reversed(decisions_on(read)):
                if _governs(decision, read, part):
                    frames = (read.place.frames[0]._replace(line=decision.line), *read.place.frames[1:])
                    yield PlacedReason(_reason(decision, read), read.place._replace(frames=frames))


def _governs(decision: Decision, read: PythonRead, part: ProgramPart) -> bool:
    """Whether a decision has a say in which operators the part has, or in their arguments."""
    recording, call = part.recording, read.place.frames[0].call
    nodes = part.nodes or ([part.following] if part.following else [])
    frames = [frame for node in nodes for frame in recording.steps[node].place.frames if frame.call == call]
    is_just_before = read.position > part.start
    if decision.kind == "value":
        numbers = [
            number for node in nodes for number in recording.steps[node].numbers if number not in (0, 1)
        ]
        mentions = any(decision.names.intersection(re.findall(r"\w+", frame.text)) for frame in frames)
        is_on_the_line = any(frame.line == decision.line for frame in frames)
        return (
            mentions or is_on_the_line or read.number in numbers or (is_just_before and read.kind != "size")
        )
    if any(decision.line <= frame.line <= decision.last_line for frame in frames):
        return True
    # A branch that was not taken, or a loop that ended early, leaves no operator in the recording.
    if frames and frames[0].line < decision.line and not is_just_before:
        return False
    before = next((node for node in recording.steps if node.position == part.start), None)
    lines = (
        [frame.line for frame in recording.steps[before].place.frames if frame.call == call] if before else []
    )
    return is_just_before or any(line <= decision.last_line for line in lines)


def _reason(decision: Decision, read: PythonRead) -> Reason:
    what = "a tensor's size" if read.kind == "size" else "a tensor's values"
    if decision.kind == "branch":
        return Reason(
            "frozen_branch",
            f"this `if` depends on {what}, and the export is frozen to the way that it went then",
        )
    if decision.kind == "loop":
        return Reason(
            "frozen_loop",
            f"this loop depends on {what}, and the export is frozen to the turns that it took then",
        )
    now = "" if read.number is None else f" Here it is {read.number:.6g}"
    return Reason(
        "frozen_value",
        f"Python reads {what} here, which the export has frozen as a constant.{now}".removesuffix("."),
    )
