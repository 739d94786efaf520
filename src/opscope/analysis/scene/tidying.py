"""Dropping groups that say nothing, and making groups of what would crowd the picture."""

from __future__ import annotations

from opscope.analysis.scene.boxes import Box, Tier
from opscope.graph.model import Value

_MIN_CHAIN_LENGTH = 4
_MAX_MINOR_WEIGHT_SIZE = 8
"""A node that reads a weight with more elements than this is no minor step."""


def tidy(root: Box) -> None:
    """Simplify the tree of boxes in place."""
    for box in reversed(root.walk()):
        if box.kind == "group":
            _simplify(box)
    for box in root.walk():
        if any(child.children for child in box.shown()):
            _group_minor_steps(box)


def _simplify(group: Box) -> None:
    """Drop the empty groups inside a group, and replace each module that shows one box by its contents.

    The group then takes the most visible tier among its children.
    """
    children = []
    for child in group.children:
        if child.kind != "group":
            children.append(child)
        elif _is_needless_wrapper(child, group):
            children += _unwrap(child, group)
        elif child.children:
            children.append(child)
    group.children = children
    if group.repeats > 1:
        shown = group.shown()
        group.repeats = max(1, sum(child.repeats for child in shown))
        if group.repeats == 1 and shown:  # a cut kept one block of the stack, which is unwrapped next
            group.label = ""
    if group.node is None:
        group.tier = min((child.tier for child in children), default=Tier.MAIN)


def _is_needless_wrapper(group: Box, parent: Box) -> bool:
    """Whether the group is a module that shows just one box. In a stack, one around another stack stays."""
    if group.node is not None or group.caption == "graph":
        return False
    shown = group.shown()
    return len(shown) == 1 and not (parent.repeats > 1 and shown[0].repeats > 1)


def _unwrap(wrapper: Box, parent: Box) -> list[Box]:
    """Pass a wrapper's label on to the one box that it shows, and return its children for `parent`."""
    [only] = wrapper.shown()
    if only.kind == "group" and only.node is None:
        if wrapper.label:
            only.label = f"{wrapper.label}/{only.label}"
    elif wrapper.repeats == 1:
        only.caption = f"{wrapper.label}/{only.caption}".rstrip("/")
    for child in wrapper.children:
        child.parent = parent
    return wrapper.children


def _group_minor_steps(group: Box) -> None:
    """Put each long chain of minor steps in a group. Beside real modules it would take all the room."""
    for chain in _find_minor_chains(group):
        if len(chain) >= _MIN_CHAIN_LENGTH:
            group.wrap(chain, _chain_label(chain))


def _find_minor_chains(group: Box) -> list[list[Box]]:
    """Sort a group's minor steps into chains, in which each is the only consumer of the one before."""
    chains: list[list[Box]] = []
    chain_by_output: dict[Value, list[Box]] = {}
    for box in filter(_is_minor_step, group.shown()):
        links = [value for value in box.reads if value in chain_by_output and _has_one_consumer(value)]
        if links and not links[0].capturing_nodes:
            chain = chain_by_output[links[0]]
        else:
            chain = []
            chains.append(chain)
        chain.append(box)
        if len(box.writes) == 1:
            chain_by_output[box.writes[0]] = chain
    return chains


def _is_minor_step(box: Box) -> bool:
    """Whether the box is a node that is no layer, has no module of its own, and reads no real weight."""
    if box.kind != "node" or box.caption:
        return False
    if box.node is not None and box.node.category == "layer":
        return False
    return not any(value.weight and value.weight.size > _MAX_MINOR_WEIGHT_SIZE for value in box.reads)


def _has_one_consumer(value: Value) -> bool:
    """Whether just one node reads the value, apart from those that read only its shape."""
    return len({node for node in value.consumers if node.category != "shape"}) == 1


def _chain_label(chain: list[Box]) -> str:
    """Name a chain after the input that it starts from, or else after its first and last operators."""
    for value in chain[0].reads:
        if value.producer is None and not value.is_stored:
            return f"from {value.name}"
    return f"{chain[0].label} … {chain[-1].label}"
